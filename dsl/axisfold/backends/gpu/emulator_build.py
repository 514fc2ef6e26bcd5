"""Compiles the emulator's runtime, and .metal text against the stand-in metal_stdlib."""

from functools import cache, lru_cache
from pathlib import Path
from typing import Any

import cffi

from axisfold.backends.building.cache import cached
from axisfold.backends.building.compiler import Compiler, write_files
from axisfold.backends.building.native import Library
from axisfold.backends.cpu.jit import runnable_targets
from axisfold.backends.metal.signatures import kernel_signatures
from axisfold.backends.printing.render import render, verbatim
from axisfold.errors import BuildError

# Metal's char is signed, and its default language is C++14.
KERNEL_FLAGS = ["-std=gnu++14", "-O1", "-nostdinc", "-I.", "-w", "-fsigned-char", "-fno-exceptions"]
# By default clang fuses a * b + c just where Metal does, and gcc, given this flag, wherever it can.
KERNEL_FLAGS += ["-fexpensive-optimizations", "-fno-stack-protector", "-fsanitize=thread"]
RUNTIME_FLAGS = ["-std=gnu++17", "-O2"]


def _text(name: str) -> str:
    return verbatim(f"gpu/emulator/{name}")


@cache
def emulator_ffi() -> Any:
    ffi = cffi.FFI()
    ffi.cdef(_text("launch.h"))
    return ffi


def runtime_files() -> dict[str, str]:
    return {
        name: _text(name)
        for name in ("runtime.cpp", "fiber.h", "memory.h", "interface.h", "launch.h")
    }


def kernel_files(source: str, kernel: str) -> dict[str, str]:
    parameters = kernel_signatures(source).get(kernel)
    if parameters is None:
        raise BuildError(f"the source has no kernel named {kernel}")
    return {
        "kernels.metal": source,
        "interface.h": _text("interface.h"),
        "metal_stdlib": render("gpu/emulator/metal_stdlib.j2", strict=False),
        "harness.cpp": render("gpu/emulator/harness.cpp.j2", kernel=kernel, parameters=parameters),
    }


@cache
def runtime(compiler: Compiler) -> Any:
    """The function af_emulate."""

    def build(folder: Path) -> Path:
        write_files(folder, runtime_files())
        return compiler.make("runtime.so", [*RUNTIME_FLAGS, "-shared", "runtime.cpp"], folder)

    address = Library(cached("emulator", compiler, ".so", build)).address("af_emulate")
    return emulator_ffi().cast("void (*)(const void *, af_launch *)", address)


@lru_cache(maxsize=512)
def compiled_kernel(compiler: Compiler, source: str, kernel: str) -> Any:
    """One library for each kernel, so that its threadgroup memory can be measured by itself."""
    fusing = ["-mfma"] if "avx2" in runnable_targets() else []

    def build(folder: Path) -> Path:
        write_files(folder, kernel_files(source, kernel))
        # Linked in a second step, which leaves the sanitizer's own runtime out.
        unit = compiler.make("harness.o", [*KERNEL_FLAGS, *fusing, "-c", "harness.cpp"], folder)
        return compiler.make("kernel.so", ["-shared", unit, "-lm"], folder)

    library = Library(cached(kernel, (source, kernel, compiler, fusing), ".so", build))
    return emulator_ffi().cast("const void *(*)(void)", library.address("af_kernel"))()
