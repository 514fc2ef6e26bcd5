"""Second derivatives, beside mpmath's."""

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import axisfold as af
from support import normal


def hessian(op, x, incoming, backend="numpy", **scalars):
    """Of the op's output, weighted by `incoming`. Each line gives one row."""
    lines, weights = (np.repeat(np.float32([each]), len(x), axis=0) for each in (x, incoming))
    rows = np.eye(len(x), dtype="f4")
    return af.grad(af.grad(op))(lines, weights, rows, backend=backend, **scalars)


def exact_hessian(function, x):
    rows = np.eye(len(x), dtype=int)
    with mpmath.workdps(90):
        point = [mpmath.mpf(float(each)) for each in np.float32(x)]
        return [
            [float(mpmath.diff(lambda *at: function(at), point, (a + b).tolist())) for a in rows]
            for b in rows
        ]


@af.op(["f32"])
def tanh_and_sigmoid(x):
    return af.tanh(x), af.sigmoid(x)


def test_tanh_and_sigmoid_cancel_nowhere():
    x = np.float32([0, 1e-30, 1e-8, -1e-8, 1e-3, 0.7, -3, 20, -35])
    second, ones = af.grad(af.grad(tanh_and_sigmoid)), np.ones_like(x)
    t = x.astype(float)
    wanted = -2 * np.tanh(t) / np.cosh(t) ** 2, -np.tanh(t / 2) / np.cosh(t / 2) ** 2 / 4
    for incoming, want in zip([(ones, 0 * ones), (0 * ones, ones)], wanted, strict=True):
        assert_allclose(second(x, *incoming, ones), want, rtol=3e-6)


def _variance(x):
    return sum((each - sum(x) / len(x)) ** 2 for each in x) / len(x)


def _log_total(x):
    return mpmath.log(sum(map(mpmath.exp, x)))


WEIGHTS = [1, -2, 0, 3]
TIES, ZEROS, SOME_ZEROS = [3, 3, 3, 3], [0, 0, 0, 0], [0, 2, 0, -1]
WHOLE = {
    "var": (_variance, [TIES, ZEROS, [0.1] * 4, [1e-25, 0, 0, 0], [1e19, 0, 0, 0]]),
    "std": (lambda x: mpmath.sqrt(_variance(x)), [SOME_ZEROS, [1e-25, 0, 3e-25, 0]]),
    "l2_norm": (mpmath.norm, [TIES, SOME_ZEROS, [1e-25, 0, 3e-25, 0], [1e25, 0, 3e25, 0]]),
    "prod": (mpmath.fprod, [TIES, ZEROS, SOME_ZEROS]),
    "logsumexp": (_log_total, [TIES, SOME_ZEROS]),
}
RUNNING = {"cumprod": mpmath.fprod, "logcumsumexp": _log_total}


@pytest.mark.parametrize("name", WHOLE)
def test_the_hessian_of_a_fold(name):
    function, points = WHOLE[name]
    for x in points:
        want = exact_hessian(function, x)
        slack = 1e-6 * np.abs(want).max() + 1e-40
        assert_allclose(hessian(getattr(af.ops, name), x, 1), want, rtol=1e-5, atol=slack)


@pytest.mark.parametrize(
    ("name", "backend"), [("cumprod", "numpy"), ("logcumsumexp", "numpy"), ("logcumsumexp", "c")]
)
def test_the_hessian_of_a_scan(name, backend):
    def weighted(x):
        return sum(w * RUNNING[name](x[: at + 1]) for at, w in enumerate(WEIGHTS))

    for x in (TIES, ZEROS, SOME_ZEROS):
        got = hessian(getattr(af.ops, name), x, WEIGHTS, backend)
        assert_allclose(got, exact_hessian(weighted, x), rtol=1e-5, atol=1e-6)


def test_a_sum_that_was_taken_early_is_differentiated_in_range():
    first = af.grad(af.op(["f32"])(lambda x: x / af.sum(x)))
    x, incoming, direction = np.float32([[1e-25, 3e-25], [1, 2], [1, 0]])
    got = af.grad(first, "dout")(x, incoming, direction)
    assert_allclose(got, [3e25 / 16, -3e25 / 16], rtol=1e-5)


@af.op(["f32"])
def best_cubes(x, k: int):
    return af.top_k(x, k)[0] ** 3


@pytest.mark.parametrize("backend", ["c", "numpy", "cuda-emulator"])
def test_twice_through_top_k(backend):
    second = af.grad(af.grad(best_cubes), ["x", "dout"])
    for length, k in ((5, 0), (5, 5), (40, 3), (3000, 256)):
        x, direction = np.round(normal(2, length) * 4), np.round(normal(2, length, seed=1) * 4)
        incoming, best = normal(2, k, seed=2), np.argsort(-x, kind="stable")[:, :k]
        values, moves = (np.take_along_axis(each, best, 1) for each in (x, direction))
        want = np.zeros_like(x)
        np.put_along_axis(want, best, 6 * values * incoming * moves, 1)
        dx, dincoming = second(x, incoming, direction, k, backend=backend)
        assert_allclose(dx, want, rtol=1e-5)
        assert_array_equal(dincoming, 3 * values**2 * moves)
