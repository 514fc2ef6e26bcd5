"""Comparisons, in which a weak value means what its writer would expect."""

from axisfold.language.context import current_trace
from axisfold.language.dtypes import BOOL, F32, I64, WEAK_FLOAT, WEAK_INT, DType
from axisfold.language.graph import Level, Node, constant, explained, node
from axisfold.language.promotion import (
    adopt,
    cast,
    convert,
    is_run_time_integer,
    saturated,
    settle,
    unify_numbers,
)

_F32_TINY, _F32_LARGEST = 2.0**-126, (2 - 2.0**-23) * 2.0**127


def compare(op: str, a: Node, b: Node) -> Node:
    if a.dtype.weak != b.dtype.weak:
        weak, dtype = (a, b.dtype) if a.dtype.weak else (b, a.dtype)
        if is_run_time_integer(weak) and dtype not in (I64, BOOL):
            if weak.level <= Level.ENTRY:
                return _by_value(op, a, b)
            if dtype.is_integer:
                return _compared(op, convert(settle(a), I64), convert(settle(b), I64))
            if weak.op == "where":
                return _with_each_arm(op, a, b)
        elif dtype.is_half:
            a, b = (_as_half(each, dtype) if each is weak else each for each in (a, b))
    a, b = unify_numbers(_rounded_like(a, b), _rounded_like(b, a))
    if max(a.level, b.level) > Level.ENTRY:
        a, b = settle(a), settle(b)
    return _compared(op, a, b)


def truth(value: Node) -> Node:
    return value if value.dtype is BOOL else compare("ne", value, constant(0, WEAK_INT))


def _compared(op: str, a: Node, b: Node) -> Node:
    if a.dtype is not BOOL:
        return node(op, BOOL, a, b)
    if op == "ne":
        return node("xor", BOOL, a, b)
    return node({"eq": "xor", "lt": "and", "le": "or"}[op], BOOL, node("not", BOOL, a), b)


def _by_value(op: str, a: Node, b: Node) -> Node:
    """Compares with the nearest value of the tensor's dtype. The host decides what a tie means."""
    integer, values = (a, b) if a.dtype.weak else (b, a)
    near = saturated(integer, values.dtype)
    if values.op == "index":  # it never reaches either end of i32, so saturating loses nothing
        return node(op, BOOL, *((near, values) if a is integer else (values, near)))
    back = convert(near, WEAK_INT)
    above, below = node("lt", BOOL, back, integer), node("lt", BOOL, integer, back)
    if near.dtype.is_float:  # 2^63 has saturated on its way back
        is_past = node("le", BOOL, constant(2.0**63, near.dtype), near)
        below = node("or", BOOL, below, explained(is_past, "2^63 is above every integer"))
    if op in ("eq", "ne"):
        differs = node("or", BOOL, node("ne", BOOL, values, near), node("or", BOOL, above, below))
        return differs if op == "ne" else node("not", BOOL, differs)
    sides = (near, values) if a is integer else (values, near)
    holds, fails = (below, above) if a is integer else (above, below)
    if near.dtype.is_float:
        tie = holds if op == "lt" else node("not", BOOL, fails)
        holds = node("and", BOOL, tie, node("eq", BOOL, *sides))
    elif op == "le":
        return node("and", BOOL, node("le", BOOL, *sides), node("not", BOOL, fails))
    return node("or", BOOL, node("lt", BOOL, *sides), holds)


def _with_each_arm(op: str, a: Node, b: Node) -> Node:
    condition, *arms = (a if a.dtype.weak else b).args
    yes, no = (compare(op, arm, b) if a.dtype.weak else compare(op, a, arm) for arm in arms)
    otherwise = node("and", BOOL, node("not", BOOL, condition), no)
    return node("or", BOOL, node("and", BOOL, condition, yes), otherwise)


def _as_half(value: Node, dtype: DType) -> Node:
    """A number beyond the half's range stays as it is: a sum held in f32 may well reach it."""
    held, rounded = adopt(value, dtype), cast(value, dtype)
    if rounded.op == "const":
        return rounded if 0 < abs(rounded.attr) < dtype.highest else held
    size = node("abs", dtype, rounded)
    low, high = constant(0, dtype), constant(dtype.highest, dtype)
    fits = node("and", BOOL, node("lt", BOOL, low, size), node("lt", BOOL, size, high))
    return explained(node("where", dtype, fits, rounded, held), f"As {dtype}, if within its range")


def _rounded_like(literal: Node, scalar: Node) -> Node:
    """An f32 scalar has been rounded, so `eps >= 1e-5` must round its literal too."""
    while scalar.op in ("abs", "neg"):
        scalar = scalar.args[0]
    meets_scalar = literal.op == "const" and scalar.op == "scalar"
    if not meets_scalar or {literal.dtype, scalar.dtype} != {WEAK_FLOAT}:
        return literal
    is_rounded = scalar.attr in current_trace().f32_scalars
    if not is_rounded or not _F32_TINY <= abs(literal.attr) <= _F32_LARGEST:
        return literal
    return constant(constant(literal.attr, F32).attr, WEAK_FLOAT)
