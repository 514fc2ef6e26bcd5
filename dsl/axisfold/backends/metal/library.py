"""The files of a generated Metal library: kernels, launch plans, and the source as strings."""

from collections.abc import Sequence
from typing import Any

from axisfold.backends import Files, Language
from axisfold.backends.declaration import Declaration
from axisfold.backends.gpu.kernel import MetalKernel, uses_f64
from axisfold.backends.printing.host import Door, host_headers
from axisfold.backends.printing.render import render
from axisfold.errors import ArgumentError
from axisfold.language.program import Program

PLAN_CONSTANTS = {"line_rank": 5, "max_split_passes": 4, "max_parameter_bytes": 4096}
DOOR = Door("_metal_plan", "make_plan", ["af_metal_limits limits", "af_metal_plan *plan"], False)
_LAUNCH_BYTES, _STEPS_BYTES = 120, 64


class Metal(Language):
    title = "Metal"

    def supports(self, program: Program) -> bool:
        return not uses_f64(program)

    def files(
        self, name: str, declarations: Sequence[Declaration], targets: Sequence[str]
    ) -> Files:
        return metal_files(name, declarations)

    def listing(self, declaration: Declaration) -> str:
        return metal_source("af", declaration)


def for_metal(declaration: Declaration) -> Declaration | None:
    """The op without its f64 forms, or None if it has no others."""
    programs = [program for program in declaration.programs if not uses_f64(program)]
    return declaration._replace(programs=programs) if programs else None


def require_metal(declaration: Declaration) -> Declaration:
    if supported := for_metal(declaration):
        return supported
    program = declaration.programs[0]
    raise ArgumentError(
        f"Metal has no f64, which {program.name} needs for {program.dtype} input; "
        "use f32, or the C backend"
    )


def _op(name: str, declaration: Declaration) -> dict[str, Any]:
    kernels = [MetalKernel(program) for program in declaration.programs]
    for kernel in kernels:
        size = _LAUNCH_BYTES + _STEPS_BYTES * len(kernel.tensors) + kernel.uniform_bytes
        if size > PLAN_CONSTANTS["max_parameter_bytes"]:
            raise ArgumentError(
                f"{declaration.name} derives too many values from its scalars for Metal"
            )
    op = {
        "name": declaration.name,
        "summary": declaration.summary,
        "declaration": declaration.source or declaration.summary,
        "kernels": kernels,
        "hosts": [kernel.host for kernel in kernels],
    }
    return op | {"body": render("metal/kernels.metal.j2", name=name, op=op)}


def prelude() -> str:
    return render("metal/prelude.h.j2", **PLAN_CONSTANTS)


def metal_source(name: str, declaration: Declaration) -> str:
    """One op's kernels, complete in one string."""
    return f"{prelude()}\n{_op(name, require_metal(declaration))['body']}"


def metal_files(name: str, declarations: Sequence[Declaration]) -> Files:
    ops = [_op(name, declaration) for declaration in declarations]
    context = {"name": name, "ops": ops, "door": DOOR, "prefix": f"{name}_metal", **PLAN_CONSTANTS}
    files = {
        f"{name}_metal.h": render("metal/api.h.j2", **context),
        f"{name}_metal.c": render("metal/plans.c.j2", **context),
        f"{name}_metal_shape.c": render("host/shape.c.j2", **context),
        f"{name}_metal_planner.h": render("metal/planner.h.j2", **context),
        f"{name}_metal_planner.c": render("metal/planner.c.j2", **context),
        f"{name}_metal_source.c": render("metal/sources.c.j2", prelude=prelude(), **context),
        f"{name}_prelude.h": prelude(),
    }
    for op in ops:
        files[f"{name}_op_{op['name']}.metal"] = f'#include "{name}_prelude.h"\n\n{op["body"]}'
    return files | host_headers(name, f"{name}_metal", f"{name}_metal.h")
