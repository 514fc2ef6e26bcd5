"""ggml's softmax, norms, Q8_0 blocks and Q4_0 product."""

from typing import Annotated

import axisfold as af

Codes = Annotated[af.Tensor[af.Axis, af.Inside], "i8"]


@af.op(dtypes=["f32"])
def softmax(x: af.Tensor) -> af.Tensor:
    return af.ops.softmax(x)


@af.op(dtypes=["f32"])
def rms_norm(x: af.Tensor, eps: float) -> af.Tensor:
    return x * af.rsqrt(af.mean(x * x) + eps)


@af.op(dtypes=["f32"])
def group_norm(x: af.Tensor, eps: float) -> af.Tensor:
    deviation = x - af.mean(x)
    return deviation * af.rsqrt(af.mean(deviation * deviation) + eps)


@af.op(dtypes=["f32"])
def q8_0(x: af.Tensor) -> tuple[af.Tensor, af.Tensor]:
    """A block's scale and its codes. In a block of zeros, NaN becomes the code 0."""
    scale = af.max(abs(x)) / 127
    return af.cast(scale, "f16"), af.cast(af.round(x * (1 / scale)), "i8")


@af.op(dtypes=["u8"], inside=16)
def q4_0_product(
    w: af.Tensor,
    d: Annotated[af.Tensor[af.Outside, af.Axis], "f16"],
    front: Codes,
    back: Codes,
    dx: Annotated[af.Tensor[af.Axis], "f16"],
) -> af.Tensor:
    """A Q4_0 matrix times a Q8_0 vector. A byte has a code for each half of its block."""
    low, high = af.cast(w & 15, "i32") - 8, af.cast(w >> 4, "i32") - 8
    dot = af.sum(low * af.cast(front, "i32") + high * af.cast(back, "i32"), over=af.Inside)
    return af.sum(af.cast(dot, "f32") * (af.cast(d, "f32") * af.cast(dx, "f32")))
