"""ggml's softmax, norms and Q8_0 blocks."""

import axisfold as af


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
