"""Derives the coefficients of the functions' polynomials, by the Remez exchange.

python tools/fit_polynomials.py > dsl/axisfold/printing/polynomials.json
"""

import json
from collections.abc import Callable
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np

mp.mp.dps = 50
GRID_POINTS = 2000
EXCHANGES = 8


class Problem(NamedTuple):
    """Approximate `target` by a polynomial. `weight` turns its error into the function's own."""

    target: Callable[[mp.mpf], mp.mpf]
    weight: Callable[[mp.mpf], mp.mpf]
    low: mp.mpf
    high: mp.mpf
    terms: dict[str, int]


HALF_LN2 = mp.log(2) / 2 * mp.mpf("1.001")  # the reduced argument may overshoot by its rounding
EIGHTH_TURN = mp.mpf("0.85")  # pi / 4, and its overshoot at an argument of 2^20
LN2_ERROR = mp.ln2 / mp.fadd(mp.ln2, 0, prec=24) - 1
PROBLEMS = {
    # exp(r) = 1 + r P(r)
    "exp": Problem(
        lambda r: mp.expm1(r) / r, lambda r: abs(r) / mp.exp(r),
        -HALF_LN2, HALF_LN2, {"f32": 5, "f64": 11},
    ),
    # The same, beside a table of 2^(j / 32)
    "exp_fine": Problem(
        lambda r: mp.expm1(r) / r, lambda r: abs(r) / mp.exp(r),
        -HALF_LN2 / 32, HALF_LN2 / 32, {"f32": 2},
    ),
    # log((1 + s) / (1 - s)) = 2 s + s z P(z), with z = s^2
    "log": Problem(
        lambda z: 2 * (mp.atanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, lambda z: z / 2,
        mp.mpf(0), (3 - 2 * mp.sqrt(2)) ** 2, {"f32": 3, "f64": 7},
    ),
    # tanh(x) = x + x z P(z), with z = x^2
    "tanh": Problem(
        lambda z: (mp.tanh(mp.sqrt(z)) / mp.sqrt(z) - 1) / z, lambda z: z,
        mp.mpf(0), mp.mpf("0.625") ** 2, {"f32": 5, "f64": 11},
    ),
    # expm1(r) = r + r^2 P(r)
    "expm1": Problem(
        lambda r: (mp.expm1(r) - r) / r**2, lambda r: r**2 / abs(mp.expm1(r)),
        -HALF_LN2, HALF_LN2, {"f32": 5, "f64": 11},
    ),
    # erf(x) = x + x P(z), with z = x^2
    "erf": Problem(
        lambda z: mp.erf(mp.sqrt(z)) / mp.sqrt(z) - 1, lambda z: mp.mpf(1),
        mp.mpf(0), mp.mpf(1), {"f32": 7},
    ),
    # (1 + 2 x) exp(x^2) erfc(x) = 1 + P(q), with q = (x - 2) / (x + 2), up to where erfc underflows
    "erfc": Problem(
        lambda q: scaled_erfc(2 * (1 + q) / (1 - q)) - 1, lambda q: mp.mpf(1),
        mp.mpf(-1), mp.mpf("0.67"), {"f32": 10},
    ),
    # The same, taking back what an exp(-x^2) that is reduced by a rounded ln 2 lacks
    "erfc_coarse_ln2": Problem(
        lambda q: scaled_erfc(x := 2 * (1 + q) / (1 - q)) * mp.exp(x * x * LN2_ERROR) - 1,
        lambda q: mp.mpf(1), mp.mpf(-1), mp.mpf("0.67"), {"f32": 10},
    ),
    # sin(r) = r + r z P(z) and cos(r) = 1 + z P(z), with z = r^2
    "sin": Problem(
        lambda z: (mp.sinc(mp.sqrt(z)) - 1) / z, lambda z: z, mp.mpf(0), EIGHTH_TURN**2, {"f32": 3},
    ),
    "cos": Problem(
        lambda z: (mp.cos(mp.sqrt(z)) - 1) / z, lambda z: z, mp.mpf(0), EIGHTH_TURN**2, {"f32": 4},
    ),
}  # fmt: skip


def scaled_erfc(x: mp.mpf) -> mp.mpf:
    return (1 + 2 * x) * mp.exp(x * x) * mp.erfc(x)


def in_parts(value: mp.mpf, count: int, digits: int) -> list[float]:
    """Numbers of this precision, each of which holds what those before it lack."""
    parts: list[float] = []
    for _ in range(count):
        rest = value - mp.fsum(parts)
        with mp.workprec(digits):
            parts.append(float(+rest))
    return parts


def fit(problem: Problem, terms: int) -> tuple[list[float], float]:
    """The coefficients, highest power first, and the largest relative error."""
    middle, radius = (problem.high + problem.low) / 2, (problem.high - problem.low) / 2
    grid = [middle - radius * mp.cospi(mp.mpf(k + 0.5) / GRID_POINTS) for k in range(GRID_POINTS)]
    weights = [problem.weight(x) for x in grid]
    targets = [problem.target(x) for x in grid]
    knots = [round((k + 0.3) * (GRID_POINTS - 1) / (terms + 0.7)) for k in range(terms + 1)]
    for _ in range(EXCHANGES):
        rows = [
            [grid[k] ** power for power in reversed(range(terms))] + [(-1) ** row / weights[k]]
            for row, k in enumerate(knots)
        ]
        *coefficients, _ = mp.lu_solve(mp.matrix(rows), [targets[k] for k in knots])
        errors = [
            (mp.polyval(coefficients, x) - target) * weight
            for x, target, weight in zip(grid, targets, weights, strict=True)
        ]
        knots = extrema(errors, terms + 1)
    return [float(c) for c in coefficients], float(max(map(abs, errors)))


def extrema(errors: list[mp.mpf], count: int) -> list[int]:
    """The peak of each run of one sign, less the smallest end peaks if there are too many."""
    peaks = [0]
    for k, error in enumerate(errors):
        if error * errors[peaks[-1]] < 0:
            peaks.append(k)
        elif abs(error) > abs(errors[peaks[-1]]):
            peaks[-1] = k
    while len(peaks) > count:
        peaks.pop(0 if abs(errors[peaks[0]]) < abs(errors[peaks[-1]]) else -1)
    return peaks


def erfc_pieces() -> dict[str, Any]:
    """exp(x^2) erfc(x) = C[j] exp(d Q[j](d)), where x * density = j + d and |d| is at most 1/2."""
    density = mp.mpf("3.125")  # the last piece ends where erfc rounds to 0

    def logarithm(at: mp.mpf) -> mp.mpf:
        x = at / density
        return mp.log(mp.erfc(x)) + x * x * (1 + LN2_ERROR)

    rows = []
    for j in range(32):
        (centre,) = in_parts(mp.exp(logarithm(j)), 1, 24)
        span = [-0.5 * (j > 0), 0.5]
        slope = mp.chebyfit(lambda d, j=j: (logarithm(j + d) - logarithm(j)) / (d or 1), span, 4)
        rows.append([centre, *(in_parts(c, 1, 24)[0] for c in slope)])
    return {"density": float(density), "tables": [*map(list, zip(*rows, strict=True))]}


def vanish_at_minus_one(coefficients: list[float]) -> None:
    """Moves the first so that f32 arithmetic gives next to 0 there, and so erfc(0) is exactly 1."""
    while abs(left := float(np.polyval(np.float32(coefficients), np.float32(-1)))) > 2**-26:
        coefficients[0] += left / 4 * (-1) ** len(coefficients)


def main() -> None:
    table: dict[str, dict[str, Any]] = {"f32": {}, "f64": {}}
    for dtype, entry in table.items():
        digits = 24 if dtype == "f32" else 53
        entry["ln2"] = in_parts(mp.ln2, 2, digits)
        if dtype == "f32":
            entry["half_pi"] = in_parts(mp.pi / 2, 3, digits)
        for name, problem in PROBLEMS.items():
            if dtype not in problem.terms:
                continue
            entry[name], error = fit(problem, problem.terms[dtype])
            entry[f"{name}_error"] = float(f"{error:.2g}")
    vanish_at_minus_one(table["f32"]["erfc_coarse_ln2"])
    table["f32"]["erfc_pieces"] = erfc_pieces()
    print(json.dumps(table, indent=2))


if __name__ == "__main__":
    main()
