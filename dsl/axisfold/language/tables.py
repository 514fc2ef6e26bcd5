"""Lookup tables, filled on the host once a call."""

from collections.abc import Callable

from axisfold.language import functions
from axisfold.language.dtypes import I32, I64, WEAK_INT, DType
from axisfold.language.graph import Level, Node, explained, node
from axisfold.language.limits import MAX_TABLE_ENTRIES
from axisfold.language.location import mistake
from axisfold.language.promotion import cast, convert, named_dtype, settle
from axisfold.language.tensor import Operand, Tensor, as_node

ENTRY_INDEX = node("entry", WEAK_INT, level=Level.ENTRY)


class Table:
    """Index it with an integer value. The index is clamped to the table."""

    def __init__(self, size: int, entry: Callable[[Tensor], Operand], dtype: DType) -> None:
        self._size, self._entry, self._dtype = size, entry, dtype
        entries = self._entry_at(ENTRY_INDEX)
        self._node = node("table", dtype, entries, attr=size, level=Level.UNIFORM)

    def _entry_at(self, position: Node) -> Node:
        value = as_node(self._entry(Tensor(position)))
        if value.level > Level.ENTRY:
            raise mistake("a table's function may use only its index, scalars and af.count()")
        return cast(value, self._dtype)

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, position: Operand) -> Tensor:
        at = as_node(position)
        if not at.dtype.is_integer:
            raise mistake(f'a table index is an integer, not {at.dtype}; af.cast(value, "i32")')
        if at.level <= Level.ENTRY:
            return Tensor(self._entry_at(self._clamped(convert(at, WEAK_INT))))
        at = settle(at)
        fits_i32 = at.dtype.highest <= I32.highest
        clamped = self._clamped(convert(at, I32 if fits_i32 else I64), at.dtype)
        return Tensor(node("lookup", self._dtype, self._node, convert(clamped, I32)))

    def _clamped(self, position: Node, original: DType = WEAK_INT) -> Node:
        clamped: Tensor = Tensor(position)
        if original.lowest < 0:
            clamped = functions.maximum(clamped, 0)
        if original.highest >= self._size:
            clamped = functions.minimum(clamped, self._size - 1)
        return (
            position if clamped.node is position else explained(clamped.node, "Stays in the table")
        )

    def __iter__(self) -> None:
        raise mistake("a table cannot be iterated; index it, as in table[x]")


def table(size: int, fn: Callable[[Tensor], Operand], dtype: object) -> Table:
    """A table of `fn(i)` for i below `size`, computed in f64 from scalars and af.count()."""
    if not isinstance(size, int) or not 1 <= size <= MAX_TABLE_ENTRIES:
        raise mistake(f"a table's size is a Python int from 1 to {MAX_TABLE_ENTRIES}, not {size!r}")
    return Table(size, fn, named_dtype(dtype))
