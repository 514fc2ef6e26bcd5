"""Spread and norms."""

import math
from typing import NamedTuple

import axisfold as af
from axisfold.ops.dtype_sets import FLOATS
from axisfold.ops.scaling import safe_scale


class Centered(NamedTuple):
    deviation: af.Tensor
    squares: af.Tensor  # their sum
    scale: af.Tensor  # by which the line was multiplied first


def centered(x: af.Tensor, eps: af.Tensor | float = 0, seen: af.Tensor | None = None) -> Centered:
    """The line minus its mean, of the elements that are `seen`.

    Beside `eps`, squares that vanish do not matter.
    """

    def total(value: af.Tensor) -> af.Tensor:
        return af.sum(value if seen is None else af.where(seen, value, 0))

    count = af.count(x) if seen is None else _count(seen)
    mean = total(x) / count
    scale = safe_scale(total((x - mean) ** 2) / count + af.abs(eps), center=mean)
    scaled = x * scale
    rough = scaled - total(scaled) / count
    # A large mean is rounded coarsely. The second pass measures what that left over.
    leftover = total(rough) / count
    squares = total(rough**2) - leftover * total(rough)
    return Centered(rough - leftover, af.where(squares < 0, 0, squares), scale)


def _count(seen: af.Tensor) -> af.Tensor:
    return af.sum(af.where(seen, 1.0, 0.0))


def _root(variance: af.Tensor) -> af.Tensor:
    return af.where(variance == 0, 0, af.sqrt(variance))  # with no infinite slope at 0


@af.op(dtypes=FLOATS, full_range=True)
def var(x: af.Tensor, *, ddof: int = 0) -> af.Tensor:
    """The variance of each line: its squared deviations over count - ddof."""
    _, squares, scale = centered(x)
    return squares / af.maximum(af.count(x) - ddof, 0) / scale / scale


@af.op(dtypes=FLOATS, full_range=True)
def std(x: af.Tensor, *, ddof: int = 0) -> af.Tensor:
    """The square root of the variance."""
    _, squares, scale = centered(x)
    variance = squares / af.maximum(af.count(x) - ddof, 0)
    return _root(variance) / scale


@af.op(dtypes=FLOATS, full_range=True)
def nanmean(x: af.Tensor) -> af.Tensor:
    """The mean of each line's values that are not NaN, or NaN if it has none."""
    numbers = af.where(af.isnan(x), 0, x)
    scale = af.where(abs(af.sum(numbers)) < math.inf, 1, 2.0**-64)
    return af.sum(numbers * scale) / _count(~af.isnan(x)) / scale


@af.op(dtypes=FLOATS, full_range=True)
def nanstd(x: af.Tensor, *, ddof: int = 0) -> af.Tensor:
    """The standard deviation of each line's values that are not NaN."""
    _, squares, scale = centered(x, seen=~af.isnan(x))
    freedom = _count(~af.isnan(x)) - ddof
    return _root(squares / af.where(freedom > 0, freedom, math.nan)) / scale


def _squares(x: af.Tensor) -> tuple[af.Tensor, af.Tensor]:
    """The sum of the squares of x * scale, and that scale."""
    scale = safe_scale(af.sum(x * x) / af.count(x))
    return af.sum((x * scale) ** 2), scale


@af.op(dtypes=FLOATS, full_range=True)
def sum_square(x: af.Tensor) -> af.Tensor:
    """The sum of the squares of each line."""
    squares, scale = _squares(x)
    return squares / scale / scale


@af.op(dtypes=FLOATS, full_range=True)
def l1_norm(x: af.Tensor) -> af.Tensor:
    """The sum of the magnitudes of each line."""
    return af.sum(abs(x))


@af.op(dtypes=FLOATS, full_range=True)
def l2_norm(x: af.Tensor) -> af.Tensor:
    """The Euclidean length of each line."""
    squares, scale = _squares(x)
    return af.sqrt(squares) / scale
