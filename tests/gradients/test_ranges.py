"""Gradients that fit their dtype, though a reciprocal, a product or a share of one does not."""

import itertools

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import axisfold as af


@af.op(["f32"])
def elementwise(x, y):
    return x / y, af.log(x), af.log2(x), af.rsqrt(x), x * y * 1e-30


@pytest.mark.parametrize("backend", ["c", "cuda-emulator"])
def test_no_intermediate_leaves_the_range(backend):
    cases = [  # the output, x, y, its incoming gradient, and the two results
        (0, 1e-20, 1e-39, 1e-25, 1e14, -1e33),
        (0, 1e38, 1e20, 1e-30, 0, -1e-32),
        (0, 1e-30, 1e-20, 1e-30, 1e-10, -1e-20),
        (0, 1e30, 1e10, 1e30, 1e20, -np.inf),
        (0, 1e35, 1e20, 1e30, 1e10, -1e25),
        (1, 1e-40, 1, 1e-10, 1e30, 0),
        (2, 1e-40, 1, 1e-10, 1e30 / np.log(2), 0),
        (3, 1e-30, 1, 1e-20, -5e24, 0),
        (4, 1e-5, 1e20, 1e25, 1e15, 1e-10),
    ]
    output, x, y, given, *want = np.float32(cases).T
    incoming = [np.where(output == at, given, 0) for at in range(5)]
    got = af.grad(elementwise, ["x", "y"])(x, y, *incoming, backend=backend)
    assert_allclose(got, want, rtol=1e-4)


@af.op(["f32"])
def normalised(x):
    return x / af.sum(x)


@pytest.mark.parametrize("backend", ["c", "metal-emulator"])
def test_a_factor_stays_in_a_sum_that_needs_it(backend):
    sizes = np.array([[1e-30, 1e-20], [1, 1], [1e30, 1e20], [1e-22, 1e-22], [1e-3, 0]])
    x, incoming = np.float32(sizes[:, :1] * [1, 3]), np.float32(sizes[:, 1:] * [1, 2])
    want = sizes[:, 1:] / sizes[:, :1] * [-3 / 16, 1 / 16]
    assert_allclose(af.grad(normalised)(x, incoming, backend=backend), want, rtol=1e-5)


def test_part_of_a_product_may_overflow():
    x = np.float32([1e-15, 1e-15, 1e20, 1e20])
    want = [1e25, 1e25, 1e-10, 1e-10]
    assert_allclose(af.grad(af.ops.prod)(x, 1.0), want, rtol=1e-5)
    assert_allclose(af.grad(af.ops.cumprod)(x, np.float32([0, 0, 0, 1])), want, rtol=1e-5)
    assert_array_equal(af.grad(af.ops.prod)(np.float32([0, 0, 1e30, 1e30]), 1.0), 0)


@pytest.mark.parametrize(
    ("name", "slope"),
    {
        "var": lambda size: [-size, size],
        "std": lambda size: [-0.5, 0.5],
        "l2_norm": lambda size: np.array([1, 3]) / 10**0.5,
    }.items(),
)
def test_the_scale_of_a_statistic_cancels(name, slope):
    sizes = [1e-25, 1e-17, 1, 1e19, 1e30]
    got = af.grad(getattr(af.ops, name))(np.float32(np.outer(sizes, [1, 3])), np.ones(5, "f4"))
    assert_allclose(got, [slope(size) for size in sizes], rtol=1e-5)


@pytest.mark.parametrize(
    ("dtype", "large", "backend"), [(np.float16, 2048, "c"), (ml_dtypes.bfloat16, 256, "numpy")]
)
def test_a_broadcast_half_is_summed_before_it_is_rounded(dtype, large, backend):
    x = np.array([[large, 1], [-large, 0]], dtype)
    gradient = af.grad(af.ops.spatial_product, "mask")
    got = gradient(x, np.ones(1, dtype), np.ones_like(x), backend=backend)
    assert_array_equal(got, np.ones(1, dtype), strict=True)


def test_each_sort_of_argument_may_be_a_broadcast_half():
    @af.op(["f16"])
    def scaled(x, full, weight: af.Tensor[af.Axis], whole):
        return x * (full + weight + whole) * 3

    x, one = np.float16([[683, -682], [0, 0]]), np.float16([1])
    gradient = af.grad(scaled, ["full", "weight", "whole"])
    got = gradient(x, one, one, x, np.ones_like(x), backend="numpy")
    for own, want in zip(got, [one * 3, one * 3, x * 3], strict=True):
        assert_array_equal(own, want, strict=True)


@af.op(["f16", "f32"])
def weighted(x, w: af.Tensor[af.Axis, af.Inside]):
    return af.sum(x * w)


def test_no_gradient_depends_on_an_earlier_call():
    gradient = af.grad(weighted, "w")
    forms = itertools.product(["f4", "f2"], [(2, 1), (1, 2, 1), (1, 1)], [(2, 1), (2, 1, 1)])
    for dtype, weights, shape in [*forms] * 2:
        x, incoming = np.ones((2, 2, 1), dtype), np.array([1, 10], dtype).reshape(shape)
        got = gradient(x, np.ones(weights, dtype), incoming, axis=1)
        assert_array_equal(got, np.full(weights, 22 / np.prod(weights), dtype), strict=True)
