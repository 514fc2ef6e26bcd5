"""The loops of a tile of columns: each lane is a line, and a band of rows is swept at a time."""

from collections.abc import Callable, Sequence

from axisfold.backends.cpu.steps import Place, State, Step
from axisfold.backends.cpu.views import plus_vectors, vectors
from axisfold.language.graph import Loops
from axisfold.loops.statements import Assign, Comment, Do, If, Let, Loop, Statement, const, counted

_Visit = Callable[[int, str], list[Statement]]  # of so many vectors, each of so many lanes


def strides(step: Step) -> list[Statement]:
    return [const("ptrdiff_t", view.stride, view.member("axis_stride")) for view in step.views]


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
    for rows in (("r", "(r + 1)"), ("r",)) if pairs else (("r",),):
        inner: list[Statement] = []
        for view in step.prefetched:
            size = f"{vectors(width)} * sizeof *{view.name}"
            addresses = [f"{view.name} + {row} * {view.stride}" for row in rows]
            inner.append(
                If(view.ahead, [Do(f"prefetch({a}, {view.ahead}, {size})") for a in addresses])
            )
        places = [place(step, row, k, lanes) for k in range(width) for row in rows]
        inner += step.calls(places, [s for s in states for _ in rows], lanes, len(rows) == 2)
        bounds = ("r + 1 < end", "r += 2") if len(rows) == 2 else ("r < end", "r++")
        body.append(Loop("" if pairs else "ptrdiff_t r = top", *bounds, inner))
    return body


def _each_band(step: Step, visit: _Visit, band: str, is_fold: bool) -> list[Statement]:
    body: list[Statement] = [
        const("ptrdiff_t", "end", f"top + {band} < count ? top + {band} : count"),
        Let("size_t", "column", "0"),
    ]
    if not step.loop.sweep.is_rare and (step.loop.accumulators > 1 or not step.inside):
        width = step.loop.accumulators
        fits = f"AF_FOR_SPEED && column + {vectors(width)} <= lines"
        body.append(Loop("", fits, f"column += {vectors(width)}", visit(width, "LANES")))
    rest = _lanes(step) + visit(1, "n")
    body.append(Loop("", "column < lines", "column += LANES", rest))
    condition = "top == 0 || top < count" if is_fold else "top < count"
    aheads = [const("ptrdiff_t", view.ahead, view.member("ahead")) for view in step.prefetched]
    return [*aheads, Loop("ptrdiff_t top = 0", condition, f"top += {band}", body)]


def _extents(step: Step) -> list[Statement]:
    lines = const("size_t", "lines", count(step))
    return [lines, const("ptrdiff_t", "count", "(ptrdiff_t)tile->count"), *strides(step)]


def _lanes(step: Step) -> list[Statement]:
    is_used = any(view.loops & Loops.LINE for view in step.views)
    return [const("size_t", "n", "af_min(lines - column, LANES)")] * is_used


def _narrow(step: Step, state: State) -> list[Statement]:
    """Each vector of columns goes all the way down, through the same bands."""
    element = step.calls([place(step, "(top + r)", 0, "n")], ["s"], "n")
    whole = Loop("ptrdiff_t r = 0", "r < AF_BAND", "r++", element, unrolled=8)
    band = [
        state.declared(["s"]),
        If(
            "top + AF_BAND <= count",
            [whole],
            [Loop("ptrdiff_t r = 0", "top + r < count", "r++", element)],
        ),
        Assign("total", f"top ? {state.merged('total', 's')} : s"),
    ]
    body = [
        *_lanes(step),
        *(view.open_column() for view in step.views),
        state.declared(["total"]),
        Loop("ptrdiff_t top = 0", "top < count", "top += AF_BAND", band),
        Assign("totals[column / LANES]", "total"),
    ]
    return [counted("column", "lines", body, "LANES")]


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

    if rounds:
        sweep = _each_band(step, visit, "AF_BAND", True)
    else:
        sweep = [
            Comment("No rounding limits the band, and short rows are few streams to follow."),
            const("ptrdiff_t", "band", "lines <= 256 ? 4 * AF_BAND : AF_BAND"),
            *_each_band(step, visit, "band", True),
        ]
    if step.loop.interleaves:
        sweep = [If("AF_FOR_SPEED && lines < 4 * LANES", _narrow(step, state), sweep)]
    return _extents(step) + sweep


def store(step: Step) -> list[Statement]:
    def visit(width: int, lanes: str) -> list[Statement]:
        return _down_the_band(step, width, lanes, [])

    return _extents(step) + _each_band(step, visit, "AF_BAND", False)
