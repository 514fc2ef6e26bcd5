"""Values at other places on a line."""

import math

from axisfold.language import functions
from axisfold.language.addressing import at, is_within, length, running_parts
from axisfold.language.dtypes import I32, I64
from axisfold.language.graph import Level, Node, Ranks, constant, node, ranks_of
from axisfold.language.location import mistake
from axisfold.language.promotion import convert, saturated, settle
from axisfold.language.tensor import Operand, Tensor, as_node


def as_i32(integer: Operand, what: str) -> Node:
    """One that does not fit is out of any line's range, and stays so."""
    value = as_node(integer)
    if not value.dtype.is_integer:
        raise mistake(
            f'{what} must be an integer, not {value.dtype}; write af.cast(value, "i32"), or '
            "declare the argument as an int"
        )
    if value.op == "const":
        return constant(min(max(value.attr, I32.lowest), I32.highest), I32)
    if value.dtype.weak and value.level <= Level.ENTRY:
        return saturated(value, I32)
    value = settle(value)
    if value.op == "cast" and value.dtype is I64 and value.args[0].dtype is I32:
        return value.args[0]
    if value.dtype.highest > I32.highest:
        wide: Tensor = Tensor(convert(value, I64))
        value = functions.clip(wide, int(I32.lowest), int(I32.highest)).node
    return convert(value, I32)


def readable_anywhere(value: Operand, function: str) -> Node:
    read = settle(as_node(value))
    if read.level in (Level.ENTRY, Level.STATE):
        raise mistake(f"a combine or table function cannot use {function}")
    if running_parts([read]):
        raise mistake(
            f"{function} cannot read the result of a scan or a window; return that from one op and "
            "pass it to another. For a scan's previous result, give it exclusive=True"
        )
    message = "positions are i32, so the axis must be shorter than 2**31"
    functions.require(functions.count() < 2**31, message, unsupported=True)
    return read


def or_fill(found: Node, position: Node, ranks: Ranks, fill: "Operand | None") -> Tensor:
    if fill is None:
        fill = math.nan if found.dtype.is_float else functions.lowest
    return functions.where(Tensor(is_within(position, ranks)), Tensor(found), fill)


def take(value: Operand, index: Operand, fill: "Operand | None" = None) -> Tensor:
    """The value at a position on the same line. The result lies where `index` does.

    Out of range it is `fill`: by default NaN, or the dtype's lowest.
    """
    taken = readable_anywhere(value, "af.take")
    position = as_i32(index, "af.take's index")
    return or_fill(at([taken], position)[0], position, taken.ranks, fill)


def shift(value: Operand, by: Operand, fill: "Operand | None" = None) -> Tensor:
    """The value `by` places earlier on the line, or later if that is negative."""
    shifted = readable_anywhere(value, "af.shift")
    if shifted.ranks is not None:
        raise mistake("af.shift moves along the op's own axis, and not along af.top_k's")
    position = node("sub", I32, functions.index().node, as_i32(by, "af.shift's `by`"))
    return take(Tensor(shifted), Tensor(position), fill)


def kth(value: Operand, k: Operand) -> Tensor:
    """The value that a sort would put at position k, with NaN last.

    Out of range it is NaN, or the dtype's lowest.
    """
    ranked, rank = readable_anywhere(value, "af.kth"), as_i32(k, "af.kth's k")
    if ranked.dtype.kind == "bool":
        raise mistake('af.kth does not work on bool; convert with af.cast(value, "i32")')
    if rank.level > Level.LINE:
        raise mistake("af.kth's k must be constant on the line, as af.count() // 2 or a sum is")
    ranks = ranks_of([ranked])
    safe = node("where", I32, is_within(rank, ranks), rank, constant(0, I32))
    found = node("kth", ranked.dtype, ranked, safe, convert(length(ranks), I32))
    return or_fill(found, rank, ranks, None)
