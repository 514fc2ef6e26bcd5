"""The loops of a scan, over one chunk.

A result is the last result of the block before it, merged with a result within its own block, at
every size of block: lanes, vectors, runs of 16 vectors, and the subtrees of chunks. So a running
sum neither falls nor moves over a zero, and its error grows with the logarithm of its length.
From the first result that is not trusted, a line is taken in order.
"""

from collections.abc import Sequence
from functools import reduce

from axisfold.backends.cpu import columns, rows
from axisfold.backends.cpu.definitions import Struct
from axisfold.backends.cpu.steps import PARAMS, Steps
from axisfold.backends.cpu.tuning import TunedSweep
from axisfold.backends.cpu.views import View, for_each_line, plus_vectors
from axisfold.loops.statements import Assign, Do, Function, If, Let, Loop, Statement, const, counted

_GROUP = 4  # vectors that a light scan takes at once


class Scan:
    """`results` has the buffer for each field of the state that is used."""

    def __init__(self, steps: Steps, loop: TunedSweep, results: dict[str, View]) -> None:
        sweep, suffix = loop.sweep, f"_scan{loop.sweep.number}"
        self._steps, self._results, self._order = steps, results, sweep.order
        self.name = steps.stem + suffix
        self.total, self.merge_all = f"{self.name}_total", f"{self.name}_merge_all"
        self._state = steps.state(loop, suffix)
        self._step = steps.step(loop, f"scan{sweep.number}_element", self._state)
        self._trusted = sweep.trusted and steps.trusted(loop, self._state, f"{self.name}_trusted")
        self._group = 1 if loop.steps < _GROUP else _GROUP
        self._with_results = self._step._replace(views=[*self._step.views, *results.values()])
        steps.definitions += [self._total(), self._merge_all(), self._before()]

    def _function(
        self, prefix: str, name: str, parameters: Sequence[str], body: Sequence[Statement]
    ) -> Function:
        start = [PARAMS, Do("(void)params")] if self._state.uses_params else [Do("(void)tile")]
        parameters = ["const af_tile *tile", *parameters]
        return Function(prefix, f"{self.name}_{name}", parameters, [*start, *body])

    def _total(self) -> Struct:
        comment = (
            "What some chunks come to. Once a line is taken in order, that is its whole state."
        )
        members = [(self._state.type, "state"), ("uint16_t", "lanes_in_order")]
        return Struct(self.total, members, comment, is_packed=True)

    def _merge_all(self) -> Function:
        state = self._state
        merge = [
            const(state.type, "merged", state.merged("a[k].state", "b[k].state")),
            Assign(
                "a[k].state", state.select("lanes_of(b[k].lanes_in_order)", "b[k].state", "merged")
            ),
            Assign("a[k].lanes_in_order", "b[k].lanes_in_order"),
        ]
        body = [
            Let(f"{self.total} *", "a", "into"),
            Let(f"const {self.total} *", "b", "from"),
            counted("k", for_each_line("count", self._step.inside), merge),
        ]
        parameters = ["void *into", "const void *from", "size_t count"]
        return self._function("HELPER void", "merge_all", parameters, body)

    def _before(self) -> Function:
        state = self._state
        body = [
            Let(state.type, "blocked", state.identity),
            self._carry_each(["blocked"]),
            If("!carries.depth", [Do(f"return ({self.total}){{blocked, 0}}")]),
            Let(self.total, "last", f"AF_TOTAL({self.total}, carries.depth - 1)[at]"),
            Assign(
                "last.state", state.select("lanes_of(last.lanes_in_order)", "last.state", "blocked")
            ),
            Do("return last"),
        ]
        function = self._function(
            f"INLINE {self.total}", "before", ["af_carries carries", "size_t at"], body
        )
        return function._replace(comment="The running state before a chunk.")

    def _over_a_chunk(self, name: str, body: Sequence[Statement]) -> str:
        start: list[Statement] = [PARAMS] * (self._state.uses_params or self._step.uses_params)
        if self._step.line_fields:
            start.append(Let(f"const {self._steps.line_type} *", "line", "tile->line_values"))
        whole = [*start, Let("bool", "any_in_order", "false"), *body, Do("return any_in_order")]
        parameters = ["const af_tile *restrict tile", "af_carries carries"]
        self._steps.definitions.append(Function("static bool", name, parameters, whole))
        return name

    def _keep(self, result: str, addresses: Sequence[str], lanes: str) -> list[Statement]:
        return [
            Do(f"store_{view.dtype}({address}, {self._state.member(result, field)}, {lanes})")
            for (field, view), address in zip(self._results.items(), addresses, strict=True)
        ]

    def _leave(self, is_in_order: str) -> Statement:
        total = f"({self.total}){{total, (uint16_t)lane_bits({is_in_order})}}"
        return If("carries.stack", [Assign(f"AF_TOTAL({self.total}, carries.depth)[at]", total)])

    def _element(self, span: rows.Span, lanes: str, vector: int = 0) -> str:
        indices = f"indices_from({span.first} + i{plus_vectors(vector)})"
        return self._step.call(
            rows.place(self._step, lanes, vector)._replace(indices=indices), lanes
        )

    def _carry_each(self, names: Sequence[str]) -> Statement:
        """Several results share the loop over the earlier chunks."""
        carry = const(self._state.type, "carry", f"AF_TOTAL({self.total}, depth)[at].state")
        merges = [Assign(name, self._state.merged("carry", name)) for name in names]
        return Loop("size_t depth = carries.depth", "depth--", "", [carry, *merges])

    def _all_trusted(self, names: Sequence[str]) -> str:
        tests = (f"{self._trusted}({name})" for name in names)
        return f"all_lanes({reduce('and_bool({}, {})'.format, tests)})"

    def _vectors_of_row(self, span: rows.Span, count: int, lanes: str) -> list[Statement]:
        """Scans `count` vectors. The first of them in memory is at `i`."""
        state, reverse = self._state, self._order.reverse
        side, end = ("later", "first") if reverse else ("earlier", "last")
        order = range(count)[:: -1 if reverse else 1]
        at = f"(vectors - v - {count}) * LANES" if reverse else "v * LANES"
        body: list[Statement] = [const("size_t", "i", at)]
        body += [const("size_t", "n", "af_min(count - i, LANES)")] * (lanes == "n")
        for k in order:
            body.append(Let(state.type, f"s{k}", self._element(span, lanes, k)))
            if lanes == "n":
                body.append(Assign(f"s{k}", state.select("first_lanes(n)", f"s{k}", "identity")))
            if self._trusted:
                running = state.merged("total", state.merged("local", f"s{k}"))
            else:
                running = state.merged(state.merged("base", "local"), f"s{k}")
            whole = state.each_field(end + "_{t}({})", f"s{k}")
            body += [
                Assign(f"s{k}", f"{self.name}_lanes(tile, s{k})"),
                Let(state.type, f"running{k}", running),
                Assign("local", state.merged("local", whole)),
            ]
        names = [f"running{k}" for k in order]
        if self._trusted:
            stop = [Assign("is_in_order", "true"), Do("break")]
            body += [self._carry_each(names), If(f"RARELY(!{self._all_trusted(names)})", stop)]
        for k, result, previous in zip(order, names, ["previous", *names], strict=False):
            if self._order.exclusive:
                shifted = state.each_field(side + "_{t}({}, {})", result, previous)
                body.append(const(state.type, result := f"result{k}", shifted))
            body += self._keep(result, [view.in_row(k) for view in self._results.values()], lanes)
        body += [Assign("previous", names[-1])] * bool(self._trusted or self._order.exclusive)
        return [*body, Do(f"v += {count}")]

    def _row_in_order(self, span: rows.Span) -> Statement:
        state, reverse = self._state, self._order.reverse
        addresses = [view.in_row() for view in self._results.values()]
        element = [
            const("size_t", "i", "left - 1" if reverse else "count - left"),
            const(state.type, "running", state.merged("previous", self._element(span, "1"))),
            *self._keep("previous" if self._order.exclusive else "running", addresses, "1"),
            Assign("previous", "running"),
        ]
        left = "af_min((vectors - v) * LANES, count)" if reverse else "count - v * LANES"
        body = [
            Assign(
                "previous",
                state.each_field(f"{'first' if reverse else 'last'}_{{t}}({{}})", "previous"),
            ),
            Loop(f"size_t left = {left}", "left", "left--", element),
            Assign("total", state.each_field("first_{t}({})", "previous")),
            Assign("any_in_order", "true"),
        ]
        return If("is_in_order", body)

    def _lanes(self) -> Function:
        state, side = self._state, "later" if self._order.reverse else "earlier"
        body: list[Statement] = [const(state.type, "identity", state.identity)]
        for block in (1, 2, 4, 8):
            before = state.each_field(f"{side}_block_{{t}}({{}}, {{}}, {block})", "s", "identity")
            doubling = [
                const(state.type, "before", before),
                Assign("s", state.merged("before", "s")),
            ]
            body.append(If(f"LANES > {block}", doubling))
        function = self._function(
            f"INLINE {state.type}", "lanes", [f"{state.type} s"], [*body, Do("return s")]
        )
        return function._replace(comment="Scans the lanes of one vector.")

    def along_rows(self, span: rows.Span, first: Sequence[Statement]) -> str:
        """The name of the function. It starts with the statements `first`."""
        state, reverse = self._state, self._order.reverse
        self._steps.definitions.append(self._lanes())
        group = self._group
        whole = "(v || count % LANES == 0)" if reverse else f"v + {group} <= count / LANES"
        vector = If(
            f"v + {group} <= end && {whole}",
            self._vectors_of_row(span, group, "LANES"),
            self._vectors_of_row(span, 1, "n"),
        )
        run = [
            *[const(state.type, "base", state.merged("before.state", "total"))]
            * (not self._trusted),
            Let(state.type, "local", "identity"),
            Loop("const size_t end = af_min(v + 16, vectors)", "v < end", "", [vector]),
            Assign("total", state.merged("total", "local")),
        ]
        row = [
            *rows.open_row(self._with_results, self._steps.line_type),
            const("size_t", "at", "row"),
            const("size_t", "vectors", "af_ceil_div(count, LANES)"),
            const(self.total, "before", f"{self.name}_before(tile, carries, at)"),
            Let("bool", "is_in_order", "before.lanes_in_order"),
            Let(state.type, "total", "identity"),
            *[Let(state.type, "previous", "before.state")]
            * bool(self._trusted or self._order.exclusive),
            Let("size_t", "v", "0"),
            Loop("", "v < vectors && !is_in_order", "", run),
            *([self._row_in_order(span)] if self._trusted else []),
            self._leave("splat_bool(is_in_order)"),
        ]
        body = [*first, const(state.type, "identity", state.identity), *rows.each_row(span, row)]
        return self._over_a_chunk(f"{self.name}_rows", body)

    def _rows_of_column(self, count: int, lanes: str) -> list[Statement]:
        """Scans the next `count` elements of a vector of columns."""
        state, names = self._state, [f"running{k}" for k in range(count)]
        earlier = ["previous", *names]
        body: list[Statement] = []
        in_order: list[Statement] = []
        stores: list[Statement] = []
        for k, name in enumerate(names):
            row = f"count - done - {k + 1}" if self._order.reverse else f"done + {k}"
            element = self._step.call(columns.place(self._step, f"r{k}", 0, lanes), lanes)
            next_one = state.merged(earlier[k], f"s{k}")
            body += [
                const("ptrdiff_t", f"r{k}", row),
                const(state.type, f"s{k}", element),
                Assign("local", state.merged("local", f"s{k}")),
                Let(
                    state.type, name, state.merged("total", "local") if self._trusted else next_one
                ),
            ]
            doubted = f"and_bool(not_bool({self._trusted}({name})), first_lanes({lanes}))"
            in_order += [
                Assign("is_in_order", f"or_bool(is_in_order, {doubted})"),
                const(state.type, f"next{k}", next_one),
                Assign(name, state.select("is_in_order", f"next{k}", name)),
            ]
            addresses = [view.in_column(f"r{k}", 0, lanes) for view in self._results.values()]
            stores += self._keep(earlier[k] if self._order.exclusive else name, addresses, lanes)
        if self._trusted:
            doubts = f"lane_bits(is_in_order) || !{self._all_trusted(names)}"
            body += [self._carry_each(names), If(f"RARELY({doubts})", in_order)]
        return [*body, *stores, Assign("previous", names[-1]), Do(f"done += {count}")]

    def _column_vector(self) -> Statement:
        state, group = self._state, self._group
        is_whole = f"AF_FOR_SPEED && n == LANES && done + {group} <= end"
        run = [
            Let(state.type, "local", state.identity),
            const("ptrdiff_t", "end", "done + 16 < count ? done + 16 : count"),
            Loop("", is_whole, "", self._rows_of_column(group, "LANES")),
            Loop("", "done < end", "", self._rows_of_column(1, "n")),
            Assign("total", state.merged("total", "local")),
        ]
        return Loop("ptrdiff_t done = 0", "done < count", "", run)

    def down_columns(self, first: Sequence[Statement] = ()) -> str:
        state, lines = self._state, columns.count(self._step)
        vector = [
            *(view.open_column() for view in self._with_results.views),
            const("size_t", "at", "column / LANES"),
            const("size_t", "n", f"af_min({lines} - column, LANES)"),
            const(self.total, "before", f"{self.name}_before(tile, carries, at)"),
            Let(state.type, "total", state.identity),
            Let(state.type, "previous", "before.state"),
            Let("vbool", "is_in_order", "lanes_of(before.lanes_in_order)"),
            self._column_vector(),
            Assign("total", state.select("is_in_order", "previous", "total")),
            self._leave("is_in_order"),
            Assign("any_in_order", "any_in_order || lane_bits(is_in_order)"),
        ]
        body = [
            *first,
            const("ptrdiff_t", "count", "(ptrdiff_t)tile->count"),
            *columns.strides(self._with_results),
            counted("column", lines, vector, "LANES"),
        ]
        return self._over_a_chunk(f"{self.name}_columns", body)
