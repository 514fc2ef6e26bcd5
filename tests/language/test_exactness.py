"""What plain IEEE evaluation gets exactly, every backend gets exactly."""

from fractions import Fraction

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import axisfold as af
from axisfold import ops
from support import normal

BF16 = ml_dtypes.bfloat16


def test_a_quotient_is_not_a_product_with_a_reciprocal(backend):
    @af.op()
    def quotients(x):
        return af.sqrt(1 - x / af.max(x)), x / af.max(abs(x)), x / 41

    root, ratio, _ = quotients(np.float32([[3, 0], [41, 0]]), backend=backend)
    assert (root.tolist(), ratio.tolist()) == ([[0, 1]] * 2, [[1, 0]] * 2)
    x = abs(normal(200, 37))
    root, ratio, share = quotients(x, backend=backend)
    assert (root.min(1) == 0).all()
    assert_array_equal(ratio, x / x.max(1, keepdims=True))
    assert_array_equal(share, x / np.float32(41))


def test_equal_products_cancel(backend):
    @af.op()
    def softmaxes(x, s: float):
        first, y = af.exp(x * s - af.max(x) * s), x * s
        second = af.exp(y - af.max(y))
        return first / af.sum(first), second / af.sum(second)

    x = np.float32([[7e10, 7e10, 0, 0], [-1e10] * 4])
    for got in softmaxes(x, 0.3, backend=backend):
        assert got.tolist() == [[0.5, 0.5, 0, 0], [0.25] * 4]
    cross = af.op()(lambda x, y: (x * y - y * x, af.max(x) * af.min(y) - af.min(y) * af.max(x)))
    assert not any(
        got.any() for got in cross(normal(9, 37), normal(9, 37, seed=1), backend=backend)
    )


def test_a_cast_to_a_half_rounds_there_and_then(backend):
    @af.op(["f32", "f16"])
    def casts(x):
        return af.cast(af.cast(x, "bf16"), "f32"), af.isinf(af.cast(x * 4, "f16"))

    assert [r.item() for r in casts(np.float32([257]), backend=backend)] == [256, False]
    assert casts(np.float32([1e6]), backend=backend)[1]
    assert casts(np.float16([3e4]), backend=backend)[1]
    weak = af.op()(
        lambda x, s=0.1: x * af.cast(af.cast(s, "f16"), "f32")
        + af.cast(af.cast(257, "bf16"), "f32")
    )
    assert weak(np.float32([1024]), backend=backend) == float(np.float16(0.1)) * 1024 + 256


@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_a_double_is_rounded_once(backend):
    halves = af.op(["f64"])(lambda x: (af.cast(x, "f16"), af.cast(x, "bf16")))
    x = np.array([65519.9999999, 1 + 2**-11 + 2**-40, 1 + 2**-8 + 2**-40, 2**-134 + 2**-170])
    f16, bf16 = halves(x, backend=backend)
    assert_array_equal(f16, x.astype("f2"))
    assert bf16.astype(float).tolist() == [65536, 1, 1 + 2**-7, 2**-133]


