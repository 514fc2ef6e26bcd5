"""The loops of a light fold, such as a sum or a product: several rows at once.

A group's rows lie far apart, so that memory serves a stream for each. An operand that they share
is given a stride of a literal 0, and so is loaded once. Each row gets the bits that it would alone.
"""

from collections.abc import Callable

from axisfold.backends.cpu.steps import Place, State, Step
from axisfold.backends.cpu.tuning import ADDS_IN_A_RUN, LONG_ROW_VECTORS
from axisfold.backends.cpu.views import View
from axisfold.language.graph import Fold, Loops
from axisfold.loops.statements import (
    Assign,
    Comment,
    Do,
    Function,
    If,
    Let,
    Loop,
    Statement,
    const,
    stacked,
    unrolled,
)
from axisfold.lowering.shortcuts import is_idempotent

_MOST_ROWS = 8
_WAYS = ("down", "across")
_Strides = Callable[[View], tuple[str, str]]  # down a group, and across it


def _for_each_row(*body: Statement) -> Loop:
    return unrolled("k", "rows", _MOST_ROWS, body)


def _offset(down: str, across: str) -> str:
    return f"(ptrdiff_t)(k / across) * {down} + (ptrdiff_t)(k % across) * {across}"


def _apart(view: View) -> tuple[str, str]:
    return f"gap * {view.stride}", "0"


def _first_apart(view: View) -> tuple[str, str]:
    return ("0", "0") if view.number else _apart(view)


def _by_bands(view: View) -> tuple[str, str]:
    return ("0", f"tile->band_strides[{view.number}]") if view.number else _apart(view)


