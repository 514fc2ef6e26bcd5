"""Spread and norms."""

import axisfold as af
from axisfold.ops.dtype_sets import FLOATS


def centered(x: af.Tensor) -> tuple[af.Tensor, af.Tensor]:
    """x minus its mean, and the sum of the squares of that.

    A large mean is rounded coarsely. The second pass measures what that left over and removes it.
    """
    rough = x - af.mean(x)
    leftover = af.mean(rough)
    squares = af.sum(rough * rough)
    excess = af.where(af.isinf(squares), 0, leftover * af.sum(rough))
    return rough - leftover, af.where(squares <= excess, 0, squares - excess)


def _variance(x: af.Tensor, ddof: int) -> af.Tensor:
    _, squares = centered(x)
    return squares / af.maximum(af.count() - ddof, 0)


@af.op(dtypes=FLOATS)
def var(x: af.Tensor, *, ddof: int = 0) -> af.Tensor:
    """The variance of each line: its squared deviations over count - ddof."""
    return _variance(x, ddof)


@af.op(dtypes=FLOATS)
def std(x: af.Tensor, *, ddof: int = 0) -> af.Tensor:
    """The square root of the variance."""
    return af.sqrt(_variance(x, ddof))


@af.op(dtypes=FLOATS)
def sum_square(x: af.Tensor) -> af.Tensor:
    """The sum of the squares of each line."""
    return af.sum(x * x)


@af.op(dtypes=FLOATS)
def l1_norm(x: af.Tensor) -> af.Tensor:
    """The sum of the magnitudes of each line."""
    return af.sum(abs(x))


@af.op(dtypes=FLOATS)
def l2_norm(x: af.Tensor) -> af.Tensor:
    """The Euclidean length of each line, even where its squares overflow or vanish."""
    squares = af.sum(x * x)
    if x.dtype == "f16":  # its squares always fit in f32
        return af.sqrt(squares)
    up, down = (2.0**600, 2.0**-540) if x.dtype == "f64" else (2.0**100, 2.0**-80)
    magnified = af.sum((x * up) ** 2)
    # The offset vanishes beside a value that counts here, and spares the rest a slow underflow.
    shrunk = af.sum((x * down + down * 2.0 ** (40 if x.dtype == "f64" else 20)) ** 2)
    large = af.where(af.isinf(squares), af.sqrt(shrunk) / down, af.sqrt(squares))
    return af.where(af.isinf(magnified), large, af.sqrt(magnified) / up)
