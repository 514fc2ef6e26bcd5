"""Chooses an op's kernels, and so finishes a schedule for a GPU."""

from collections.abc import Iterable
from dataclasses import replace
from math import ceil

from axisfold.backends.gpu.kinds import SHARED_SLOTS, Kernel, Spread, Tuned, is_wide
from axisfold.language.graph import Level, Loops, walk, words
from axisfold.language.limits import MAX_K
from axisfold.language.program import Program, TensorSpec
from axisfold.lowering.online import online_form
from axisfold.lowering.reuse import worth_keeping
from axisfold.lowering.schedule import Schedule, Sweep, make_schedule

_VECTOR_BYTES = 16
_HELD_BYTES = 160  # of registers in each thread of the longest held kernel
_HELD_ELEMENTS = 32
_COLUMN_WORDS = 16  # of states in a thread that has several columns
_CHUNK_BYTES = 128  # that a streaming thread has in flight
_SHARED_WORDS = 8192  # of threadgroup memory
_FEWEST_THREADS = 32  # that a pipeline allows
_TALLY_WORDS = 3  # that a team merges in each round of af.kth
_LONG_RUN_WORDS = 2  # of scanned and ranked values for each element
_MOST_LANES = 8  # that share an element's inside, as the narrowest SIMD group has
_BAND_BYTES = 192  # that a thread has in flight, for all the rows of its band
_BAND_WORDS = 8  # of states for all those rows
_ONLINE_BYTES = 256  # of registers, in which a thread holds its share of a block of insides
_ONLINE_BAND = 16  # lines that take their turn on such a block


def _state_words(schedule: Schedule, places: int) -> int:
    """A scan that rounds has one more word, which says whether a line is being taken in order."""

    def of(sweep: Sweep) -> int:
        own = words(sweep.picks) * (places if is_wide(schedule.program, sweep) else 1)
        return _TALLY_WORDS if sweep.kind == "kth" else own + bool(sweep.trusted)

    return max(map(of, schedule.sweeps), default=0)


def _bits_for(program: Program, inputs: Iterable[TensorSpec]) -> int:
    return sum(1 << program.inputs.index(spec) for spec in inputs)


