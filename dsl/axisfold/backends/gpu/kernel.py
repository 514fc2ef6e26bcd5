"""An op at one dtype, as a struct: its tensors, its sweeps and its strategies."""

from collections.abc import Sequence
from typing import NamedTuple

from axisfold.backends.gpu.dialect import BITS, GPU, Spelling
from axisfold.backends.gpu.inside import InsideValues
from axisfold.backends.gpu.kinds import SHARED_SLOTS, Tuned
from axisfold.backends.gpu.strategies import Strategies
from axisfold.backends.gpu.structs import Struct, static
from axisfold.backends.gpu.sweeps import Sweeps, read_line
from axisfold.backends.gpu.values import Values, most_ranks
from axisfold.language.dtypes import BOOL, F64, I32, DType
from axisfold.loops.statements import Assign, Do, Function, If, Let, Statement, const
from axisfold.printing.host import Host

_INPUT_BITS = "A set of inputs has bit t for input t."


class Tensor(NamedTuple):
    name: str
    stored: str
    bits: str
    has_axis: bool
    in_packs: bool
    has_places: bool  # its pack is a lane's places in inside
    const: str  # "const " for an input


class Table(NamedTuple):
    name: str
    stored: str
    size: int


def _in_params(dtype: DType) -> str:
    return (I32 if dtype is BOOL else dtype).name


