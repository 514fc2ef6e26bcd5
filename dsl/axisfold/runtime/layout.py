"""Describes any strided views to the C driver as an af_layout, so that none is copied."""

from typing import NamedTuple

import numpy as np

from axisfold.codegen.render import MAX_RANK
from axisfold.language.limits import MAX_TENSORS
from axisfold.language.primitives import Array
from axisfold.runtime.call import Call


class _Loop(NamedTuple):
    extent: int
    strides: tuple[int, ...]  # for each tensor, in elements

    @property
    def distance(self) -> float:
        """How far apart the first tensor's elements are. Broadcast loops go outermost."""
        return abs(self.strides[0]) or np.inf


def describe(call: Call) -> Array | None:
    """None if the views need more loops than a layout has."""
    tensors, geometry = call.inputs + call.outputs, call.geometry
    lines: list[_Loop] = []
    axis: list[_Loop] = []
    for d, extent in enumerate(geometry.shape):
        if extent != 1:
            strides = tuple(t.strides[d] // t.itemsize if t.shape[d] > 1 else 0 for t in tensors)
            (axis if d in geometry.axes else lines).append(_Loop(extent, strides))
    axis = _joined(axis if call.program.uses_index else _outermost_first(axis))
    lines = _outermost_first(lines)
    unit = _Loop(1, (0,) * len(tensors))
    # The driver vectorises across its last loop if that has more than one step.
    across = [loop for loop in lines if not axis or loop.distance < axis[-1].distance]
    outside = _joined(lines[: len(lines) - len(across)])
    lines = outside + (_joined(across) or [unit])
    if max(len(lines), len(axis)) > MAX_RANK:
        return None
    count = geometry.three_loops()[1]
    if count == 0:
        axis = [_Loop(0, unit.strides)]
    nests = [_nest([unit] * (2 - len(loops)) + loops) for loops in (lines, axis)]
    return np.concatenate([*nests, [count], np.zeros(MAX_TENSORS, np.intp)])


def _outermost_first(loops: list[_Loop]) -> list[_Loop]:
    return sorted(loops, key=lambda loop: -loop.distance)


def _joined(loops: list[_Loop]) -> list[_Loop]:
    joined: list[_Loop] = []
    for loop in loops:
        if joined and joined[-1].strides == tuple(loop.extent * s for s in loop.strides):
            loop = _Loop(joined.pop().extent * loop.extent, loop.strides)
        joined.append(loop)
    return joined


def _nest(loops: list[_Loop]) -> Array:
    extents, strides = np.zeros(MAX_RANK, np.intp), np.zeros((MAX_RANK, MAX_TENSORS), np.intp)
    for d, loop in enumerate(loops):
        extents[d], strides[d, : len(loop.strides)] = loop
    return np.concatenate([[len(loops)], extents, strides.ravel()])
