"""The verifier catches planted faults, and does not cry wolf."""

import re

import numpy as np
import pytest

import axisfold as af
from axisfold.backends.cpu import jit
from axisfold.backends.metal.library import Metal
from axisfold.verification import subjects
from axisfold.verification.bounds import Liberties
from axisfold.verification.cases import cases_for
from axisfold.verification.expectation import Expectation
from axisfold.verification.verify import check_program
from rotation import current_seed
from support import failures


def plant(monkeypatch, old, new):
    """Edits the C of whatever op is compiled next."""
    op_files = jit.op_files

    def edited(*arguments, **options):
        files = op_files(*arguments, **options)
        assert any(old in text for text in files.values())
        return {name: text.replace(old, new) for name, text in files.items()}

    monkeypatch.setattr(jit, "op_files", edited)


def op_named(name, body):
    """A name of its own keeps a faulty kernel apart in the cache."""
    body.__name__ = name
    return af.op()(body)


@pytest.mark.parametrize(
    ("name", "old", "new", "complaint"),
    [
        (
            "dropped_tail",
            "for (; i < count; i +=",
            "for (; i + 1 < count; i +=",
            "as declared gives",
        ),
        ("wrong_identity", "splat_f32(-INFINITY)", "splat_f32(0)", "as declared gives"),
        ("over_read", "load_f32(x_ + i, n)", "load_f32(x_ + i, LANES)", "guard page"),
        ("lost_nan", "without_nan(a.no_nan_, x_, pair)", "a.no_nan_", "as declared gives nan"),
    ],
)
def test_a_planted_fault_is_caught_shrunk_and_reproduced(name, old, new, complaint, monkeypatch):
    plant(monkeypatch, old, new)
    # Only a heavy fold ends its rows with a partial load.
    op = op_named(name, lambda x: af.max(af.tanh(x) if name == "over_read" else x))
    with pytest.raises(af.VerificationError, match=complaint) as caught:
        af.verify(op, backends=[jit.default_target()])
    report, command = str(caught.value).split("\nReproduce: ")
    assert np.prod(eval(re.search(r"shape (\(.*?\))", report)[1])) <= 70
    with pytest.raises(af.VerificationError) as again:
        eval(command, {"af": af, name: op})
    assert str(again.value) == str(caught.value)


def test_a_small_error_is_caught(monkeypatch):
    plant(monkeypatch, "splat_f32(3.0f)", "splat_f32(3.0001f)")
    with pytest.raises(af.VerificationError, match="as declared gives"):
        af.verify(op_named("slightly_off", lambda x: af.sum(x) * 3), backends=["scalar"])


def test_a_barrier_removed_from_the_metal_is_caught(monkeypatch):
    source = Metal.listing
    barrier = "    AF_BARRIER;"
    monkeypatch.setattr(Metal, "listing", lambda *given: source(*given).replace(barrier, "", 1))
    with pytest.raises(af.VerificationError, match="missing barrier"):
        af.verify(op_named("racy", lambda x: af.sum(x)), backends=["metal-emulator"])


def ill_conditioned(x):
    naive_variance = af.mean(x * x) - af.mean(x) ** 2
    return naive_variance, 1 / af.sum(x - af.mean(x)), af.floor(x / af.sum(x) * 10), af.prod(x) > 1


def test_an_ill_conditioned_op_passes_with_a_warning():
    noisy = af.op()(lambda x: 1 / af.sum(x - af.mean(x)))
    with pytest.warns(UserWarning, match=r"rounding alone decides \d+% of the elements"):
        af.verify(noisy, backends=[jit.default_target()])
    for subject in (jit.default_target(), "metal-emulator"):
        assert (
            list(failures(af.op()(ill_conditioned).select(), subject, 5, first=current_seed()))
            == []
        )


def test_a_reference_that_passes_over_most_cases_fails():
    def broken_sum(x, axis):
        if x.shape[axis] > 1:
            raise ValueError("not written yet")
        return x.sum(axis)

    with pytest.raises(af.VerificationError, match=r"raises on \d+ of \d+ cases.*not written"):
        af.verify(af.ops.max, broken_sum, dtypes=["f32"], backends=["scalar"])


