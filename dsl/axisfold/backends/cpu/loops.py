"""How a C loop hands vectors of elements to the function that works on them."""

from collections.abc import Sequence
from typing import NamedTuple

from axisfold.backends.cpu.tuning import TunedSweep
from axisfold.language.dtypes import DType, register_type
from axisfold.language.program import Loops
from axisfold.printing.dialect import C_STORAGE
from axisfold.printing.fields import Field


class View(NamedTuple):
    """A tensor, or the kept value, as a sweep addresses it."""

    name: str
    slot: int | str  # in the tile's views
    dtype: DType
    loops: Loops
    is_written: bool

    @property
    def type(self) -> str:
        return ("" if self.is_written else "const ") + C_STORAGE[self.dtype.name]

    @property
    def vector_type(self) -> str:
        return f"v{register_type(self.dtype)}"

    @property
    def step(self) -> str:
        return f"step_{self.name}"

    @property
    def ahead(self) -> str:
        return f"tile->views[{self.slot}].ahead"

    @property
    def _varies_across_lines(self) -> str | None:
        """A C condition, where it depends on whether the tile's lines step along outside."""
        depends = Loops.INSIDE not in self.loops and Loops.OUTSIDE in self.loops
        return f"tile->views[{self.slot}].line_step" if depends else None

    @property
    def may_repeat(self) -> bool:
        """Whether a row may be one value, which the driver repeats for the length of a turn."""
        return isinstance(self.slot, int) and self.slot > 0 and not self.is_written

    def column_offset(self, cells: str) -> str:
        lanes = "LANES" if cells == "1" else f"{cells} * LANES"
        if condition := self._varies_across_lines:
            return f" + ({condition} ? {lanes} : 0)"
        return f" + {lanes}" if Loops.INSIDE in self.loops else ""

    def row_address(self, row: int = 0) -> str:
        start = f"{self.name} + {row} * {self.step}" if row else self.name
        return f"{start} + (i & moves_{self.name})" if self.may_repeat else f"{start} + i"

    def in_row(self, offset: str, lanes: str, row: int = 0) -> str:
        address = self.row_address(row) + (offset and f" + {offset}")
        return address if self.is_written else f"load_{self.dtype}({address}, {lanes})"

    def in_column(self, row: str, cell: int = 0, lanes: str = "n") -> str:
        address = f"{self.name} + {row} * {self.step}" + (
            self.column_offset(str(cell)) if cell else ""
        )
        if self.is_written:
            return address
        across, same = f"load_{self.dtype}({address}, {lanes})", f"repeat_{self.dtype}({address})"
        if condition := self._varies_across_lines:
            return f"{condition} ? {across} : {same}"
        return across if Loops.INSIDE in self.loops else same


class Turn(NamedTuple):
    """One turn of a loop: declarations, then the arguments of each call."""

    loads: list[str]
    calls: list[list[str]]


class Visitor(NamedTuple):
    """A function of one vector of elements, and what a loop must hand it."""

    function: str
    views: Sequence[View]
    line_fields: Sequence[Field]
    uses_params: bool
    uses_index: bool
    loop: TunedSweep
    prefetched: Sequence[View]
    warmed: Sequence[View]
    watches: bool  # for NaN, in two vectors of a line at once
    bound: str = ""  # in a row, a vi32 of the last index that needs this function
    masked: "Visitor | None" = None  # for those after it

    @property
    def writes(self) -> bool:
        return any(view.is_written for view in self.views)

    @property
    def crosses_lines(self) -> bool:
        return any(Loops.INSIDE in view.loops for view in self.views)

    def row_turn(self, steps: int, lanes: str = "LANES") -> Turn:
        """Along one row."""
        offsets = ["", "LANES", *(f"{step} * LANES" for step in range(2, steps))][:steps]
        operands = [[view.in_row(offset, lanes) for view in self.views] for offset in offsets]
        indices = [f"advanced(index, {each})" if each else "index" for each in offsets]
        return self._turn(operands, indices, ["&line"] * steps, lanes, steps % 2 == 0)

    def rows_turn(self, rows: int, lanes: str = "LANES") -> Turn:
        """One vector of each of several rows."""
        operands = [[view.in_row("", lanes, row) for view in self.views] for row in range(rows)]
        lines = [f"&line[{row}]" for row in range(rows)]
        return self._turn(operands, ["index"] * rows, lines, lanes, False)

    def column_turn(self, cells: int, depth: int = 1, lanes: str = "n") -> Turn:
        """`depth` rows of each of several neighbouring cells."""
        places = [(row, cell) for cell in range(cells) for row in ("r", "(r + 1)")[:depth]]
        operands = [[view.in_column(*at, lanes) for view in self.views] for at in places]
        indices = [f"splat_i32((int32_t)(tile->first + (size_t){row}))" for row, _ in places]
        lines = [f"line + {cell}" if cell else "line" for _, cell in places]
        return self._turn(operands, indices, lines, lanes, depth == 2)

    def _turn(
        self,
        operands: list[list[str]],
        indices: list[str],
        lines: list[str],
        lanes: str,
        pairs: bool,
    ) -> Turn:
        loads = ["af_pair pair = {0};"] * (pairs and self.watches)
        # A compiler cannot lift a load above a store, which may be to the input.
        for step, own in enumerate(operands if self.writes and len(operands) > 1 else ()):
            for at, view in enumerate(self.views):
                if not view.is_written:
                    loads.append(f"const {view.vector_type} v{step}_{view.name} = {own[at]};")
                    own[at] = f"v{step}_{view.name}"
        calls = [
            ["tile->params"] * self.uses_params
            + [line] * bool(self.line_fields)
            + [index] * self.uses_index
            + own
            + ["&pair" if pairs else "NULL"] * self.watches
            + [lanes] * self.writes
            for own, index, line in zip(operands, indices, lines, strict=True)
        ]
        return Turn(loads, calls)
