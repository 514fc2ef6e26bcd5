"""The derivative of each elementwise operation on floats."""

import math
from collections.abc import Callable, Sequence

from axisfold.gradients.terms import Factor
from axisfold.language.graph import Node, constant
from axisfold.lowering.nodes import make, select

Slopes = Sequence[Sequence[Factor] | None]  # for each operand, the factors of its derivative


def _inverse(value: Node) -> Factor:
    return 1 / value.attr if value.op == "const" and value.attr else make("div", 1, value)


def _sign(value: Node) -> Node:
    below = select(make("lt", value, 0), -1, make("floor", value))
    return select(make("lt", 0, value), 1, below)


def _extreme(y: Node, a: Node, b: Node) -> Slopes:
    share = select(make("eq", a, b), 0.5, constant(1, y.dtype))
    return [[is_extreme(own, y), share] for own in (a, b)]


def is_extreme(value: Node, extreme: Node) -> Node:
    return make("or", make("eq", value, extreme), make("ne", value, value))


def _bell(x: Node, sign: int) -> Slopes:
    return [[make("exp", make("neg", make("mul", x, x))), sign * 2 / math.sqrt(math.pi)]]


def _tanh(_: Node, x: Node) -> Slopes:
    """1 - y * y would cancel in the tails."""
    small = make("exp", make("neg", make("abs", make("add", x, x))))
    share = _inverse(make("add", small, 1))
    return [[small, share, share, 4]]


# Each takes the result, then the operands.
SLOPES: dict[str, Callable[..., Slopes]] = {
    "add": lambda y, a, b: [[], []],
    "sub": lambda y, a, b: [[], [-1]],
    "mul": lambda y, a, b: [[b], [a]],
    "times": lambda y, a, b: [[b], [a]],
    "div": lambda y, a, b: [
        [_inverse(b)],
        [a, _inverse(b), _inverse(b), -1] if b.level < a.level else [y, _inverse(b), -1],
    ],
    "sqrt": lambda y, x: [[_inverse(y), 0.5]],
    "fmod": lambda y, a, b: [[], [make("round", make("div", make("sub", y, a), b))]],
    "neg": lambda y, x: [[-1]],
    "abs": lambda y, x: [[_sign(x)]],
    "where": lambda y, condition, a, b: [None, [condition], [make("not", condition)]],
    "maximum": _extreme,
    "minimum": _extreme,
    "cast": lambda y, x: [[]],
    "round_f16": lambda y, x: [[]],
    "round_bf16": lambda y, x: [[]],
    "exp": lambda y, x: [[y]],
    "exp2": lambda y, x: [[y, math.log(2)]],
    "expm1": lambda y, x: [[make("exp", x)]],
    "log": lambda y, x: [[_inverse(x)]],
    "log2": lambda y, x: [[_inverse(x), 1 / math.log(2)]],
    "log1p": lambda y, x: [[_inverse(make("add", x, 1))]],
    "erf": lambda y, x: _bell(x, 1),
    "erfc": lambda y, x: _bell(x, -1),
    "sin": lambda y, x: [[make("cos", x)]],
    "cos": lambda y, x: [[make("sin", x), -1]],
    "tanh": _tanh,
    "pow": lambda y, a, b: [[b, make("pow", a, make("sub", b, 1))], [y, make("log", a)]],
}
FLAT = ("floor", "round", "lookup")
