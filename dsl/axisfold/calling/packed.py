"""NC4HW4 tensors."""

import math
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

from axisfold.calling.arrays import as_array
from axisfold.errors import ArgumentError
from axisfold.language.primitives import Array

ORDERS = ("batch", "block")


def packed_size(shape: tuple[int, ...]) -> int:
    return shape[0] * -(-shape[1] // 4) * 4 * math.prod(shape[2:])


def _check(shape: tuple[int, ...], order: str) -> None:
    if order not in ORDERS:
        raise ArgumentError(f'a packed order is "batch" or "block", not {order!r}')
    if len(shape) < 2 or min(shape) < 0:
        raise ArgumentError(f"a packed tensor has the shape (N, C, ...), not {shape}")


@dataclass(frozen=True, eq=False)
class Packed:
    """A tensor of logical shape (N, C, ...), with its channels in blocks of four.

    With B = ceil(C / 4) and P the product of the dimensions after C, element (n, c, p) is at
    ((n*B + c//4)*P + p)*4 + c%4 in order "batch", and at ((c//4*N + n)*P + p)*4 + c%4 in "block".
    """

    data: Array
    shape: tuple[int, ...]
    order: str = "batch"

    def __post_init__(self) -> None:
        object.__setattr__(self, "data", as_array(self.data, "data"))
        object.__setattr__(self, "shape", tuple(map(int, self.shape)))
        _check(self.shape, self.order)
        if self.data.size != packed_size(self.shape):
            raise ArgumentError(
                f"the shape {self.shape} packs into {packed_size(self.shape)} elements, "
                f"but data has {self.data.size}"
            )

    def unpack(self) -> Array:
        """A plain copy, without the padding."""
        batch, channels, plane = *self.shape[:2], math.prod(self.shape[2:])
        blocks = -(-channels // 4)
        if self.order == "batch":
            lanes = self.data.reshape(batch, blocks, plane, 4)
        else:
            lanes = self.data.reshape(blocks, batch, plane, 4).swapaxes(0, 1)
        padded = lanes.swapaxes(2, 3).reshape(batch, 4 * blocks, plane)
        return padded[:, :channels].copy().reshape(self.shape)


def pack(x: ArrayLike, order: str = "batch") -> Packed:
    """A packed copy of a tensor of shape (N, C, ...), with zeros in the padding."""
    array = as_array(x, "x")
    _check(array.shape, order)
    batch, channels, plane = *array.shape[:2], math.prod(array.shape[2:])
    blocks = -(-channels // 4)
    padded = np.zeros((batch, 4 * blocks, plane), array.dtype)
    padded[:, :channels] = array.reshape(batch, channels, plane)
    lanes = padded.reshape(batch, blocks, 4, plane).swapaxes(2, 3)
    return Packed((lanes if order == "batch" else lanes.swapaxes(0, 1)).ravel(), array.shape, order)
