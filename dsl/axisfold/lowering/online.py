"""Lets one reading of a line serve several passes.

A second pass usually sums some function of v - c, where c came from the first. A block of the line
can use a c of its own, and its sums be shifted to the line's c afterwards. That works for exp, with
the block's maximum, and for the difference and its square, with the block's mean. A shift by zero
changes no bit, so what was exact stays so.

In an op that folds over inside, the exp may weigh other values, as in attention.
"""

from collections.abc import Mapping
from functools import reduce
from typing import NamedTuple

import numpy as np

from axisfold.language.dtypes import BOOL, I32
from axisfold.language.graph import (
    Fold,
    Level,
    Node,
    constant,
    explained,
    node,
    state,
    substitute,
    walk,
)
from axisfold.language.promotion import convert
from axisfold.lowering.nodes import make, select
from axisfold.lowering.schedule import Schedule, Sweep

BLOCK_LENGTH = node("state", I32, attr=("n", 0), level=Level.STATE)


class Online(NamedTuple):
    """A block's state is "b" after pass 1, and "a" after a later one."""

    local: dict[Node, Node]  # what stands for each c, and each normaliser, within a block
    values: list[Node]  # each v
    shifted: dict[Sweep, list[Node]]  # each later pass's fields, as the line's c would leave them
    # Whether a block's weighted sums are not finite. With the line's c they may be.
    lost: dict[Sweep, Node]


class Factor(NamedTuple):
    operator: str  # mul or div
    value: Node


def _fields(sweep: Sweep) -> list[tuple[str | None, Node]]:
    """The operator and the term of each field."""
    folds = [Fold.of(fold) for fold in sweep.folds]
    return [
        (f.operator(at) if f.is_plain else None, v) for f in folds for at, v in enumerate(f.inputs)
    ]


def _difference(term: Node) -> Node:
    """The d of exp(d * scale), of d * d, or of d itself."""
    if term.op in ("exp", "exp_nonpositive"):
        term = term.args[0]
        while term.op in ("mul", "div") and term.args[1].level <= Level.UNIFORM:
            term = term.args[0]
        return term.args[1] if term.op == "mul" and term.args[0].level <= Level.UNIFORM else term
    return term.args[0] if term.op == "mul" and term.args[0] is term.args[1] else term


def _block_mean(v: Node, totals: Mapping[tuple[str | None, Node], Node], length: Node) -> Node:
    """If the block's sum has overflowed, a sum of a fraction of each element may stand in."""
    total, count = totals["add", v], make("maximum", length, 1)
    mean, largest = make("div", total, count), float(np.finfo(v.dtype.numpy).max)
    for (operator, term), scaled in totals.items():
        is_fraction = term.op == "mul" and term.args[0] is v and term.args[1].op == "const"
        if operator == "add" and is_fraction and 0 < term.args[1].attr < 1:
            careful = make("div", make("div", scaled, count), term.args[1])
            finite = make("maximum", make("minimum", careful, largest), -largest)
            return select(make("le", make("abs", total), largest), mean, finite)
    return mean


def _factors(term: Node) -> list[Factor]:
    if term.op == "div" and term.args[1].level == Level.LINE and term.level > Level.LINE:
        return [*_factors(term.args[0]), Factor("div", term.args[1])]
    is_product = term.op == "mul" and term.level > Level.LINE
    return [f for arg in term.args for f in _factors(arg)] if is_product else [Factor("mul", term)]


def _unweighted(term: Node, schedule: Schedule) -> tuple[Node, list[Factor]]:
    """The exp of a weighted term, and what normalises that. No other factor may need a pass."""
    late = [each for each in _factors(term) if _needs_a_pass(each.value, schedule)]
    exps = [each for each in late if each.value.op.startswith("exp") and each.operator == "mul"]
    if len(exps) != 1 or not schedule.program.folds_inside:
        return term, []
    rest = [each for each in late if each not in exps]
    is_plain = all(_normalises(each, exps[0].value) for each in rest) and len(rest) < 2
    return (exps[0].value, rest) if is_plain else (term, [])


def _normalises(factor: Factor, exp: Node) -> bool:
    """Whether it divides by the exp's own sum. That is at least 1, so it can wait for the total."""
    operator, total = factor
    if operator == "mul":
        if total.op != "div" or total.args[0] is not constant(1, total.dtype):
            return False
        total = total.args[1]
    fold = Fold.of(total.args[0]) if total.op == "pick" else None
    return bool(fold and fold.is_plain and (fold.operator(0), *fold.inputs) == ("add", exp))


def _needs_a_pass(value: Node, schedule: Schedule) -> bool:
    results = {n for each in schedule.passes for n in each.picks}
    return not results.isdisjoint(walk([value]))


def _with_pass(online: Online, of: Sweep, schedule: Schedule) -> Online | None:
    first, fields = _fields(schedule.passes[0]), _fields(of)
    block = state("b", [p.dtype for p in schedule.passes[0].picks])
    sums = state("a", [p.dtype for p in of.picks])
    local, values, shifted, lost = dict(online.local), list(online.values), [], []
    for (operator, whole_term), total in zip(fields, sums, strict=True):
        term, normalisers = _unweighted(whole_term, schedule)
        d = _difference(term)
        if operator != "add" or d.op != "sub" or not d.dtype.is_float:
            return None
        (v, c), is_exp = d.args, term.op.startswith("exp")
        source = ("maximum" if is_exp else "add", v)
        if source not in first or c not in schedule.stages[1].saves:
            return None
        if schedule.program.folds_inside and c.varies_inside:
            return None
        own, length = block[first.index(source)], convert(BLOCK_LENGTH, d.dtype)
        if is_exp:
            floor = make("maximum", own, float(np.finfo(d.dtype.numpy).min))
            stand_in = explained(floor, "Finite, so that a block of -inf sums to 0")
        else:
            stand_in = _block_mean(v, dict(zip(first, block, strict=True)), length)
        top = schedule.passes[0].picks[first.index(source)]
        bounds_v = c is top or (c.op == "maximum" and top in c.args and not normalisers)
        if local.setdefault(c, stand_in) is not stand_in or (is_exp and not bounds_v):
            return None
        shift = make("sub", stand_in, c)
        if is_exp:
            shifted.append(make("mul", total, substitute([term], {d: shift})[0]))
            for each in normalisers:
                local[each.value] = constant(1, d.dtype)
                shifted[-1] = make(each.operator, shifted[-1], each.value)
        elif term is d:
            shifted.append(make("add", total, make("mul", length, shift)))
        elif ("add", d) in fields:
            linear = sums[fields.index(("add", d))]
            more = make(
                "mul", shift, make("add", make("add", linear, linear), make("mul", length, shift))
            )
            shifted.append(select(make("eq", total, np.inf), total, make("add", total, more)))
        else:
            return None
        values += [v] * (v not in values)
        if term is not whole_term:
            lost.append(node("not", BOOL, make("lt", make("abs", total), np.inf)))
    any_lost = {of: reduce(lambda a, b: node("or", BOOL, a, b), lost)} if lost else {}
    return Online(local, values, online.shifted | {of: shifted}, online.lost | any_lost)


def online_form(schedule: Schedule) -> Online | None:
    """For as many of the passes after the first as allow it."""
    program, online = schedule.program, Online({}, [], {}, {})
    if len(schedule.passes) < 2 or program.takes:
        return None
    if program.folds_inside and schedule.passes[0].varies_inside:
        return None
    for each in schedule.passes[1:]:
        if not (more := _with_pass(online, each, schedule)):
            break
        online = more
    return online if online.shifted else None
