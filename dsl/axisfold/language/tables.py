"""Lookup tables: of constants, or filled on the host once a call."""

import math
from collections.abc import Callable, Sequence
from typing import Any, overload

import numpy as np

from axisfold.language import functions
from axisfold.language.dtypes import F64, I32, I64, WEAK_INT, DType
from axisfold.language.graph import Level, Node, constant, explained, node
from axisfold.language.limits import MAX_CONSTANTS, MAX_TABLE_ENTRIES
from axisfold.language.location import mistake
from axisfold.language.primitives import Array
from axisfold.language.promotion import cast, convert, named_dtype, settle
from axisfold.language.tensor import Operand, Tensor, as_node

ENTRY_INDEX = node("entry", WEAK_INT, level=Level.ENTRY)
_FORMS = 'write af.table([3, 1, 4], dtype="i8"), or af.table(size, fn, dtype)'


class Table:
    """Index it with an integer value. The index is clamped to the table."""

    def __init__(self, entries: Node, size: int, entry_at: Callable[[Node], Node]) -> None:
        """`entry_at` gives an entry whose position the host knows."""
        self._node, self._size, self._entry_at = entries, size, entry_at

    def __len__(self) -> int:
        return self._size

    def __getitem__(self, position: Operand) -> Tensor:
        at = as_node(position)
        if not at.dtype.is_integer:
            raise mistake(
                f"a table index is an integer, not {at.dtype}; "
                'af.cast(value, "i32") gives its whole part'
            )
        if at.op == "const" and self._node.op == "constants":
            value = self._node.attr[min(max(at.attr, 0), self._size - 1)]
            return Tensor(constant(value, self._node.dtype))
        if at.level <= Level.ENTRY:
            return Tensor(self._entry_at(self._clamped(convert(at, WEAK_INT))))
        at = settle(at)
        fits_i32 = at.dtype.highest <= I32.highest
        clamped = self._clamped(convert(at, I32 if fits_i32 else I64), at.dtype)
        return Tensor(_lookup(self._node, clamped))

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


def _lookup(entries: Node, position: Node) -> Node:
    return node("lookup", entries.dtype, entries, convert(position, I32))


@overload
def table(values: Sequence[float] | Array, /, dtype: object) -> Table: ...


@overload
def table(size: int, fn: Callable[[Tensor], Operand], dtype: object) -> Table: ...


def table(size: Any, fn: Any = None, dtype: object = None) -> Table:  # type: ignore[misc]
    """`table(values, dtype)` holds constants. `table(size, fn, dtype)` holds `fn(i)` for i below
    `size`, computed in f64 from scalars and af.count().
    """
    if isinstance(size, Sequence | np.ndarray):
        if (fn is None) == (dtype is None):
            raise mistake(f"a table of constants takes its values and a dtype; {_FORMS}")
        return _of_constants(size, named_dtype(dtype if fn is None else fn))
    if not isinstance(size, int) or not 1 <= size <= MAX_TABLE_ENTRIES:
        raise mistake(f"a table's size is a Python int from 1 to {MAX_TABLE_ENTRIES}, not {size!r}")
    if not callable(fn):
        raise mistake(f"a table with a size needs a function of the index; {_FORMS}")
    return _of_function(size, fn, named_dtype(dtype))


def _of_function(size: int, fn: Callable[[Tensor], Operand], dtype: DType) -> Table:
    def entry_at(position: Node) -> Node:
        value = as_node(fn(Tensor(position)))
        if value.level > Level.ENTRY:
            raise mistake("a table's function may use only its index, scalars and af.count()")
        return cast(value, dtype)

    entries = node("table", dtype, entry_at(ENTRY_INDEX), attr=size, level=Level.UNIFORM)
    return Table(entries, size, entry_at)


def _of_constants(given: Sequence[Any] | Array, dtype: DType) -> Table:
    values = np.atleast_1d(given).tolist() if isinstance(given, np.ndarray) else given
    if not 1 <= len(values) <= MAX_CONSTANTS:
        raise mistake(f"a table has from 1 to {MAX_CONSTANTS} constants, not {len(values)}")
    held = tuple(_held(value, at, dtype) for at, value in enumerate(values))
    entries = node("constants", dtype, attr=held)
    return Table(entries, len(held), lambda position: _lookup(entries, position))


def _held(value: Any, position: int, dtype: DType) -> Any:
    """A float may round, but not to infinity."""
    value = value.item() if isinstance(value, np.generic) else value
    if not isinstance(value, int | float):
        raise mistake(
            f"a table's constants are a flat list of numbers, but entry {position} is a "
            f"{type(value).__name__}; flatten rows, and index them as table[row * width + column]"
        )
    if dtype.is_float:
        held = cast(constant(value, F64), dtype).attr
        if math.isinf(held) == math.isinf(value):
            return held
    elif dtype.lowest <= value <= dtype.highest and value == int(value):
        return constant(value, dtype).attr
    raise mistake(
        f"entry {position} of the table, {value}, does not fit in {dtype}; "
        "give a dtype that holds it"
    )
