"""Narrow sums widen, and run-time integers do not wrap to fit a tensor's dtype."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import axisfold as af


@af.op(["i8", "u8", "bool"])
def totals(x):
    return af.sum(x), af.prod(x), af.cumsum(x), af.cumprod(x)


@pytest.mark.parametrize(
    "line", [np.int8([100, 100, -100, 100]), np.uint8([200] * 3), [True] * 300]
)
def test_narrow_sums_and_products_are_i32(line, backend):
    for got, fold in zip(
        totals(np.array([line]), backend=backend),
        (np.sum, np.prod, np.cumsum, np.cumprod),
        strict=True,
    ):
        assert_array_equal(got, fold([line], axis=-1, dtype="i4"), strict=True)


@pytest.mark.parametrize("fold", [af.sum, af.mean, af.cumsum, af.prod])
@pytest.mark.parametrize(
    "term",
    [
        lambda x, w: w * x,
        lambda x, w: af.where(x > 0, w * x, 0),
        lambda x, w: -(w * x),
        lambda x, w: w * x + x,
        lambda x, w: abs(x - w) ** 2,
        lambda x, w: af.top_k(x * 3, 2)[0],
    ],
)
def test_a_narrow_product_may_not_feed_a_sum(fold, term):
    with pytest.raises(af.DefinitionError, match=r'af\.cast\(a, "i32"\) \* af\.cast\(b, "i32"\)'):
        af.op(["i8"])(lambda x, w: fold(term(x, w)))


def test_products_that_may_feed_a_sum():
    @af.op(["i8"])
    def dots(x, w):
        wide = af.cast(x, "i32") * af.cast(w, "i32")
        masked = x * af.cast(w > 0, "i8")
        chosen = af.where(w * x > 0, x, 0)
        return af.sum(wide), af.sum(af.cast(w * x, "i32")), af.sum(masked), af.sum(chosen)

    x = np.full(32, 127, "i1")
    assert dots(x, x, backend="numpy") == (516128, 32, 4064, 4064)
