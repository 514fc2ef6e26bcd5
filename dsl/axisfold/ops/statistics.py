"""Spread and norms."""

from typing import NamedTuple

import axisfold as af
from axisfold.ops.dtype_sets import FLOATS
from axisfold.ops.scaling import safe_scale


class Centered(NamedTuple):
    deviation: af.Tensor
    squares: af.Tensor  # their sum
    scale: af.Tensor  # by which the line was multiplied first


def centered(x: af.Tensor, eps: af.Tensor | float = 0) -> Centered:
    """The line minus its mean. Beside `eps`, squares that vanish do not matter."""
    mean = af.sum(x) / af.count()
    scale = safe_scale(af.sum((x - mean) ** 2) / af.count() + af.abs(eps), center=mean)
    scaled = x * scale
    rough = scaled - af.sum(scaled) / af.count()
    # A large mean is rounded coarsely. The second pass measures what that left over.
    leftover = af.sum(rough) / af.count()
    squares = af.sum(rough**2) - leftover * af.sum(rough)
    return Centered(rough - leftover, af.where(squares < 0, 0, squares), scale)


@af.op(dtypes=FLOATS, full_range=True)
def var(x: af.Tensor, *, ddof: int = 0) -> af.Tensor:
    """The variance of each line: its squared deviations over count - ddof."""
    _, squares, scale = centered(x)
    return squares / af.maximum(af.count() - ddof, 0) / scale / scale


@af.op(dtypes=FLOATS, full_range=True)
def std(x: af.Tensor, *, ddof: int = 0) -> af.Tensor:
    """The square root of the variance."""
    _, squares, scale = centered(x)
    variance = squares / af.maximum(af.count() - ddof, 0)
    return af.where(variance == 0, 0, af.sqrt(variance)) / scale  # with no infinite slope at 0


def _squares(x: af.Tensor) -> tuple[af.Tensor, af.Tensor]:
    """The sum of the squares of x * scale, and that scale."""
    scale = safe_scale(af.sum(x * x) / af.count())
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
