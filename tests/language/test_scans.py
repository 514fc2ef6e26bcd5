"""Scans, and kinds that are not commutative."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import axisfold as af
from support import normal

inf, nan = np.inf, np.nan


@af.reduce_kind(identity=(1, 0), commutative=False)
def affine(a, b):
    return a[0] * b[0], a[1] * b[0] + b[1]


@af.op(dtypes=["i32"])
def recurrences(a, b):
    orders = itertools.product([False, True], repeat=2)
    return *(affine.scan(a, b, reverse=r, exclusive=e)[1] for r, e in orders), affine(a, b)[1]


@af.op(dtypes=["f32"])
def there_and_back(x):
    back = af.cumsum(af.cummax(x) - af.cumsum(x) / af.count(), reverse=True)
    return back / af.max(abs(back))


def recur(a, b):
    """Along dimension 1, from 0, with the start in front."""
    states = [np.zeros_like(b[:, 0])]
    for step in range(a.shape[1]):
        states.append(a[:, step] * states[-1] + b[:, step])
    return np.stack(states, 1)


def test_the_order_of_operands(backend):
    a, b = np.int32([2, 0, 3, -1, 2]), np.int32([1, 5, 1, 2, 4])
    forward, _, reverse, _, last = recurrences(a, b, backend=backend)
    assert (forward.tolist(), reverse.tolist()) == ([1, 5, 16, -14, -24], [11, 5, -5, -2, 4])
    assert last == -24


@pytest.mark.parametrize("shape", [(3, 37, 1), (1, 9001, 1), (2, 300, 19), (40, 5, 1), (1, 700, 3)])
def test_every_order_on_every_loop_shape(shape, backend):
    a, b = np.random.default_rng(0).integers(-99, 99, (2, *shape), np.int32) | 1
    forward, back = recur(a, b), recur(a[:, ::-1], b[:, ::-1])[:, ::-1]
    wanted = forward[:, 1:], forward[:, :-1], back[:, :-1], back[:, 1:], forward[:, -1]
    for got, want in zip(recurrences(a, b, axis=1, backend=backend), wanted, strict=True):
        assert_array_equal(got, want)


def test_a_running_sum_does_not_drift(backend):
    x = np.full(2**20 if backend in ("c", "numpy") else 2**17, 0.1, "f4")
    assert_allclose(af.ops.cumsum(x, backend=backend), x.astype(float).cumsum(), rtol=2e-6)


def test_equal_infinities(backend):
    got = af.ops.logcumsumexp(np.float32([[-inf, -inf, 3], [1, nan, 2]]), backend=backend)
    assert_array_equal(got, [[-inf, -inf, 3], [1, nan, nan]])


def test_exclusive_is_no_subtraction(backend):
    before = af.op(dtypes=["f32"])(lambda x: af.cumsum(x, exclusive=True))
    assert_array_equal(
        before(np.float32([1, 1e30, inf]), backend=backend), np.float32([0, 1, 1e30])
    )


@pytest.mark.parametrize("shape", [(1, 300001, 1), (1, 40001, 5), (3, 2500, 40)])
def test_threads_and_in_place_calls_change_no_bit(shape):
    x = normal(*shape)
    for op in (af.ops.cumsum, there_and_back):
        alone = op(x, axis=1, threads=1)
        assert_allclose(alone, op(x, axis=1, backend="numpy"), atol=2e-3)
        for threads in (2, 5):
            assert_array_equal(op(x, axis=1, threads=threads), alone)
        own = x.copy()
        assert_array_equal(op(own, axis=1, threads=3, out=own), alone)


def test_a_broken_law_names_the_way_out():
    @af.reduce_kind(identity=(1, 0))
    def unmarked(a, b):
        return a[0] * b[0], a[1] * b[0] + b[1]

    with pytest.raises(af.DefinitionError, match="commutative=False"):
        af.op(dtypes=["f32"])(lambda x, y: unmarked.scan(x, y)[1])
    halving = af.reduce_kind(identity=0, commutative=False)(lambda a, b: a / 2 + b)
    with pytest.raises(af.DefinitionError, match="associativity"):
        af.op(dtypes=["f32"])(lambda x: halving.scan(x))
