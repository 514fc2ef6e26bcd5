"""Arithmetic on ranges: arrays whose elements say what a correct backend may hold.

A range has a `low` and a `high` end, and `nan` if it may also be NaN. Ends that are NaN leave
nothing else. -0.0 lies below 0.0.
"""

import itertools
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import numpy as np

from axisfold.language.primitives import Array


def between(low: Array, high: Array, nan: Any = False) -> Array:
    shape = np.broadcast_shapes(low.shape, high.shape, np.shape(nan))
    ranges = np.empty(shape, [("low", low.dtype), ("high", low.dtype), ("nan", bool)])
    ranges["low"], ranges["high"], ranges["nan"] = low, high, nan | (low != low)
    return ranges


def hull(values: Sequence[Array]) -> Array:
    """The least ranges that hold each of these."""
    if len(values) == 1:
        return between(values[0], values[0])
    low, high = reduce(np.fmin, values), reduce(np.fmax, values)
    if low.dtype.kind == "f" and not (low.all() and high.all()):
        zeros = [(value == 0, np.signbit(value)) for value in values]
        minus = reduce(np.logical_or, (is_zero & sign for is_zero, sign in zeros))
        plus = reduce(np.logical_or, (is_zero & ~sign for is_zero, sign in zeros))
        low = np.where(low == 0, np.where(minus, -abs(low), abs(low)), low)
        high = np.where(high == 0, np.where(plus, abs(high), -abs(high)), high)
    return between(low, high, reduce(np.logical_or, (value != value for value in values)))


def is_certain(ranges: Array) -> Array:
    low, high = ranges["low"], ranges["high"]
    same = (low == high) & ~ranges["nan"] & (np.signbit(low) == np.signbit(high))
    certain: Array = same | (low != low)
    return certain


def probes(ranges: Array, *others: Any) -> list[Array]:
    """The values that decide a monotonic function's range: ends, zeros, NaN and `others`."""
    low, high = ranges["low"], ranges["high"]
    if is_certain(ranges).all():
        return [low]
    found = [low, high]
    for other in (*others, 0):
        if (inside := (low <= other) & (other <= high)).any():
            point = np.where(inside, other, low).astype(low.dtype)
            if low.dtype.kind == "f":  # each zero, where the range holds it
                found.append(np.where((point == 0) & np.signbit(low), -abs(point), point))
                point = np.where((point == 0) & np.signbit(high), -abs(point), point)
            found.append(point)
    return [*found, np.where(ranges["nan"], np.nan, low)] if ranges["nan"].any() else found


def mapped(function: Callable[..., Array], *operands: Sequence[Array]) -> Array:
    """The ranges of a function, from its values at every choice of the operands' probes."""
    return hull([function(*choice) for choice in itertools.product(*operands)])


def widened(ranges: Array, share: Any, least: Any = 0) -> Array:
    """Each finite end, moved outward by a share of its size and by `least`."""
    ends = []
    for end, sign in ((ranges["low"], -1), (ranges["high"], 1)):
        margin = np.abs(end.astype(np.float64)) * share + least
        moved = np.where(np.isfinite(end) & (margin > 0), end + sign * margin, end)
        ends.append(moved.astype(end.dtype))
    return between(ends[0], ends[1], ranges["nan"])


def flushed(ranges: Array) -> Array:
    """Also holds the zero that a subnormal number may turn into."""
    low, high, tiny = ranges["low"], ranges["high"], np.finfo(ranges["low"].dtype).tiny
    return between(
        np.where((low > 0) & (low < tiny), low * 0, low),
        np.where((high < 0) & (high > -tiny), high * 0, high),
        ranges["nan"],
    )


def is_finite(ranges: Array) -> Array:
    finite: Array = np.isfinite(ranges["low"]) & np.isfinite(ranges["high"]) & ~ranges["nan"]
    return finite


def finite_part(ranges: Array) -> Array:
    """Without NaN and the infinities, unless that would leave nothing."""
    if ranges["low"].dtype.kind != "f":
        return ranges
    most = np.finfo(ranges["low"].dtype).max
    low, high = np.maximum(ranges["low"], -most), np.minimum(ranges["high"], most)
    return np.where(low <= high, between(low, high), ranges)


def anything(like: Array) -> Array:
    dtype = like["low"].dtype
    if dtype.kind == "f":
        return between(np.array(-np.inf, dtype), np.array(np.inf, dtype), True)
    ends = (False, True) if dtype.kind == "b" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return between(np.array(ends[0], dtype), np.array(ends[1], dtype))