class Groups:
    """`functions` are called by the statements of `fold`."""

    def __init__(self, step: Step, state: State, stem: str) -> None:
        self._step, self._state, self._stem = step, state, stem
        self._params = ["params"] * (step.uses_params or state.uses_params)
        self.functions = [self._group(), self._band()]

    def _operand(self, view: View, at: str, lanes: str) -> str:
        address = f"{view.local('rows')}[k] + {at}"
        if lanes == "LANES" and view.dtype.size == 4 and view in self._step.used_once:
            return f"load_once_{view.dtype}({address})"
        return view.operand(address, lanes)

    def _stepped(self, total: str, at: str, lanes: str = "LANES", pair: str = "NULL") -> str:
        operands = [self._operand(view, at, lanes) for view in self._step.views]
        return self._step.call(Place(operands, "", ""), lanes, total, pair)

    def _prefetch(self) -> list[Statement]:
        """Loads of halves keep too few cache lines in flight. One hint serves 32 of them."""
        view = self._step.views[0]
        if view.dtype.size != 2:
            return []
        return [If("LANES == 16", [Do(f"prefetch({view.local('rows')}[k] + at, 2048, 64)")])]

    def _runs(self) -> Statement:
        state, own = self._state, "s[half * rows + k]"
        both = unrolled(
            "half",
            "halves",
            2,
            [Assign(own, self._stepped(own, "at + half * LANES", pair="&pair"))],
        )
        pair = [Let("vector_pair", "pair", "{0}")] * self._step.watches
        element = _for_each_row(*self._prefetch(), *pair, both)
        turn = [
            Let(state.type, f"s[{_MOST_ROWS}]"),
            unrolled("k", "halves * rows", _MOST_ROWS, [Assign("s[k]", state.identity)]),
            Loop("size_t at = i + first * LANES", "at < end", "at += 2 * LANES", [element]),
            unrolled("k", "halves * rows", _MOST_ROWS, [Assign("sums[first * rows + k]", "s[k]")]),
        ]
        short = f"af_min(whole, i + {2 * ADDS_IN_A_RUN} * LANES)"
        merged = state.merged("total[k]", state.merged("sums[k]", "sums[rows + k]"))
        run = [
            const("size_t", "end", short if self._step.loop.sweep.rounds else "whole"),
            Let(state.type, f"sums[2 * {_MOST_ROWS}]"),
            Loop("size_t first = 0", "first < 2", "first += halves", turn, unrolled=1),
            _for_each_row(Assign("total[k]", merged)),
            Assign("i", "end"),
        ]
        return Loop("", "i < whole", "", run)

    def _group(self) -> Function:
        state, views = self._state, self._step.views
        starts = [
            Assign(f"{v.local('rows')}[k]", f"{v.name} + {_offset(*map(v.local, _WAYS))}")
            for v in views
        ]
        kept = state.select("fresh", "next", "total[k]")
        if all(is_idempotent(Fold.of(each)) for each in self._step.loop.sweep.folds):
            kept = f"n == LANES ? next : {kept}"
        last = [
            const(state.type, "next", self._stepped("total[k]", "at", "n")),
            Assign("total[k]", kept),
        ]
        rest = [
            Comment("A whole vector that overlaps the one before is quicker than a partial load."),
            const("size_t", "n", "af_min(count, LANES), at = af_min(i, count - n)"),
            const("vbool", "fresh", "xor_bool(first_lanes(n), first_lanes(i - at))"),
            _for_each_row(*last),
        ]
        body = [
            Comment(
                "Even and odd vectors have an accumulator each. With many rows they take turns."
            ),
            const("size_t", "rows", "down * across, halves = rows > 4 ? 1 : 2"),
            const("size_t", "whole", "count - count % (2 * LANES)"),
            *(Let(f"{view.type} *", f"{view.local('rows')}[{_MOST_ROWS}]") for view in views),
            Let(state.type, f"total[{_MOST_ROWS}]"),
            _for_each_row(*starts, Assign("total[k]", state.identity)),
            Let("size_t", "i", "0"),
            self._runs(),
            Loop("", "i < count", "i += LANES", rest),
            _for_each_row(Assign(f"totals[{_offset('totals_down', 'totals_across')}]", "total[k]")),
        ]
        parameters = [f"const void *{name}" for name in self._params]
        parameters += ["size_t down", "size_t across", "size_t count"]
        parameters += [f"{state.type} *totals", "ptrdiff_t totals_down", "ptrdiff_t totals_across"]
        for view in views:
            parameters.append(f"{view.type} *{view.name}")
            parameters += [f"ptrdiff_t {view.local(way)}" for way in _WAYS]
        comment = "Folds `down` by `across` rows at once."
        return Function("INLINE void", f"{self._stem}_group", parameters, body, comment)

    def _groups(self, first: str, end: str, down: int, across: int, strides: _Strides) -> Loop:
        arguments = [*self._params, f"{down}, {across}, count"]
        arguments.append(
            "totals + band * run + row, gap, run" if across > 1 else "totals + row, gap, 0"
        )
        for view in self._step.views:
            arguments.append(f"{view.name} + row * {view.stride}, {', '.join(strides(view))}")
        call = Do(stacked(f"{self._stem}_group", arguments))
        return Loop(f"ptrdiff_t row = {first}", f"row < {end}", "row++", [call])

    def _band(self) -> Function:
        views, down = self._step.views, self._step.loop.group_rows
        groups: Statement = self._groups("0", "gap", down, 1, _apart)
        if len(views) > 1:
            sharing = self._groups("0", "gap", down, 1, _first_apart)
            moving = [f"{v.stride} == 0" for v in views if v.number and v.loops != Loops.AXIS]
            groups = If(" && ".join(moving), [sharing], [groups]) if moving else sharing
        body = [
            const("ptrdiff_t", "gap", f"AF_FOR_SPEED ? run / {down} : 0"),
            groups,
            self._groups(f"{down} * gap", "run", 1, 1, lambda _: ("0", "0")),
        ]
        parameters = [f"const void *{name}" for name in self._params]
        parameters += ["ptrdiff_t run", "size_t count", f"{self._state.type} *totals"]
        for view in views:
            parameters += [f"{view.type} *{view.name}", f"ptrdiff_t {view.stride}"]
        comment = "Folds a run of rows: in groups, and then those that are left over."
        return Function("OUTLINE void", f"{self._stem}_band", parameters, body, comment)

    def _fold_band(self, run: str, count: str, totals: str, at: str, stride: str = "") -> Statement:
        """`at` is where it starts in each view, with a gap for that view's stride."""
        views = [
            f"{view.name}{at.format(view.stride)}, {stride or view.stride}"
            for view in self._step.views
        ]
        return Do(
            stacked(f"{self._stem}_band", [*self._params, f"{run}, {count}, {totals}", *views])
        )

    def _in_quarters(self) -> list[Statement]:
        state = self._state
        halves = state.merged("parts[0]", "parts[1]"), state.merged("parts[2]", "parts[3]")
        row = [
            Let(state.type, "parts[5]"),
            self._fold_band("4", "part", "parts", " + row * {}", "(ptrdiff_t)part"),
            self._fold_band("1", "count - 4 * part", "parts + 4", " + row * {} + 4 * part", "0"),
            Assign("totals[row]", state.merged(state.merged(*halves), "parts[4]")),
        ]
        return [
            Comment("A long row may be the only one, so its own quarters are the group."),
            const("size_t", "part", "count / (8 * LANES) * (2 * LANES)"),
            Loop("ptrdiff_t row = 0", "row < run", "row++", row),
        ]

    def _in_bands(self) -> list[Statement]:
        """The bands share the first tensor, and a band's rows the others."""
        views = self._step.views
        body: list[Statement] = [
            Let(f"{v.type} *", v.name, f"{v.line('0')} + band * tile->band_strides[{v.number}]")
            for v in views
        ]
        body += [
            Comment("Four bands at once take two rows of each."),
            const("bool", "is_among_four", "band < tile->bands - tile->bands % 4"),
            const("ptrdiff_t", "gap", "AF_FOR_SPEED && is_among_four ? run / 2 : 0"),
            If("band % 4 == 0", [self._groups("0", "gap", 2, 4, _by_bands)]),
            self._fold_band(
                "run - 2 * gap", "count", "totals + band * run + 2 * gap", " + 2 * gap * {}"
            ),
        ]
        return [
            const("ptrdiff_t", "run", "(ptrdiff_t)tile->lines / tile->bands"),
            Loop("ptrdiff_t band = 0", "band < tile->bands", "band++", body),
        ]

    def fold(self, has_bands: bool) -> list[Statement]:
        """Leaves in `totals[row]` a state whose lanes together come to that row's."""
        views = self._step.views
        start: list[Statement] = [const("size_t", "count", "tile->count")]
        start += [const("ptrdiff_t", view.stride, view.member("line_stride")) for view in views]
        if has_bands:
            return start + self._in_bands()
        start += [Let(f"{view.type} *", view.name, view.line("0")) for view in views]
        start.append(const("ptrdiff_t", "run", "(ptrdiff_t)tile->lines"))
        whole = self._fold_band("run", "count", "totals", "")
        if len(views) > 1:
            return [*start, whole]
        return [*start, If(f"count < {LONG_ROW_VECTORS} * LANES", [whole], self._in_quarters())]
