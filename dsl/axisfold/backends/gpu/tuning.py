"""Chooses an op's kernels, and so finishes a schedule for a GPU."""

from dataclasses import replace
from math import ceil
from typing import NamedTuple

from axisfold.language.graph import words
from axisfold.language.limits import MAX_K
from axisfold.language.program import Program
from axisfold.lowering.online import Online, online_form
from axisfold.lowering.reuse import Reused, worth_keeping
from axisfold.lowering.schedule import Schedule, Sweep, make_schedule

# The kinds of kernel, in the planner's order, each with its strategy and the form of its packs.
KINDS = {
    "streamed": ("streamed", "even"),
    "ragged": ("streamed", "ragged"),
    "columns": ("streamed", "even"),
    "strided": ("streamed", "even"),
    "general": ("streamed", "general"),
    "held": ("held", "even"),
    "held_long": ("held", "even"),
    "held_ragged": ("held", "ragged"),
    "held_columns": ("held", "even"),
    "online": ("online", "even"),
    "online_ragged": ("online", "ragged"),
    "pad": ("padding", "general"),
}
SHARED_SLOTS = 256  # states that a threadgroup exchanges at once
_VECTOR_BYTES = 16
_HELD_BYTES = 160  # of registers in each thread of the longest held kernel
_COLUMN_WORDS = 16  # of states in a thread that has several columns
_CHUNK_BYTES = 128  # that a streaming thread has in flight
_MOST_THREADS = 1024
_SHARED_WORDS = 8192  # of threadgroup memory
_FEWEST_THREADS = 32  # that a pipeline allows
_TALLY_WORDS = 3  # that a team merges in each round of af.kth
_LONG_RUN_WORDS = 2  # of scanned and ranked values for each element


class Kernel(NamedTuple):
    kind: str
    along: int  # elements of one line in a pack
    across: int  # lines in a pack
    chunk: int  # packs that a thread has at a time
    is_staged: bool = False
    slots: int = SHARED_SLOTS

    @property
    def name(self) -> str:
        return "padding" if self.kind == "pad" else self.kind

    @property
    def strategy(self) -> str:
        return "staged" if self.is_staged else KINDS[self.kind][0]

    @property
    def form(self) -> str:
        return KINDS[self.kind][1]

    @property
    def max_threads(self) -> int:
        """Along rows only one thread of each SIMD group needs a slot."""
        holds_rows = self.strategy in ("held", "online") and self.along > 1
        return _MOST_THREADS if holds_rows else self.slots

    @property
    def launch_bounds(self) -> list[int]:
        """For CUDA. Told of no block count, ptxas spills a few registers to fit one more block."""
        return [self.max_threads] + [1] * (self.kind in ("columns", "general"))


class Tuned(NamedTuple):
    schedule: Schedule
    kernels: list[Kernel]
    words: int  # of the widest state
    kept: Reused | None  # in registers, by held kernels
    online: Online | None

    @property
    def steps(self) -> list[Sweep]:
        """The sweeps that threadgroups may share, and that then take dispatches of their own."""
        return [each for each in self.schedule.sweeps if each.folds and each.ranks is None]

    @property
    def most_dispatches(self) -> int:
        """A packed call has two parts, and then its padding."""
        steps = len(self.steps)
        for_a_part = 2 * steps + 1 if self.schedule.is_staged else steps + 1
        return 2 * for_a_part + 1 if self.schedule.program.packed else for_a_part


def is_wide(program: Program, sweep: Sweep) -> bool:
    """Whether it has a state for each place in inside."""
    return program.folds_inside and any(fold.varies_inside for fold in sweep.folds)


def _state_words(program: Program, of: Sweep) -> int:
    """A scan that rounds has one more word, which says whether a line is being taken in order."""
    if of.kind == "kth":
        return _TALLY_WORDS
    return words(of.picks) * (program.inside[-1] if is_wide(program, of) else 1) + bool(of.trusted)


