"""exp and its relatives.

Each writes x as n ln 2 + r, with a whole n, and multiplies a polynomial in r by 2^n.
"""

import math

import numpy as np

from axisfold.language.definitions import function, part
from axisfold.language.dtypes import F32, F64
from axisfold.language.functions import where
from axisfold.language.machine import (
    FloatFormat,
    Polynomial,
    at_least,
    at_most,
    bits,
    fma,
    format_of,
    from_bits,
    noted,
    with_sign_of,
)
from axisfold.language.tensor import Tensor

# The nearest float to ln 2, and what that lacks.
LN2 = {F32: 0.6931471824645996, F64: 0.6931471805599453}
LN2_REST = {F32: -1.9046542121259336e-09, F64: 2.3190468138462996e-17}

_REDUCED = "-1.001 * ln2 / 2, 1.001 * ln2 / 2"  # r may overshoot by its rounding
_EXP = Polynomial(
    target="expm1(x) / x",
    interval=_REDUCED,
    weight="abs(x) / exp(x)",
    f32=(0.008290229, 0.04189839, 0.1666764, 0.49999145, 0.9999997),
    f64=(
        2.499131229264711e-08,
        2.7631181117603835e-07,
        2.7557627925029856e-06,
        2.4801490250687023e-05,
        0.00019841269434369682,
        0.0013888888946696836,
        0.008333333333551426,
        0.04166666666651664,
        0.16666666666666213,
        0.5000000000000012,
        1.0,
    ),
)
_EXPM1 = Polynomial(
    target="(expm1(x) - x) / x**2",
    interval=_REDUCED,
    weight="x**2 / abs(expm1(x))",
    f32=(0.001388251, 0.00836658, 0.0416672, 0.16666543, 0.49999997),
    f64=(
        2.0875329216855045e-09,
        2.5109081351602707e-08,
        2.7557402937611707e-07,
        2.755724410432394e-06,
        2.4801587171846804e-05,
        0.0001984126988620781,
        0.00138888888889629,
        0.008333333333321608,
        0.041666666666666505,
        0.16666666666666677,
        0.5,
    ),
)
_TANH = Polynomial(
    target="(tanh(sqrt(x)) / sqrt(x) - 1) / x",
    interval="0, 0.625**2",
    weight="x",
    f32=(-0.005717045, 0.020650588, -0.053743497, 0.13331491, -0.33333284),
    f64=(
        -1.610756281568307e-05,
        7.721921316615966e-05,
        -0.00022863327030123152,
        0.000586352498005527,
        -0.0014549704801291705,
        0.0035919915714801277,
        -0.008863221319361597,
        0.02186948760197296,
        -0.05396825393248269,
        0.13333333333264916,
        -0.33333333333332876,
    ),
)


def lift(f: FloatFormat) -> int:
    """A subnormal result is the product of two normal numbers: a power of two that is 2^lift times
    too large, and a factor that is as much too small.
    """
    return f.mantissa + 1


def lifted_rounder(f: FloatFormat) -> float:
    return f.rounder + f.bias + lift(f)


def _underflow(f: FloatFormat) -> float:
    """Here the lifted power's bits are 0, so the result is 0 with no slow subnormal on the way."""
    return -(f.bias + lift(f)) * math.log(2)


def _overflow(f: FloatFormat) -> float:
    """Above the logarithm of the largest number, but by less than a factor of sqrt(2)."""
    return round((f.bias + 1.25) * math.log(2), 2)


@part(F32, F64)
def two_to_the(shifted: Tensor) -> Tensor:
    """The power of two whose biased exponent is in the low bits of `shifted`."""
    exponent = bits(shifted) << format_of(shifted).mantissa
    return from_bits(exponent)


def _less_ln2s_unfused(x: Tensor, n: Tensor) -> Tensor:
    """x - n ln 2. The first part of ln 2 has few digits, so that its product is exact."""
    scale = 2 ** (format_of(x).mantissa - 11)
    short = int(LN2[x.dtype] * scale) / scale
    rough = fma(n, -short, x)
    return fma(n, short - LN2[x.dtype] - LN2_REST[x.dtype], rough)


@part(F32, F64, without_fma=_less_ln2s_unfused)
def less_ln2s(x: Tensor, n: Tensor) -> Tensor:
    """x - n ln 2, with ln 2 in two parts."""
    rough = fma(n, -LN2[x.dtype], x)
    return fma(n, -LN2_REST[x.dtype], rough)


@part(F32, F64)
def lowered_exp(r: Tensor) -> Tensor:
    """exp(r), for |r| up to half of ln 2, divided by as much as the power of two is lifted."""
    lowered = 0.5 ** lift(format_of(r))
    return fma(_EXP(r, scale=lowered), r, lowered)


