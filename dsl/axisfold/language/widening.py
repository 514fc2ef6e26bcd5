"""Sums and products along the axis are at least 32 bits wide."""

from axisfold.language.dtypes import BOOL, I32
from axisfold.language.graph import Level, Node, walk
from axisfold.language.location import mistake
from axisfold.language.promotion import convert


def widened(name: str, value: Node) -> Node:
    """What `af.<name>` accumulates: i32 in place of bool or a narrower integer."""
    if value.dtype.is_float or value.dtype.size >= I32.size:
        return value
    refuse_narrow_products(name, value)
    return convert(value, I32)


def refuse_narrow_products(name: str, value: Node) -> None:
    """Widening one would change what its factors mean: `x - y` in u8 has wrapped already."""
    dtype = value.dtype
    if not dtype.is_integer or dtype.size >= I32.size:
        return

    def is_apart(n: Node) -> bool:
        is_term = n.dtype is dtype and n.level in (Level.LINE, Level.ELEMENT)
        return not is_term

    products = (n for n in walk([value], stop=is_apart) if n.op == "mul" and not is_apart(n))
    if not all(any(map(_is_zero_or_one, product.args)) for product in products):
        wide = "i32" if dtype.highest**2 <= I32.highest else "i64"
        raise mistake(
            f"a product of {dtype} values wraps before af.{name} sees it; widen the factors, "
            f'as in af.{name}(af.cast(a, "{wide}") * af.cast(b, "{wide}")), or, to let it wrap, '
            f'write af.{name}(af.cast(a * b, "i32"))'
        )


def _is_zero_or_one(factor: Node) -> bool:
    if factor.op == "cast":
        return factor.args[0].dtype is BOOL
    choices = factor.args[1:] if factor.op == "where" else [factor]
    return all(choice.op == "const" and choice.attr in (0, 1) for choice in choices)
