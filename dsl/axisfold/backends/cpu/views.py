"""How a kernel addresses its tensors and buffers."""

from typing import NamedTuple

from axisfold.backends.cpu.tuning import Tuned
from axisfold.language.dtypes import DType, register_type
from axisfold.language.graph import Loops, Node, part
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
    is_apart: bool = False  # its lanes are any distance apart, and with inside each is a block
    is_source: bool = False  # it shows whole lines, as an af_source

    @property
    def has_blocks(self) -> bool:
        return self.is_apart and Loops.INSIDE in self.loops

    @property
    def parameters(self) -> list[str]:
        """Of a function of one vector."""
        if self.is_source:
            return [f"const af_source *{self.name}", f"size_t {self.local('offset')}"]
        if self.has_blocks:
            return [f"{self.type} *{self.name}", f"ptrdiff_t {self.gap}"]
        return [
            f"{self.type} *{self.name}" if self.is_written else f"{self.vector_type} {self.name}"
        ]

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
    def gap(self) -> str:
        """From one lane's element, or block, to the next one's."""
        return self.local("gap")

    @property
    def ahead(self) -> str:
        return self.local("ahead")

    def member(self, name: str) -> str:
        return f"tile->views[{self.number}].{name}"

    def line(self, line: str) -> str:
        return f"AF_ROW({self.type}, {self.number}, {line})"

    def column(self) -> str:
        return f"AF_COLUMN({self.type}, {self.number}, column)"

    def operand(self, address: str, lanes: str) -> str:
        return address if self.is_written else f"load_{self.dtype}({address}, {lanes})"

    def apart(self, address: str, gap: str, lanes: str) -> str:
        """The operand for lanes that are `gap` elements apart."""
        if self.has_blocks:
            return f"{address}, {gap}"
        return f"gather_{self.dtype}({address}, {gap}, {lanes})"

    def along_row(self, vector: int, lanes: str) -> str:
        """The operand for a vector of a row."""
        if self.is_source:
            return f"&{self.name}, 0"
        if not self.is_apart:
            return self.operand(self.in_row(vector), lanes)
        if Loops.AXIS not in self.loops:
            return self.apart(self.name, "0", lanes)
        return self.apart(f"{self.name} + (ptrdiff_t)i * {self.stride}", self.stride, lanes)

    def open_source(self, line: str, is_row: bool) -> Statement:
        place = f"{self.number}, {self.dtype.size}, {line}, {str(is_row).lower()}"
        return const("af_source", self.name, f"af_source_of(tile, {place})")

    def open_row(self) -> list[Statement]:
        if self.is_source:
            return [self.open_source("row", is_row=True)]
        if self.is_apart and Loops.AXIS in self.loops:
            stride = const("ptrdiff_t", self.stride, self.member("axis_stride"))
            return [Let(f"{self.type} *", self.name, self.line("row")), stride]
        moves = const("size_t", self.local("moves"), f"{self.member('axis_stride')} ? SIZE_MAX : 0")
        return [Let(f"{self.type} *", self.name, self.line("row")), *[moves] * self.may_repeat]

    def in_row(self, vector: int = 0) -> str:
        at = f"(i & {self.local('moves')})" if self.may_repeat else "i"
        return f"{self.name} + {at}{plus_vectors(vector)}"

    def open_column(self) -> Statement:
        if self.is_source:
            return self.open_source("column", is_row=False)
        if Loops.INSIDE in self.loops:
            return Let(f"{self.type} *", self.name, self.column())
        line = "column" if Loops.OUTSIDE in self.loops else "0"
        return Let(f"{self.type} *", self.name, self.line(line))

    def in_column(self, row: str, vector: int, lanes: str) -> str:
        """The operand for a vector of columns."""
        if self.is_source:
            return f"&{self.name}, {vectors(vector) if vector else 0}"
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


def for_each_line(amount: str, inside: int) -> str:
    """A line that has an inside has so many times as much as one that has not."""
    return f"{amount} * ({vectors_for(inside)})" if inside else amount


def vectors_for(lanes: int) -> str:
    return f"{lanes} / LANES" if lanes % 16 == 0 else f"({lanes} + LANES - 1) / LANES"


def along_inside(view: View) -> View:
    """For a loop whose columns are the inside of one line."""
    return view._replace(loops=view.loops & ~Loops.OUTSIDE, is_apart=False)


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
        is_apart = self._program.folds_inside and spec.ranks is None
        return View(name, number, spec.dtype, spec.loops, False, may_repeat, is_apart)

    def output(self, spec: TensorSpec) -> View:
        at = self._program.outputs.index(spec)
        number = len(self._program.inputs) + at
        return View(self._fields.outputs[at], number, spec.dtype, spec.loops, True)

    def position(self, value: Node) -> View:
        number = len(self._program.tensors) + self._program.positions.index(value.attr)
        return View(f"{value.attr}_position", number, value.dtype, Loops.LINE, False)

    def buffer(self, value: Node, is_written: bool) -> View:
        """Or a local array, or a parameter, for a value that the driver has no buffer for."""
        name = self._fields.staged(value)
        if value not in self.buffers:
            return View(name, -1, value.dtype, Loops.AXIS, is_written)
        number, buffer = self._first_buffer + [*self.buffers].index(value), self.buffers[value]
        loops = Loops.ALL if buffer.is_block or not self._program.folds_inside else ~Loops.INSIDE
        return View(name, number, buffer.dtype, loops, is_written, is_apart=buffer.is_block)

    def source(self, whole: Node) -> View:
        listed = whole.args and self.buffer(part(whole.args[0], whole.attr), False)
        view = listed or self.input(whole.attr)
        return View(view.local("line"), view.number, view.dtype, Loops.ALL, False, is_source=True)

    def kept(self, is_written: bool) -> View:
        assert self._kept
        value, _, holder = self._kept
        view = self.output(holder) if holder else self.buffer(value, is_written)
        return view._replace(name="kept", is_written=is_written)
