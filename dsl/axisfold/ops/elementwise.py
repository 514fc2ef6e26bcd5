"""Ops with no fold."""

import axisfold as af
from axisfold.ops.dtype_sets import FLOATS


@af.op(dtypes=[*FLOATS, "i32"])
def spatial_product(x: af.Tensor, mask: af.Tensor[af.Outside, af.Inside]) -> af.Tensor:
    """Each line times its one mask value: y[n, c, h, w] = x[n, c, h, w] * mask[n, 0, h, w]."""
    return x * mask


@af.op(dtypes=FLOATS)
def gelu(x: af.Tensor) -> af.Tensor:
    """x times the normal distribution's share below x."""
    # 1 + erf would cancel in the lower tail. The limit keeps -inf from meeting a zero.
    return 0.5 * af.maximum(x, -1000) * af.erfc(x * -(0.5**0.5))


@af.op(dtypes=FLOATS)
def silu(x: af.Tensor) -> af.Tensor:
    """x * sigmoid(x), which is 0 at -inf."""
    return af.maximum(x, -1000) * af.sigmoid(x)
