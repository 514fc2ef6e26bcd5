"""Compiles an op for this processor."""

import ctypes
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path

from axisfold.backends.cpu.library import driver_files, kernel_headers, op_files, python_files
from axisfold.backends.cpu.targets import TARGETS, find_targets
from axisfold.building.cache import cached
from axisfold.building.compiler import Compiler, c_compiler, write_files
from axisfold.building.native import Library, c_library
from axisfold.errors import ArgumentError
from axisfold.language.program import Program
from axisfold.printing.declaration import Declaration, stem
from axisfold.printing.render import render

NAME = "af"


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
        return op_files(NAME, [], []) | driver_files(NAME, (), ["pool.c"]) | python_files(NAME)

    return c_library(
        "caller", None, lambda: {n: t for n, t in sources().items() if n != f"{NAME}.c"}
    )


def compile_kernels(programs: Sequence[Program], target: str) -> Library:
    """One library for some dtypes of one op."""
    compiler = c_compiler()
    build = partial(_build, compiler, programs, target)
    key = ([program.fingerprint for program in programs], target, compiler)
    return Library(cached(f"{stem(programs[0])}-{target}", key, ".so", build))


def _build(compiler: Compiler, programs: Sequence[Program], target: str, folder: Path) -> Path:
    targets = tuple(find_targets([target]))
    sizes = sorted({spec.dtype.size for program in programs for spec in program.tensors})

    def compiled(source: str, flags: Sequence[str], into: Path = folder) -> Path:
        return compiler.make(f"{NAME}{source}.o", [*flags, "-c", folder / f"{NAME}{source}"], into)

    def shared(source: str, *flags: str) -> Path:
        """The driver is the same for every op, so it is compiled once."""

        def build(into: Path) -> Path:
            write_files(folder, driver_files(NAME, targets, [source]))
            return compiled(f"_{source}", flags, into)

        return cached(source, (target, compiler, flags), ".o", build)

    write_files(folder, kernel_headers(NAME, targets))
    write_files(folder, op_files(NAME, [Declaration(programs)], targets, for_python=True))
    # Given as flags, the target's features halve the time that gcc takes over its intrinsics.
    features = [f"-m{feature}" for feature in targets[0].features]
    with ThreadPoolExecutor(os.cpu_count()) as workers:
        jobs = [
            workers.submit(compiled, f"_{target}.c", ["-O2", *features]),
            workers.submit(shared, "copy.c", "-O2", f"-DAF_ELEMENT_SIZES={sum(sizes)}"),
            workers.submit(shared, "execute.c", "-O2"),
            *(workers.submit(shared, name, "-O1") for name in ("plan.c", "shape.c", "dispatch.c")),
            workers.submit(compiled, ".c", ["-O1"]),
        ]
        objects = [job.result() for job in jobs]
    return compiler.make("kernel.so", ["-shared", *objects, "-lm"], folder)
