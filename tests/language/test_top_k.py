import numpy as np
import pytest
from numpy.testing import assert_array_equal

import axisfold as af
from support import normal


def test_ties_go_to_the_lowest_index(backend):
    x = np.zeros(70, "f4")
    x[[13, 16, 69]] = 4
    assert af.ops.top_k(x, 5, backend=backend).indices.tolist() == [13, 16, 69, 0, 1]
    x[[3, 40]], x[0] = np.nan, -0.0
    assert af.ops.top_k(x, 7, backend=backend).indices.tolist() == [3, 40, 13, 16, 69, 0, 1]


def test_the_least_come_first_with_nan_last(backend):
    least = af.op(dtypes=["f32"])(lambda x: af.top_k(x, 5, largest=False))
    x = np.float32([-np.inf, 3, -np.inf, -np.nan, -np.inf])
    values, indices = least(x, backend=backend)
    assert indices.tolist() == [0, 2, 4, 1, 3]
    assert_array_equal(values, x[indices])


@pytest.mark.parametrize(
    ("shape", "k"), [((2, 9001, 1), 50), ((9, 128, 1), 8), ((2, 300, 3), 256), ((3, 5, 2), 0)]
)
@pytest.mark.parametrize("order", ["random", "ascending", "few values"])
def test_a_stable_sort_agrees(shape, k, order, backend):
    x = normal(*shape)
    x = {"random": x, "ascending": np.sort(x, 1), "few values": x.round()}[order]
    places = np.argsort(-x, 1, kind="stable")[:, :k]
    values, indices = af.ops.top_k(x, k, axis=1, backend=backend)
    assert_array_equal(indices, places)
    assert_array_equal(values, np.take_along_axis(x, places, 1))


def test_threads_share_a_long_line():
    x = normal(1, 400001).round(1)
    for threads in (1, 2, 5):
        got = af.ops.top_k(x, 200, threads=threads).indices
        assert_array_equal(got, np.argsort(-x, 1, kind="stable")[:, :200])


@pytest.mark.parametrize(("k", "message"), [(-1, "from 0 to"), (301, "from 0 to"), (257, "256")])
def test_a_k_out_of_range_is_refused(k, message, backend):
    with pytest.raises(af.ArgumentError, match=message):
        af.ops.top_k(normal(300), k, backend=backend)


def test_the_two_axes_do_not_mix():
    with pytest.raises(af.DefinitionError, match="fold either"):
        af.op(dtypes=["f32"])(lambda x: x + af.top_k(x, 3)[0])
    cut = af.op(dtypes=["f32"])(lambda x: af.where(x >= af.min(af.top_k(x, 2)[0]), x, 0))
    assert cut(np.float32([3, 1, 4, 1])).tolist() == [3, 0, 4, 0]
