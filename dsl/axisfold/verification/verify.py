"""Runs every case on every backend, and shrinks what fails."""

import inspect
import os
import textwrap
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from axisfold.backends import Run
from axisfold.callable_op import Op
from axisfold.errors import ArgumentError, VerificationError
from axisfold.language.program import Program
from axisfold.verification.cases import EXTREME, PACKINGS, Case, cases_for
from axisfold.verification.subjects import chosen_subjects, liberties_of, prepare
from axisfold.verification.trial import NoVerdict, Trial, Verdict, custom_folds

_SHRINKING_STEPS = 400
# The shares at which a check warns, and at which it fails.
_UNJUDGED = (0.15, 0.9)
_PASSED_OVER = (0.35, 0.6)
Judge = Callable[[Trial], Verdict]


@dataclass
class Outcome:
    """Of one op, at one dtype, on one backend or against the reference."""

    program: Program
    subject: str
    passed: int = 0
    passed_over: int = 0  # cases on which the reference raised
    excuse: str = ""  # the last thing that it raised
    elements: int = 0
    unjudged: int = 0
    failure: tuple[Trial, str] | None = None
    needs_every_case: bool = False  # to fail again

    @property
    def title(self) -> str:
        return f"{self.program.name} ({self.program.dtype}), {self.subject}"

    @property
    def backend(self) -> str:
        """One with which to run this again."""
        return "scalar" if self.subject in ("reference", "laws", "range") else self.subject

    @property
    def unjudged_share(self) -> float:
        return self.unjudged / max(self.elements, 1)

    def doubt(self, fatal: bool = False) -> str | None:
        """What makes this pass worth little or, with `fatal`, nothing."""
        cases = self.passed + self.passed_over
        if self.passed_over > _PASSED_OVER[fatal] * cases:
            problem = f"it raises on {self.passed_over} of {cases} cases, as in {self.excuse}"
        elif not self.passed:
            problem = "af.require refuses every case; give scalars that it accepts"
        elif self.unjudged_share > _UNJUDGED[fatal]:
            problem = f"rounding alone decides {self.unjudged_share:.0%} of the elements"
        else:
            return None
        return f"{'too little' if self.passed else 'nothing'} was checked: {problem}"

    def explain(self) -> str:
        assert self.failure
        trial, problem = self.failure
        lines = [
            f"shape {trial.geometry.shape}, axis={trial.case.axis}, layout {trial.case.layout}"
        ]
        for spec, array in zip(self.program.inputs, trial.inputs, strict=True):
            shown = array.astype(float) if spec.dtype == "bf16" else array
            text = np.array2string(
                shown.ravel(), 96, separator=", ", threshold=300, floatmode="unique"
            )
            lines.append(f"{spec.name} = {text}")
        lines += [f"{name} = {value!r}" for name, value in trial.scalars.items()]
        return f"{self.title}: {problem}\n" + textwrap.indent("\n".join(lines), "  ")


@dataclass(frozen=True)
class Settings:
    subjects: Sequence[str]
    scalars: Mapping[str, float]
    case: Case | None = None


