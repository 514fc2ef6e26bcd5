"""Lines rescaled by their own statistics."""

from typing import NamedTuple

import axisfold as af
from axisfold.ops.dtype_sets import FLOATS
from axisfold.ops.statistics import centered


@af.op(dtypes=FLOATS)
def layer_norm(
    x: af.Tensor, gamma: af.Tensor[af.Axis], beta: af.Tensor[af.Axis], eps: float = 1e-5
) -> af.Tensor:
    """Each line at mean 0 and variance 1, times gamma, plus beta."""
    deviation, squares = centered(x)
    return deviation * af.rsqrt(squares / af.count() + eps) * gamma + beta


@af.op(dtypes=FLOATS)
def rms_norm(x: af.Tensor, gamma: af.Tensor[af.Axis], eps: float = 1e-5) -> af.Tensor:
    """Each line over its root mean square, times gamma."""
    return x * af.rsqrt(af.mean(x * x) + eps) * gamma


class NormedAndSum(NamedTuple):
    normed: af.Tensor
    sum: af.Tensor


@af.op(dtypes=FLOATS)
def add_rms_norm(
    x: af.Tensor, residual: af.Tensor, gamma: af.Tensor[af.Axis], eps: float = 1e-5
) -> NormedAndSum:
    """The rms_norm of x + residual, and that sum."""
    total = x + residual
    return NormedAndSum(rms_norm(total, gamma, eps), total)
