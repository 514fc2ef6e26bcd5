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
from axisfold.language.program import TensorSpec, length


@dataclass(frozen=True)
class Geometry:
    """With several axes, inside is what follows the last of them and outside is all the rest."""

    shape: tuple[int, ...]
    axes: tuple[int, ...]

    @classmethod
    def of(cls, shape: tuple[int, ...], axis: Any) -> "Geometry":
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

    @cached_property
    def loops(self) -> list[Loops]:
        """The loop that each dimension belongs to."""
        last = max(self.axes, default=len(self.shape))
        return [
            Loops.AXIS if d in self.axes else Loops.INSIDE if d > last else Loops.OUTSIDE
            for d in range(len(self.shape))
        ]

    def kept_shape(self, loops: Loops) -> tuple[int, ...]:
        """The shape of a tensor over `loops`, with 1 for each other dimension."""
        return tuple(
            n if loop in loops else 1 for n, loop in zip(self.shape, self.loops, strict=True)
        )

    def own_shape(self, loops: Loops) -> tuple[int, ...]:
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

    def as_returned(self, spec: TensorSpec, keepdims: bool) -> tuple[int, ...]:
        """An output's shape, as the caller sees it."""
        dropped = () if keepdims else self.dropped(spec)
        return tuple(n for d, n in enumerate(self.shape) if d not in dropped)

    def dropped(self, spec: TensorSpec) -> tuple[int, ...]:
        """The dimensions that a tensor lacks, and that an output has only with keepdims."""
        lacking = (d for d, loop in enumerate(self.loops) if loop not in spec.loops)
        return tuple(d for d in lacking if spec.ranks is None or d != self.axes[-1])

    def full_rank_shape(
        self, shape: tuple[int, ...], spec: TensorSpec, scalars: Mapping[str, float] = {}
    ) -> tuple[int, ...]:
        """A secondary tensor's shape, with one dimension for each of the first's."""
        kept = self.of_output(spec, scalars).shape
        missing = self.dropped(spec)
        choices = [(1,) * (len(kept) - len(shape)) + shape]
        if len(shape) + len(missing) == len(kept):
            own = iter(shape)
            choices.insert(0, tuple(1 if d in missing else next(own) for d in range(len(kept))))
        for choice in choices:
            if len(choice) == len(kept) and all(
                n == m or n == 1 for n, m in zip(choice, kept, strict=True)
            ):
                return choice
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
