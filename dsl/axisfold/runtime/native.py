"""Loads compiled code through cffi, in ABI mode: no Python headers, and calls release the GIL."""

import ctypes
from collections.abc import Callable
from pathlib import Path
from typing import Any

import cffi

from axisfold.codegen.render import render
from axisfold.errors import BuildError
from axisfold.language.primitives import Array
from axisfold.runtime.cache import cached
from axisfold.runtime.compiler import c_compiler, write_files

ffi: Any = cffi.FFI()
# Declared at import, so that loading a cached kernel does not wait for cffi's parser.
ffi.cdef("""
    typedef int (*af_call)(const void *layout, void **tensors, const char *scalars, void *threads);
    typedef int (*af_call_c4)(const size_t *shape, size_t rank, size_t axis, int order,
                              void **tensors, const char *scalars, void *threads);
    typedef int (*af_repeat)(const uintptr_t *recipes, uintptr_t given, uintptr_t fresh);
    typedef void *(*af_pool_create)(size_t thread_count);
    typedef void *(*af_pool_part)(void *pool, size_t thread_count);
    typedef const char *(*af_probe)(void);
    typedef int (*af_guarded)(af_call, const void *, void **, const char *, void *);
    typedef int (*af_guarded_c4)(af_call_c4, const size_t *, size_t, size_t, int, void **,
                                 const char *, void *);
""")
BYTES = ffi.typeof("char[]")
_POINTER = ffi.typeof("void *")


class Library:
    """A shared library that stays loaded: pool threads and callers keep pointers into it."""

    def __init__(self, path: Path) -> None:
        try:
            self._handle = ctypes.CDLL(str(path))
        except OSError as error:
            raise BuildError(f"cannot load what the compiler built: {error}") from None

    def address(self, symbol: str) -> int:
        return ctypes.cast(self._handle[symbol], ctypes.c_void_p).value or 0

    def function(self, symbol: str, signature: str) -> Any:
        return ffi.cast(signature, self.address(symbol))


def address(array: Array) -> Any:
    """A pointer to the first element of any view. The caller keeps the array alive."""
    if array.flags.c_contiguous:
        return ffi.from_buffer(BYTES, array)
    return ffi.cast(_POINTER, array.ctypes.data)


def c_library(label: str, key: object, sources: Callable[[], dict[str, str]]) -> Library:
    """Builds the .c files among `sources` into a library, unless it is in the cache."""
    compiler = c_compiler()

    def build(folder: Path) -> Path:
        files = sources()
        write_files(folder, files)
        units = [name for name in files if name.endswith(".c")]
        return compiler.make("built.so", ["-O1", "-shared", *units, "-lm", "-pthread"], folder)

    return Library(cached(label, (key, compiler), ".so", build))


def helper_library(template: str, **context: object) -> Library:
    source = f"{template}.c"
    return c_library(template, context, lambda: {source: render(f"python/{source}.j2", **context)})