@pytest.mark.parametrize(("dtype", "top"), [("i4", 30), ("u4", 31), ("i8", 62)])
def test_an_integer_is_rounded_once(dtype, top, backend):
    brain = af.op([np.dtype(dtype)])(lambda x: af.cast(x, "bf16"))
    powers = 2 ** np.arange(10, top + 1, dtype=dtype)
    for sign in (1, -1)[: 1 + (dtype != "u4")]:
        for nudge, want in ((1, powers + powers // 128), (0, powers)):
            got = brain(sign * (powers + powers // 256 + nudge), backend=backend)
            assert got.astype(float).tolist() == (sign * want).tolist()


@pytest.mark.parametrize("dtype", [np.float16, BF16])
def test_a_number_is_compared_with_a_half_as_that_half(dtype, backend):
    @af.op([dtype])
    def tests(x, t: float):
        return x == 0.1, (x <= 0.1) & (x >= 0.1), x == t, af.sum(x + 4e4) > 7e4

    assert all(got.all() for got in tests(np.full(2, 0.1, dtype), 0.1, backend=backend))


@pytest.mark.parametrize("dtype", ["u1", "i1", "i4", "u4", "f4", "f2"])
def test_an_integer_scalar_compares_by_value(dtype, backend):
    @af.op([np.dtype(dtype)])
    def tests(x, n: int):
        return x < n, x <= n, x > n, x >= n, x == n, x != n, af.index() < n

    values = {"f4": [2**24, 2**63, -(2**63)], "f2": [2048, 0]}.get(dtype)
    values = values or [np.iinfo(dtype).min, 1, np.iinfo(dtype).max]
    for n in (2**63 - 1, -(2**63), 2**32, 2**24 + 1, 2**24, 2049, 256, 255, 1, -1, -129):
        got = np.stack(tests(np.array(values, dtype), n, backend=backend), 1).tolist()
        assert got == [
            [v < n, v <= n, v > n, v >= n, v == n, v != n, i < n] for i, v in enumerate(values)
        ]


def test_an_integer_scalar_does_not_wrap_on_its_way_to_a_comparison(backend):
    @af.op(["u8"])
    def tests(x, n: int):
        return af.minimum(x, n), x < af.where(x > 5, n, 0)

    least, below = tests(np.uint8([200]), 256, backend=backend)
    assert (least, below) == (200, True)


def test_a_limit_takes_the_dtype_of_a_cast(backend):
    @af.op()
    def limits(x):
        high, low = af.where(x > 0, af.highest, 0), af.where(x > 0, af.lowest, 0)
        return af.cast(high, "i32"), af.cast(low, "i8"), af.cast(high - 1, "u8")

    assert limits(np.float32([1]), backend=backend) == (2**31 - 1, -128, 254)


def test_f32_weights_of_a_half_op_are_read_as_f32(backend):
    x, gamma, beta = np.array([1, -1], BF16), np.float32([257, 1]), np.float32([-256, 0])
    got = ops.layer_norm(x, gamma, beta, eps=0, backend=backend)
    assert (got.dtype, got.astype(float).tolist()) == (BF16, [1, -1])
    assert ops.layer_norm(x, gamma, beta.astype(BF16), eps=0, backend=backend)[0] == 1
    less = af.op(["f16"])(lambda x, y: y - x)
    assert less(np.float16([2048]), np.float32([2049]), backend=backend) == 1


@pytest.mark.parametrize("dtype", ["f4", BF16, "f8"])
def test_a_norm_is_right_whenever_it_fits(dtype, backend):
    if dtype == "f8" and "metal" in backend:
        pytest.skip("Metal has no f64")
    reach = 1020 if dtype == "f8" else 124
    scales = 2.0 ** np.arange(-reach, reach + 1)[:, None]
    got = ops.l2_norm((scales * [3, 0, -4]).astype(dtype), backend=backend)
    assert_allclose(got.astype(float), 5 * scales[:, 0], rtol=2e-7)


def test_an_integer_mean_is_right_whatever_its_sum(backend):
    assert ops.mean(np.full(6, 17 * 10**17), backend=backend) == 17 * 10**17
    x = np.random.default_rng(0).integers(-(2**63), 2**63, (60, 41))
    x[:10], x[10:20], x[0], x[1] = abs(x[:10]), -abs(x[10:20]), -(2**63), 2**63 - 1
    want = [int(Fraction(sum(row), 41)) for row in x.tolist()]
    assert ops.mean(x, backend=backend).tolist() == want


GAIN = 2


@pytest.mark.parametrize("later", [2, 10])
def test_an_op_means_what_it_meant_when_declared(later, backend, monkeypatch):
    inner = af.op()(lambda x, by=1.0: af.sum(x) * GAIN * by)
    monkeypatch.setitem(globals(), "GAIN", later)
    outer = af.op()(lambda x: inner(x, by=3) + inner(x))
    x = np.float32([1, 2])
    assert (inner(x, backend=backend), outer(x, backend=backend)) == (6, 24)


def test_a_changed_op_cannot_be_traced_anew_for_another_dtype(monkeypatch):
    inner = af.op()(lambda x: af.sum(x) * GAIN)
    assert af.op(["i32"])(lambda x: inner(x))(np.int32([1, 2]), backend="numpy") == 6
    monkeypatch.setitem(globals(), "GAIN", 10)
    with pytest.raises(af.DefinitionError, match="has changed since it was declared"):
        af.op(["i32"])(lambda x: inner(x))


@pytest.mark.parametrize("limit", [1e-5, 1e38])
def test_a_scalar_equals_the_literal_that_it_was_given_as(limit):
    @af.op()
    def equal(x, e: float):
        return af.where((e == limit) & (abs(e) == limit) & (-e == -limit), x, 0)

    assert equal(np.float32([3]), e=limit).tolist() == [3]


def test_an_integer_chosen_for_each_element_compares_by_value(backend):
    @af.op()
    def below(x, n: int):
        return x < af.where(af.index() > 0, n, 0)

    x = np.float32([2**24, 2**24, 2**24 + 2])
    assert below(x, n=2**24 + 1, backend=backend).tolist() == [False, True, False]


def test_an_op_inside_another_keeps_its_meaning_at_each_dtype():
    scales = {"f32": 2.0, "f64": 2.0}

    @af.op(["f32", "f64"])
    def inner(x, e: float = 0.1):
        return af.where(e == 0.1, x * scales[x.dtype.name], 0)

    def outer(x):
        return inner(x)

    for dtype, code in (("f64", "f8"), ("f32", "f4")):
        scales[dtype] = 3.0
        assert af.op([dtype])(outer)(np.ones(1, code), backend="numpy").tolist() == [2]
