"""Softmax and its relatives."""

import math
from typing import Annotated

import axisfold as af
from axisfold.ops.dtype_sets import FLOATS


def _log_total(x: af.Tensor) -> af.Tensor:
    """logsumexp(x) - max(x)."""
    return af.log(af.sum(af.exp(x - af.max(x))))


@af.op(dtypes=FLOATS, packed=True)
def softmax(x: af.Tensor) -> af.Tensor:
    """exp(x) over the sum of exp(x) along each line."""
    e = af.exp(x - af.max(x))
    return e * (1 / af.sum(e))  # one division a line is safe, as the sum is at least 1


@af.op(dtypes=FLOATS, packed=True)
def log_softmax(x: af.Tensor) -> af.Tensor:
    """The logarithm of softmax, accurate where softmax underflows."""
    return x - af.max(x) - _log_total(x)


@af.op(dtypes=FLOATS)
def logsumexp(x: af.Tensor) -> af.Tensor:
    """log(sum(exp(x))) of each line, without overflow."""
    top = af.max(x)
    return af.where(af.isinf(top), top, top + _log_total(x))


@af.op(dtypes=FLOATS)
def masked_softmax(
    x: af.Tensor, mask: Annotated[af.Tensor, "bool"], scale: float = 1.0
) -> af.Tensor:
    """Softmax of x * scale over the positions where mask is true. A fully masked line is zeros."""
    return af.where(af.any(mask), softmax(af.where(mask, x * scale, af.lowest)), 0)


@af.op(dtypes=FLOATS)
def cross_entropy(
    x: af.Tensor, label: Annotated[af.Tensor[af.Outside, af.Inside], "i32"]
) -> af.Tensor:
    """Minus the log_softmax of each line at its label. A label out of range gives NaN."""
    chosen = af.sum(af.where(af.index() == label, x, 0))
    in_range = (label >= 0) & (label < af.count())
    return af.where(in_range, _log_total(x) - (chosen - af.max(x)), math.nan)


@af.op(dtypes=["u8"])
def softmax_qu8(
    x: af.Tensor, input_scale: float, output_scale: float = 1 / 256, output_zero_point: int = 0
) -> af.Tensor:
    """Quantized softmax, in 256ths. Up to 512 channels it equals XNNPACK's bit for bit."""
    for name, scale in (("input_scale", input_scale), ("output_scale", output_scale)):
        is_normal = (scale >= 2.0**-126) & (scale < math.inf)
        af.require(is_normal, f"{name} must be finite, normal and positive")
    af.require(output_scale == 1 / 256, "output_scale must be 1/256", unsupported=True)
    af.require(output_zero_point == 0, "output_zero_point must be 0", unsupported=True)

    # Long lines need finer weights, or their many small terms round away.
    one = af.where(af.count() <= 512, 2**23 - 1, 2**31 - 1)
    weights = af.table(256, lambda d: af.round(one * af.exp(-d * input_scale)), "u32")
    weight = af.cast(weights[af.max(x) - x], "i64")
    total = af.sum(weight)
    return af.cast(af.minimum((256 * weight + total // 2) // total, 255), "u8")
