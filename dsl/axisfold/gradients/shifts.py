"""Proves that results do not depend on a line's extreme, as softmax's does not on max(x).

Such an extreme needs no gradient, which saves two passes. Moving it by some amount adds a multiple
of that amount to each value made from it, or multiplies it by exp of a multiple, or else the proof
gives up.
"""

import math
from collections.abc import Sequence
from fractions import Fraction
from typing import NamedTuple

from axisfold.gradients.terms import is_reordered
from axisfold.language.graph import Fold, Level, Node, walk

Monomial = frozenset[tuple[Node, int]]  # values that are constant on the line, and their powers


class _Change(NamedTuple):
    multiplies: bool
    rate: dict[Monomial, Fraction]


_NONE = _Change(False, {})


def is_immaterial(extreme: Node, results: Sequence[Node]) -> bool:
    changes: dict[Node, _Change | None] = {extreme: _Change(False, {frozenset(): Fraction(1)})}
    for n in walk(results, stop=lambda n: n is extreme):
        if n is not extreme:
            is_still = all(changes[arg] == _NONE for arg in n.args)
            found = _NONE if is_still else _change(n, changes)
            changes[n] = _NONE if found and not found.rate else found
    return all(changes[result] == _NONE for result in results)


def _tested_for_infinity(n: Node) -> Node | None:
    is_test = n.op == "eq" and n.args[0].op == "abs" and n.args[1].op == "const"
    return n.args[0].args[0] if is_test and n.args[1].attr == math.inf else None


def _change(n: Node, changes: dict[Node, _Change | None]) -> _Change | None:
    if tested := _tested_for_infinity(n):
        return changes[tested] and _NONE
    if is_reordered(n):
        return changes[n.args[1]]
    if n.op in ("pick", "part"):
        return _of_a_fold(n, changes)
    own = [change for arg in n.args if (change := changes[arg])]
    if len(own) < len(n.args):
        return None
    adds, multiplies = (
        all(c.multiplies == way or not c.rate for c in own) for way in (False, True)
    )
    op = {"times": "mul", "over": "div"}.get(n.op, n.op)
    power = 1 if op == "mul" else -1
    match op:
        case "add" | "sub" if adds:
            return _Change(False, _sum(own[0], own[1], 1 if n.op == "add" else -1))
        case "add" | "sub" | "maximum" | "minimum" if own[0] == own[1]:
            return own[0]
        case "mul" | "div" if multiplies:
            return _Change(True, _sum(own[0], own[1], power))
        case "mul" | "div" if own[1] == _NONE:
            return _scaled(own[0], n.args[1], power)
        case "mul" if own[0] == _NONE:
            return _scaled(own[1], n.args[0], 1)
        case "neg":
            return own[0] if multiplies else _Change(False, _sum(_NONE, own[0], -1))
        case "exp" | "log" if own[0].multiplies == (n.op == "log"):
            return _Change(n.op == "exp", own[0].rate)
        case "cast" if n.dtype.is_float:
            return own[0]
        case "where" if own[0] == _NONE:
            return _of_either(n, own[1], own[2])
    return None


def _of_a_fold(n: Node, changes: dict[Node, _Change | None]) -> _Change | None:
    source = n.args[0]
    if source.op == "top_k":
        return changes[source.args[0]] and (_NONE if n.attr else changes[source.args[0]])
    if source.op == "spread" or not (fold := Fold.of(source)).is_plain:
        return None
    change, operator = changes[fold.inputs[n.attr]], fold.operator(n.attr)
    keeps = operator in ("maximum", "minimum") or (
        operator == "add" and change and change.multiplies
    )
    return change if keeps else None


def _of_either(n: Node, yes: _Change, no: _Change) -> _Change | None:
    def absorbs(arm: Node, change: _Change) -> bool:
        if arm.op != "const":
            return False
        return not math.isfinite(arm.attr) or (arm.attr == 0 and change.multiplies)

    if yes == no or absorbs(n.args[1], no) or _tested_for_infinity(n.args[0]) is n.args[1]:
        return no
    return yes if absorbs(n.args[2], yes) else None


def _sum(a: _Change, b: _Change, sign: int) -> dict[Monomial, Fraction]:
    rate = {key: a.rate.get(key, 0) + sign * b.rate.get(key, Fraction()) for key in a.rate | b.rate}
    return {key: value for key, value in rate.items() if value}


def _scaled(change: _Change, by: Node, power: int) -> _Change | None:
    if by.level > Level.LINE:
        return None
    if by.op == "const" and 0 < abs(by.attr) < math.inf:
        return _Change(False, {k: v * Fraction(by.attr) ** power for k, v in change.rate.items()})

    def raised(key: Monomial) -> Monomial:
        powers = dict(key) | {by: dict(key).get(by, 0) + power}
        return frozenset(each for each in powers.items() if each[1])

    return _Change(False, {raised(key): value for key, value in change.rate.items()})
