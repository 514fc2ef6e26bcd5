"""The buffers through which scans and top-ks hand values on, and the order of their chunks."""

from typing import NamedTuple

from axisfold.language.dtypes import DType
from axisfold.language.graph import Node, Ranks, walk
from axisfold.lowering.schedule import Schedule, Sweep


class Buffer(NamedTuple):
    dtype: DType
    ranks: Ranks


def is_stored_as_it_is(value: Node) -> bool:
    return value.op == "input" and value.attr.is_full and value.attr.dtype is value.dtype


def staged_buffers(schedule: Schedule) -> dict[Node, Buffer]:
    """Each result of a scan that is used, each result of a top-k, and by its node what it ranks."""
    used = set(walk(root for sweep in schedule.sweeps for root in sweep.roots))
    parts = [part for scan in schedule.scans for part in scan.picks if part in used]
    buffers = {}
    for each in (each for each in schedule.passes if each.kind == "top_k"):
        parts += each.picks
        if not is_stored_as_it_is(each.step[0]):
            buffers[each.folds[0]] = Buffer(each.step[0].dtype, each.ranks)
    for each in (each for each in schedule.passes if each.kind == "spread"):
        parts.append(each.picks[0])
        buffers |= {n: Buffer(n.dtype, each.ranks) for n in (each.folds[0], each.picks[1])}
    return {part: Buffer(part.dtype, part.ranks) for part in parts} | buffers


def feeds_against(schedule: Schedule, sweep: Sweep, reverse: bool) -> bool:
    """Whether a scan in this direction, among those that a sweep needs, reads one in the other."""
    readers = [scan for scan in schedule.scans_for(sweep) if scan.order.reverse == reverse]
    return any(s.order.reverse != reverse for each in readers for s in schedule.scans_for(each))


def is_backward(schedule: Schedule, sweep: Sweep) -> bool:
    """Against its own direction a scan rereads chunks ahead, and one that it reads those behind."""
    if sweep.kind in ("scan", "top_k"):
        return sweep.kind == "scan" and sweep.order.reverse
    directions = {scan.order.reverse for scan in schedule.scans_for(sweep)}
    return directions == {True} or feeds_against(schedule, sweep, reverse=True)
