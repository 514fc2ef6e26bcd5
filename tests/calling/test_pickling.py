import multiprocessing
import pickle
from concurrent.futures import ProcessPoolExecutor

import dask.array
import numpy as np
from numpy.testing import assert_array_equal

import axisfold as af


def spread_op():
    return af.op(["i32"])(lambda x: af.max(x) - af.min(x))


def test_an_importable_op_pickles_by_name():
    assert pickle.loads(pickle.dumps(af.ops.sum)) is af.ops.sum


def test_a_local_op_reaches_another_process():
    rows = np.int32([[1, 5], [9, 2]])
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as workers:
        assert list(workers.map(spread_op(), rows)) == [4, 7]


def test_dask_maps_an_op_over_blocks():
    x = np.arange(60, dtype="i4").reshape(6, 10) ** 2
    mapped = dask.array.map_blocks(spread_op(), dask.array.from_array(x, (2, 10)), drop_axis=1)
    assert_array_equal(mapped.compute(), np.ptp(x, 1), strict=True)
