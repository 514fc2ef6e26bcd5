"""Tensors whose channels lie in blocks, such as NC4HW4."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike

from axisfold.calling.arrays import as_array
from axisfold.errors import ArgumentError
from axisfold.language.primitives import Array

ORDERS = ("batch", "block")
WIDTHS = (4, 8, 16)


class Packing(NamedTuple):
    order: str
    width: int

    def check(self, shape: tuple[int, ...]) -> None:
        if self.order not in ORDERS:
            raise ArgumentError(f'a packed order is "batch" or "block", not {self.order!r}')
        if not isinstance(self.width, int | np.integer) or self.width not in WIDTHS:
            raise ArgumentError(f"a packed width is 4, 8 or 16, not {self.width!r}")
        if len(shape) < 2 or min(shape) < 0:
            raise ArgumentError(f"a packed tensor has the shape (N, C, ...), not {shape}")

    def extents(self, shape: tuple[int, ...]) -> tuple[int, int, int, int]:
        """Of the batch, the blocks, the plane and the lanes."""
        return shape[0], -(-shape[1] // self.width), math.prod(shape[2:]), self.width

    def size(self, shape: tuple[int, ...]) -> int:
        return math.prod(self.extents(shape))


@dataclass(frozen=True, eq=False)
class Packed:
    """A tensor of logical shape (N, C, ...), with its channels in blocks of W = `width`.

    With B = ceil(C / W) and P the product of the dimensions after C, element (n, c, p) is at
    ((n*B + c//W)*P + p)*W + c%W in order "batch", and at ((c//W*N + n)*P + p)*W + c%W in "block".
    """

    data: Array
    shape: tuple[int, ...]
    order: str = "batch"
    width: int = 4

    def __post_init__(self) -> None:
        object.__setattr__(self, "data", as_array(self.data, "data"))
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        self.packing.check(self.shape)
        if self.data.size != (size := self.packing.size(self.shape)):
            raise ArgumentError(
                f"the shape {self.shape} packs into {size} elements, but data has {self.data.size}"
            )

    @property
    def packing(self) -> Packing:
        return Packing(self.order, self.width)

    def unpack(self) -> Array:
        """A plain copy, without the padding."""
        batch, blocks, plane, width = self.packing.extents(self.shape)
        if self.order == "batch":
            lanes = self.data.reshape(batch, blocks, plane, width)
        else:
            lanes = self.data.reshape(blocks, batch, plane, width).swapaxes(0, 1)
        padded = lanes.swapaxes(2, 3).reshape(batch, width * blocks, plane)
        return padded[:, : self.shape[1]].copy().reshape(self.shape)


def pack(x: ArrayLike, order: str = "batch", width: int = 4) -> Packed:
    """A packed copy of a tensor of shape (N, C, ...), with zeros in the padding."""
    array, packing = as_array(x, "x"), Packing(order, width)
    packing.check(array.shape)
    (batch, blocks, plane, _), channels = packing.extents(array.shape), array.shape[1]
    padded = np.zeros((batch, width * blocks, plane), array.dtype)
    padded[:, :channels] = array.reshape(batch, channels, plane)
    lanes = padded.reshape(batch, blocks, width, plane).swapaxes(2, 3)
    ordered = lanes if order == "batch" else lanes.swapaxes(0, 1)
    return Packed(ordered.ravel(), array.shape, order, width)
