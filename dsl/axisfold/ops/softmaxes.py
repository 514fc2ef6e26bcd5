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
    """Quantized softmax. In 256ths, and up to 512 channels, it equals XNNPACK's bit for bit."""
    for name, scale in (("input_scale", input_scale), ("output_scale", output_scale)):
        is_normal = (scale >= 2.0**-126) & (scale < math.inf)
        af.require(is_normal, f"{name} must be finite, normal and positive")
    is_byte = (output_zero_point >= 0) & (output_zero_point <= 255)
    af.require(is_byte, "output_zero_point must be from 0 to 255")

    # Long lines and other scales need finer weights, or their small terms round away.
    in_256ths = output_scale == 1 / 256
    one = af.where(in_256ths & (af.count(x) <= 512), 2**23 - 1, 2**31 - 1)
    weights = af.table(256, lambda d: af.round(one * af.exp(-d * input_scale)), "u32")
    weight = weights[af.max(x) - x]
    total = af.sum(af.cast(weight, "i64"))
    steps = af.cast(weight, "f32") * (1 / (af.cast(total, "f32") * output_scale)) + 0.5
    nearest = af.round(steps)

    # Where a float cannot tell the side of a tie, the exact difference fits in 32 bits.
    excess = 256 * weight + af.cast(total // 2, "u32")
    excess -= af.cast(nearest, "u32") * af.cast(total, "u32")
    is_close = in_256ths & (abs(steps - nearest) < 2.0**-12)
    falls_short = af.where(is_close, af.cast(excess, "i32") < 0, steps < nearest)
    whole = af.where(falls_short, nearest - 1, nearest)
    return af.cast(whole + af.cast(output_zero_point, "f32"), "u8")
