"""How a kernel addresses its tensors and buffers."""

from typing import NamedTuple

from axisfold.backends.cpu.tuning import Tuned
from axisfold.language.dtypes import DType, register_type
from axisfold.language.graph import Loops, Node
from axisfold.language.program import TensorSpec
from axisfold.loops.statements import Let, Statement, const
from axisfold.printing.dialect import C_STORAGE
from axisfold.printing.fields import Fields


class View(NamedTuple):
    name: str
    number: int  # among the tile's views
    dtype: DType
    loops: Loops
    is_written: bool
    may_repeat: bool = False  # a row may be one value, in a buffer as long as one step of a loop

    @property
    def type(self) -> str:
        return ("" if self.is_written else "const ") + C_STORAGE[self.dtype.name]

    @property
    def vector_type(self) -> str:
        return f"v{register_type(self.dtype)}"

    def local(self, role: str) -> str:
        """A name for a variable that belongs to this view."""
        return f"{self.name.removesuffix('_')}_{role}"

    @property
    def stride(self) -> str:
        return self.local("stride")

    @property
    def ahead(self) -> str:
        return self.local("ahead")

    def member(self, name: str) -> str:
        return f"tile->views[{self.number}].{name}"

    def line(self, line: str) -> str:
        return f"AF_ROW({self.type}, {self.number}, {line})"

    def operand(self, address: str, lanes: str) -> str:
        return address if self.is_written else f"load_{self.dtype}({address}, {lanes})"

    def open_row(self) -> list[Statement]:
        moves = const("size_t", self.local("moves"), f"{self.member('axis_stride')} ? SIZE_MAX : 0")
        return [Let(f"{self.type} *", self.name, self.line("row")), *[moves] * self.may_repeat]

    def in_row(self, vector: int = 0) -> str:
        at = f"(i & {self.local('moves')})" if self.may_repeat else "i"
        return f"{self.name} + {at}{plus_vectors(vector)}"

    def open_column(self) -> Statement:
        if Loops.INSIDE in self.loops:
            return Let(
                f"{self.type} *", self.name, f"AF_COLUMN({self.type}, {self.number}, column)"
            )
        return Let(f"{self.type} *", self.name, self.line("column"))

    def in_column(self, row: str, vector: int, lanes: str) -> str:
        """The operand for a vector of columns."""
        address = f"{self.name} + {row} * {self.stride}"
        across = self.operand(address + plus_vectors(vector), lanes)
        if Loops.INSIDE in self.loops:
            return across
        same = f"repeat_{self.dtype}({address})"
        if Loops.OUTSIDE in self.loops:  # which a tile's columns may or may not step along
            return f"{self.member('line_stride')} ? {across} : {same}"
        return same


def vectors(count: int) -> str:
    return "LANES" if count == 1 else f"{count} * LANES"


def plus_vectors(count: int) -> str:
    return f" + {vectors(count)}" if count else ""


class Views:
    """Numbers them as the driver does: the tensors, the positions, then the kernel's buffers."""

    def __init__(self, tuned: Tuned, fields: Fields, can_repeat: bool) -> None:
        self._program, self._kept = tuned.schedule.program, tuned.kept
        self._fields, self._can_repeat = fields, can_repeat
        self.buffers = tuned.buffers
        self._first_buffer = len(self._program.tensors) + len(self._program.positions)

    def input(self, spec: TensorSpec) -> View:
        number = self._program.inputs.index(spec)
        may_repeat = self._can_repeat and number > 0
        name = self._fields.tensors[spec.name]
        return View(name, number, spec.dtype, spec.loops, False, may_repeat)

    def output(self, spec: TensorSpec) -> View:
        at = self._program.outputs.index(spec)
        number = len(self._program.inputs) + at
        return View(self._fields.outputs[at], number, spec.dtype, spec.loops, True)

    def position(self, value: Node) -> View:
        number = len(self._program.tensors) + self._program.positions.index(value.attr)
        return View(f"{value.attr}_position", number, value.dtype, Loops.LINE, False)

    def buffer(self, value: Node, is_written: bool) -> View:
        name = self._fields.staged.get(value, "staged")
        number = self._first_buffer + [*self.buffers].index(value)
        return View(name, number, self.buffers[value].dtype, Loops.ALL, is_written)

    def kept(self, is_written: bool) -> View:
        assert self._kept
        value, _, holder = self._kept
        view = self.output(holder) if holder else self.buffer(value, is_written)
        return view._replace(name="kept", is_written=is_written)
