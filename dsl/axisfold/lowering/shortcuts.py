"""Cheaper ways through a step, which a loop may take after a test, with no change of any bit."""

from collections.abc import Sequence

from axisfold.language.graph import (
    Fold,
    Level,
    Node,
    constant,
    pick,
    redone,
    rewrite,
    walk,
    with_args,
)
from axisfold.lowering.guards import arms_around
from axisfold.lowering.nodes import make

_PASSING_ON_NAN = ("add", "sub", "mul", "div", "fma", "neg", "times", "where")
_IDEMPOTENT = ("maximum", "minimum", "max_fast", "min_fast", "and", "or")


def is_idempotent(fold: Fold) -> bool:
    """Whether it comes to the same if it takes an element twice."""
    return all(fold.operator(at) in _IDEMPOTENT for at in range(len(fold.inputs)))


def idle_test(steps: Sequence[Node]) -> Node | None:
    """For a fold that selects, a test that a step changes nothing, once every lane has stepped."""
    tests = set()
    for at, step in enumerate(steps):
        if step.op != "where":
            return None
        condition, chosen, other = step.args
        if _is_unchanged(chosen, other, at):
            tests.add(_about_the_element(condition))
        elif _is_unchanged(other, chosen, at):
            tests.add(make("not", condition))
        else:
            return None
    return tests.pop() if len(tests) == 1 else None


def _is_unchanged(arm: Node, other: Node, at: int) -> bool:
    """A field that holds an earlier index is its own minimum with this one."""
    if arm.op == "minimum" and other.op == "index" and other in arm.args:
        return any(each.attr == ("a", at) for each in arm.args)
    return arm.op == "state" and arm.attr == ("a", at)


def _about_the_element(condition: Node) -> Node:
    """One side of an `or` is enough, and the side that only asks about the state seldom holds."""
    sides = condition.args if condition.op == "or" else ()
    reading = [side for side in sides if any(n.level == Level.ELEMENT for n in walk([side]))]
    return reading[0] if len(reading) == 1 else condition


def sums_without_zero_tests(roots: Sequence[Node]) -> list[Node]:
    """Takes a sum of a gradient's products as IEEE's, and again on the lines where that is NaN."""
    arms = arms_around(roots)

    def rule(old: Node, args: list[Node]) -> Node:
        new = with_args(old, args)
        if old.op != "pick" or any(arm.is_rare for arm in arms[old]):
            return new
        fold = Fold.of(args[0])
        if len(fold.inputs) > 1 or fold.operator(0) != "add":
            return new
        work = walk(fold.inputs, stop=lambda n: n.level < Level.ELEMENT or n.op == "part")
        terms = tuple(without_zero_tests(fold.inputs, work, signed=False))
        quick = pick(fold._replace(inputs=terms).node(args[0].attr), 0)
        return new if quick is new else redone(make("eq", quick, quick), quick, new)

    return rewrite(roots, rule)


def without_zero_tests(
    roots: Sequence[Node], work: Sequence[Node], signed: bool = True
) -> list[Node]:
    """The same values unless one is NaN, as a gradient's product differs from IEEE's only there.

    `work` is what is computed for each element, in order. Zeros keep their signs if `signed`.
    """
    hidden: set[Node] = set()  # whose NaN may change a root without making it NaN
    for n in reversed(work):
        if n in hidden or n.op not in _PASSING_ON_NAN or not n.dtype.is_float:
            hidden.update(n.args)
    own = {n for n in work if n.level >= Level.ELEMENT}

    def rule(old: Node, args: list[Node]) -> Node:
        if old.op == "times" and old in own and old not in hidden:
            return make("fma", *args, constant(0, old.dtype)) if signed else make("mul", *args)
        return with_args(old, args) if old in own else old

    return rewrite(roots, rule, stop=lambda n: n not in own or n.op == "part")
