"""What a sorted line would have at some place."""

import math
from typing import Annotated

import axisfold as af
from axisfold.ops.dtype_sets import FLOATS


def _at_place(x: af.Tensor, rank: af.Tensor, share: af.Tensor) -> af.Tensor:
    """The value of this rank, and a share of the way on to the next."""
    low = af.kth(x, rank)
    is_repeated = af.sum(x <= low) > rank + 1
    above = af.min(af.where(x > low, x, af.highest))
    # An infinity would tie with the fillers, and lose part of its gradient to them.
    high = af.where(is_repeated, low, af.where(above == af.highest, af.max(x), above))
    # The difference of the two may overflow, or be that of two infinities.
    mixed = low * (1 - share) + high * share
    between = af.where(mixed < low, low, af.where(mixed > high, high, mixed))
    return af.where(af.isnan(af.max(x)), math.nan, af.where(share == 0, low, between))


@af.op(dtypes=FLOATS, full_range=True)
def median(x: af.Tensor) -> af.Tensor:
    """The middle value of each line, or the mean of the middle two. NaN if the line has one."""
    last = af.count(x) - 1
    return _at_place(x, last // 2, last % 2 * 0.5)


@af.op(dtypes=FLOATS, full_range=True)
def quantile(x: af.Tensor, q: Annotated[float, "f64"]) -> af.Tensor:
    """The value a share q of the way through each sorted line, interpolated linearly."""
    af.require((q >= 0) & (q <= 1), "q must be from 0 to 1")
    place = q * (af.count(x) - 1)
    return _at_place(x, af.cast(af.floor(place), "i32"), place - af.floor(place))
