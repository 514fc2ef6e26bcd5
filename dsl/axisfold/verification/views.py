"""Layouts in which a tensor's memory has another order, or fewer elements, than its shape."""

from typing import NamedTuple

import numpy as np
from numpy.lib.stride_tricks import as_strided

from axisfold.calling.geometry import Geometry
from axisfold.language.primitives import Array
from axisfold.language.program import Program

VIEWS = ("transposed", "uneven", "shared", "repeated")


class View(NamedTuple):
    """How one tensor lies in memory."""

    shape: tuple[int, ...]  # as the call sees it
    order: tuple[int, ...]  # of its dimensions in memory
    broadcast: int | None = None  # a dimension whose stride is 0

    def stored(self, array: Array) -> Array:
        kept = (slice(1 if d == self.broadcast else None) for d in range(len(self.shape)))
        return array.reshape(self.shape)[tuple(kept)].transpose(self.order)

    def shown(self, stored: Array) -> Array:
        array = stored.transpose(np.argsort(self.order))
        if self.broadcast is None:
            return array
        strides = [0 if d == self.broadcast else each for d, each in enumerate(array.strides)]
        return as_strided(array.view(f"u{array.itemsize}"), self.shape, strides).view(array.dtype)


def broadcast_dimension(layout: str, program: Program, position: int, rank: int) -> int | None:
    """Lines share the first input, or the last input that has blocks repeats a value in each."""
    if layout == "shared" and position == 0:
        return 0
    last = max(at for at, spec in enumerate(program.inputs) if spec.has_inside)
    return rank - 1 if layout == "repeated" and position == last else None


def views_for(
    layout: str, program: Program, geometry: Geometry, shapes: list[tuple[int, ...]]
) -> tuple[Geometry, list[View]]:
    """The call's geometry, and a view for each tensor. An uneven axis is two dimensions."""
    (axis,), rank = geometry.axes, len(geometry.shape)
    if layout != "uneven":
        step = -1 if layout == "transposed" else 1
        return geometry, [
            View(
                shape,
                tuple(range(len(shape)))[::step],
                broadcast_dimension(layout, program, at, rank),
            )
            for at, shape in enumerate(shapes)
        ]
    pieces = next((n for n in (7, 5, 3, 2) if geometry.shape[axis] % n == 0), 1)

    def cut(shape: tuple[int, ...], into: int) -> tuple[int, ...]:
        return (*shape[:axis], into, shape[axis] // into, *shape[axis + 1 :])

    order = (axis, *(d for d in range(rank + 1) if d != axis))
    return Geometry(cut(geometry.shape, pieces), (axis, axis + 1)), [
        View(cut(shape, pieces if spec.has_axis else 1), order)
        for spec, shape in zip(program.tensors, shapes, strict=True)
    ]
