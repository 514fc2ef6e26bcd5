"""A window down a tile of columns, a short block of rows at a time.

Each result is the end of a block that lies `size` rows back, the rows between the two blocks, and
the start of its own. Those between are folded from the totals of whole blocks, which are kept from
chunk to chunk. So the cost hardly depends on the size.
"""

from collections.abc import Callable, Mapping, Sequence

from axisfold.backends.cpu import columns
from axisfold.backends.cpu.staging import kept_total
from axisfold.backends.cpu.tuning import KEPT_TOTALS
from axisfold.backends.cpu.views import View
from axisfold.backends.cpu.windows import Window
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
    counted,
)

_BLOCK = "AF_WINDOW_BLOCK"


def _in_row(views: Mapping[str, View], row: str) -> Callable[[str], str]:
    return lambda field: f"{views[field].name} + {row} * {views[field].stride}"


def _element(window: Window, position: str) -> str:
    place = columns.place(window.element, "0", 0, "n")
    return window.element.call(place._replace(indices=f"splat_i32((int32_t)({position}))"), "n")


def _each_vector(window: Window, views: Sequence[View], body: Sequence[Statement]) -> Loop:
    opened = [view.open_column() for view in (*window.element.views, *views)]
    lanes = const("size_t", "n", "af_min(tile->lines - column, LANES)")
    return counted("column", "tile->lines", [lanes, *opened, *body], "LANES")


def _new_totals(window: Window) -> list[Statement]:
    state, totals = window.state, window.buffers(kept_total)
    element = Assign("s", state.merged("s", _element(window, f"block * {_BLOCK} + k")))
    total = [
        Let(state.type, "s", "identity"),
        counted("k", _BLOCK, [element]),
        *window.store(_in_row(totals, f"(ptrdiff_t)(block % {KEPT_TOTALS})"), "s", "n"),
    ]
    first = f"size_t block = (*done == first ? first : first - af_min(first, size)) / {_BLOCK}"
    return [
        Comment("Where this chunk follows the last, the earlier totals are there already."),
        Loop(
            first,
            f"size >= 2 * {_BLOCK} && block < (first + count) / {_BLOCK}",
            "block++",
            [_each_vector(window, [*totals.values()], total)],
        ),
        Assign("*done", "first + count"),
    ]


def _block(window: Window) -> list[Statement]:
    state = window.state
    total = _in_row(window.buffers(kept_total), f"(ptrdiff_t)(p / {_BLOCK} % {KEPT_TOTALS})")
    result = _in_row(window.buffers(), "(ptrdiff_t)(top - first + k)")
    one_more = If(
        f"size >= 2 * {_BLOCK} && p % {_BLOCK} == 0 && p + {_BLOCK} <= top",
        [Assign("between", state.merged("between", window.load(total, "n"))), Do(f"p += {_BLOCK}")],
        [Assign("between", state.merged("between", _element(window, "p"))), Do("p++")],
    )
    far = [
        const(state.type, "s", state.merged("suffix", "between")),
        *window.store(result, "s", "n"),
        If(
            "top + k >= size && k",
            [Assign("suffix", state.merged(_element(window, "top + k - size"), "suffix"))],
        ),
    ]
    near = [
        Assign("prefix", state.merged("prefix", _element(window, "top + k"))),
        const(state.type, "s", state.merged(window.load(result, "n"), "prefix")),
        *window.store(result, "s", "n"),
    ]
    return [
        const("size_t", "length", "af_min(af_min(size, AF_WINDOW_BLOCK), first + count - top)"),
        Let(state.type, "between", "identity, suffix = identity, prefix = identity"),
        Loop("size_t p = top + length - af_min(top + length, size)", "p < top", "", [one_more]),
        Loop("size_t k = length", "k--", "", far),
        counted("k", "length", near),
    ]


def function(window: Window) -> Function:
    views = [*window.buffers().values(), *window.buffers(kept_total).values()]
    blocks = Loop(
        "size_t top = first",
        "top < first + count",
        f"top += af_min(size, {_BLOCK})",
        _block(window),
    )
    body = [
        const("size_t", "size", "wanted, first = tile->first"),
        *(const("ptrdiff_t", view.stride, view.member("axis_stride")) for view in views),
        *_new_totals(window),
        _each_vector(window, views, [blocks]),
    ]
    return window.function("columns", body, "size_t *done")