def tune(program: Program) -> Tuned:
    schedule = _saving_last_folds(make_schedule(program, passes_are_cheap=False))
    if program.folds_inside:
        return _tuned_for_inside(schedule)
    state = _state_words(schedule, 1)
    pads = [Kernel("pad", 1, 1, 1)] * bool(program.packed and schedule.store)
    if schedule.is_staged:
        parts = [part for each in schedule.sweeps if each.leaves_parts for part in each.picks]
        run = 16 if words(parts) <= _LONG_RUN_WORDS else 8
        if program.has_windows and not program.ranks:  # a take reads one element at a time
            run = max(_VECTOR_BYTES // program.dtype.size, 4)
        staged = [Kernel(kind, run, 1, 1, is_staged=True) for kind in ("held", "general")]
        return Tuned(schedule, staged + pads, state, None, None)
    reads = [[s for s in schedule.reads(each.roots) if s.is_full] for each in schedule.sweeps]
    element = sum(spec.dtype.size for spec in {spec for each in reads for spec in each})
    widest = max(spec.dtype.size for spec in program.tensors if spec.is_full)
    # A much wider tensor takes several vectors for each of the first one's.
    along = min(_VECTOR_BYTES // program.dtype.size, 4 * _VECTOR_BYTES // widest)
    across = 1 if program.takes else min(along, _power_below(_COLUMN_WORDS // max(state, 1)))
    chunk = min(_power_below(_CHUNK_BYTES // (along * max(element, 1))), 8)
    short = max(chunk // 2, 1) if schedule.store else chunk
    kernels = [Kernel("streamed", along, 1, short)]
    kernels += [Kernel("strided", 1, 1, 2 * chunk), Kernel("general", 1, 1, min(chunk, 2))]
    kernels += [Kernel("columns", 1, across, short)] * (across > 1)
    kernels += _band_kernels(schedule, Kernel("", along, 1, 1), along, state)
    kept = worth_keeping(schedule)
    usual = [own for own, each in zip(reads, schedule.sweeps, strict=True) if not each.is_rare]
    is_reread = sum(map(len, usual)) > len({spec for each in usual for spec in each})
    online = online_form(schedule) if is_reread else None
    if is_reread:
        held = _held_elements(schedule, max(element, kept.value.dtype.size if kept else 1))
        kinds = ["held_long"] + ["online"] * bool(online)
        kernels += [Kernel("held", along, 1, max(held // 2 // along, 1))]
        kernels += [Kernel(kind, along, 1, max(held // along, 1)) for kind in kinds]
        kernels += [Kernel("held_columns", 1, across, min(max(held // across, 1), 8))] * (
            across > 1
        )
    return Tuned(schedule, kernels + pads, state, kept if is_reread else None, online)


def _held_elements(schedule: Schedule, element_bytes: int) -> int:
    """For each thread. Lookups wait for memory, so an op with tables wants more threads."""
    most = _HELD_ELEMENTS // 2 if schedule.tables else _HELD_ELEMENTS
    return min(_power_below(_HELD_BYTES // element_bytes), most)


def _band_kernels(schedule: Schedule, like: Kernel, size: int, state: int) -> list[Kernel]:
    """For a product: one pass over a matrix and a vector, of which `size` values are in a pack.

    The vector is the inputs that lack outside, or else the last full one and its scales, which
    follow it. Lines may share either part.
    """
    if len(schedule.passes) != 1 or schedule.store or schedule.program.takes:
        return []
    program, (only,) = schedule.program, schedule.passes
    reads = schedule.reads(only.roots)
    if only.guard or is_wide(program, only) or len(reads) < 2 or 2 * state > _BAND_WORDS:
        return []
    last = max((at for at, spec in enumerate(reads) if at and spec.is_full), default=-1)
    vector = [spec for spec in reads if Loops.OUTSIDE not in spec.loops] or reads[last:]
    matrix = [spec for spec in reads if spec not in vector]

    def pack_bytes(inputs: list[TensorSpec]) -> int:
        has_pack = {spec: spec.has_inside or not program.folds_inside for spec in inputs}
        return sum(spec.dtype.size * (size if has_pack[spec] else 1) for spec in inputs)

    def kernel(kind: str, band: int, shared: list[TensorSpec], ahead: int) -> Kernel:
        chunk = min(_power_below(_BAND_BYTES // ahead), 2)
        return like._replace(kind=kind, chunk=chunk, band=band, shared=_bits_for(program, shared))

    band = _power_below(_BAND_WORDS // state)
    rows = min(band, 4)
    kernels = [
        kernel("shared_vector", rows, vector, rows * pack_bytes(matrix) + pack_bytes(vector))
    ]
    if Loops.OUTSIDE in vector[0].loops:
        kernels.append(kernel("shared_matrix", band, matrix, pack_bytes(matrix)))
    return kernels if matrix else []


def _spread(schedule: Schedule) -> Spread:
    """Where a scan goes in order, lanes would part ways. So a staged op has only one."""
    size = schedule.program.inside[-1]
    run = size if schedule.is_staged else min(size, 4 if schedule.program.dtype.size >= 4 else 8)
    lanes = min(_power_below(2 * ceil(size / run) - 1), _MOST_LANES)
    return Spread(lanes, run, run * ceil(size / (run * lanes)))


def _tuned_for_inside(schedule: Schedule) -> Tuned:
    """A threadgroup has as many threads as its memory has room for the states of."""
    program, spread = schedule.program, _spread(schedule)
    state = _state_words(schedule, spread.places)
    tables = sum(n.attr * words([n]) for n in schedule.tables)
    slots = min(_power_below((_SHARED_WORDS - tables) // max(state, 1)), SHARED_SLOTS)
    if schedule.is_staged:
        k = max((k if isinstance(k, int) else MAX_K for k in program.ranks), default=1)
        run = max(ceil(k / min(slots, _FEWEST_THREADS)), 2)  # so that a team holds a top-k
        kernel = Kernel("general", run, 1, 1, is_staged=True, slots=slots)
        return Tuned(schedule, [kernel], state, None, None, spread)
    schedule = _holding_line_inputs(schedule)
    reads = schedule.reads(root for each in schedule.sweeps for root in each.roots)
    full = [spec for spec in reads if spec.is_full]
    element = max(spread.places * sum(spec.dtype.size for spec in full), 1)
    chunk = min(_power_below(_CHUNK_BYTES // 2 // element), 2)
    general = Kernel("general", 1, 1, chunk, slots=slots)
    kernels = [general, *_band_kernels(schedule, general, spread.places, state)]
    if online := online_form(schedule):
        chunk, shared = min(_power_below(_ONLINE_BYTES // element), 4), _bits_for(program, full)
        kernels.append(
            general._replace(kind="online", chunk=chunk, band=_ONLINE_BAND, shared=shared)
        )
    return Tuned(schedule, kernels, state, None, online, spread)


def _holding_line_inputs(schedule: Schedule) -> Schedule:
    """Each lane loads its places of an input that has no axis, such as a query, once."""
    roots = [root for each in schedule.sweeps for root in each.roots]
    roots += [*schedule.line_values, *(value for _, value in schedule.stages[-1].outputs)]
    inputs = (n for n in walk(roots) if n.op == "input" and n.level == Level.LINE)
    saves = dict.fromkeys([*(n for n in inputs if n.varies_inside), *schedule.start.saves])
    return replace(schedule, start=replace(schedule.start, saves=tuple(saves)))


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
