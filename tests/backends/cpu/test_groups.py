"""Light folds of several tensors take several rows at once."""

from typing import Annotated

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import axisfold as af
from support import normal


@af.op(["f16"])
def product(w, x: Annotated[af.Tensor, "f32"]):
    return af.sum(af.cast(w, "f32") * x)


def test_a_row_has_the_same_bits_however_it_is_grouped():
    for length in (29, 600, 9001):
        w, x = normal(39, length, dtype="f2"), normal(13, length, seed=1)
        alone = np.array([[product(row, vector) for row in w] for vector in x])
        assert_allclose(alone, x.astype(float) @ w.astype(float).T, atol=2e-6 * length)
        for threads in (1, 3):
            assert_array_equal(product(w, x[0], threads=threads), alone[0])
            assert_array_equal(product(w[:13], x, threads=threads), alone.diagonal())
            assert_array_equal(product(w[None], x[:, None], threads=threads), alone)
            assert_array_equal(product(w[:, None], x[None, :5], threads=threads), alone[:5].T)


@pytest.mark.parametrize("loops", [(af.Axis,), (af.Axis, af.Inside), (af.Outside, af.Axis)])
def test_each_row_of_a_group_meets_its_own_weights(loops):
    @af.op(["f32"])
    def weighted(x, w: af.Tensor[loops]):
        return af.sum(x * w)

    for outside, inside in [(3, 2), (1, 9), (9, 1), (8, 8)]:
        own = (outside if af.Outside in loops else 1, 200, inside if af.Inside in loops else 1)
        x, w = normal(outside, 200, inside), normal(*own, seed=1)
        as_rows = [each.swapaxes(1, 2).copy().swapaxes(1, 2) for each in (x, w)]
        for given in ((x, w), as_rows):
            assert_allclose(weighted(*given, axis=1), (x.astype(float) * w).sum(1), atol=1e-4)


def _vector_first(w, x):
    return af.sum(x * w)


def test_several_vectors_meet_a_matrix_whichever_factor_is_written_first():
    op = af.op(["f32"])(_vector_first)
    w, x = normal(1, 37, 50), normal(9, 1, 50, seed=1)
    assert_allclose(op(w, x), (w.astype("f8") * x).sum(-1), atol=1e-5)


def test_a_long_row_is_summed_in_quarters_with_the_bits_that_it_has_among_others():
    x = normal(5, 40_003)
    assert_allclose(af.ops.sum(x), x.sum(-1, dtype="f8"), atol=1e-3)
    assert_array_equal(af.ops.sum(x), [af.ops.sum(row) for row in x])


def test_a_selection_that_skips_steps_misses_no_late_change():
    x = np.tile(normal(9001), (6, 1))
    x[0].sort()
    x[1] = -np.inf
    x[2, [3000, 7001]] = 9
    x[3, [5003, 5011]] = np.nan
    x[4, [2, 8000]] = np.nan, 99
    assert_array_equal(af.ops.argmax(x), x.argmax(-1))


def test_columns_of_products_keep_the_bound_where_every_merge_rounds_down():
    x = np.full((1024, 80), 0.999 * 2.0**-31, "f4")
    x[:128] = 0.999 * 2.0 ** -(24 + np.arange(80) % 8)
    x[0] = 1
    dot = af.op(["f32"])(_vector_first)
    assert_allclose(dot(x, np.ones_like(x), axis=0), x.sum(0, dtype="f8"), rtol=2e-6)
