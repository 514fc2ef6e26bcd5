"""One op at one dtype, as C: a function for each strategy. The same text serves every target."""

from collections.abc import Sequence
from functools import partial

from axisfold.backends.cpu import across, columns, kth, rows, window_columns, window_rows
from axisfold.backends.cpu.definitions import Constant
from axisfold.backends.cpu.description import Description
from axisfold.backends.cpu.groups import Groups
from axisfold.backends.cpu.inner import in_words
from axisfold.backends.cpu.inner_bytes import in_bytes
from axisfold.backends.cpu.scans import Scan
from axisfold.backends.cpu.stages import each_vector, stage
from axisfold.backends.cpu.steps import PARAMS, State, Step, Steps
from axisfold.backends.cpu.tuning import Tuned, TunedSweep
from axisfold.backends.cpu.views import Views, along_inside, for_each_line, vectors_for
from axisfold.backends.cpu.windows import Window
from axisfold.language.graph import Node, Ranks
from axisfold.loops.statements import (
    Assign,
    Do,
    Function,
    If,
    Let,
    Loop,
    Scope,
    Statement,
    const,
    counted,
)
from axisfold.lowering.dots import is_dot
from axisfold.lowering.schedule import Sweep
from axisfold.printing.dialect import C_STORAGE
from axisfold.printing.fields import Fields, title

_MERGE_PARAMETERS = ["const af_tile *tile", "void *into", "const void *from", "size_t count"]


