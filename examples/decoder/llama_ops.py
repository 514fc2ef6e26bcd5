"""All the arithmetic of a Llama decoder. decoder.py makes the views that these ops read."""

import functools
from typing import Annotated

import axisfold as af
from axisfold import Axis, Inside, Outside, Tensor

# What a matrix has for each block.
Half = Annotated[Tensor[Outside, Axis], "f16"]
Bits = Annotated[Tensor[Outside, Axis], "u16"]
Byte = Annotated[Tensor[Outside, Axis], "i8"]
# A quantised vector, which every row shares.
Codes = Annotated[Tensor[Axis, Inside], "i8"]
Scale = Annotated[Tensor[Axis], "f32"]

Pair = tuple[Tensor, Tensor]
Tensors = tuple[Tensor, ...]


def f32(v: Tensor) -> Tensor:
    return af.cast(v, "f32")


def i32(v: Tensor) -> Tensor:
    return af.cast(v, "i32")


def dot(w: Tensor, x: Tensor) -> Tensor:
    return af.sum(i32(w) * i32(x), over=Inside)


# Each weight format has a product with a vector, and an op that gives its values.


@af.op(dtypes=["f32", "f16", "bf16"], inside=1)
def float_product(w: Tensor, x: Annotated[Tensor[Axis], "f32"]) -> Tensor:
    return af.sum(f32(w) * x)


@af.op(dtypes=["f32", "f16", "bf16"], inside=1)
def float_values(w: Tensor) -> Tensor:
    return f32(w)


@af.op(dtypes=["i8"], inside=32)
def q8_0_product(w: Tensor, d: Half, x: Codes, dx: Scale) -> Tensor:
    return af.sum(f32(dot(w, x)) * (f32(d) * dx))


@af.op(dtypes=["i8"], inside=32)
def q8_0_values(w: Tensor, d: Half) -> Tensor:
    return f32(w) * f32(d)


def q4_0(w: Tensor) -> Pair:
    return i32(w & 15) - 8, i32(w >> 4) - 8


@af.op(dtypes=["u8"], inside=16)
def q4_0_product(w: Tensor, d: Half, x: Codes, y: Codes, dx: Scale) -> Tensor:
    low, high = q4_0(w)
    return af.sum(f32(af.sum(low * i32(x) + high * i32(y), over=Inside)) * (f32(d) * dx))


@af.op(dtypes=["u8"], inside=16)
def q4_0_values(w: Tensor, d: Half) -> Tensors:
    return tuple(f32(q) * f32(d) for q in q4_0(w))


def q4_k(w: Tensor, d: Tensor, dmin: Tensor, *packed: Tensor) -> list[Tensors]:
    """The codes, scale and offset of two sub-blocks. The axis is (blocks, 2 halves, 2 pairs)."""
    scales, offsets, rest = map(i32, packed)
    is_late = af.index() & 2 != 0  # the second half borrows the top bits of the first's bytes
    scales = af.where(is_late, rest & 0x0F0F | scales >> 2 & 0x3030, scales)
    offsets = af.where(is_late, rest >> 4 & 0x0F0F | offsets >> 2 & 0x3030, offsets)
    return [
        (q, f32(d) * f32(scales >> shift & 63), f32(dmin) * f32(offsets >> shift & 63))
        for q, shift in [(w & 15, 0), (w >> 4, 8)]
    ]


@af.op(dtypes=["u8"], inside=32)
def q4_k_product(
    w: Tensor, d: Half, dmin: Half, scales: Bits, offsets: Bits, rest: Bits,
    x: Codes, y: Codes, dx: Scale, dy: Scale,
) -> Tensor:  # fmt: skip
    parts = zip(q4_k(w, d, dmin, scales, offsets, rest), (x, y), (dx, dy), strict=True)
    low, high = (
        (f32(dot(q, v)) * scale - f32(af.sum(i32(v), over=Inside)) * offset) * dv
        for (q, scale, offset), v, dv in parts
    )
    return af.sum(low + high)


@af.op(dtypes=["u8"], inside=32)
def q4_k_values(w: Tensor, d: Half, dmin: Half, scales: Bits, offsets: Bits, rest: Bits) -> Tensors:
    parts = q4_k(w, d, dmin, scales, offsets, rest)
    return tuple(f32(q) * scale - offset for q, scale, offset in parts)


