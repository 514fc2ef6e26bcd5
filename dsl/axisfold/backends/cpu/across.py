"""The loops of a tile whose lanes are lines of blocks, such as the rows of a quantised matrix.

A vector's lines lie far apart, so that memory serves a stream for each.
"""

from collections.abc import Sequence

from axisfold.backends.cpu.stages import each_vector, line_gap
from axisfold.backends.cpu.steps import Place, State, Step
from axisfold.backends.cpu.tuning import ADDS_IN_A_RUN
from axisfold.backends.cpu.views import View
from axisfold.language.graph import Loops
from axisfold.loops.statements import (
    Assign,
    Comment,
    Do,
    If,
    Let,
    Loop,
    Scope,
    Statement,
    const,
    counted,
)

_AHEAD_BYTES = 768


def _opened(views: Sequence[View], first: str) -> list[Statement]:
    body: list[Statement] = []
    for view in (view for view in views if view.is_apart):
        body.append(Let(f"{view.type} *", view.name, view.line(first)))
        if Loops.OUTSIDE in view.loops:
            body.append(const("ptrdiff_t", view.gap, line_gap(view)))
        if Loops.AXIS in view.loops:
            body.append(Let("const ptrdiff_t *", view.local("places"), f"AF_PLACES({view.number})"))
    return body


def _place(step: Step, line: str, lanes: str) -> Place:
    def operand(view: View) -> str:
        if not view.is_apart:
            return (
                f"{view.name} + r" if view.is_written else f"repeat_{view.dtype}({view.name} + r)"
            )
        address = view.name + f" + {view.local('places')}[r]" * (Loops.AXIS in view.loops)
        return view.apart(address, view.gap if Loops.OUTSIDE in view.loops else "0", lanes)

    return Place(list(map(operand, step.views)), "splat_i32((int32_t)(tile->first + r))", line)


def _once_for_all_lines(step: Step) -> list[Statement]:
    each = counted("r", "count", [Do(step.call(_place(step, "line", "1"), "1"))])
    arrays = [Let(v.type, f"{v.name}[AF_BLOCK_CHUNK]") for v in step.views if v.is_written]
    return [*arrays, Scope("What every line shares", [*_opened(step.views, "0"), each])]


def _prefetch(fields: Sequence[View], inside: int) -> list[Statement]:
    """The lanes take turns, and each fetches as many blocks as it will use before its next.

    A block's fields are taken to lie together, with a little room for scales.
    """
    view = fields[0]
    block = f"{view.name} + {view.local('places')}[r]"
    lane = f"(ptrdiff_t)af_min((v * count + r) % LANES, n - 1) * {view.gap}"
    size = f"LANES * {inside * sum(each.dtype.size for each in fields)} + 64"
    return [
        Comment("A processor's own prefetcher loses track of so many streams."),
        If("LANES > 8", [Do(f"prefetch({block} + {lane}, {_AHEAD_BYTES}, {size})")]),
    ]


def fold(step: Step, state: State, guard: str, shared: Step | None, inside: int) -> list[Statement]:
    """Leaves in `totals` a state for each vector of lines."""
    fields = [view for view in step.views if view.is_apart and view.loops == Loops.ALL]
    element = _prefetch(sorted(fields, key=lambda view: view.number), inside) if fields else []
    element.append(Assign("s", step.call(_place(step, "&line[v]", "n"), "n", "s")))
    run = [
        Let(state.type, "s", state.identity),
        Loop(f"const size_t end = af_min(r + {ADDS_IN_A_RUN}, count)", "r < end", "r++", element),
        Assign("total", state.merged("total", "s")),
    ]
    sweep: list[Statement] = [Loop("size_t r = 0", "r < count", "", run)]
    lanes = const("size_t", "n", "af_min(LANES, tile->lines - v * LANES)")
    vector = [
        *[lanes] * (step.uses_lanes or any(view.is_apart for view in step.views)),
        *_opened(step.views, "af_first_line(tile, v, LANES)"),
        Let(state.type, "total", state.identity),
        *([If(f"lane_bits(line[v].{guard})", sweep)] if guard else sweep),
        Assign("totals[v]", "total"),
    ]
    before = _once_for_all_lines(shared) if shared else []
    return [const("size_t", "count", "tile->count"), *before, each_vector(vector)]
