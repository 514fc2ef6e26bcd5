"""erf and erfc. In f64 the C library takes them a lane at a time."""

import math

import numpy as np

from axisfold.elementary.exponentials import LN2, exp, lift, lifted_rounder, small_expm1, two_to_the
from axisfold.language.definitions import function, part
from axisfold.language.dtypes import F32, F64
from axisfold.language.functions import where
from axisfold.language.machine import (
    Polynomial,
    at_most,
    bits,
    fma,
    format_of,
    fused,
    libm,
    noted,
    usually,
    with_sign_of,
)
from axisfold.language.tensor import Tensor

_ERF = Polynomial(
    target="erf(sqrt(x)) / sqrt(x) - 1",
    interval="0, 1",
    weight="1",
    f32=(
        7.889124e-05,
        -0.0008020843,
        0.0051895357,
        -0.026854444,
        0.112836,
        -0.37612626,
        0.12837917,
    ),
)
# It also takes back what exp(-x^2) lacks, when that is reduced by a rounded ln 2.
_ERFC = Polynomial(
    target=f"erfc(t := 2 * (1 + x) / (1 - x)) * exp(t * t * ln2 / {LN2[F32]}) * (1 + 2 * t) - 1",
    interval="-1, 0.67",
    weight="1",
    f32=(
        -0.00040173513,
        -0.0012326953,
        0.0013123617,
        0.008632941,
        -0.008059431,
        -0.05420492,
        0.16405505,
        -0.1660315,
        -0.09276403,
        0.27697837,
    ),
)


@part(F32)
def erfc_tail(x: Tensor) -> Tensor:
    """For x from 0: erfc x = exp(-x^2) (1 + P(q)) / (1 + 2 x), with q = (x - 2) / (x + 2)."""
    f = format_of(x)
    size = noted(at_most(x, 10.23), "At this limit, the power of two is 0")
    q = (size - 2) / (size + 2)
    p = _ERFC(q)
    square = size * size
    lost = noted(fused(-size, size, square), "What rounding took from x^2 goes to exp as well")
    shifted = fma(square, -1 / LN2[F32], lifted_rounder(f))
    n = shifted - lifted_rounder(f)
    r = lost - fused(n, LN2[F32], square)
    scale = 0.5 * 0.5 ** lift(f)
    lowered = fma(small_expm1(r), scale, scale)
    quotient = lowered / (size + 0.5)
    return fma(quotient, p, quotient) * two_to_the(shifted)


def _bell(x: Tensor) -> Tensor:
    return exp(-(x * x)) * (2 / math.sqrt(math.pi))


@function(
    meaning=np.vectorize(math.erfc, [float]),
    slope=lambda g, y, x: [-(g * _bell(x))],
    cost=44,
    ulps=5,
    libm="erfc",
)
def erfc(x: Tensor) -> Tensor:
    """1 - erf(value), accurate where that is tiny.

    erfc(-x) = 2 - erfc(x).
    """
    if x.dtype is F64:
        return libm("erfc", x)
    tail = erfc_tail(abs(x))
    return where(bits(x) < 0, 2 - tail, tail)


@function(
    meaning=np.vectorize(math.erf, [float]),
    slope=lambda g, y, x: [g * _bell(x)],
    cost=56,
    ulps=4,
    libm="erf",
)
def erf(x: Tensor) -> Tensor:
    """The error function.

    Below 1, erf x = x + x P(x^2). From there on it is 1 - erfc x, which no longer cancels.
    """
    if x.dtype is F64:
        return libm("erf", x)
    size, square = abs(x), x * x
    is_small = size < 1
    near_zero = fma(x, _ERF(square), x)
    tail = erfc_tail(at_most(size, 4))
    further = with_sign_of(1 - tail, x)
    return usually(is_small, near_zero, further)
