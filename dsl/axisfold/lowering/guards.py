"""Finds the folds that only one arm of a `where` needs, so that other lines can skip them."""

from collections import defaultdict
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from axisfold.language.dtypes import BOOL
from axisfold.language.graph import (
    REDONE,
    Fold,
    Level,
    Node,
    constant,
    node,
    pick,
    redone,
    rewrite,
    state,
    walk,
    with_args,
)
from axisfold.lowering.nodes import make

_MOST_ARMS = 4  # a value deeper in a chain of choices is guarded by the outer ones alone


class Arm(NamedTuple):
    """One side of a `where` whose condition is constant on a line."""

    condition: Node
    holds: bool
    is_rare: bool


Arms = tuple[Arm, ...]


def arms_around(roots: Sequence[Node], up_to: Level = Level.LINE) -> dict[Node, Arms]:
    """For each value, the arms that are taken whenever it is needed, of conditions `up_to`."""
    around: dict[Node, Arms] = dict.fromkeys(roots, ())
    for n in reversed(walk(roots)):
        for position, operand in enumerate(n.args):
            own = (*around[n], *_arm(n, position, up_to))[:_MOST_ARMS]
            if n.op == "inner":  # which needs all of inside, wherever it is needed
                own = tuple(arm for arm in own if not arm.condition.varies_inside)
            around[operand] = tuple(arm for arm in around.get(operand, own) if arm in own)
    return around


def _anywhere_inside(arm: Arm) -> Arm:
    """A kernel that folds over inside takes a pass for all of inside, or for none."""
    if not arm.condition.varies_inside:
        return arm
    takes = arm.condition if arm.holds else make("not", arm.condition)
    either = (make("or", *state("a", [BOOL]), *state("b", [BOOL])),)
    anywhere = Fold((takes,), (constant(False, BOOL),), either, either).over_inside("any")
    return Arm(pick(anywhere, 0), True, arm.is_rare)


def _arm(n: Node, position: int, up_to: Level) -> Arms:
    if n.op != "where" or position == 0 or not Level.UNIFORM <= n.args[0].level <= up_to:
        return ()
    if n.attr == REDONE and position == 1:  # nearly every line needs it, so it does not wait
        return ()
    return (Arm(n.args[0], position == 1, n.attr == REDONE),)


def guard_of(arms: Arms) -> Node:
    """A line value that says whether the line takes all these arms."""
    tests = [arm.condition if arm.holds else make("not", arm.condition) for arm in arms]
    guard = reduce(lambda a, b: make("and", a, b), tests)
    if guard.level == Level.LINE:
        return guard
    return node("and", BOOL, guard, guard, level=Level.LINE)


def guarded_folds(roots: Sequence[Node], speculates: bool) -> dict[Node, Arms]:
    """If it `speculates`, a plain fold does not wait for a condition that is known no sooner."""
    depths = Depths()
    found = {}
    around = arms_around(roots)
    folds_inside = any(n.op == "inner" for n in around)
    for n, arms in around.items():
        if n.op != "fold":
            continue
        if folds_inside:
            arms = tuple(map(_anywhere_inside, arms))
        if speculates and Fold.of(n).is_plain:
            arms = tuple(arm for arm in arms if depths.of(arm.condition) < depths.of(n))
        if arms:
            found[n] = arms
    return found


class Depths:
    """How many passes a value needs, one after another."""

    def __init__(self) -> None:
        self._known: dict[Node, int] = {}

    def of(self, value: Node) -> int:
        for n in walk([value], stop=self._known.__contains__):
            if n not in self._known:
                before = max((self._known[operand] for operand in n.args), default=0)
                self._known[n] = before + (n.op in ("fold", "top_k", "spread", "kth"))
        return self._known[value]


def fold_unscaled_first(roots: Sequence[Node]) -> list[Node]:
    """A fold of v * where(fits, 1, scale) need not wait for the pass that finds `fits`.

    It is taken unscaled in that pass, or in an earlier one, and again only where that did not fit.
    """
    depths = Depths()
    scalings: dict[Node, set[Node]] = defaultdict(set)  # the conditions that scale each value
    for n in walk(roots):
        if n.level == Level.ELEMENT or n.op == "fold":
            scalings[n].update(*(scalings[operand] for operand in n.args))
        if n.op == "inner" and any(fits.varies_inside for fits in scalings[n]):
            scalings[n].add(n)  # it mixes lines that fit with lines that may not
        if n.op == "mul" and n.level == Level.ELEMENT:
            scalings[n].update(operand.args[0] for operand in n.args if _is_scale(operand))

    def rule(old: Node, args: list[Node]) -> Node:
        new = with_args(old, args)
        if old.op != "pick" or len(scalings[old.args[0]]) != 1:
            return new
        (fits,) = (rewritten[condition] for condition in scalings[old.args[0]])
        unscaled = pick(_assuming(fits, args[0]), old.attr)
        return redone(fits, unscaled, new) if depths.of(unscaled) <= depths.of(fits) else new

    rewritten: dict[Node, Node] = {}
    for old in walk(roots):
        rewritten[old] = rule(old, [rewritten[operand] for operand in old.args])
    return [rewritten[root] for root in roots]


def _is_one(value: Node) -> bool:
    return value.op == "const" and value.attr == 1


def _is_scale(value: Node) -> bool:
    return value.op == "where" and value.level == Level.LINE and _is_one(value.args[1])


def _assuming(condition: Node, value: Node) -> Node:
    def rule(old: Node, args: list[Node]) -> Node:
        if old.op == "where" and old.args[0] is condition:
            return args[1]
        if old.op == "mul" and any(map(_is_one, args)) and not any(map(_is_one, old.args)):
            return args[0] if _is_one(args[1]) else args[1]
        return with_args(old, args)

    return rewrite([value], rule, stop=lambda n: n is condition)[0]
