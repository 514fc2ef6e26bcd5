import numpy as np
import pytest

import axisfold as af
from axisfold.backends.cpu.jit import default_target


def declare(combine, identity=0, step=None):
    kind = af.reduce_kind(identity=identity, step=step)(combine)
    return af.op()(lambda x: kind(x))


@pytest.mark.parametrize(
    ("law", "combine", "options"),
    [
        ("commutativity", lambda a, b: a - b, {}),
        ("associativity", lambda a, b: (a + b) / 2, {}),
        ("identity", af.maximum, {}),
        ("identity", lambda a, b: a + b, {"identity": 1}),
        ("step", lambda a, b: a + b, {"step": lambda a, b: a + 2 * b}),
    ],
)
def test_a_broken_law_shows_the_values_that_break_it(law, combine, options):
    with pytest.raises(
        af.DefinitionError, match=rf"test_laws.py:\d+: .* the {law} law: with .* = "
    ):
        declare(combine, **options)


def test_identity_with_identity_is_checked():
    @af.reduce_kind(identity=(af.lowest, 0))
    def naive(a, b):
        top = af.maximum(a[0], b[0])
        return top, a[1] * af.exp(a[0] - top) + b[1] * af.exp(b[0] - top)

    with pytest.raises(af.DefinitionError, match=r"combine\(identity, identity\) is \(-inf, nan\)"):
        af.op()(lambda x: naive(x, 1))


def test_only_reachable_states_count():
    largest = af.reduce_kind(identity=0)(af.maximum)
    assert af.op(["f64"])(lambda x: largest(abs(x)))([1.0, -4.0], backend="numpy") == 4


@pytest.mark.parametrize(("dtype", "identity"), [("u8", 127), ("i32", 255)])
def test_large_integers_are_sampled(dtype, identity):
    least = af.reduce_kind(identity=identity)(af.minimum)
    with pytest.raises(af.DefinitionError, match="identity law"):
        af.op([dtype])(lambda x: least(x))


def moments(a, b):
    count, gap = a[0] + b[0], b[1] - a[1]
    share = b[0] / af.maximum(count, 1)
    return count, a[1] + gap * share, a[2] + b[2] + gap * gap * share * a[0]


def merging(combine, valid=None):
    kind = af.reduce_kind(identity=(0, 0, 0), valid=valid)(combine)
    return af.op(["f32"])(lambda count, mean, squares: kind(count, mean, squares))


def test_stored_states_need_to_say_which_are_valid():
    with pytest.raises(af.DefinitionError, match="valid="):
        merging(moments)
    merged = merging(moments, lambda state: state[0] > 0)
    assert merged(*np.float32([[2, 2], [1, 5], [2, 2]])) == (4, 3, 20)  # of 0, 2 and 4, 6
    af.verify(merged, backends=[default_target()], case="5x1x7,1,special,in-place")


@pytest.mark.parametrize("valid", [lambda state: state[0] == 32, lambda state: state[0] >= 1000])
def test_valid_may_allow_only_states_that_are_far_from_small(valid):
    assert merging(moments, valid)(*np.float32([[32, 32], [1, 5], [0, 0]])) == (64, 3, 256)
    with pytest.raises(af.DefinitionError, match="law"):
        merging(lambda a, b: (a[0] + b[0], a[1] - b[1], a[2]), valid)


@pytest.mark.parametrize("valid", [True, lambda count, mean, squares: count > 0])
def test_valid_is_a_function_of_one_state(valid):
    with pytest.raises(af.DefinitionError, match="a function of one state"):
        merging(moments, valid)


def test_valid_hides_no_broken_law():
    with pytest.raises(af.DefinitionError, match="law"):
        merging(lambda a, b: (a[0] + b[0], a[1] - b[1], a[2]), lambda state: state[0] >= 1)
    with pytest.raises(af.DefinitionError, match="none of the sampled states"):
        merging(moments, lambda state: state[0] != state[0])
