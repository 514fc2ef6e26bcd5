"""Declaring and generating take work in proportion to the size of an op."""

import cProfile
import pstats

import pytest

import axisfold as af


def many_bounds(x, n, size):
    y = x
    for bound in range(size):
        y = af.where(af.index() < bound, y * 2, x)
    return af.sum(y), y


def growing_choice(x, n, size):
    bound, seen = af.where(x > 0, n, 0), x > 0
    for step in range(size):
        bound = af.where(x > step, step, bound)
        seen ^= af.index() < bound
    return seen


def calls(body, size):
    with cProfile.Profile() as profile:
        af.op()(lambda x, n=1: body(x, n, size)).source("c")
    return pstats.Stats(profile).total_calls


@pytest.mark.parametrize("body", [many_bounds, growing_choice])
def test_the_work_is_linear(body):
    _, small, medium, large = (calls(body, size) for size in (2, 20, 40, 80))
    assert large - medium < 2.2 * (medium - small)
