"""Each optimisation is a general rule, so these use ops of their own."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import axisfold as af
from axisfold.backends.cpu.tuning import tune
from axisfold.language.graph import Level, walk
from axisfold.lowering.schedule import make_schedule


def scheduled(function, dtype="f32"):
    return make_schedule(af.op([dtype])(function).select()[0])


def tuned(function, dtype="f32"):
    return tune(af.op([dtype])(function).select()[0])


def for_each_element(function, dtype="f32"):
    plan = scheduled(function, dtype)
    roots = [root for each in plan.sweeps for root in each.roots]
    return {n.op for n in plan.work(roots) if n.level > Level.LINE}


def test_independent_folds_share_a_pass():
    plan = scheduled(lambda x: af.sum(x - af.max(x)) + af.min(x) + af.sum(x))
    assert [len(each.folds) for each in plan.passes] == [3, 1]


def test_what_is_constant_on_a_line_is_hoisted():
    assert for_each_element(lambda x: x - af.tanh(af.log(af.sum(x)))) == {
        "input",
        "state",
        "add",
        "sub",
    }


def test_only_division_by_a_power_of_two_becomes_a_product():
    assert "div" not in for_each_element(lambda x: x / 8)
    assert "div" in for_each_element(lambda x: x / 10)
    assert "div" in for_each_element(lambda x: x / af.sum(x))


def test_division_stays_exact_ahead_of_a_jump():
    buckets = af.op()(lambda x: af.floor(x / af.max(x)))
    x = np.arange(1, 200, dtype="f4")[:, None].repeat(40, 1)
    assert (buckets(x) == 1).all()


@pytest.mark.parametrize("size", [3e38, 1e-44])
def test_a_quotient_survives_extreme_divisors(size):
    ratio = af.op()(lambda x: x / af.max(x))
    assert_allclose(ratio(np.full(40, size, "f4")), 1, rtol=3e-7)


def test_exp_is_cheaper_only_where_its_argument_cannot_be_positive():
    assert "exp_nonpositive" in for_each_element(lambda x: af.exp(x - af.max(x)))
    assert "exp_nonpositive" in for_each_element(lambda x: af.exp(-abs(x)))
    assert "exp" in for_each_element(lambda x: af.exp(x - af.min(x)))
    assert "exp" in for_each_element(lambda x, y: af.exp(x - af.max(y)))


def test_a_product_is_fused_only_into_an_accumulator():
    assert "fma" in for_each_element(lambda x, y: af.sum(x * y))
    assert "fma" not in for_each_element(lambda x, y: x * y + 1)
    assert "fma" not in for_each_element(lambda x: x * 0.1 - af.max(x * 0.1))


def test_an_extreme_tracks_nan_in_a_flag():
    (only,) = tuned(lambda x: af.max(x)).schedule.passes
    assert [pick.dtype for pick in only.picks] == ["f32", "bool"]
    assert "maximum" not in {n.op for n in walk(only.step, lambda n: n.level < Level.STATE)}


def test_a_costly_value_is_kept_and_a_cheap_one_recomputed():
    assert tuned(lambda x: af.tanh(x) - af.sum(af.tanh(x))).kept.value.op == "tanh"
    assert tuned(lambda x: abs(x) - af.sum(abs(x))).kept is None


def test_a_costly_function_of_one_byte_is_tabulated():
    assert tuned(lambda x: x // af.max(x), "u8").tabulates_from
    assert not tuned(lambda x: x // af.max(x), "i32").tabulates_from


def test_unroll_sets_the_steps_in_an_iteration():
    def steps(unroll):
        return af.op(unroll=unroll)(lambda x: af.sum(x)).source("c").count("load_f32(x_ + i")

    assert [steps(unroll) - steps(4) for unroll in (5, 8, 16)] == [1, 4, 12]
