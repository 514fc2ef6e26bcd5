"""Prints a schedule as the small functions that the GPU loops call."""

from collections.abc import Iterable, Mapping, Sequence
from typing import NamedTuple

from axisfold.backends.gpu.dialect import BITS, GPU, Spelling, decoded, encoded
from axisfold.backends.gpu.tuning import Tuned
from axisfold.language.dtypes import BOOL, I32, DType
from axisfold.language.graph import Fold, Node, state, walk
from axisfold.language.program import TensorSpec
from axisfold.lowering.online import BLOCK_LENGTH
from axisfold.lowering.schedule import Sweep, words
from axisfold.printing.fields import Fields, title
from axisfold.printing.host import Host
from axisfold.printing.printer import Code, print_code, returning

_LISTING = {"top_k": "outranks(b, a)", "spread": "b.index >= 0"}  # when a merge keeps b


class Tensor(NamedTuple):
    name: str
    stored: str
    bits: str
    has_axis: bool
    is_written: bool


class Table(NamedTuple):
    name: str
    type: str
    outer_type: str  # outside the namespace
    size: int


class GpuSweep(NamedTuple):
    name: str
    title: str
    constants: dict[str, int]
    step: list[str]
    kind: str
    fields: Sequence[str] = ()
    init: Sequence[str] = ("return State{};",)
    merge: Sequence[str] = ("return a;",)
    finish: Sequence[str] = ()
    pack: Sequence[str] = ()
    unpack: Sequence[str] = ()
    finish_locally: Sequence[str] = ()
    shift: Sequence[str] = ("return a;",)
    keep: Sequence[str] = ()  # a scan's or a top-k's results, for later sweeps
    is_needed: str = "true"  # by a line
    trusted: Sequence[str] = ("return true;",)


def _in_params(dtype: DType) -> DType:
    return I32 if dtype is BOOL else dtype


