"""The logarithms, and powers."""

import math

import numpy as np

from axisfold.elementary.exponentials import LN2, LN2_REST, exp
from axisfold.language.definitions import function, part
from axisfold.language.dtypes import F32, F64
from axisfold.language.functions import cast, where
from axisfold.language.machine import (
    Polynomial,
    bits,
    fma,
    format_of,
    from_bits,
    libm,
    times,
    to_float,
    usually,
)
from axisfold.language.tensor import Tensor

_ATANH = Polynomial(
    target="2 * (atanh(sqrt(x)) / sqrt(x) - 1) / x",
    interval="0, (3 - 2 * sqrt(2))**2",
    weight="x / 2",
    f32=(0.2987173, 0.39977542, 0.66666776),
    f64=(
        0.14795949205599962,
        0.1531405060357794,
        0.18183564324019255,
        0.22222198573226762,
        0.28571428742387195,
        0.3999999999941468,
        0.6666666666666734,
    ),
)


def _reduced(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """n, s and s^2, where x = m 2^n, m is within a factor sqrt(2) of 1, and log m = 2 atanh s."""
    f = format_of(x)
    is_subnormal = x < 2.0 ** (1 - f.bias)
    normal = where(is_subnormal, x * 2.0**64, x)
    offset = bits(normal) - bits(f.number(0.5**0.5))
    exponent = offset >> f.mantissa
    m_bits = bits(normal) - (exponent << f.mantissa)
    m = from_bits(m_bits)
    scaled_by = where(is_subnormal, f.number(64), 0)
    n = to_float(exponent) - scaled_by
    s = (m - 1) / (m + 1)
    square = s * s
    return n, s, square


@part(F32, F64)
def log_with_limits(x: Tensor, found: Tensor) -> Tensor:
    """A logarithm, from one that is right for finite x above 0."""
    above_zero = where(x < math.inf, found, x)
    from_zero = where(x == 0, -math.inf, above_zero)
    return where(x < 0, math.nan, from_zero)


@function(meaning=np.log, slope=lambda g, y, x: [g / x], cost=24, ulps=4, libm="log", metal="log")
def log(x: Tensor) -> Tensor:
    """The natural logarithm.

    log x = n ln 2 + 2 atanh s, with x = m 2^n and s = (m - 1) / (m + 1).
    """
    n, s, square = _reduced(x)
    small_terms = fma(s * square, _ATANH(square), n * LN2_REST[x.dtype])
    found = fma(n, LN2[x.dtype], fma(s, 2, small_terms))
    return log_with_limits(x, found)


@function(
    meaning=np.log2,
    slope=lambda g, y, x: [g / x * (1 / math.log(2))],
    cost=24,
    ulps=4,
    libm="log2",
    metal="log2",
)
def log2(x: Tensor) -> Tensor:
    """The logarithm to base 2.

    log2 x = n + 2 atanh s / ln 2, with x = m 2^n and s = (m - 1) / (m + 1).
    """
    n, s, square = _reduced(x)
    log_m = fma(s, 2, s * square * _ATANH(square))
    return log_with_limits(x, fma(log_m, 1 / math.log(2), n))


@function(meaning=np.log1p, slope=lambda g, y, x: [g / (x + 1)], cost=32, ulps=5, libm="log1p")
def log1p(x: Tensor) -> Tensor:
    """log(1 + value), accurate near zero.

    The quotient restores what rounding 1 + x lost. It is NaN only where the logarithm is infinite.
    """
    total = 1 + x
    rough = log(total)
    lost = (x - (total - 1)) / total
    restored = where(lost == lost, rough + lost, rough)
    return where(total == 1, x, restored)


@function(
    meaning=np.float_power,
    slope=lambda g, result, x, y: [
        g * times(x ** (y - 1), y),
        g * times(result, where((x != 0) | (y < 0), log(x), 0)),
    ],
    cost=120,
    ulps=16,
    libm="pow",
    metal="pow",
)
def pow(x: Tensor, y: Tensor) -> Tensor:
    """x ** y.

    f64 has the spare bits that exp(y log x) needs. Negative bases and 0 * inf go to the C library.
    """
    if x.dtype is F64:
        return libm("pow", x, y)
    exponent = cast(y, F64) * log(cast(x, F64))
    result = cast(exp(exponent), F32)
    is_plain = (result == result) & (bits(x) >= 0)
    return usually(is_plain, result, libm("pow", x, y))
