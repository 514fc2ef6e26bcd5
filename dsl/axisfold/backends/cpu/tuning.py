"""Trades arithmetic against memory and registers, and so finishes a schedule for a CPU."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import NamedTuple

from axisfold.backends.cpu.staging import (
    Buffer,
    constant_inside,
    kept_total,
    shared_by_lines,
    staged_buffers,
    worth_a_memo,
)
from axisfold.language.dtypes import BOOL, F32, F64, I64
from axisfold.language.graph import Level, Loops, Node, node, walk, with_args, words
from axisfold.language.limits import MAX_WINDOW, table_room
from axisfold.language.program import Program, TensorSpec
from axisfold.language.promotion import convert
from axisfold.lowering import rules
from axisfold.lowering.dots import as_dots, is_dot
from axisfold.lowering.masks import beyond_a_bound
from axisfold.lowering.nodes import make
from axisfold.lowering.reuse import cost, worth_keeping
from axisfold.lowering.schedule import Schedule, Sweep, make_schedule
from axisfold.lowering.shortcuts import idle_test
from axisfold.lowering.takes import for_vectors

_LIGHT = 10  # a sweep that costs less waits mostly for memory
_WORTH_TABULATING = 16
_LOOKUP_COST = 11
_INLINE_LIMIT = 400  # copies of more would cost more compile time than they save run time
ADDS_IN_A_RUN = 16  # for each lane of each accumulator
_RUNS_IN_A_CHUNK = 8
LONG_ROW_VECTORS = 512  # such a row's quarters are far enough apart to be four streams
_EXACT_CHUNK_VECTORS = 2048
_DEFAULT_UNROLL = 4
_ACCUMULATOR_WORDS = 64
_LONGEST_STEP = 96
_REGISTERS = 14  # what AVX2 has left for accumulators
_BLOCK_CHUNK_BYTES = 16 * 1024  # for each lane, so that lines which share blocks find them in cache
_WINDOW_WORDS = 2  # of a state; a wider window is two scans
_WINDOW_CHUNK_WORDS = 2048
KEPT_TOTALS = MAX_WINDOW // 32 + 2  # of a window's blocks of columns
_MOST_LANES = 16
_MOST_ROWS = 128
_LOCAL_BYTES = 16 * 1024  # for a tile's states and line values, on the kernel's stack
_CROWDED_LOCAL_BYTES = 8 * 1024  # beside tables, or a top-k's own arrays


class Kept(NamedTuple):
    """A value that a pass writes down, so that the store need not compute it again."""

    value: Node
    keeper: Sweep
    holder: TensorSpec | None  # the output that holds it meanwhile, or None for scratch memory


class TunedSweep(NamedTuple):
    """How one sweep is run."""

    sweep: Sweep
    steps: int  # vectors in one iteration of its loop
    accumulators: int
    is_inlined: bool
    inlines_merge: bool
    keeps: Node | None = None
    given: Node | None = None
    prefetched: Sequence[TensorSpec] = ()  # inputs
    prefetches_written: Sequence[TensorSpec | None] = ()  # outputs, and None for the kept value
    warmed: Sequence[TensorSpec] = ()  # outputs that a long last pass of rows fetches for the store
    prefetches_rows: bool = False
    bound: Node | None = None  # past this index, rows run `masked`, which gives the same bits
    masked: "TunedSweep | None" = None
    group_rows: int = 0  # it is light and alone, so it takes this many distant rows at once
    idle: Node | None = None  # if this holds, a step changes nothing
    # In an op that folds over inside.
    runs_inside: bool = False  # its vectors do, and each position of the axis is a row
    handed: tuple[Node, ...] = ()  # values that an earlier loop has left for it
    hands_on: tuple[Node, ...] = ()  # those that it leaves for a later one
    before: "TunedSweep | None" = None  # computes what it is handed, apart from the memos

    @property
    def run_steps(self) -> int:
        """Iterations that a rounding fold takes before its accumulators are merged away."""
        return max(ADDS_IN_A_RUN * self.accumulators // self.steps, 1)

    @property
    def chunk_vectors(self) -> int:
        """The most that a sweep which rounds can take at once."""
        if self.sweep.kind == "scan":
            return ADDS_IN_A_RUN**2
        if self.group_rows:
            is_one_tensor = sum(n.op == "input" for n in walk(self.sweep.roots)) == 1
            return LONG_ROW_VECTORS * (2 if is_one_tensor else 1)
        return _RUNS_IN_A_CHUNK * self.run_steps * self.steps


class Tuned(NamedTuple):
    schedule: Schedule
    loops: list[TunedSweep]  # one for each sweep
    kept: Kept | None
    recomputing_store: TunedSweep | None  # for lines too long for the kept value's buffer
    buffers: dict[Node, Buffer]
    cost: int  # of all sweeps over one vector, counting their loads and stores
    chunk_vectors: int
    tabulates_from: int  # rows so long are stored from 256 results, as one input byte decides each
    windows: Sequence[TunedSweep] = ()
    # In an op that folds over inside.
    inners: Mapping[Node, TunedSweep] = {}
    memos: Mapping[Node, TunedSweep] = {}
    across_lines: Mapping[Sweep, TunedSweep] = {}  # each pass, where each lane is a line
    has_blocks: bool = False  # some loop runs along inside, so a tile is one line

    @property
    def _program(self) -> Program:
        return self.schedule.program

    @property
    def has_columns(self) -> bool:
        if self._program.folds_inside:
            return bool(self.across_lines)
        if self.windows and self.schedule.scans:  # which may visit the chunks in any order
            return False
        return not self._program.ranks and self._program.inside != (1,)

    @property
    def takes_dense_rows(self) -> bool:
        """Whether dense tensors are always rows, which it can sweep with no buffer."""
        program = self._program
        by_line = all(spec.loops & (Loops.OUTSIDE | Loops.AXIS) for spec in program.inputs)
        has_default = any(spec.default is not None for spec in program.inputs)  # one is broadcast
        needs_buffer = self.buffers or program.positions or has_default or program.takes
        return program.inside == (1,) and by_line and not (needs_buffer or program.folds_inside)

    @property
    def can_spread(self) -> bool:
        """Whether a line may lie in several lanes."""
        by_position = any(spec.has_axis and not spec.is_full for spec in self._program.inputs)
        return not (by_position or self._program.is_ordered or self.tabulates_from)

    @property
    def can_repeat(self) -> bool:
        """Whether a further tensor may be one value along each row."""
        program = self._program
        if self.tabulates_from or self.groups_rows or program.ranks or program.folds_inside:
            return False
        return any(spec.has_axis for spec in program.inputs[1:])

    @property
    def has_large_tables(self) -> bool:
        size = sum(table.attr * table.dtype.size for table in self.schedule.tables)
        blocks = [n for n in self.schedule.line_values if n.varies_inside and self.has_blocks]
        size += 4 * words(blocks) * max(self._program.inside, default=1)
        return size > table_room(bool(self._program.ranks)) // 2 or self.has_local_buffers

    @property
    def has_local_buffers(self) -> bool:
        return bool(self.windows) or any(each.kind == "kth" for each in self.schedule.passes)

    @property
    def window_chunk(self) -> int:
        """In elements. Each window holds a chunk and its halo on the stack."""
        return _WINDOW_CHUNK_WORDS // max(words(each.sweep.picks) for each in self.windows)

    @property
    def groups_rows(self) -> bool:
        return any(each.group_rows for each in self.loops)

    @property
    def takes_bands(self) -> bool:
        """Whether several vectors may meet one matrix."""
        first, *others = self._program.inputs
        if len(self.loops) > 1 or not self.groups_rows or self.state_words() > 1:
            return False
        reads = self.schedule.reads(self.loops[0].sweep.roots)
        return first in reads and any(s in reads and Loops.OUTSIDE in s.loops for s in others)

    @property
    def runs_inside(self) -> bool:
        return any(each.runs_inside for each in self.loops)

    def state_words(self, runs_inside: bool = False) -> int:
        """Of the largest state, with the padding that 64-bit fields may need."""
        folds = (each for each in self.loops if each.sweep.kind in ("fold", "kth"))
        states = [each.sweep.picks for each in folds if each.runs_inside == runs_inside]
        pads = [
            any(pick.dtype.size == 8 for pick in picks) and words(picks) % 2 for picks in states
        ]
        return max((words(picks) + pad for picks, pad in zip(states, pads, strict=True)), default=0)

    @property
    def _local_words(self) -> int:
        is_crowded = self.schedule.tables or self._program.ranks or self.has_local_buffers
        return (_CROWDED_LOCAL_BYTES if is_crowded else _LOCAL_BYTES) // 4

    @property
    def most_rows(self) -> int:
        """Each row has a whole vector for its state, and a lane for its line's values."""
        line = words(self.schedule.line_values)
        room = self._local_words - _MOST_LANES * line
        fitting = max(room // max(_MOST_LANES * self.state_words() + line, 1), 1)
        whole_vectors = fitting - fitting % _MOST_LANES
        return 1 if self.has_blocks else min(whole_vectors or fitting, _MOST_ROWS)

    @property
    def most_columns(self) -> int:
        fitting = self._local_words // max(self.state_words() + words(self.schedule.line_values), 1)
        return max(fitting - fitting % 64 or fitting - fitting % _MOST_LANES, _MOST_LANES)


def tune(program: Program) -> Tuned:
    own_rules = rules.extreme_with_literal, rules.sticky_nan, _divide_through_f64, for_vectors
    dots = partial(as_dots, program.inside)
    schedule = make_schedule(program, *own_rules, dots, window_words=_WINDOW_WORDS)
    if program.folds_inside:
        return _tuned_for_blocks(schedule)
    tabulates_from = _tabulates_from(schedule)
    kept = None if tabulates_from else _kept_value(schedule)
    loops = [_with_masked(schedule, _loop(schedule, sweep, kept)) for sweep in schedule.sweeps]
    windows = [_plain(schedule, window, ()) for window in schedule.windows]
    costs = (
        cost(schedule.work(each.sweep.roots, each.given))
        + 1
        + len(each.sweep.stores)
        + _own_cost(each.sweep)
        for each in loops + windows
        if each.sweep.ranks is None and not each.sweep.is_rare
    )
    rounding = (each for each in loops if each.sweep.rounds and not each.sweep.is_rare)
    chunk = min((each.chunk_vectors for each in rounding), default=_EXACT_CHUNK_VECTORS)
    buffers, recomputing = staged_buffers(schedule), None
    for result in (result for each in schedule.windows for result in each.picks):
        buffers[kept_total(result)] = Buffer(result.dtype, None, length=KEPT_TOTALS)
    if kept and not kept.holder and schedule.store:
        buffers[kept.value] = Buffer(kept.value.dtype, None)
        recomputing = _with_masked(schedule, _loop(schedule, schedule.store, None))
    total = max(sum(costs), 1)
    return Tuned(schedule, loops, kept, recomputing, buffers, total, chunk, tabulates_from, windows)


def _tuned_for_blocks(schedule: Schedule) -> Tuned:
    """Each lane of a vector is a block, except in the sweeps whose results vary along inside."""
    program, memos = schedule.program, worth_a_memo(schedule)
    inside = max(program.inside)

    def by_block(sweep: Sweep, handed: Sequence[Node], hands_on: Sequence[Node] = ()) -> TunedSweep:
        roots = [*sweep.roots, *hands_on]
        read = {*roots, *(arg for n in schedule.work(roots, *handed) for arg in n.args)}
        return _plain(schedule, sweep, [n for n in handed if n in read], hands_on)

    def along_inside(sweep: Sweep) -> TunedSweep:
        stores = [(spec, value) for spec, value in sweep.stores if spec.has_inside]
        own = replace(sweep, stores=tuple(stores))
        handed = constant_inside(schedule, own.roots, Level.ELEMENT)
        others = Sweep(sweep.number, stores=tuple(s for s in sweep.stores if s not in stores))
        fresh = [n for n in handed if n not in memos and n.op != "part"]
        width = min(max(inside // _MOST_LANES, 1), _DEFAULT_UNROLL if words(own.picks) < 3 else 1)
        return _plain(schedule, own, handed)._replace(
            accumulators=width,
            runs_inside=True,
            before=by_block(others, memos, fresh) if fresh or others.stores else None,
        )

    def across_lines(sweep: Sweep) -> TunedSweep:
        shared = shared_by_lines(schedule, sweep)
        before = by_block(Sweep(sweep.number), (), shared) if shared else None
        return by_block(sweep, shared)._replace(before=before)

    loops = [along_inside(s) if s.varies_inside else by_block(s, memos) for s in schedule.sweeps]
    buffers = staged_buffers(schedule) | {n: Buffer(n.dtype, None, is_memo=True) for n in memos}
    for each in (each for each in loops if each.before):
        buffers |= {n: Buffer(n.dtype, None) for n in each.handed if n not in buffers}
    runs_inside = any(each.runs_inside for each in loops)
    has_blocks = runs_inside or any(spec.has_inside for spec in program.outputs)
    has_blocks |= any(n.varies_inside for n in schedule.line_values)
    usual = [each for each in schedule.sweeps if not each.is_rare]
    is_one_fold = [each.kind for each in usual] == ["fold"] and not (buffers or has_blocks)
    work = schedule.work(root for each in usual for root in each.roots)
    in_bytes = any(n.op == "inner" and is_dot(n) for n in work)
    within = [n for n in work if n.varies_inside]
    block_bytes = inside * program.dtype.size
    return Tuned(
        schedule,
        loops,
        None,
        None,
        buffers,
        cost=cost(work) + inside * (cost(within) + 1) // (4 if in_bytes else 1) + 1,
        chunk_vectors=min(max(_BLOCK_CHUNK_BYTES // block_bytes, 16), 128),
        tabulates_from=0,
        inners={
            n: _plain(schedule, each, constant_inside(schedule, each.roots, Level.LINE))._replace(
                runs_inside=True
            )
            for n, each in schedule.inners.items()
        },
        memos={n: by_block(Sweep(at + 1), memos[:at], [n]) for at, n in enumerate(memos)},
        across_lines={each: across_lines(each) for each in schedule.sweeps if is_one_fold},
        has_blocks=has_blocks,
    )


def _plain(
    schedule: Schedule, sweep: Sweep, handed: Sequence[Node], hands_on: Sequence[Node] = ()
) -> TunedSweep:
    """One vector at a time, as each has the work of many."""
    work = schedule.work([*sweep.roots, *hands_on], *handed)
    return TunedSweep(
        sweep,
        steps=1,
        accumulators=1,
        is_inlined=cost(work) <= _INLINE_LIMIT,
        inlines_merge=_merging_cost(sweep) <= _INLINE_LIMIT,
        handed=tuple(handed),
        hands_on=tuple(hands_on),
    )


def _merging_cost(sweep: Sweep) -> int:
    return cost(walk(sweep.merge, stop=lambda n: n.level < Level.STATE))


def _own_cost(sweep: Sweep) -> int:
    """Of a scan's or a window's merges, or a selection's comparisons."""
    merging = _merging_cost(sweep)
    running = 6 * merging + 4 * words(sweep.picks)
    return {"scan": running, "window": running, "top_k": 2, "kth": 40}.get(sweep.kind, 0)


def _divide_through_f64(old: Node, args: list[Node]) -> Node:
    """A reciprocal that is found once a line gives a quotient that one step corrects."""
    if old.op == "floordiv" and old.dtype is I64 and args[1].level < old.level == Level.ELEMENT:
        return node("floordiv_by", I64, *args, make("div", 1, convert(args[1], F64)))
    return with_args(old, args)


def _watching_in_pairs(sweep: Sweep) -> Sweep:
    """A flag that only gathers `v == v` can take two vectors of a line in one comparison."""
    for at, step in enumerate(sweep.step if sweep.kind == "fold" else ()):
        (flag, test), merge = step.args if step.op == "and" else (step, step), sweep.merge[at]
        is_flag = flag.attr == ("a", at) and merge.op == "and" and flag in merge.args
        if (
            is_flag
            and test.op == "eq"
            and test.args[0] is test.args[1]
            and test.args[0].dtype is F32
        ):
            others = walk([*sweep.step[:at], *sweep.step[at + 1 :], test])
            if flag not in others and all(n.op == "state" and n.attr[1] == at for n in merge.args):
                paired = node("without_nan", BOOL, flag, test.args[0])
                return replace(sweep, step=(*sweep.step[:at], paired, *sweep.step[at + 1 :]))
    return sweep


def _with_masked(schedule: Schedule, tuned: TunedSweep) -> TunedSweep:
    sweep = tuned.sweep
    if sweep.kind not in ("fold", "store"):
        return tuned
    beyond = beyond_a_bound(schedule, [*sweep.roots, *filter(None, [tuned.keeps])], tuned.given)
    if not beyond:
        return tuned
    roots = iter(beyond.roots)
    step = tuple(next(roots) for _ in sweep.step)
    stores = tuple((spec, next(roots)) for spec, _ in sweep.stores)
    masked = tuned._replace(
        sweep=replace(sweep, step=step, stores=stores),
        keeps=next(roots, None),
        prefetched=[],
        warmed=[],
    )
    return tuned._replace(bound=beyond.bound, masked=masked)


def _loop(schedule: Schedule, sweep: Sweep, kept: Kept | None) -> TunedSweep:
    keeps = kept.value if kept and sweep is kept.keeper else None
    given = kept.value if kept and sweep.stores else None
    work = cost(schedule.work(sweep.roots, given))
    steps = schedule.program.unroll or _steps_that_fit(sweep, work)
    # The store has its outputs to wait for, so an input is left to the last pass that reads it.
    usual = [each for each in schedule.sweeps if each is sweep or not each.is_rare]
    order = [*(each for each in usual[::-1] if each.folds), *schedule.ranked_stores, schedule.store]
    taken = schedule.reads(
        root for each in order[: order.index(sweep)] if each for root in each.roots
    )
    holder = kept.holder if kept else None
    warms = work >= _LIGHT and sweep is order[0] and bool(sweep.folds) and not schedule.is_staged
    is_light = sweep.kind == "fold" and len(usual) == 1 and steps >= 4 and work < _LIGHT
    paired = _watching_in_pairs(sweep)
    return TunedSweep(
        paired,
        steps,
        accumulators=min(steps, max(_ACCUMULATOR_WORDS // max(words(sweep.picks), 1), 1)),
        keeps=keeps,
        given=given,
        prefetched=[s for s in schedule.reads(sweep.roots) if s.is_full and s not in taken],
        # An output is fetched by the sweep that first writes to it.
        prefetches_written=[None]
        if keeps and holder
        else [s for s, _ in sweep.stores if s != holder and s.is_full],
        warmed=[s for s, _ in schedule.store.stores if s != holder]
        if warms and schedule.store
        else [],
        # One light pass along a row is what a processor's own prefetcher does best, left alone.
        prefetches_rows=len(usual) > 1 or bool(sweep.stores) or work >= _LIGHT,
        idle=idle_test(sweep.step)
        if is_light and len(sweep.picks) > 1 and not sweep.rounds
        else None,
        group_rows=_rows_at_once(schedule, paired) if is_light else 0,
        is_inlined=work <= _INLINE_LIMIT,
        inlines_merge=_merging_cost(sweep) <= _INLINE_LIMIT,
    )


def _steps_that_fit(sweep: Sweep, work: int) -> int:
    steps = _DEFAULT_UNROLL // 2 if sweep.is_rare else _DEFAULT_UNROLL
    while steps > 1 and (steps * words(sweep.picks) > _REGISTERS or steps * work > _LONGEST_STEP):
        steps //= 2
    return steps


def _rows_at_once(schedule: Schedule, sweep: Sweep) -> int:
    """As many as have registers for two accumulators, if nothing but tensors tells them apart."""
    work = schedule.work(sweep.roots)
    if sweep.guard or schedule.program.unroll or not schedule.reads(sweep.roots):
        return 0
    if any(n.op in ("index", "part", "whole") or n.level == Level.LINE for n in work):
        return 0
    shared_flags = sum(n.op == "without_nan" for n in work)
    return 4 if 4 * (2 * words(sweep.picks) - shared_flags) <= _REGISTERS else 2


def _tabulates_from(schedule: Schedule) -> int:
    """The length of a row at which a table pays for itself, or 0 if it never does."""
    if not schedule.store or len(schedule.store.stores) != 1 or schedule.is_staged:
        return 0
    nodes, reads = schedule.work(schedule.store.roots), schedule.reads(schedule.store.roots)
    is_simple = len(reads) == 1 and reads[0].dtype.size == 1 and not schedule.program.takes
    is_simple = is_simple and all(n.op != "index" for n in nodes)
    if not is_simple or cost(nodes) < _WORTH_TABULATING:
        return 0
    return 256 * cost(nodes) // (cost(nodes) - _LOOKUP_COST)


def _kept_value(schedule: Schedule) -> Kept | None:
    reused = worth_keeping(schedule)
    if not reused or not schedule.store:
        return None
    value, later = reused.value, schedule.passes[schedule.passes.index(reused.keeper) + 1 :]
    # An output may be an input, so it can hold the value only once no input of its dtype is read.
    reads = schedule.reads(schedule.store.roots, value)
    reads += schedule.reads(root for each in later for root in each.roots)
    holders = [spec for spec, _ in schedule.store.stores if spec.dtype is value.dtype]
    is_free = holders and all(spec.dtype is not value.dtype for spec in reads)
    return Kept(*reused, holders[0] if is_free else None)
