"""Derives the coefficients of the vector exp, log and tanh, by the Remez exchange.

python tools/fit_polynomials.py > dsl/axisfold/backends/cpu/polynomials.json
"""

import json
from collections.abc import Callable
from typing import NamedTuple

import mpmath as mp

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
PROBLEMS = {
    # exp(r) = 1 + r P(r)
    "exp": Problem(
        lambda r: mp.expm1(r) / r, lambda r: abs(r) / mp.exp(r),
        -HALF_LN2, HALF_LN2, {"f32": 5, "f64": 11},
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
}  # fmt: skip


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


def main() -> None:
    table: dict[str, dict[str, object]] = {"f32": {}, "f64": {}}
    for dtype, entry in table.items():
        with mp.workprec(24 if dtype == "f32" else 53):
            ln2_high = +mp.ln2
        entry["ln2"] = [float(ln2_high), float(mp.ln2 - ln2_high)]
        for name, problem in PROBLEMS.items():
            entry[name], error = fit(problem, problem.terms[dtype])
            entry[f"{name}_error"] = float(f"{error:.2g}")
    print(json.dumps(table, indent=2))


if __name__ == "__main__":
    main()
