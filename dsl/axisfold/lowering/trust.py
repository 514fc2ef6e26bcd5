"""When a scan that groups its elements in blocks is as good as a loop that takes them in order.

A block's own state may leave the range where the running state does not. So each result is tested,
and from the first that fails, the rest of the line is taken in order.
"""

import math
from functools import reduce

from axisfold.language.dtypes import BOOL, F64
from axisfold.language.graph import Fold, Node, constant
from axisfold.lowering.nodes import make


def trusted(fold: Fold) -> Node:
    """A test of state "a"."""
    tests = [
        _test(fold, position)
        for position, value in enumerate(fold.inputs)
        if value.dtype.is_float and fold.operator(position) not in ("maximum", "minimum")
    ]
    return reduce(lambda a, b: make("and", a, b), tests or [constant(True, BOOL)])


def _test(fold: Fold, position: int) -> Node:
    value, identity = fold.state("a")[position], fold.identity[position]
    size = make("abs", value)
    if fold.is_plain and fold.operator(position) == "mul":
        # A block's product is the ratio of two results, so it can neither overflow nor underflow.
        most = 2.0**510 if value.dtype is F64 else 2.0**62
        return make("and", make("le", 1 / most, size), make("le", size, most))
    is_finite = make("lt", size, math.inf)
    if identity.op == "const" and math.isinf(identity.attr):
        return make("or", is_finite, make("eq", value, identity))
    return is_finite
