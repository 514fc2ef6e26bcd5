"""Builds elementwise nodes, checking that each operation suits its dtype."""

import math

from axisfold.language.comparisons import compare, truth
from axisfold.language.dtypes import BOOL, F32, WEAK_FLOAT, WEAK_INT, DType
from axisfold.language.graph import Level, Node, constant, node
from axisfold.language.location import mistake
from axisfold.language.promotion import adopt, cast_advice, convert, is_narrow, unify, unify_numbers

_MAX_MULTIPLIED_POWER = 4  # beyond it, repeated multiplication drifts past 4 ulp
_SHIFTS_ALL_OUT = 64


def _numbers(symbol: str, *values: Node) -> list[Node]:
    operands = unify_numbers(*values)
    if operands[0].dtype is BOOL:
        raise mistake(f'{symbol} does not work on bool; convert with af.cast(value, "i32")')
    return operands


def floats(symbol: str, *values: Node) -> list[Node]:
    operands = [adopt(operand, WEAK_FLOAT) for operand in unify_numbers(*values)]
    if not operands[0].dtype.is_float:
        advice = "write // to floor, or make them floats: " if symbol == "/" else ""
        raise mistake(
            f"{symbol} needs floats, not {operands[0].dtype}; "
            f"{advice}{cast_advice(operands[0].dtype, F32)}"
        )
    return operands


def _same_type(op: str, operands: list[Node]) -> Node:
    return node(op, operands[0].dtype, *operands)


def arithmetic(op: str, symbol: str, *values: Node) -> Node:
    return _same_type(op, _numbers(symbol, *values))


def real_function(op: str, symbol: str, *values: Node) -> Node:
    return _same_type(op, floats(symbol, *values))


def bitwise(op: str, symbol: str, *values: Node) -> Node:
    operands = unify_numbers(*values)
    if operands[0].dtype.is_float:
        raise mistake(
            f"{symbol} needs integers or bools, not {operands[0].dtype}; "
            "comparisons need their own parentheses, as in (a < b) & (b < c)"
        )
    return _same_type(op, operands)


def shift(op: str, symbol: str, value: Node, count: Node) -> Node:
    """A weak count that is out of range must not wrap back into range at a narrow dtype."""
    if count.dtype is WEAK_INT and count.op == "const":
        count = count if 0 <= count.attr < _SHIFTS_ALL_OUT else constant(_SHIFTS_ALL_OUT, WEAK_INT)
    elif count.dtype is WEAK_INT and count.level <= Level.ENTRY:
        most = constant(_SHIFTS_ALL_OUT, WEAK_INT)
        is_negative = compare("lt", count, constant(0, WEAK_INT))
        count = where(is_negative, most, extreme("minimum", count, most))
        if is_narrow(value.dtype):
            count = convert(count, value.dtype)  # it fits, so no call needs a check
    return bitwise(op, symbol, *_numbers(symbol, value, count))


def rounding(op: str, value: Node) -> Node:
    (value,) = unify_numbers(value)
    return node(op, value.dtype, value) if value.dtype.is_float else value


def extreme(op: str, a: Node, b: Node) -> Node:
    a, b = _as_bound(op, a, b.dtype), _as_bound(op, b, a.dtype)
    operands = unify_numbers(a, b)
    if operands[0].dtype is BOOL:
        op = "or" if op == "maximum" else "and"
    return _same_type(op, operands)


def _as_bound(op: str, value: Node, dtype: DType) -> Node:
    """A run-time integer need not fit on the side where it is never the result."""
    if value.dtype is not WEAK_INT or not is_narrow(dtype):
        return value
    if value.level not in (Level.UNIFORM, Level.ENTRY):
        return value
    end = dtype.lowest if op == "maximum" else dtype.highest
    return node(op, WEAK_INT, value, constant(end, WEAK_INT))


def where(condition: Node, a: Node, b: Node) -> Node:
    condition = truth(condition)
    a, b = unify_numbers(a, b) if condition.level <= Level.ENTRY else unify([a, b])
    return node("where", b.dtype if a.op == "limit" else a.dtype, condition, a, b)


def floor_division(op: str, symbol: str, a: Node, b: Node) -> Node:
    """`//` or `%`. Floats go through the exact remainder, as Python's and NumPy's do."""
    a, b = _numbers(symbol, a, b)
    if not a.dtype.is_float:
        return node(op, a.dtype, a, b)

    def of(op: str, *operands: Node) -> Node:
        return node(op, a.dtype, *operands)

    zero, half, one = (constant(value, a.dtype) for value in (0, 0.5, 1))
    rest, is_negative = of("fmod", a, b), compare("lt", b, zero)
    signs_differ = node("xor", BOOL, compare("lt", rest, zero), is_negative)
    overshot = node("and", BOOL, truth(rest), signs_differ)
    if op == "mod":
        rest = where(overshot, of("add", rest, b), rest)
        # A zero takes the divisor's sign. Arithmetic does that, and keeps the gradient.
        return where(is_negative, of("neg", of("sub", zero, rest)), of("add", rest, zero))
    nearly = of("sub", of("div", of("sub", a, rest), b), where(overshot, one, zero))
    below = of("floor", nearly)
    nearest = of("add", below, where(compare("lt", half, of("sub", nearly, below)), one, zero))
    return where(node("and", BOOL, truth(a), truth(b)), nearest, of("floor", of("div", a, b)))


def power(base: Node, exponent: Node) -> Node:
    (base,) = _numbers("**", base)
    is_literal = exponent.op == "const" and exponent.dtype.weak
    if is_literal and (base.dtype.is_float or exponent.dtype.is_integer):
        most = _MAX_MULTIPLIED_POWER if base.dtype.is_float else math.inf
        if 0 < exponent.attr <= most and exponent.attr == int(exponent.attr):
            return _multiplied(base, int(exponent.attr))
        if exponent.attr == 0 and base.dtype.is_integer:
            return _same_type("or", [_same_type("xor", [base, base]), constant(1, base.dtype)])
    return real_function("pow", "** with this exponent", base, exponent)


def _multiplied(base: Node, times: int) -> Node:
    result = base
    for bit in f"{times:b}"[1:]:
        result = _same_type("mul", [result, result])
        if bit == "1":
            result = _same_type("mul", [result, base])
    return result
