"""What af.top_k and af.kth may give, of values that are known only within ranges."""

import numpy as np

from axisfold.interpreter import ascending, descending
from axisfold.language.primitives import Array
from axisfold.verification import ranges


def any_of(values: Array) -> Array:
    """For each line, a range that holds all of its elements."""
    low, high = sorted_ends(values)
    return between_ranks(low[:, :1], high[:, -1:])


def sorted_ends(values: Array) -> tuple[Array, Array]:
    high = (
        np.where(values["nan"], np.nan, values["high"]) if values["nan"].any() else values["high"]
    )
    return ascending(values["low"]), ascending(high)


def between_ranks(least: Array, most: Array) -> Array:
    """NaN is greatest, so it leaves room for any greater number."""
    may_be_nan = most != most
    if may_be_nan.any():
        most = np.where(may_be_nan & (least == least), np.inf, most)
    return ranges.between(least, most, may_be_nan)


def top_ranges(values: Array, k: int) -> list[Array]:
    """Each rank lies between the same rank of the low ends and of the high ones."""
    low, high = values["low"], values["high"]
    if not k:
        return [values[:, :0], ranges.hull([np.zeros(low[:, :0].shape, np.int32)])]
    if values["nan"].any():
        high = np.where(values["nan"], np.nan, high)
    orders = descending(low), descending(high)
    least, most = (np.take_along_axis(a, b, 1) for a, b in zip((low, high), orders, strict=True))
    may_be_nan = most != most
    if may_be_nan.any():
        most = np.where(may_be_nan & (least == least), np.inf, most)
    # An element's rank is sure if no other's range reaches it, but for ties of exact values.
    ordered = np.take_along_axis(values, orders[0], 1)
    is_exact = ranges.is_certain(ordered) | (ordered["low"] == ordered["high"]) & ~ordered["nan"]
    tops = np.take_along_axis(high, orders[0], 1)

    def stays_above(later: Array) -> Array:
        reach = np.maximum.accumulate(later[:, ::-1], axis=1)[:, ::-1][:, 1:]
        return least[:, :-1] > reach

    is_above = stays_above(tops)
    if low.dtype.kind == "f":
        loose = np.where(is_exact, -np.inf, tops)
        is_first = (least[:, :-1] != least[:, :-1]) | (is_exact[:, :-1] & stays_above(loose))
        is_above |= is_first
    is_cut = np.pad(is_above, ((0, 0), (1, 1), (0, 0)), constant_values=True)
    is_sure = (is_cut[:, :-1] & is_cut[:, 1:]) | is_exact.all(axis=1, keepdims=True)
    ends = [np.where(is_sure, orders[0], end).astype(np.int32) for end in (0, low.shape[1] - 1)]
    found = ranges.hull([least, most]) if low.dtype.kind == "f" else ranges.between(least, most)
    found["nan"] |= may_be_nan
    return [found[:, :k], ranges.between(*ends)[:, :k]]
