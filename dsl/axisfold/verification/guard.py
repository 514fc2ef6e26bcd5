"""Memory in which a stray access shows."""

import ctypes
import mmap
from collections.abc import Callable
from functools import cache

import numpy as np

from axisfold.errors import VerificationError
from axisfold.language.primitives import Array

_FILL = 0xA5
_NO_ACCESS = 0


class Guarded:
    """A copy of an array that ends, or starts, at an unmapped page, with gaps between rows."""

    def __init__(self, contents: Array, gap: int = 0, at_start: bool = False) -> None:
        shape, size = contents.shape, contents.itemsize
        row = int(np.prod(shape[1:])) + gap
        length = max(shape[0] * row - gap, 0) * size if contents.size else 0
        usable = -(-length // mmap.PAGESIZE) * mmap.PAGESIZE
        memory = np.frombuffer(mmap.mmap(-1, usable + 2 * mmap.PAGESIZE), np.uint8)
        for page in (0, mmap.PAGESIZE + usable):
            if _mprotect()(memory.ctypes.data + page, mmap.PAGESIZE, _NO_ACCESS):
                raise OSError(ctypes.get_errno(), "cannot make a guard page")
        self._bytes = memory[mmap.PAGESIZE : mmap.PAGESIZE + usable]
        self._bytes[...] = _FILL
        strides = (row * size, *np.empty(shape[1:], contents.dtype).strides) if length else None
        offset = 0 if at_start else usable - length
        self.array: Array = np.ndarray(shape, contents.dtype, self._bytes.data, offset, strides)
        self.array[...] = contents

    def take(self) -> Array:
        """The contents, provided that nothing around them was written."""
        contents = self.array.copy()
        self.array.view(f"u{contents.itemsize}")[...] = int.from_bytes([_FILL] * contents.itemsize)
        if (self._bytes != _FILL).any():
            raise VerificationError("it wrote outside an array's elements")
        return contents


@cache
def _mprotect() -> Callable[[int, int, int], int]:
    function = ctypes.CDLL(None, use_errno=True).mprotect
    function.argtypes = [ctypes.c_void_p, ctypes.c_size_t, ctypes.c_int]
    return function
