"""A prepared call reads its arrays as they are when it is made."""

import gc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import axisfold as af
from axisfold import callable_op
from support import normal


@af.op(["f32"])
def weighted(x, weight: af.Tensor[af.Axis], scale=1.0):
    af.require(scale > 0, "scale must be positive")
    return af.sum(x * weight) * scale


def unaligned(*shape):
    return np.zeros(4 * np.prod(shape) + 1, np.uint8)[1:].view("f4").reshape(shape)


@pytest.mark.parametrize(
    ("x", "weight", "out"),
    [
        (np.zeros((3, 5), "f4"), np.zeros(5, "f4"), np.zeros(3, "f4")),
        (np.zeros((5, 6), "f4").T[::-2], np.zeros(10, "f4")[::2], np.zeros(6, "f4")[::2]),
        (np.zeros((3, 5), "f4"), np.zeros(5, "f8"), np.zeros(3, "f4")),
        (unaligned(3, 5), np.zeros(5, "f4"), np.zeros(3, "f4")),
        (np.zeros((3, 5), "f4"), np.zeros(5, "f4"), unaligned(3)),
        (np.zeros((3, 5), "f4"), np.zeros(5, "f4"), None),
    ],
)
@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_no_copy_goes_stale(x, weight, out, backend):
    call = weighted.prepare(x, weight, 2, out=out, backend=backend)
    for seed in range(2):
        x[...], weight[...] = normal(3, 5, seed=seed), normal(5, seed=seed + 2)
        result = call()
        assert out is None or result is out
        assert_allclose(result, 2 * (x @ weight), rtol=1e-5)


def test_arrays_in_place_are_checked_once_and_kept_alive(monkeypatch):
    out = np.zeros(300, "f4")
    call = weighted.prepare(np.ones((300, 400), "f4"), np.ones(400, "f4"), out=out, threads=2)
    monkeypatch.delattr(callable_op.Op, "__call__")
    gc.collect()
    with ThreadPoolExecutor(1) as another:
        assert_array_equal(another.submit(call).result(), np.full(300, 400))


def test_a_scalar_in_an_array_is_read_each_time():
    scale = np.ones((), "f4")
    call = weighted.prepare(np.ones((1, 4), "f4"), np.ones(4, "f4"), scale, out=np.zeros(1, "f4"))
    scale[...] = 3
    assert call() == 12


def test_an_output_may_overlap_an_input():
    x = np.float32([[1, 2], [3, 4]])
    call = weighted.prepare(x, x[0], out=x[0])
    assert_array_equal(call(), [5, 11])
    assert_array_equal(call(), [146, 59])


def test_mistakes_are_those_of_an_ordinary_call():
    x, weight, out = np.ones((3, 5), "f4"), np.ones(5, "f4"), np.zeros(3, "f4")
    with pytest.raises(af.ArgumentError, match=r"must be float32 of shape \(3,\)"):
        weighted.prepare(x, weight, out=weight)
    with pytest.raises(af.ArgumentError, match="scale must be positive"):
        weighted.prepare(x, weight, -1, out=out)()
    assert not out.any()


def test_a_gradient_is_prepared_too():
    x, out = normal(3, 5), np.zeros(5, "f4")
    call = af.grad(weighted, "weight").prepare(x, np.ones(5, "f4"), np.ones(3, "f4"), out=out)
    x *= 2
    assert_allclose(call(), x.sum(0), rtol=1e-5)
