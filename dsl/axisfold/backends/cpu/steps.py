"""Prints a schedule's graphs as small functions of one vector, which the loops then call."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from axisfold.backends.cpu.definitions import Definition, Struct
from axisfold.backends.cpu.tuning import Tuned, TunedSweep
from axisfold.backends.cpu.views import View, Views
from axisfold.language.dtypes import BOOL
from axisfold.language.graph import Node, walk
from axisfold.loops.statements import Assign, Do, Function, Let, Loop, Statement, const
from axisfold.printing.dialect import VECTOR_C
from axisfold.printing.fields import Field, Fields, title
from axisfold.printing.printer import Code, print_code

_LONGEST_LITERAL = 80
PARAMS = Let("const void *", "params", "tile->params")


class State(NamedTuple):
    """What a sweep accumulates. With one field it is a plain vector, and else a struct."""

    type: str
    fields: Sequence[Field]  # those of 64 bits, those of 32, then the bools
    identity: str = ""
    merger: str = ""  # a call, with gaps for two states
    merge_uses_params: bool = False
    uses_params: bool = False  # there, or in its identity

    def member(self, state: str, name: str) -> str:
        return f"{state}.{name}" if len(self.fields) > 1 else state

    def literal(self, values: Sequence[str]) -> str:
        if len(values) == 1:
            return values[0]
        if len(listed := ", ".join(values)) <= _LONGEST_LITERAL:
            return f"({self.type}){{{listed}}}"
        return "\n    ".join([f"({self.type}){{", *(f"{each}," for each in values)]) + "\n}"

    def each_field(self, form: str, *states: str) -> str:
        """A state made field by field. The form has a gap for each of `states`, and {t}."""
        return self.literal(
            [
                form.format(*(self.member(state, name) for state in states), t=dtype)
                for name, dtype in self.fields
            ]
        )

    def select(self, mask: str, chosen: str, other: str) -> str:
        return self.each_field(f"select_{{t}}({mask}, {{}}, {{}})", chosen, other)

    def declared(self, names: Sequence[str]) -> Let:
        """Variables that each start at the identity."""
        others = "".join(f", {name} = {names[0]}" for name in names[1:])
        return Let(self.type, names[0], self.identity + others)

    def merged(self, earlier: str, later: str) -> str:
        return self.merger.format(earlier, later)


class Place(NamedTuple):
    """One vector of elements: an operand for each view, its indices, and its lines' values."""

    operands: Sequence[str]
    indices: str
    line: str


class Step(NamedTuple):
    """A function of one vector of elements, and what a loop must hand it."""

    function: str
    loop: TunedSweep
    views: Sequence[View]
    line_fields: Sequence[Field]
    uses_params: bool
    uses_index: bool
    watches: bool  # for NaN, in two vectors of a line at once
    prefetched: Sequence[View]
    warmed: Sequence[View]
    bound: str = ""  # in a row, a vi32 of the last index that needs this function
    masked: "Step | None" = None  # for those after it

    @property
    def writes(self) -> bool:
        return any(view.is_written for view in self.views)

    def call(self, place: Place, lanes: str, state: str = "", pair: str = "NULL") -> str:
        arguments = [state] * bool(state) + ["params"] * self.uses_params
        arguments += [place.line] * bool(self.line_fields) + [place.indices] * self.uses_index
        arguments += [*place.operands, *[pair] * self.watches, *[lanes] * self.writes]
        return f"{self.function}({', '.join(arguments)})"

    def calls(
        self,
        places: Sequence[Place],
        states: Sequence[str],
        lanes: str,
        pairs: bool = False,
        after: Sequence[Statement] = (),
    ) -> list[Statement]:
        """For each place a call, which updates its state if there are states, and `after`."""
        body: list[Statement] = [Let("vector_pair", "pair", "{0}")] * (pairs and self.watches)
        if self.writes and len(places) > 1:
            places = [self._loaded(place, at, body) for at, place in enumerate(places)]
        for place, state in zip(places, states or [""] * len(places), strict=True):
            call = self.call(place, lanes, state, "&pair" if pairs else "NULL")
            body.append(Assign(state, call) if state else Do(call))
            body += after
        return body

    def _loaded(self, place: Place, at: int, body: list[Statement]) -> Place:
        """A compiler cannot lift a load above a store, which may be to the input."""
        operands = list(place.operands)
        for k, view in enumerate(self.views):
            if not view.is_written:
                body.append(const(view.vector_type, view.local(f"at{at}"), operands[k]))
                operands[k] = view.local(f"at{at}")
        return place._replace(operands=operands)


