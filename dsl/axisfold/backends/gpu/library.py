"""What the files of a Metal library and of a CUDA one share."""

from collections.abc import Sequence
from typing import Any

from axisfold.backends import Files, Language
from axisfold.backends.cpu.simd import host_helpers
from axisfold.backends.gpu.dialect import Spelling
from axisfold.backends.gpu.kernel import GpuKernel
from axisfold.backends.gpu.kinds import KINDS, SHARED_SLOTS
from axisfold.backends.gpu.prelude import prelude
from axisfold.backends.gpu.tuning import tune
from axisfold.language.limits import MAX_FOLDED_VALUES, MAX_SCANNED_VALUES, MAX_TENSORS, MAX_TOP_KS
from axisfold.printing.declaration import Declaration
from axisfold.printing.host import DESCRIBERS, Interface
from axisfold.printing.render import render

_MOST_STEPS = 2 * MAX_FOLDED_VALUES + MAX_SCANNED_VALUES + 2 * MAX_TOP_KS
_MOST_UNROLLED = 32  # words of a state along inside
_USUAL_DISPATCHES = 32  # so that most libraries have a plan of one size, and can share it
# With room for any op, as Python builds one planner for all.
PLAN_SIZES = {"max_dispatches": 4 * _MOST_STEPS + 5, "max_parameter_bytes": 4096}


class GpuLanguage(Language):
    spelling: Spelling
    interface: Interface

    def context(
        self, name: str, declarations: Sequence[Declaration] = (), for_python: bool = False
    ) -> dict[str, Any]:
        """For any of the templates. Each op's `body` is the text of its kernels."""
        context: dict[str, Any] = {
            "name": name,
            "prefix": f"{name}_{self.spelling.name}",
            "d": self.spelling,
            "interface": self.interface,
        }
        context |= {
            "kinds": KINDS,
            "shared_slots": SHARED_SLOTS,
            "for_python": for_python,
            "most_tensors": MAX_TENSORS,
            "host_helpers": host_helpers,
            **PLAN_SIZES,
        }
        ops: list[dict[str, Any]] = []
        dispatches = [_USUAL_DISPATCHES]
        for declaration in declarations:
            tuned = list(map(tune, declaration.programs))
            dispatches += [each.most_dispatches for each in tuned]
            kernels = [
                GpuKernel(
                    name, each, self.spelling, self.interface.takes_tensors, declaration.entries
                )
                for each in tuned
            ]
            op = {
                "name": declaration.name,
                "summary": declaration.summary,
                "declaration": declaration.source or declaration.summary,
                "kernels": kernels,
                "hosts": [kernel.host for kernel in kernels],
            }
            ops.append(op | {"body": render("gpu/kernels.j2", op=op, **context)})
        if not for_python:
            context["max_dispatches"] = max(dispatches)
        kernels = [kernel for op in ops for kernel in op["kernels"]]
        context["is_online"] = for_python or any(kernel.online_passes for kernel in kernels)
        context["is_weighted"] = any(kernel.is_weighted for kernel in kernels)
        context["has_bands"] = for_python or any(kernel.has_bands for kernel in kernels)
        context["emits_apart"] = for_python or any(kernel.emits_apart for kernel in kernels)
        context["has_long_states"] = any(
            k.host.folds_inside and k.words > _MOST_UNROLLED for k in kernels
        )
        context["is_staged"] = for_python or any(kernel.is_staged for kernel in kernels)
        context["has_ranks"] = context["is_staged"]
        context["has_positions"] = for_python or any(kernel.positions for kernel in kernels)
        context["folds_inside"] = for_python or any(k.host.folds_inside for k in kernels)
        context["takes"] = for_python or any(kernel.host.taken_mask for kernel in kernels)
        context["takes_ranks"] = any(kernel.takes_ranks for kernel in kernels)
        used = {entry.describer for kernel in kernels for entry in kernel.host.entries}
        context["describers"] = DESCRIBERS if for_python else sorted(used)
        return context | {"ops": ops}

    def prelude(self, context: dict[str, Any]) -> str:
        return prelude(self.spelling, [k for op in context["ops"] for k in op["kernels"]], context)

    def whole_text(self, context: dict[str, Any]) -> str:
        return "\n".join([self.prelude(context), *(op["body"] for op in context["ops"])])

    def listing(self, declaration: Declaration) -> str:
        """One op's kernels, complete in one string."""
        return self.whole_text(self.context("af", [declaration]))

    def planner_files(self, context: dict[str, Any], suffix: str) -> Files:
        """The public header, and the host code that does not depend on the ops."""
        prefix = context["prefix"]
        return {
            f"{prefix}.h": render(f"{self.spelling.name}/api.h.j2", **context),
            f"{prefix}_planner.h": render("gpu/planner.h.j2", **context),
            f"{prefix}_planner{suffix}": render("gpu/planner.c.j2", **context),
        }

    def kernel_files(self, context: dict[str, Any], suffix: str) -> Files:
        header = f"{context['name']}_prelude.h"
        bodies = {f"{context['name']}_op_{op['name']}{suffix}": op["body"] for op in context["ops"]}
        return {header: self.prelude(context)} | {
            file: f'#include "{header}"\n\n{body}' for file, body in bodies.items()
        }
