"""Lets a power of two cancel, in formulas such as sqrt(sum((x * scale) ** 2)) / scale.

The scale keeps the formula's values in range, and dividing a gradient by it would take that one
out. So the division waits until the gradient comes to the multiplication, or to an argument.
"""

import math
from collections import Counter
from collections.abc import Collection
from functools import reduce
from typing import NamedTuple

from axisfold.gradients.terms import times, tiny
from axisfold.language.dtypes import register_type
from axisfold.language.graph import Level, Node, constant, walk
from axisfold.language.promotion import convert
from axisfold.lowering.nodes import select

_PRODUCTS = ("mul", "times")


class Scaled(NamedTuple):
    """A value that has yet to be multiplied by the reciprocals of some scales."""

    value: Node
    waiting: tuple[Node, ...] = ()

    @property
    def node(self) -> Node:
        return reduce(_multiplied, self.waiting, self.value)


def _multiplied(value: Node, factor: Node) -> Node:
    return times(value, convert(factor, value.dtype))


def in_common(terms: Collection[Scaled]) -> tuple[list[Node], tuple[Node, ...]]:
    """Their values, and what all are waiting for. The other factors are applied."""
    common = reduce(lambda a, b: a & b, (Counter(term.waiting) for term in terms))
    values = [
        reduce(_multiplied, (Counter(own) - common).elements(), value) for value, own in terms
    ]
    return values, tuple(common.elements())


def through_scale(n: Node, gradient: Scaled) -> tuple[Node, Scaled] | None:
    """The operand and its gradient, if the node only applies a scale that can cancel."""
    if n.op not in (*_PRODUCTS, "div"):
        return None
    for operand, scale in (n.args, n.args[::-1]) if n.op in _PRODUCTS else (n.args,):
        if (inverse := _reciprocal(scale)) is None:
            continue
        factor, undone = (inverse, scale) if n.op == "div" else (scale, inverse)
        if undone in gradient.waiting:
            at = gradient.waiting.index(undone)
            rest = gradient.waiting[:at] + gradient.waiting[at + 1 :]
            return operand, Scaled(gradient.value, rest)
        if _can_wait(operand, undone):
            return operand, Scaled(gradient.value, (*gradient.waiting, factor))
    return None


def _can_wait(operand: Node, scale: Node) -> bool:
    """Whether the operand was multiplied by the scale, and its gradient keeps one dtype."""
    floats = [n for n in walk([operand]) if n.dtype.is_float and n.level >= Level.LINE]
    is_scaled = any(n.op in _PRODUCTS and scale in n.args for n in floats)
    return is_scaled and {register_type(n.dtype) for n in floats} == {register_type(scale.dtype)}


def _reciprocal(scale: Node) -> Node | None:
    """Of a power of two, or of a line's choice among some."""
    if scale.op == "const":
        is_normal = tiny(scale.dtype) <= scale.attr <= 1 / tiny(scale.dtype)
        is_exact = is_normal and math.frexp(scale.attr)[0] == 0.5
        return constant(1 / scale.attr, scale.dtype) if is_exact else None
    if scale.op != "where" or scale.level > Level.LINE:
        return None
    yes, no = map(_reciprocal, scale.args[1:])
    return select(scale.args[0], yes, no) if yes and no else None
