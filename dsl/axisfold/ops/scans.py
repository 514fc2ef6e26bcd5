"""Running and moving folds."""

import math

import axisfold as af
from axisfold.ops.dtype_sets import FLOATS, SUMMABLE

Scaled = tuple[af.Tensor, af.Tensor]  # m and s, which stand for s * exp(m)


@af.op(dtypes=SUMMABLE)
def cumsum(x: af.Tensor) -> af.Tensor:
    """The running sum. Integers keep their dtype and wrap."""
    return af.cumsum(x)


@af.op(dtypes=SUMMABLE)
def cumprod(x: af.Tensor) -> af.Tensor:
    """The running product. Integers keep their dtype and wrap."""
    return af.cumprod(x)


@af.op(dtypes=SUMMABLE)
def cummin(x: af.Tensor) -> af.Tensor:
    """The least value so far, or NaN from the first NaN on."""
    return af.cummin(x)


@af.op(dtypes=SUMMABLE)
def cummax(x: af.Tensor) -> af.Tensor:
    """The greatest value so far, or NaN from the first NaN on."""
    return af.cummax(x)


@af.reduce_kind(identity=(af.lowest, 0))
def _add_exponentials(a: Scaled, b: Scaled) -> Scaled:
    # One test makes every choice, so the gradient is right at a tie. Equal infinities have no gap.
    rises = a[0] < b[0]
    gap = af.where(rises, a[0] - b[0], b[0] - a[0])
    ratio = af.exp(af.where((a[0] == b[0]) & af.isinf(a[0]), 0, gap))
    return af.where(rises, b[0], a[0]), af.where(rises, a[1] * ratio + b[1], a[1] + b[1] * ratio)


@af.op(dtypes=FLOATS)
def logcumsumexp(x: af.Tensor) -> af.Tensor:
    """The logarithm of the running sum of exp(x), without overflow."""
    top, total = _add_exponentials.scan(x, 1)
    result: af.Tensor = top + af.log(total)
    return result


@af.op(dtypes=FLOATS, full_range=True)
def moving_mean(x: af.Tensor, size: int) -> af.Tensor:
    """The mean of the last `size` values, or of fewer at the start."""
    wide = x if x.dtype == "f64" else af.cast(x, "f32")
    # A full window of numbers this large would overflow, though its mean fits.
    is_huge = (abs(wide) >= 2.0 ** (1013 if x.dtype == "f64" else 117)) & (abs(wide) < math.inf)
    scale = af.where(af.any(is_huge), 2.0**-11, 1)
    count = af.cast(af.minimum(af.index() + 1, size), wide.dtype)
    return af.cast(af.moving_sum(wide * scale, size) / (count * scale), x.dtype)
