"""Products and attention as a user declares them."""

from typing import Annotated

import numpy as np

import axisfold as af
from axisfold import Axis, Inside, Outside, Tensor

Scale = Annotated[Tensor[Outside, Axis], "f16"]
Codes = Annotated[Tensor[Axis, Inside], "i8"]
VectorScale = Annotated[Tensor[Axis], "f32"]


@af.op(["f16"])
def matvec(w, x: Annotated[Tensor, "f32"]):
    return af.sum(af.cast(w, "f32") * x)


@af.op(["i8"], inside=32)
def q8_0(w, d: Scale, x: Codes, dx: VectorScale):
    dot = af.sum(af.cast(w, "i32") * af.cast(x, "i32"), over=Inside)
    return af.sum(af.cast(dot, "f32") * (af.cast(d, "f32") * dx))


@af.op(["u8"], inside=16)
def q4_0(w, d: Scale, front: Codes, back: Codes, dx: VectorScale):
    low, high = af.cast(w & 15, "i32") - 8, af.cast(w >> 4, "i32") - 8
    dot = af.sum(low * af.cast(front, "i32") + high * af.cast(back, "i32"), over=Inside)
    return af.sum(af.cast(dot, "f32") * (af.cast(d, "f32") * dx))


@af.op(["f16", "f32"], inside=(20, 128))
def attention(keys, values, query: Annotated[Tensor[Outside, Inside], "f32"], scale: float = 0.1):
    score = af.sum(af.cast(keys, "f32") * query, over=Inside) * scale
    weight = af.exp(score - af.max(score))
    return af.sum(weight * af.cast(values, "f32")) / af.sum(weight)


def q8_0_arguments(rows, blocks):
    """The matrix is in GGUF's blocks of 34 bytes."""
    random = np.random.default_rng(0)
    stored = np.zeros((rows, blocks), [("d", "f2", (1,)), ("w", "i1", 32)])
    stored["d"], stored["w"] = (
        random.normal(size=(rows, blocks, 1)),
        random.integers(-128, 128, (rows, blocks, 32)),
    )
    x, dx = random.integers(-128, 128, (blocks, 32), "i1"), random.random((blocks, 1), "f4")
    return stored["w"], stored["d"], x, dx
