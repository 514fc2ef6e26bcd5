"""When a scan that groups its elements in blocks is as good as a loop that takes them in order.

A block's own state may leave the range where the running state does not. So each result is tested,
and from the first that fails, the rest of the line is taken in order.
"""

import math
from functools import reduce

from axisfold.language.dtypes import BOOL, F64
from axisfold.language.graph import Fold, Node, constant
from axisfold.lowering.nodes import make


def trusted(fold: Fold, with_margin: bool = False) -> Node:
    """A test of state "a". Two states that pass `with_margin` can be merged, and are trusted."""
    tests = [
        _test(fold, position, with_margin)
        for position, value in enumerate(fold.inputs)
        if value.dtype.is_float and fold.operator(position) not in ("maximum", "minimum")
    ]
    return reduce(lambda a, b: make("and", a, b), tests or [constant(True, BOOL)])


def _test(fold: Fold, position: int, with_margin: bool) -> Node:
    value, identity = fold.state("a")[position], fold.identity[position]
    size, root_of_range = make("abs", value), 2.0**510 if value.dtype is F64 else 2.0**62
    if fold.is_plain and fold.operator(position) == "mul":
        # A block's product is the ratio of two results, so it can neither overflow nor underflow.
        most = math.sqrt(root_of_range) / 2 if with_margin else root_of_range
        return make("and", make("le", 1 / most, size), make("le", size, most))
    fits = make("lt", size, root_of_range if with_margin else math.inf)
    if identity.op == "const" and math.isinf(identity.attr):
        return make("or", fits, make("eq", value, identity))
    return fits
