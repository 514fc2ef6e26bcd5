"""Spells the language's edge cases out, so that a backend needs only plain machine operations.

Afterwards values are f32, f64, i32, u32, i64 or bool; casts and shifts are in range; and no
divisor is 0 or -1.
"""

import math
from collections.abc import Sequence

import numpy as np

from axisfold.language.dtypes import (
    BF16,
    BOOL,
    F16,
    F32,
    F64,
    I16,
    I32,
    I64,
    U32,
    DType,
    register_type,
)
from axisfold.language.graph import Node, Note, constant, explained, node, rewrite, with_args
from axisfold.language.primitives import primitive
from axisfold.language.promotion import convert
from axisfold.lowering.nodes import make, select, select_or


def to_registers(roots: Sequence[Node]) -> list[Node]:
    return rewrite(roots, _lower)


def _lower(old: Node, args: list[Node]) -> Node:
    if old.op == "stop_gradient":
        return args[0]
    if old.op == "cast":
        return _cast(args[0], old.args[0].dtype, old.dtype)
    if old.op in ("round_f16", "round_bf16"):
        return make(old.op, convert(_rounded_to_odd(args[0]), F32))
    if old.op == "bits" and old.dtype is I16:
        return _half_bits(args[0], old.args[0].dtype)
    if old.op == "from_bits" and old.dtype is BF16:
        return node("from_bits", F32, make("shl", args[0], 16))
    if old.op == "from_bits" and old.dtype is F16:
        return node("from_f16", F32, convert(args[0], U32))
    if old.op == "popcount" and old.dtype.size < I32.size:
        return make("popcount", make("and", args[0], 256**old.dtype.size - 1))
    if old.op == "lookup" and args[0].op == "constants" and not np.isfinite(args[0].attr).all():
        return _looked_up_as_bits(*args)
    if old.op == "times" and any(map(_is_finite_and_not_zero, args)):
        return make("mul", *args)
    if old.op == "over":
        is_zero = make("or", make("eq", args[0], 0), make("eq", make("abs", args[1]), math.inf))
        return select(is_zero, 0, make("div", *args))
    if old.op in ("shl", "shr"):
        new = _shift(old.op, *args)
    elif old.op in ("floordiv", "mod"):
        new = _divide(old.op, *args)
    else:
        new = with_args(old, args, register_type(old.dtype))
    if isinstance(old.attr, Note):
        new = explained(new, old.attr)
    return _wrap(new, old.dtype) if primitive(old.op).wraps else new


def _is_finite_and_not_zero(value: Node) -> bool:
    if value.op == "where":
        return all(map(_is_finite_and_not_zero, value.args[1:]))
    return value.op == "const" and 0 < abs(value.attr) < math.inf


def _wrap(value: Node, dtype: DType) -> Node:
    spare = 8 * (I32.size - dtype.size)
    if not dtype.is_integer or spare <= 0:
        return value
    if dtype.lowest == 0:
        return explained(make("and", value, dtype.highest), f"Wraps into {dtype}")
    return explained(make("shr", make("shl", value, spare), spare), f"Wraps into {dtype}")


def _half_bits(rounded: Node, dtype: DType) -> Node:
    if dtype is BF16:
        return make("shr", node("bits", I32, rounded), 16)
    value = rounded.args[0] if rounded.op == "round_f16" else rounded  # to_f16 rounds too
    return _wrap(convert(node("to_f16", U32, value), I32), I16)


def _looked_up_as_bits(floats: Node, position: Node) -> Node:
    """Not every compiler takes its own INFINITY and NAN as static data."""
    integer = I32 if floats.dtype is F32 else I64
    bits = np.array(floats.attr, floats.dtype.numpy).view(integer.numpy)
    entries = node("constants", integer, attr=tuple(bits.tolist()))
    return node("from_bits", floats.dtype, node("lookup", integer, entries, position))


def _rounded_to_odd(value: Node) -> Node:
    """A number that f32 holds exactly, and that rounds to the same half as the value does."""
    if value.dtype.is_float:
        return make("round_to_odd", value) if value.dtype is F64 else value
    for size in range(24, 8 * value.dtype.size, 15):
        below = (1 << size - 8) - 1
        rest = make("and", value, below)
        is_long = make("le", 1 << size, value)
        if value.dtype.lowest < 0:
            is_long = make("or", is_long, make("le", value, -(1 << size)))
        odd = make("or", make("xor", value, rest), (below + 1) // 2)
        chosen = select(make("and", is_long, make("ne", rest, 0)), odd, value)
        value = explained(chosen, "One bit stands for all that f32 would round away")
    return value


def _cast(value: Node, source: DType, target: DType) -> Node:
    register = register_type(target)
    if target is BOOL:
        return make("ne", value, 0)
    if source is BOOL:
        return select(value, 1, constant(0, register))
    if target.is_float:
        return convert(value, register)
    if not source.is_float:
        return _wrap(convert(value, register), target)
    why = f"Saturates at the limits of {target}; NaN gives 0"
    if target.size < value.dtype.size:  # then the float holds both limits exactly
        number = select_or(make("eq", value, value), value, 0)
        within = make("minimum", make("maximum", number, target.lowest), target.highest)
        return explained(convert(within, register), why)
    above, below = make("le", target.highest + 1, value), make("le", value, target.lowest)
    inside = make("and", make("lt", target.lowest, value), make("not", above))
    whole = convert(select_or(inside, value, 0), register)
    saturated = select(above, target.highest, select(below, target.lowest, whole))
    return explained(saturated, why)


def _shift(op: str, value: Node, count: Node) -> Node:
    top = 8 * value.dtype.size - 1
    if count.op == "const" and 0 <= count.attr <= top:
        return make(op, value, count)
    in_range = make("eq", make("and", count, top), count)
    shifted = make(op, value, select_or(in_range, count, top))
    keeps_sign = op == "shr" and value.dtype.lowest < 0
    shifted = shifted if keeps_sign else select_or(in_range, shifted, 0)
    return explained(shifted, f"A count outside 0 to {top} shifts every bit out")


def _divide(op: str, a: Node, b: Node) -> Node:
    if b.op == "const" and b.attr > 0 and b.attr.bit_count() == 1:
        if op == "mod":
            return explained(make("and", a, b.attr - 1), f"The remainder by {b.attr}")
        return explained(make("shr", a, b.attr.bit_length() - 1), f"Divides by {b.attr}")
    special: list[tuple[Node, Node | float]] = []
    if b.op != "const" or b.attr <= 0:
        special.append((make("eq", b, 0), 0))
        if b.dtype.lowest < 0:
            special.append((make("eq", b, -1), make("neg", a)))
    for applies, _ in special:
        b = explained(select(applies, 1, b), "The divisors 0 and -1 could trap, so 1 stands in")
    quotient = make("floordiv", a, b)
    if op == "mod":  # the stand-in divisor 1 leaves the remainder 0 that both special cases want
        return make("sub", a, make("mul", quotient, b))
    for applies, result in special:
        quotient = select(applies, result, quotient)
    return quotient
