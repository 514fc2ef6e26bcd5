"""The loops of a tile of columns: each lane is a line, and a band of rows is swept at a time.

A light fold's band has rows that lie `gap` apart, so that memory serves a stream for each.
"""

from collections.abc import Callable, Sequence

from axisfold.backends.cpu.steps import Place, State, Step
from axisfold.backends.cpu.views import plus_vectors, vectors
from axisfold.language.graph import Loops
from axisfold.loops.statements import Assign, Do, If, Let, Loop, Statement, const, counted

_Visit = Callable[[int, str], list[Statement]]  # of so many vectors, each of so many lanes


def strides(step: Step) -> list[Statement]:
    views = (view for view in step.views if not view.is_source)
    return [const("ptrdiff_t", view.stride, view.member("axis_stride")) for view in views]


def place(step: Step, row: str, vector: int, lanes: str) -> Place:
    operands = [view.in_column(row, vector, lanes) for view in step.views]
    index = f"splat_i32((int32_t)(tile->first + (size_t){row}))"
    line = "line" if step.inside else f"&line[{_vector(vector)}]"
    return Place(operands, index, line, f"column{plus_vectors(vector)}")


def count(step: Step) -> str:
    """Of the columns."""
    return str(step.inside or "tile->lines")


def _vector(offset: int) -> str:
    return f"column / LANES + {offset}" if offset else "column / LANES"


def _down_the_band(step: Step, width: int, lanes: str, states: Sequence[str]) -> list[Statement]:
    body = [view.open_column() for view in step.views]
    pairs = step.watches and lanes == "LANES"
    body += [Let("ptrdiff_t", "r", "top")] * pairs
    gap = "gap" if step.loop.group_rows else "1"
    for rows in (("r", f"(r + {gap})"), ("r",)) if pairs else (("r",),):
        inner: list[Statement] = []
        for view in step.prefetched:
            size = f"{vectors(width)} * sizeof *{view.name}"
            addresses = [f"{view.name} + {row} * {view.stride}" for row in rows]
            inner.append(
                If(view.ahead, [Do(f"prefetch({a}, {view.ahead}, {size})") for a in addresses])
            )
        places = [place(step, row, k, lanes) for k in range(width) for row in rows]
        inner += step.calls(places, [s for s in states for _ in rows], lanes, len(rows) == 2)
        advance = f"r += {gap}" if len(rows) == 1 else f"r += 2 * {gap}"
        body.append(Loop("" if pairs else "ptrdiff_t r = top", f"{rows[-1]} < end", advance, inner))
    return body


def _gap(band: str) -> Statement:
    """It is also the number of bands. An empty axis has one, which folds to the identity."""
    return const("ptrdiff_t", "gap", f"(count - 1) / {band} + 1")


def _each_band(step: Step, visit: _Visit, band: str, is_fold: bool) -> list[Statement]:
    end = "count" if step.loop.group_rows else f"top + {band} < count ? top + {band} : count"
    body: list[Statement] = [const("ptrdiff_t", "end", end), Let("size_t", "column", "0")]
    if not step.loop.sweep.is_rare and (step.loop.accumulators > 1 or not step.inside):
        width = step.loop.accumulators
        fits = f"AF_FOR_SPEED && column + {vectors(width)} <= lines"
        body.append(Loop("", fits, f"column += {vectors(width)}", visit(width, "LANES")))
    rest = _lanes(step) + visit(1, "n")
    body.append(Loop("", "column < lines", "column += LANES", rest))
    condition = "top == 0 || top < count" if is_fold else "top < count"
    aheads = [const("ptrdiff_t", view.ahead, view.member("ahead")) for view in step.prefetched]
    if step.loop.group_rows:
        return [*aheads, _gap(band), Loop("ptrdiff_t top = 0", "top < gap", "top++", body)]
    return [*aheads, Loop("ptrdiff_t top = 0", condition, f"top += {band}", body)]


def _extents(step: Step) -> list[Statement]:
    lines = const("size_t", "lines", count(step))
    return [lines, const("ptrdiff_t", "count", "(ptrdiff_t)tile->count"), *strides(step)]


def _lanes(step: Step) -> list[Statement]:
    is_used = any(view.loops & Loops.LINE for view in step.views)
    return [const("size_t", "n", "af_min(lines - column, LANES)")] * is_used


def _narrow(step: Step, state: State, rows: str) -> list[Statement]:
    """Each vector of columns goes all the way down, through the same bands."""
    element = step.calls([place(step, "(top + r * gap)", 0, "n")], ["s"], "n")
    whole = Loop("ptrdiff_t r = 0", f"r < {rows}", "r++", element, unrolled=8)
    band = [
        state.declared(["s"]),
        If(
            f"top + ({rows} - 1) * gap < count",
            [whole],
            [Loop("ptrdiff_t r = 0", "top + r * gap < count", "r++", element)],
        ),
        Assign("total", f"top ? {state.merged('total', 's')} : s"),
    ]
    body = [
        *_lanes(step),
        *(view.open_column() for view in step.views),
        state.declared(["total"]),
        Loop("ptrdiff_t top = 0", "top < gap", "top++", band),
        Assign("totals[column / LANES]", "total"),
    ]
    return [_gap(rows), counted("column", "lines", body, "LANES")]


def fold(step: Step, state: State, guard: str) -> list[Statement]:
    """Leaves in `totals` a state for each vector of columns."""
    rounds = step.loop.sweep.rounds

    def visit(width: int, lanes: str) -> list[Statement]:
        totals = {f"s{k}": f"totals[{_vector(k)}]" for k in range(width)}
        sweep = _down_the_band(step, width, lanes, [*totals])
        if guard:
            needed = " | ".join(f"lane_bits(line[{_vector(k)}].{guard})" for k in range(width))
            sweep = [If(needed, sweep)]
        if rounds:
            ends = [Assign(at, f"top ? {state.merged(at, s)} : {s}") for s, at in totals.items()]
            return [state.declared([*totals]), *sweep, *ends]
        starts = [Let(state.type, s, f"top ? {at} : {state.identity}") for s, at in totals.items()]
        return [*starts, *sweep, *(Assign(at, s) for s, at in totals.items())]

    # Where no rounding limits the band, more rows share the cost of a visit to the totals.
    if step.loop.group_rows:
        rows = "AF_BAND" if rounds or len(state.fields) < 3 else "(2 * AF_BAND)"
        wide = _each_band(step, visit, rows, True)
        sweep: list[Statement] = [
            If("AF_FOR_SPEED && lines < 4 * LANES", _narrow(step, state, rows), wide)
        ]
    elif rounds:
        sweep = _each_band(step, visit, "AF_BAND", True)
    else:
        band = const("ptrdiff_t", "band", "lines <= 256 ? 4 * AF_BAND : AF_BAND")
        sweep = [band, *_each_band(step, visit, "band", True)]
    return _extents(step) + sweep


def store(step: Step) -> list[Statement]:
    def visit(width: int, lanes: str) -> list[Statement]:
        return _down_the_band(step, width, lanes, [])

    # Rows that lie whole pages apart share a cache set, too small for a band of each tensor.
    written = next(view for view in step.views if view.is_written)
    is_aliased = f"(size_t){written.stride} * sizeof({written.type}) % 4096 == 0"
    band = const("ptrdiff_t", "band", f"{is_aliased} ? AF_BAND / 2 : AF_BAND")
    return [*_extents(step), band, *_each_band(step, visit, "band", False)]
