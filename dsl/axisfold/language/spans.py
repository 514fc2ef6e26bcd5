"""Bounds on an integer value, as expressions that the host evaluates once a call."""

from collections.abc import Iterable, Mapping
from functools import partial, reduce
from itertools import product

import numpy as np

from axisfold.language.dtypes import BOOL, WEAK_INT, DType
from axisfold.language.graph import Node, constant, node
from axisfold.language.primitives import apply, primitive

Span = tuple[Node, Node]  # no value is below the first, or above the second

_LONGEST_SHIFT = 32  # which takes any number but 0 out of a narrow dtype, and none out of i64


def whole_range(dtype: DType) -> Span:
    dtype = dtype if dtype.is_integer else WEAK_INT
    return constant(dtype.lowest, WEAK_INT), constant(dtype.highest, WEAK_INT)


def span_of(value: Node, spans: Mapping[Node, Span]) -> Span:
    """From its operands' spans, as if the operation could not wrap."""
    op = value.op
    operands = [spans[arg] for arg in value.args[op == "where" :]]
    if op in ("add", "sub"):
        (a_low, a_high), b = operands
        b_low, b_high = b if op == "add" else b[::-1]
        return _on_host(op, a_low, b_low), _on_host(op, a_high, b_high)
    if op in ("where", "cast"):
        return _around(end for span in operands for end in span)
    if op == "mod":
        return _remainder(*operands)
    if op in ("and", "or", "xor"):
        return _bitwise(op, value.dtype, *operands)
    # The rest are monotonic in the last operand on either side of zero, and always in the first.
    *first, (low, high) = operands
    if op == "shl":
        low, high = (_on_host("minimum", end, _LONGEST_SHIFT) for end in (low, high))
    turns = {"floordiv": (-1, 0, 1), "abs": (0,), "shl": (0,), "shr": (0,)}.get(op, ())
    last = [low, high, *(_clamped(turn, (low, high)) for turn in turns if low is not high)]
    return _around(_on_host(op, *ends) for ends in product(*first, last))


def _remainder(a: Span, b: Span) -> Span:
    """It has the divisor's sign and is smaller. Nor is it above a dividend that has that sign."""
    low = _on_host("minimum", _on_host("add", b[0], 1), 0)
    high = _on_host("maximum", _on_host("sub", b[1], 1), 0)
    return low, _if_negative(a[0], high, _on_host("minimum", high, a[1]))


def _bitwise(op: str, dtype: DType, a: Span, b: Span) -> Span:
    """A sum has at least the bits of its terms, and operands that fit give a result that does."""
    sizes = (_on_host("maximum", high, _on_host("not", low)) for low, high in (a, b))
    high = _on_host("minimum", _on_host("add", *sizes), int(dtype.highest))
    sign = _on_host("maximum" if op == "and" else "minimum", a[0], b[0])
    low = _if_negative(sign, _on_host("not", high), constant(0, WEAK_INT))
    for mask_low, mask_high in (a, b) if op == "and" else ():
        high = _if_negative(mask_low, high, _on_host("minimum", high, mask_high))
    return low, high


def _around(values: Iterable[Node]) -> Span:
    distinct = dict.fromkeys(values)
    low, high = (reduce(partial(_on_host, op), distinct) for op in ("minimum", "maximum"))
    return low, high


def _clamped(value: int, span: Span) -> Node:
    return _on_host("minimum", _on_host("maximum", span[0], value), span[1])


def _if_negative(value: Node, a: Node, b: Node) -> Node:
    is_negative = _on_host("lt", value, 0)
    if is_negative.op == "const":
        return a if is_negative.attr else b
    return node("where", WEAK_INT, is_negative, a, b)


def _on_host(op: str, *operands: Node | int) -> Node:
    args = [each if isinstance(each, Node) else constant(each, WEAK_INT) for each in operands]
    dtype = BOOL if primitive(op).compares else WEAK_INT
    if any(arg.op != "const" for arg in args):
        return node(op, dtype, *args)
    with np.errstate(all="ignore"):
        return constant(int(apply(op, *(np.array(arg.attr, np.int64) for arg in args))), dtype)
