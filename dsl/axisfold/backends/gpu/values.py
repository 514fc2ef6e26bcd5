"""Prints an op's values, and notes which helpers and dtypes that text uses."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import islice
from typing import NamedTuple

from axisfold.backends.gpu.dialect import CODECS, GPU
from axisfold.language.dtypes import BOOL, DType
from axisfold.language.graph import Node, part, walk
from axisfold.language.limits import MAX_K
from axisfold.language.program import TensorSpec
from axisfold.loops.statements import Assign, Do, Let, Statement, Statements, const
from axisfold.lowering.schedule import Schedule, Sweep, Written
from axisfold.printing.fields import Fields
from axisfold.printing.printer import Call, print_code


class Use(NamedTuple):
    """What becomes of some values."""

    roots: Sequence[Node]
    statements: Callable[..., Statements]  # from each root's text
    is_wide: bool  # in an op that folds over inside, it is done for each place there


def most_ranks(result: Node) -> int:
    """Of a top-k. No array may be empty."""
    return max(result.ranks, 1) if isinstance(result.ranks, int) else MAX_K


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
        self.staged = [p for each in schedule.sweeps if each.leaves_parts for p in each.picks]
        self.taken = [program.inputs.index(n.attr) for n in schedule.sources if not n.args]
        self.listed = [part(n.args[0], n.attr) for n in schedule.sources if n.args]
        self.known = (
            fields.spelled(schedule.tables, "c.{name}table")
            | fields.spelled(schedule.line_values, "line.{name}")
            | fields.spelled(self.staged, "packs.{name}staged[v]")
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

    def in_packs(self, spec: TensorSpec) -> bool:
        return spec.has_axis

    def input_bits(self, roots: Iterable[Node], given: Node | None = None) -> int:
        """A bit for each input that these read from packs."""
        inputs, reads = self.schedule.program.inputs, self.schedule.reads(roots, given)
        return sum(1 << inputs.index(spec) for spec in reads if self.in_packs(spec))

    def fetching(self, tensor: int) -> Statement:
        """Fills an input's pack, for the position `first` in the thread's block."""
        name = self.tensor_names[tensor]
        moved = (f"packs.{name}", f"c.{name}", "c.params", str(tensor), "at", "first")
        return Do(self.call("load", *moved, of="S"))

    def in_any_lane(self, bits: str) -> str:
        return bits

    def seeking(self, of: Sweep) -> list[Statement]:
        """How a step finds the elements that are not in packs."""
        return []

    def print(
        self,
        roots: Sequence[Node],
        extra: Mapping[Node, str] = {},
        fresh: Sequence[Node] = (),
        temporary: str = "t",
    ) -> tuple[list[Statement], list[str]]:
        """Statements, and then each root. `fresh` are line values that this very code computes."""
        known = self._known(extra, fresh)
        reads: list[Statement] = []
        takes: dict[Node, Call] = {}
        for n in walk(roots, stop=lambda n: n in known or n.op == "whole"):
            self.dtypes.add(n.dtype)
            if n.op == "take" and n not in known:
                takes[n] = Call(self._take(n.args[0]), n.args[1:], GPU.types[n.dtype.name])
            elif n.op == "index":
                known[n] = "index"
            elif n.op == "position" and n.attr not in self.positions:
                known[n] = f"int({self._place()})"
            elif n.op == "position" and n not in known:
                step = f"c.params->steps[{self.positions[n.attr]}].line[0]"
                known[n] = f"int(c.{n.attr} + j * {step})"
            elif n.op == "input" and n not in known:
                known[n] = self.fields.tensors[n.attr.name]
                reads.append(const(GPU.types[n.dtype.name], known[n], self._read(n.attr)))
        code = print_code(roots, known, GPU, temporary, self._unused_names(known), takes)
        self.calls |= code.calls
        return [*reads, *code.lets], code.results

    def using(
        self, uses: Sequence[Use], extra: Mapping[Node, str] = {}, fresh: Sequence[Node] = ()
    ) -> list[Statement]:
        body, results = self.print([root for use in uses for root in use.roots], extra, fresh)
        texts = iter(results)
        return body + [s for use in uses for s in use.statements(*islice(texts, len(use.roots)))]

    def saving(
        self, values: Mapping[Node, Node], known: Mapping[Node, str], fresh: Sequence[Node] = ()
    ) -> list[Statement]:
        """Sets each of these line values."""
        uses = [Use([v], partial(self._save, n), n.varies_inside) for n, v in values.items()]
        return self.using(uses, known, fresh)

    def writing(self, written: Written, known: Mapping[Node, str] = {}) -> list[Statement]:
        uses = [Use([v], partial(self._write, spec), spec.has_inside) for spec, v in written]
        return self.using(uses, known)

    def stage(self, number: int, picks: Mapping[Node, str] = {}) -> list[Statement]:
        saves = self.schedule.stages[number].saves
        return self.saving({n: n for n in saves}, picks, fresh=saves)

    def declared(self, values: Iterable[Node], form: str = "{}") -> list[Let]:
        return [Let(GPU.types[n.dtype.name], form.format(self.fields[n])) for n in values]

    def _known(self, extra: Mapping[Node, str], fresh: Sequence[Node]) -> dict[Node, str]:
        return {n: text for n, text in self.known.items() if n not in fresh} | dict(extra)

    def _place(self) -> str:
        """In inside, where a thread has that loop."""
        return "i"

    def _unused_names(self, known: Mapping[Node, str]) -> dict[Node, str]:
        """Several values may have one name, and none may hide another."""
        taken = set(known.values())
        return {n: name for n, name in self.fields.names.items() if name not in taken}

    def _save(self, line_value: Node, value: str) -> Statements:
        return [Assign(self.known[line_value], value)]

    def _write(self, spec: TensorSpec, value: str) -> Statements:
        bits = self.encoded(spec.dtype, value)
        if self.in_packs(spec):
            return [Do(self.call("set", f"packs.{spec.name}", "v", bits))]
        return [Assign(self._element(self._output(spec)), bits)]

    def _output(self, spec: TensorSpec) -> int:
        program = self.schedule.program
        return program.tensors.index(spec, len(program.inputs))

    def _take(self, whole: Node) -> str:
        """With a gap for the position."""
        if whole.args:
            result = part(whole.args[0], whole.attr)
            rank = self.call("rank_or_first", "{}", of=str(most_ranks(result)))
            return f"line.{self.fields[result]}listed[{rank}]"
        at = self.schedule.program.inputs.index(whole.attr)
        bits = self.call("take", "c", f"c.{self.tensor_names[at]}whole", str(at), "{}")
        return self.decoded(whole.attr.dtype, bits)

    def _read(self, spec: TensorSpec) -> str:
        at = self.schedule.program.inputs.index(spec)
        if self.in_packs(spec) and spec.ranks is None:
            return self.decoded(spec.dtype, self.call("get", f"packs.{self.tensor_names[at]}", "v"))
        return self.decoded(spec.dtype, self._element(at))

    def _element(self, tensor: int) -> str:
        """Of a tensor that has one for each line, or one for each rank of a top-k."""
        name, steps = self.tensor_names[tensor], f"c.params->steps[{tensor}]"
        if self.schedule.program.tensors[tensor].ranks is not None:
            return f"c.{name}[index * {steps}.axis[0]]"
        return f"c.{name}[j * {steps}.line[0]]"
