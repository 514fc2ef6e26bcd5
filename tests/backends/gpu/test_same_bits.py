"""A line has the same bits alone, in any batch, at any place in it, and at any address."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import axisfold as af
from axisfold import ops
from axisfold.backends.cuda.emulator import CudaEmulator
from decoding_ops import attention, matvec, q8_0, q8_0_arguments
from support import normal


@pytest.fixture(params=[af.MetalEmulator, CudaEmulator])
def gpu(request):
    return request.param(order="forward", traffic=[])


def moved(array, by):
    """A copy that starts so many elements past an aligned address."""
    memory = np.empty(array.size + 64, array.dtype)
    start = -memory.ctypes.data % 32 // array.itemsize + by
    copy = memory[start : start + array.size].reshape(array.shape)
    copy[...] = array
    return copy


def check(op, batched, shared=(), **options):
    """Returns the whole batch's result."""
    whole, rows = op(*batched, *shared, **options), len(batched[0])
    for offset, part in enumerate([slice(0, 1), slice(rows - 1, rows), slice(1, min(rows, 4))]):
        alone = op(*(moved(each[part], offset) for each in batched), *shared, **options)
        assert alone.tobytes() == whole[part].tobytes()
    return whole


@pytest.mark.parametrize("op", [ops.sum, ops.softmax, ops.var, ops.cumsum])
@pytest.mark.parametrize(
    "shape", [(3000, 49, 1), (70, 768, 1), (5, 16384, 1), (3, 40001, 1), (40, 130, 8), (9, 700, 3)]
)
def test_folds_and_scans(op, shape, gpu):
    check(op, [normal(*shape)], axis=1, backend=gpu)


def test_a_batch_that_fills_the_device(gpu):
    x = np.broadcast_to(normal(16384), (600, 16384))
    assert {*ops.sum(x, backend=gpu)} == {ops.sum(x[0], backend=gpu)}


@pytest.mark.parametrize("op", [ops.sum, ops.softmax])
def test_views_whose_loops_change_with_the_batch(op, gpu):
    columns = normal(150, 8).T  # only a batch of 4 or 8 fills packs
    many_loops = normal(3, 3, 3, 3, 100)[:2, :2, :2, :2]
    for x in (columns, many_loops):
        whole = op(x, backend=gpu)
        for part in (slice(0, 1), slice(1, 4)):
            assert op(x[part], backend=gpu).tobytes() == whole[part].tobytes()


def kernels(gpu):
    return {each.kernel.rpartition("_")[2] for each in gpu.traffic}


@pytest.mark.parametrize(("rows", "length"), [(2051, 579), (70, 40003)])
def test_a_float_product(rows, length, gpu):
    w, x = normal(rows, length, dtype="f2"), normal(length, seed=1)
    got = check(matvec, [w], [x], backend=gpu)
    assert_allclose(got, w.astype(float) @ x, atol=1e-3)
    vectors = normal(11, 1, length, seed=2)
    got = check(lambda v, **o: matvec(w[None, :5], v, **o), [vectors], backend=gpu)
    assert_allclose(got, vectors[:, 0] @ w[:5].T.astype(float), atol=1e-3)
    assert {"vector", "matrix", "streamed"} <= kernels(gpu)


def test_a_quantised_product(gpu):
    w, d, x, dx = q8_0_arguments(2051, 19)
    got = check(q8_0, [w, d], [x, dx], axis=1, backend=gpu)
    assert_allclose(got, (w.astype(float) * d * x * dx).sum((1, 2)), rtol=1e-5, atol=0.1)
    assert kernels(gpu) == {"vector", "general"}


@pytest.mark.parametrize(("heads", "length", "width"), [(3, 301, 128), (19, 77, 20), (2, 5, 128)])
def test_attention(heads, length, width, gpu):
    keys, values = normal(2, 3, 1, length, width, dtype="f2")
    query = normal(3, heads, 1, width, seed=1)
    got = check(attention, [keys, values, query], axis=2, backend=gpu)
    weight = np.exp(0.1 * (keys * query.astype(float)).sum(-1, keepdims=True))
    assert_allclose(got, (weight * values).sum(2) / weight.sum(2), atol=2e-6)
    one_head = attention(keys, values, query[:, -1:], axis=2, backend=gpu)
    assert one_head.tobytes() == got[:, -1:].tobytes()
