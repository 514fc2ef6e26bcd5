"""A running sum or product may round, but never steps the wrong way."""

import numpy as np

from axisfold.language.graph import Fold, Node
from axisfold.language.primitives import Array

_NEUTRAL = {"add": 0, "mul": 1}


def scanned_term(result: Node) -> Node | None:
    """What an output is the running sum or product of, if it is one, of floats."""
    if result.op != "part" or result.args[0].op != "scan" or not result.dtype.is_float:
        return None
    fold = Fold.of(result.args[0])
    is_one = fold.is_plain and fold.operator(result.attr) in _NEUTRAL
    return fold.inputs[result.attr] if is_one else None


def missteps(result: Node, terms: Array, got: Array) -> Array:
    """The elements that moved against their term, given as ranges, or moved over a neutral one."""
    scan = result.args[0]
    operator = str(Fold.of(scan).operator(result.attr))
    order = slice(None, None, -1 if scan.attr.reverse else 1)
    terms, got = np.broadcast_to(terms, got.shape)[:, order], got[:, order].astype(np.float64)
    terms = terms[:, :-1] if scan.attr.exclusive else terms[:, 1:]
    low, high = terms["low"], terms["high"]
    if operator == "mul":
        got, (low, high) = abs(got), (np.where(low < 0, 0, low), np.maximum(high, -low))
    before, after, neutral = got[:, :-1], got[:, 1:], _NEUTRAL[operator]
    wrong = np.zeros(got.shape, bool)
    wrong[:, 1:] = ((low >= neutral) & (after < before)) | ((high <= neutral) & (after > before))
    return wrong[:, order]
