"""Each mistake names the user's line, what is wrong, and what to write."""

import math
from typing import Annotated

import numpy as np
import pytest

import axisfold as af


@af.reduce_kind(identity=(0, 0))
def pair(a, b):
    return a[0] + b[0], a[1] + b[1]


def escaped_value():
    leaked = []
    af.op()(lambda x, y: leaked.append(y) or x)
    return leaked[0]


BODIES = [
    ("f32", lambda x: x if x > 0 else -x, "af.where"),
    ("f32", lambda x: max(x, 0), "af.maximum"),
    ("f32", lambda x: np.exp(x), "af.exp"),
    ("f32", lambda x: np.sum(x), "af.sum"),
    ("f32", lambda x: math.exp(x), "af.exp"),
    ("f32", lambda x: x.sum(), r"af.sum\(x\)"),
    ("f32", lambda x: x[0], "af.index"),
    ("f32", lambda x: x + np.ones(3), "pass arrays to the op"),
    ("f32", lambda x: x + af.index(), "cannot mix f32 and i32.*af.cast"),
    ("f16", lambda x: x + af.cast(x, "f32"), "cannot mix f16 and f32"),
    ("f32", lambda x: x & 1, "needs integers"),
    ("f32", lambda x: af.mean(x > 0), "af.cast"),
    ("f32", lambda x: af.cast(x, "float"), "not a dtype"),
    ("i32", lambda x: x / 2, "write //"),
    ("i32", lambda x: x * 0.5, "a float cannot meet i32"),
    ("i32", lambda x: af.exp(x), "needs floats"),
    ("u8", lambda x: x + 256, "does not fit in u8"),
    ("f32", lambda x: af.require(x > 0, "positive"), "only scalars"),
    ("f32", lambda x: af.table(1025, lambda i: i, "f32"), "1 to 1024"),
    ("f32", lambda x: af.table(4, lambda i: x, "f32"), "only its index"),
    ("f32", lambda x: af.table(4, lambda i: i, "f32")[x], "index is an integer"),
    ("f32", lambda x: pair(x), "folds 2 value"),
    ("f32", lambda x: af.ops.sum(x, axis=0), "same axis"),
    ("f32", lambda x: af.sum(x, axis=0), "each call chooses"),
    ("f32", lambda x: af.max(x, 0), r"af.maximum\(a, b\)"),
    ("f32", lambda x: pair(x, x, axis=0), "no options"),
    ("f32", lambda x: af.exp(x, 2), r"af.exp\(\) takes 1"),
    ("f32", lambda x: af.where(x), r"af.where\(\) missing"),
    ("f32", lambda x: af.sqr(x), r"no af.sqr; did you mean af.sqrt\?"),
    ("f32", lambda x: af.softmax(x), "did you mean af.ops.softmax"),
    ("f32", lambda x: af.median(x), "did you mean af.ops.median"),
    ("f32", lambda x: af.nanmean(x), "did you mean af.ops.nanmean"),
    ("f32", lambda x: af.nanvar(x), "no af.nanvar\n"),
    ("f32", lambda x: af.diff(x), r"x - af.shift\(x, 1\)"),
    ("f32", lambda x: pair.window(x, x, 2), "size goes by name"),
    ("f32", lambda x: af.gather(x, 0), "af.take"),
    ("f32", lambda x: range(af.count()), r"range\(\).*af.moving_sum"),
    ("f32", lambda x: af.take(x, x), "must be an integer"),
    ("f32", lambda x: af.shift(af.cumsum(x), 1), "exclusive=True"),
    ("f32", lambda x: af.kth(x, af.index()), "constant on the line"),
    ("f32", lambda x: af.moving_sum(x, 1025), "1 to 1024, not 1025"),
    ("f32", lambda x: af.moving_sum(x, af.index()), "whole number or an `int` argument"),
    ("f32", lambda x: af.moving_max(af.cumsum(x, reverse=True), 2), "reverse scan"),
]


@pytest.mark.parametrize(("dtype", "body", "advice"), BODIES)
def test_a_mistake_in_the_body_points_at_its_line(dtype, body, advice):
    with pytest.raises(af.DefinitionError, match=advice) as caught:
        af.op([dtype])(body)
    assert str(caught.value).startswith(f"{__file__}:{body.__code__.co_firstlineno}: ")


def partial_first(x: af.Tensor[af.Axis]):
    return x


def text_argument(x, y: str):
    return x


def unknown_mark(x, y: Annotated[af.Tensor, "f8"]):
    return x


def fractional_default(x, n: int = 0.5):
    return x


def vanishing_default(x, eps: Annotated[af.Tensor, "f16"] = 1e-8):
    return x


@pytest.mark.parametrize(
    ("function", "advice"),
    [
        (lambda x, axis: x, "`axis` is an option"),
        (lambda *x: x, "name each argument"),
        (lambda: 1, "first argument"),
        (lambda x: None, "returns nothing"),
        (lambda x: x + escaped_value(), "another op"),
        (partial_first, "first argument"),
        (text_argument, "annotate `y`"),
        (unknown_mark, "not a dtype"),
        (fractional_default, "of type int"),
        (vanishing_default, "would be 0.0 as f16"),
    ],
)
def test_a_mistake_in_the_signature(function, advice):
    with pytest.raises(af.DefinitionError, match=f"test_mistakes.py:\\d+: .*{advice}"):
        af.op()(function)


@pytest.mark.parametrize(
    ("options", "advice"),
    [
        ({"dtypes": "f32"}, "list of dtypes"),
        ({"dtypes": []}, "list of dtypes"),
        ({"dtypes": ["f128"]}, "not a dtype"),
        ({"unroll": 0}, "1 to 16"),
        ({"unroll": 17}, "1 to 16"),
    ],
)
def test_a_mistake_in_the_decorator(options, advice):
    with pytest.raises(af.DefinitionError, match=advice):
        af.op(**options)


def test_a_fold_outside_an_op_points_to_the_built_in_one():
    with pytest.raises(af.DefinitionError, match=r"af\.ops\.sum"):
        af.sum(1.0)


def test_a_combine_function_cannot_see_the_line():
    def leaky(x):
        return af.reduce_kind(identity=0)(lambda a, b: a + b + x)(x)

    with pytest.raises(af.DefinitionError, match="only its two states"):
        af.op()(leaky)
