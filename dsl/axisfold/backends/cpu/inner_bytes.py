"""A sum over inside of products of bytes, as a function of one vector of blocks.

A vector of bytes has a piece of each of several blocks, so four of them cover all LANES blocks.
"""

from collections.abc import Sequence
from typing import NamedTuple

from axisfold.backends.cpu.definitions import Constant
from axisfold.backends.cpu.inner import signature
from axisfold.backends.cpu.steps import Inner, State, Steps
from axisfold.backends.cpu.tuning import TunedSweep
from axisfold.backends.cpu.views import View
from axisfold.language.graph import Node, walk
from axisfold.loops.statements import Assign, Do, Function, Let, Loop, Statement, const
from axisfold.lowering.byte_lanes import PIECE, ByteLanes
from axisfold.lowering.dots import dots_of
from axisfold.printing.dialect import Dialect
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


class _Operands(NamedTuple):
    views: list[View]  # of blocks, and then of the values that are `handed`
    handed: list[Node]
    loads: list[Statement]
    known: dict[Node, str]


def in_bytes(steps: Steps, loop: TunedSweep) -> Inner:
    name, dots = f"{steps.stem}_inner{loop.sweep.number}", dots_of(loop.sweep.folds[0])
    lanes, pieces = ByteLanes(steps.inside), steps.inside // PIECE
    factors = [lanes.low_byte(factor) for dot in dots for factor in dot.args]
    operands = _operands(steps, name, factors)
    code = print_code(factors, operands.known, _BYTES)

    # Sums stay in 16 bits while they fit: through a block's pieces, and two rounds of merging.
    most = pieces * sum(_most_of_a_pair(dot, lanes) for dot in dots)
    short_steps = sum(most << rounds <= _SHORT_SUM for rounds in range(3))
    piece, texts = [*operands.loads, *code.lets], iter(code.results)
    for dot in dots:
        own = ", ".join(next(texts) for _ in dot.args)
        widened = f"add_i32(sums, widen_sums({dot.op}(splat_i32(0), {own})))"
        piece.append(Assign("sums", f"{dot.op}(sums, {own})" if short_steps else widened))
    if pieces > 1:
        each = Loop("size_t i = 0", f"i < {steps.inside}", f"i += {PIECE}", piece, min(pieces, 4))
        piece = [each]
    body = [Let("vi32", "sums", "splat_i32(0)"), *piece, Do("return sums")]
    if not any(view.has_blocks for view in operands.views):
        body.insert(0, Do("(void)k, (void)n"))

    parameters, arguments = signature(operands.views)
    comment = "Leaves four words of sums for block k, for block k + 4, and so on."
    quarter = Function("INLINE vi32", f"{name}_quarter", [*parameters, "size_t k"], body, comment)
    passed = ", ".join(arguments).format(*(v.name for v in operands.views if not v.has_blocks))
    whole = [const("vi32", f"sums{k}", f"{quarter.name}({passed}, {k})") for k in range(4)]
    merged = Do(f"return {_merged([each.name for each in whole], short_steps)}")
    comment = "Sums the products of bytes in LANES blocks."
    steps.definitions += [
        quarter,
        Function("INLINE vi32", name, parameters, [*whole, merged], comment),
    ]
    state = State("vi32", steps.fields.of(loop.sweep.picks), "splat_i32(0)")
    return Inner(Call(f"{name}({', '.join(arguments)})", operands.handed, "vi32"), state)


def _operands(steps: Steps, name: str, factors: Sequence[Node]) -> _Operands:
    def within(n: Node) -> Sequence[Node]:
        return () if n.op == "loaded" else n.args[n.op == "byte_of" :]

    nodes, at = walk(factors, edges=within), " + i" * (steps.inside > PIECE)
    handed = [*dict.fromkeys(n.args[0] for n in nodes if n.op == "byte_of")]
    found = _Operands([], handed, [], {n: steps.fields.staged(n) for n in handed})
    for n in (n for n in nodes if n.op == "loaded"):
        found.views.append(view := steps.views.input(n.args[0].attr))
        found.known[n], load = (
            view.local("piece"),
            f"load_pieces({view.name}{at}, {view.gap}, k, n)",
        )
        found.loads.append(const("vbytes", found.known[n], load))
    found.views.extend(View(found.known[n], -1, n.dtype, n.loops, False) for n in handed)
    for number, n in enumerate((n for n in nodes if n.op in ("literals", "entries")), 1):
        table, entries = f"{name}_{n.op}{number}", [*n.attr, *[0] * (-len(n.attr) % PIECE)]
        steps.definitions.append(Constant("uint8_t", table, list(map(str, entries))))
        found.known[n] = f"load_pieces({table}{at * (n.op == 'literals')}, 0, k, n)"
    return found


def _most_of_a_pair(dot: Node, lanes: ByteLanes) -> int:
    """Two neighbouring products share a lane of 16 bits."""
    a, *others = (lanes.range_of(factor).size for factor in dot.args)
    return 2 * a * (others[0] + (dot.op == "dot_signed") if others else 1)


def _merged(sums: list[str], short_steps: int) -> str:
    for step in (1, 2, 3):
        if step == short_steps:
            sums = [f"widen_sums({each})" for each in sums]
        halve = "halve_sums" if step < short_steps else "halve_words"
        sums = [f"{halve}({a}, {b})" for a, b in zip(sums[::2], sums[1::2], strict=False)] or sums
    return sums[0]
