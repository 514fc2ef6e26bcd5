"""Which results of one call are right."""

from collections.abc import Mapping
from functools import cached_property, reduce
from typing import Any, NamedTuple

import numpy as np

from axisfold.calling.geometry import Geometry
from axisfold.interpreter import Interpreter
from axisfold.language.dtypes import DType
from axisfold.language.primitives import Array
from axisfold.language.program import Program
from axisfold.verification.bounds import Bounder, Liberties
from axisfold.verification.scan_steps import missteps, scanned_term
from axisfold.verification.witness import Witness

_EFFORTS = (6, 60)  # sampled runs: a few, and before a result is called wrong, many
_PATIENCE = 200  # runs in which to find a NaN that a backend gave
_LOOSE = 1 / 32  # of an output's size; a wider range is no judgement
_REFERENCE_ULPS = 16


class Bounds(NamedTuple):
    """For each element, as the output's dtype. Ends that are NaN leave nothing but NaN."""

    low: Array
    high: Array
    nan: Array

    def admit(self, got: Array) -> Array:
        with np.errstate(invalid="ignore"):
            admitted: Array = ((self.low <= got) & (got <= self.high)) | (self.nan & (got != got))
        return admitted


class _Wide(Interpreter):
    """With a wider range than f64's, on the platforms that have one."""

    @staticmethod
    def held_in(dtype: DType) -> np.dtype[Any]:
        return np.dtype(np.longdouble) if dtype.is_float else dtype.numpy


class Expectation:
    def __init__(
        self, program: Program, shape: tuple[int, int, int], arguments: Mapping[str, Any]
    ) -> None:
        self._program, self._shape, self._arguments = program, shape, arguments
        self._bounds: dict[tuple[Liberties, int], list[Bounds]] = {}

    def _evaluate(self, interpreter: Interpreter) -> list[Array]:
        geometry = Geometry(self._shape, (1,))
        values = interpreter.evaluate(self._program.results)
        return [
            np.broadcast_to(value, geometry.of_output(spec, self._arguments).shape)
            for spec, value in zip(self._program.outputs, values, strict=True)
        ]

    @cached_property
    def exact(self) -> list[Array]:
        return self._evaluate(Interpreter(self._shape, self._arguments))

    def bounds(self, output: int, liberties: Liberties, effort: int = _EFFORTS[-1]) -> Bounds:
        if (liberties, effort) not in self._bounds:
            bounder = Bounder(self._shape, self._arguments, liberties, effort)
            found = zip(self._evaluate(bounder), self._program.outputs, strict=True)
            with np.errstate(all="ignore"):
                bounds = [
                    Bounds(
                        r["low"].astype(s.dtype.numpy), r["high"].astype(s.dtype.numpy), r["nan"]
                    )
                    for r, s in found
                ]
            for each in [effort] if bounder.sampled else _EFFORTS:
                self._bounds[liberties, each] = bounds
        return self._bounds[liberties, effort][output]

    def witnessed_nan(self, output: int, liberties: Liberties, doubted: Array) -> Array:
        """Ranges forget that two values are related, so a NaN needs a run that really has it."""
        seen = self.exact[output] != self.exact[output]
        run, last = 0, _PATIENCE
        while run < last and (doubted & ~seen).any():
            witness = Witness(self._shape, self._arguments, run, liberties.flushes)
            found = np.isnan(self._evaluate(witness)[output])
            if (found & doubted & ~seen).any():  # it goes on while it makes progress
                last = run + _PATIENCE
            seen, run = seen | found, run + 1
        return doubted & seen

    def wrong(self, output: int, got: Array, liberties: Liberties) -> Array:
        """Which elements of a result, as (outside, axis, inside), are not right."""
        if liberties.flushes and self._program.outputs[output].dtype.is_float:
            # A subnormal ties with zero there, and so may be chosen in its place, unflushed.
            with np.errstate(invalid="ignore"):
                got = np.where(abs(got) < np.finfo(np.float32).tiny, np.zeros_like(got), got)
        rejected = np.ones(got.shape, bool)
        if liberties.reformulates:
            rejected &= ~self._near_exact(output).admit(got)
        for effort in _EFFORTS:
            if rejected.any():
                rejected &= ~self.bounds(output, liberties, effort).admit(got)
        if not liberties.reformulates:
            is_nan = (got != got) & ~rejected
            rejected |= is_nan & ~self.witnessed_nan(output, liberties, is_nan)
        return rejected

    def missteps(self, output: int, got: Array, liberties: Liberties) -> Array:
        result = self._program.results[output]
        if not (term := scanned_term(result)):
            return np.zeros(got.shape, bool)
        (terms,) = Bounder(self._shape, self._arguments, liberties, _EFFORTS[0]).evaluate([term])
        with np.errstate(invalid="ignore"):
            return missteps(result, terms, got)

    @np.errstate(all="ignore")
    def lost(self) -> str | None:
        """A result that fits, on a line where all do, but that the op's own precision misses."""
        outputs = self._program.outputs
        true = self._evaluate(_Wide(self._shape, self._arguments))
        stored = [
            (value.astype(float) if spec.dtype.is_float else value).astype(spec.dtype.numpy)
            for value, spec in zip(true, outputs, strict=True)
        ]
        line = (1, 2) if self._program.folds_inside else 1
        fits = reduce(np.logical_and, [np.isfinite(v).all(line, keepdims=True) for v in stored])
        for at, (spec, value) in enumerate(zip(outputs, stored, strict=True)):
            low, high, _ = self.bounds(at, Liberties(reformulates=True), _EFFORTS[0])
            slack = np.finfo(Witness.held_in(spec.dtype)).tiny if spec.dtype.is_float else 0
            missed = fits & ~((low - slack <= value) & (value <= high + slack))
            if missed.any():
                found, wanted = low[missed][0], value[missed][0]
                return f"{spec.name} is {wanted!s}, but in {self._program.dtype} comes to {found!s}"
        return None

    def _near_exact(self, output: int) -> Bounds:
        dtype, exact = self._program.outputs[output].dtype, self.exact[output]
        if not dtype.is_float:
            return Bounds(exact, exact, exact != exact)
        width = np.finfo(Witness.held_in(dtype))
        with np.errstate(all="ignore"):
            margin = np.nan_to_num(abs(exact), posinf=0) * _REFERENCE_ULPS * width.eps + width.tiny
            low, high = (exact - margin).astype(dtype.numpy), (exact + margin).astype(dtype.numpy)
        return Bounds(low, high, exact != exact)

    def unjudged(self, output: int, liberties: Liberties) -> Array:
        """The elements whose bounds are too wide to tell a right result from a wrong one."""
        low, high, _ = self.bounds(output, liberties, _EFFORTS[0])
        dtype = self._program.outputs[output].dtype
        if not dtype.is_float or not low.size:
            return np.asarray(low != high)
        # An element that has cancelled is measured against the others.
        with np.errstate(all="ignore"):
            most = float(np.nextafter(np.array(np.inf, low.dtype), np.zeros((), low.dtype)))
            ends = np.stack([low, high, self.exact[output].astype(low.dtype)])
            low, high, value = np.nan_to_num(np.clip(ends.astype(float), -most, most))
            scale, width = np.maximum(abs(value), np.median(abs(value))), high - low
            return np.asarray(width > _LOOSE * scale + 2.0**-100)
