"""The pieces that a gradient is built from."""

import math
from collections.abc import Sequence
from functools import reduce
from typing import NamedTuple

from axisfold.language.dtypes import BOOL, WEAK_INT, DType
from axisfold.language.graph import Fold, Level, Node, Ranks, constant, node, state
from axisfold.language.promotion import convert
from axisfold.lowering.nodes import make, select, select_or

Factor = Node | float  # a bool node is a mask


class Term(NamedTuple):
    """Literals stay apart until the end, so that a scale and its inverse can cancel."""

    value: Node
    scale: float = 1

    def times(self, *factors: Factor) -> "Term":
        value, scale = self
        for factor in factors:
            if not isinstance(factor, Node):
                scale *= factor
            elif factor.dtype is BOOL:
                value = select_or(factor, value, 0)
            elif factor.op == "const" and 0 < abs(factor.attr) < math.inf:
                scale *= factor.attr
            else:
                value = times(value, factor)
        return Term(value, scale)

    @property
    def node(self) -> Node:
        if abs(self.scale) == 1:
            return self.value if self.scale == 1 else make("neg", self.value)
        return times(self.value, constant(self.scale, self.value.dtype))


def times(a: Node, b: Node) -> Node:
    """A product in which a zero wins."""
    for literal, other in ((a, b), (b, a)):
        if literal.op == "const" and literal.attr == 1:
            return other
    return make("times", *((b, a) if a.level < b.level else (a, b)))  # a loop tests that one once


def added(terms: Sequence[Term]) -> Term:
    """Those that are constant on a line meet first."""
    scales: dict[Node, float] = {}
    for value, scale in sorted(terms, key=lambda term: term.value.level):
        scales[value] = scales.get(value, 0) + scale
    merged = [Term(*each) for each in scales.items()]

    def add(a: Term, b: Term) -> Term:
        if abs(a.scale) != abs(b.scale):
            a, b = (each if abs(each.scale) == 1 else Term(each.node) for each in (a, b))
        return Term(make("add" if a.scale == b.scale else "sub", a.value, b.value), a.scale)

    return reduce(add, merged)


def plain_fold(operator: str, identity: float, value: Node) -> Fold:
    combine = (make(operator, *state("a", [value.dtype]), *state("b", [value.dtype])),)
    return Fold((value,), (constant(identity, value.dtype),), combine, combine)


def length(ranks: Ranks, dtype: DType) -> Node:
    if isinstance(ranks, int):
        return constant(ranks, dtype)
    whole = node("scalar" if ranks else "count", WEAK_INT, attr=ranks, level=Level.UNIFORM)
    return convert(whole, dtype)


def along(value: Node, like: Node) -> Node:
    """The same value, on the axis that `like` lies along even if it does not vary there."""
    if value.level == like.level:
        return value
    return select(like if like.dtype is BOOL else make("eq", like, like), value, value)