def tune(program: Program) -> Tuned:
    schedule = _saving_last_folds(make_schedule(program, passes_are_cheap=False))
    state = max((_state_words(program, each) for each in schedule.sweeps), default=0)
    if program.folds_inside:
        return Tuned(schedule, _inside_kernels(schedule, state), state, None, None)
    pads = [Kernel("pad", 1, 1, 1)] * bool(program.packed and schedule.store)
    if schedule.is_staged:
        parts = [part for each in schedule.sweeps if each.leaves_parts for part in each.picks]
        run = 16 if words(parts) <= _LONG_RUN_WORDS else 8
        staged = [Kernel(kind, run, 1, 1, is_staged=True) for kind in ("held_ragged", "general")]
        return Tuned(schedule, staged + pads, state, None, None)
    reads = [[s for s in schedule.reads(each.roots) if s.is_full] for each in schedule.sweeps]
    element = sum(spec.dtype.size for spec in {spec for each in reads for spec in each})
    widest = max(spec.dtype.size for spec in program.tensors if spec.is_full)
    # A much wider tensor takes several vectors for each of the first one's.
    along = min(_VECTOR_BYTES // program.dtype.size, 4 * _VECTOR_BYTES // widest)
    across = 1 if program.takes else min(along, _power_below(_COLUMN_WORDS // max(state, 1)))
    chunk = min(_power_below(_CHUNK_BYTES // (along * max(element, 1))), 8)
    short = max(chunk // 2, 1)
    kernels = [
        Kernel("streamed", along, 1, short if schedule.store else chunk),
        Kernel("ragged", along, 1, short),
    ]
    kernels += [Kernel("strided", 1, 1, 2 * chunk), Kernel("general", 1, 1, min(chunk, 2))]
    kernels += [Kernel("columns", 1, across, short if schedule.store else chunk)] * (across > 1)
    kept = worth_keeping(schedule)
    usual = [own for own, each in zip(reads, schedule.sweeps, strict=True) if not each.is_rare]
    is_reread = sum(map(len, usual)) > len({spec for each in usual for spec in each})
    online = online_form(schedule) if is_reread else None
    if is_reread:
        held = min(
            _power_below(_HELD_BYTES // max(element, kept.value.dtype.size if kept else 1)), 32
        )
        kinds = ["held_long", "held_ragged"] + ["online", "online_ragged"] * bool(online)
        kernels += [Kernel("held", along, 1, max(held // 2 // along, 1))]
        kernels += [Kernel(kind, along, 1, max(held // along, 1)) for kind in kinds]
        kernels += [Kernel("held_columns", 1, across, min(max(held // across, 1), 8))] * (
            across > 1
        )
    return Tuned(schedule, kernels + pads, state, kept if is_reread else None, online)


def _inside_kernels(schedule: Schedule, state: int) -> list[Kernel]:
    """One thread takes all of an element's inside. A threadgroup has as many as its memory fits."""
    tables = sum(n.attr * words([n]) for n in schedule.tables)
    slots = min(_power_below((_SHARED_WORDS - tables) // max(state, 1)), SHARED_SLOTS)
    if not schedule.is_staged:
        return [Kernel("general", 1, 1, 1, slots=slots)]
    k = max((k if isinstance(k, int) else MAX_K for k in schedule.program.ranks), default=1)
    run = max(ceil(k / min(slots, _FEWEST_THREADS)), 2)  # so that a team holds a top-k
    return [Kernel("general", run, 1, 1, is_staged=True, slots=slots)]


def _power_below(n: int) -> int:
    return 1 << max(n, 1).bit_length() - 1


def _saving_last_folds(schedule: Schedule) -> Schedule:
    """One thread writes the reduced outputs after the last stage, which saves what they need."""
    if not schedule.passes:
        return schedule
    *earlier, last = schedule.passes
    needed = set(schedule.work(value for _, value in last.after.outputs)) - set(last.after.saves)
    saves = (*last.after.saves, *(pick for pick in last.picks if pick in needed))
    return replace(
        schedule, passes=(*earlier, replace(last, after=replace(last.after, saves=saves)))
    )
