"""The loops of a light fold of several tensors, such as a product: several rows at once.

A group's rows lie far apart, so that memory serves a stream for each. An operand that they share
is given a stride of a literal 0, and so is loaded once. Each row gets the bits that it would alone.
"""

from collections.abc import Callable

from axisfold.backends.cpu.steps import Place, State, Step
from axisfold.backends.cpu.tuning import ADDS_IN_A_RUN
from axisfold.backends.cpu.views import View
from axisfold.language.graph import Loops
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

_ACCUMULATORS = 8
_Strides = Callable[[View], tuple[str, str]]  # down a group, and across it


def _for_each_row(*body: Statement) -> Loop:
    return unrolled("k", "rows", _ACCUMULATORS, body)


def _for_each_accumulator(*body: Statement) -> Loop:
    return unrolled("k", "halves * rows", _ACCUMULATORS, body)


def group(step: Step, state: State, name: str) -> Function:
    def stepped(total: str, at: str, lanes: str = "LANES") -> str:
        operands = [view.operand(f"{view.local('rows')}[k] + {at}", lanes) for view in step.views]
        return step.call(Place(operands, "", ""), lanes, total)

    def offset(down: str, across: str) -> str:
        return f"(ptrdiff_t)(k / across) * {down} + (ptrdiff_t)(k % across) * {across}"

    total = f"totals[{offset('totals_down', 'totals_across')}]"
    element = _for_each_row(
        Assign("s[half * rows + k]", stepped("s[half * rows + k]", "at + half * LANES"))
    )
    turn = [
        Let(state.type, f"s[{_ACCUMULATORS}]"),
        _for_each_accumulator(Assign("s[k]", state.identity)),
        Loop(
            "size_t at = i + first * LANES",
            "at < end",
            "at += 2 * LANES",
            [unrolled("half", "halves", 2, [element])],
        ),
        _for_each_accumulator(Assign("sums[first * rows + k]", "s[k]")),
    ]
    run = [
        const("size_t", "end", f"af_min(whole, i + {2 * ADDS_IN_A_RUN} * LANES)"),
        Let(state.type, f"sums[2 * {_ACCUMULATORS}]"),
        Loop("size_t first = 0", "first < 2", "first += halves", turn, unrolled=1),
        _for_each_row(
            Assign(total, state.merged(total, state.merged("sums[k]", "sums[rows + k]")))
        ),
        Assign("i", "end"),
    ]
    last = [
        const(state.type, "next", stepped(total, "i", "n")),
        Assign(total, state.select("first_lanes(n)", "next", total)),
    ]
    starts = [
        Assign(
            f"{view.local('rows')}[k]",
            f"{view.name} + {offset(view.local('down'), view.local('across'))}",
        )
        for view in step.views
    ]
    body = [
        Comment("Even and odd vectors have an accumulator each. With many rows they take turns."),
        const("size_t", "rows", "down * across, halves = rows > 4 ? 1 : 2"),
        const("size_t", "whole", "count - count % (2 * LANES)"),
        *(Let(f"{view.type} *", f"{view.local('rows')}[{_ACCUMULATORS}]") for view in step.views),
        _for_each_row(*starts, Assign(total, state.identity)),
        Let("size_t", "i", "0"),
        Loop("", "i < whole", "", run),
        Loop(
            "",
            "i < count",
            "i += LANES",
            [const("size_t", "n", "af_min(count - i, LANES)"), _for_each_row(*last)],
        ),
    ]
    parameters = ["const void *params"] * (step.uses_params or state.uses_params)
    parameters += ["size_t down", "size_t across", "size_t count"]
    parameters += [f"{state.type} *totals", "ptrdiff_t totals_down", "ptrdiff_t totals_across"]
    for view in step.views:
        parameters.append(f"{view.type} *{view.name}")
        parameters += [f"ptrdiff_t {view.local(way)}" for way in ("down", "across")]
    return Function("INLINE void", name, parameters, body, "Folds `down` by `across` rows at once.")


def fold(step: Step, state: State, name: str, has_bands: bool) -> list[Statement]:
    """Leaves in `totals[row]` a state whose lanes together come to that row's.

    A tile may be several bands of rows. They share the first tensor, and a band's rows the others.
    """
    first, *others = step.views
    moving = [view for view in others if Loops.OUTSIDE in view.loops]
    totals = "totals + band * run + row" if has_bands else "totals + row"

    def call(down: int, across: int, strides: _Strides) -> Statement:
        arguments = ["params"] * (step.uses_params or state.uses_params)
        arguments += [f"{down}, {across}, count", f"{totals}, gap, {'run' if across > 1 else 0}"]
        arguments += [f"{v.name} + row * {v.stride}, {', '.join(strides(v))}" for v in step.views]
        return Do(stacked(name, arguments))

    def apart(view: View) -> tuple[str, str]:
        return f"gap * {view.stride}", "0"

    def first_apart(view: View) -> tuple[str, str]:
        return apart(view) if view is first else ("0", "0")

    def by_bands(view: View) -> tuple[str, str]:
        return apart(view) if view is first else ("0", f"tile->band_strides[{view.number}]")

    def groups_of(down: int, across: int, strides: _Strides) -> list[Statement]:
        return [Loop("ptrdiff_t row = 0", "row < gap", "row++", [call(down, across, strides)])]

    def band(down: str, groups: list[Statement]) -> list[Statement]:
        """What the groups leave over is taken a row at a time."""
        alone = call(1, 1, lambda _: ("0", "0"))
        return [*groups, Loop(f"ptrdiff_t row = {down} * gap", "row < run", "row++", [alone])]

    fours = groups_of(4, 1, first_apart)
    if moving:
        is_shared = " && ".join(f"{view.stride} == 0" for view in moving)
        fours = [If(is_shared, fours, groups_of(4, 1, apart))]
    start: list[Statement] = [const("size_t", "count", "tile->count")]
    start += [const("ptrdiff_t", view.stride, view.member("line_stride")) for view in step.views]
    if not has_bands:
        start += [Let(f"{view.type} *", view.name, view.line("0")) for view in step.views]
        start.append(const("ptrdiff_t", "run", "(ptrdiff_t)tile->lines"))
        return [*start, const("ptrdiff_t", "gap", "AF_FOR_SPEED ? run / 4 : 0"), *band("4", fours)]
    start.append(const("ptrdiff_t", "run", "(ptrdiff_t)tile->lines / tile->bands"))
    body: list[Statement] = [
        Let(f"{v.type} *", v.name, f"{v.line('0')} + band * tile->band_strides[{v.number}]")
        for v in step.views
    ]
    body += [
        Comment("Four bands at once take two rows of each, and a band by itself takes four."),
        const("ptrdiff_t", "down", "band < tile->bands - tile->bands % 4 ? 2 : 4"),
        const("ptrdiff_t", "gap", "AF_FOR_SPEED ? run / down : 0"),
        *band("down", [If("down == 4", fours, [If("band % 4 == 0", groups_of(2, 4, by_bands))])]),
    ]
    return [*start, Loop("ptrdiff_t band = 0", "band < tile->bands", "band++", body)]
