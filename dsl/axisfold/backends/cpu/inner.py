"""A fold over inside, as a function of one vector of blocks. Lane k of its result is block k's.

The blocks may be neighbours along the axis, or lie in different lines. An operand that they share
has a gap of 0, and so is loaded once for all of them.
"""

from collections.abc import Sequence

from axisfold.backends.cpu.definitions import Constant
from axisfold.backends.cpu.steps import Inner, Place, State, Step, Steps
from axisfold.backends.cpu.tuning import ADDS_IN_A_RUN, TunedSweep
from axisfold.backends.cpu.views import View
from axisfold.language.graph import Node, walk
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
from axisfold.lowering.byte_lanes import PIECE, ByteLanes
from axisfold.lowering.dots import dots_of, is_dot
from axisfold.printing.dialect import Dialect
from axisfold.printing.fields import title
from axisfold.printing.printer import Call, print_code

_SHORT_SUM = 2**15 - 1
_BYTES = Dialect(
    types={"u8": "vbytes"},
    operators={},
    functions={"byte_of": "byte_of_each((vi32){}, k, {})", "shuffle": "lookup_bytes({}, {})"}
    | dict.fromkeys(("shl", "shr_u8", "shr_i8"), "<op>_bytes({}, <attr>)"),
    call="<op>_bytes",
    literal="splat_bytes({value})",
)


def define(steps: Steps, inner: Node, loop: TunedSweep) -> Inner:
    name = f"{steps.stem}_inner{loop.sweep.number}"
    return (_in_bytes if is_dot(inner) else _in_words)(steps, name, inner, loop)


def _each_block(body: Sequence[Statement]) -> Loop:
    return unrolled("k", "LANES", 16, body)


def _as_blocks(view: View) -> View:
    return view._replace(is_apart=True)


def _signature(views: Sequence[View]) -> tuple[list[str], list[str]]:
    """The parameters for these operands, and the arguments: a gap for each that is a value."""
    parameters = [each for view in views for each in view.parameters]
    arguments = [f"{view.name}, {view.gap}" if view.has_blocks else "{}" for view in views]
    return [*parameters, "size_t n"], [*arguments, "n"]


def _in_words(steps: Steps, name: str, inner: Node, loop: TunedSweep) -> Inner:
    suffix = f"_inner{loop.sweep.number}"
    state = steps.state(loop, suffix)
    step = steps.step(loop, f"inner{loop.sweep.number}_step", state)
    views = [view if view.number < 0 else _as_blocks(view) for view in step.views]
    parameters, arguments = _signature(views)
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
    pair = Assign("blocks[k / 2]", halving.format("blocks[k]", "blocks[k + 1]"))
    pairs = Loop("size_t k = 0", "k < left", "k += 2", [pair], unrolled=8)
    return [
        Loop("size_t left = LANES", "left > 1", "left /= 2", [pairs], unrolled=4),
        Do("return blocks[0]"),
    ]


def _in_bytes(steps: Steps, name: str, inner: Node, loop: TunedSweep) -> Inner:
    """A vector has a piece of each of several blocks, so four vectors cover all LANES of them."""
    dots, pieces = dots_of(inner), steps.inside // PIECE
    lanes = ByteLanes(steps.inside)
    factors = [lanes.low_byte(factor) for dot in dots for factor in dot.args]
    nodes = walk(
        factors, stop=lambda n: n.op == "loaded", edges=lambda n: n.args[n.op == "byte_of" :]
    )
    handed = [*dict.fromkeys(n.args[0] for n in nodes if n.op == "byte_of")]
    loaded = {n: steps.views.input(n.args[0].attr) for n in nodes if n.op == "loaded"}
    values = {n: View(steps.fields.staged(n), -1, n.dtype, n.loops, False) for n in handed}
    parameters, arguments = _signature([*loaded.values(), *values.values()])

    known = {n: view.name for n, view in values.items()}
    body: list[Statement] = []
    for n, view in loaded.items():
        known[n] = view.local("piece")
        body.append(const("vbytes", known[n], f"load_pieces({view.name} + i, {view.gap}, k, n)"))
    for at, n in enumerate((n for n in nodes if n.op in ("literals", "entries")), 1):
        table, entries = f"{name}_{n.op}{at}", [*n.attr, *[0] * (-len(n.attr) % PIECE)]
        steps.definitions.append(Constant("uint8_t", table, list(map(str, entries))))
        known[n] = f"load_pieces({table}{' + i' * (n.op == 'literals')}, 0, k, n)"
    code = print_code(factors, known, _BYTES)
    operands = iter(code.results)
    calls = [f"{dot.op}({{}}, {next(operands)}, {next(operands)})" for dot in dots]

    # Two products at a time come to a lane of 16 bits, in which they stay for as long as they fit.
    sizes = [
        2 * lanes.range_of(dot.args[0]).size * lanes.range_of(dot.args[1]).size for dot in dots
    ]
    sizes = [
        _SHORT_SUM + 1 if dot.op == "dot_signed" else size
        for dot, size in zip(dots, sizes, strict=True)
    ]
    short_rounds = sum(pieces * sum(sizes) << rounds <= _SHORT_SUM for rounds in range(3))
    body += code.lets
    for dot, call in zip(dots, calls, strict=True):
        if short_rounds or dot.op == "dot_signed":
            body.append(Assign("sums", call.format("sums")))
        else:
            body.append(Assign("sums", f"add_i32(sums, widen_sums({call.format('splat_i32(0)')}))"))
    whole = [
        *[Do("(void)k, (void)n")] * (not any("k, n" in text for text in known.values())),
        Let("vi32", "sums", "splat_i32(0)"),
        Loop("size_t i = 0", f"i < {steps.inside}", f"i += {PIECE}", body, unrolled=min(pieces, 4)),
        Do("return sums"),
    ]
    quarter = Function("INLINE vi32", f"{name}_quarter", [*parameters, "size_t k"], whole)
    own = ", ".join(each.split()[-1].lstrip("*") for each in parameters)
    sums = [f"sums{k}" for k in range(4)]
    lets = [const("vi32", each, f"{quarter.name}({own}, {k})") for k, each in enumerate(sums)]
    for done in range(3):
        sums = [f"widen_sums({each})" for each in sums] if done + 1 == short_rounds else sums
        halve = "halve_sums" if done + 1 < short_rounds else "halve_words"
        sums = [f"{halve}({a}, {b})" for a, b in zip(sums[::2], sums[1::2], strict=False)] or sums
    comment = "Sums the products of bytes in LANES blocks."
    steps.definitions += [
        quarter._replace(
            comment="Leaves four words of sums for block k, for block k + 4, and so on."
        ),
        Function("INLINE vi32", name, parameters, [*lets, Do(f"return {sums[0]}")], comment),
    ]
    state = State("vi32", steps.fields.of(loop.sweep.picks), "splat_i32(0)")
    return Inner(Call(f"{name}({', '.join(arguments)})", handed, "vi32"), state)
