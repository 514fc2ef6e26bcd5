"""Compiles an op for this processor."""

import ctypes
import os
import threading
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

from axisfold.backends import Files
from axisfold.backends.cpu.library import CLibrary, Needs, driver_context, python_files
from axisfold.backends.cpu.targets import TARGETS
from axisfold.backends.request import REQUEST
from axisfold.building.cache import cached
from axisfold.building.compiler import Compiler, c_compiler, native_macros, write_files
from axisfold.building.native import Library, c_library
from axisfold.errors import ArgumentError
from axisfold.language.program import Program
from axisfold.printing.declaration import PYTHON_ENTRIES, Declaration, stem
from axisfold.printing.host import DESCRIBERS
from axisfold.printing.render import render

NAME = "af"
PLANNING = ("host/shape.c.j2", "cpu/driver/strategy.c.j2", "cpu/driver/plan.c.j2")
COPYING = ("cpu/driver/copy.c.j2",)
RUNNING = tuple(
    f"cpu/driver/{part}.j2"
    for part in ("cascade.h", "cascade.c", "tasks.c", "views.c", "walk.c", "run.c")
)


def helper_library(template: str, **context: object) -> Library:
    source = f"{template}.c"
    return c_library(
        template, context, lambda: {source: render(f"cpu/python/{source}.j2", **context)}
    )


def runnable_targets() -> list[str]:
    return _probe(c_compiler())


@cache
def _probe(compiler: Compiler) -> list[str]:
    probe = helper_library("probe", targets=list(TARGETS.values()))
    names = ctypes.CFUNCTYPE(ctypes.c_char_p)(probe.address("af_runnable_targets"))()
    return names.decode().split()


def default_target() -> str:
    """The best target for this processor, unless $AXISFOLD_TARGET names another."""
    runnable = runnable_targets()
    wanted = os.environ.get("AXISFOLD_TARGET") or next(t for t in runnable if t != "generic")
    if wanted not in runnable:
        raise ArgumentError(
            f"AXISFOLD_TARGET is {wanted!r}, but this machine can run only {', '.join(runnable)}"
        )
    return wanted


@cache
def common(function: str) -> int:
    """The address of a function of the native caller or its workers, which serve every op."""
    return _caller_library().address(f"{NAME}_{function}")


@cache
def _caller_library() -> Library:
    def sources() -> dict[str, str]:
        pool = render("cpu/pool.c.j2", name=NAME)
        header = render("cpu/api.h.j2", name=NAME, ops=[], has_pool=True, describers=DESCRIBERS)
        return {f"{NAME}.h": header, "pool.c": pool} | python_files(NAME)

    return c_library("caller", None, sources)


def driver_part(needs: Needs, templates: Sequence[str], target: str = "scalar") -> Files:
    """A kernel is compiled only where it can run, so most parts serve every target."""
    needs = needs._replace(describers=("any_loops", "packed_loops"))  # all that Python calls
    context = driver_context(needs, [TARGETS[target]]) | {"shares_driver": True}
    return {"part.c": render("cpu/python/driver_part.c.j2", parts=templates, **context)}


def op_files(programs: Sequence[Program], target: str) -> Files:
    declaration = Declaration(programs, entries=PYTHON_ENTRIES)
    library = CLibrary(NAME, [declaration], [TARGETS[target]], for_python=True, shares_driver=True)
    files = {f"{NAME}.h": library.header(has_pool=False), f"{NAME}.c": library.source()}
    return files | {"request.h": render(REQUEST)}


def compile_kernels(programs: Sequence[Program], target: str) -> Library:
    """One library for some dtypes of one op."""
    compiler = c_compiler()
    # Given as flags, the target's features halve the time that gcc takes over its intrinsics.
    flags = [f"-m{feature}" for feature in TARGETS[target].features]
    if (dots := TARGETS[target].dot_products) and any(each.folds_inside for each in programs):
        flags += dots[1:] * (dots[0] in native_macros(compiler))
    build = partial(_build, compiler, programs, target, flags)
    key = ([program.fingerprint for program in programs], target, flags, compiler)
    return Library(cached(f"{stem(programs[0])}-{target}", key, ".so", build))


def _build(
    compiler: Compiler, programs: Sequence[Program], target: str, flags: list[str], folder: Path
) -> Path:
    """The driver compiles while Python writes the kernels, and the copies while those compile."""
    under_way = threading.Event()

    def shared(label: str, needs: Needs, templates: Sequence[str], level: str, own: str) -> Path:
        def build(into: Path) -> Path:
            write_files(into, driver_part(needs, templates, own))
            under_way.set()
            return compiler.make("part.o", [level, "-c", "part.c"], into)

        return cached(label, (needs, own, compiler), ".o", build)

    needs = Needs.shared_by(programs)
    sizes = sorted({spec.dtype.size for program in programs for spec in program.tensors})
    with ThreadPoolExecutor() as workers:
        driver = workers.submit(shared, "driver", needs, PLANNING + RUNNING, "-O1", "scalar")
        driver.add_done_callback(lambda _: under_way.set())
        under_way.wait()  # or that thread would queue for the GIL after each file that it opens
        write_files(folder, op_files(programs, target))
        copy = workers.submit(shared, "copy", Needs(sizes=tuple(sizes)), COPYING, "-O2", target)
        # gcc can take minutes to optimise vectors that are wider than the processor's.
        level = "-O0" if TARGETS[target].is_for_tests else "-O2"
        kernels = compiler.make("kernel.o", [level, *flags, "-c", f"{NAME}.c"], folder)
    objects = [copy.result(), driver.result(), kernels]
    return compiler.make("kernel.so", ["-shared", *objects, "-lm"], folder)
