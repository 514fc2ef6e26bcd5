"""Light folds of several tensors take several rows at once."""

from typing import Annotated

import numpy as np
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
