"""What a float sum or product may come to, in any order of its terms. Dimension 1 is the axis."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from axisfold.interpreter import prefixes, windows
from axisfold.language.primitives import Array
from axisfold.verification.ranges import between, is_certain

SUM_ERROR = 2e-6  # the numerical rules' promise for f32, of the sum of magnitudes


def _total(terms: Array) -> Array:
    """NumPy adds pairwise only along the last dimension."""
    return np.ascontiguousarray(terms.swapaxes(1, 2), np.float64).sum(2)[:, None]


def _totals(terms: Array) -> Array:
    return prefixes(lambda a, b: [a[0] + b[0]], [terms.astype(np.float64)])[0]


class Reach(NamedTuple):
    """Which elements count toward a result: all of the line's, those up to it, or a window."""

    some: Callable[[Array], Any]
    total: Callable[[Array], Array]
    size: int = 0  # of a window


WHOLE = Reach(partial(np.any, axis=1, keepdims=True), _total)
RUNNING = Reach(partial(np.logical_or.accumulate, axis=1), _totals)


def window_reach(size: int) -> Reach:
    def over(operator: np.ufunc, values: Array) -> Array:
        return windows(lambda a, b: [operator(a[0], b[0])], [values], size)[0]

    return Reach(partial(over, np.logical_or), lambda v: over(np.add, v.astype(np.float64)), size)


def sum_range(
    terms: Array, reach: Reach, most_error: float, may_fuse: bool, may_flush: bool
) -> Array:
    """`most_error` is a share of the sum of magnitudes. A short sum is held to less."""
    some, total, _ = reach
    low, high = terms["low"], terms["high"]
    width = np.finfo(low.dtype)
    if may_fuse:  # a fused product neither overflows nor underflows by itself
        low = np.where(some(low < 0), np.minimum(low, width.max), low)
        high = np.where(some(high > 0), np.maximum(high, -width.max), high)
    size = np.maximum(np.abs(low), np.abs(high))
    count = total(size != 0)
    is_whole = ~some(~is_certain(terms) | (low != np.rint(low))) & (total(size) * width.eps <= 1)
    count = np.where(is_whole & (not may_fuse), 0, count)
    share = np.clip((count - 1 + may_fuse) * float(width.eps), 0, most_error)
    least = count * float(width.tiny if may_flush else width.smallest_subnormal * may_fuse)

    def upper_end(values: Array) -> Array:
        gains, losses = total(np.maximum(values, 0)), total(np.maximum(-values, 0))
        gains = gains * (1 + share) + least * (gains > 0)
        losses = np.maximum(np.minimum(losses, np.finfo(np.float64).max) * (1 - share) - least, 0)
        end = np.where(np.isinf(gains.astype(low.dtype)), np.inf, gains - losses)
        return np.where(some(values == -np.inf), -np.inf, end).astype(low.dtype)

    def may_reach_infinity(values: Array) -> Array:
        return np.isinf((total(np.maximum(values, 0)) * (1 + share)).astype(low.dtype))

    nan = some(terms["nan"]) | (may_reach_infinity(high) & may_reach_infinity(-low))
    top, bottom = upper_end(high) + 0, -upper_end(-low)
    bottom = np.where(some(np.signbit(low)), bottom, abs(bottom))
    only_nan = some(low != low) | (some(low == np.inf) & some(high == -np.inf))
    return between(np.where(only_nan, np.nan, bottom), np.where(only_nan, np.nan, top), nan)


def product_range(factors: Array, reach: Reach) -> Array:
    low, high = factors["low"], factors["high"]
    straddles = np.signbit(low) != np.signbit(high)
    most = np.maximum(np.abs(low), np.abs(high))
    least = np.where(straddles, 0, np.minimum(np.abs(low), np.abs(high)))
    bottom, top, may_be_nan = (_in_any_order if reach is WHOLE else _in_order)(least, most)
    some, total, _ = reach
    has_zero, has_infinity = some(most == 0), some(least == np.inf)
    top, bottom = np.where(has_zero, 0, top), np.where(has_infinity, np.inf, bottom)
    is_negative, is_either = total(np.signbit(low)) % 2 == 1, some(straddles)
    only_nan = some(low != low) | (has_zero & has_infinity)
    return between(
        np.where(only_nan, np.nan, np.where(is_negative | is_either, -top, bottom)),
        np.where(only_nan, np.nan, np.where(is_negative & ~is_either, -bottom, top)),
        some(factors["nan"]) | may_be_nan,
    )


def _in_any_order(least: Array, most: Array) -> tuple[Array, Array, Array]:
    """Factors above 1 may overflow among themselves, and those below it may underflow."""
    dtype, width = least.dtype, np.finfo(least.dtype)
    product = partial(np.prod, axis=1, keepdims=True, dtype=np.float64)
    share = least.shape[1] * float(width.eps)
    large = product(np.maximum(most, 1)) * (1 + share)
    overflows = large > width.max
    underflows = product(np.minimum(least, 1)) * (1 - share) < width.tiny
    ceiling = np.maximum(product(np.minimum(most, 1)), 2 * float(width.tiny) * underflows) * large
    floor = product(np.minimum(least, 1)) * np.minimum(product(np.maximum(least, 1)), 2.0**1023)
    bottom = np.where(underflows, 0, floor * (1 - share)).astype(dtype)
    return bottom, np.where(overflows, np.inf, ceiling).astype(dtype), overflows & underflows


def _in_order(least: Array, most: Array) -> tuple[Array, Array, Array]:
    """A running product leaves the range only where a loop's does."""
    width = np.finfo(least.dtype)
    bottom = np.multiply.accumulate(least * (1 - 2 * width.eps), axis=1)
    top = np.multiply.accumulate(most * (1 + 2 * width.eps), axis=1)
    vanishes, overflows = RUNNING.some(~(bottom >= width.tiny)), ~(top < np.inf)
    may_be_nan = RUNNING.some((overflows & (least == 0)) | (vanishes & (most == np.inf)))
    return np.where(vanishes, 0, bottom), np.where(overflows, np.inf, top), may_be_nan
