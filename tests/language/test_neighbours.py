"""Takes, shifts, windows and kth, beside NumPy."""

from functools import partial
from typing import Annotated

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal

import axisfold as af
from axisfold.backends.cpu.jit import default_target
from axisfold.verification.cases import Case
from axisfold.verification.subjects import prepare
from axisfold.verification.verify import check_program
from support import normal

INF, NAN = np.inf, np.nan
SHAPES = [(3, 37, 1), (2, 5003, 1), (2, 300, 19), (9, 5, 2)]


@af.op(dtypes=["f32"])
def taken(x, wide: Annotated[af.Tensor, "i64"], narrow: Annotated[af.Tensor, "i8"], by: int):
    neighbours = af.shift(x, by, fill=0), af.take(x, af.index() ^ 1)
    return af.take(x, wide), af.take(x * 2, narrow, fill=-1), *neighbours, af.kth(x, by)


@af.op(dtypes=["f32"])
def moving(x, size: int):
    return af.moving_sum(x, size), af.moving_max(x, size)


def test_an_index_out_of_range_gives_the_fill(backend):
    x, places = np.float32([10, 20, 30]), np.int64([-1, 3, 2**32 + 1])
    wide, narrow, shifted, paired, kth = taken(
        x, places, np.int8([2, 3, -1]), 2**32 + 1, backend=backend
    )
    assert_array_equal([*wide, kth], [NAN] * 4)
    assert_array_equal([narrow, shifted, paired], [[60, -1, -1], [0, 0, 0], [20, 10, NAN]])


@pytest.mark.parametrize("shape", SHAPES)
def test_each_line_takes_from_itself(shape, backend):
    x, count = normal(*shape), shape[1]
    wide = np.random.default_rng(0).integers(count, size=shape)
    narrow = (wide % 128).astype("i1")
    got = taken(x, wide, narrow, 3, axis=1, backend=backend)
    assert_array_equal(got[0], np.take_along_axis(x, wide, 1))
    assert_array_equal(got[1], 2 * np.take_along_axis(x, wide % 128, 1))
    assert_array_equal(got[2], np.pad(x, [(0, 0), (3, 0), (0, 0)])[:, :count])
    assert_array_equal(got[3][:, : count & ~1], x[:, np.arange(count & ~1) ^ 1])
    assert_array_equal(got[4], np.sort(x, 1)[:, 3])


def test_kth_puts_nan_last(backend):
    x, places = np.float32([-NAN, 3, -INF, INF, 3]), np.zeros(5, "i1")
    found = [taken(x, places.astype("i8"), places, k, backend=backend)[4] for k in range(-1, 6)]
    assert_array_equal(found, [NAN, -INF, 3, 3, INF, NAN, NAN])


@pytest.mark.parametrize(
    ("body", "want"),
    [
        (lambda x: af.kth(af.index() * 3 % 4, 1), 1),
        (lambda x: af.moving_sum(af.index(), 2), [0, 1, 3, 5]),
        (lambda x: af.shift(af.index(), 1, fill=7), [7, 0, 1, 2]),
    ],
)
def test_a_value_that_reads_no_argument(body, want):
    assert_array_equal(af.op(["f32"])(body)(normal(4)), want)


def test_a_window_forgets(backend):
    sums, _ = moving(np.float32([1e9, 1, 2, 3, 4, 4, 4]), 3, backend=backend)
    assert sums[3:].tolist() == [6, 9, 11, 12]
    got = moving(np.float32([1, INF, 2, 3, NAN, 4, 5]), 2, backend=backend)
    assert_array_equal(got, [[1, INF, INF, 5, NAN, NAN, 9], [1, INF, INF, 3, NAN, NAN, 5]])


@pytest.mark.parametrize("shape", SHAPES)
def test_windows_of_any_size_agree_with_numpy(shape, backend):
    x = normal(*shape)
    for size in (1, 7, 64, 1024):
        padded = np.pad(x.astype(float), [(0, 0), (size - 1, 0), (0, 0)], constant_values=NAN)
        windows = sliding_window_view(padded, size, axis=1)
        sums, peaks = moving(x, size, axis=1, backend=backend)
        assert_allclose(sums, np.nansum(windows, -1), atol=2e-6 * size)
        assert_array_equal(peaks, np.nanmax(windows, -1))


