"""A C program that tests vendored kernels against answers built into it."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from axisfold.errors import ArgumentError
from axisfold.language.primitives import Array
from axisfold.language.program import Program, TensorSpec
from axisfold.printing.declaration import Declaration, stem
from axisfold.printing.dialect import C_STORAGE, HOST_C
from axisfold.printing.render import render
from axisfold.verification.bounds import Liberties
from axisfold.verification.cases import Case
from axisfold.verification.trial import Trial

# Rows with an unrolled body and a tail, short rows, columns, and a narrow inside.
_CASES = [
    Case((2, 83, 1), 1, "ramp", "dense"),
    Case((18, 3, 1), 1, "special", "dense"),
    Case((1, 9, 19), 1, "positive", "dense"),
    Case((1, 67, 2), 1, "normal", "dense"),
    Case((4, 19, 1), 1, "special", "dense"),
]
_RANKED = Case((2, 300, 1), 1, "normal", "dense")  # long enough for any k
_DRIFT = Case((1, 20011, 1), 1, "constant", "dense")
_MOST_WORDS = 1000


def self_test_source(name: str, declarations: Sequence[Declaration]) -> str:
    tests = []
    for program in (program for each in declarations for program in each.programs):
        trials = [trial for case in _CASES if not (trial := Trial(program, case, {})).is_refused]
        if program.ranks and not (trial := Trial(program, _RANKED, {})).is_refused:
            trials.append(trial)
        if not trials:
            raise ArgumentError(
                f"af.require refuses every self-test case of {program.name}; "
                "give its scalars defaults"
            )
        trials += [trial for trial in [Trial(program, _DRIFT, {})] if not trial.is_refused]
        trials = [t for t in trials if all(a.size for a in (*t.inputs, *t.expectation.exact))]
        found = [_test(name, program, trial, number) for number, trial in enumerate(trials)]
        # A long case is kept if its arrays repeat one value, and so are short in the source.
        tests += [
            t for t in found if all(len(o["low"]["words"]) < _MOST_WORDS for o in t["outputs"])
        ]
    return render("verification/self_test.c.j2", name=name, tests=tests)


def _test(name: str, program: Program, trial: Trial, number: int) -> dict[str, Any]:
    inputs = dict(zip(program.inputs, trial.inputs, strict=True))
    arguments = [
        f"(const {C_STORAGE[spec.dtype.name]} *)in{program.inputs.index(spec)}"
        if isinstance(spec, TensorSpec)
        else HOST_C.number(trial.scalars[spec.name], spec.dtype)
        for spec in program.arguments
    ]
    outputs: list[dict[str, Any]] = []
    for at, spec in enumerate(program.outputs):
        strict, flushed = (_bounds(trial, at, Liberties(flushes)) for flushes in (False, True))
        form = {"dtype": spec.dtype.name, "type": C_STORAGE[spec.dtype.name]}
        outputs.append(form | strict | {"flushed": flushed != strict and flushed})
    return {
        "name": f"{stem(program)}_{number}",
        "symbol": f"{name}_{stem(program)}",
        "shape": trial.case.shape,
        "inputs": [{"type": C_STORAGE[s.dtype.name], **_bits(a)} for s, a in inputs.items()],
        "arguments": arguments,
        "outputs": outputs,
    }


def _bounds(trial: Trial, output: int, liberties: Liberties) -> dict[str, Any]:
    low, high, nan = trial.expectation.bounds(output, liberties)
    nan = trial.expectation.witnessed_nan(output, liberties, nan)
    return {"low": _bits(low), "high": _bits(high), "nan": _bits(nan)}


def _bits(array: Array) -> dict[str, Any]:
    """Bit patterns, so that NaN and every last digit survive. Hosts disagree on NaN's sign."""
    flat = np.array(array).ravel()
    if (flat != flat).any():
        flat[flat != flat] = np.nan
    words = flat.view(f"u{flat.itemsize}")
    listed = words[:1] if (words == words[:1]).all() else words
    return {
        "bits": 8 * flat.itemsize,
        "count": len(words),
        "words": list(map(hex, listed.tolist())),
    }
