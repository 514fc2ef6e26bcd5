"""Trades arithmetic against memory and registers, and so finishes a schedule for a CPU."""

from typing import NamedTuple

from axisfold.language.dtypes import F64, I64
from axisfold.language.graph import Level, Node, node, walk, with_args
from axisfold.language.program import Program, TensorSpec
from axisfold.language.promotion import convert
from axisfold.lowering import rules
from axisfold.lowering.nodes import make
from axisfold.lowering.reuse import cost, worth_keeping
from axisfold.lowering.schedule import Schedule, Sweep, schedule, words

_LIGHT = 10  # a sweep that costs less waits mostly for memory
_WORTH_TABULATING = 16
_INLINE_LIMIT = 400  # copies of more would cost more compile time than they save run time
_ADDS_IN_A_BLOCK = 16  # for each lane of each accumulator
_BLOCKS_IN_A_CHUNK = 8
_EXACT_CHUNK_VECTORS = 2048
_DEFAULT_UNROLL = 4
_ACCUMULATOR_WORDS = 64
_REGISTERS = 14  # what AVX2 has left for accumulators


class Kept(NamedTuple):
    """A value that the last pass writes down, so that the store need not compute it again."""

    value: Node
    holder: TensorSpec | None  # the output that holds it meanwhile, or None for scratch memory


class Loop(NamedTuple):
    """How one sweep is run."""

    sweep: Sweep
    steps: int  # vectors handled by one turn
    accumulators: int
    keeps: Node | None
    given: Node | None
    prefetched: list[TensorSpec]  # inputs
    prefetches_written: list[TensorSpec | None]  # outputs, and None for the kept value
    prefetches_rows: bool
    is_inlined: bool
    inlines_merge: bool

    @property
    def block_steps(self) -> int:
        """Turns that a rounding fold takes before its accumulators are merged away."""
        return max(_ADDS_IN_A_BLOCK * self.accumulators // self.steps, 1)


class Tuned(NamedTuple):
    schedule: Schedule
    loops: list[Loop]  # one for each sweep
    kept: Kept | None
    cost: int  # of all sweeps over one vector, counting their loads and stores
    chunk_vectors: int
    weaves: bool  # a vector may mix lines and positions
    tabulates: bool  # one input byte decides the stored element, so 256 results serve a row


def tune(program: Program) -> Tuned:
    plan = schedule(program, rules.extreme_with_literal, rules.sticky_nan, _divide_through_f64)
    tabulates = _tabulates(plan)
    kept = None if tabulates else _kept_value(plan)
    loops = [_loop(plan, sweep, kept) for sweep in plan.sweeps]
    costs = (
        cost(plan.work(each.sweep.roots, each.given)) + 1 + len(each.sweep.stores) for each in loops
    )
    blocks = (each.block_steps * each.steps for each in loops if each.sweep.rounds)
    chunk = min((_BLOCKS_IN_A_CHUNK * block for block in blocks), default=_EXACT_CHUNK_VECTORS)
    by_position = program.uses_index or any(s.has_axis and not s.is_full for s in program.inputs)
    return Tuned(
        plan, loops, kept, max(sum(costs), 1), chunk, not (by_position or tabulates), tabulates
    )


def _divide_through_f64(old: Node, args: list[Node]) -> Node:
    """A reciprocal that is found once a line gives a quotient that one step corrects."""
    if old.op == "floordiv" and old.dtype is I64 and args[1].level < old.level == Level.ELEMENT:
        return node("floordiv_by", I64, *args, make("div", 1, convert(args[1], F64)))
    return with_args(old, args)


def _loop(plan: Schedule, sweep: Sweep, kept: Kept | None) -> Loop:
    keeps = kept.value if kept and sweep is plan.passes[-1] else None
    given = kept.value if kept and sweep.stores else None
    work, state = cost(plan.work(sweep.roots, given)), words(sweep.picks)
    steps = plan.program.unroll or _DEFAULT_UNROLL
    while (
        not plan.program.unroll and steps > 1 and (steps * state > _REGISTERS or steps * work > 96)
    ):
        steps //= 2
    # The store has its outputs to wait for, so an input is left to the last pass that reads it.
    order = [*plan.passes[::-1], plan.store]
    taken = plan.reads(root for each in order[: order.index(sweep)] if each for root in each.roots)
    holder = kept.holder if kept else None
    merging = walk(sweep.merge, stop=lambda n: n.level < Level.STATE)
    return Loop(
        sweep,
        steps,
        accumulators=min(steps, max(_ACCUMULATOR_WORDS // max(state, 1), 1)),
        keeps=keeps,
        given=given,
        prefetched=[s for s in plan.reads(sweep.roots) if s.is_full and s not in taken],
        # An output is fetched by the sweep that first writes to it.
        prefetches_written=[None]
        if keeps and holder
        else [s for s, _ in sweep.stores if s != holder],
        # One light pass along a row is what a processor's own prefetcher does best, left alone.
        prefetches_rows=len(plan.sweeps) > 1 or bool(sweep.stores) or work >= _LIGHT,
        is_inlined=work <= _INLINE_LIMIT,
        inlines_merge=cost(merging) <= _INLINE_LIMIT,
    )


def _tabulates(plan: Schedule) -> bool:
    if not plan.store or len(plan.store.stores) != 1:
        return False
    nodes, reads = plan.work(plan.store.roots), plan.reads(plan.store.roots)
    is_simple = len(reads) == 1 and reads[0].dtype.size == 1 and all(n.op != "index" for n in nodes)
    return is_simple and cost(nodes) >= _WORTH_TABULATING


def _kept_value(plan: Schedule) -> Kept | None:
    value = worth_keeping(plan)
    if not value or not plan.store:
        return None
    # An output may be an input, so it can hold the value only once no input of its dtype is read.
    still_read = {spec.dtype for spec in plan.reads(plan.store.roots, value)}
    holders = [spec for spec, _ in plan.store.stores if spec.dtype is value.dtype]
    return Kept(value, holders[0] if holders and value.dtype not in still_read else None)
