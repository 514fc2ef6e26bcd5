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
    def column_offset(self) -> str:
        if condition := self._varies_across_lines:
            return f" + ({condition} ? cell * LANES : 0)"
        return " + cell * LANES" if Loops.INSIDE in self.loops else ""

    def in_row(self, at: str, lanes: str) -> str:
        address = f"{self.name} + {at}"
        return address if self.is_written else f"load_{self.dtype}({address}, {lanes})"

    def in_column(self, row: str) -> str:
        address = f"{self.name} + {row} * {self.step}"
        if self.is_written:
            return address
        across, same = f"load_{self.dtype}({address}, n)", f"repeat_{self.dtype}({address})"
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
    bound: str = ""  # in a row, a vi32 of the last index that needs this function
    masked: "Visitor | None" = None  # for those after it

    @property
    def writes(self) -> bool:
        return any(view.is_written for view in self.views)

    @property
    def crosses_lines(self) -> bool:
        return any(Loops.INSIDE in view.loops for view in self.views)

    def row_turn(self, steps: int, lanes: str = "LANES") -> Turn:
        offsets = ["", "LANES", *(f"{step} * LANES" for step in range(2, steps))][:steps]
        operands = [
            [view.in_row(f"i + {offset}" if offset else "i", lanes) for view in self.views]
            for offset in offsets
        ]
        indices = [f"advanced(index, {each})" if each else "index" for each in offsets]
        return self._turn(operands, indices, lanes)

    def column_rows(self, steps: int) -> list[str]:
        return [f"(r + {step})" if step else "r" for step in range(steps)]

    def column_turn(self, steps: int) -> Turn:
        rows = self.column_rows(steps)
        operands = [[view.in_column(row) for view in self.views] for row in rows]
        indices = [f"splat_i32((int32_t)(tile->first + (size_t){row}))" for row in rows]
        return self._turn(operands, indices, "n")

    def _turn(self, operands: list[list[str]], indices: list[str], lanes: str) -> Turn:
        loads = []
        for step, own in enumerate(operands if self.loop.loads_first and len(operands) > 1 else ()):
            for at, view in enumerate(self.views):
                if not view.is_written:
                    loads.append(f"const {view.vector_type} v{step}_{view.name} = {own[at]};")
                    own[at] = f"v{step}_{view.name}"
        context = ["tile->params"] * self.uses_params + ["&line"] * bool(self.line_fields)
        calls = [
            context + [index] * self.uses_index + own + [lanes] * self.writes
            for own, index in zip(operands, indices, strict=True)
        ]
        return Turn(loads, calls)