def q6_k(w: Tensor, tops: Tensor) -> Pair:
    """The codes of two sub-blocks. The axis is (blocks, 2 halves, 2 runs of 32, 2 sub-blocks)."""
    tops = af.where(af.index() & 2 != 0, tops >> 2, tops)
    return i32(w & 15 | (tops & 3) << 4) - 32, i32(w >> 4 | tops & 48) - 32


@af.op(dtypes=["u8"], inside=16)
def q6_k_product(
    w: Tensor, tops: Tensor, d: Half, low_scale: Byte, high_scale: Byte,
    x: Codes, y: Codes, dx: Scale, dy: Scale,
) -> Tensor:  # fmt: skip
    low, high = q6_k(w, tops)
    total = f32(dot(low, x)) * f32(low_scale) * dx + f32(dot(high, y)) * f32(high_scale) * dy
    return af.sum(total * f32(d))


@af.op(dtypes=["u8"], inside=16)
def q6_k_values(w: Tensor, tops: Tensor, d: Half, low_scale: Byte, high_scale: Byte) -> Pair:
    low, high = q6_k(w, tops)
    return f32(low) * (f32(d) * f32(low_scale)), f32(high) * (f32(d) * f32(high_scale))


# What feeds a product. Where a quantised matrix reads the result, the same op quantises it.


@af.op(dtypes=["f32"], inside=32)
def quantise(x: Tensor) -> Pair:
    """Each block's codes and scale. In a block of zeros, the cast turns NaN into the code 0."""
    scale = af.max(abs(x), over=Inside) / 127
    return af.cast(af.round(x / scale), "i8"), scale


@af.op(dtypes=["f32"], inside=1)
def add_norm(x: Tensor, change: Tensor, gamma: Tensor, eps: float) -> Pair:
    x = x + change
    return x, x * af.rsqrt(af.mean(x * x) + eps) * gamma


@af.op(dtypes=["f32"], inside=32)
def add_norm_quantise(x: Tensor, change: Tensor, gamma: Tensor, eps: float) -> Tensors:
    x = x + change
    normed = x * af.rsqrt(af.mean(af.mean(x * x, over=Inside)) + eps) * gamma
    return x, normed, *quantise(normed)


@af.op(dtypes=["f32"], inside=1)
def swiglu(gate: Tensor, up: Tensor) -> Tensor:
    return gate * af.sigmoid(gate) * up


@af.op(dtypes=["f32"], inside=32)
def swiglu_quantise(gate: Tensor, up: Tensor) -> Tensors:
    hidden = swiglu(gate, up)
    return hidden, *quantise(hidden)


# Attention. Rope turns each pair of neighbours in a head by an angle that grows with the position.


@af.op(dtypes=["f32"], inside=1)
def rope_angles(slowdown: Tensor, position: float, base: float, rotated: int) -> Pair:
    """Each feature's cosine and sine. One whose slowdown is infinite does not turn."""
    angle = position * af.exp2(f32(af.index() & -2) * (-af.log2(base) / rotated)) / slowdown
    return af.cos(angle), af.sin(angle)


@af.op(dtypes=["f32"], inside=1)
def rope(x: Tensor, before: Tensor, after: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    """`before` and `after` are x, one place to either side, so every load is dense."""
    return x * cos + af.where(af.index() & 1 == 0, -after, before) * sin


@af.op(dtypes=["f32"], inside=1)
def rope_to_cache(x: Tensor, before: Tensor, after: Tensor, cos: Tensor, sin: Tensor) -> Tensor:
    return af.cast(rope(x, before, after, cos, sin), "f16")


@functools.cache
def attention_for(width: int) -> af.Op:
    @af.op(dtypes=["f16"], inside=width)
    def attention(
        keys: Tensor, values: Tensor, query: Annotated[Tensor[Outside, Inside], "f32"]
    ) -> Tensor:
        score = af.sum(f32(keys) * query, over=Inside) * width**-0.5
        weight = af.exp(score - af.max(score))
        return af.where(af.count() > 0, af.sum(weight * f32(values)) / af.sum(weight), 0)

    return attention
