"""Finds where a mask on af.index() leaves a sweep little to do for the rest of a line."""

from collections.abc import Sequence
from typing import NamedTuple

from axisfold.language.dtypes import BOOL
from axisfold.language.graph import Level, Node, constant, rewrite, with_args
from axisfold.language.primitives import primitive
from axisfold.lowering.reuse import cost
from axisfold.lowering.schedule import Schedule

_MOST_TRIED = 3  # of the bounds, at each end


class Beyond(NamedTuple):
    """What a sweep's roots are at every index above `bound`, which is constant on a line."""

    bound: Node
    roots: list[Node]


def beyond_a_bound(schedule: Schedule, roots: Sequence[Node], given: Node | None) -> Beyond | None:
    """The bound that saves most, if it at least halves the work."""

    def effort(some: Sequence[Node]) -> int:
        return cost(schedule.work(some, given)) + len(schedule.reads(some, given))

    found = filter(None, map(_bound_of, schedule.work(roots, given)))
    ready = {*schedule.uniforms, *schedule.line_values}
    bounds = [bound for bound in dict.fromkeys(found) if bound in ready or bound.op == "const"]
    # Each try rewrites the whole sweep. An outer mask is met first, or else last.
    tried = dict.fromkeys(bounds[:_MOST_TRIED] + bounds[-_MOST_TRIED:])
    choices = [Beyond(bound, _simplified(roots, bound, given)) for bound in tried]
    best = min(choices, key=lambda choice: effort(choice.roots), default=None)
    return best if best and 2 * effort(best.roots) <= effort(roots) else None


def _bound_of(n: Node) -> Node | None:
    for position, other in (n.args, n.args[::-1]) if primitive(n.op).compares else ():
        if position.op == "index" and other.level <= Level.LINE:
            return other
    return None


def _simplified(roots: Sequence[Node], bound: Node, given: Node | None) -> list[Node]:
    def is_left_alone(n: Node) -> bool:
        return n.level <= Level.LINE or n.op in ("part", "whole") or n is given

    def rule(old: Node, args: list[Node]) -> Node:
        if is_left_alone(old):
            return old
        if _bound_of(old) is bound:
            return constant(old.op == "ne" or (old.op != "eq" and old.args[0] is bound), BOOL)
        known = [arg for arg in args if arg.op == "const" and arg.dtype is BOOL]
        if old.op == "where" and args[0] in known:
            return args[1] if args[0].attr else args[2]
        if known and old.op == "not":
            return constant(not known[0].attr, BOOL)
        if known and old.op in ("and", "or"):
            decides = bool(known[0].attr) == (old.op == "or")
            return known[0] if decides else args[args[0] is known[0]]
        return with_args(old, args)

    return rewrite(roots, rule, is_left_alone)
