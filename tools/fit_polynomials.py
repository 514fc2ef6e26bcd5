"""Derives the coefficients of the functions' polynomials, by the Remez exchange.

    python tools/fit_polynomials.py [NAME...]

It fits each Polynomial in axisfold/elementary, or those named, with as many terms as it has now.
So start a new one with zeros. AVX512 names the numbers in templates/functions/avx512.j2.
"""

import sys
from collections.abc import Iterator, Sequence

import mpmath as mp
import numpy as np

from axisfold.language.definitions import ALGORITHMS
from axisfold.language.machine import Polynomial

mp.mp.dps = 50
GRID_POINTS = 2000
EXCHANGES = 8
LN2_ERROR = mp.ln2 / mp.fadd(mp.ln2, 0, prec=24) - 1
FINE_EXP = Polynomial(
    target="expm1(x) / x",
    interval="-1.001 * ln2 / 64, 1.001 * ln2 / 64",
    weight="abs(x) / exp(x)",
    f32=(0, 0),
)


def polynomials() -> dict[str, Polynomial]:
    return {
        name.lstrip("_"): value
        for algorithm in ALGORITHMS.values()
        for name, value in algorithm.formula.__globals__.items()
        if isinstance(value, Polynomial)
    }


def evaluated(formula: str, points: list[mp.mpf]) -> list[mp.mpf]:
    function = eval(f"lambda x: ({formula})", vars(mp).copy())
    return [*map(function, points)]


def fit(polynomial: Polynomial, terms: int) -> tuple[list[float], float]:
    """The coefficients, highest power first, and the largest relative error."""
    ((low, high),) = evaluated(polynomial.interval, [0])
    middle, radius = (high + low) / 2, (high - low) / 2
    grid = [middle - radius * mp.cospi(mp.mpf(k + 0.5) / GRID_POINTS) for k in range(GRID_POINTS)]
    weights = evaluated(polynomial.weight, grid)
    targets = evaluated(polynomial.target, grid)
    knots = [round((k + 0.3) * (GRID_POINTS - 1) / (terms + 0.7)) for k in range(terms + 1)]
    for _ in range(EXCHANGES):
        rows = [
            [grid[k] ** power for power in reversed(range(terms))]
            + [mp.mpf(-1) ** row / weights[k]]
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


def erfc_pieces() -> Iterator[tuple[mp.mpf, ...]]:
    """exp(x^2) erfc(x) = C[j] exp(d Q[j](d)), where x * density = j + d and |d| is at most 1/2."""
    density = mp.mpf("3.125")  # the last piece ends where erfc rounds to 0

    def logarithm(at: mp.mpf) -> mp.mpf:
        x = at / density
        return mp.log(mp.erfc(x)) + x * x * (1 + LN2_ERROR)

    rows = []
    for j in range(32):
        centre = mp.exp(logarithm(j))
        span = [-0.5 * (j > 0), 0.5]
        slope = mp.chebyfit(lambda d, j=j: (logarithm(j + d) - logarithm(j)) / (d or 1), span, 4)
        rows.append([centre, *slope])
    return zip(*rows, strict=True)


def vanish_at_minus_one(coefficients: list[float]) -> None:
    """Moves the first so that f32 arithmetic gives next to 0 there, and so erfc(0) is exactly 1."""
    while abs(left := float(np.polyval(np.float32(coefficients), np.float32(-1)))) > 2**-26:
        coefficients[0] += left / 4 * (-1) ** len(coefficients)


def spelled(numbers: Sequence[float], dtype: str) -> str:
    number = np.float32 if dtype == "f32" else np.float64
    return ", ".join(str(number(float(each))) for each in numbers)


def main(names: list[str]) -> None:
    known = polynomials() | {"AVX512": FINE_EXP}
    for name in names or known:
        for dtype in ("f32", "f64"):
            if terms := len(getattr(known[name], dtype)):
                coefficients, error = fit(known[name], terms)
                if name == "ERFC":
                    vanish_at_minus_one(coefficients)
                print(f"{name}: {dtype}=({spelled(coefficients, dtype)}),  # within {error:.2g}")
        if name == "AVX512":
            for table in erfc_pieces():
                print(f"{name}: pieces {spelled(table, 'f32')}")


if __name__ == "__main__":
    main(sys.argv[1:])
