"""Gradients with known values."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import axisfold as af
from axisfold.gradients.slopes import FLAT, SLOPES
from axisfold.language import definitions
from axisfold.language.primitives import PRIMITIVES
from axisfold.lowering.schedule import make_schedule
from rotation import current_seed
from support import failures, generate, normal, peak_memory, write

inf, nan = np.inf, np.nan


@af.op(["f32"])
def slopes_at_corners(x):
    return af.sigmoid(x) + 2 * abs(x) + 4 * af.sign(x) + 8 * af.maximum(x, 0) + af.round(x)


@af.op(["f32"])
def guarded_root(x):
    return af.where(x > 0, af.sqrt(x), 0)


KNOWN = {
    "a masked logit": (af.ops.softmax, [0, -inf, np.log(3)], [1, 9, 3], [-0.375, 0, 0.375]),
    "two zeros": (af.ops.prod, [0, 7, 0], 1, [0, 0, 0]),
    "one zero": (af.ops.prod, [2, 0, 5], 1, [0, 10, 0]),
    "a running product": (af.ops.cumprod, [2, 0, 5], [1, 1, 1], [1, 12, 0]),
    "a constant line": (af.ops.std, [0.1] * 7, 1, [0] * 7),
    "tied maxima": (af.ops.max, [3, 1, 3, 3], 6, [2, 0, 2, 2]),
    "running ties": (af.ops.cummax, [3, 3, 3, 4], [1, 2, 3, 5], [3, 2, 1, 5]),
    "equal logits": (af.ops.logcumsumexp, [0, 0, 0], [0, 0, 3], [1, 1, 1]),
    "a tiny norm": (af.ops.l2_norm, [3e-15, 4e-15], 1, [0.6, 0.8]),
    "a huge norm": (af.ops.l2_norm, [3e30, 4e30], 1, [0.6, 0.8]),
    "corners": (slopes_at_corners, [0], [1], [4.25]),
    "the other arm": (guarded_root, [-1, 0, nan, 4], [1] * 4, [0, 0, 0, 0.25]),
}


@pytest.mark.parametrize("name", KNOWN)
@pytest.mark.parametrize("backend", ["c", "numpy"])
def test_known_values(name, backend):
    op, x, incoming, want = KNOWN[name]
    got = af.grad(op)(np.float32(x), np.float32(incoming), backend=backend)
    assert_allclose(got, want, rtol=1e-6)


@pytest.mark.parametrize(("shape", "k"), [((5, 40, 1), 3), ((2, 9001, 1), 50), ((2, 300, 3), 256)])
def test_top_k_hands_each_gradient_back(shape, k, backend):
    x, incoming, want = normal(*shape), normal(shape[0], k, shape[2]), np.zeros(shape, "f4")
    np.put_along_axis(want, np.argsort(-x, 1, kind="stable")[:, :k], incoming, 1)
    for _ in range(2):
        assert_array_equal(af.grad(af.ops.top_k)(x, incoming, k, axis=1, backend=backend), want)


WEIGHTED_SHAPES = [((4, 9, 70), 2), ((3, 20, 5), 1), ((30,), 0)]


@pytest.mark.parametrize(
    ("shape", "axis", "backend"),
    [
        *((*each, backend) for each in WEIGHTED_SHAPES for backend in ("c", "numpy")),
        (*WEIGHTED_SHAPES[0], "metal-emulator"),
        (*WEIGHTED_SHAPES[1], "cuda-emulator"),
    ],
)
def test_shared_weights_sum_over_the_lines(shape, axis, backend):
    x, incoming, gamma = normal(*shape), normal(*shape, seed=1), normal(shape[axis])
    others = tuple(d for d in range(x.ndim) if d != axis)
    unit = (x - x.mean(axis, keepdims=True)) / np.sqrt(x.var(axis, keepdims=True) + 1e-5)
    pushed = incoming * np.expand_dims(gamma, others)
    centred = (
        pushed - pushed.mean(axis, keepdims=True) - unit * (pushed * unit).mean(axis, keepdims=True)
    )
    wanted = (
        centred / np.sqrt(x.var(axis, keepdims=True) + 1e-5),
        (incoming * unit).sum(others),
        incoming.sum(others),
    )
    gradient = pickle.loads(pickle.dumps(af.grad(af.ops.layer_norm, ["x", "gamma", "beta"])))
    for got, want in zip(
        gradient(x, gamma, gamma, incoming, axis=axis, backend=backend), wanted, strict=True
    ):
        assert_allclose(got, want, atol=2e-5, strict=True)


def test_a_weights_gradient_needs_no_full_temporary():
    x, gradient = normal(512, 1024), af.grad(af.ops.rms_norm, "gamma")
    assert peak_memory(lambda: gradient(x, x[0], x)) < x.nbytes / 20


@pytest.mark.parametrize(
    ("name", "sweeps"),
    {
        "softmax": 3,
        "log_softmax": 3,
        "masked_softmax": 3,
        "cross_entropy": 3,
        "logsumexp": 3,
        "layer_norm": 3,
        "rms_norm": 2,
        "sum": 1,
    }.items(),
)
def test_no_more_sweeps_than_an_expert_takes(name, sweeps):
    (program,) = af.grad(getattr(af.ops, name)).select(["f32"])
    assert sum(not sweep.is_rare for sweep in make_schedule(program).sweeps) == sweeps


def test_every_float_operation_has_a_rule():
    others = {"floordiv", "mod", "and", "or", "xor", "not", "shl", "shr", "lt", "le", "eq", "ne"}
    others.add("popcount")
    ruled = {*SLOPES, *definitions.SLOPES, *FLAT}
    assert {name for name, p in PRIMITIVES.items() if p.meaning} - others <= ruled


@pytest.mark.parametrize(
    ("name", "wrt", "message"),
    [
        ("cross_entropy", "label", "is i32, and only a float"),
        ("argmax", None, "only integers"),
        ("rms_norm", "eps", "tensors, once each: x, gamma"),
        ("rms_norm", 1, "an argument's name"),
    ],
)
def test_what_has_no_gradient_is_refused(name, wrt, message):
    with pytest.raises(af.DefinitionError, match=message):
        af.grad(getattr(af.ops, name), wrt)


def test_a_gradient_verifies_like_any_op():
    af.verify(af.grad(af.ops.top_k), dtypes=["f32"], backends=["scalar"])


@pytest.mark.parametrize(("name", "wrt"), [("rms_norm", ("x", "gamma")), ("cummax", None)])
def test_a_share_of_the_verifiers_cases_passes_on_each_kernel(name, wrt):
    for kernel in af.grad(getattr(af.ops, name), wrt).kernels:
        found = failures(kernel.select(["f32"]), "scalar", every=12, first=current_seed())
        assert list(found) == []


def test_each_kernel_is_generated(tmp_path):
    source = 'import axisfold as af\nback = af.grad(af.ops.rms_norm, ("x", "gamma"))\n'
    options = "--dtypes", "f32", "--ops", "rms_norm_grad_x_gamma"
    generate(write(tmp_path / "back.py", source), tmp_path / "out", *options)
    header = (tmp_path / "out/c/af.h").read_text()
    assert "af_rms_norm_grad_x_gamma_f32(" in header
    assert "af_rms_norm_grad_x_gamma_across_f32(" in header
