"""Built-in statistics are right whenever their result fits, and ordinary lines pay nothing."""

import ctypes
import ctypes.util
import platform

import mpmath
import numpy as np
import pytest
from numpy.testing import assert_allclose

import axisfold as af
from axisfold import ops
from axisfold.cli.traffic import count_traffic
from support import normal

FE_OVERFLOW = 0x08 if platform.machine() == "x86_64" else 0x04


def along_each_loop(op, line, *others, dtype="f4", **options):
    """The line's result as a row and as a column, each time among ordinary lines."""
    for inside in (1, 3, 19):
        x = normal(2, len(line), inside, dtype=dtype)
        x[1, :, -1] = line
        result = op(x, *others, axis=1, **options)
        yield (result[0] if isinstance(result, tuple) else result)[1, ..., -1]


@pytest.mark.parametrize(
    ("op", "line", "want"),
    [
        (ops.std, [1e18, -1e18] * 500, 1e18),
        (ops.std, [1e-25, 3e-25], 1e-25),
        (ops.std, [3e38, -3e38, 3e38, -3e38], 3e38),
        (ops.var, [1e18, -1e18] * 2500, 1e36),
        (ops.var, [3e38] * 7, 0),
        (ops.mean, [3e38, 3e38], 3e38),
        (ops.mean, [np.finfo("f4").max] * 37, np.finfo("f4").max),
        (ops.mean, [np.inf, 3e38, 3e38], np.inf),
        (ops.l2_norm, [3e30, 4e30], 5e30),
        (ops.l2_norm, [3e-30, 4e-30], 5e-30),
        (ops.prod, [0] + [2] * 999, 0),
        (ops.prod, [2.0**100, 2.0**-100] * 40 + [-3], -3),
    ],
)
def test_a_result_that_fits(op, line, want, backend):
    for got in along_each_loop(op, line, backend=backend):
        assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize("size", [2.0**65, 3e38, 1e-30])
def test_norms_of_a_line_with_one_large_value(size, backend):
    line, ones = np.float32([size, size * 2.0**-20, -size * 2.0**-19, 0]), np.ones(4, "f4")
    wide, options = line.astype(float), {"eps": 0, "backend": backend}
    for got in along_each_loop(ops.rms_norm, line, ones, **options):
        assert_allclose(got, wide / np.sqrt(np.mean(wide**2)), rtol=1e-6)
    for got in along_each_loop(ops.layer_norm, line, ones, 0 * ones, **options):
        assert_allclose(got, (wide - wide.mean()) / wide.std(), rtol=1e-6)


def test_small_elements_keep_their_digits_beside_a_large_one():
    x, ones = np.float32([2.0**65, 1, -2, 3e-18]), np.ones(4, "f4")
    assert_allclose(ops.add_rms_norm(x, 0 * x, ones).normed, x.astype(float) / 2.0**64, rtol=1e-6)


@pytest.mark.parametrize("size", [1e300, 1e-300])
def test_f64_has_the_same_care(size):
    line = [size, -3 * size, 7 * size]
    mean = mpmath.fsum(line) / 3
    want = mpmath.sqrt(mpmath.fsum((mpmath.mpf(v) - mean) ** 2 for v in line) / 3)
    for backend in ("c", "numpy"):
        assert_allclose(ops.std(np.array(line), backend=backend), float(want), rtol=1e-14)


def test_a_users_mean_has_it_too(backend):
    centered = af.op()(lambda x: af.sum((x - af.mean(x)) ** 2))
    assert centered(np.full(40_000, 2.0**127, "f4"), backend=backend) == 0


@af.op()
def magnified_if_small(x):
    squares = af.sum(x * x)
    return af.where(squares > 1e-30, af.sqrt(squares), af.sqrt(af.sum((x * 1e25) ** 2)) / 1e25)


@pytest.mark.parametrize("op", [ops.l2_norm, magnified_if_small])
def test_an_ordinary_line_does_not_take_the_careful_pass(op):
    libm = ctypes.CDLL(ctypes.util.find_library("m"))
    rows, columns = np.zeros((2, 64), "f4"), np.zeros((2, 131), "f4")
    rows[:, :2], columns[:] = [[3, 4], [3e-25, 4e-25]], [[3], [4]]
    for x, axis, want in [(rows[0, :2], 0, 5), (rows, 1, [5, 5e-25]), (columns, 0, 5)]:
        op(x, axis=axis), op(x, axis=axis)  # so that only the kernel runs below
        libm.feclearexcept(FE_OVERFLOW)
        got = op(x, axis=axis, threads=1)
        assert not libm.fetestexcept(FE_OVERFLOW)
        assert_allclose(got, want, rtol=1e-6)


def test_a_gpu_does_not_read_an_ordinary_line_again():
    counts = count_traffic(ops.l2_norm.select(["f32"])[0], (2, 40_000, 1), {}, "cuda")
    assert counts.reads_per_byte < 1.05


def test_the_check_catches_squares_that_leave_the_range():
    naive = af.op(full_range=True)(lambda x: x * af.rsqrt(af.sum(x * x)))
    for values in ("huge", "tiny"):
        with pytest.raises(af.VerificationError, match="but in f32 comes to"):
            af.verify(naive, backends=["scalar"], case=f"6x300x1,1,{values},dense")


@pytest.mark.parametrize("size", [1, 2.0**70, 2.0**-52, 1e-25])
def test_gradients_of_scaled_lines(size):
    x, one, first = (
        np.float32([4, -1, 2, 7]) * np.float32(size),
        np.float32(1),
        np.float32([1, 0, 0, 0]),
    )
    wide = x.astype(float)
    deviation, root = wide - wide.mean(), np.sqrt(np.mean(wide**2))
    assert_allclose(af.grad(ops.var)(x, one), deviation / 2, rtol=1e-5)
    assert_allclose(af.grad(ops.std)(x, one), deviation / 4 / wide.std(), rtol=1e-5)
    assert_allclose(af.grad(ops.l2_norm)(x, one), wide / root / 2, rtol=1e-5)
    normed = af.grad(ops.rms_norm)(x, np.ones(4, "f4"), first, eps=0)
    assert_allclose(normed, (first - wide * wide[0] / 4 / root**2) / root, rtol=1e-5)