@part(F32, F64)
def small_expm1(r: Tensor) -> Tensor:
    """exp(r) - 1, for |r| up to half of ln 2."""
    return fma(_EXPM1(r) * r, r, r)


@part(F32, F64)
def times_power(lowered: Tensor, shifted: Tensor, x: Tensor) -> Tensor:
    """For a large x the lifted power would overflow, so it hands back the lift and one bit."""
    f = format_of(x)
    back = where(x > 1, f.in_exponent(lift(f) + 1), 0)
    power = from_bits(bits(two_to_the(shifted)) - back)
    return from_bits(bits(lowered) + back) * power


def _reduced(x: Tensor) -> tuple[Tensor, Tensor]:
    """r, and the lifted exponent of 2^n in the low bits of a float."""
    f = format_of(x)
    within = at_least(x, _underflow(f))
    shifted = noted(
        fma(within, 1 / LN2[x.dtype], lifted_rounder(f)),
        f"Rounds x / ln 2 to n, and leaves the exponent of 2^(n + {lift(f)}) in the low bits",
    )
    n = shifted - lifted_rounder(f)
    r = less_ln2s(within, n)
    return r, shifted


@function(meaning=np.exp, slope=lambda g, y, x: [g * y], cost=14, ulps=4, libm="exp", metal="exp")
def exp(x: Tensor) -> Tensor:
    """e to the power of the value.

    exp(x) = 2^n exp(r), with r = x - n ln 2.
    """
    capped = at_most(x, _overflow(format_of(x)))
    r, shifted = _reduced(capped)
    return times_power(lowered_exp(r), shifted, capped)


@function(meaning=None, slope=None, cost=11, ulps=4, libm="exp", metal="exp")
def exp_nonpositive(x: Tensor) -> Tensor:
    """exp, where it cannot overflow.

    For x up to 0: exp(x) = 2^n exp(r), with r = x - n ln 2. The power is lifted and exp(r) is
    lowered, so that even a subnormal result is the product of two normal numbers.
    """
    r, shifted = _reduced(x)
    return lowered_exp(r) * two_to_the(shifted)


@function(
    meaning=np.exp2,
    slope=lambda g, y, x: [g * (y * math.log(2))],
    cost=16,
    ulps=4,
    libm="exp2",
    metal="exp2",
)
def exp2(x: Tensor) -> Tensor:
    """2 to the power of the value.

    2^x = 2^n exp((x - n) ln 2), where n is x rounded.
    """
    f = format_of(x)
    within = at_most(at_least(x, -f.bias - lift(f)), f.bias + 1)
    shifted = within + lifted_rounder(f)
    n = shifted - lifted_rounder(f)
    r = (within - n) * LN2[x.dtype]
    return times_power(lowered_exp(r), shifted, within)


@function(meaning=np.expm1, slope=lambda g, y, x: [g * exp(x)], cost=22, ulps=4, libm="expm1")
def expm1(x: Tensor) -> Tensor:
    """exp(value) - 1, accurate near zero.

    exp(x) - 1 = 2^n expm1(r) + (2^n - 1), with r = x - n ln 2.
    """
    f = format_of(x)
    within = at_most(at_least(x, -f.mantissa), _overflow(f))
    shifted = fma(within, 1 / LN2[x.dtype], f.rounder + f.bias)
    n = shifted - (f.rounder + f.bias)
    reduced = small_expm1(less_ln2s(within, n))
    spare = noted(where(x > 1, f.number(1), 0), "2^n may overflow, so one doubling comes last")
    power = two_to_the(shifted - spare)
    scaled_one = fma(spare, -0.5, 1)
    scaled = fma(power, reduced, power - scaled_one)
    return where(x == 0, x, scaled * (1 + spare))


def sigmoid_slope(x: Tensor) -> Tensor:
    """y * (1 - y) would cancel in the upper tail."""
    small = exp(where(x < 0, x, -x))
    return small / ((1 + small) * (1 + small))


@function(
    meaning=np.tanh,
    slope=lambda g, y, x: [g * (sigmoid_slope(x + x) * 4)],
    cost=32,
    ulps=5,
    libm="tanh",
    metal="tanh",
)
def tanh(x: Tensor) -> Tensor:
    """The hyperbolic tangent.

    tanh |x| = (1 - e) / (1 + e), with e = exp(-2 |x|). Near 0 that would cancel.
    """
    size, square = abs(x), x * x
    near_zero = fma(size * square, _TANH(square), size)
    e = exp_nonpositive(size * -2)
    further = (1 - e) / (1 + e)
    unsigned_tanh = where(size < 0.625, near_zero, further)
    return with_sign_of(unsigned_tanh, x)
