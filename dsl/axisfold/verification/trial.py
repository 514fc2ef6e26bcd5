"""One case of one program: its inputs, and the judgement of what a backend makes of them."""

import warnings
from collections.abc import Callable, Mapping, Sequence
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from axisfold.backends import Run
from axisfold.calling.arguments import scalar
from axisfold.calling.call import Call
from axisfold.calling.packed import Packed, Packing, pack
from axisfold.errors import ArgumentError, DeviceError, VerificationError
from axisfold.interpreter import Interpreter, unmet_requirement
from axisfold.language.graph import Fold, Node, walk, without_redoing
from axisfold.language.primitives import Array
from axisfold.language.program import Program, TensorSpec
from axisfold.laws import are_valid, broken_law, likelier_states
from axisfold.samples import sample_scalars
from axisfold.verification.bounds import Liberties
from axisfold.verification.cases import PACKINGS, Case
from axisfold.verification.expectation import Expectation
from axisfold.verification.guard import Guarded
from axisfold.verification.views import views_for

_ROW_GAP = 3
_FILLS = (0x5B, 0xB4)


class NoVerdict(Exception):
    """The user's reference cannot take this case."""


class Verdict(NamedTuple):
    problem: str | None
    elements: int = 0
    unjudged: int = 0


class Trial:
    def __init__(self, program: Program, case: Case, scalars: Mapping[str, float]) -> None:
        self.program, self.case, self.geometry = program, case, case.geometry
        loops = self.geometry.three_loops()
        fixed = {s.name: scalar(scalars[s.name], s) for s in program.scalars if s.name in scalars}
        self.scalars = sample_scalars(program, loops, vary=case.values != "ramp", fixed=fixed)
        self.inputs = case.inputs(program, self.scalars)
        self._results = [self.geometry.of_output(spec, self.scalars) for spec in program.outputs]
        is_unmet = unmet_requirement(program, loops, self.scalars) is not None
        self.is_refused = is_unmet or not program.takes_inside(loops[2])
        for fold in map(Fold.of, custom_folds(program) * (not self.is_refused)):
            if valid := program.validity.get(fold.combine):
                self._make_valid(fold, valid)

    def _make_valid(self, fold: Fold, valid: Node) -> None:
        """Stored states that cannot occur become the identity."""
        loops = self.geometry.three_loops()
        likelier = likelier_states(Interpreter(loops, self._arguments), fold, valid)
        for spec, stored in zip(self.program.inputs, self.inputs, strict=True):
            if spec.name in likelier:
                stored[...] = np.broadcast_to(likelier[spec.name], loops).reshape(stored.shape)
        interpreter = Interpreter(loops, self._arguments)
        holds = are_valid(interpreter, fold, valid)
        for value, identity in zip(fold.inputs, interpreter.evaluate(fold.identity), strict=True):
            if value.op == "input" and value.attr.is_full:
                stored = self.inputs[self.program.inputs.index(value.attr)]
                stored[~np.broadcast_to(holds, loops).reshape(stored.shape)] = identity

    @property
    def _arguments(self) -> dict[str, Any]:
        tensors = zip(self.program.inputs, self.inputs, strict=True)
        return {s.name: self.geometry.folded(array) for s, array in tensors} | self.scalars

    @cached_property
    def expectation(self) -> Expectation:
        return Expectation(self.program, self.geometry.three_loops(), self._arguments)

    def judge_laws(self) -> Verdict:
        interpreter = Interpreter(self.geometry.three_loops(), self._arguments)
        validity = self.program.validity
        problems = (
            broken_law(interpreter, fold, validity.get(Fold.of(fold).combine))
            for fold in custom_folds(self.program)
        )
        return Verdict(next(filter(None, problems), None))

    def judge_range(self) -> Verdict:
        return Verdict(self.expectation.lost())

    def judge_backend(self, run: Run, liberties: Liberties) -> Verdict:
        try:
            results, untouched = self._run(run, _FILLS[0], self.case.layout == "in-place")
            if any(each.any() for each in untouched):  # or was that value written?
                again, _ = self._run(run, _FILLS[1], in_place=False)
                for spec, *outputs, suspect in zip(
                    self.program.outputs, results, again, untouched, strict=True
                ):
                    if (suspect & (_bits(outputs[0]) != _bits(outputs[1]))).any():
                        return Verdict(f"it left an element of {spec.name} unwritten")
        except (DeviceError, VerificationError) as error:
            return Verdict(str(error))
        return self._compare(results, liberties) if results else Verdict(None)

    def _run(self, run: Run, fill: int, in_place: bool) -> tuple[list[Array], list[Array]]:
        """The results, none if refused, and which of their elements are as they were before."""
        specs, case = self.program.tensors, self.case
        packing = PACKINGS.get(case.layout)
        outputs = zip(self.program.outputs, self._results, strict=True)
        blanks = [_blank(own.shape, spec, fill) for spec, own in outputs]
        contents = [
            _with_hostile_padding(array, packing) if packing and spec.is_full else array
            for spec, array in zip(specs, self.inputs + blanks, strict=True)
        ]
        shapes = [array.shape for array in contents]
        geometry, views = views_for(case.layout, self.program, self.geometry, shapes)
        contents = [view.stored(array) for view, array in zip(views, contents, strict=True)]
        gap = _ROW_GAP if case.layout in ("strided", "uneven") else 0
        buffers = [
            Guarded(array, gap if spec.is_full else 0, at_start=case.values == "special")
            for spec, array in zip(specs, contents, strict=True)
        ]
        count = len(self.inputs)
        twins = [at for at in range(count, len(specs)) if specs[at][1:] == specs[0][1:]]
        if in_place and twins:
            buffers[twins[0]], contents[twins[0]] = buffers[0], contents[0]
            blanks[twins[0] - count] = self.inputs[0]
        arrays = [view.shown(buffer.array) for view, buffer in zip(views, buffers, strict=True)]
        call = Call(self.program, geometry, arrays[:count], arrays[count:], self.scalars, packing)
        refusal = _refusal(run, call)
        taken = {buffer: buffer.take() for buffer in set(buffers)}
        if bool(refusal) != self.is_refused:
            raise VerificationError(refusal or "it accepted a call that af.require should refuse")
        written = [] if refusal else buffers[count:]
        if any(
            b not in written and taken[b].tobytes() != c.tobytes()
            for b, c in zip(buffers, contents, strict=True)
        ):
            raise VerificationError(
                "it wrote during a refused call" if refusal else "it changed an input"
            )
        results = [
            views[at].shown(taken[buffer]).reshape(shapes[at])
            for at, buffer in enumerate(written, count)
        ]
        for at, result in enumerate(results):
            if packing and specs[count + at].is_full:
                results[at] = Packed(result, self.geometry.shape, *packing).unpack()
                if pack(results[at], *packing).data.tobytes() != result.tobytes():
                    raise VerificationError("it left padding that is not zero")
        return results, [_bits(a) == _bits(b) for a, b in zip(results, blanks, strict=False)]

    def judge_reference(self, reference: Callable[..., Any]) -> Verdict:
        """The reference gets floats as f64, so that its own rounding is not taken for a fault."""
        widened = [
            a.astype(float) if s.dtype.is_float else a.copy()
            for s, a in zip(self.program.inputs, self.inputs, strict=True)
        ]
        with warnings.catch_warnings(record=True) as complaints:
            warnings.simplefilter("always")
            try:
                returned = reference(*widened, axis=self.case.axis, **self.scalars)
            except (ArithmeticError, IndexError, ValueError) as error:
                raise NoVerdict(f"{type(error).__name__}: {error}") from error
        results = [
            np.asarray(r) for r in (returned if isinstance(returned, tuple | list) else [returned])
        ]
        if len(results) != len(self.program.outputs):
            return Verdict(
                f"it returns {len(results)} value(s), and the op {len(self.program.outputs)}"
            )
        for spec, own, result in zip(self.program.outputs, self._results, results, strict=True):
            wanted = own.as_returned(spec, False)
            if result.shape not in (wanted, own.shape):
                return Verdict(f"its {spec.name} has the shape {result.shape}, not {wanted}")
        # A plain formula may overflow, or meet inf - inf, on values that the op handles.
        return self._compare(
            results, Liberties(reformulates=True), excuses_nonfinite=bool(complaints)
        )

    def _compare(
        self, results: Sequence[Array], liberties: Liberties, excuses_nonfinite: bool = False
    ) -> Verdict:
        elements = unjudged = 0
        for at, (spec, result) in enumerate(zip(self.program.outputs, results, strict=True)):
            own = self._results[at]
            got = result.reshape(own.three_loops())
            is_storable = spec.dtype.is_float or got.dtype.kind in "iu"
            with np.errstate(all="ignore"):
                stored = got.astype(spec.dtype.numpy) if is_storable else got
            wrong = self.expectation.wrong(at, stored, liberties)
            excused = wrong & excuses_nonfinite & ~np.isfinite(got).all(axis=1, keepdims=True)
            wrong &= ~excused
            elements += got.size
            unjudged += int((excused | self.expectation.unjudged(at, liberties)).sum())
            if wrong.any():
                first = int(np.flatnonzero(wrong)[0])
                index = list(map(int, np.unravel_index(first, own.as_returned(spec, False))))
                want = self.expectation.exact[at].flat[first]
                found = f"{spec.name}{index} = {got.flat[first]!s}"
                return Verdict(f"it gives {found}, but the op as declared gives {want!s}")
            if not liberties.reformulates and self.expectation.missteps(at, got, liberties).any():
                return Verdict(f"its {spec.name} steps against a term, or moves over a neutral one")
        return Verdict(None, elements, unjudged)


def custom_folds(program: Program) -> list[Node]:
    """Those whose laws need checking: any but a plain sum, product or extreme."""
    nodes = walk(without_redoing(program.results))
    folds = [n for n in nodes if n.op in ("fold", "scan", "window", "inner")]
    return [n for n in folds if not Fold.of(n).is_plain]


def _bits(array: Array) -> Array:
    """Every NaN is alike here."""
    plain = (
        np.where(array != array, np.nan, array).astype(array.dtype)
        if (array != array).any()
        else array
    )
    return plain.view(f"u{array.itemsize}")


def _refusal(run: Run, call: Call) -> str | None:
    try:
        run(call)
    except ArgumentError as error:
        return str(error)
    return None


def _blank(shape: tuple[int, ...], spec: TensorSpec, fill: int) -> Array:
    return np.full((*shape, spec.dtype.size), fill, np.uint8).view(spec.dtype.numpy)[..., 0]


def _with_hostile_padding(array: Array, packing: Packing) -> Array:
    """Padding bytes of 0xFF are NaN in every float type."""
    data = pack(array, *packing).data
    is_padding = ~pack(np.ones(array.shape, bool), *packing).data
    data.view(f"u{data.itemsize}")[is_padding] = 256**data.itemsize - 1
    return data
