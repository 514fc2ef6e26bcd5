"""A scan behaves as a loop does, however it is cut into blocks."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import axisfold as af
from axisfold import ops
from axisfold.verification.bounds import Liberties
from axisfold.verification.cases import Case
from axisfold.verification.trial import Trial

SHAPES = [(2, 260, 1), (1, 13001, 1), (1, 2501, 3), (1, 300, 19)]


@af.reduce_kind(identity=(1, 0), commutative=False)
def affine(a, b):
    return a[0] * b[0], a[1] * b[0] + b[1]


@af.op()
def recurrences(decay, drive):
    return affine.scan(decay, drive)[1], affine.scan(decay, drive, reverse=True, exclusive=True)[1]


@af.op()
def sum_of_the_rest(x):
    return af.cumsum(x, reverse=True, exclusive=True)


def sparse(shape):
    random = np.random.default_rng(0)
    return (random.random(shape) * (random.random(shape) < 0.5)).astype("f4")


def test_a_running_sum_never_falls_and_rests_on_zeros(backend):
    masked = ops.cumsum(np.float32([0.3] * 139 + [0] * 121), backend=backend)
    assert (np.diff(masked) >= 0).all() and (masked[138:] == masked[138]).all()
    for x in map(sparse, SHAPES):
        forward = ops.cumsum(x, axis=1, backend=backend)
        assert_allclose(forward, x.cumsum(1, float), rtol=2e-6)
        for steps in (
            np.diff(forward, axis=1),
            -np.diff(sum_of_the_rest(x, axis=1, backend=backend), axis=1),
        ):
            assert (steps >= 0).all() and not steps[x[:, 1:] == 0].any()


def test_a_running_product_never_rises_and_rests_on_ones(backend):
    for x in [np.float32([0.99, 1, 1] * 100)[None], *(1 - sparse(s) / 50 for s in SHAPES)]:
        steps = np.diff(ops.cumprod(x, axis=1, backend=backend), axis=1)
        assert (steps <= 0).all() and not steps[x[:, 1:] == 1].any()


def test_a_state_of_zero_stays_zero(backend):
    for shape in SHAPES:
        twos = np.full(shape, 2, "f4")
        assert not np.any(recurrences(twos, 0 * twos, axis=1, backend=backend))
        twos[:, 0] = 0
        assert not ops.cumprod(twos, axis=1, backend=backend).any()


@pytest.mark.parametrize("at", [0, 5, 4090, 9000])
def test_a_block_leaves_the_range_where_the_running_value_does_not(at, backend):
    x = np.ones((2, 13001), "f4")
    x[0, at : at + 20] = np.exp2([100, -100, -100, 100] * 5)
    assert_array_equal(ops.cumprod(x, backend=backend), x.cumprod(1))
    x[:] = 0
    x[0, at : at + 20] = np.array([-1, 1, 1, -1] * 5) * 2.0**127
    assert_array_equal(ops.cumsum(x, backend=backend), x.cumsum(1))


@pytest.mark.parametrize("backend", ["c", "metal-emulator", "cuda-emulator"])
@pytest.mark.parametrize("beside", [0, np.inf])
def test_a_line_that_overflows_inside_a_block_stays_infinite(beside, backend):
    """The interpreter is left out, as it has the range of f64."""
    x = np.zeros((13001, 2), "f4")
    x[[0, 9001, 9002], 0], x[5, 1] = (2e38, 2e38, -2e38), beside
    slopes, steps = np.ones_like(x), np.zeros_like(x)
    slopes[[9001, 9002], 0], steps[0] = (2.0**60, 2.0**-60), (2.0**100, beside)
    sums = ops.cumsum(x, axis=0, backend=backend)
    states, _ = recurrences(slopes, steps, axis=0, backend=backend)
    for found in (sums, states):
        assert_array_equal(np.isinf(found[:, 0]), np.arange(13001) >= 9001)


def test_what_comes_before_a_nan_keeps_its_accuracy(backend):
    x = np.full(4000, 0.1, "f4")
    x[-1] = np.nan
    assert_allclose(ops.cumsum(x, backend=backend), x.cumsum(dtype=float), rtol=2e-6)


def test_threads_and_neighbours_change_no_bit_of_a_line_taken_in_order():
    x = sparse((300_000, 17))
    x[200_000:200_004, 0] = np.array([-1, 1, 1, -1]) * 2.0**127
    for view in (x, x[:, 0].copy()):
        alone = ops.cumsum(view, axis=0, threads=1)
        assert np.isfinite(alone).all()
        assert_array_equal(ops.cumsum(view, axis=0, threads=3), alone)
        assert_array_equal(ops.cumsum(own := view.copy(), axis=0, threads=3, out=own), alone)
    assert_array_equal(ops.cumsum(x, axis=0)[:, 1], ops.cumsum(sparse(x.shape), axis=0)[:, 1])


def hillis_steele(combine, *parts):
    """A scan in which neighbouring results share no grouping."""
    parts = [part.copy() for part in parts]
    for gap in 1 << np.arange(parts[0].shape[1].bit_length()):
        later = combine([p[:, :-gap] for p in parts], [p[:, gap:] for p in parts])
        for part, found in zip(parts, later, strict=True):
            part[:, gap:] = found
    return parts[-1]


@pytest.mark.parametrize(
    ("op", "combine", "values"),
    [
        (ops.cumsum, lambda a, b: [a[0] + b[0]], "masked"),
        (ops.cumprod, lambda a, b: [a[0] * b[0]], "masked"),
        (ops.cumprod, lambda a, b: [a[0] * b[0]], "growing"),
        (
            af.op()(lambda a, b: affine.scan(a, b)[1]),
            lambda a, b: [a[0] * b[0], a[1] * b[0] + b[1]],
            "growing",
        ),
    ],
)
def test_the_check_catches_a_scan_that_is_grouped_carelessly(op, combine, values):
    def run(call):
        with np.errstate(all="ignore"):
            call.outputs[0][...] = hillis_steele(combine, *call.inputs)

    def problem(values):
        trial = Trial(op.select(["f32"])[0], Case((1, 270, 11), 1, values, "dense"), {})
        return trial.judge_backend(run, Liberties()).problem

    assert problem(values) and not problem("near-one")