class GpuKernel:
    def __init__(
        self, library: str, tuned: Tuned, spelling: Spelling, defaults: bool, entries: Sequence[str]
    ) -> None:
        """With `defaults`, as in CUDA, a null pointer for an input stands for its default."""
        schedule, program = tuned.schedule, tuned.schedule.program
        values = InsideValues(schedule, tuned.spread) if program.folds_inside else Values(schedule)
        self._values: Values = values
        self._tuned, self._schedule, self._spelling = tuned, schedule, spelling
        self.symbol, self.host = (
            f"{library}_{values.fields.stem}",
            Host(schedule, values.fields, entries),
        )
        self.kernels, self.words, self.steps = tuned.kernels, tuned.words, len(tuned.steps)
        self.spread, self.is_staged = tuned.spread, schedule.is_staged
        self.usual_passes = max((s.number for s in schedule.passes if not s.is_rare), default=0)
        self.online_passes = len(tuned.online_passes)
        self.emits_apart = tuned.emits_apart
        self.is_weighted = bool(tuned.online and tuned.online.lost)
        self.has_bands = any(kernel.band > 1 for kernel in tuned.kernels)
        self.positions, self.takes_ranks = values.positions, bool(values.listed)
        self.tensors = [
            Tensor(
                name,
                spelling.stored[spec.dtype.name],
                BITS[spec.dtype.size],
                spec.has_axis,
                values.in_packs(spec),
                program.folds_inside and spec.has_inside,
                "const " if at < len(program.inputs) else "",
            )
            for at, (name, spec) in enumerate(
                zip(values.tensor_names, program.tensors, strict=True)
            )
        ]
        self._taken = [self.tensors[at] for at in values.taken]
        self.tables = [
            Table(f"{values.fields[n]}table", spelling.stored[_in_params(n.dtype)], n.attr)
            for n in schedule.tables
        ]
        self._inputs = values.input_bits(root for each in schedule.sweeps for root in each.roots)
        full = sum(1 << at for at, spec in enumerate(program.inputs) if spec.is_full)
        self.struct = Struct(
            self.symbol,
            [Let(f"typedef {self.symbol}", "Op")],
            {"full_inputs": self._inputs & full} | ({"words": self.words} if self.words else {}),
            parts=[
                *self._types(),
                *self._moves(),
                *self._stages(),
                *Sweeps(tuned, values, spelling).structs(),
                *Strategies(tuned, values, spelling).methods(),
            ],
        )
        self.kernel_lets = self._kernel_lets(defaults)
        self.strategy_arguments = ["context", "self", "item"] + ["&shared[0]"] * bool(self.words)
        # The helpers that its text names.
        self.needs = values.calls | {"Launch", "Steps", "Pack", "Shape", "Thread"}
        self.needs |= {"Inside"} if program.folds_inside else set()
        self.needs |= {"shared_copy"} if self.tables else set()
        moved = (spec for spec in program.tensors if spec.has_axis or values.in_packs(spec))
        self.element_sizes = {spec.dtype.size for spec in moved}
        self.has_f64 = F64 in values.dtypes

    def _types(self) -> list[Struct]:
        schedule, values, d = self._schedule, self._values, self._spelling
        params = [
            Let("Launch", "launch"),
            Let("Steps", f"steps[{len(self.tensors) + len(self.positions)}]"),
            *[Let(f"Inside<{len(self.tensors)}>", "inside")] * schedule.program.folds_inside,
            *(Let(GPU.types[_in_params(n.dtype)], values.fields[n]) for n in schedule.uniforms),
        ]
        context = [
            Let(f"{d.constant}Params *", "params"),
            *(Let(f"{d.device}{each.const}{each.bits} *", each.name) for each in self.tensors),
            *(Let(f"{d.device}const {each.stored} *", each.name) for each in self.tables),
            Let(f"{d.device}uint *", "scratch"),
            *self._thread_fields(),
        ]
        packs = [
            Let(f"Pack<{each.bits}, {self.spread.places if each.has_places else 'N'}>", each.name)
            for each in self.tensors
            if each.in_packs
        ]
        packs += [
            Let(GPU.types[n.dtype.name], f"kept{at}") for at, n in enumerate(self._tuned.scores, 1)
        ]
        if kept := self._tuned.kept:
            packs.append(Let(GPU.types[kept.value.dtype.name], "kept[N]"))
        packs += values.declared(values.staged, "{}staged[N]")
        line = values.declared(schedule.line_values)
        for result in values.listed:
            line += values.declared([result], f"{{}}listed[{most_ranks(result)}]")
        return [
            Struct("Params", params),
            Struct("Context", context),
            Struct("Line", line, comment="The values that are constant on a line."),
            Struct("Packs", packs, template="uint N"),
        ]

    def _thread_fields(self) -> list[Let]:
        """Those of the context that start as 0."""
        device = self._spelling.device
        return [
            *(Let("uint", loop) for loop in self.positions),  # of the thread's first line
            *(Let(f"{device}const {t.bits} *", f"{t.name}whole") for t in self._taken),
            *[Let("uint", "count")] * bool(self._taken),
            *[Let("uint", "lane")] * self._schedule.program.folds_inside,
            *[Let("bool", "has_kept")] * bool(self._tuned.scores),
        ]

    def _moves(self) -> list[Function]:
        """The functions that reach device memory."""
        call, thread = self._values.call, self._spelling.thread
        seek: list[Statement] = []
        fetch: list[Statement] = []
        put: list[Statement] = []
        for at, each in enumerate(self.tensors):
            own = f"c.{each.name}"
            if each in self._taken:
                start = call("line_offset", *_where(at))
                seek.append(Assign(f"c.{each.name}whole", f"{own} + {start}"))
            helper, shape = ("block_offset", "S") if each.has_axis else ("line_offset", "")
            seek.append(Do(f"{own} += {call(helper, *_where(at), of=shape)}"))
            if each.has_axis and self._spelling.after_seek:
                seek.append(Do(call(self._spelling.after_seek, own)))
            if self._inputs >> at & 1:
                fetch.append(If(f"inputs & {1 << at}", [self._values.fetching(at)]))
            elif each.in_packs and not each.const:
                moved = (f"packs.{each.name}", own, "c.params", str(at), "at", "first")
                put.append(Do(call("store", *moved, of="S")))
        for loop, at in self.positions.items():
            seek.append(Assign(f"c.{loop}", f"uint({call('line_offset', *_where(at))})"))
        if self._schedule.program.folds_inside:
            seek.append(Assign("c.lane", "at.lane"))
        if self._taken:
            seek.append(Assign("c.count", "at.is_active ? uint(c.params->launch.count) : 0"))
        void = static("void")
        parameters = ["Context c", f"{thread}Packs<S::size> &packs", "Place at", "int first"]
        methods = [
            Function(
                void, "seek", [f"{thread}Context &c", "Place at"], seek, template="typename S"
            ),
            Function(void, "fetch", parameters, fetch, _INPUT_BITS, "typename S, uint inputs"),
        ]
        if self._schedule.store:
            methods.append(Function(void, "put", parameters, put, template="typename S"))
        if self.has_bands:
            moved_on = [*enumerate(t.name for t in self.tensors)]
            moved_on += [(at, loop) for loop, at in self.positions.items()]
            steps = [Do(f"c.{name} += c.params->steps[{at}].line[0]") for at, name in moved_on]
            methods.append(
                Function(void, "advance", [f"{thread}Context &c"], steps, "To the next line.")
            )
        return methods

    def _stages(self) -> list[Function]:
        """What is done once for a line, before the first sweep and after the last."""
        values, methods = self._values, []
        if self._schedule.start.saves:
            parameters = ["Context c", f"{self._spelling.thread}Line &line", "uint j"]
            methods.append(Function(static("void"), "start", parameters, values.stage(0)))
        if outputs := self._schedule.stages[-1].outputs:
            parameters = ["Context c", read_line(self._schedule, self._spelling), "uint j"]
            methods.append(Function(static("void"), "emit", parameters, values.writing(outputs)))
        return methods

    def _kernel_lets(self, defaults: bool) -> Sequence[Let]:
        """What a kernel declares before it calls its strategy."""
        lets, pointers = [], []
        for at, each in enumerate(self.tensors):
            pointer = f"({self._spelling.device}{each.const}{each.bits} *){each.name}"
            if defaults and at in self.host.optional:
                bits = self.host.optional[at].default_bits
                lets.append(
                    Let(f"static __device__ const {each.bits}", f"{each.name}default", str(bits))
                )
                pointer = f"{each.name} ? {pointer} : &{each.name}default"
            pointers.append(pointer)
        if self.words:
            self._values.calls.add("shared_slots")
            most = max(kernel.slots for kernel in self.kernels)
            slots = most if most < SHARED_SLOTS else "shared_slots"
            shared = f"shared[{slots} * {self.symbol}::words]"
            lets.append(Let(f"{self._spelling.shared} uint", shared))
        context = ["&params", *pointers, *(each.name for each in self.tables), "scratch"]
        context += ["0"] * len(self._thread_fields())
        return [*lets, const(f"{self.symbol}::Context", "context", f"{{{', '.join(context)}}}")]


def _where(tensor: int) -> tuple[str, str, str]:
    return "c.params->launch", f"c.params->steps[{tensor}]", "at"
