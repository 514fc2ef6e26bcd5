"""Ops that are declared for some sizes of inside alone."""

import pickle

import numpy as np
import pytest

import axisfold as af
from axisfold.verification.cases import cases_for
from axisfold.verification.values import KINDS
from support import BACKENDS, axisfold, failures, normal, write

REFUSAL = "an inside of 4 or 32, but this call's is"


@af.op(inside=(32, 4), packed=True)
def centred(x, gain: af.Tensor[af.Axis]):
    return (x - af.mean(x)) * gain


@af.op(inside=1, packed=True)
def rows(x):
    return x - af.max(x)


def expected(x, gain):
    return (x - x.mean(1, keepdims=True)) * gain[:, None]


@pytest.mark.parametrize("backend", BACKENDS)
def test_another_size_is_refused_before_and_after_a_call_that_works(backend):
    gain = normal(5)
    for _ in range(3):  # later calls go through the native caller
        for shape in [(2, 5, 3), (2, 5), (0, 5, 3), (2, 5, 0), (2, 5, 4, 4)]:
            out = np.full(shape, 7, "f4")
            with pytest.raises(af.ArgumentError, match=f"{REFUSAL} {np.prod(shape[2:]):.0f} "):
                centred(normal(*shape), gain, axis=1, backend=backend, out=out)
            assert (out == 7).all()
        x = normal(2, 5, 4, 8)
        found = centred(x, gain, axis=1, backend=backend).reshape(2, 5, 32)
        np.testing.assert_allclose(found, expected(x.reshape(2, 5, 32), gain), atol=1e-5)
    with pytest.raises(af.ArgumentError, match=f"{REFUSAL} 3 "):
        centred(af.pack(normal(2, 5, 3)), gain, axis=1, backend=backend)
    x = normal(2, 5, 4)
    found = centred(af.pack(x), gain, axis=1, backend=backend).unpack()
    np.testing.assert_allclose(found, expected(x, gain), atol=1e-5)


def test_an_op_for_rows_takes_any_view_of_rows():
    for x in [normal(300, 70).T, normal(9, 3), normal(40, 50)[::-1, ::2], normal(3, 5, 7).T]:
        np.testing.assert_array_equal(rows(x), x - x.max(-1, keepdims=True))


def test_gradients_and_pickles_keep_the_sizes():
    x, dy, gain = normal(3, 5, 4), normal(3, 5, 4, seed=1), normal(5)
    dgain = af.grad(centred, "gain")(x, gain, dy, axis=1)
    np.testing.assert_allclose(dgain, (expected(x, np.ones(5)) * dy).sum((0, 2)), atol=1e-5)
    wrong = normal(3, 5, 2)
    for gradient in [af.grad(centred), af.grad(centred, "gain")]:
        with pytest.raises(af.ArgumentError, match=f"{REFUSAL} 2 "):
            pickle.loads(pickle.dumps(gradient))(wrong, gain, wrong, axis=1, backend="numpy")


def test_a_wider_form_keeps_the_sizes():
    half = af.op(["f16"], inside=(4, 32))(centred.__wrapped__)
    with pytest.raises(af.ArgumentError, match=REFUSAL):
        half(normal(2, 5, 3, dtype="f2"), normal(5), axis=1, backend="numpy")


@pytest.mark.parametrize("inside", [0, 513, -1, 2.0, True, "4", (), (4, None)])
def test_a_bad_size(inside):
    with pytest.raises(af.DefinitionError, match="inside must be a whole number from 1 to 512"):
        af.op(inside=inside)


@pytest.mark.parametrize("sizes", [(1,), (4, 32), (512,)])
def test_the_verifier_has_varied_cases_of_those_sizes_alone(sizes):
    (program,) = af.op(inside=sizes, packed=True)(rows.__wrapped__).select()
    cases = cases_for(program)
    loops = [case.geometry.three_loops() for case in cases]
    assert {inside for *_, inside in loops} == set(sizes)
    assert len({axis for _, axis, _ in loops}) > 15
    assert 500 < max(axis for _, axis, _ in loops) < 300_000 / sizes[0]
    assert {case.values for case in cases} == set(KINDS)
    assert {"dense", "strided", "in-place", "batch", "block16"} <= {case.layout for case in cases}


def test_the_verifier_passes_right_ops_and_shrinks_within_the_sizes():
    assert not [*failures(centred.select(), "scalar", every=5)]
    af.verify(rows, backends=["generic"])
    with pytest.raises(af.VerificationError, match=r"shape \(\d+, \d+, (4|32)\)"):
        af.verify(centred, lambda x, gain, axis: x * gain, backends=["scalar"])
    with pytest.raises(af.ArgumentError, match=f"{REFUSAL} 1 "):
        af.verify(centred, case="3x17x1,1,normal,dense")


def test_commands_that_take_shapes(tmp_path):
    source = write(tmp_path / "mine.py", """
        import axisfold as af

        @af.op(inside=(4, 32))
        def peak(x):
            return af.max(x)
    """)  # fmt: skip
    assert REFUSAL in axisfold("show", source, "peak", "--shape", "2x3x5", status=2)
    assert REFUSAL in axisfold("bench", source, "--shape", "2x3x5", status=2)
    printed = axisfold("bench", source)
    assert "128x768x4" in printed
    assert "16x768x32" in printed
