"""The vector functions, beside the C library's in extended precision."""

import math

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import special

import axisfold as af
from axisfold.backends.cpu.jit import runnable_targets
from axisfold.backends.cuda.emulator import CudaEmulator

EXACT = {  # each function, and its formula
    af.exp: np.exp,
    (lambda x: af.exp(-abs(x))): lambda x: np.exp(-abs(x)),
    af.rsqrt: lambda x: 1 / np.sqrt(x),
    (lambda x: abs(x) ** 2.5): lambda x: abs(x) ** 2.5,
    af.sigmoid: special.expit,
    **{getattr(af, f): np.vectorize(getattr(math, f), [float]) for f in ("erf", "erfc")},
    **{
        getattr(af, name): getattr(np, name)
        for name in [
            "exp2",
            "expm1",
            "log",
            "log2",
            "log1p",
            "tanh",
            "sqrt",
            "sin",
            "cos",
            "ceil",
            "trunc",
        ]
    },
}


def functions(x):
    return [function(x) for function in EXACT]


def inputs(dtype):
    random, width = np.random.default_rng(0), np.finfo(dtype)
    any_bits = random.integers(256, size=400_000, dtype="u1").view(dtype)
    limit = np.log(width.max)
    spans = [(-(2**20), 2**20), (-10, 10), (-160, 130), (9, 10.5), (-1080, -1000)]
    spans += [(-1, 1), (0.5, 2), (-20, 20), (-limit - 40, limit + 1), (limit - 0.1, limit + 0.1)]
    edges = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, width.max, width.smallest_subnormal]
    spread = [random.uniform(*span, 30_000) for span in spans]
    return np.concatenate([any_bits, np.concatenate([*spread, edges]).astype(dtype)])


@np.errstate(all="ignore")
def check(dtypes, backend="c", every=1, extra=()):
    op = af.op(dtypes)(functions)
    for dtype in dtypes:
        x = inputs(dtype)
        x = np.concatenate([x[::every], np.asarray(extra, dtype), x[-9:]])  # the edges come last
        for got, (function, formula) in zip(op(x, backend=backend), EXACT.items(), strict=True):
            exact = formula(x.astype(np.longdouble))
            want = exact.astype(dtype)
            is_special = ~np.isfinite(want) | (exact == 0)
            assert_array_equal(got[is_special], want[is_special])
            assert_array_equal(np.signbit(got[exact == 0]), np.signbit(want[exact == 0]))
            ulps = abs(got - exact) / np.spacing(abs(want))
            assert ulps[~is_special].max() <= 4, function


@pytest.mark.parametrize("target", ["avx512", "avx2", "neon", "vector128", "generic", "scalar"])
def test_within_4_ulp_with_ieee_special_values(target, monkeypatch):
    if target not in runnable_targets():
        pytest.skip(f"this processor has no {target}")
    monkeypatch.setenv("AXISFOLD_TARGET", target)
    check([np.float32, np.float64], every=1 if target == runnable_targets()[0] else 4)


# Where the functions that Metal lacks change their form.
SEAMS = [2.0**-24, 0.5 * math.log(2), 1, 2, 4, 9.25, 20]


@pytest.mark.parametrize(
    ("emulator", "dtype"),
    [(af.MetalEmulator, np.float32), (CudaEmulator, np.float32), (CudaEmulator, np.float64)],
)
def test_the_gpus_have_them_too(emulator, dtype):
    """The emulators lend the C library's exp and log, so this tests the text around those."""
    near_seams = np.outer([*SEAMS, *np.negative(SEAMS)], 1 + np.linspace(-0.05, 0.05, 101))
    small = np.outer([1, -1], np.geomspace(np.finfo(dtype).tiny, 1, 1000))
    extra = np.concatenate([near_seams.ravel(), small.ravel()]).astype(dtype)
    launched = []
    check([dtype], emulator(order="forward", traffic=launched), every=32, extra=extra)
    assert sum(each.bytes_read[0] for each in launched) > extra.nbytes