class GpuKernel:
    """One op at one dtype."""

    def __init__(self, tuned: Tuned, spelling: Spelling) -> None:
        schedule = self._schedule = tuned.schedule
        fields = self._fields = Fields(schedule)
        program, self._tuned = schedule.program, tuned
        self.stem, self.host = fields.stem, Host(schedule, fields)
        self.kernels, self.words, self.is_online = tuned.kernels, tuned.words, bool(tuned.online)
        names = [*fields.tensors.values(), *(spec.name for spec in program.outputs)]
        self.tensors = [
            Tensor(
                name,
                spelling.stored[s.dtype.name],
                BITS[s.dtype.size],
                s.has_axis,
                at >= len(program.inputs),
            )
            for at, (name, s) in enumerate(zip(names, program.tensors, strict=True))
        ]
        self.positions = {loop: at for at, loop in enumerate(program.positions, len(self.tensors))}
        types = {n: _in_params(n.dtype).name for n in schedule.tables + schedule.uniforms}
        self.tables = [
            Table(f"table_{fields[n]}", GPU.types[types[n]], spelling.stored[types[n]], n.attr)
            for n in schedule.tables
        ]
        self.uniforms = [f"{GPU.types[types[n]]} {fields[n]}" for n in schedule.uniforms]
        self.line_fields = self._declared(schedule.line_values)
        self._known = fields.spelled(schedule.tables, "c.table_{name}") | fields.spelled(
            schedule.line_values, "line.{name}"
        )
        for n in schedule.uniforms:
            self._known[n] = ("bool({})" if n.dtype is BOOL else "{}").format(
                f"c.params->{fields[n]}"
            )

        parts = [part for each in schedule.sweeps if each.kind != "fold" for part in each.picks]
        self.is_staged, self.staged_fields = (
            schedule.is_staged,
            [f"{GPU.types[field.dtype]} staged_{field.name}" for field in fields.of(parts)],
        )
        self._known |= fields.spelled(parts, "packs.staged_{name}[v]")
        self._steps = [each for each in schedule.sweeps if each.folds and each.ranks is None]
        self.steps = len(self._steps)
        self.kept = tuned.kept and GPU.types[tuned.kept.value.dtype.name]
        self.held_reads = self._mask(
            (root for each in schedule.sweeps for root in each.roots), True
        )
        self.start = self._stage(0, {})
        self.passes = [self._pass(each) for each in schedule.sweeps if each.folds]
        self.stores = [self._sweep(schedule.store, "Store", "The store")] if schedule.store else []
        if schedule.store and tuned.kept:
            self.stores.append(
                self._sweep(
                    schedule.store, "KeptStore", "The store of a held line", tuned.kept.value
                )
            )
        ranked = [
            self._sweep(each, f"Ranked{each.number}", "The store along a top-k's axis")
            for each in schedule.ranked_stores
        ]
        self.sweeps = self.passes + ranked + self.stores
        code = self._print([value for _, value in schedule.stages[-1].outputs])
        self.emit = code.statements + [
            f"{self._at_line(program.tensors.index(spec, len(program.inputs)))} = "
            f"{encoded(spec.dtype, text)};"
            for (spec, _), text in zip(schedule.stages[-1].outputs, code.results, strict=True)
        ]

    def _declared(self, values: Iterable[Node]) -> list[str]:
        return [f"{GPU.types[field.dtype]} {field.name}" for field in self._fields.of(values)]

    def _mask(self, roots: Iterable[Node], full: bool, given: Node | None = None) -> int:
        reads = [spec for spec in self._schedule.reads(roots, given) if spec.is_full == full]
        return sum(1 << self._schedule.program.inputs.index(spec) for spec in reads)

    def _at_line(self, tensor: int) -> str:
        return f"c.{self.tensors[tensor].name}[j * c.params->steps[{tensor}].line[0]]"

    def _read(self, spec: TensorSpec) -> str:
        at = self._schedule.program.inputs.index(spec)
        name = self.tensors[at].name
        if spec.ranks is not None:
            return decoded(spec.dtype, f"c.{name}[index * c.params->steps[{at}].axis[0]]")
        return decoded(
            spec.dtype, f"af::get(packs.{name}, v)" if spec.has_axis else self._at_line(at)
        )

    def _print(
        self, roots: Sequence[Node], extra: Mapping[Node, str] = {}, fresh: Sequence[Node] = ()
    ) -> Code:
        """`fresh` are line values that this very code computes."""
        known = {n: text for n, text in self._known.items() if n not in fresh} | dict(extra)
        reads = []
        for n in walk(roots, stop=known.__contains__):
            if n.op == "index":
                known[n] = "index"
            elif n.op == "position" and n not in known:
                step = f"c.params->steps[{self.positions[n.attr]}].line[0]"
                known[n] = f"int(c.{n.attr} + j * {step})"
            elif n.op == "input" and n not in known:
                known[n] = self._fields.tensors[n.attr.name]
                reads.append(f"const {GPU.types[n.dtype.name]} {known[n]} = {self._read(n.attr)};")
        code = print_code(roots, known, GPU, names=self._fields.names)
        return Code(reads + code.statements, code.results)

    def _assigning(self, targets: Iterable[Node], code: Code) -> list[str]:
        assigned = zip(targets, code.results, strict=True)
        return code.statements + [f"line.{self._fields[n]} = {text};" for n, text in assigned]

    def _stage(self, number: int, picks: Mapping[Node, str]) -> list[str]:
        saves = self._schedule.stages[number].saves
        return self._assigning(saves, self._print(saves, picks, fresh=saves))

    def _state(self, roots: Sequence[Node], known: Mapping[Node, str]) -> list[str]:
        code = self._print(roots, known)
        return [*code.statements, *returning("State", code.results)]

    def _sweep(self, of: Sweep, name: str, heading: str, given: Node | None = None) -> GpuSweep:
        kept = (
            [self._tuned.kept.value] if self._tuned.kept and of is self._tuned.kept.keeper else []
        )
        known = self._fields.states(of) | ({given: "packs.kept[v]"} if given else {})
        code = self._print([*of.roots, *kept], known)
        body, (folded, rest) = (
            code.statements,
            (code.results[: len(of.step)], code.results[len(of.step) :]),
        )
        body += [f"packs.kept[v] = {rest[-1]};"] if kept else []
        body += [self._written(s, text) for (s, _), text in zip(of.stores, rest, strict=False)]
        folded += ["index"] * (of.kind == "top_k")
        body += [
            line.replace("return", "a =", 1) for line in returning("State", folded)[:1] if folded
        ]
        body += returning("State", folded)[1:]
        folds = [Fold.of(fold) for fold in of.folds if of.kind in ("fold", "scan")]
        constants = {
            "number": of.number,
            "words": words(of.picks),
            "reads": self._mask(of.roots, True, given),
            "shared_reads": self._mask(of.roots, False, given),
            "rounds": of.rounds,
            "is_symmetric": all(fold.is_plain for fold in folds),
            "shifts": self.is_online and of.number == 2,
            "stores": bool(of.stores) and of.ranks is None,
        }
        if self.is_staged:
            axis_number = self._schedule.program.axis_number
            constants |= {
                "step_number": self._steps.index(of) + 1 if of in self._steps else 0,
                "ranks": axis_number(of.ranks),
                "selects": axis_number(of.folds[0].ranks) if of.kind in _LISTING else 0,
                "reverse": of.kind == "scan" and of.order.reverse,
                "exclusive": of.kind == "scan" and of.order.exclusive,
            }
        return GpuSweep(name, heading, constants, body, of.kind)

    def _written(self, spec: TensorSpec, value: str) -> str:
        if spec.is_full:
            return f"af::set(packs.{spec.name}, v, {encoded(spec.dtype, value)});"
        program = self._schedule.program
        step = f"c.params->steps[{program.tensors.index(spec, len(program.inputs))}].axis[0]"
        return f"c.{spec.name}[index * {step}] = {encoded(spec.dtype, value)};"

    def _pass(self, of: Sweep) -> GpuSweep:
        fields, online = self._fields, self._tuned.online
        packed: list[str] = []
        unpacked: list[str] = []
        names = ["value", "index"] if of.kind in _LISTING else [fields[pick] for pick in of.picks]
        for pick, own in zip(of.picks, names, strict=True):
            at, value = len(packed), f"s.{own}"
            bits = f"uint({value})" if pick.dtype is BOOL else encoded(pick.dtype, value)
            packed += [f"uint({bits})", f"uint({bits} >> 32)"] if words([pick]) == 2 else [bits]
            word = (
                f"af::joined(w.at[{at}], w.at[{at + 1}])" if words([pick]) == 2 else f"w.at[{at}]"
            )
            unpacked.append(decoded(pick.dtype, word))
        kind = "Scan" if of.kind == "scan" else "Pass"
        sweep = self._sweep(of, f"{kind}{of.number}", title(of))._replace(
            fields=[
                f"{GPU.types[p.dtype.name]} {own}" for p, own in zip(of.picks, names, strict=True)
            ],
            pack=[f"return {{{{{', '.join(packed)}}}}};"],
            unpack=returning("State", unpacked),
        )
        if of.kind != "fold":
            kept = zip(of.picks, names, strict=True)
            sweep = sweep._replace(keep=[f"{self._known[part]} = s.{own};" for part, own in kept])
        if of.kind in _LISTING:
            return sweep._replace(
                init=["return State{0, -1};"],
                merge=[f"return {_LISTING[of.kind]} ? b : a;"],
                finish=self._stage(of.number, {}),
            )
        sweep = sweep._replace(
            init=self._state(of.identity, {}), merge=self._state(of.merge, fields.states(of))
        )
        if of.trusted:
            test = self._print([of.trusted], fields.states(of))
            sweep = sweep._replace(trusted=[*test.statements, f"return {test.results[0]};"])
        if of.kind == "scan":
            return sweep
        if of.guard:
            sweep = sweep._replace(is_needed=self._known[of.guard])
        sweep = sweep._replace(finish=self._stage(of.number, fields.spelled(of.picks, "s.{name}")))
        if not online or of.number > 2:
            return sweep
        first = self._schedule.passes[0].picks
        name = "s" if of.number == 1 else "b"
        block = {
            n: f"{name}.{fields[p]}"
            for n, p in zip(state("b", [p.dtype for p in first]), first, strict=True)
        }
        known = fields.states(of) | block | {BLOCK_LENGTH: "n"}
        if of.number == 1:
            return sweep._replace(
                finish_locally=self._assigning(
                    online.local, self._print([*online.local.values()], known)
                )
            )
        return sweep._replace(
            shift=[
                "const Pass1::State b = saved<Pass1>(first);",
                *self._state(online.shifted, known),
            ]
        )
