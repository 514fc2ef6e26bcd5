"""Sees an array's dimensions as the three loops."""

import math
import operator
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from numpy.lib.array_utils import normalize_axis_tuple

from axisfold.errors import ArgumentError
from axisfold.language.graph import Loops
from axisfold.language.primitives import Array
from axisfold.language.program import Program, TensorSpec, length

Shape = tuple[int, ...]


def _is_one(size: Any) -> bool:
    """PyTorch's symbolic sizes never are, and some of them cannot be asked."""
    return isinstance(size, int) and size == 1


def _fits(shape: Shape, target: Shape) -> bool:
    return all(_is_one(n) or n == m for n, m in zip(shape, target, strict=True))


@dataclass(frozen=True)
class Geometry:
    """With several axes, inside is what follows the last of them and outside is all the rest."""

    shape: Shape
    axes: Shape

    @classmethod
    def of(cls, shape: Shape, axis: Any) -> "Geometry":
        if axis is None:
            return cls(shape, tuple(range(len(shape))))
        try:
            listed = axis if isinstance(axis, tuple | list) else [axis]
            if any(isinstance(each, bool) for each in listed):
                raise TypeError
            axes = normalize_axis_tuple(list(map(operator.index, listed)), max(len(shape), 1))
        except TypeError:
            raise ArgumentError(
                f"axis must be an int, a tuple of ints or None, not {axis!r}"
            ) from None
        except (ValueError, OverflowError) as error:
            raise ArgumentError(f"axis={axis!r} does not fit the shape {shape}: {error}") from None
        return cls(shape, tuple(sorted(axes)) if shape else ())

    @classmethod
    def of_call(cls, program: Program, shapes: Mapping[str, Shape], axis: Any) -> "Geometry":
        """Of the tensors together. One that cannot fit is left for `full_rank_shape` to refuse."""
        first, rank = shapes[program.inputs[0].name], max(map(len, shapes.values()))
        geometry = cls.of((1,) * (rank - len(first)) + first, axis)
        for spec in program.inputs[1:]:
            if spec.name in shapes and any(map(_is_one, geometry.shape)):
                geometry = geometry._stretched(shapes[spec.name], spec)
        return geometry

    def _stretched(self, shape: Shape, spec: TensorSpec) -> "Geometry":
        """Only if the tensor does not fit as things are."""
        readings = self._readings(shape, spec)
        if spec.ranks is not None and self.axes:  # k says nothing of the axis
            readings = [(*r[: self.axes[-1]], 1, *r[self.axes[-1] + 1 :]) for r in readings]
        if any(_fits(reading, self.kept_shape(spec.loops)) for reading in readings):
            return self
        for reading in readings:
            sizes = (n if _is_one(m) else m for n, m in zip(reading, self.shape, strict=True))
            wider = Geometry(tuple(sizes), self.axes)
            if _fits(reading, wider.kept_shape(spec.loops)):
                return wider
        return self

    def check_inside(self, program: Program) -> None:
        if program.inside and not program.takes_inside(size := self.three_loops()[2]):
            program.check_inside(size, self._inside_advice(program))

    def _inside_advice(self, program: Program) -> str:
        rank, name = len(self.shape), program.inputs[0].name
        for d in reversed(range(rank)):
            if program.takes_inside(math.prod(self.shape[d + 1 :])):
                return f"For the shape {self.shape}, pass axis={d}"
        if not rank or (rank > 2 and rank - 1 not in self.axes):
            return ""  # it has blocks already, of another size
        row = self.shape[-1]
        if blocks := [size for size in program.inside if row % size == 0]:
            return (
                f"Cut the rows of {row} into blocks, as in "
                f"{name}.reshape(*{name}.shape[:-1], -1, {blocks[-1]}), and pass axis=-2"
            )
        return (
            f"A row of {row} is not a multiple of {' or '.join(map(str, program.inside))}, "
            "so it cannot be cut into blocks; pad it"
        )

    @cached_property
    def loops(self) -> list[Loops]:
        """The loop that each dimension belongs to."""
        last = max(self.axes, default=len(self.shape))
        return [
            Loops.AXIS if d in self.axes else Loops.INSIDE if d > last else Loops.OUTSIDE
            for d in range(len(self.shape))
        ]

    def kept_shape(self, loops: Loops) -> Shape:
        """The shape of a tensor over `loops`, with 1 for each other dimension."""
        return tuple(
            n if loop in loops else 1 for n, loop in zip(self.shape, self.loops, strict=True)
        )

    def own_shape(self, loops: Loops) -> Shape:
        return tuple(n for n, loop in zip(self.shape, self.loops, strict=True) if loop in loops)

    def three_loops(self, loops: Loops = Loops.ALL) -> tuple[int, int, int]:
        outside, axis, inside = (math.prod(self.own_shape(loop & loops)) for loop in Loops.ALL)
        return outside, axis, inside

    def of_output(
        self, spec: TensorSpec, scalars: Mapping[str, float], length: Callable[..., Any] = length
    ) -> "Geometry":
        """With 1 for each dimension that it lacks. A top_k's axis is the last of the axes."""
        shape = list(self.kept_shape(spec.loops))
        if spec.ranks is not None:
            if not self.axes:
                raise ArgumentError("af.top_k needs an axis, for its own to take the place of")
            shape[self.axes[-1]] = length(spec.ranks, scalars, self.three_loops()[1])
        return Geometry(tuple(shape), self.axes)

    def as_returned(self, spec: TensorSpec, keepdims: bool) -> Shape:
        """An output's shape, as the caller sees it."""
        dropped = () if keepdims else self.dropped(spec)
        return tuple(n for d, n in enumerate(self.shape) if d not in dropped)

    def dropped(self, spec: TensorSpec) -> Shape:
        """The dimensions that a tensor lacks, and that an output has only with keepdims."""
        lacking = (d for d, loop in enumerate(self.loops) if loop not in spec.loops)
        return tuple(d for d in lacking if spec.ranks is None or d != self.axes[-1])

    def _readings(self, shape: Shape, spec: TensorSpec) -> list[Shape]:
        """At the call's rank: as just the tensor's own dimensions, then as the last ones."""
        rank, missing = len(self.shape), self.dropped(spec)
        readings = [(1,) * (rank - len(shape)) + shape] if len(shape) <= rank else []
        if len(shape) + len(missing) == rank:
            own = iter(shape)
            readings.insert(0, tuple(1 if d in missing else next(own) for d in range(rank)))
        return readings

    def full_rank_shape(
        self, shape: Shape, spec: TensorSpec, scalars: Mapping[str, float] = {}
    ) -> Shape:
        """An input's shape, with one dimension for each of the call's."""
        kept, missing = self.of_output(spec, scalars).shape, self.dropped(spec)
        for reading in self._readings(shape, spec):
            if _fits(reading, kept):
                return reading
        alone = tuple(n for d, n in enumerate(kept) if d not in missing)
        raise ArgumentError(
            f"`{spec.name}` has the shape {shape}; for the shape {self.shape} and axes "
            f"{self.axes} it must be {alone}, or broadcast to {kept}"
        )

    @cached_property
    def _loop_order(self) -> list[int]:
        return sorted(range(len(self.shape)), key=lambda d: self.loops[d].value)

    def folded(self, array: Array) -> Array:
        """A full-rank array as (outside, axis, inside). This may copy."""
        loops = Geometry(array.shape, self.axes).three_loops()
        return array.transpose(self._loop_order).reshape(loops)

    def unfold_into(self, target: Array, folded: Array) -> None:
        view = target.transpose(self._loop_order)
        view[...] = folded.reshape(view.shape)
