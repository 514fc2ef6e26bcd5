"""The derivative of each elementwise operation on floats."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

from axisfold.elementary.exponentials import sigmoid_slope, tanh
from axisfold.gradients.terms import is_extreme, masked, negated, over, times, times_over
from axisfold.language import definitions
from axisfold.language.definitions import Formula, traced
from axisfold.language.functions import sigmoid
from axisfold.language.graph import Node, constant
from axisfold.language.tensor import Tensor
from axisfold.lowering.nodes import make, select

Slopes = Sequence[Node | None]  # what each operand gets of the result's gradient


def _sign(value: Node) -> Node:
    below = select(make("lt", value, 0), -1, make("floor", value))
    return select(make("lt", 0, value), 1, below)


def _quotient(g: Node, y: Node, _: Node, b: Node) -> Slopes:
    return [over(g, b), negated(times_over(g, y, b))]


def _extreme(g: Node, y: Node, a: Node, b: Node) -> Slopes:
    share = times(g, select(make("eq", a, b), 0.5, constant(1, y.dtype)))
    return [masked(share, is_extreme(own, y)) for own in (a, b)]


# Each takes the result's gradient, the result, and then the operands. An elementary function has
# its slope in its definition.
SLOPES: dict[str, Callable[..., Slopes]] = {
    "add": lambda g, y, a, b: [g, g],
    "sub": lambda g, y, a, b: [g, negated(g)],
    "mul": lambda g, y, a, b: [times(g, b), times(g, a)],
    "times": lambda g, y, a, b: [times(g, b), times(g, a)],
    "div": _quotient,
    "over": _quotient,
    "sqrt": lambda g, y, x: [over(g, make("add", y, y))],
    "fmod": lambda g, y, a, b: [g, times(g, make("round", make("div", make("sub", y, a), b)))],
    "neg": lambda g, y, x: [negated(g)],
    "abs": lambda g, y, x: [times(g, _sign(x))],
    "where": lambda g, y, mask, a, b: [None, masked(g, mask), masked(g, make("not", mask))],
    "maximum": _extreme,
    "minimum": _extreme,
    "cast": lambda g, y, x: [g],
    "round_f16": lambda g, y, x: [g],
    "round_bf16": lambda g, y, x: [g],
}
FLAT = ("floor", "round", "lookup", "stop_gradient")

# Formulas with a slope of their own: that of their parts would cancel near 0.
_FORMULAS: dict[Formula, Formula] = {
    sigmoid: sigmoid_slope,
    sigmoid_slope: lambda x: sigmoid_slope(x) * tanh(x * -0.5),
}


@dataclass
class _Gradient:
    """The `g` of a definition's slope. In its products and quotients, a zero wins."""

    node: Node

    def __mul__(self, factor: Tensor | float) -> "_Gradient":
        return _Gradient(times(self.node, factor.node if isinstance(factor, Tensor) else factor))

    def __truediv__(self, divisor: Tensor) -> "_Gradient":
        return _Gradient(over(self.node, divisor.node))

    def __neg__(self) -> "_Gradient":
        return _Gradient(negated(self.node))


def shares(n: Node, gradient: Node) -> Iterable[tuple[Node, Node | None]]:
    """The values that a node is a function of, and what each gets of its gradient."""
    if n.op in definitions.SLOPES:
        found = traced(partial(definitions.SLOPES[n.op], _Gradient(gradient)), n, *n.args).returned
        return zip(n.args, [share.node for share in found], strict=True)
    x = n
    for _ in range(4 if n.op == "div" else 0):  # a formula's argument is down its first operands
        x = x.args[0] if x.args else x
        for formula, slope in _FORMULAS.items():
            if x.dtype is n.dtype and traced(formula, x).returned.node is n:
                return [(x, times(gradient, traced(slope, x).returned.node))]
    return zip(n.args, SLOPES[n.op](gradient, n, *n.args), strict=True)
