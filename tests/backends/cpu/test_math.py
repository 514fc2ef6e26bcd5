"""The vector functions, beside the C library's in extended precision."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import axisfold as af
from axisfold.backends.cpu.jit import runnable_targets

FORMULAS = [
    np.exp,
    lambda x: np.exp(-abs(x)),
    np.log,
    np.log1p,
    np.tanh,
    np.sqrt,
    lambda x: 1 / np.sqrt(x),
    lambda x: abs(x) ** 2.5,
]


def functions(x):
    plain = [af.log(x), af.log1p(x), af.tanh(x), af.sqrt(x), af.rsqrt(x), abs(x) ** 2.5]
    return af.exp(x), af.exp(-abs(x)), *plain


def inputs(dtype):
    random, width = np.random.default_rng(0), np.finfo(dtype)
    any_bits = random.integers(256, size=400_000, dtype="u1").view(dtype)
    limit = np.log(width.max)
    spans = [(-1, 1), (0.5, 2), (-20, 20), (-limit - 20, limit + 1), (limit - 0.1, limit + 0.1)]
    special = [0, -0.0, 1, -1, np.inf, -np.inf, np.nan, width.max, width.smallest_subnormal]
    spread = [random.uniform(*span, 30_000) for span in spans]
    return np.concatenate([any_bits, np.concatenate([*spread, special]).astype(dtype)])


@pytest.mark.parametrize("target", ["avx512", "avx2", "neon", "generic", "scalar"])
@np.errstate(all="ignore")
def test_within_4_ulp_with_ieee_special_values(target, monkeypatch):
    if target not in runnable_targets():
        pytest.skip(f"this processor has no {target}")
    op = af.op(["f32", "f64"])(functions)
    monkeypatch.setenv("AXISFOLD_TARGET", target)
    for dtype in (np.float32, np.float64):
        x = inputs(dtype)
        for got, formula in zip(op(x), FORMULAS, strict=True):
            exact = formula(x.astype(np.longdouble))
            want = exact.astype(dtype)
            special = ~np.isfinite(want) | (exact == 0)
            assert_array_equal(got[special], want[special])
            assert_array_equal(np.signbit(got[exact == 0]), np.signbit(want[exact == 0]))
            flushed = (got == 0) & (abs(want) < np.finfo(dtype).tiny)
            ulps = abs(got - exact) / np.spacing(abs(want))
            assert ulps[~special & ~flushed].max() <= 4
