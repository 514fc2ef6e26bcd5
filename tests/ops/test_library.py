"""Every built-in op, through the verifier and beside NumPy and SciPy in float64."""

import itertools

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import axisfold as af
from axisfold.backends.cpu.jit import default_target, runnable_targets
from axisfold.backends.metal.library import Metal
from axisfold.backends.metal.strict import check_strictly
from axisfold.verification.cases import Case
from rotation import current_seed, one_of, share_of
from support import clang, failures, run, tool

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


def on_the_best_target(programs):
    first, *others = programs
    return [([first, other], default_target()) for other in others] or [([first], default_target())]


def elsewhere(programs):
    others = [target for target in runnable_targets() if target != default_target()]
    metal = [([program], "metal-emulator") for program in programs if Metal().supports(program)]
    return metal + [([p], subject) for p in programs for subject in [*others, "cuda-emulator"]]


PLACES = [on_the_best_target, elsewhere]
SHARES = 7  # of the verifier's cases


def cases_of(name, seed):
    """Some dtypes, a backend, and which share of the cases."""
    place, seed = one_of(PLACES, name, seed), seed // len(PLACES)
    combinations = place(getattr(af.ops, name).select())
    choices = [(*each, share) for share in range(SHARES) for each in combinations]
    return one_of(choices, name, seed)


@pytest.mark.parametrize("name", NAMES)
def test_this_commits_share(name):
    """`axisfold check axisfold.ops` runs every combination."""
    seed = current_seed()
    print(f"To run this share again, set AXISFOLD_TEST_SEED={seed}")
    programs, subject, share = cases_of(name, seed)
    assert list(failures(programs, subject, every=SHARES, first=share)) == []


@pytest.mark.parametrize("name", ["max", "softmax_qu8"])
def test_the_shares_come_to_every_dtype_backend_and_case(name):
    seen = set()
    for seed in range(800):
        programs, subject, share = cases_of(name, seed)
        seen |= {(p.dtype.name, subject, at % SHARES) for at, p in enumerate(programs, share)}
    subjects = [*runnable_targets(), "metal-emulator", "cuda-emulator"]
    every = set(itertools.product(getattr(af.ops, name).dtypes, subjects, range(SHARES)))
    assert seen == {each for each in every if each[:2] != ("f64", "metal-emulator")}


def test_the_seed_follows_the_commit_unless_it_is_pinned(tmp_path, monkeypatch):
    monkeypatch.delenv("AXISFOLD_TEST_SEED", raising=False)
    git = [tool("git"), "-C", tmp_path, "-c", "user.name=a", "-c", "user.email=a@example.com"]
    run(*git, "init")
    seeds = []
    for message in ("one", "two"):
        run(*git, "commit", "--allow-empty", "--no-gpg-sign", "-m", message)
        seeds += [current_seed(tmp_path), current_seed(tmp_path)]
    assert seeds[0] == seeds[1] != seeds[2] == seeds[3]
    monkeypatch.setenv("AXISFOLD_TEST_SEED", str(seeds[0]))
    assert current_seed(tmp_path) == seeds[0]


@pytest.mark.parametrize("name", share_of(NAMES, 4))
def test_the_metal_text_passes_the_strict_check(name, monkeypatch):
    monkeypatch.setenv("CLANG", clang())
    check_strictly(getattr(af.ops, name).source("metal"))


WITH_TESTS_OF_THEIR_OWN = ("softmax_qu8", "top_k", "quantile", "moving_mean")


@pytest.mark.parametrize("name", [name for name in NAMES if name not in WITH_TESTS_OF_THEIR_OWN])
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
