"""Order statistics, means without NaN and moving means, beside the libraries that have them."""

import bottleneck
import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage, stats

import axisfold as af
from support import normal


@pytest.mark.parametrize(
    ("line", "want"),
    [([np.inf, 7, 2], 7), ([3e38, 3e38], 3e38), ([-3e38, 3e38], 0), ([1, np.nan, 2], np.nan)],
)
def test_a_median_does_not_overflow(line, want, backend):
    assert_array_equal(af.ops.median(np.float32(line), backend=backend), np.float32(want))


def test_a_rank_is_exact_on_a_long_line():
    x = np.zeros(2**24 + 4, "f4")
    x[[5, 9]] = 1, 2
    assert af.ops.quantile(x, 1) == 2


def test_a_whole_rank_takes_nothing_from_its_neighbour(backend):
    assert af.ops.quantile(np.float32([0, 0] + [1e10] * 9), 0.1, backend=backend) == 0


def test_an_infinity_has_its_share_of_a_medians_gradient():
    assert af.grad(af.ops.median)(np.float32([1, np.inf]), 1).tolist() == [0.5, 0.5]


def test_statistics_of_a_top_k_count_its_own_axis():
    @af.op(["f32"])
    def of_the_best(x):
        best, ops = af.top_k(x, 5)[0], af.ops
        return ops.median(best), ops.quantile(best, 0.25), ops.std(best), ops.rms_norm(best, 1)

    x = normal(40)
    best = -np.sort(-x)[:5]
    want = np.median(best), np.quantile(best, 0.25), best.std(), best / np.mean(best**2) ** 0.5
    for got, right in zip(of_the_best(x), want, strict=True):
        assert_allclose(got, right, rtol=1e-5)


def test_a_mistake_in_the_use_of_a_built_in_op_shows_the_users_line():
    with pytest.raises(af.DefinitionError, match=r"test_series\.py"):
        af.op()(lambda x: af.ops.median(af.cumsum(x)))


@pytest.mark.parametrize("shape", [(7, 1), (40, 6), (3, 365), (2, 9001)])
@pytest.mark.parametrize("axis", [0, 1])
def test_quantiles(shape, axis):
    for x in (normal(*shape), normal(*shape).round()):
        assert_allclose(af.ops.median(x, axis=axis), bottleneck.median(x, axis), atol=1e-6)
        for q in (0, 0.125, 0.75, 1):
            got = af.ops.quantile(x, q, axis=axis)
            assert_allclose(got, np.quantile(x, q, axis), atol=1e-6)
            assert_allclose(got, stats.scoreatpercentile(x, 100 * q, axis=axis), atol=1e-6)
            assert_allclose(got, pd.DataFrame(x).quantile(q, axis), atol=1e-6)


@pytest.mark.parametrize("axis", [0, 1])
def test_means_and_deviations_pass_over_nan(axis):
    x = np.where(normal(9, 70, seed=1) > 0.5, np.nan, normal(9, 70) + 1000)
    x[3], x[:, 5], x[4, 1:] = np.nan, np.nan, np.nan
    wide = x.astype(float)
    assert_allclose(af.ops.nanmean(x, axis=axis), bottleneck.nanmean(wide, axis), rtol=1e-6)
    assert_allclose(af.ops.nanstd(x, axis=axis), bottleneck.nanstd(wide, axis), rtol=1e-5)
    assert_allclose(
        af.ops.nanstd(x, ddof=1, axis=axis), pd.DataFrame(wide).std(axis=axis), rtol=1e-5
    )


@pytest.mark.parametrize("size", [1, 5, 250])
def test_moving_means(size):
    x = normal(1300, 3)
    got, wide = af.ops.moving_mean(x, size, axis=0), x.astype(float)
    assert_allclose(got, pd.DataFrame(wide).rolling(size, min_periods=1).mean(), atol=1e-6)
    assert_allclose(got, bottleneck.move_mean(wide, size, min_count=1, axis=0), atol=1e-6)
    filtered = ndimage.uniform_filter1d(wide, size, axis=0, origin=(size - 1) // 2)
    assert_allclose(got[size:], filtered[size:], atol=1e-6)
    assert_allclose(af.ops.moving_mean(np.float32([3e38] * 9), size), 3e38, rtol=1e-6)
