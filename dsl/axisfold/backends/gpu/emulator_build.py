"""Compiles the emulator's runtime, and a kernel's text against its language's stand-ins."""

import tempfile
from collections.abc import Callable
from functools import cache, lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from axisfold.backends.cpu.jit import runnable_targets
from axisfold.building.cache import cached
from axisfold.building.compiler import Compiler, write_files
from axisfold.building.native import Library, declared
from axisfold.errors import BuildError
from axisfold.printing.render import render

# Metal's char is signed, and its default language is C++14.
KERNEL_FLAGS = [
    "-std=gnu++14",
    "-O1",
    "-nostdinc",
    "-I.",
    "-w",
    "-fsigned-char",
    "-fno-strict-aliasing",
    "-fno-exceptions",
]
# By default clang fuses a * b + c within a statement, and gcc, given this flag, wherever it can.
KERNEL_FLAGS += ["-fexpensive-optimizations", "-fno-stack-protector", "-fsanitize=thread"]
RUNTIME_FLAGS = ["-std=gnu++17", "-O2"]


def _text(name: str) -> str:
    return render(f"gpu/emulator/{name}")


class Parameter(NamedTuple):
    type: str
    is_reference: bool
    attribute: str
    buffer: int | None


Harness = Callable[[str], tuple[dict[str, str], dict[str, list[Parameter]]]]


@lru_cache(maxsize=16)
def preprocessed(source: str, compiler: Compiler) -> str:
    """With its macros expanded, as a macro declares the kernels."""
    with tempfile.TemporaryDirectory() as folder:
        write_files(Path(folder), {"kernels.cpp": source, "metal_stdlib": ""})
        return compiler.run(["-E", "-P", "-w", "-nostdinc", "-I.", "kernels.cpp"], Path(folder))


def emulator_ffi() -> Any:
    return declared("gpu/emulator/launch.h")


def runtime_files() -> dict[str, str]:
    names = ("runtime.cpp", "fiber.h", "flushing.h", "memory.h", "interface.h", "launch.h")
    return {name: _text(name) for name in names}


def kernel_files(harness: Harness, source: str, kernel: str) -> dict[str, str]:
    stand_ins, signatures = harness(source)
    if kernel not in signatures:
        raise BuildError(f"the source has no kernel named {kernel}")
    main = render("gpu/emulator/harness.cpp.j2", kernel=kernel, parameters=signatures[kernel])
    shared = {name: _text(name) for name in ("interface.h", "hooks.h")}
    return stand_ins | shared | {"kernels.inc": source, "harness.cpp": main}


@cache
def runtime(compiler: Compiler) -> Any:
    """The function af_emulate."""

    def build(folder: Path) -> Path:
        write_files(folder, runtime_files())
        return compiler.make("runtime.so", [*RUNTIME_FLAGS, "-shared", "runtime.cpp"], folder)

    address = Library(cached("emulator", compiler, ".so", build)).address("af_emulate")
    return emulator_ffi().cast("void (*)(const void *, af_launch *)", address)


@lru_cache(maxsize=512)
def compiled_kernel(compiler: Compiler, harness: Harness, source: str, kernel: str) -> Any:
    """One library for each kernel, so that its threadgroup memory can be measured by itself."""
    fusing = ["-mfma"] if "avx2" in runnable_targets() else []
    if "#pragma clang fp contract(off)" in source:  # which gcc would skip
        fusing.append("-ffp-contract=off")

    def build(folder: Path) -> Path:
        write_files(folder, kernel_files(harness, source, kernel))
        # Linked in a second step, which leaves the sanitizer's own runtime out.
        unit = compiler.make("harness.o", [*KERNEL_FLAGS, *fusing, "-c", "harness.cpp"], folder)
        return compiler.make("kernel.so", ["-shared", unit, "-lm"], folder)

    library = Library(cached(kernel, (source, kernel, compiler, fusing), ".so", build))
    return emulator_ffi().cast("const void *(*)(void)", library.address("af_kernel"))()
