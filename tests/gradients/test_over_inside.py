"""Gradients of ops that fold over inside, beside formulas and finite differences."""

from typing import Annotated

import numpy as np
import pytest
from numpy.testing import assert_allclose

import axisfold as af
from axisfold import Axis, Inside, Outside, Tensor
from random_gradients import agrees, moments
from random_programs import top2
from support import normal

ON_BLOCKS = {"axis": 0, "backend": "numpy"}


def over_inside(fold, inside, dtype="f32"):
    return af.op([dtype], inside=inside)(lambda x: fold(x, over=Inside))


def test_random_ops_agree_with_finite_differences():
    verdicts = [agrees(seed, "numpy", folds_inside=True) for seed in range(40)]
    assert all(verdict for verdict in verdicts if verdict is not None)
    assert verdicts.count(None) < 10


@pytest.mark.parametrize("meets_inside", [False, True])
@pytest.mark.parametrize(
    "loops",
    [(Outside, Axis), (Axis, Inside), (Outside, Inside), (Axis,), (Inside,), (Outside,)],
)
def test_each_sort_of_argument(loops, meets_inside):
    def shifted(x, y: Tensor[loops]):
        return af.sum(x * y, over=Inside) if meets_inside else af.sum(x, over=Inside) + y

    op, x = af.op(inside=4)(shifted), normal(2, 3, 4)
    lacking = tuple(d for d, loop in enumerate([Outside, Axis, Inside]) if loop not in loops)
    y = x.sum(lacking)
    dout = np.ones_like(op(x, y, axis=1, keepdims=True, backend="numpy")) * normal(2, 3, 1, seed=1)
    want = (dout * x if meets_inside else dout).sum(lacking)
    dx, dy = af.grad(op, ["x", "y"])(x, y, dout, axis=1, backend="numpy")
    assert dx.shape == x.shape
    assert_allclose(dy, want, atol=1e-5, strict=True)
    assert_allclose(af.grad(op, "y")(x, y, dout, axis=1, backend="numpy"), dy, strict=True)


def test_the_scales_of_a_quantised_product():
    Scale = Annotated[Tensor[Outside, Axis], "f16"]

    @af.op(["i8"], inside=32)
    def product(w, d: Scale, x: Annotated[Tensor[Axis, Inside], "f32"]):
        return af.sum(af.sum(af.cast(w, "f32") * x, over=Inside) * af.cast(d, "f32"))

    w, d = (normal(3, 5, 32) * 20).astype("i1"), normal(3, 5, dtype="f2")
    x, dout = normal(5, 32, seed=1), normal(3, seed=2)
    dd, dx = af.grad(product, ["d", "x"])(w, d, x, dout, axis=1, backend="numpy")
    assert_allclose(dd, np.einsum("rbi,bi,r->rb", w, x, dout).astype("f2"), rtol=2e-3, strict=True)
    assert_allclose(dx, np.einsum("rbi,rb,r->bi", w, d, dout), atol=1e-4)


def test_ties_share_evenly():
    x = np.float32([[3, 1, 3, 3], [5, 2, 2, 0]])
    second = over_inside(lambda x, over: top2(x, af.lowest, over=over)[1], 4)
    assert af.grad(over_inside(af.max, 4))(x, 6, **ON_BLOCKS).tolist() == [
        [2, 0, 2, 2],
        [6, 0, 0, 0],
    ]
    assert af.grad(second)(x, 6, **ON_BLOCKS).tolist() == [[2, 0, 2, 2], [0, 3, 3, 0]]


def test_a_product_with_zeros_infinities_or_a_whole_that_does_not_fit():
    x = [[2, 3, 4], [2, 0, 4], [0, 3, 0], [0, 0, 0], [np.inf, 2, -1], [1e-30, 1e-30, 1e5]]
    x = np.float32([*x, [1e30, 1e30, 1e-10]])
    with np.errstate(over="ignore"):
        want = x[:, [1, 0, 0]] * x[:, [2, 2, 1]]
    assert_allclose(af.grad(over_inside(af.prod, 3))(x, 1, **ON_BLOCKS), want, rtol=1e-6)


def test_second_derivatives():
    x, move = np.float32([[2, 3, 4], [2, 0, 4], [0, 3, 0], [0, 0, 0]]), normal(4, 3)
    a, b = [1, 0, 0], [2, 2, 1]
    found = af.grad(af.grad(over_inside(af.prod, 3)))(x, 1, move, **ON_BLOCKS)
    assert_allclose(found, x[:, a] * move[:, b] + x[:, b] * move[:, a], atol=1e-5)
    squares = over_inside(lambda x, over: moments(1, x, 0, over=over)[2], 3)
    found = af.grad(af.grad(squares))(x, 1, move, **ON_BLOCKS)
    assert_allclose(found, 2 * (move - move.mean(1, keepdims=True)), atol=1e-5)


def test_a_custom_kind_has_a_limit():
    def squares(x, over):
        return moments(1, x, 0, over=over)[2]

    x = normal(2, 64)
    found = af.grad(over_inside(squares, 64))(x, 1, **ON_BLOCKS)
    assert_allclose(found, 2 * (x - x.mean(1, keepdims=True)), atol=1e-5)
    with pytest.raises(
        af.DefinitionError, match="moments has a gradient over an inside of at most"
    ):
        af.grad(over_inside(squares, 65))
