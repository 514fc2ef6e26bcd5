"""A line's bits do not depend on how many lines the outside of its call has."""

import math
import random

import numpy as np
import pytest
from numpy.lib.stride_tricks import sliding_window_view
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import axisfold as af
from support import normal


@af.op(packed=True)
def total(x):
    return (af.sum(x),)


@af.op(packed=True)
def shares(x):
    e = af.exp(x - af.max(x))
    return af.sum(x), e / af.sum(e)


@af.op(packed=True)
def running(x):
    return af.sum(x), af.cumsum(x)


def extents(draw, rank):
    sizes = [1, 2, 3, 4, 5, 7, 9, 16, 21, 50, 70, 200, 700, 3000, 9000]
    while math.prod(shape := [draw.choice(sizes) for _ in range(rank)]) > 150_000:
        pass
    return shape


def strided_view(draw):
    """An array with its dimensions in any order, gaps and reversals, and some of them as axes."""
    rank = draw.randint(2, 4)
    steps = [draw.choice([1, 1, 1, 1, 2, -1]) for _ in range(rank)]
    x = normal(*extents(draw, rank))[tuple(slice(None, None, step) for step in steps)]
    x = x.transpose(draw.sample(range(rank), rank)) if draw.random() < 0.6 else x
    return x, tuple(sorted(draw.sample(range(rank), draw.randint(1, min(rank - 1, 2)))))


def windows(draw):
    x, step = normal(2, 12, 50, draw.choice([1, 1, 3, 20])), draw.choice([1, 1, 2])
    size = draw.randint(1, 9), draw.randint(2, 9)
    view = sliding_window_view(x, size, (1, 2))[:, ::step, ::step]
    return (view, (4, 5)) if draw.random() < 0.7 else (np.moveaxis(view, 3, 5), (3, 4))


def fewer(draw, shape, outside):
    """An index that keeps the first lines: often one, and always all of each line."""
    stops = [draw.choice([1, 1, draw.randint(1, extent), extent]) for extent in shape]
    return tuple(slice(stop if d in outside else None) for d, stop in enumerate(stops))


def differences(op, seeds):
    for seed in seeds:
        draw = random.Random(seed)
        if seed % 3:
            (x, axes), packing = draw.choice([strided_view, strided_view, windows])(draw), None
        else:
            x = normal(*extents(draw, draw.randint(2, 4)))
            axes, packing = (
                (draw.randrange(x.ndim),),
                (draw.choice(["batch", "block"]), draw.choice([4, 4, 8])),
            )

        def results(of, axes=axes, packing=packing):
            given = af.pack(of, *packing) if packing else of
            found = op(given, axis=axes[0] if packing else axes, keepdims=True)
            return [each.unpack() if hasattr(each, "unpack") else each for each in found]

        part = fewer(draw, x.shape, set(range(axes[-1])) - set(axes))
        whole = results(x)
        assert_allclose(
            whole[0], x.sum(axes, float, keepdims=True), atol=1e-3, err_msg=f"seed {seed}"
        )
        if not all(map(np.array_equal, results(x[part]), (each[part] for each in whole))):
            yield seed, x.shape, x.strides, axes, packing, x[part].shape


@pytest.mark.parametrize("op", [total, shares, running])
def test_on_random_views_and_packed_arrays(op):
    assert list(differences(op, range(400))) == []


@pytest.mark.parametrize("order", ["batch", "block"])
def test_channels_beyond_the_last_whole_block(order):
    x = normal(2, 8, 5003)
    _, whole = shares(af.pack(x, order), axis=2)
    assert_allclose(whole.unpack(), special.softmax(x, 2), rtol=1e-5)
    for channels in (1, 2, 7):
        _, found = shares(af.pack(x[:, :channels], order), axis=2)
        assert_array_equal(found.data, af.pack(whole.unpack()[:, :channels], order).data)


def test_one_window_alone_and_forty_together():
    view = sliding_window_view(normal(6, 44), (5, 5))
    alone = [[total(window, axis=(0, 1))[0] for window in row] for row in view]
    assert_array_equal(total(view, axis=(2, 3))[0], alone)
