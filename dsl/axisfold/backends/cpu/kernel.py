"""One op at one dtype, as C: a function for each strategy. The same text serves every target."""

from collections.abc import Sequence

from axisfold.backends.cpu import columns, rows
from axisfold.backends.cpu.definitions import Constant
from axisfold.backends.cpu.description import Description
from axisfold.backends.cpu.scans import Scan
from axisfold.backends.cpu.steps import PARAMS, State, Step, Steps, each_vector
from axisfold.backends.cpu.tuning import Tuned
from axisfold.backends.cpu.views import Views
from axisfold.language.graph import Ranks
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
from axisfold.lowering.schedule import Sweep
from axisfold.printing.dialect import C_STORAGE
from axisfold.printing.fields import Fields, title

_MERGE_PARAMETERS = ["const af_tile *tile", "void *into", "const void *from", "size_t count"]


class CKernel:
    """With `only_dense_rows` it is for the small driver, which shows nothing but those."""

    def __init__(self, tuned: Tuned, fields: Fields, only_dense_rows: bool = False) -> None:
        schedule = self._schedule = tuned.schedule
        self._tuned, self._fields, self._is_dense = tuned, fields, only_dense_rows
        self._loops = dict(zip(schedule.sweeps, tuned.loops, strict=True))
        self._views = Views(tuned, fields, tuned.can_repeat and not only_dense_rows)
        self._steps = Steps(tuned, fields, self._views)
        self._description = Description(tuned, self._views, only_dense_rows)
        self.stem, self.dtype = fields.stem, schedule.program.dtype.name
        self.definitions = self._steps.definitions
        self._scans: dict[Sweep, str] = {}  # the function for rows
        self._scan_entries: dict[Sweep, str] = {}  # for the driver
        self._bodies: dict[str, list[Statement]] = {"rows": [], "columns": []}

        self._add(self._steps.stage(0))
        builders = {
            "fold": self._fold,
            "scan": self._scan,
            "top_k": self._selection,
            "spread": self._spread,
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
        self.definitions += self._description.constants(self.stem, scans)

    def _add(self, for_rows: Sequence[Statement], for_columns: Sequence[Statement] = ()) -> None:
        self._bodies["rows"] += for_rows
        self._bodies["columns"] += for_columns or for_rows

    def _add_strategy(self, name: str, most_lines: int) -> None:
        start: list[Statement] = []
        if self._schedule.line_values:
            start.append(Let(self._steps.line_type, f"line[{_vectors_for(most_lines)}]"))
            start += [Assign("tile->line_values", "line")] * bool(self._schedule.scans)
        body = [*start, *self._bodies[name]]
        self.definitions.append(
            Function("static void", f"{self.stem}_{name}", ["af_tile *tile"], body)
        )

    def _span(self, ranks: Ranks) -> rows.Span:
        return rows.Span() if ranks is None else rows.Span("0", self._length(ranks))

    def _length(self, ranks: Ranks) -> str:
        return f"tile->lengths[{self._schedule.program.axis_number(ranks)}]"

    def _spreads_for(self, sweep: Sweep) -> list[Statement]:
        """What is spread along the op's own axis is only ever there for one chunk."""
        work = self._schedule.work(sweep.roots)
        return [
            Do(f"{self.stem}_spread{each.number}(tile)")
            for each in self._schedule.passes
            if each.kind == "spread" and each.folds[0].ranks is None and each.picks[0] in work
        ]

    def _visit(self, sweep: Sweep, body: Sequence[Statement], states: str) -> list[Statement]:
        """The body, on each chunk of the sweep's axis. A top-k's axis is one chunk."""
        if sweep.ranks is not None:
            scans = self._schedule.scans_for(sweep)
            return [*(Do(f"{self._scans[s]}(tile, (af_carries){{0}})") for s in scans), *body]
        first = f"bool more = af_first_chunk(tile, &{self.stem}_sweep{sweep.number}, {states})"
        work = [*self._spreads_for(sweep), *body]
        chunks = Loop(first, "more", "more = af_next_chunk(tile)", work)
        if self._is_dense or (sweep is self._schedule.store and not self._schedule.ranked_stores):
            return [chunks]
        return [chunks, If("tile->is_paused", [Do("return")])]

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
        merge = [
            PARAMS if state.merge_uses_params else Do("(void)tile"),
            Let(f"{state.type} *", "a", "into"),
            Let(f"const {state.type} *", "b", "from"),
            counted("k", "count", [Assign("a[k]", state.merged("a[k]", "b[k]"))]),
        ]
        self._describe(sweep, f"sizeof({state.type})", merge)
        finish = steps.stage(sweep.number, state)
        guard = self._fields[sweep.guard] if sweep.guard else ""

        def whole_pass(body: Sequence[Statement], totals: str) -> list[Statement]:
            visit = self._visit(sweep, body, "totals")
            if guard:
                visit = _if_any_line(guard, visit, state, sweep.is_rare)
            start = [*_params_for(step, state), Let(state.type, f"totals[{totals}]")]
            return [Scope(f"Pass {sweep.number}: {title(sweep)}", [*start, *visit, *finish])]

        along_rows = rows.fold(step, state, self._span(sweep.ranks), steps.line_type, guard)
        along_rows += rows.collapse(steps.halving(state, sweep.number))
        self._add(
            whole_pass(along_rows, str(self._tuned.most_rows)),
            whole_pass(columns.fold(step, state, guard), _vectors_for(self._tuned.most_columns)),
        )

    def _scan(self, sweep: Sweep) -> None:
        used = [part for part in sweep.picks if part in self._views.buffers]
        results = {self._fields[part]: self._views.buffer(part, True) for part in used}
        scan = Scan(self._steps, self._loops[sweep], results)
        self._scans[sweep] = scan.along_rows(self._span(sweep.ranks), self._spreads_for(sweep))
        functions = [self._scans[sweep], scan.down_columns() if self._tuned.has_columns else "NULL"]
        described = self._description.sweep(sweep, f"sizeof({scan.total})", scan.merge_all)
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
            *self._steps.stage(sweep.number),
        ]
        self._add([Scope(f"Pass {sweep.number}: top_k", whole)])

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
        self._add([Scope(f"Pass {sweep.number}: spread", whole + self._steps.stage(sweep.number))])

    def _store(self, sweep: Sweep) -> None:
        tuned, steps, span = self._tuned, self._steps, self._span(sweep.ranks)
        is_ranked = sweep.ranks is not None
        step = steps.step(
            self._loops[sweep], f"store_ranked{sweep.number}" if is_ranked else "store"
        )
        bodies = [rows.store(step, span, steps.line_type, tuned.tabulates), columns.store(step)]
        params = _params_for(step)
        # A buffer holds the kept value only of lines that are one chunk.
        if tuned.recomputing_store:
            again = steps.step(tuned.recomputing_store, "store_again")
            others = [rows.store(again, span, steps.line_type), columns.store(again)]
            bodies = [[If("tile->is_whole", *each)] for each in zip(bodies, others, strict=True)]
            params = params or _params_for(again)
        self._describe(sweep)
        heading = "The store along a top-k's axis" if is_ranked else "The store"
        self._add(
            *([Scope(heading, [*params, *self._visit(sweep, each, "NULL")])] for each in bodies)
        )


def _params_for(step: Step, state: State | None = None) -> list[Statement]:
    return [PARAMS] * bool(step.uses_params or (state and state.uses_params))


def _vectors_for(lines: int) -> str:
    return f"{lines} / LANES" if lines % 16 == 0 else f"({lines} + LANES - 1) / LANES"


def _if_any_line(
    guard: str, body: Sequence[Statement], state: State, is_rare: bool
) -> list[Statement]:
    own = "first_lanes(af_min(LANES, tile->lines - v * LANES))"
    return [
        Let("uint32_t", "needed", "0"),
        each_vector([Assign("needed", f"needed | lane_bits(and_bool(line[v].{guard}, {own}))")]),
        If(
            "RARELY(needed)" if is_rare else "needed",
            body,
            [each_vector([Assign("totals[v]", state.identity)])],
        ),
    ]
