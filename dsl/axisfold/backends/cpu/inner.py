"""A fold over inside, as a function of one vector of blocks. Lane k of its result is block k's.

The blocks may be neighbours along the axis, or lie in different lines. An operand that they share
has a gap of 0, and so is loaded once for all of them.
"""

from collections.abc import Sequence

from axisfold.backends.cpu.rows import halved_to_one
from axisfold.backends.cpu.steps import Inner, Place, State, Step, Steps
from axisfold.backends.cpu.tuning import ADDS_IN_A_RUN, TunedSweep
from axisfold.backends.cpu.views import View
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
    unrolled,
)
from axisfold.printing.fields import title
from axisfold.printing.printer import Call


def _each_block(body: Sequence[Statement]) -> Loop:
    return unrolled("k", "LANES", 16, body)


def _as_blocks(view: View) -> View:
    return view._replace(is_apart=True)


def signature(views: Sequence[View]) -> tuple[list[str], list[str]]:
    """The parameters for these operands, and the arguments: a gap for each that is a value."""
    parameters = [each for view in views for each in view.parameters]
    arguments = [f"{view.name}, {view.gap}" if view.has_blocks else "{}" for view in views]
    return [*parameters, "size_t n"], [*arguments, "n"]


def in_words(steps: Steps, loop: TunedSweep) -> Inner:
    """Each block has a vector of states, whose lanes are merged at the end."""
    suffix = f"_inner{loop.sweep.number}"
    name = steps.stem + suffix
    state = steps.state(loop, suffix)
    step = steps.step(loop, f"inner{loop.sweep.number}_step", state)
    views = [view if view.number < 0 else _as_blocks(view) for view in step.views]
    parameters, arguments = signature(views)
    reads = steps.schedule.work(
        [*loop.sweep.roots, *loop.sweep.identity, *loop.sweep.merge], *loop.handed
    )
    if step.line_fields:
        parameters, arguments = (
            [f"const {steps.line_type} *line", *parameters],
            ["line", *arguments],
        )
    if step.uses_params or state.uses_params:
        parameters, arguments = [f"{steps.params_type}params", *parameters], ["params", *arguments]
    body = [
        *[Do("(void)n")] * (not any(view.has_blocks for view in views)),
        Let(state.type, "blocks[LANES]"),
        *_fold_each_block(step, state, views),
        *_merge_lanes(steps, state, suffix),
    ]
    comment = f"Folds LANES blocks over inside: {title(loop.sweep)}."
    steps.definitions.append(Function(f"INLINE {state.type}", name, parameters, body, comment))
    used = frozenset(n for n in reads if n in steps.params)
    return Inner(Call(f"{name}({', '.join(arguments)})", loop.handed, state.type, used), state)


def _fold_each_block(step: Step, state: State, views: Sequence[View]) -> list[Statement]:
    def stepped(total: str, lanes: str) -> str:
        operands = [
            view.operand(f"{view.name} + lane_offset({view.gap}, k, n) + column", lanes)
            if view.has_blocks
            else f"lane_{view.dtype}(&{view.name}, k)"
            for view in views
        ]
        return step.call(Place(operands, "", "line", "column"), lanes, total)

    def fold(states: str, end: str) -> list[Statement]:
        each = [Assign(f"{states}[k]", stepped(f"{states}[k]", "LANES"))]
        return [
            _each_block([Assign(f"{states}[k]", state.identity)]),
            Loop("", f"column + LANES <= {end}", "column += LANES", [_each_block(each)]),
        ]

    inside = step.inside
    body: list[Statement] = [Let("size_t", "column", "0")]
    if step.loop.sweep.rounds and inside > ADDS_IN_A_RUN:
        merge = Assign("blocks[k]", f"start ? {state.merged('blocks[k]', 'run[k]')} : run[k]")
        run = [
            Comment("Short runs keep each accumulator small beside what is added to it."),
            const("size_t", "start", "column"),
            Let(state.type, "run[LANES]"),
            *fold("run", f"af_min({inside}, start + {ADDS_IN_A_RUN} * LANES)"),
            _each_block([merge]),
        ]
        body.append(Loop("", f"column + LANES <= {inside}", "", run))
    else:
        body += fold("blocks", str(inside))
    if inside % 16:
        rest = f"{inside} % LANES"
        last = [
            const(state.type, "next", stepped("blocks[k]", rest)),
            Assign("blocks[k]", state.select(f"first_lanes({rest})", "next", "blocks[k]")),
        ]
        body.append(If(rest, [_each_block(last)]))
    return body


def _merge_lanes(steps: Steps, state: State, suffix: str) -> list[Statement]:
    halving = steps.halving(
        state, suffix, by_pieces=all(dtype[1:] == "32" for _, dtype in state.fields)
    )
    return [halved_to_one(halving, "blocks"), Do("return blocks[0]")]