class CKernel:
    """With `only_dense_rows` it is for the small driver, which shows nothing but those.

    An op that folds over inside has a kernel for each size, which points to the `other` before it.
    """

    def __init__(
        self,
        tuned: Tuned,
        fields: Fields,
        only_dense_rows: bool = False,
        inside: int = 0,
        other: str = "",
    ) -> None:
        schedule = self._schedule = tuned.schedule
        is_last = inside in (0, *schedule.program.inside[-1:])
        self.stem = fields.stem if is_last else f"{fields.stem}_{inside}"
        self._tuned, self._fields, self._is_dense = tuned, fields, only_dense_rows
        self._loops = dict(zip(schedule.sweeps, tuned.loops, strict=True))
        self._views = Views(tuned, fields, tuned.can_repeat and not only_dense_rows)
        self._steps = Steps(tuned, fields, self._views, self.stem, inside)
        self._description = Description(tuned, self._views, only_dense_rows, inside)
        self.definitions = self._steps.definitions
        self._scans: dict[Sweep, str] = {}  # the function for rows
        self._scan_entries: dict[Sweep, str] = {}  # for the driver
        self._read_memos: dict[Node, None] = {}
        self._bodies: dict[str, list[Statement]] = {"rows": [], "columns": []}

        for n, loop in tuned.inners.items():
            self._steps.inners[n] = (in_bytes if is_dot(n) else in_words)(self._steps, loop)
        self._memos = {
            n: self._handing_on(loop, f"memo{loop.sweep.number}") for n, loop in tuned.memos.items()
        }
        self._windows = {loop.sweep: Window(self._steps, loop) for loop in tuned.windows}
        for window in self._windows.values():
            self.definitions.append(window_rows.function(window, tuned.window_chunk))
            self.definitions += [window_columns.function(window)] if tuned.has_columns else []
        self._add(stage(self._steps, 0))
        builders = {
            "fold": self._fold,
            "scan": self._scan,
            "top_k": self._selection,
            "spread": self._spread,
            "kth": self._kth,
        }
        for sweep in schedule.sweeps:
            if sweep.folds:
                builders[sweep.kind](sweep)
        # Outputs along a top-k's axis come last, as threads that share a line pause in the store.
        for sweep in filter(None, (schedule.store, *schedule.ranked_stores)):
            self._store(sweep)
        self._add_strategy("rows", tuned.most_rows)
        if tuned.has_columns:
            self._add_strategy("columns", tuned.most_columns)
        scans = [self._scan_entries[each] for each in schedule.scans if each.ranks is None]
        self.definitions += self._description.constants(self.stem, scans, other)

    def _add(self, for_rows: Sequence[Statement], for_columns: Sequence[Statement] = ()) -> None:
        self._bodies["rows"] += for_rows
        self._bodies["columns"] += for_columns or for_rows

    def _add_strategy(self, name: str, most_lines: int) -> None:
        start: list[Statement] = []
        if self._schedule.line_values:
            start.append(Let(self._steps.line_type, f"line[{vectors_for(most_lines)}]"))
            start += [Assign("tile->line_values", "line")] * bool(self._schedule.scans)
        for n in filter(self._steps.is_block, self._schedule.line_values):
            own = self._fields[n]
            start.append(Let(f"v{n.dtype}", f"{own}[{vectors_for(self._steps.inside)}]"))
            start.append(Assign(f"line->{own}", own))
        start += [Let("bool", self._has(n), "false") for n in self._read_memos]
        for window in self._windows.values() if name == "columns" else ():
            start.append(Let("size_t", window.done, "0"))
        body = [*start, *self._bodies[name]]
        self.definitions.append(
            Function("static void", f"{self.stem}_{name}", ["af_tile *tile"], body)
        )

    def _span(self, ranks: Ranks) -> rows.Span:
        return rows.Span() if ranks is None else rows.Span("0", self._length(ranks))

    def _length(self, ranks: Ranks) -> str:
        return f"tile->lengths[{self._schedule.program.axis_number(ranks)}]"

    def _refills_for(self, sweep: Sweep, strategy: str) -> list[Statement]:
        """A window, or what is spread along the op's own axis, is only there for one chunk."""
        work = set(self._schedule.work(sweep.roots))
        read = (window for each, window in self._windows.items() if work & {*each.picks})
        windows = [self._window_call(window, strategy) for window in read]
        return windows + [
            Do(f"{self.stem}_spread{each.number}(tile)")
            for each in self._schedule.passes
            if each.kind == "spread" and each.folds[0].ranks is None and each.picks[0] in work
        ]

    def _window_call(self, window: Window, strategy: str) -> Statement:
        done = f", &{window.done}" * (strategy == "columns")
        return Do(self._call(f"{window.name}_{strategy}", window.uses_line, done))

    def _has(self, memo: Node) -> str:
        return f"has_{self._fields.staged(memo).removesuffix('_')}"

    def _handing_on(self, loop: TunedSweep, name: str) -> str:
        """The call of a loop along the rows of a chunk, which leaves values for a later one."""
        steps = self._steps
        step = steps.step(loop, f"{name}_step")
        parameters = [
            "const af_tile *tile",
            *[f"const {steps.line_type} *line"] * bool(step.line_fields),
        ]
        body = [*_params_for(step), *rows.store(step, rows.Span(), steps.line_type)]
        self.definitions.append(Function("static void", f"{self.stem}_{name}", parameters, body))
        return self._call(f"{self.stem}_{name}", bool(step.line_fields))

    def _call(self, function: str, uses_line: bool, rest: str = "") -> str:
        line = ", tile->line_values" if self._schedule.scans else ", line"
        return f"{function}(tile{line * uses_line}{rest})"

    def _memos_for(self, loop: TunedSweep) -> list[Node]:
        needed = {*loop.handed, *(loop.before.handed if loop.before else ())}
        for n, own in reversed([*self._tuned.memos.items()]):
            needed |= {*own.handed} if n in needed else set()
        return [n for n in self._memos if n in needed]

    def _preparing(self, sweep: Sweep, strategy: str = "rows") -> list[Statement]:
        """What must be in a chunk's buffers before a sweep. The driver alone calls a scan."""
        loop, body = self._loops[sweep], self._refills_for(sweep, strategy)
        for n in self._memos_for(loop):
            call = Do(self._memos[n])
            body.append(call if sweep.kind == "scan" else If(f"!{self._has(n)}", [call]))
        if loop.before:
            body.append(Do(self._handing_on(loop.before, f"before_{sweep.kind}{sweep.number}")))
        return body

    def _visit(
        self, sweep: Sweep, body: Sequence[Statement], states: str, strategy: str = "rows"
    ) -> list[Statement]:
        """The body, on each chunk of the sweep's axis. A top-k's axis is one chunk."""
        if sweep.ranks is not None:
            scans = self._schedule.scans_for(sweep)
            return [*(Do(f"{self._scans[s]}(tile, (af_carries){{0}})") for s in scans), *body]
        first = f"bool more = af_first_chunk(tile, &{self.stem}_sweep{sweep.number}, {states})"
        visit: list[Statement] = [
            Loop(
                first,
                "more",
                "more = af_next_chunk(tile)",
                [*self._preparing(sweep, strategy), *body],
            )
        ]
        if self._is_dense or (sweep is self._schedule.store and not self._schedule.ranked_stores):
            self._read_memos |= dict.fromkeys(self._memos_for(self._loops[sweep]))
            return visit
        visit.append(If("tile->is_paused", [Do("return")]))
        for n in self._memos_for(self._loops[sweep]):
            self._read_memos[n] = None
            visit.append(Assign(self._has(n), "tile->holds_lines"))
        return visit

    def _describe(self, sweep: Sweep, size: str = "", merge: Sequence[Statement] = ()) -> None:
        """Tells the driver of a sweep that it takes through the chunks."""
        if sweep.ranks is not None:
            return
        merger = f"{self.stem}_merge_all{sweep.number}" if merge else ""
        if merge:
            self.definitions.append(Function("static void", merger, _MERGE_PARAMETERS, merge))
        value = self._description.sweep(sweep, size, merger)
        self.definitions.append(Constant("af_sweep", f"{self.stem}_sweep{sweep.number}", value))

    def _fold(self, sweep: Sweep) -> None:
        steps, loop = self._steps, self._loops[sweep]
        state = steps.state(loop, str(sweep.number))
        step = steps.step(loop, f"step{sweep.number}", state)
        vectors = for_each_line("count", step.inside)
        merge = [
            PARAMS if state.merge_uses_params else Do("(void)tile"),
            Let(f"{state.type} *", "a", "into"),
            Let(f"const {state.type} *", "b", "from"),
            counted("k", vectors, [Assign("a[k]", state.merged("a[k]", "b[k]"))]),
        ]
        self._describe(sweep, for_each_line(f"sizeof({state.type})", step.inside), merge)
        finish = stage(steps, sweep.number, None if step.inside else state)
        guard = self._fields[sweep.guard] if sweep.guard else ""

        def whole_pass(
            body: Sequence[Statement], totals: str, *used: Step | None, strategy: str = "rows"
        ) -> list[Statement]:
            visit = self._visit(sweep, body, "totals", strategy)
            each = partial(counted, "v", totals) if step.inside else each_vector
            if guard:
                visit = _if_any_line(
                    guard, visit, each([Assign("totals[v]", state.identity)]), sweep
                )
            if step.inside:
                own = [self._fields[n] for n in sweep.picks if n in self._schedule.line_values]
                visit.append(each([Assign(f"{n}[v]", state.member("totals[v]", n)) for n in own]))
            start = [*_params_for(*used, state), Let(state.type, f"totals[{totals}]")]
            return [Scope(f"Pass {sweep.number}: {title(sweep)}", [*start, *visit, *finish])]

        if step.inside:
            self._add(whole_pass(columns.fold(step, state, ""), vectors_for(step.inside), step))
            return
        if loop.group_rows:
            groups = Groups(step, state, self.stem)
            self.definitions += groups.functions
            along_rows = groups.fold(self._tuned.takes_bands and not self._is_dense)
        else:
            along_rows = rows.fold(step, state, self._span(sweep.ranks), steps.line_type, guard)
        along_rows += rows.collapse(
            steps.halving(state, str(sweep.number)), state, bool(loop.group_rows)
        )
        self._bodies["rows"] += whole_pass(along_rows, str(self._tuned.most_rows), step)
        totals = vectors_for(self._tuned.most_columns)
        if own := self._tuned.across_lines.get(sweep):
            shared = own.before and steps.step(own.before, f"shared{sweep.number}")
            step = steps.step(own, f"step{sweep.number}_across", state) if shared else step
            body = across.fold(step, state, guard, shared, steps.inside)
            self._bodies["columns"] += whole_pass(body, totals, step, shared)
        elif self._tuned.has_columns:
            body = columns.fold(step, state, guard)
            self._bodies["columns"] += whole_pass(body, totals, step, strategy="columns")

    def _scan(self, sweep: Sweep) -> None:
        used = [part for part in sweep.picks if part in self._views.buffers]
        results = {self._fields[part]: self._views.buffer(part, True) for part in used}
        loop, first = self._loops[sweep], self._preparing(sweep)
        if loop.runs_inside:
            scan = Scan(self._steps, loop, {n: along_inside(view) for n, view in results.items()})
            self._scans[sweep] = scan.down_columns(first)
        else:
            scan = Scan(self._steps, loop, results)
            self._scans[sweep] = scan.along_rows(self._span(sweep.ranks), first)
        functions = [self._scans[sweep], scan.down_columns() if self._tuned.has_columns else "NULL"]
        size = for_each_line(f"sizeof({scan.total})", self._steps.inside * loop.runs_inside)
        described = self._description.sweep(sweep, size, scan.merge_all)
        members = ", ".join(f".{name} = {value}" for name, value in described.items())
        self._scan_entries[sweep] = f"{{{{{members}}}, {{{', '.join(functions)}}}}}"

    def _staging(self, sweep: Sweep) -> list[Statement]:
        """Computes into buffers what a top-k ranks or a spread places."""
        step = self._steps.step(self._loops[sweep], f"stage{sweep.number}")
        return [
            *_params_for(step),
            *rows.store(step, self._span(sweep.ranks), self._steps.line_type),
        ]

    def _selection(self, sweep: Sweep) -> None:
        (top,), (value,), views = sweep.folds, sweep.step, self._views
        k, span, dtype = self._length(top.ranks), self._span(sweep.ranks), value.dtype
        is_staged = top in views.buffers
        source = views.buffer(top, False) if is_staged else views.input(value.attr)
        body = self._staging(sweep) if is_staged else []
        body.append(
            Do(f"rank_rows_{dtype}(tile, {source.number}, {span.first}, {span.length}, {k})")
        )
        merge = [Do(f"rank_merge_{dtype}(into, from, count, {k})")]
        self._describe(sweep, f"sizeof({C_STORAGE[dtype.name]})", merge)
        values, indices = (views.buffer(part, True).number for part in sweep.picks)
        whole = [
            Do(f"rank_start_{dtype}(tile, {k})"),
            *self._visit(sweep, body, "tile->lists"),
            Do(f"rank_results_{dtype}(tile, {values}, {indices}, {k})"),
            *stage(self._steps, sweep.number),
        ]
        self._add([Scope(f"Pass {sweep.number}: top_k", whole)])

    def _kth(self, sweep: Sweep) -> None:
        state = State(f"v{sweep.picks[0].dtype}", self._fields.of(sweep.picks))
        select = kth.each_line(self._steps, self._loops[sweep], state)
        finish = stage(self._steps, sweep.number, state)

        def whole_pass(most_lines: int) -> list[Statement]:
            totals = Let(state.type, f"totals[{vectors_for(most_lines)}]")
            return [Scope(f"Pass {sweep.number}: kth", [totals, *select, *finish])]

        self._add(whole_pass(self._tuned.most_rows), whole_pass(self._tuned.most_columns))

    def _spread(self, sweep: Sweep) -> None:
        (spread,), views = sweep.folds, self._views
        into = views.buffer(sweep.picks[0], True)
        values, indices = views.buffer(spread, False), views.buffer(sweep.picks[1], False)
        span = self._span(spread.ranks)
        place = [
            const("size_t", "at", f"(size_t){indices.line('row')}[rank] - {span.first}"),
            If("at < count", [Assign("into[at]", f"{values.line('row')}[rank]")]),
        ]
        row = [
            Let(f"{into.type} *", "into", into.line("row")),
            Do("memset(into, 0, count * sizeof *into)"),
            counted("rank", self._length(sweep.ranks), place),
        ]
        name = f"{self.stem}_spread{sweep.number}"
        self.definitions.append(
            Function("static void", name, ["const af_tile *tile"], rows.each_row(span, row))
        )
        whole = self._visit(sweep, self._staging(sweep), "NULL")
        whole += [Do(f"{name}(tile)")] * (spread.ranks is not None)
        self._add([Scope(f"Pass {sweep.number}: spread", whole + stage(self._steps, sweep.number))])

    def _store(self, sweep: Sweep) -> None:
        tuned, steps, span = self._tuned, self._steps, self._span(sweep.ranks)
        is_ranked = sweep.ranks is not None
        step = steps.step(
            self._loops[sweep], f"store_ranked{sweep.number}" if is_ranked else "store"
        )
        bodies = [columns.store(step)] * (1 + tuned.has_columns)
        if not step.inside:
            bodies[0] = rows.store(step, span, steps.line_type, tuned.tabulates_from)
        params = _params_for(step)
        # A buffer holds the kept value only of lines that are one chunk.
        if tuned.recomputing_store:
            again = steps.step(tuned.recomputing_store, "store_again")
            others = [rows.store(again, span, steps.line_type), columns.store(again)]
            bodies = [[If("tile->is_whole", *each)] for each in zip(bodies, others, strict=False)]
            params = params or _params_for(again)
        self._describe(sweep)
        heading = "The store along a top-k's axis" if is_ranked else "The store"
        pairs = zip(bodies, ("rows", "columns"), strict=False)
        visits = (self._visit(sweep, body, "NULL", strategy) for body, strategy in pairs)
        self._add(*([Scope(heading, [*params, *visit])] for visit in visits))


def _params_for(*users: Step | State | None) -> list[Statement]:
    return [PARAMS] * any(each and each.uses_params for each in users)


def _if_any_line(
    guard: str, body: Sequence[Statement], otherwise: Statement, sweep: Sweep
) -> list[Statement]:
    own = "first_lanes(af_min(LANES, tile->lines - v * LANES))"
    return [
        Let("uint32_t", "needed", "0"),
        each_vector([Assign("needed", f"needed | lane_bits(and_bool(line[v].{guard}, {own}))")]),
        If("RARELY(needed)" if sweep.is_rare else "needed", body, [otherwise]),
    ]
