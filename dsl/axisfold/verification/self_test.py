"""A C program that tests vendored kernels against answers built into it."""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np

from axisfold.backends.cpu.simd import host_helpers
from axisfold.errors import ArgumentError
from axisfold.language.dtypes import F64, I64
from axisfold.language.primitives import Array
from axisfold.language.program import Program, ScalarSpec
from axisfold.printing.declaration import Declaration, stem
from axisfold.printing.dialect import HOST_C
from axisfold.printing.render import render
from axisfold.verification.bounds import Liberties
from axisfold.verification.cases import LONG_BLOCKS, Case
from axisfold.verification.trial import Trial

# Rows with an unrolled body and a tail, short rows, columns, and a narrow inside.
_CASES = [
    Case((2, 83, 1), 1, "ramp", "dense"),
    Case((18, 3, 1), 1, "special", "dense"),
    Case((1, 9, 19), 1, "positive", "dense"),
    Case((1, 67, 2), 1, "normal", "dense"),
    Case((4, 19, 1), 1, "special", "dense"),
]
# For an op that folds over inside: more than a vector of lines, and of blocks.
_BLOCK_CASES = [
    Case((1, 19, 1), 1, "ramp", "dense"),
    Case((18, 2, 1), 1, "wide", "dense"),
    Case((5, 3, 1), 1, "special", "dense"),
    Case((2, 9, 1), 1, "normal", "dense"),
]
_RANKED = Case((2, 300, 1), 1, "normal", "dense")  # long enough for any k
_DRIFT = Case((1, 20011, 1), 1, "constant", "dense")
_MOST_WORDS = 1000
_MOST_ELEMENTS = 600  # of a case that is given another size of inside


def self_test_source(name: str, declarations: Sequence[Declaration]) -> str:
    forms = [(program, each.entries) for each in declarations for program in each.programs]
    ops = [
        {
            "stem": stem(program),
            "entries": {
                entry: _arguments(program, entry)
                for entry in entries
                if program.packed or entry not in ("c4", "packed")
            },
            "input_count": len(program.inputs),
            "tests": _tests(program),
        }
        for program, entries in forms
    ]
    dtypes = sorted({spec.dtype.name for program, _ in forms for spec in program.outputs})
    helpers = host_helpers(" ".join(f"load_{dtype}" for dtype in dtypes))
    return render(
        "verification/self_test.c.j2", name=name, ops=ops, checked=dtypes, helpers=helpers
    )


def _arguments(program: Program, entry: str) -> list[str]:
    """What follows the shape in a call of this entry point."""
    arguments, places = [], itertools.count()
    for spec in (*program.arguments, *program.outputs):
        if isinstance(spec, ScalarSpec):
            member = "real" if spec.dtype.is_float else "whole"
            c_type = HOST_C.types[spec.dtype.name]
            arguments.append(f"({c_type})s[{program.scalars.index(spec)}].{member}")
            continue
        at = next(places)
        arguments.append(f"t[{at}].data")
        if entry == "nd":
            arguments.append(f"t[{at}].strides")
        elif entry == "strided" and spec.is_full:
            arguments.append(f"(size_t)t[{at}].strides[0]")
    return arguments


def _tests(program: Program) -> list[dict[str, Any]]:
    cases, ranked, drift = _CASES, _RANKED, _DRIFT
    most = _MOST_ELEMENTS
    if program.folds_inside:
        cases, most = _BLOCK_CASES, 4 * most
    if sizes := program.inside:  # each size gets a case, and each case a size
        count = max(len(sizes), len(cases))
        pairs = itertools.islice(zip(itertools.cycle(cases), itertools.cycle(sizes)), count)
        cases = [case.with_inside(size, most) for case, size in pairs]
        ranked = ranked.with_inside(sizes[0], ranked.shape[1] * sizes[0])
        longest = LONG_BLOCKS * sizes[0] if program.folds_inside else drift.shape[1]
        drift = drift.with_inside(sizes[0], longest)
    tests = _accepted(program, [*cases, ranked] if program.ranks else cases)
    if not tests:  # as for an op that wants whole pairs or blocks
        tests = _accepted(program, [c._replace(shape=(c.shape[0], 64, c.shape[2])) for c in cases])
    if not tests:
        raise ArgumentError(
            f"af.require refuses every self-test case of {program.name}; give its scalars defaults"
        )
    # The long case is kept if its results repeat one value, and so are short in the source.
    return tests + [
        test
        for test in _accepted(program, [drift])
        if all(len(output["low"]["words"]) < _MOST_WORDS for output in test["outputs"])
    ]


def _accepted(program: Program, cases: Sequence[Case]) -> list[dict[str, Any]]:
    trials = [Trial(program, case, {}) for case in cases]
    return [
        _test(program, trial)
        for trial in trials
        if not trial.is_refused and all(a.size for a in (*trial.inputs, *trial.expectation.exact))
    ]


def _test(program: Program, trial: Trial) -> dict[str, Any]:
    tensors = [
        {
            "dtype": spec.dtype.name,
            "size": spec.dtype.size,
            "shape": trial.geometry.of_output(spec, trial.scalars).shape,
            "is_full": spec.is_full,
        }
        for spec in program.tensors
    ]
    count = len(program.inputs)
    inputs = [own | _bits(a) for own, a in zip(tensors[:count], trial.inputs, strict=True)]
    outputs = []
    for at, own in enumerate(tensors[count:]):
        strict, flushed = (_bounds(trial, at, Liberties(flushes)) for flushes in (False, True))
        outputs.append(own | strict | {"flushed": flushed != strict and flushed})
    scalars = [
        f".real = {HOST_C.number(trial.scalars[spec.name], F64)}"
        if spec.dtype.is_float
        else f".whole = {HOST_C.number(int(trial.scalars[spec.name]), I64)}"
        for spec in program.scalars
    ]
    return {"inputs": inputs, "outputs": outputs, "scalars": scalars}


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
        "words": list(map(hex, listed.tolist())),
    }
