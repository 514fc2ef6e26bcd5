"""The pieces that a gradient is built from.

Factors meet a gradient one at a time, in the order of the chain rule. A reciprocal, or a product
of several factors by themselves, could leave the range of floats where the gradient does not.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import reduce

import numpy as np

from axisfold.language.dtypes import DType, register_type
from axisfold.language.graph import (
    Fold,
    Level,
    Node,
    Scan,
    constant,
    explained,
    part,
    pick,
    state,
)
from axisfold.lowering.nodes import make, select, select_or

_REORDERED = "The same value, in another order if the first leaves the range"


def times(a: Node, b: Node | float) -> Node:
    """A product in which a zero wins."""
    b = b if isinstance(b, Node) else constant(b, a.dtype)
    for literal, other in ((a, b), (b, a)):
        if literal.op == "const" and literal.attr == 1:
            return other
    return make("times", *((b, a) if a.level < b.level else (a, b)))  # a loop tests that one once


def over(a: Node, b: Node) -> Node:
    """A quotient in which a zero `a`, or an infinite `b`, wins."""
    if b.op == "const" and tiny(b.dtype) <= abs(b.attr) <= 1 / tiny(b.dtype):
        return times(a, 1 / b.attr)
    return make("over", a, b)


def times_over(a: Node, b: Node, divisor: Node) -> Node:
    """Where a * b leaves the range and the result does not, a / divisor stays in it."""
    product = times(a, b)
    if product in (a, b):
        return over(product, divisor)
    return reordered(is_normal(product), over(product, divisor), times(over(a, divisor), b))


def reordered(is_in_range: Node, usual: Node, other: Node) -> Node:
    """One of two values that only rounding tells apart."""
    return explained(select(is_in_range, usual, other), _REORDERED)


def is_reordered(n: Node) -> bool:
    return n.op == "where" and n.attr == _REORDERED


def negated(value: Node) -> Node:
    return value.args[0] if value.op == "neg" else make("neg", value)


def masked(value: Node, mask: Node) -> Node:
    if max(value.level, mask.level) == Level.LINE and value.op != "const":
        # Under a `where`, the sums in the value would wait for the mask, and take another pass.
        return times(value, select_or(mask, constant(1, value.dtype), 0))
    return select_or(mask, value, 0)


def added(terms: Sequence[Node]) -> Node:
    """Equal terms are counted, and those that are constant on a line meet first."""
    counts: Counter[Node] = Counter()
    for term in sorted(terms, key=lambda term: term.level):
        counts.update({term.args[0]: -1} if term.op == "neg" else {term: 1})

    def add(a: Node, b: Node) -> Node:
        if b.op == "neg":
            return make("sub", a, b.args[0])
        return make("sub", b, a.args[0]) if a.op == "neg" else make("add", a, b)

    return reduce(add, (negated(v) if n == -1 else times(v, n) for v, n in counts.items()))


def tiny(dtype: DType) -> float:
    """The least normal number of the type that computes this one."""
    return float(np.finfo(register_type(dtype).numpy).tiny)


def is_finite(value: Node) -> Node:
    return make("lt", make("abs", value), math.inf)


def is_normal(value: Node) -> Node:
    return make("and", make("le", tiny(value.dtype), make("abs", value)), is_finite(value))


def is_extreme(value: Node, extreme: Node) -> Node:
    return make("or", make("eq", value, extreme), make("ne", value, value))


def plain_fold(operator: str, identity: float, value: Node) -> Fold:
    combine = (make(operator, *state("a", [value.dtype]), *state("b", [value.dtype])),)
    return Fold((value,), (constant(identity, value.dtype),), combine, combine)


def summed(value: Node) -> Node:
    return pick(plain_fold("add", 0, value).node("sum"), 0)


def running_sum(value: Node, reverse: bool = False, exclusive: bool = False) -> Node:
    return part(plain_fold("add", 0, value).node(Scan("cumsum", reverse, exclusive, True)), 0)


def along(value: Node, like: Node) -> Node:
    """The same value, on the axis that `like` lies along even if it does not vary there."""
    return value if value.level == like.level else varying_like(value, like)


def varying_like(value: Node, like: Node) -> Node:
    return select(like if like.dtype.kind == "bool" else make("eq", like, like), value, value)
