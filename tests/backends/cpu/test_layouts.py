"""Axes of several loops, and broadcasts, which the driver sweeps in ways of their own."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import axisfold as af
from axisfold.backends.cpu.jit import runnable_targets
from support import normal


def weighted(x, gamma, beta):
    e = af.exp(x - af.max(x))
    return e / af.sum(e) * gamma + beta, af.sum(x * gamma), af.max(x)


@pytest.fixture(params=["avx512", "avx2", "neon", "vector128", "generic", "scalar"], scope="module")
def ops(request):
    if request.param not in runnable_targets():
        pytest.skip(f"this processor has no {request.param}")
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("AXISFOLD_TARGET", request.param)
        yield af.op(["f32"])(weighted), af.op(["f32"])(lambda x: af.ops.softmax(x))


@pytest.mark.parametrize(
    ("shape", "weights", "axis"),
    [
        ((2, 3, 5, 1031), (3, 5, 1), (2, 3)),
        ((1, 2, 9, 20011), (2, 9, 1), (2, 3)),
        ((5, 3, 2, 70), (3, 2, 1), (2, 3)),
        ((2, 300, 37, 10), (37, 10), (1, 3)),
        ((1, 3001, 2, 3), (2, 3), (1, 3)),
        ((1, 49, 300, 2), (300, 2), (1, 3)),
        ((2, 150, 5, 29), (5, 29), (1, 3)),
        ((3, 20, 7, 4), (7, 4), (1, 3)),
    ],
)
def test_groups_of_channels(shape, weights, axis, ops):
    x, gamma, beta = normal(*shape), normal(*weights, seed=1), normal(*weights, seed=2)
    x[-1, 1, 1, 1] = np.nan
    shares = special.softmax(x.astype(float), axis)
    got = ops[0](x, gamma, beta, axis=axis, threads=1)
    wanted = shares * gamma + beta, (x.astype(float) * gamma).sum(axis), x.max(axis)
    for one, many, want in zip(
        got, ops[0](x, gamma, beta, axis=axis, threads=3), wanted, strict=True
    ):
        assert_allclose(one, want, rtol=1e-4, atol=1e-3 * (one.ndim < 4) + 1e-6)
        assert_array_equal(many, one)
    assert_allclose(ops[1](x, axis=axis, out=x), shares, rtol=1e-5)


@pytest.mark.parametrize("dtype", ["f4", "f2", "u1", "f8"])
@pytest.mark.parametrize("step", [1, 2, 3])
def test_pooling_through_a_view(dtype, step):
    x = (normal(2, 5, 51, 70) * 40 + 128).clip(0, 255).astype(dtype)
    for spatial in ((2, 3), (1, 2)):
        windows = sliding_window_view(x, (3, 3), spatial)
        windows = windows[tuple(slice(None, None, step if d in spatial else 1) for d in range(4))]
        assert_array_equal(af.ops.max(windows, axis=(4, 5)), windows.max((4, 5)))


def test_rows_that_lie_whole_pages_apart(ops):
    x = normal(2, 13, 1024)
    assert_allclose(ops[1](x, axis=1), special.softmax(x.astype(float), 1), rtol=1e-5)