class Steps:
    """The functions of one op at one dtype. Each method adds to `definitions`."""

    def __init__(self, tuned: Tuned, fields: Fields, views: Views) -> None:
        schedule = self._schedule = tuned.schedule
        self._fields, self._views, self.stem = fields, views, fields.stem
        self._params = fields.spelled(schedule.uniforms, "splat_{t}(params->{name})")
        self._params |= fields.spelled(schedule.tables, "params->{name}")
        self.line_type = f"{self.stem}_line"
        self.definitions: list[Definition] = []
        if schedule.line_values:
            comment = "Values that are constant on a line. Each lane is a line."
            self.definitions.append(
                _struct(self.line_type, fields.of(schedule.line_values), comment)
            )

    def _print(self, roots: Sequence[Node], known: Mapping[Node, str] = {}) -> Code:
        return print_code(roots, {**self._params, **known}, VECTOR_C, names=self._fields.names)

    def _params_parameter(self, code: Code) -> list[str]:
        return [f"const {self.stem}_params *params"] * (not code.reads.isdisjoint(self._params))

    def _states(self, loop: TunedSweep, state: State) -> dict[Node, str]:
        members = self._fields.states(loop.sweep)
        return members if len(state.fields) > 1 else {n: n.attr[0] for n in members}

    def _returning(self, loop: TunedSweep, state: State, code: Code) -> Statement:
        names = (self._fields[pick] for pick in loop.sweep.picks)
        values = dict(zip(names, code.results, strict=False))
        return Do(f"return {state.literal([values[name] for name, _ in state.fields])}")

    def _unused(self, code: Code, sides: str) -> list[Statement]:
        used = {n.attr[0] for n in code.reads if n.op == "state"}
        return [Do(f"(void){side}") for side in sides if side not in used]

    def state(self, loop: TunedSweep, suffix: str) -> State:
        sweep = loop.sweep
        picks = sorted(sweep.picks, key=lambda pick: (pick.dtype is BOOL, -pick.dtype.size))
        is_struct = len(picks) > 1
        name = f"{self.stem}_state{suffix}" if is_struct else f"v{picks[0].dtype}"
        state = State(name, self._fields.of(picks))
        self.definitions += [_struct(name, state.fields)] * is_struct

        start = self._print(sweep.identity)
        identity, given = start.results[0], self._params_parameter(start)
        if is_struct or start.lets or given:
            body = [*start.lets, self._returning(loop, state, start)]
            function = Function(f"INLINE {name}", f"{self.stem}_identity{suffix}", given, body)
            self.definitions.append(function)
            identity = f"{function.name}({'params' * len(given)})"

        merge = self._print(sweep.merge, self._states(loop, state))
        needed = self._params_parameter(merge)
        function = Function(
            f"{_linkage(loop.inlines_merge)} {name}",
            f"{self.stem}_merge{suffix}",
            [f"{name} a", f"{name} b", *needed],
            [*self._unused(merge, "ab"), *merge.lets, self._returning(loop, state, merge)],
            f"Merges two states of {title(sweep)}.",
        )
        self.definitions.append(function)
        merger = f"{function.name}({{}}, {{}}{', params' * len(needed)})"
        return state._replace(
            identity=identity,
            merger=merger,
            merge_uses_params=bool(needed),
            uses_params=bool(given or needed),
        )

    def halving(self, state: State, number: int) -> str:
        """A call, with gaps for two states. Those of the result are half as many lanes wide."""
        body = [
            const(state.type, "evens", state.each_field("evens_{t}({}, {})", "a", "b")),
            const(state.type, "odds", state.each_field("odds_{t}({}, {})", "a", "b")),
            Do(f"return {state.merged('evens', 'odds')}"),
        ]
        given = state.merge_uses_params
        parameters = [f"{state.type} a", f"{state.type} b", *["const void *params"] * given]
        name, comment = f"{self.stem}_halve{number}", "Merges neighbouring lanes: a's, then b's."
        self.definitions.append(Function(f"INLINE {state.type}", name, parameters, body, comment))
        return f"{name}({{}}, {{}}{', params' * given})"

    def trusted(self, loop: TunedSweep, state: State, name: str) -> str:
        assert loop.sweep.trusted
        test = self._print([loop.sweep.trusted], self._states(loop, state))
        body = [*test.lets, Do(f"return {test.results[0]}")]
        self.definitions.append(Function("INLINE vbool", name, [f"{state.type} a"], body))
        return name

    def step(self, loop: TunedSweep, name: str, state: State | None = None) -> Step:
        step = self._step(loop, f"{self.stem}_{name}", state)
        if not (loop.masked and loop.bound):
            return step
        if loop.bound.op == "const":
            bound = VECTOR_C.constant(loop.bound)
        elif loop.bound in self._params:
            bound = f"splat_i32(((const {self.stem}_params *)params)->{self._fields[loop.bound]})"
        else:
            bound = f"own.{self._fields[loop.bound]}"
        masked = self._step(loop.masked, f"{self.stem}_{name}_masked", state)
        return step._replace(bound=bound, masked=masked)

    def _step(self, loop: TunedSweep, name: str, state: State | None) -> Step:
        schedule, views, sweep = self._schedule, self._views, loop.sweep
        staging = {"top_k": sweep.folds, "spread": (*sweep.folds, *sweep.picks[1:])}
        staged = staging.get(sweep.kind, ())
        roots = [*sweep.roots, *filter(None, [loop.keeps])]
        nodes = schedule.work(roots, loop.given)
        line_values = [n for n in nodes if n in schedule.line_values]
        inputs = [n for n in nodes if n.op == "input" and n not in line_values]
        read = {n: views.input(n.attr) for n in inputs}
        read |= {n: views.buffer(n, False) for n in nodes if n.op == "part"}
        read |= {loop.given: views.kept(False)} if loop.given else {}
        written = [views.output(spec) for spec, _ in sweep.stores]
        written += [views.kept(True)] if loop.keeps else []
        written += [views.buffer(value, True) for value in staged]

        known = {n: view.name for n, view in read.items()}
        known |= self._fields.spelled(line_values, "line->{name}")
        known |= {n: "index" for n in nodes if n.op == "index"}
        code = self._print(roots, known | (self._states(loop, state) if state else {}))
        fetched = [views.input(spec) for spec in loop.prefetched]
        fetched += [views.output(s) if s else views.kept(True) for s in loop.prefetches_written]
        step = Step(
            name,
            loop,
            [*read.values(), *written],
            self._fields.of(line_values),
            uses_params=bool(self._params_parameter(code)),
            uses_index=any(n.op == "index" for n in nodes),
            watches=any(n.op == "without_nan" for n in nodes),
            prefetched=[view for view in fetched if view in (*read.values(), *written)],
            warmed=[views.output(spec) for spec in loop.warmed],
        )

        updates = bool(state) and sweep.kind == "fold"
        parameters = [f"{state.type} a"] if state and updates else []
        parameters += self._params_parameter(code)
        parameters += [f"const {self.line_type} *line"] * bool(line_values)
        parameters += ["vi32 index"] * step.uses_index
        parameters += [f"{view.vector_type} {view.name}" for view in read.values()]
        parameters += [f"{view.type} *{view.name}" for view in written]
        parameters += ["vector_pair *pair"] * step.watches + ["size_t n"] * step.writes
        stored = zip(written, code.results[0 if staged else len(sweep.step) :], strict=True)
        body = [*self._unused(code, "a" * updates), *code.lets]
        body += [Do(f"store_{view.dtype}({view.name}, {value}, n)") for view, value in stored]
        body += [self._returning(loop, state, code)] if state else []
        prefix = f"{_linkage(loop.is_inlined)} {state.type if state else 'void'}"
        self.definitions.append(Function(prefix, name, parameters, body))
        return step

    def stage(self, number: int, state: State | None = None) -> list[Statement]:
        """A call of the work that is done once a line, before pass 1 or after a pass."""
        schedule, views = self._schedule, self._views
        stage = schedule.stages[number]
        roots = [*stage.saves, *(value for _, value in stage.outputs)]
        if not roots:
            return []
        earlier = [value for before in schedule.stages[:number] for value in before.saves]
        known = self._fields.spelled(earlier, "line[v].{name}")
        picks = schedule.passes[number - 1].picks if state else ()
        known |= {n: state.member("totals[v]", self._fields[n]) for n in picks if state}
        loads = []
        for n in walk(roots, stop=lambda n: n in known or n in self._params):
            if n.op in ("input", "position") and n not in known:
                view = views.input(n.attr) if n.op == "input" else views.position(n)
                known[n] = view.name
                loads.append(const(f"v{n.dtype}", view.name, view.operand(view.line("first"), "n")))
        code = self._print(roots, known)
        results = iter(code.results)
        body = [*loads, *code.lets]
        body += [Assign(f"line[v].{self._fields[value]}", next(results)) for value in stage.saves]
        for spec, _ in stage.outputs:
            address = views.output(spec).line("first")
            body.append(Do(f"store_{spec.dtype}({address}, {next(results)}, n)"))
        if loads or stage.outputs:
            lanes = const("size_t", "n", "af_min(LANES, tile->lines - first)")
            body = [const("size_t", "first", "v * LANES"), lanes, *body]

        parameters = {"tile": "const af_tile *tile"}
        if stage.saves or not code.reads.isdisjoint(earlier):
            parameters["line"] = f"{self.line_type} *line"
        if state and not code.reads.isdisjoint(picks):
            parameters["totals"] = f"const {state.type} *totals"
        params = [Let(f"const {self.stem}_params *", "params", "tile->params")]
        name = f"{self.stem}_{f'finish{number}' if number else 'start'}"
        whole = [*params * len(self._params_parameter(code)), each_vector(body)]
        self.definitions.append(Function("HELPER void", name, [*parameters.values()], whole))
        return [Do(f"{name}({', '.join(parameters)})")]


def each_vector(body: Sequence[Statement]) -> Loop:
    """Of the tile's lines."""
    return Loop("size_t v = 0", "v * LANES < tile->lines", "v++", body)


def _struct(name: str, fields: Sequence[Field], comment: str = "") -> Struct:
    return Struct(name, [(f"v{each.dtype}", each.name) for each in fields], comment)


def _linkage(is_inlined: bool) -> str:
    return "INLINE" if is_inlined else "OUTLINE"
