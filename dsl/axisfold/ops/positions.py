"""Where in each line something is."""

from collections.abc import Callable
from operator import ge, le
from typing import NamedTuple

import axisfold as af
from axisfold.ops.dtype_sets import ORDERED

Candidate = tuple[af.Tensor, af.Tensor]  # a value and its position


def _first_best(
    worst: af.Tensor, as_good: Callable[[af.Tensor, af.Tensor], af.Tensor]
) -> af.ReduceKind:
    """The kind that keeps the first NaN, or else the first of the best values."""

    def holds(a: af.Tensor, b: af.Tensor) -> af.Tensor:
        return as_good(a, b) | af.isnan(a) if a.dtype.is_float else as_good(a, b)

    def step(a: Candidate, b: Candidate) -> Candidate:
        stays = holds(a[0], b[0])
        # The minimum replaces the identity's position when every value is the worst.
        return af.where(stays, a[0], b[0]), af.where(stays, af.minimum(a[1], b[1]), b[1])

    @af.reduce_kind(identity=(worst, af.highest), step=step)
    def best(a: Candidate, b: Candidate) -> Candidate:
        value, position = step(a, b)
        return value, af.where(holds(b[0], a[0]), position, a[1])

    return best


_first_least = _first_best(af.highest, le)
_first_greatest = _first_best(af.lowest, ge)


@af.op(dtypes=ORDERED)
def argmin(x: af.Tensor) -> af.Tensor:
    """The position of each line's first NaN, or else of its first least value."""
    af.require(af.count() > 0, "an empty axis has no minimum")
    _, position = _first_least(x, af.index())
    return af.cast(position, "i64")


@af.op(dtypes=ORDERED)
def argmax(x: af.Tensor) -> af.Tensor:
    """The position of each line's first NaN, or else of its first greatest value."""
    af.require(af.count() > 0, "an empty axis has no maximum")
    _, position = _first_greatest(x, af.index())
    return af.cast(position, "i64")


class TopK(NamedTuple):
    values: af.Tensor
    indices: af.Tensor


@af.op(dtypes=ORDERED)
def top_k(x: af.Tensor, k: int) -> TopK:
    """The k greatest values of each line, descending, and their positions. NaN is greatest."""
    values, indices = af.top_k(x, k)
    return TopK(values, af.cast(indices, "i64"))
