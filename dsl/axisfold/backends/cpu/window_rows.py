"""A window along a row: one chunk, and the halo of elements just before it.

Windows double in length up to that of a vector, and the last `size % LANES` elements are put
together on the way. The rest is a window of whole vectors, in which each lane goes by itself: the
end of one block of them, and the start of the next. So no step depends on the size.

The arrays `held` have a margin of identities, the halo, and then the chunk.
"""

from collections.abc import Callable, Sequence

from axisfold.backends.cpu import rows
from axisfold.backends.cpu.tuning import ADDS_IN_A_RUN
from axisfold.backends.cpu.windows import Window
from axisfold.language.limits import MAX_WINDOW
from axisfold.loops.statements import (
    Assign,
    Comment,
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
from axisfold.printing.dialect import C_STORAGE


def _held(at: str) -> Callable[[str], str]:
    return lambda field: f"held_{field} + {at}"


def _each_vector(first: str, end: str, body: Sequence[Statement]) -> Loop:
    return Loop(f"size_t j = {first}", f"j < {end}", "j += LANES", body, unrolled=2)


def _prepend(window: Window, at: str, has_result: str) -> list[Statement]:
    """Puts the state `s` before what a result has so far."""
    results = window.buffers()

    def result(field: str) -> str:
        return f"{results[field].name} + {at}"

    joined = Assign("s", window.state.merged("s", window.load(result)))
    return [If(has_result, [joined]), *window.store(result, "s")]


def _fill(window: Window) -> list[Statement]:
    state, step = window.state, window.element
    element = [
        const(state.type, "s", step.call(rows.place(step, "LANES"), "LANES")),
        *window.store(_held("j"), "s"),
        Assign("index", "advanced(index)"),
    ]
    before_the_line = "lt_i32(indices_from(tile->first + start - halo), splat_i32(0))"
    return [
        _each_vector("0", "start", window.store(_held("j"), "identity")),
        Let("vi32", "index", "indices_from(tile->first + start - halo)"),
        _each_vector("start", "end", element),
        const(state.type, "first", window.load(_held("start"))),
        const(state.type, "clean", state.select(before_the_line, "identity", "first")),
        *window.store(_held("start"), "clean"),
    ]


def _doubling(window: Window) -> Statement:
    state = window.state
    piece = [
        Let(state.type, "s", window.load(_held("halo + j - size % width"))),
        *_prepend(window, "j", "size % width"),
    ]
    halves = window.load(_held("j - width")), window.load(_held("j"))
    double = [const(state.type, "s", state.merged(*halves)), *window.store(_held("j"), "s")]
    body = [
        If("size & width", [_each_vector("0", "count", piece)]),
        If("size < 2 * width", [Do("break")]),
        Loop("size_t j = end - LANES", "j >= start", "j -= LANES", double, unrolled=2),
    ]
    return Loop("size_t width = 1", "width < LANES", "width *= 2", body, unrolled=4)


def _running(
    window: Window, end: str, element: str, use: Sequence[Statement], is_backward: bool
) -> list[Statement]:
    """`s` is the fold of the elements up to `k`. If that rounds, short runs join a total."""
    state = window.state

    def merged(own: str, new: str) -> str:
        return state.merged(new, own) if is_backward else state.merged(own, new)

    if not window.sweep.rounds:
        step = [Assign("total", merged("total", element)), Let(state.type, "s", "total"), *use]
        return [Let(state.type, "total", "identity"), counted("k", end, step, "LANES")]
    step = [
        Assign("run", merged("run", element)),
        Let(state.type, "s", merged("total", "run")),
        *use,
    ]
    stop = f"const size_t stop = af_min({end}, k + {ADDS_IN_A_RUN} * LANES)"
    run = [
        Let(state.type, "run", "identity"),
        Loop(stop, "k < stop", "k += LANES", step),
        Assign("total", merged("total", "run")),
    ]
    return [Let(state.type, "total", "identity"), Loop("size_t k = 0", f"k < {end}", "", run)]


def _whole_vectors(window: Window) -> Statement:
    state, back = window.state, _held("at - LANES - k")
    earlier = Assign("s", state.merged(window.load(_held("at + LANES + k - whole")), "s"))
    use = [If("k + LANES < whole", [earlier]), *_prepend(window, "block + k", "size % LANES")]
    suffixes = _running(window, "whole - LANES", window.load(back), window.store(back, "s"), True)
    body = [
        const("size_t", "at", "halo + block - size % LANES, length = af_min(whole, count - block)"),
        Scope("The block before, from each place to its end", suffixes),
        *_running(window, "length", window.load(_held("at + k")), use, False),
    ]
    return Loop("size_t block = 0", "whole && block < count", "block += whole", body)


def function(window: Window, chunk: int) -> Function:
    row = [
        *rows.open_row(window.element, window.steps.line_type),
        *(each for view in window.buffers().values() for each in view.open_row()),
        *_fill(window),
        _doubling(window),
        _whole_vectors(window),
    ]
    room = f"{MAX_WINDOW + chunk} + 3 * LANES"
    body = [
        *(Let(C_STORAGE[t], f"held_{name}[{room}]") for name, t in window.state.fields),
        Comment("A window that reaches back past the line's start has no more in it."),
        const("size_t", "size", "af_min(wanted, tile->first + count)"),
        const("size_t", "whole", "size - size % LANES, halo = whole + 2 * LANES"),
        const(
            "size_t",
            "start",
            "halo - af_min(whole + LANES, LANES * af_ceil_div(tile->first, LANES))",
        ),
        const("size_t", "end", "halo + LANES * af_ceil_div(count, LANES)"),
        Loop("size_t row = 0", "count && row < tile->lines", "row++", row),
    ]
    return window.function("rows", body)
