"""Functions of a value's bits."""

from axisfold.language.dtypes import BOOL, DTYPES, DType
from axisfold.language.graph import node
from axisfold.language.location import mistake
from axisfold.language.promotion import cast, convert, named_dtype, settle
from axisfold.language.tensor import Operand, Tensor, as_node


def _signed(dtype: DType) -> DType:
    return DTYPES[f"i{8 * dtype.size}"]


def bitcast(value: Operand, dtype: object) -> Tensor:
    """The same bits, read as another dtype of the same size. It has no gradient."""
    bits, target = as_node(value), named_dtype(dtype)
    source = bits.dtype
    if source.weak:
        raise mistake(
            "af.bitcast needs a value with a dtype, which a literal or a scalar lacks; "
            "give it one first, as in af.bitcast(af.cast(value, own_dtype), dtype)"
        )
    if BOOL in (source, target):
        raise mistake('af.bitcast does not work on bool; write af.cast(value, "u8") or value != 0')
    if source.size != target.size:
        same = (name for name, each in DTYPES.items() if each.size == source.size and each != BOOL)
        raise mistake(
            f"af.bitcast keeps the size, but {source} has {8 * source.size} bits and {target} has "
            f"{8 * target.size}; write one of {', '.join(same)}, or convert the value with af.cast"
        )
    if source.is_float:  # the cast rounds a half, which is held in f32
        bits = node("bits", _signed(source), cast(bits, source))
    if target.is_float:
        return Tensor(node("from_bits", target, convert(bits, _signed(target))))
    return Tensor(convert(bits, target))


def popcount(value: Operand) -> Tensor:
    """How many bits of an integer are set, in its dtype. -1 has all those of its width."""
    integer = as_node(value)
    if not integer.dtype.is_integer:
        advice = f'af.bitcast(value, "{_signed(integer.dtype)}")'
        advice = advice if integer.dtype.is_float else 'af.cast(value, "i32")'
        raise mistake(f"af.popcount needs integers, not {integer.dtype}; give it {advice}")
    integer = settle(integer)
    return Tensor(node("popcount", integer.dtype, integer))
