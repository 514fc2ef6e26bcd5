"""At ties, a custom kind's gradient is that of the loop that takes the elements in order."""

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose
from scipy import special

import axisfold as af
from loops import KINDS, best, declared, in_order_gradient, sorted_best
from support import normal

TIED = np.float32([[3, 3, 3, 3, 3, 3, 3], [1, 2, 2, 0, 2, 1, 2], [5, 4, 4, 1, 4, 5, 0]])


@pytest.mark.parametrize(
    ("combine", "want"),
    [
        (lambda a, b: af.where(a > b, a, b), [0, 0, 0, 1]),
        (lambda a, b: af.where(a >= b, a, b), [1, 0, 0, 0]),
        (lambda a, b: af.maximum(a, b), [1 / 8, 1 / 8, 1 / 4, 1 / 2]),
    ],
)
def test_four_equal_values(combine, want):
    greatest = af.reduce_kind(identity=af.lowest)(combine)
    gradient = af.grad(af.op(["f32"])(lambda x: greatest(x)))
    assert_allclose(gradient(np.ones(4, "f4"), np.float32(1), backend="numpy"), want)


def check(kind, order, x, backend):
    op = af.op(["f32"])(lambda x: declared(kind, x, order))
    shape = x.shape if order else x.shape[:1]
    incoming = np.random.default_rng(0).integers(1, 9, (len(kind.identity), *shape)).astype("f4")
    want = [in_order_gradient(kind, line, incoming[:, at], order) for at, line in enumerate(x)]
    assert_allclose(af.grad(op)(x, *incoming, backend=backend), want, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("name", KINDS)
def test_a_fold_shares_as_its_loop_does(name):
    check(KINDS[name], None, TIED, "numpy")


@pytest.mark.parametrize("name", [name for name in KINDS if name != "sorted four"])
@pytest.mark.parametrize("flag", [False, True])
def test_a_scan_shares_as_its_loop_does(name, flag):
    check(KINDS[name], {"reverse": flag, "exclusive": flag}, TIED, "numpy")


@pytest.mark.parametrize("backend", ["c", "metal-emulator"])
def test_the_best_four_of_a_long_line(backend):
    x = np.random.default_rng(0).integers(0, 200, (2, 1500)).astype("f4")
    check(KINDS["best four"], None, x, backend)


def test_the_best_eight():
    check(best(8), None, np.tile(TIED, 2), "numpy")


@pytest.mark.parametrize("kind", [sorted_best(5), best(12)])
def test_order_statistics_too_wide_to_scan_share_evenly(kind):
    gradient = af.grad(af.op(["f32"])(lambda x: declared(kind, x, None)))
    x = np.float32([9, 7, 7, 7, 7, 1, 2, 3, 0, 0, 0, 0])
    incoming = np.float32([0, 1, 2, 5, *[0] * (len(kind.identity) - 4)])
    got = gradient(x, *incoming, backend="numpy")
    assert_allclose(got, [0, 2, 2, 2, 2, 0, 0, 0, 0, 0, 0, 0])


def test_a_wide_kind_with_a_payload_gives_each_share_once():
    @af.reduce_kind(identity=(af.lowest, af.lowest, 0, 0))
    def best_two(a, b):
        ranked = [(a[0], a[2]), (a[1], a[3]), (b[0], b[2]), (b[1], b[3])]
        for at in (1, 2, 3, 1, 2, 1):
            (p, u), (q, v) = ranked[at - 1 : at + 1]
            stays = p >= q
            ranked[at - 1] = af.where(stays, p, q), af.where(stays, u, v)
            ranked[at] = af.where(stays, q, p), af.where(stays, v, u)
        return ranked[0][0], ranked[1][0], ranked[0][1], ranked[1][1]

    @af.op(["f32"])
    def chosen(x):  # three such folds scan too many values to follow their loops
        return sum(sum(best_two(x + n, af.lowest, 2 * x, 0)[2:]) for n in range(3))

    assert_allclose(af.grad(chosen)(np.float32([1, 5, 5, 5]), 1.0, backend="numpy"), [0, 6, 6, 0])


@pytest.mark.parametrize("backend", ["c", "numpy"])
@pytest.mark.parametrize(
    ("value", "wide", "gathered"),
    [
        (af.cumsum, lambda x: x.cumsum(0), lambda shares: shares[::-1].cumsum(0)[::-1]),
        (lambda x: x - af.mean(x), lambda x: x, lambda shares: shares - shares.mean(0)),
    ],
)
def test_a_moving_extreme_finds_a_value_that_was_rounded(value, wide, gathered, backend):
    x = normal(300, 19)
    padded = np.pad(wide(x.astype(float)), [(4, 0), (0, 0)], constant_values=-np.inf)
    places = sliding_window_view(padded, 5, axis=0).argmax(-1) + np.arange(-4, 296)[:, None]
    shares = np.transpose([np.bincount(column, minlength=300) for column in places.T])
    gradient = af.grad(af.op(["f32"])(lambda x: af.moving_max(value(x), 5)))
    got = gradient(x, np.ones_like(x), axis=0, backend=backend)
    assert_allclose(got, gathered(shares), atol=1e-5)


def test_a_scan_that_meets_its_own_moving_extreme():
    @af.op(["f32"])
    def new_highs(x):
        total = af.cumsum(x)
        return af.where(total == af.moving_max(total, 5), total, 0)

    x = normal(19, 300)
    padded = np.pad(x.cumsum(1, float), [(0, 0), (4, 0)], constant_values=-np.inf)
    is_high = sliding_window_view(padded, 5, axis=1).argmax(-1) == 4
    got = af.grad(new_highs)(x, np.ones_like(x))
    assert_allclose(got, is_high[:, ::-1].cumsum(1)[:, ::-1])


@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_a_weight_finds_the_extreme_that_another_kernel_saved(backend):
    @af.op(["f32"])
    def peak(x, weight: af.Tensor[af.Axis]):
        return af.max(af.ops.softmax(x) * weight)

    x, weight = normal(50, 21), abs(normal(21, seed=1))
    shares = special.softmax(x.astype(float), 1)
    is_peak = shares * weight == (shares * weight).max(1, keepdims=True)
    got = af.grad(peak, "weight")(x, weight, np.ones(50, "f4"), backend=backend)
    assert_allclose(got, (shares * is_peak).sum(0), rtol=1e-5)
