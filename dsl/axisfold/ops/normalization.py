"""Lines rescaled by their own statistics."""

from typing import NamedTuple

import axisfold as af
from axisfold.ops.dtype_sets import FLOATS
from axisfold.ops.scaling import safe_scale
from axisfold.ops.statistics import centered


@af.op(dtypes=FLOATS, full_range=True)
def layer_norm(
    x: af.Tensor, gamma: af.Tensor[af.Axis], beta: af.Tensor[af.Axis], eps: float = 1e-5
) -> af.Tensor:
    """Each line at mean 0 and variance 1, times gamma, plus beta."""
    deviation, squares, scale = centered(x, eps)
    return deviation * af.rsqrt(squares / af.count(x) + eps * scale * scale) * gamma + beta


@af.op(dtypes=FLOATS, full_range=True)
def rms_norm(x: af.Tensor, gamma: af.Tensor[af.Axis], eps: float = 1e-5) -> af.Tensor:
    """Each line over its root mean square, times gamma."""
    # Half of the scaling comes after the norm, so that small elements keep their digits.
    root = safe_scale(af.sum(x * x) / af.count(x) + abs(eps), root=2)
    mean_square = af.sum((x * root * root) ** 2) / af.count(x)
    return x * root * (af.rsqrt(mean_square + eps * root * root * root * root) * root) * gamma


class NormedAndSum(NamedTuple):
    normed: af.Tensor
    sum: af.Tensor


@af.op(dtypes=FLOATS, full_range=True)
def add_rms_norm(
    x: af.Tensor, residual: af.Tensor, gamma: af.Tensor[af.Axis], eps: float = 1e-5
) -> NormedAndSum:
    """The rms_norm of x + residual, and that sum."""
    total = x + residual
    return NormedAndSum(rms_norm(total, gamma, eps), total)
