"""Choices that trade arithmetic against memory and registers on a CPU."""

from collections.abc import Iterable
from typing import NamedTuple

from axisfold.language.dtypes import BOOL
from axisfold.language.graph import Level, Node
from axisfold.language.primitives import primitive
from axisfold.language.program import TensorSpec
from axisfold.lowering.passes import Pass, Schedule, words

_WORTH_KEEPING = 10
_LIGHT = 10  # a sweep that costs less waits mostly for memory
_WORTH_TABULATING = 16
_INLINE_LIMIT = 400
_DEFAULT_UNROLL = 4
_ACCUMULATOR_WORDS = 64
_REGISTERS = 14  # what AVX2 has left for accumulators


def cost(nodes: Iterable[Node]) -> int:
    """Of the work for each element, among the nodes of a sweep."""
    work = (n for n in nodes if n.level > Level.LINE and n.args)
    return sum(primitive(n.op).cost * words([n]) for n in work)


def is_huge(nodes: Iterable[Node]) -> bool:
    """Whether copies of this code would cost more compile time than they save run time."""
    return sum(primitive(n.op).cost for n in nodes if n.args) > _INLINE_LIMIT


class Unrolling(NamedTuple):
    steps: int  # vectors handled by one turn of the loop
    accumulators: int


def unrolling(schedule: Schedule, sweep: Iterable[Node], state_words: int) -> Unrolling:
    steps = schedule.program.unroll
    if steps is None:
        steps, work = _DEFAULT_UNROLL, cost(sweep)
        while steps > 1 and (steps * state_words > _REGISTERS or steps * work > 96):
            steps //= 2
    accumulators = min(steps, max(_ACCUMULATOR_WORDS // max(state_words, 1), 1))
    return Unrolling(steps, accumulators)


def tabulated_input(schedule: Schedule) -> TensorSpec | None:
    """A byte tensor that alone decides the stored element: 256 results then serve a whole row."""
    nodes, reads = schedule.sweep(schedule.stored), schedule.reads(schedule.stored)
    is_simple = len(schedule.stores) == len(reads) == 1 and all(n.op != "index" for n in nodes)
    if is_simple and reads[0].dtype.size == 1 and cost(nodes) >= _WORTH_TABULATING:
        return reads[0]
    return None


def can_weave(schedule: Schedule) -> bool:
    """Whether a vector may mix lines and positions: no sweep asks which position it is at."""
    program = schedule.program
    by_position = program.uses_index or any(s.has_axis and not s.is_full for s in program.inputs)
    return not by_position and not tabulated_input(schedule)


class Kept(NamedTuple):
    """A value that a pass writes down, so that the store need not compute it again."""

    value: Node
    producer: Pass
    host: TensorSpec | None  # the output that holds it meanwhile, or None for scratch memory


def kept_value(schedule: Schedule) -> Kept | None:
    if not schedule.passes or tabulated_input(schedule):
        return None
    producer = schedule.passes[-1]
    computed = {n for n in schedule.sweep(producer.step) if n.level == Level.ELEMENT}
    store = schedule.sweep(schedule.stored)
    handed_over = {arg for n in store if n not in computed for arg in n.args} | {*schedule.stored}
    candidates = [n for n in store if n in computed and n in handed_over and n.dtype is not BOOL]
    value = min(
        candidates[-8:], key=lambda n: cost(schedule.sweep(schedule.stored, n)), default=None
    )
    if value is None or cost(store) - cost(schedule.sweep(schedule.stored, value)) < _WORTH_KEEPING:
        return None
    # An output may be an input, so it can host only once no input of its dtype is read again.
    still_read = {spec.dtype for spec in schedule.reads(schedule.stored, value)}
    hosts = [spec for spec, _ in schedule.stores if spec.dtype is value.dtype]
    return Kept(value, producer, hosts[0] if hosts and value.dtype not in still_read else None)


def prefetched_inputs(schedule: Schedule, of: Pass | None) -> list[TensorSpec]:
    """What a pass, or with None the store, fetches ahead of its use.

    The store has its outputs to wait for, so an input is left to the last pass that reads it.
    """
    sweeps = [*schedule.passes[::-1], None]
    roots = [each.step if each else schedule.stored for each in sweeps]
    at = sweeps.index(of)
    taken = schedule.reads(root for earlier in roots[:at] for root in earlier)
    return [spec for spec in schedule.reads(roots[at]) if spec.is_full and spec not in taken]


def only_streams(schedule: Schedule) -> bool:
    """One light pass along a row is what a processor's own prefetcher does best, left alone."""
    if len(schedule.passes) != 1 or schedule.stores:
        return False
    return cost(schedule.sweep(schedule.passes[0].step)) < _LIGHT


def total_cost(schedule: Schedule, kept: Kept | None) -> int:
    """Of all sweeps over one vector, counting each one's loads and stores."""
    sweeps = [schedule.sweep(each.step) for each in schedule.passes]
    if schedule.stores:
        sweeps.append(schedule.sweep(schedule.stored, kept.value if kept else None))
    return max(sum(cost(sweep) + 1 for sweep in sweeps) + len(schedule.stores), 1)
