"""Calls whose first argument is broadcast, beside NumPy."""

import pickle
import random
from typing import Annotated

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import axisfold as af
from axisfold import Axis, Inside, Outside, Tensor
from support import normal


@af.op()
def mixed(x, y, scale: Tensor[Outside, Axis] = 1, shift: Tensor[Outside, Inside] = 0):
    z = x * y * scale + shift
    return z, af.sum(z)


@af.op(["f32", "f16"])
def dot(w, x):
    return af.sum(w * x)


def quickly(op, *args, axis=-1, out=None):
    return op.quick["c"].call(args, {}, axis, False, out, None)


def test_the_shape_is_that_of_all_the_tensors(backend):
    w, x = normal(5, 40), normal(3, 40, seed=1)
    for first in [w[None], w, w]:
        assert_allclose(dot(first, x[:, None], backend=backend), x @ w.T, atol=1e-5)
    out = np.empty((3, 5), "f4")
    dot(w, x[:, None], axis=2, out=out, backend=backend)
    assert_allclose(out, x @ w.T, atol=1e-5)
    assert_allclose(dot(w[:, :1], x[0], backend=backend), w[:, 0] * x[0].sum(), atol=1e-5)
    assert dot(w[:1], x[:0], backend=backend).shape == (0,)


def test_the_native_caller_reads_every_shape_as_python_does():
    draw, stretched = random.Random(0), 0
    mixed(normal(2), normal(2))
    for _ in range(1500):
        shapes = [draw.choices([1, 1, 2, 2, 2, 3], k=draw.randint(0, 3)) for _ in range(4)]
        shapes[1] = shapes[1] or [1]  # Python takes the calls that have no dimensions
        args, axis = [normal(*s or [1]).reshape(s) for s in shapes], draw.choice([0, 1, -1, None])
        got = quickly(mixed, *args, axis=axis)
        try:
            want = mixed(*args, axis=axis, backend="numpy")
        except af.ArgumentError:
            assert got is None
            continue
        stretched += want[0].shape != args[0].shape
        for ours, theirs in zip(got, want, strict=True):
            assert_allclose(ours, theirs, atol=1e-5, strict=True)
    assert stretched > 50


def test_a_reading_that_fits_comes_before_one_that_broadcasts_the_first():
    x, scale = np.ones((1, 5, 3), "f4"), normal(5, 1)
    assert_array_equal(mixed(x, x, scale, axis=1)[0], x * scale)
    assert_array_equal(mixed(x, x, scale[:4], axis=1)[0], x * scale[:4, None])


def test_results_are_in_c_order_unless_the_first_is_transposed():
    x, y = normal(4, 1, 6), normal(5, 1)
    for backend in ["numpy", "c", "c"]:
        assert all(each.flags.c_contiguous for each in mixed(x, y, backend=backend))
        assert mixed(x.T, y, backend=backend)[0].flags.f_contiguous


def test_out_may_overlap_a_broadcast_first_argument():
    for _ in range(2):
        z, y = normal(3, 40), normal(3, 40, seed=1)
        want = z[0] * y
        mixed(z[:1], y, out=(z, None))
        assert_array_equal(z, want)


def test_explain_shows_the_whole_shape_and_no_copy():
    text = dot.explain(normal(5, 40), normal(3, 1, 40))
    assert "15x40x1" in text and "copied   nothing" in text


def test_the_first_gradient_is_summed_where_it_was_broadcast():
    w, x, dy = normal(5, 8), normal(3, 1, 8, seed=1), normal(3, 5, seed=2)
    gradient = pickle.loads(pickle.dumps(af.grad(dot)))
    for _ in range(2):  # the kernel alone has a native caller by then
        gradient(w, w, dy[0])
    assert_allclose(gradient(w, x, dy), dy.T @ x[:, 0], atol=1e-5, strict=True)
    dw, dx = af.grad(dot, ["w", "x"])(w[None], x, dy, backend="numpy")
    assert_allclose(dw, (dy.T @ x[:, 0])[None], atol=1e-5, strict=True)
    assert_allclose(dx, (dy @ w)[:, None], atol=1e-5, strict=True)
    halves = np.float16([1]), np.float16([[60000], [-60000]]), np.float16([2, 2])
    assert gradient(*halves, backend="numpy") == [0]


def test_a_shared_gradient_counts_lines_that_only_another_tensor_has():
    def shifted(x, y, bias: Tensor[Axis]):
        return x * y + bias

    gradient = af.grad(af.op()(shifted), "bias")
    found = gradient(normal(4), normal(3, 4), normal(4), np.float32(1), backend="numpy")
    assert found.tolist() == [3] * 4


@af.op(["i8"], inside=32)
def scaled(w, d: Annotated[Tensor[Outside, Axis], "f16"], e: Annotated[Tensor[Axis], "f32"]):
    return af.sum(af.cast(w, "f32") * af.cast(d, "f32") * e)


def test_fields_of_a_mapped_file_are_used_in_place(tmp_path, monkeypatch):
    stored = np.zeros((3, 4), [("d", "f2"), ("q", "i1", 32)])
    stored["d"], stored["q"] = normal(3, 4), normal(3, 4, 32) * 20
    stored.tofile(tmp_path / "weights")
    blocks, e = np.memmap(tmp_path / "weights", stored.dtype, "r", shape=(3, 4)), normal(4)
    want = (stored["q"] * (stored["d"] * e)[..., None]).sum(1)
    assert "copied   nothing" in scaled.explain(blocks["q"], blocks["d"], e, axis=1)
    assert_allclose(scaled(blocks["q"], blocks["d"], e, axis=1), want, atol=1e-4)
    odd = np.zeros(4, [("e", "f4"), ("pad", "u1")])
    odd["e"] = e
    assert_allclose(quickly(scaled, blocks["q"], blocks["d"], odd["e"], axis=1), want, atol=1e-4)
    monkeypatch.setattr("axisfold.calling.quick.as_array", None)  # so Python can adapt nothing
    assert_allclose(quickly(scaled, blocks["q"], blocks["d"], e, axis=1), want, atol=1e-4)


@pytest.mark.parametrize(
    ("shape", "axis", "advice"),
    [
        ((3, 4, 32), -1, r"For the shape \(3, 4, 32\), pass axis=1$"),
        ((3, 128), 1, r"w.reshape\(\*w.shape\[:-1\], -1, 32\), and pass axis=-2$"),
        ((3, 100), -1, "A row of 100 is not a multiple of 32"),
        ((3, 4, 64), 1, r"this call's is 64 \(.*\)$"),
    ],
)
def test_a_wrong_inside_gets_advice_before_any_other_shape(shape, axis, advice):
    with pytest.raises(af.ArgumentError, match=advice):
        scaled(np.ones(shape, "i1"), np.ones((3, 4)), np.ones(4), axis=axis)
