"""Lets one reading of a line serve two passes.

A second pass usually sums some function of v - c, where c came from the first. A block of the line
can use a c of its own, and its sums be shifted to the line's c afterwards. That works for exp, with
the block's maximum, and for the difference and its square, with the block's mean. A shift by zero
changes no bit, so what was exact stays so.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

from axisfold.language.dtypes import I32
from axisfold.language.graph import Fold, Level, Node, explained, node, state, substitute
from axisfold.language.promotion import convert
from axisfold.lowering.nodes import make, select
from axisfold.lowering.schedule import Schedule, Sweep

BLOCK_LENGTH = node("state", I32, attr=("n", 0), level=Level.STATE)


class Online(NamedTuple):
    """A block's state is "b" after pass 1, and "a" after pass 2."""

    local: dict[Node, Node]  # what stands for each c within a block
    shifted: list[Node]  # each field of pass 2, as the line's own c would have left it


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


def online_form(schedule: Schedule) -> Online | None:
    if len(schedule.passes) < 2 or schedule.program.takes:
        return None
    first, second = map(_fields, schedule.passes[:2])
    block, sums = (
        state(side, [p.dtype for p in of.picks])
        for side, of in zip("ba", schedule.passes, strict=False)
    )
    online = Online({}, [])
    for (operator, term), total in zip(second, sums, strict=True):
        d = _difference(term)
        if operator != "add" or d.op != "sub" or not d.dtype.is_float:
            return None
        (v, c), is_exp = d.args, term.op.startswith("exp")
        source = ("maximum" if is_exp else "add", v)
        if source not in first or c not in schedule.stages[1].saves:
            return None
        own, length = block[first.index(source)], convert(BLOCK_LENGTH, d.dtype)
        if is_exp:
            floor = make("maximum", own, float(np.finfo(d.dtype.numpy).min))
            local = explained(floor, "Finite, so that a block of -inf sums to 0")
        else:
            local = _block_mean(v, dict(zip(first, block, strict=True)), length)
        is_own_maximum = c is schedule.passes[0].picks[first.index(source)]
        if online.local.setdefault(c, local) is not local or (is_exp and not is_own_maximum):
            return None
        shift = make("sub", local, c)
        if is_exp:
            online.shifted.append(make("mul", total, substitute([term], {d: shift})[0]))
        elif term is d:
            online.shifted.append(make("add", total, make("mul", length, shift)))
        elif ("add", d) in second:
            linear = sums[second.index(("add", d))]
            more = make(
                "mul", shift, make("add", make("add", linear, linear), make("mul", length, shift))
            )
            online.shifted.append(
                select(make("eq", total, np.inf), total, make("add", total, more))
            )
        else:
            return None
    values = [n for _, term in second for n in schedule.work([_difference(term).args[0]])]
    return None if set(values) & set(schedule.stages[1].saves) else online
