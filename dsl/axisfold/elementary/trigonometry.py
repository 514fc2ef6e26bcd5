"""sin and cos. The C library takes f64 and huge arguments, a lane at a time."""

import math

import numpy as np

from axisfold.language.definitions import function, part
from axisfold.language.dtypes import F32, F64
from axisfold.language.functions import where
from axisfold.language.machine import (
    Polynomial,
    bits,
    fma,
    format_of,
    from_bits,
    fused,
    libm,
    noted,
    usually,
)
from axisfold.language.tensor import Tensor

_HALF_PI = (1.5707963705062866, -4.371138828673793e-08, -1.7151245100058819e-15)  # in three parts
_MOST_REDUCED = 2.0**20
_SQUARES = "0, 0.85**2"  # up to pi / 4, and its overshoot at the largest argument
_SIN = Polynomial(
    target="(sinc(sqrt(x)) - 1) / x",
    interval=_SQUARES,
    weight="x",
    f32=(-0.00019462321, 0.008331751, -0.16666648),
)
_COS = Polynomial(
    target="(cos(sqrt(x)) - 1) / x",
    interval=_SQUARES,
    weight="x",
    f32=(2.4320667e-05, -0.0013885979, 0.041666597, -0.5),
)


@part(F32)
def small_sin(r: Tensor) -> Tensor:
    """For |r| up to pi / 4."""
    square = r * r
    return fma(_SIN(square), r * square, r)


@part(F32)
def small_cos(r: Tensor) -> Tensor:
    """For |r| up to pi / 4."""
    square = r * r
    return fma(_COS(square), square, 1)


def _sinusoid(x: Tensor, quarter_turns: int) -> Tensor:
    """sin(x + quarter_turns * pi / 2)."""
    rounder = format_of(x).rounder + quarter_turns
    shifted = fma(x, 2 / math.pi, rounder)
    quadrant = noted(bits(shifted), "Rounding to n has left the quadrant in the two lowest bits")
    n = shifted - rounder
    rough = fused(n, -_HALF_PI[0], x)
    closer = fused(n, -_HALF_PI[1], rough)
    r = fused(n, -_HALF_PI[2], closer)
    is_even = (quadrant & 1) == 0
    value = where(is_even, small_sin(r), small_cos(r))
    sign = (quadrant & 2) << 30
    return from_bits(bits(value) ^ sign)


@function(
    meaning=np.sin,
    slope=lambda g, y, x: [g * cos(x)],  # type: ignore[has-type]
    cost=26,
    ulps=4,
    oscillates=True,
    libm="sin",
    metal="sin",
)
def sin(x: Tensor) -> Tensor:
    """The sine, of radians.

    With x = n pi / 2 + r, sin x is the sine or the cosine of r, or minus one of them.
    """
    if x.dtype is F64:
        return libm("sin", x)
    is_plain = abs(x) <= _MOST_REDUCED
    sine = _sinusoid(x, quarter_turns=0)
    result = where(x == 0, x, sine)
    return usually(is_plain, result, libm("sin", x))


@function(
    meaning=np.cos,
    slope=lambda g, y, x: [-(g * sin(x))],
    cost=26,
    ulps=4,
    oscillates=True,
    libm="cos",
    metal="cos",
)
def cos(x: Tensor) -> Tensor:
    """The cosine, of radians.

    With x = n pi / 2 + r, cos x is the sine or the cosine of r, or minus one of them.
    """
    if x.dtype is F64:
        return libm("cos", x)
    is_plain = abs(x) <= _MOST_REDUCED
    result = _sinusoid(x, quarter_turns=1)
    return usually(is_plain, result, libm("cos", x))
