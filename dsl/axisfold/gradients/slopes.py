"""The derivative of each elementwise operation on floats."""

import math
from collections.abc import Callable, Iterable, Sequence

from axisfold.gradients.terms import is_extreme, masked, negated, over, times, times_over
from axisfold.language.graph import Node, constant
from axisfold.lowering.nodes import make, select, select_or

Slopes = Sequence[Node | None]  # what each operand gets of the result's gradient


def _sign(value: Node) -> Node:
    below = select(make("lt", value, 0), -1, make("floor", value))
    return select(make("lt", 0, value), 1, below)


def _quotient(g: Node, y: Node, _: Node, b: Node) -> Slopes:
    return [over(g, b), negated(times_over(g, y, b))]


def _extreme(g: Node, y: Node, a: Node, b: Node) -> Slopes:
    share = times(g, select(make("eq", a, b), 0.5, constant(1, y.dtype)))
    return [masked(share, is_extreme(own, y)) for own in (a, b)]


def _power(g: Node, y: Node, a: Node, b: Node) -> Slopes:
    logarithm = masked(make("log", a), make("or", make("ne", a, 0), make("lt", b, 0)))
    return [times(g, times(b, make("pow", a, make("sub", b, 1)))), times(g, times(y, logarithm))]


def _erf_slope(x: Node) -> Node:
    return make("mul", make("exp", make("neg", make("mul", x, x))), 2 / math.sqrt(math.pi))


def _decayed(x: Node) -> Node:
    return make("exp", select(make("lt", x, 0), x, make("neg", x)))


def _sigmoid(x: Node) -> Node:
    """As af.sigmoid writes it."""
    return make("div", select_or(make("lt", x, 0), _decayed(x), 1), make("add", 1, _decayed(x)))


def _sigmoid_slope(x: Node) -> Node:
    """y * (1 - y) would cancel in the upper tail."""
    below = make("add", 1, _decayed(x))
    return make("div", _decayed(x), make("mul", below, below))


def _sigmoid_bend(x: Node) -> Node:
    return make("mul", _sigmoid_slope(x), make("tanh", make("mul", x, -0.5)))


# Each takes the result's gradient, the result, and then the operands.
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
    "exp": lambda g, y, x: [times(g, y)],
    "exp2": lambda g, y, x: [times(g, make("mul", y, math.log(2)))],
    "expm1": lambda g, y, x: [times(g, make("exp", x))],
    "log": lambda g, y, x: [over(g, x)],
    "log2": lambda g, y, x: [times(over(g, x), 1 / math.log(2))],
    "log1p": lambda g, y, x: [over(g, make("add", x, 1))],
    "erf": lambda g, y, x: [times(g, _erf_slope(x))],
    "erfc": lambda g, y, x: [negated(times(g, _erf_slope(x)))],
    "sin": lambda g, y, x: [times(g, make("cos", x))],
    "cos": lambda g, y, x: [negated(times(g, make("sin", x)))],
    "tanh": lambda g, y, x: [times(g, make("mul", _sigmoid_slope(make("add", x, x)), 4))],
    "pow": _power,
}
FLAT = ("floor", "round", "lookup")

# Formulas with a slope of their own: that of their parts would cancel near 0.
_FORMULAS = {_sigmoid: _sigmoid_slope, _sigmoid_slope: _sigmoid_bend}


def shares(n: Node, gradient: Node) -> Iterable[tuple[Node, Node | None]]:
    """The values that a node is a function of, and what each gets of its gradient."""
    x = n
    for _ in range(4 if n.op == "div" else 0):  # a formula's argument is down its first operands
        x = x.args[0] if x.args else x
        for formula, slope in _FORMULAS.items():
            if x.dtype is n.dtype and formula(x) is n:
                return [(x, times(gradient, slope(x)))]
    return zip(n.args, SLOPES[n.op](gradient, n, *n.args), strict=True)
