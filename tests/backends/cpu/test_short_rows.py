"""Rows of every length up to a few vectors, whose ends the kernels read in ways of their own."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import axisfold as af
from axisfold.backends.cpu.jit import runnable_targets
from axisfold.verification.guard import Guarded
from support import normal

LENGTHS = range(1, 71)


@pytest.fixture(params=runnable_targets()[:2], autouse=True)
def _target(request, monkeypatch):
    monkeypatch.setenv("AXISFOLD_TARGET", request.param)


def test_takes_near_the_ends():
    @af.op(["f32"])
    def displaced(x, by: int):
        at = af.index()
        places = at - by, at ^ 1, af.count() - by - at, at // 2 + by
        return tuple(af.take(x, each, fill=-7) for each in places)

    for length in LENGTHS:
        x, at = normal(3, length), np.arange(length)
        fenced = [Guarded(x, at_start=side).array for side in (False, True)]
        padded = np.pad(x, [(0, 0), (100, 100)], constant_values=-7)
        for by in (-17, -16, -7, 0, 1, 8, 15, 40):
            places = at - by, at ^ 1, length - by - at, at // 2 + by
            for given in fenced:
                assert_array_equal(displaced(given, by), [padded[:, 100 + each] for each in places])


def test_every_rank_among_ties_and_extremes():
    @af.op(["i32"])
    def ranked(x, k: int):
        return af.kth(x, k)

    values = np.int32([-(2**31), 2**31 - 1, *range(-9, 9)])
    for length in LENGTHS:
        x = np.random.default_rng(length).choice(values, (20, length))
        assert_array_equal([ranked(x, k) for k in range(length)], np.sort(x).T)


def test_only_an_extreme_may_take_an_element_twice():
    greatest = af.op(["f32"])(lambda x: af.max(x))
    both = af.op(["i32"])(lambda x: (af.min(x), af.sum(x)))
    for length in LENGTHS:
        x = normal(37, length) - 9
        x[5, -1] = np.nan
        assert_array_equal(greatest(x), x.max(-1))
        whole = np.random.default_rng(length).integers(1, 999, x.shape, "i4")
        assert_array_equal(both(whole), [whole.min(-1), whole.sum(-1)])
