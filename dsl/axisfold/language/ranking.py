"""The greatest or the least values of a line, along an axis of their own."""

import math

from axisfold.language import functions
from axisfold.language.addressing import at, running_parts
from axisfold.language.context import current_trace
from axisfold.language.dtypes import BOOL, F32, I32, I64, register_type
from axisfold.language.graph import Level, Node, constant, node, part
from axisfold.language.kinds import length_of
from axisfold.language.limits import MAX_K
from axisfold.language.location import mistake
from axisfold.language.promotion import convert, settle
from axisfold.language.tensor import Operand, Tensor, as_node


def top_k(value: Operand, k: "Tensor | int", largest: bool = True) -> tuple[Tensor, Tensor]:
    """The k greatest values, in descending order, and their i32 indices.

    Unless `largest`, they are the least, in ascending order.
    NaN is greatest, and ties go to the lowest index. `k` is a literal or an `int` argument.
    """
    ranked, size = settle(as_node(value)), as_node(k)
    if ranked.level != Level.ELEMENT:
        raise mistake("af.top_k needs a value that varies along the axis")
    if ranked.dtype is BOOL:
        raise mistake('af.top_k does not work on bool; convert with af.cast(value, "i32")')
    if not isinstance(largest, bool):
        raise mistake("af.top_k's `largest` is True or False, fixed in the op")
    if not largest:
        return _least(Tensor(ranked), k)
    top = node("top_k", ranked.dtype, ranked, size, level=Level.ELEMENT)
    if size.op == "const" and not 0 <= size.attr <= MAX_K:
        raise mistake(f"af.top_k's k must be from 0 to {MAX_K}, not {size.attr}")
    wanted: Tensor = Tensor(size)
    called = f"`{size.attr}`" if size.op == "scalar" else f"k = {size.attr}"
    fits = (wanted >= 0) & (wanted <= length_of(ranked))
    functions.require(fits, f"af.top_k needs {called} to be from 0 to the length of the axis")
    if size.op == "scalar":
        functions.require(wanted <= MAX_K, f"{called} may be at most {MAX_K}", unsupported=True)
    message = "af.top_k's indices are i32, so the axis must be shorter than 2**31"
    functions.require(functions.count() < 2**31, message, unsupported=True)
    return Tensor(part(top, 0)), Tensor(part(top, 1))


def _least(value: Tensor, k: "Tensor | int") -> tuple[Tensor, Tensor]:
    if not value.dtype.is_float:
        inverted, indices = top_k(~value, k)
        return ~inverted, indices
    # Negating would leave NaN first, so integers are ranked. Adding 0 makes the zeros tie.
    keys, indices = top_k(~Tensor(sort_key((value + 0).node)), k)
    if not running_parts([value.node]) and not current_trace().inside:
        return Tensor(at([value.node], indices.node)[0]), indices
    negated, _ = top_k(functions.where(functions.isnan(value), functions.lowest, -value), k)
    return functions.where(~keys == functions.highest, math.nan, -negated), indices


def sort_key(value: Node) -> Node:
    """A signed integer in a float's order, with -0 before 0 and NaN last."""
    wide = convert(value, register_type(value.dtype))
    integer = I32 if wide.dtype is F32 else I64
    key = flipped_if_negative(node("bits", integer, wide))
    return node(
        "where", integer, node("eq", BOOL, wide, wide), key, constant(integer.highest, integer)
    )


def flipped_if_negative(bits: Node) -> Node:
    """From a float's bits to its key, and back."""
    dtype = bits.dtype
    sign = node("shr", dtype, bits, constant(8 * dtype.size - 1, dtype))
    return node("xor", dtype, bits, node("and", dtype, sign, constant(dtype.highest, dtype)))
