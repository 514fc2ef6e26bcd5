"""Prints a schedule's graphs as small functions of one vector, which the loops then call."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial, reduce
from typing import NamedTuple

from axisfold.backends.cpu.definitions import Definition, Struct
from axisfold.backends.cpu.tuning import Tuned, TunedSweep
from axisfold.backends.cpu.views import View, Views, along_inside
from axisfold.language.dtypes import BOOL
from axisfold.language.functions import index
from axisfold.language.graph import Level, Node
from axisfold.language.promotion import convert
from axisfold.language.tensor import Inside
from axisfold.loops.statements import (
    Assign,
    Do,
    Function,
    If,
    Let,
    Scope,
    Statement,
    const,
    stacked,
)
from axisfold.lowering.guards import arms_around
from axisfold.lowering.nodes import make
from axisfold.lowering.shortcuts import without_zero_tests
from axisfold.printing.dialect import VECTOR_C
from axisfold.printing.fields import Field, Fields, title
from axisfold.printing.printer import Call, Code, print_code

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
    column: str = ""  # of its first lane, where vectors run along inside


class Inner(NamedTuple):
    """The function of a fold over inside."""

    call: Call
    state: State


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
    used_once: Sequence[View] = ()
    uses_column: bool = False
    uses_lanes: bool = False
    inside: int = 0  # its size, if the vectors run along it
    bound: str = ""  # in a row, a vi32 of the last index that needs this function
    masked: "Step | None" = None  # for those after it
    idle: "Step | None" = None  # tells the lanes in which this would change nothing

    @property
    def writes(self) -> bool:
        return any(view.is_written for view in self.views)

    def call(self, place: Place, lanes: str, state: str = "", pair: str = "NULL") -> str:
        arguments = [state] * bool(state) + ["params"] * self.uses_params
        arguments += [place.line] * bool(self.line_fields) + [place.indices] * self.uses_index
        arguments += [*[place.column] * self.uses_column, *place.operands]
        arguments += [pair] * self.watches + [lanes] * self.uses_lanes
        return stacked(self.function, arguments)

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
            if not (view.is_written or view.is_source):
                body.append(const(view.vector_type, view.local(f"at{at}"), operands[k]))
                operands[k] = view.local(f"at{at}")
        return place._replace(operands=operands)


class Steps:
    """The functions of one op at one dtype. Each method adds to `definitions`."""

    def __init__(self, tuned: Tuned, fields: Fields, views: Views, stem: str, inside: int) -> None:
        schedule = self.schedule = tuned.schedule
        self.fields, self.views, self.stem, self.inside = fields, views, stem, inside
        self.params = fields.spelled(schedule.uniforms, "splat_{t}(params->{name})")
        self.params |= fields.spelled(schedule.tables, "params->{name}")
        self.line_type, self.params_type = f"{stem}_line", f"const {fields.stem}_params *"
        self.inners: dict[Node, Inner] = {}
        self.definitions: list[Definition] = []
        if schedule.line_values:
            comment = "Values that are constant on a line. Each lane is a line."
            self.definitions.append(
                _struct(self.line_type, self._line_fields(schedule.line_values), comment)
            )

    def is_block(self, value: Node) -> bool:
        """Whether the kernel holds it for all of inside."""
        return bool(self.inside) and value.varies_inside

    def _line_fields(self, values: Sequence[Node]) -> list[Field]:
        """That of a block points to its vectors."""
        return [Field(self.fields[n], f"{n.dtype}{' *' * self.is_block(n)}") for n in values]

    def on_line(self, values: Sequence[Node], line: str) -> dict[Node, str]:
        """How code refers to line values, and to its place in inside."""
        known = {
            n: f"{line}{self.fields[n]}{'[column / LANES]' * self.is_block(n)}" for n in values
        }
        return known | ({index(Inside).node: "indices_from(column)"} if self.inside else {})

    def print(self, roots: Sequence[Node], known: Mapping[Node, str] = {}) -> Code:
        known, names = {**self.params, **known}, self.fields.names
        return print_code(roots, known, VECTOR_C, names=names, called=self._called(roots))

    def _called(self, roots: Sequence[Node]) -> dict[Node, Call]:
        """A fold that only a rare arm needs is skipped unless some lane takes that arm."""
        called = {}
        for n, arms in arms_around(roots, Level.ELEMENT).items() if self.inners else ():
            if n not in self.inners:
                continue
            call, state = self.inners[n]
            if rare := [arm.condition for arm in arms if arm.is_rare]:
                form = f"(all_lanes({{}}) ? {state.identity} : {call.form})"
                call = call._replace(form=form, operands=[rare[0], *call.operands])
            picks = self.schedule.inners[n].picks
            if len(picks) == 1:
                called[picks[0]] = call
                continue
            called[n] = call
            called |= {p: Call(f"{{}}.{self.fields[p]}", [n], f"v{p.dtype}") for p in picks}
        return called

    def params_parameter(self, code: Code) -> list[str]:
        return [f"{self.params_type}params"] * (not code.reads.isdisjoint(self.params))

    def _states(self, loop: TunedSweep, state: State) -> dict[Node, str]:
        members = self.fields.states(loop.sweep)
        return members if len(state.fields) > 1 else {n: n.attr[0] for n in members}

    def _returning(self, loop: TunedSweep, state: State, code: Code) -> Statement:
        names = (self.fields[pick] for pick in loop.sweep.picks)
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
        state = State(name, self.fields.of(picks))
        self.definitions += [_struct(name, state.fields)] * is_struct

        start = self.print(sweep.identity)
        identity, given = start.results[0], self.params_parameter(start)
        if is_struct or start.lets or given:
            body = [*start.lets, self._returning(loop, state, start)]
            function = Function(f"INLINE {name}", f"{self.stem}_identity{suffix}", given, body)
            self.definitions.append(function)
            identity = f"{function.name}({'params' * len(given)})"

        merge = self.print(sweep.merge, self._states(loop, state))
        needed = self.params_parameter(merge)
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

    def halving(self, state: State, suffix: str, by_pieces: bool = False) -> str:
        """A call, with gaps for two states. Those of the result are half as many lanes wide.

        `by_pieces` is quicker, and ends the same once LANES states, `left` at a time, are one.
        """
        form = "{}_by_pieces_{{t}}({{}}, {{}}, left)" if by_pieces else "{}_{{t}}({{}}, {{}})"
        body: list[Statement] = [
            const(state.type, half, state.each_field(form.format(half), "a", "b"))
            for half in ("evens", "odds")
        ]
        body.append(Do(f"return {state.merged('evens', 'odds')}"))
        given = {"left": "size_t left"} if by_pieces else {}
        given |= {"params": "const void *params"} if state.merge_uses_params else {}
        parameters = [f"{state.type} a", f"{state.type} b", *given.values()]
        name, comment = f"{self.stem}_halve{suffix}", "Merges neighbouring lanes: a's, then b's."
        self.definitions.append(Function(f"INLINE {state.type}", name, parameters, body, comment))
        return f"{name}({', '.join(['{}', '{}', *given])})"

    def trusted(self, loop: TunedSweep, state: State, name: str) -> str:
        assert loop.sweep.trusted
        test = self.print([loop.sweep.trusted], self._states(loop, state))
        body = [*test.lets, Do(f"return {test.results[0]}")]
        body = [Do("(void)a")] * (loop.sweep.trusted.op == "const") + body
        self.definitions.append(Function("INLINE vbool", name, [f"{state.type} a"], body))
        return name

    def uniform(self, value: Node) -> str:
        """As a number, from a loop's untyped `params`."""
        return f"(({self.params_type})params)->{self.fields[value]}"

    def step(self, loop: TunedSweep, name: str, state: State | None = None) -> Step:
        step = self._step(loop, f"{self.stem}_{name}", state)
        if loop.idle:
            test = loop._replace(sweep=replace(loop.sweep, step=(loop.idle,)))
            step = step._replace(idle=self._step(test, f"{step.function}_idle", state, "vbool"))
        if not (loop.masked and loop.bound):
            return step
        if loop.bound.op == "const":
            bound = VECTOR_C.constant(loop.bound)
        elif loop.bound in self.params:
            bound = f"splat_i32({self.uniform(loop.bound)})"
        else:
            bound = f"own.{self.fields[loop.bound]}"
        masked = self._step(loop.masked, f"{self.stem}_{name}_masked", state)
        return step._replace(bound=bound, masked=masked)

    def _step(self, loop: TunedSweep, name: str, state: State | None, test: str = "") -> Step:
        """With `test` it returns its one root, which has that type."""
        schedule, views, sweep = self.schedule, self.views, loop.sweep
        staging = {"top_k": sweep.folds, "spread": (*sweep.folds, *sweep.picks[1:])}
        staged = staging.get(sweep.kind, ())
        roots = [*sweep.roots, *filter(None, [loop.keeps]), *loop.hands_on]
        nodes = schedule.work(roots, loop.given, *loop.handed)
        line_values = [n for n in nodes if n in schedule.line_values]
        inputs = [n for n in nodes if n.op == "input" and n not in line_values]
        read = {n: views.input(n.attr) for n in inputs}
        read |= {n: views.buffer(n, False) for n in nodes if n.op == "part"}
        read |= {n: views.source(n) for n in nodes if n.op == "whole"}
        read |= {n: views.buffer(n, False) for n in loop.handed}
        read |= {loop.given: views.kept(False)} if loop.given else {}
        written = [views.output(spec) for spec, _ in sweep.stores]
        written += [views.kept(True)] if loop.keeps else []
        written += [views.buffer(value, True) for value in (*loop.hands_on, *staged)]
        if loop.runs_inside:
            read = {n: along_inside(view) for n, view in read.items()}
            written = list(map(along_inside, written))

        known = self.on_line(line_values, "line->") | {n: view.name for n, view in read.items()}
        known |= {n: f"{v.name}, {v.local('offset')}" for n, v in read.items() if v.is_source}
        known |= {n: "index" for n in nodes if n.op == "index"}
        known |= self._states(loop, state) if state else {}
        code = self.print(roots, known)
        along = [n for n in code.reads if n not in read and self.is_block(n)]
        fetched = [views.input(spec) for spec in loop.prefetched]
        fetched += [views.output(s) if s else views.kept(True) for s in loop.prefetches_written]
        uses = Counter([*roots, *(arg for n in nodes for arg in n.args)])
        step = Step(
            name,
            loop,
            [*read.values(), *written],
            self._line_fields(line_values),
            uses_params=bool(self.params_parameter(code)),
            uses_index=any(n.op == "index" for n in nodes),
            watches=any(n.op == "without_nan" for n in nodes),
            prefetched=[view for view in fetched if view in (*read.values(), *written)],
            warmed=[views.output(spec) for spec in loop.warmed],
            used_once=[view for n, view in read.items() if uses[n] == 1],
            uses_column=loop.runs_inside and bool(along),
            uses_lanes=bool(written) or any(n.op in ("inner", "take") for n in nodes),
            inside=self.inside * loop.runs_inside,
        )

        updates = bool(state) and sweep.kind in ("fold", "inner")
        parameters = [f"{state.type} a"] if state and updates else []
        parameters += self.params_parameter(code)
        parameters += [f"const {self.line_type} *line"] * bool(line_values)
        parameters += ["vi32 index"] * step.uses_index + ["size_t column"] * step.uses_column
        parameters += [each for view in step.views for each in view.parameters]
        parameters += ["vector_pair *pair"] * step.watches + ["size_t n"] * step.uses_lanes

        def finish(code: Code) -> list[Statement]:
            stored = zip(written, code.results[0 if staged else len(sweep.step) :], strict=True)
            stores = [Do(f"store_{v.dtype}({v.name}, {value}, n)") for v, value in stored]
            if test:
                return [Do(f"return {code.results[0]}")]
            return [*stores, self._returning(loop, state, code) if state else Do("return")]

        body = [*self._unused(code, "a" * updates), *code.lets, *finish(code)]
        quick = without_zero_tests(roots, nodes) if sweep.kind == "store" else roots
        if quick != roots and loop.is_inlined:
            body.insert(0, self._unless_nan(quick, roots, known, finish))
        body = body[:-1] if body[-1] == Do("return") else body
        prefix = f"{_linkage(loop.is_inlined)} {test or (state.type if state else 'void')}"
        comment = "What it stores in `kept` saves the store some work." * bool(loop.keeps)
        self.definitions.append(Function(prefix, name, parameters, body, comment))
        return step

    def _unless_nan(
        self,
        quick: Sequence[Node],
        careful: Sequence[Node],
        known: Mapping[Node, str],
        finish: Callable[[Code], list[Statement]],
    ) -> Statement:
        changed = [a for a, b in zip(quick, careful, strict=True) if a is not b]
        total = reduce(partial(make, "add"), (convert(n, changed[0].dtype) for n in changed))
        code = self.print([*quick, make("eq", total, total)], known)
        *results, is_number = code.results
        done = If(f"!RARELY(!all_lanes({is_number}))", finish(code._replace(results=results)))
        return Scope("Unless this gives NaN, no factor needs a test for zero", [*code.lets, done])


def _struct(name: str, fields: Sequence[Field], comment: str = "") -> Struct:
    return Struct(name, [(f"v{each.dtype}", each.name) for each in fields], comment)


def _linkage(is_inlined: bool) -> str:
    return "INLINE" if is_inlined else "OUTLINE"
