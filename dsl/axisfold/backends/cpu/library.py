"""The files of a generated C library."""

from collections.abc import Iterable, Sequence
from functools import cache
from typing import NamedTuple

from axisfold.backends import Files, Language
from axisfold.backends.cpu.kernel import CKernel
from axisfold.backends.cpu.targets import DEFAULT_TARGETS, Target, find_targets
from axisfold.backends.cpu.tuning import tune
from axisfold.backends.request import REQUEST
from axisfold.calling.outputs import WORTH_ALIGNING
from axisfold.calling.quick import SHARED, WORTH_THREADS
from axisfold.printing.declaration import Declaration
from axisfold.printing.fields import Fields
from axisfold.printing.functions import every_function
from axisfold.printing.host import Door, Host, host_headers
from axisfold.printing.render import render

# Each source file of the driver, and the headers that only it includes.
_DRIVER = {
    "shape.c": (),
    "dispatch.c": (),
    "plan.c": ("direction.h",),
    "execute.c": ("worker.h", "scans.h"),
    "copy.c": ("transpose.h",),
    "pool.c": (),
}
_VECTOR_LAYER = ("types", "vector", "memory", "math", "slides")
_DOOR = Door("", "run", ["const af_threads *threads"], holds_defaults=True)


class Needs(NamedTuple):
    """What some op of a library asks of the driver. By default, everything."""

    scans: bool = True
    ranks: bool = True
    tabulated: bool = True
    sizes: tuple[int, ...] = (1, 2, 4, 8)

    @classmethod
    def of(cls, declarations: Sequence[Declaration]) -> "Needs":
        tuned = [tune(program) for each in declarations for program in each.programs]
        programs = [each.schedule.program for each in tuned]
        return cls(
            any(each.schedule.scans for each in tuned),
            any(program.ranks for program in programs),
            any(each.tabulates for each in tuned),
            tuple(sorted({spec.dtype.size for program in programs for spec in program.tensors})),
        )


_EVERYTHING = Needs()


class C(Language):
    title = "C"

    def files(
        self, name: str, declarations: Sequence[Declaration], targets: Sequence[str]
    ) -> Files:
        chosen = find_targets(targets or DEFAULT_TARGETS)
        support = support_files(name, tuple(chosen), Needs.of(declarations))
        return op_files(name, declarations, chosen) | support

    def listing(self, declaration: Declaration) -> str:
        files = op_files("af", [declaration], [])
        return files[f"af_op_{declaration.name}.inc"] + "\n" + files["af.c"]


def support_files(name: str, targets: tuple[Target, ...], needs: Needs = _EVERYTHING) -> Files:
    """The driver, the pool and the SIMD layer."""
    return kernel_headers(name, targets, needs) | driver_files(name, targets, _DRIVER)


def driver_files(name: str, targets: Sequence[Target], sources: Iterable[str]) -> Files:
    context = {"name": name, "prefix": name, "targets": targets}
    return {
        f"{name}_{file}": render(
            f"{'host' if file == 'shape.c' else 'cpu/driver'}/{file}.j2", **context
        )
        for source in sources
        for file in (source, *_DRIVER[source])
    }


@cache
def kernel_headers(name: str, targets: tuple[Target, ...], needs: Needs = _EVERYTHING) -> Files:
    context: dict[str, object] = {"name": name, "targets": targets, "needs": needs}
    files = host_headers(name, name, f"{name}.h")
    for file in ("kernel.h", "plan.h"):
        files[f"{name}_{file}"] = render(f"cpu/driver/{file}.j2", **context)
    if needs.ranks:
        files[f"{name}_select.h"] = render("cpu/select.h.j2", **context)
    vector_targets = [target.name for target in targets if target.name != "scalar"]
    context["functions"] = {target: every_function(target) for target in vector_targets}
    for layer in (*vector_targets, *_VECTOR_LAYER) if vector_targets else ():
        files[f"{name}_simd_{layer}.h"] = render(f"cpu/simd/{layer}.h.j2", **context)
    return files


def op_files(
    name: str,
    declarations: Sequence[Declaration],
    targets: Sequence[Target],
    for_python: bool = False,
) -> Files:
    """The header, the entry points, each op's kernel body, and each target's compilation unit."""
    ops = []
    for declaration in declarations:
        named = [(each, Fields(each.schedule)) for each in map(tune, declaration.programs)]
        ops.append(
            {
                "name": declaration.name,
                "summary": declaration.summary,
                "declaration": declaration.source or declaration.summary,
                "hosts": [Host(each.schedule, fields) for each, fields in named],
                "kernels": [CKernel(each, fields) for each, fields in named],
            }
        )
    context = {"name": name, "prefix": name, "door": _DOOR, "ops": ops, "for_python": for_python}
    files = {
        f"{name}.h": render("cpu/api.h.j2", **context),
        f"{name}.c": render("cpu/entries.c.j2", **context),
        f"{name}_params.h": render("cpu/params.h.j2", **context),
    }
    for op in ops:
        files[f"{name}_op_{op['name']}.inc"] = render("cpu/kernels.inc.j2", name=name, op=op)
    for target in targets:
        files[f"{name}_{target.name}.c"] = render("cpu/target.c.j2", target=target, **context)
    return files | ({"request.h": render(REQUEST)} if for_python else {})


def python_files(name: str) -> Files:
    """The native caller and its workers, which are never vendored."""
    sizes = {"worth_threads": WORTH_THREADS, "worth_aligning": WORTH_ALIGNING}
    context = {"name": name, "shared": SHARED, **sizes}
    templates = ("caller.c.j2", "arrays.h.j2", "request.h.j2", "dlpack.h", "python.h")
    files = {each.removesuffix(".j2"): render(f"calling/{each}", **context) for each in templates}
    return files | {"threads.c": render("cpu/python/threads.c.j2", name=name)}
