"""Every built-in op, through the verifier and beside NumPy and SciPy in float64."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import axisfold as af
from axisfold.backends.cpu.jit import default_target, runnable_targets
from axisfold.backends.metal.library import Metal
from axisfold.backends.metal.strict import check_strictly
from axisfold.verification.cases import Case
from support import clang, failures

NAMES = af.ops.__all__


def layer_norm(x, gamma, beta, axis):
    return (x - x.mean(axis, keepdims=True)) / np.sqrt(
        x.var(axis, keepdims=True) + 1e-5
    ) * gamma + beta


def masked_softmax(x, mask, axis):
    with np.errstate(invalid="ignore"):
        return np.nan_to_num(special.softmax(np.where(mask, x, -np.inf), axis))


def cross_entropy(x, label, axis):
    picked = np.take_along_axis(special.log_softmax(x, axis), label % x.shape[axis], axis)
    return np.where((label >= 0) & (label < x.shape[axis]), -picked, np.nan).squeeze(axis)


# The other ops have a namesake in NumPy or SciPy.
FORMULAS = {
    "add_rms_norm": lambda x, r, g, axis: (FORMULAS["rms_norm"](x + r, g, axis), x + r),
    "cummax": np.maximum.accumulate,
    "cummin": np.minimum.accumulate,
    "logcumsumexp": np.logaddexp.accumulate,
    "gelu": lambda x, axis: x * special.ndtr(x),
    "silu": lambda x, axis: x * special.expit(x),
    "cross_entropy": cross_entropy,
    "l1_norm": lambda x, axis: np.linalg.norm(x, 1, axis),
    "l2_norm": lambda x, axis: np.linalg.norm(x, 2, axis),
    "layer_norm": layer_norm,
    "masked_softmax": masked_softmax,
    "rms_norm": lambda x, g, axis: x * g / np.sqrt((x * x).mean(axis, keepdims=True) + 1e-5),
    "spatial_product": lambda x, mask, axis: x * mask,
    "sum_square": lambda x, axis: (x * x).sum(axis),
}


def one_of(choices, name):
    """The ops take turns. `axisfold check axisfold.ops` runs every combination."""
    return choices[NAMES.index(name) % len(choices)]


@pytest.mark.parametrize("name", NAMES)
def test_the_best_target(name):
    first, *others = getattr(af.ops, name).select()
    programs = [first, one_of(others[::-1], name)] if others else [first]
    assert list(failures(programs, default_target(), every=4)) == []


@pytest.mark.parametrize("name", NAMES)
def test_another_target(name):
    others = [target for target in runnable_targets() if target != default_target()]
    program = one_of(getattr(af.ops, name).select(), name)
    assert list(failures([program], one_of(others, name), every=4)) == []


@pytest.mark.parametrize("name", NAMES)
def test_the_gpu_loops(name, monkeypatch):
    op = getattr(af.ops, name)
    program = one_of([each for each in op.select() if Metal().supports(each)], name)
    assert (
        list(failures([program], one_of(["metal-emulator", "cuda-emulator"], name), every=4)) == []
    )
    monkeypatch.setenv("CLANG", clang())
    check_strictly(op.source("metal"))


@pytest.mark.parametrize("name", [name for name in NAMES if name not in ("softmax_qu8", "top_k")])
def test_numpy_and_scipy_agree(name):
    op = getattr(af.ops, name)
    formula = FORMULAS.get(name) or getattr(np, name, None) or getattr(special, name)
    for shape in [(5, 1, 1), (40, 3, 1), (3, 77, 1), (2, 50, 3), (2, 9, 37)]:
        for values in ("normal", "ties"):
            x, *rest = Case(shape, 1, values, "dense").inputs(op.select(["f32"])[0])
            wide = [a.astype(float) if a.dtype == "f4" else a for a in (x, *rest)]
            want = formula(*wide, axis=1)
            assert_allclose(op(x, *rest, axis=1), want, rtol=1e-5, atol=1e-5)
            assert_allclose(op(*wide, axis=1, backend="numpy"), want, rtol=1e-12, atol=1e-12)
