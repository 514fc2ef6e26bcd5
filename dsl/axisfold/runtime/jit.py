"""Compiles an op for this processor."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

from axisfold.codegen.c_library import DRIVER, op_files, support_files
from axisfold.codegen.declaration import Declaration
from axisfold.codegen.fields import stem
from axisfold.codegen.targets import TARGETS, find_targets
from axisfold.errors import ArgumentError
from axisfold.language.program import Program
from axisfold.runtime.cache import cached
from axisfold.runtime.compiler import Compiler, c_compiler, write_files
from axisfold.runtime.native import Library, ffi, helper_library

_NAME = "af"


class Kernel(NamedTuple):
    """C function pointers, with the signatures that `native` declares."""

    call: Any
    call_c4: Any
    repeat: Any
    pool_create: Any
    pool_part: Any

    @classmethod
    def found(cls, address: Callable[[str], int], name: str, program: Program) -> "Kernel":
        return cls(
            ffi.cast("af_call", address(f"{name}_{stem(program)}_call")),
            ffi.cast("af_call_c4", address(f"{name}_{stem(program)}_call_c4")),
            ffi.cast("af_repeat", address(f"{name}_repeat")),
            ffi.cast("af_pool_create", address(f"{name}_pool_create")),
            ffi.cast("af_pool_part", address(f"{name}_pool_part")),
        )


def runnable_targets() -> list[str]:
    return _probe(c_compiler())


@cache
def _probe(compiler: Compiler) -> list[str]:
    probe = helper_library("probe", targets=list(TARGETS.values()))
    names = probe.function("af_runnable_targets", "af_probe")()
    return bytes(ffi.string(names)).decode().split()


def default_target() -> str:
    """The best target for this processor, unless $AXISFOLD_TARGET names another."""
    runnable = runnable_targets()
    wanted = os.environ.get("AXISFOLD_TARGET") or next(t for t in runnable if t != "generic")
    if wanted not in runnable:
        raise ArgumentError(
            f"AXISFOLD_TARGET is {wanted!r}, but this machine can run only {', '.join(runnable)}"
        )
    return wanted


def compile_kernels(programs: Sequence[Program], target: str) -> list[Kernel]:
    """One library for some dtypes of one op."""
    compiler = c_compiler()
    build = partial(_build, compiler, programs, target)
    key = ([program.fingerprint for program in programs], target, compiler)
    library = Library(cached(f"{stem(programs[0])}-{target}", key, ".so", build))
    return [Kernel.found(library.address, _NAME, program) for program in programs]


def _build(compiler: Compiler, programs: Sequence[Program], target: str, folder: Path) -> Path:
    targets = tuple(find_targets([target]))
    write_files(folder, support_files(_NAME, targets))
    write_files(folder, op_files(_NAME, [Declaration(programs)], targets, for_python=True))

    def compiled(source: str, into: Path = folder) -> Path:
        return compiler.make(f"{source}.o", ["-O2", "-c", folder / source], into)

    def shared(source: str) -> Path:
        """The driver is the same for every op, so it is compiled once."""
        return cached(source, (target, compiler), ".o", partial(compiled, source))

    with ThreadPoolExecutor(os.cpu_count()) as workers:
        jobs = [workers.submit(compiled, f"{_NAME}_{target}.c")]
        rest = (*DRIVER, "pool.c", "repeat.c")
        jobs += [workers.submit(shared, f"{_NAME}_{source}") for source in rest]
        jobs.append(workers.submit(compiled, f"{_NAME}.c"))
        objects = [job.result() for job in jobs]
    return compiler.make("kernel.so", ["-shared", *objects, "-lm", "-pthread"], folder)
