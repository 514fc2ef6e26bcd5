"""A library for dense rows alone, which has a small driver of its own, called through its C API."""

import ctypes

import numpy as np
import pytest

from support import ENGINES, generate, normal, run, write

OK, INVALID, UNSUPPORTED = range(3)
OPS = """
    import axisfold as af
    from axisfold.ops import argmax, cross_entropy, layer_norm, softmax, sum

    __all__ = ["argmax", "cross_entropy", "layer_norm", "softmax", "sum", "shifted"]

    @af.op()
    def shifted(x, gain: af.Tensor[af.Axis] = 2.0, bias: af.Tensor[af.Outside] = 0.5):
        return (x - af.max(x)) * gain + bias
"""
SHAPES = [(1, 1), (7, 3), (3000, 5), (130, 17), (67, 768), (5, 4097), (3, 100_000), (0, 9)]


def built(folder, ops):
    options = ["--entries", "plain,pool", "--inside", "1", "--single-file", "--languages", "c"]
    source = write(folder / "mine.py", OPS)
    (file,) = generate(source, folder, "--ops", ops, "--dtypes", "f32", *options)
    run(
        "cc", "-O1", *ENGINES, "-shared", "-fPIC", file, "-lm", "-pthread", "-o", folder / "rows.so"
    )
    return ctypes.CDLL(str(folder / "rows.so")), file.read_text()


@pytest.fixture(scope="module")
def rows(tmp_path_factory):
    ops = "argmax,cross_entropy,layer_norm,softmax,sum"
    library, source = built(tmp_path_factory.mktemp("rows"), ops)
    assert "af_run_rows" in source
    assert "af_make_plan" not in source
    return library


@pytest.fixture(scope="module")
def pool(rows):
    rows.af_pool_create.restype = ctypes.c_void_p
    threads = ctypes.c_void_p(rows.af_pool_create(ctypes.c_size_t(3)))
    yield threads
    rows.af_pool_destroy(threads)


def call(library, op, shape, *arguments, inside=1, threads=None):
    pointers = [
        ctypes.c_void_p(each.ctypes.data) if isinstance(each, np.ndarray) else each
        for each in arguments
    ]
    sizes = map(ctypes.c_size_t, (*shape, inside))
    return getattr(library, f"af_{op}_f32")(*sizes, *pointers, threads)


@pytest.mark.parametrize("shape", SHAPES)
def test_against_numpy_with_and_without_threads(shape, rows, pool):
    x, gamma, beta = normal(*shape), normal(shape[1], seed=1), normal(shape[1], seed=2)
    labels = np.random.default_rng(0).integers(shape[1], size=shape[0], dtype="i4")
    wide = x.astype("f8")
    softmax = np.exp(wide) / np.exp(wide).sum(1, keepdims=True)
    deviation = wide - wide.mean(1, keepdims=True)
    normalised = deviation / np.sqrt((deviation**2).mean(1, keepdims=True) + 0.25) * gamma + beta
    for op, arguments, expected, error in [
        ("sum", [], wide.sum(1), 1e-3),
        ("argmax", [], wide.argmax(1), 0),
        ("softmax", [], softmax, 0),
        ("layer_norm", [gamma, beta, ctypes.c_float(0.25)], normalised, 1e-5),
        ("cross_entropy", [labels], -np.log(softmax[np.arange(shape[0]), labels]), 1e-6),
    ]:
        alone, shared = np.full((2, *expected.shape), -7, "i8" if op == "argmax" else "f4")
        assert call(rows, op, shape, x, *arguments, alone) == OK
        assert call(rows, op, shape, x, *arguments, shared, threads=pool) == OK
        np.testing.assert_allclose(alone, expected, 5e-6, error, err_msg=op)
        np.testing.assert_array_equal(shared, alone, err_msg=op)
    assert call(rows, "softmax", shape, x, x, threads=pool) == OK
    np.testing.assert_allclose(x, softmax, 5e-6)


def test_empty_rows(rows):
    out = np.full(3, 7, "f4")
    assert call(rows, "sum", (3, 0), None, out) == OK
    assert out.tolist() == [0, 0, 0]
    assert call(rows, "softmax", (3, 0), None, None) == OK
    assert call(rows, "softmax", (0, 3), None, None) == OK


def test_bad_arguments_write_nothing(rows):
    x, out = normal(2, 3), np.full((2, 3), 7, "f4")
    assert call(rows, "softmax", (2, 3), None, out) == INVALID
    assert call(rows, "softmax", (2, 3), x, None) == INVALID
    assert call(rows, "sum", (2, 0), x, None) == INVALID
    assert call(rows, "argmax", (2, 0), x, out) == INVALID
    assert call(rows, "layer_norm", (2, 3), x, None, x, ctypes.c_float(0), out) == INVALID
    assert call(rows, "softmax", (1 << 40, 1 << 40), x, out) == INVALID
    assert call(rows, "softmax", (1, 3), x, out, inside=2) == UNSUPPORTED
    assert (out == 7).all()


def test_tensors_that_are_left_out(tmp_path):
    library, _ = built(tmp_path, "shifted")
    for shape in [(7, 3), (40, 100), (2, 100_000)]:
        x, gain, bias, out = normal(*shape), normal(shape[1]), normal(shape[0], 1), normal(*shape)
        for given in [(gain, bias), (None, bias), (gain, None), (None, None)]:
            assert call(library, "shifted", shape, x, *given, out) == OK
            a, b = (
                own if each is None else each for each, own in zip(given, (2, 0.5), strict=True)
            )
            np.testing.assert_allclose(out, (x - x.max(1, keepdims=True)) * a + b, atol=1e-5)
