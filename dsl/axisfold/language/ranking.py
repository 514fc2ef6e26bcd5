"""The greatest values of a line, along an axis of their own."""

from axisfold.language import functions
from axisfold.language.dtypes import BOOL
from axisfold.language.graph import Level, node, part
from axisfold.language.kinds import length_of
from axisfold.language.limits import MAX_K
from axisfold.language.location import mistake
from axisfold.language.promotion import settle
from axisfold.language.tensor import Operand, Tensor, as_node


def top_k(value: Operand, k: "Tensor | int") -> tuple[Tensor, Tensor]:
    """The k greatest values, in descending order, and their i32 indices.

    NaN is greatest, and ties go to the lowest index. `k` is a literal or an `int` argument.
    """
    ranked, size = settle(as_node(value)), as_node(k)
    if ranked.level != Level.ELEMENT:
        raise mistake("af.top_k needs a value that varies along the axis")
    if ranked.dtype is BOOL:
        raise mistake('af.top_k does not work on bool; convert with af.cast(value, "i32")')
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
