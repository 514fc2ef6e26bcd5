"""Checks a custom reduce kind's laws on states that the op can really reach."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from axisfold.interpreter import Interpreter
from axisfold.language.graph import Fold, Level, Node, kind_name, ranks_of, walk
from axisfold.language.location import Location
from axisfold.language.primitives import Array, primitive
from axisfold.language.program import Program
from axisfold.samples import modest_sample, sample_scalars

_TRIALS, _LENGTH = 192, 7
_FEWEST = 4  # elements that the claims need
_TOLERANCE = 1e-6  # literals are rounded to f32, so exact algebra may hold only this far
_JITTER = 1e-9

State = list[Array]


class _Claim(NamedTuple):
    law: str
    left: str
    right: str
    values: tuple[State, State]
    operands: dict[str, State]


class _Jittery(Interpreter):
    """Rounds a kind's arithmetic badly, to show how far rounding can move each side of a law."""

    def __init__(self, shape: tuple[int, int, int], arguments: Mapping[str, Any]) -> None:
        super().__init__(shape, arguments)
        self._random = np.random.default_rng(0)

    def compute(self, n: Node, operands: list[Any]) -> Array:
        value = super().compute(n, operands)
        if n.level == Level.STATE and n.dtype.is_float and primitive(n.op).rounds:
            return value * (1 + _JITTER * self._random.uniform(-1, 1, value.shape))
        return value