@pytest.mark.parametrize(("size", "message"), [(0, "at least 1"), (1025, "at most 1024")])
def test_a_size_out_of_range_is_refused(size, message, backend):
    with pytest.raises(af.ArgumentError, match=message):
        moving(normal(5), size, backend=backend)


def test_a_window_keeps_the_order_of_its_kind():
    digits = af.reduce_kind(identity=(1, 0), commutative=False)(
        lambda a, b: (a[0] * b[0], a[1] * b[0] + b[1])
    )
    number = af.op(["i32"])(lambda x: digits.window(af.cast(10, "i32"), x, size=3)[1])
    assert number(np.int32([1, 2, 3, 4, 5])).tolist() == [1, 12, 123, 234, 345]


def test_a_result_may_replace_what_it_is_taken_from():
    x = normal(3, 9000)
    want, _ = moving(x, 20)
    moving(x, 20, out=(x, np.empty_like(x)))
    assert_array_equal(x, want)


def test_a_store_in_place_does_not_change_what_a_top_k_takes():
    op = af.op(["f32"])(lambda x: (x * 0, af.take(x, af.top_k(x, 2)[1])))
    ((program, run),) = prepare(op.select(), default_target()).items()
    cases = [Case((3, 4, 1), 1, "normal", "in-place")]
    (outcome,) = check_program(program, {"c": run}, None, cases, {})
    assert outcome.passed and not outcome.failure


def test_a_take_from_a_top_k_before_a_fold_along_it(backend):
    @af.op(["f32"])
    def nearest(x):
        distances, _ = af.top_k(x, 3, largest=False)
        return af.sum(distances), af.take(distances, 2)

    totals, thirds = nearest(np.float32([[3, 1, 4, 1.5, 5], [9, 8, 7, 6, 5]]), backend=backend)
    assert (totals.tolist(), thirds.tolist()) == ([5.5, 18], [3, 7])


def test_gradients_go_back_to_the_places_that_were_read():
    @af.op(["f64"])
    def reads(x):
        return af.shift(x, 1, fill=0), af.moving_max(x, 2), af.kth(x, 1), x * af.stop_gradient(x)

    x, ones, zeros = np.float64([5, 1, 4, 2]), np.ones(4), np.zeros(4)
    gradient = partial(af.grad(reads), backend="numpy")
    assert gradient(x, np.float64([1, 2, 3, 4]), zeros, 0, zeros).tolist() == [2, 3, 4, 0]
    assert gradient(x, zeros, ones, 0, zeros).tolist() == [2, 0, 2, 0]
    assert gradient(x, zeros, zeros, 7, zeros).tolist() == [0, 0, 0, 7]
    assert gradient(x, zeros, zeros, 0, ones).tolist() == x.tolist()
    with pytest.raises(af.DefinitionError, match="stop_gradient"):
        af.grad(af.op(["f32"])(lambda x: af.take(x, af.index() // 2)))


def test_softplus_logaddexp_and_xlogy_keep_special_values():
    op = af.op(["f32"])(lambda x, y: (af.softplus(x), af.logaddexp(x, y), af.xlogy(x, y)))
    values = np.float32([-INF, -100, -20, -1, 0, 1e-3, 3, 19, 100, 3e38, INF, NAN])
    x, y = np.meshgrid(values, values)
    with np.errstate(all="ignore"):
        products = np.where((x == 0) & ~np.isnan(y), 0, x * np.log(y))
        want = np.logaddexp(x, 0), np.logaddexp(x, y), products
    assert_allclose(op(x, y), want, rtol=2e-6, atol=1e-37)


def test_the_first_window_is_the_fold_of_the_first_element(backend):
    @af.reduce_kind(identity=(af.lowest, af.lowest))
    def top2(a, b):
        return af.maximum(a[0], b[0]), af.maximum(af.minimum(a[0], b[0]), af.maximum(a[1], b[1]))

    op = af.op(["f32"])(lambda x: top2.window(x, af.lowest, size=2)[1])
    assert_array_equal(op(np.float32([NAN, 1, 2]), backend=backend), [NAN, NAN, 1])
