"""The least and the greatest value that the graph proves of a lowered integer."""

from itertools import product
from typing import NamedTuple

from axisfold.interpreter import Interpreter
from axisfold.language.dtypes import I8, U8, DType
from axisfold.language.graph import Node, walk
from axisfold.language.primitives import Array


class Range(NamedTuple):
    low: int
    high: int

    @property
    def size(self) -> int:
        return max(-self.low, self.high)

    def fits(self, dtype: DType) -> bool:
        return dtype.lowest <= self.low and self.high <= dtype.highest

    @property
    def byte(self) -> DType | None:
        """What its low byte must be read as, to give all of it."""
        return U8 if self.fits(U8) else I8 if self.fits(I8) else None


def along_inside(value: Node, inside: int) -> Array | None:
    """Its value at each place in inside, if it is made of af.index(af.Inside) and literals."""
    for n in walk([value]):
        is_inside = n.op in ("position", "extent") and n.attr == "inside"
        if n.dtype.is_float or not (n.args or is_inside or n.op in ("const", "constants")):
            return None
    (values,) = Interpreter((1, 1, inside), {}).evaluate([value])
    return values.ravel().repeat(inside // values.size)


def ranges(value: Node, inside: int) -> dict[Node, Range]:
    """Of each integer that it is made from."""
    found: dict[Node, Range] = {}
    for n in walk([value], stop=lambda n: not n.dtype.is_integer or n.op in _OPAQUE):
        if not n.dtype.is_integer:
            continue
        whole = n.attr.dtype if n.op == "input" else n.dtype
        proven = Range(0, inside - 1) if n.op == "position" and n.varies_inside else _of(n, found)
        fits = proven and proven.fits(whole)
        found[n] = proven if proven and fits else Range(int(whole.lowest), int(whole.highest))
    return found


_OPAQUE = ("pick", "inner_pick", "part", "table")
_MONOTONIC = {
    "add": int.__add__,
    "sub": int.__sub__,
    "mul": int.__mul__,
    "neg": int.__neg__,
    "maximum": max,
    "minimum": min,
    "cast": int,
}


def _of(n: Node, found: dict[Node, Range]) -> Range | None:
    """As if the operation could not wrap."""
    if n.op in ("const", "constants"):
        values = n.attr if n.op == "constants" else [n.attr]
        return Range(min(values), max(values))
    if n.op == "lookup":
        return found[n.args[0]]
    operands = n.args[n.op == "where" :]
    if n.op in _OPAQUE or not operands or not all(each in found for each in operands):
        return None
    a, b = found[operands[0]], found[operands[-1]]
    ends = [*product(*(found[each] for each in operands))]
    if n.op in _MONOTONIC:
        results = [_MONOTONIC[n.op](*each) for each in ends]  # type: ignore[operator]
    elif n.op in ("shl", "shr") and 0 <= b.low <= b.high < 64:
        results = [x << y if n.op == "shl" else x >> y for x, y in ends]
    elif n.op == "where":
        results = [*a, *b]
    elif n.op == "abs":
        results = [0, a.size]
    elif n.op == "popcount":
        results = [0, a.high.bit_length() if a.low >= 0 else 8 * n.dtype.size]
    elif n.op == "and" and max(a.low, b.low) >= 0:
        results = [0, min(each.high for each in (a, b) if each.low >= 0)]
    elif n.op in ("and", "or", "xor"):
        bits = max(max(each.high, ~each.low).bit_length() for each in (a, b))
        results = [0 if min(a.low, b.low) >= 0 else -1 << bits, (1 << bits) - 1]
    else:
        return None
    return Range(min(results), max(results))
