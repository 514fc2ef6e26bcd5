"""GPUs whose arithmetic takes and gives zero for a subnormal number."""

import itertools

import numpy as np
import pytest

import axisfold as af
from axisfold import ops
from axisfold.calling.arguments import bind
from axisfold.calling.outputs import prepare_outputs
from axisfold.verification.bounds import Liberties
from axisfold.verification.expectation import Expectation
from axisfold.verification.subjects import prepare

FLUSHING = af.MetalEmulator(flush_to_zero=True)
LEAST, LEAST_NORMAL = 2.0**-149, 2.0**-126


def test_the_emulator_flushes_inputs_and_results_only_if_asked():
    x = np.float32([[LEAST_NORMAL / 2] * 2, [1.5 * LEAST_NORMAL, -LEAST_NORMAL], [1, 2]])
    assert ops.sum(x, backend=FLUSHING).tolist() == [0, 0, 3]
    kept = [LEAST_NORMAL, LEAST_NORMAL / 2, 3]
    assert ops.sum(x, backend="metal-emulator").tolist() == kept
    assert x.sum(-1).tolist() == kept  # the caller's own mode is as it was


def test_the_check_stands_for_gpus_that_flush_and_gpus_that_do_not():
    (program,) = ops.sum.select(["f32"])
    run, flushed = prepare([program], "metal-emulator")[program], set()
    for length in range(2, 10):
        call = bind(ops.sum.programs, [np.full((1, length), LEAST, "f4")], {}, -1)
        (total,) = prepare_outputs(call, False, None)
        run(call)
        assert total.target[0] in (0, length * LEAST)
        flushed.add(total.target[0] == 0)
    assert flushed == {True, False}


@pytest.mark.parametrize(("op", "formula"), [(ops.max, np.max), (ops.min, np.min)])
def test_any_subnormal_may_win_a_tie_with_zero(op, formula):
    values = [-1, -3 * LEAST, -LEAST, 0, LEAST, 3 * LEAST, LEAST_NORMAL]
    x = np.float32([*itertools.product(values, repeat=3)])[..., None]
    got = op(x, axis=1, keepdims=True, backend=FLUSHING)
    want = formula(x, 1, keepdims=True)
    assert (abs(got - want) <= 6 * LEAST).all()
    assert (got != want).any()

    expectation = Expectation(op.select(["f32"])[0], x.shape, {"x": x})
    assert not expectation.wrong(0, got, Liberties(flushes=True)).any()
    assert (expectation.wrong(0, got, Liberties()) == (got != want)).all()
    lost = np.full_like(got, LEAST)
    is_normal = abs(want) >= LEAST_NORMAL
    assert (expectation.wrong(0, lost, Liberties(flushes=True)) == is_normal).all()
