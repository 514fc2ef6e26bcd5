"""Finds how to compute the low byte of an integer in bytes, and so many more at once."""

from functools import reduce

import numpy as np

from axisfold.language.dtypes import BOOL, I8, I32, U8
from axisfold.language.graph import Node, constant, node
from axisfold.language.primitives import Array, primitive
from axisfold.lowering.integer_ranges import Range, along_inside, ranges
from axisfold.lowering.nodes import select

PIECE = 16  # bytes of a block that are taken together, and entries that one shuffle looks up

_MODULAR = ("add", "sub", "neg", "mul")  # a result's bit depends on no higher bit of an operand
_BITWISE = ("and", "or", "xor", "not")


class TooWide(Exception):
    """Some step needs more than a byte."""


def _byte(op: str, *args: Node, attr: object = None) -> Node:
    return node(op, U8, *args, attr=attr)


def _low_bytes(values: Array) -> tuple[int, ...]:
    return tuple(int(value) & 255 for value in (values * 255 if values.dtype == bool else values))


def _literals(values: Array) -> Node:
    """One for each place in inside."""
    low = _low_bytes(values)
    return constant(low[0], U8) if len(set(low)) == 1 else _byte("literals", attr=low)


class ByteLanes:
    """Rewrites values for one size of inside. A bool becomes 255 or 0."""

    def __init__(self, inside: int) -> None:
        self._inside = inside
        self._ranges: dict[Node, Range] = {}
        self._made: dict[tuple[Node, int], Node] = {}

    def low_byte(self, n: Node, wanted: int = 255) -> Node:
        """Only the `wanted` bits need be right."""
        if (n, wanted) not in self._made:
            self._made[n, wanted] = self._rewritten(n, wanted)
        return self._made[n, wanted]

    def _rewritten(self, n: Node, wanted: int) -> Node:
        if n.dtype.is_float or n.dtype.size > I32.size:
            raise TooWide
        if (values := along_inside(n, self._inside)) is not None:
            return _literals(values)
        if not n.varies_inside:
            word = select(n, -1, constant(0, I32)) if n.dtype is BOOL else n
            return _byte("byte_of", word, constant(0, U8))
        if n.op == "input" and n.attr.dtype in (U8, I8):
            return _byte("loaded", n)
        if n.op == "cast":
            return self.low_byte(n.args[0], wanted)
        for mask, value in (n.args, n.args[::-1]) if n.op == "and" else ():
            if mask.op == "const" and n.dtype is not BOOL:
                masked = self.low_byte(value, wanted & mask.attr)
                return _byte("and", masked, self.low_byte(mask)) if wanted & ~mask.attr else masked
        if n.op in _BITWISE:
            return _byte(n.op, *(self.low_byte(arg, wanted) for arg in n.args))
        if n.op in _MODULAR:
            up_to_highest = (1 << wanted.bit_length()) - 1
            return _byte(n.op, *(self.low_byte(arg, up_to_highest) for arg in n.args))
        if n.op == "where":
            condition = self.low_byte(n.args[0])
            a, b = (self.low_byte(arm, wanted) for arm in n.args[1:])
            is_fixed = condition.op == "const"
            return (a if condition.attr else b) if is_fixed else _byte("select", condition, a, b)
        if n.op in ("shl", "shr"):
            return self._shifted(n, wanted)
        if n.op == "lookup" and n.args[0].op == "constants" and len(n.args[0].attr) <= PIECE:
            entries = _low_bytes(np.array(n.args[0].attr))
            return _byte("shuffle", _byte("entries", attr=entries), self.low_byte(n.args[1]))
        if n.op == "minimum" and self.range_of(n.args[0]).high <= self.range_of(n.args[1]).low:
            return self.low_byte(n.args[0], wanted)  # as a table's clamp often is
        if n.op == "maximum" and self.range_of(n.args[0]).low >= self.range_of(n.args[1]).high:
            return self.low_byte(n.args[0], wanted)
        if n.op in ("maximum", "minimum", "abs", "popcount") or primitive(n.op).compares:
            return self._by_value(n.op, *n.args)
        raise TooWide

    def _by_value(self, op: str, *operands: Node) -> Node:
        """An operation that needs all of each operand, and so their sign."""
        for dtype in (U8,) if op == "popcount" else (I8,) if op == "abs" else (U8, I8):
            if all(each.dtype.is_integer and self.range_of(each).fits(dtype) for each in operands):
                return _byte(f"{op}_{dtype}", *map(self.low_byte, operands))
        raise TooWide

    def range_of(self, n: Node) -> Range:
        if n not in self._ranges:
            self._ranges |= ranges(n, self._inside)
        return self._ranges[n]

    def _shifted(self, n: Node, wanted: int) -> Node:
        value, counts = n.args[0], along_inside(n.args[1], self._inside)
        if counts is None:
            raise TooWide
        if not value.varies_inside:
            offsets = counts.astype(int) * (1 if n.op == "shr" else -1)
            tests = [_bit_of(value, offsets + bit, bit) for bit in range(8) if wanted >> bit & 1]
            return reduce(lambda a, b: _byte("or", a, b), tests or [constant(0, U8)])
        if len(set(counts)) > 1:
            raise TooWide
        count = int(counts[0])
        if n.op == "shl":
            moved = _byte("shl", self.low_byte(value, wanted >> count), attr=count)
            return moved if count < 8 else constant(0, U8)
        if value.op == "shl" and value.args[1] is n.args[1] and count <= 24:  # a wrap to a dtype
            return self.low_byte(value.args[0], wanted)
        if (dtype := self.range_of(value).byte) is None:
            raise TooWide
        if dtype is U8 and count > 7:
            return constant(0, U8)
        return _byte(f"shr_{dtype}", self.low_byte(value), attr=min(count, 7))


def _bit_of(word: Node, places: Array, bit: int) -> Node:
    """At each place in inside, one of a word's bits, moved to `bit`."""
    if word.dtype.lowest < 0:
        places = np.minimum(places, 31)
    exists = (places >= 0) & (places < 32)
    mask = _literals(np.where(exists, 1 << places % 8, 0))
    found = _byte("and", _byte("byte_of", word, _literals(places // 8 % 4)), mask)
    is_set = _byte("eq_u8", found, _literals(np.where(exists, 1 << places % 8, 1)))
    return _byte("and", is_set, constant(1 << bit, U8))