def check_laws(program: Program, fold: Node, at: Location) -> None:
    """Raises a definition error if modest values break a law. The verifier tries hard ones."""
    count = max([_LENGTH, *(k for k in program.ranks if isinstance(k, int))])
    inside = max(program.inside[0], _FEWEST) if program.folds_inside else 1
    shape, random = (max(_TRIALS // inside, _FEWEST), count, inside), np.random.default_rng(0)
    samples = {spec.name: modest_sample(spec, shape, random) for spec in program.inputs}
    longest = {k: _LENGTH for k in program.ranks if isinstance(k, str)}
    arguments: dict[str, Any] = samples | sample_scalars(program, shape, fixed=longest)
    if valid := program.validity.get(Fold.of(fold).combine):
        arguments |= likelier_states(Interpreter(shape, arguments), Fold.of(fold), valid)
    interpreter = Interpreter(shape, arguments)
    if valid and not are_valid(interpreter, Fold.of(fold), valid).any():
        raise at.error(
            f"{kind_name(fold)}'s valid= holds for none of the sampled states, so its laws cannot "
            "be checked; let it allow all states for which they hold"
        )
    if problem := broken_law(interpreter, fold, valid, with_nan=False):
        raise at.error(problem)


def are_valid(interpreter: Interpreter, fold: Fold, valid: Node) -> Array:
    """For each of the fold's elements."""
    elements = dict(zip(fold.state("a"), interpreter.evaluate(fold.inputs), strict=True))
    return interpreter.evaluate([valid], elements)[0]


@np.errstate(all="ignore")
def likelier_states(interpreter: Interpreter, fold: Fold, valid: Node) -> dict[str, Array]:
    """New values for the inputs that `valid` tests, wherever those are valid.

    Such inputs are mostly counts, so whole numbers come first. Last come those near its constants.
    """
    nodes = walk([valid])
    tested = (n for n, own in zip(fold.inputs, fold.state("a"), strict=True) if own in nodes)
    names = [n.attr.name for n in tested if n.op == "input" and n.attr.is_full]
    drawn = {name: np.asarray(interpreter.arguments[name]) for name in names}
    bounds = [n.attr for n in nodes if n.op == "const" and n.attr]
    found = dict(drawn)
    for offset in [*bounds, None, 1]:  # the last that is valid stays
        moved = {
            name: own if offset is None else (np.ceil(own.astype(float)) + offset).astype(own.dtype)
            for name, own in drawn.items()
        }
        arguments = {**interpreter.arguments, **moved}
        holds = are_valid(Interpreter(interpreter.shape, arguments), fold, valid)
        found = {name: np.where(holds, moved[name], found[name]) for name in names}
    return found


@np.errstate(all="ignore")
def broken_law(
    interpreter: Interpreter, node: Node, valid: Node | None, with_nan: bool = True
) -> str | None:
    """Which values of the interpreter's lines break which law, if any do."""
    fold, shape = Fold.of(node), interpreter.shape_along(ranks_of(node.args))
    jittery = _Jittery(interpreter.shape, interpreter.arguments)
    elements = interpreter.evaluate(fold.inputs)
    if valid:
        kept = zip(elements, interpreter.evaluate(fold.identity), strict=True)
        elements = [np.where(are_valid(interpreter, fold, valid), *pair) for pair in kept]
    if node.op == "inner":
        jittery = jittery.turned(node, elements)[0]
        interpreter, elements = interpreter.turned(node, elements)
        shape = interpreter.shape
    if shape[1] < _FEWEST:
        return None
    runs = node.op in ("scan", "window")
    order = slice(None, None, -1 if runs and node.attr.reverse else 1)
    elements = [np.broadcast_to(v, shape)[:, order] for v in elements]
    waived = ["step"] * runs  # a scan only combines
    waived += ["commutativity"] * (runs and not node.attr.commutative)
    has_nan = _has_nan(elements).any(axis=1, keepdims=True)
    jittered = None
    for at, claim in enumerate(_claims(interpreter, fold, elements)):
        if claim.law.split()[0] in waived:
            continue
        broken = _differ(claim, claim, fold.rounds) & (with_nan | ~has_nan)
        if broken.any() and fold.rounds:
            jittered = jittered or list(_claims(jittery, fold, elements))
            broken &= _differ(claim, jittered[at], fold.rounds)
        if broken.any():
            found = _explain(claim, int(np.flatnonzero(broken)[0]))
            if not valid:
                found += "; if such states cannot occur, say which can with valid="
            if claim.law.startswith("commutativity") and node.op != "inner":
                found += "; if the order matters, declare it with commutative=False"
            return f"{kind_name(node)} {found}"
    return None


def _claims(interpreter: Interpreter, fold: Fold, elements: State) -> Iterator[_Claim]:
    def combine(a: State, b: State) -> State:
        return interpreter.combine(fold, a, b)

    def run(first: int, last: int) -> State:
        if last - first == 1:
            return [part[:, first:last] for part in elements]
        if last - first > _LENGTH:
            return interpreter.fold(fold, [part[:, first:last] for part in elements])
        return combine(run(first, last - 1), run(last - 1, last))

    length = elements[0].shape[1]
    third = length // 3
    e, last = interpreter.identity(fold), run(length - 1, length)
    singles = run(0, 1), run(1, 2), run(2, 3)
    runs = run(0, third), run(third, 2 * third), run(2 * third, length - 1)
    for a, b, c in (singles, runs):
        yield _Claim("commutativity", "combine(a, b)", "combine(b, a)",
                     (combine(a, b), combine(b, a)), {"a": a, "b": b})  # fmt: skip
        yield _Claim("associativity", "combine(combine(a, b), c)", "combine(a, combine(b, c))",
                     (combine(combine(a, b), c), combine(a, combine(b, c))),
                     {"a": a, "b": b, "c": c})  # fmt: skip
    for a in (singles[0], runs[2], e):
        operands = {"identity": e} if a is e else {"identity": e, "a": a}
        name = "identity" if a is e else "a"
        yield _Claim("identity", f"combine(identity, {name})", name, (combine(e, a), a), operands)
        yield _Claim("identity", f"combine({name}, identity)", name, (combine(a, e), a), operands)
        stepped = interpreter.combine(fold, a, last, stepping=True)
        yield _Claim("step", "step(a, b)", "combine(a, b)", (stepped, combine(a, last)),
                     {"a": a, "b": last})  # fmt: skip
    evens, odds = (interpreter.fold(fold, [p[:, k::2] for p in elements]) for k in (0, 1))
    yield _Claim("commutativity or associativity", "combine(a, b)", "the whole line, in order,",
                 (combine(evens, odds), run(0, length)), {"a": evens, "b": odds})  # fmt: skip


def _differ(claim: _Claim, jittered: _Claim, rounds: bool) -> Array:
    differ = np.zeros(claim.values[0][0].shape, bool)
    for position, (left, right) in enumerate(zip(*claim.values, strict=True)):
        same = left == right
        if left.dtype.kind == "f":
            same |= _has_nan(claim.values[0]) & _has_nan(claim.values[1])
        if left.dtype.kind == "f" and rounds:
            # Rounding is relative to what went in, not to what is left after cancellation.
            parts = [left, *(operand[position] for operand in claim.operands.values())]
            scale = np.max([np.where(np.isfinite(p), np.abs(p), 0) for p in parts], axis=0)
            moved = abs(jittered.values[0][position] - left) + abs(
                jittered.values[1][position] - right
            )
            same |= np.abs(left - right) <= _TOLERANCE * scale + 100 * moved + 1e-12
            same |= _has_left_the_numbers(claim)
        differ |= ~same
    return differ


def _has_nan(state: State) -> Array:
    """How far a NaN has spread through a state is no part of any law."""
    return np.any([part != part for part in state], axis=0)


def _has_left_the_numbers(claim: _Claim) -> Array:
    """A formula such as Welford's holds on finite values only, and any sum may overflow."""

    def reaches(state: State, size: float) -> Array:
        return np.any([~(abs(part.astype(float)) < size) for part in state], axis=0)

    operands = [state for name, state in claim.operands.items() if name != "identity"]
    if not operands:
        return np.array(False)
    left, right = (reaches(side, np.inf) for side in claim.values)
    was_finite = ~np.any([reaches(state, np.inf) for state in operands], axis=0)
    is_huge = np.any([reaches(state, 1e75) for state in operands], axis=0)
    return (left & right) | ((left | right) & was_finite & is_huge)


def _explain(claim: _Claim, line: int) -> str:
    def show(state: State) -> str:
        parts = [f"{part.flat[line].item():.7g}" for part in state]
        return parts[0] if len(parts) == 1 else f"({', '.join(parts)})"

    given = ", ".join(f"{name} = {show(state)}" for name, state in claim.operands.items())
    left, right = map(show, claim.values)
    return (
        f"breaks the {claim.law} law: with {given}, "
        f"{claim.left} is {left} but {claim.right} is {right}"
    )