def kind(identity, combine):
    return af.reduce_kind(identity=identity)(combine)


@pytest.mark.parametrize(
    "body",
    [
        lambda x: kind(-1, lambda a, b: af.where(a >= 0, a, b))(
            af.where(af.isnan(x), af.index(), -1)
        ),
        lambda x: kind(0, lambda a, b: af.minimum(a + b, 100))(x),
        lambda x: kind(af.lowest, lambda a, b: af.where(a > b, a, b))(x),
        lambda x: kind(-1e9, af.maximum)(x),
        lambda x: kind(0, lambda a, b: af.where(af.isnan(a), b, a + b))(x),
    ],
)
def test_a_law_that_only_hard_values_break(body):
    with pytest.raises(af.VerificationError, match=r"laws: .* breaks the .* law"):
        af.verify(af.op()(body), backends=["scalar"])


@pytest.mark.parametrize("op", [af.ops.any, af.ops.all, af.ops.spatial_product], ids=repr)
def test_only_a_gpu_may_flush_subnormal_inputs(op):
    (program,) = op.select(["f32"])
    run = subjects.prepare([program], "scalar")[program]

    def flushing(call):
        call.inputs = [np.where(abs(a) < 2.0**-126, a * 0, a) for a in call.inputs]
        run(call)

    cases = [case for case in cases_for(program) if case.values == "special"]
    with np.errstate(invalid="ignore"):
        gpu, cpu = check_program(
            program, {"metal-emulator": flushing, "scalar": flushing}, None, cases, {}
        )
    assert not gpu.failure
    assert cpu.failure


def test_a_product_may_overflow_before_it_meets_its_zero():
    af.verify(af.ops.prod, dtypes=["f32"], backends=["c"], case="3x129x17,1,lone,in-place")


def test_the_reference_is_compared_too():
    op = af.op()(lambda x, offset=2.0: af.max(x) + offset)

    def reference(x, axis, offset):
        return x.max(axis, initial=-np.inf) + offset

    af.verify(op, reference, backends=["scalar"])
    with pytest.raises(af.VerificationError, match="reference: it gives out"):
        af.verify(op, lambda x, axis, offset: reference(x, axis, offset + 1), backends=["scalar"])


def test_checking_nothing_is_a_failure():
    @af.op()
    def choosy(x, key: int):
        af.require(key == 12345, "wrong key")
        return x

    with pytest.raises(af.VerificationError, match="nothing was checked"):
        af.verify(choosy, backends=["scalar"])
    af.verify(choosy, backends=["scalar"], scalars={"key": 12345})


def test_by_default_every_backend_that_runs_is_checked():
    assert {jit.default_target(), "scalar", "metal-emulator"} <= {*subjects.chosen_subjects(None)}


def test_a_nan_that_one_ulp_of_a_function_decides_has_a_witness():
    @af.op(["f32"])
    def root_of_rounding(x):
        t = af.tanh(x)
        return af.sqrt(t * 3 / 3 - t)

    t = np.nextafter(np.float32(np.tanh(-3.5648286)), np.float32(-1))
    assert t * np.float32(3) / np.float32(3) < t
    x, nan = (np.full((1, 1, 1), value, np.float32) for value in (-3.5648286, np.nan))
    expectation = Expectation(root_of_rounding.select()[0], x.shape, {"x": x})
    assert not expectation.wrong(0, nan, Liberties()).any()


def test_an_op_that_folds_over_inside_passes_and_is_held_to_its_reference():
    @af.op(["f32"], inside=(2, 5), full_range=True)
    def means(x):
        return af.mean(x, over=af.Inside), af.max(x)

    def reference(x, axis, scale=1):
        return x.mean(2) * scale, x.max(axis)

    af.verify(means, reference, backends=["scalar"])
    with pytest.raises(af.VerificationError, match=r"shape \(1, 1, 2\)"):
        af.verify(means, lambda x, axis: reference(x, axis, 1.0001), backends=["scalar"])