def check_ops(
    ops: Sequence[tuple[Sequence[Program], Callable[..., Any] | None]], settings: Settings
) -> Iterator[list[Outcome]]:
    """The outcomes for each program in turn. Compilers work ahead in the background."""
    for programs, reference in ops:
        if reference is not None and programs:
            _check_signature(reference, programs[0])
        if settings.case and programs:
            programs[0].check_inside(settings.case.geometry.three_loops()[2])
    workers = ThreadPoolExecutor(os.cpu_count())
    try:
        compiling = [
            {subject: workers.submit(prepare, programs, subject) for subject in settings.subjects}
            for programs, _ in ops
        ]
        for (programs, reference), futures in zip(ops, compiling, strict=True):
            prepared = {subject: future.result() for subject, future in futures.items()}
            for program in programs:
                runs = {
                    subject: each[program] for subject, each in prepared.items() if program in each
                }
                cases = [settings.case] if settings.case else cases_for(program)
                outcomes = check_program(program, runs, reference, cases, settings.scalars)
                for outcome in outcomes if not settings.case else ():
                    if not outcome.failure and (problem := outcome.doubt(fatal=True)):
                        typical = Trial(program, cases[len(cases) // 4], settings.scalars)
                        outcome.failure, outcome.needs_every_case = (typical, problem), True
                yield outcomes
    finally:
        workers.shutdown(cancel_futures=True)


def _check_signature(reference: Callable[..., Any], program: Program) -> None:
    scalars = {spec.name: spec for spec in program.scalars}
    try:
        inspect.signature(reference).bind(*program.inputs, axis=1, **scalars)
    except ValueError:  # some built-in functions do not tell their signature
        return
    except TypeError as error:
        names = [*(spec.name for spec in program.inputs), *(f"{n}=..." for n in ("axis", *scalars))]
        raise ArgumentError(
            f"the reference of {program.name} is called as reference({', '.join(names)}): {error}"
        ) from None


def check_program(
    program: Program,
    runs: Mapping[str, Run],
    reference: Callable[..., Any] | None,
    cases: Sequence[Case],
    scalars: Mapping[str, float],
) -> list[Outcome]:
    judges: dict[str, Judge] = {
        name: partial(Trial.judge_backend, run=run, liberties=liberties_of(name.partition(",")[0]))
        for name, run in runs.items()
    }
    if reference:
        judges["reference"] = partial(Trial.judge_reference, reference=reference)
    outcomes = {name: Outcome(program, name) for name in judges}
    has_laws = bool(custom_folds(program) and judges)
    for case in cases:
        trial = Trial(program, case, scalars)
        # Results of a kind that breaks a law mean nothing, whichever backend gave them.
        if has_laws and not trial.is_refused and (problem := trial.judge_laws().problem):
            failure = _shrink(trial, problem, Trial.judge_laws, scalars)
            return [Outcome(program, "laws", failure=failure)]
        strains = program.full_range and case.values in EXTREME and not trial.is_refused
        if strains and (problem := trial.judge_range().problem):
            failure = _shrink(trial, problem, Trial.judge_range, scalars)
            return [Outcome(program, "range", failure=failure)]
        for name, outcome in outcomes.items():
            not_its_concern = name == "reference" and (trial.is_refused or case.layout in PACKINGS)
            if outcome.failure or not_its_concern:
                continue
            try:
                problem, elements, unjudged = judges[name](trial)
            except NoVerdict as error:
                outcome.passed_over += bool(trial.inputs[0].size)
                outcome.excuse = str(error)
                continue
            if problem:
                outcome.failure = _shrink(trial, problem, judges[name], scalars)
            elif not trial.is_refused and trial.inputs[0].size:
                outcome.passed += 1
                outcome.elements += elements
                outcome.unjudged += unjudged
    return list(outcomes.values())


def _shrink(
    trial: Trial, problem: str, judge: Judge, scalars: Mapping[str, float]
) -> tuple[Trial, str]:
    candidates = trial.case.smaller()
    for _ in range(_SHRINKING_STEPS):
        if (case := next(candidates, None)) is None:
            break
        smaller = Trial(trial.program, case, scalars)
        try:
            found = judge(smaller).problem if smaller.is_refused == trial.is_refused else None
        except NoVerdict:
            continue
        if found:
            trial, problem, candidates = smaller, found, case.smaller()
    return trial, problem


def verify(
    op: Op,
    reference: Callable[..., Any] | None = None,
    *,
    dtypes: Sequence[object] | None = None,
    backends: Sequence[str] | None = None,
    scalars: Mapping[str, float] | None = None,
    case: str | None = None,
) -> None:
    """Checks every available backend against the interpreter, and that against `reference`.

    `reference(*arrays, axis=axis, **scalars)` gets floats as float64, and every array with the
    first one's rank. Raises VerificationError with a small failing input, and warns if
    much could not be judged.
    """
    if not isinstance(op, Op):
        raise ArgumentError(f"af.verify takes a function decorated with @af.op, not {op!r}")
    if len(op.kernels) > 1:
        if reference:
            raise ArgumentError(
                f"{op.name} has several kernels; give each of its .kernels its own reference"
            )
        for kernel in op.kernels:
            own = [spec.name for spec in kernel.select()[0].scalars]
            given = {name: value for name, value in (scalars or {}).items() if name in own}
            verify(kernel, dtypes=dtypes, backends=backends, scalars=given, case=case)
        return
    declared = [spec.name for spec in op.select()[0].scalars]
    if unknown := [name for name in scalars or {} if name not in declared]:
        raise ArgumentError(f"{op.name} has no scalar named {unknown[0]}")
    settings = Settings(
        chosen_subjects(backends), scalars or {}, Case.parse(case) if case else None
    )
    for outcomes in check_ops([(op.select(dtypes), reference or op.reference)], settings):
        for outcome in outcomes:
            if outcome.failure:
                options = f'dtypes=["{outcome.program.dtype}"]'
                options += "" if outcome.needs_every_case else f', case="{outcome.failure[0].case}"'
                options += f", scalars={dict(scalars)}" if scalars else ""
                is_reference = outcome.subject == "reference"
                first = "reference" if is_reference else f'backends=["{outcome.backend}"]'
                raise VerificationError(
                    f"{outcome.explain()}\nReproduce: af.verify({op.name}, {first}, {options})"
                )
            if not case and (doubt := outcome.doubt()):
                warnings.warn(f"{outcome.title}: {doubt}", stacklevel=2)
