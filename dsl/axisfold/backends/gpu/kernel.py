"""Prints a schedule as the small Metal functions that the prelude's loops call."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

from axisfold.backends.printing.dialect import METAL, METAL_STORAGE
from axisfold.backends.printing.fields import Fields, title
from axisfold.backends.printing.host import Host
from axisfold.backends.printing.printer import Code, print_code, returning
from axisfold.language.dtypes import BOOL, F64, I64, DType, register_type
from axisfold.language.graph import Level, Node, walk
from axisfold.language.program import Program, TensorSpec
from axisfold.lowering.schedule import Schedule, Sweep, schedule, words

_THREADGROUP_WORDS = 8192  # 32 KB
_MAX_THREADS = 256
_HELD_WORDS = 16  # of registers in each thread, for a line's elements
_RUN = 8  # elements that a thread folds one after another, where the order rounds

_LOADS = {
    "f16": "float({})",
    "bf16": "af::from_bf16({})",
    "u8": "int({})",
    "i8": "int({})",
    "bool": "{} != 0",
}
_STORES = {
    "f16": "half({})",
    "bf16": "af::to_bf16({})",
    "u8": "uchar({})",
    "i8": "char({})",
    "bool": "uchar({})",
}
_TO_WORDS = {"f32": ["as_type<uint>({})"], "i64": ["uint({})", "uint({} >> 32)"]}
_FROM_WORDS = {"f32": "as_type<float>({})", "i64": "af::from_words({}, {})", "bool": "{} != 0"}


def uses_f64(program: Program) -> bool:
    """Metal has no f64. Scalars alone may use it, as the host computes with those."""
    on_device = walk(program.results, stop=lambda n: n.level <= Level.UNIFORM)
    return any(n.dtype is F64 for n in on_device) or any(t.dtype is F64 for t in program.tensors)


class MetalPass(NamedTuple):
    number: int
    title: str
    words: int
    run: int
    fields: list[str]
    functions: list[tuple[str, list[str]]]


def _saving_last_folds(plan: Schedule) -> Schedule:
    """One thread writes the reduced outputs after the last stage, which saves what they need."""
    if not plan.passes:
        return plan
    last = plan.stages[-1]
    needed = set(plan.work(value for _, value in last.outputs)) - set(last.saves)
    saves = (*last.saves, *(pick for pick in plan.passes[-1].picks if pick in needed))
    return replace(
        plan, passes=(*plan.passes[:-1], replace(plan.passes[-1], after=replace(last, saves=saves)))
    )


def _register(dtype: DType) -> str:
    return METAL.types[register_type(dtype).name]


def _parameter(dtype: DType) -> str:
    return "int" if dtype is BOOL else _register(dtype)


class MetalKernel:
    """One op at one dtype."""

    def __init__(self, program: Program) -> None:
        plan = self._schedule = _saving_last_folds(schedule(program))
        fields = self._fields = Fields(plan)
        self.stem, self.host = fields.stem, Host(plan, fields)
        names = [*fields.tensors.values(), *(spec.name for spec in program.outputs)]
        self.tensors = [f"{name}_at" for name in names]
        self._known = fields.spelled(plan.tables + plan.line_values, "line.{name}")
        for uniform in plan.uniforms:
            read = f"line.params->{fields[uniform]}"
            self._known[uniform] = f"bool({read})" if uniform.dtype is BOOL else read
        self.uniforms = [f"{_parameter(n.dtype)} {fields[n]}" for n in plan.uniforms]

        self._sweeps = [each.step for each in plan.passes]
        self._stores = plan.store.stores if plan.store else ()
        if plan.store:
            self._sweeps.append(plan.store.roots)
        self._read = plan.reads(root for sweep in self._sweeps for root in sweep)
        self.element_fields = [f"{_register(s.dtype)} {fields.tensors[s.name]}" for s in self._read]
        self.state_words = max((words(each.picks) for each in plan.passes), default=0)
        self.max_threads = min(
            _MAX_THREADS, 1 << (_THREADGROUP_WORDS // (self.state_words or 1)).bit_length() - 1
        )
        self.passes = [self._pass(each) for each in plan.passes]
        self.start = self._stage(0, {})
        self.held_load = self._load(self._read)
        self.store_load = self._load(plan.reads(plan.store.roots if plan.store else ()))
        self.store = self._write(self._stores, "offset(line, {}, i)")
        self.emit = self._write(plan.stages[-1].outputs, "0")

    @property
    def held_elements(self) -> int:
        """How many elements a thread keeps between sweeps; 0 if none is read twice."""
        reads = [spec for sweep in self._sweeps for spec in self._schedule.reads(sweep)]
        if len(reads) == len(self._read):
            return 0
        element = sum(2 if spec.dtype is I64 else 1 for spec in self._read)
        return min(_HELD_WORDS, max(4 * _HELD_WORDS // element, 1))

    @property
    def kinds(self) -> list[str]:
        pads = self._schedule.program.packed and self._stores
        return ["streamed"] + ["held"] * bool(self.held_elements) + ["padding"] * bool(pads)

    @property
    def uniform_bytes(self) -> int:
        end = 0
        for uniform in self._schedule.uniforms:
            size = max(uniform.dtype.size, 4)
            end = -(-end // size) * size + size
        return end

    @property
    def _pointers(self) -> list[str]:
        program, fields = self._schedule.program, self._fields
        inputs = len(program.inputs)
        return [
            f"device {'const ' * (at < inputs)}{METAL_STORAGE[spec.dtype.name]} *{name}"
            for at, (spec, name) in enumerate(zip(program.tensors, self.tensors, strict=True))
        ] + [f"device const {_parameter(n.dtype)} *{fields[n]}" for n in self._schedule.tables]

    @property
    def buffers(self) -> list[str]:
        """In binding order. @ stands for the op's namespace."""
        pointers, split = self._pointers, len(self.tensors)
        scratch = ["device uint *scratch"] * bool(self.passes)
        return [*pointers[:split], "constant @::Params &params", *pointers[split:], *scratch]

    @property
    def line_fields(self) -> list[str]:
        values = self._schedule.line_values
        return self._pointers + [f"{_register(n.dtype)} {self._fields[n]}" for n in values]

    @property
    def line_pointers(self) -> list[str]:
        return ["&params", *self.tensors, *(self._fields[n] for n in self._schedule.tables)]

    @property
    def zero_padding(self) -> list[str]:
        stores = self._stores
        return [f"line.{s.name}_at[i] = {METAL_STORAGE[s.dtype.name]}(0.0f);" for s, _ in stores]

    def _loaded(self, spec: TensorSpec, offset: str) -> str:
        index = self._schedule.program.inputs.index(spec)
        return _LOADS.get(spec.dtype.name, "{}").format(
            f"line.{self.tensors[index]}[{offset.format(index)}]"
        )

    def _load(self, wanted: Sequence[TensorSpec]) -> str:
        values = (
            self._loaded(spec, "offset(line, {}, i)")
            if spec in wanted
            else f"{_register(spec.dtype)}(0)"
            for spec in self._read
        )
        return f"Element{{{', '.join(values)}}}"

    def _print(
        self, roots: Sequence[Node], extra: Mapping[Node, str], fresh: Iterable[Node] = ()
    ) -> Code:
        """`fresh` are line values that this very code computes."""
        known = dict(self._known)
        for value in fresh:
            del known[value]
        known |= extra
        for n in walk(roots, stop=known.__contains__):
            if n.op == "index":
                known[n] = "int(i)"
            elif n.op == "input" and n.attr.has_axis:
                known[n] = f"element.{self._fields.tensors[n.attr.name]}"
            elif n.op == "input" and n not in known:
                loaded = self._loaded(n.attr, "0")
                known[n] = f"({loaded})" if n.dtype is BOOL else loaded
        return print_code(roots, known, METAL, names=self._fields.names)

    def _stage(self, number: int, picks: Mapping[Node, str]) -> list[str]:
        saves = self._schedule.stages[number].saves
        code = self._print(saves, picks, fresh=saves)
        assigned = zip(saves, code.results, strict=True)
        return code.statements + [f"line.{self._fields[n]} = {text};" for n, text in assigned]

    def _write(self, outputs: Sequence[tuple[TensorSpec, Node]], offset: str) -> list[str]:
        program = self._schedule.program
        code = self._print([value for _, value in outputs], {})
        lines = list(code.statements)
        for (spec, _), text in zip(outputs, code.results, strict=True):
            index = len(program.inputs) + program.outputs.index(spec)
            stored = _STORES.get(spec.dtype.name, "{}").format(text)
            lines.append(f"line.{spec.name}_at[{offset.format(index)}] = {stored};")
        return lines

    def _pass(self, of: Sweep) -> MetalPass:
        fields, count = self._fields.of(of.picks), words(of.picks)

        def state(roots: Sequence[Node]) -> list[str]:
            code = self._print(roots, self._fields.states(of))
            return [*code.statements, *returning("State", code.results)]

        packed = [
            form.format(f"s.{f.name}")
            for f in fields
            for form in _TO_WORDS.get(f.dtype, ["uint({})"])
        ]
        remaining = (f"w.at[{k}]" for k in range(count))
        unpacked = [
            _FROM_WORDS.get(f.dtype, f"{METAL.types[f.dtype]}({{}})").format(
                *(next(remaining) for _ in range(words([pick])))
            )
            for f, pick in zip(fields, of.picks, strict=True)
        ]
        line, load = "thread const Line &line", self._load(self._schedule.reads(of.step))
        finish = self._stage(of.number, self._fields.spelled(of.picks, "s.{name}"))
        functions = [
            (f"State init({line})", state(of.identity)),
            (f"Element load({line}, ulong i)", [f"return {load};"]),
            (f"State step({line}, State a, Element element, ulong i)", state(of.step)),
            (f"State merge({line}, State a, State b)", state(of.merge)),
            ("void finish(thread Line &line, State s)", finish),
            ("af::Words<words> pack(State s)", [f"return {{{{{', '.join(packed)}}}}};"]),
            ("State unpack(af::Words<words> w)", returning("State", unpacked)),
        ]
        declared = [f"{METAL.types[field.dtype]} {field.name}" for field in fields]
        return MetalPass(
            of.number, title(of), count, _RUN if of.rounds else 4096, declared, functions
        )
