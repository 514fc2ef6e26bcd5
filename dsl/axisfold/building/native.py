"""Loads compiled code through cffi, in ABI mode: no Python headers, and calls release the GIL."""

import ctypes
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import cffi

from axisfold.building.cache import cached
from axisfold.building.compiler import c_compiler, write_files
from axisfold.errors import BuildError
from axisfold.printing.render import render

# Python's own functions are found in the process when a library is loaded.
_LINKING = ["-undefined", "dynamic_lookup"] if sys.platform == "darwin" else []


_declared: dict[object, Any] = {}


def declared(template: str, **context: object) -> Any:
    """cffi's view of the types in a template, which C includes too. Racing threads get the same."""
    key = (template, *context.items())
    if key not in _declared:
        ffi = cffi.FFI()
        ffi.cdef(render(template, **context))
        _declared.setdefault(key, ffi)
    return _declared[key]


class Library:
    """A shared library that stays loaded: pool threads and callers keep pointers into it."""

    def __init__(self, path: Path) -> None:
        try:
            self._handle = ctypes.CDLL(str(path))
        except OSError as error:
            raise BuildError(f"cannot load what the compiler built: {error}") from None

    def address(self, symbol: str) -> int:
        return ctypes.cast(self._handle[symbol], ctypes.c_void_p).value or 0


def c_library(
    label: str, key: object, sources: Callable[[], dict[str, str]], objects: Sequence[Path] = ()
) -> Library:
    """Builds the .c files among `sources` into a library, unless it is in the cache."""
    compiler = c_compiler()

    def build(folder: Path) -> Path:
        files = sources()
        write_files(folder, files)
        units = [name for name in files if name.endswith(".c")]
        return compiler.make(
            "built.so", ["-O1", "-shared", *_LINKING, *units, *objects, "-lm", "-pthread"], folder
        )

    return Library(cached(label, (key, compiler), ".so", build))


def c_object(unit: str, sources: Callable[[], dict[str, str]]) -> Path:
    """Compiles one file among `sources`, which must be the same for every op."""
    compiler = c_compiler()

    def build(folder: Path) -> Path:
        write_files(folder, sources())
        return compiler.make("built.o", ["-O1", "-c", unit], folder)

    return cached(unit, compiler, ".o", build)
