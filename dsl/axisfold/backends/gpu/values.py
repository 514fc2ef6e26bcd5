"""Prints an op's values, and notes which helpers and dtypes that text uses."""

from collections.abc import Iterable, Mapping, Sequence

from axisfold.backends.gpu.dialect import CODECS, GPU
from axisfold.language.dtypes import BOOL, DType
from axisfold.language.graph import Node, walk
from axisfold.language.program import TensorSpec
from axisfold.loops.statements import Assign, Do, Let, Statement, const
from axisfold.lowering.schedule import Schedule
from axisfold.printing.fields import Fields
from axisfold.printing.printer import print_code


class Values:
    """The text may use a context `c`, a `line` and its number `j`, and element `v` of `packs`."""

    def __init__(self, schedule: Schedule) -> None:
        self.schedule, program = schedule, schedule.program
        fields = self.fields = Fields(schedule)
        self.calls: set[str] = set()
        self.dtypes: set[DType] = set()
        self.tensor_names = [*fields.tensors.values(), *(spec.name for spec in program.outputs)]
        self.positions = {
            loop: at for at, loop in enumerate(program.positions, len(program.tensors))
        }
        self.staged = [p for each in schedule.sweeps if each.kind != "fold" for p in each.picks]
        self.known = (
            fields.spelled(schedule.tables, "c.table_{name}")
            | fields.spelled(schedule.line_values, "line.{name}")
            | fields.spelled(self.staged, "packs.staged_{name}[v]")
        )
        for n in schedule.uniforms:
            uniform = f"c.params->{fields[n]}"
            self.known[n] = f"bool({uniform})" if n.dtype is BOOL else uniform

    def call(self, helper: str, *arguments: str, of: str = "") -> str:
        """`of` has the template arguments."""
        self.calls.add(helper)
        return f"{helper}{f'<{of}>' if of else ''}({', '.join(arguments)})"

    def decoded(self, dtype: DType, bits: str) -> str:
        self.calls.add(CODECS[dtype.name].decoder)
        return CODECS[dtype.name].decode.format(bits)

    def encoded(self, dtype: DType, value: str) -> str:
        self.calls.add(CODECS[dtype.name].encoder)
        return CODECS[dtype.name].encode.format(value)

    def input_bits(self, roots: Iterable[Node], given: Node | None = None) -> int:
        """A bit for each input along the axis that these read."""
        inputs = self.schedule.program.inputs
        return sum(1 << inputs.index(spec) for spec in self.schedule.reads(roots, given))

    def print(
        self, roots: Sequence[Node], extra: Mapping[Node, str] = {}, fresh: Sequence[Node] = ()
    ) -> tuple[list[Statement], list[str]]:
        """Statements, and then each root. `fresh` are line values that this very code computes."""
        known = {n: text for n, text in self.known.items() if n not in fresh} | dict(extra)
        reads: list[Statement] = []
        for n in walk(roots, stop=known.__contains__):
            self.dtypes.add(n.dtype)
            if n.op == "index":
                known[n] = "index"
            elif n.op == "position" and n not in known:
                step = f"c.params->steps[{self.positions[n.attr]}].line[0]"
                known[n] = f"int(c.{n.attr} + j * {step})"
            elif n.op == "input" and n not in known:
                known[n] = self.fields.tensors[n.attr.name]
                reads.append(const(GPU.types[n.dtype.name], known[n], self._read(n.attr)))
        code = print_code(roots, known, GPU, names=self.fields.names)
        self.calls |= code.calls
        return [*reads, *code.lets], code.results

    def saving(
        self, values: Mapping[Node, Node], known: Mapping[Node, str], fresh: Sequence[Node] = ()
    ) -> list[Statement]:
        """Sets each of these line values."""
        lets, results = self.print([*values.values()], known, fresh)
        return [*lets, *map(Assign, (self.known[n] for n in values), results)]

    def stage(self, number: int, picks: Mapping[Node, str] = {}) -> list[Statement]:
        saves = self.schedule.stages[number].saves
        return self.saving({n: n for n in saves}, picks, fresh=saves)

    def declared(self, values: Iterable[Node], form: str = "{}") -> list[Let]:
        return [Let(GPU.types[n.dtype.name], form.format(self.fields[n])) for n in values]

    def write(self, spec: TensorSpec, value: str) -> Statement:
        bits, program = self.encoded(spec.dtype, value), self.schedule.program
        if spec.is_full:
            return Do(self.call("set", f"packs.{spec.name}", "v", bits))
        return Assign(self._element(program.tensors.index(spec, len(program.inputs))), bits)

    def _read(self, spec: TensorSpec) -> str:
        at = self.schedule.program.inputs.index(spec)
        if spec.has_axis and spec.ranks is None:
            return self.decoded(spec.dtype, self.call("get", f"packs.{self.tensor_names[at]}", "v"))
        return self.decoded(spec.dtype, self._element(at))

    def _element(self, tensor: int) -> str:
        """Of a tensor that has one for each line, or one for each rank of a top-k."""
        name, steps = self.tensor_names[tensor], f"c.params->steps[{tensor}]"
        if self.schedule.program.tensors[tensor].ranks is not None:
            return f"c.{name}[index * {steps}.axis[0]]"
        return f"c.{name}[j * {steps}.line[0]]"
