"""The values that one loop hands to another through a buffer, and the order of their chunks."""

from collections.abc import Sequence
from typing import NamedTuple

from axisfold.language.dtypes import DType
from axisfold.language.graph import Level, Loops, Node, Ranks, node, walk
from axisfold.lowering.schedule import Schedule, Sweep


class Buffer(NamedTuple):
    dtype: DType
    ranks: Ranks
    is_block: bool = False  # it has all of inside at each position
    is_memo: bool = False  # it holds whole lines if they fit, and not just one chunk
    length: int = 0  # for each line, unless that is its axis's


def is_stored_as_it_is(value: Node) -> bool:
    return value.op == "input" and value.attr.is_full and value.attr.dtype is value.dtype


def staged_buffers(schedule: Schedule) -> dict[Node, Buffer]:
    """Each result of a scan that is used, of a window and of a top-k, and what that ranks."""
    used = set(walk(root for sweep in schedule.sweeps for root in sweep.roots))
    parts = [part for scan in schedule.scans for part in scan.picks if part in used]
    parts += [part for window in schedule.windows for part in window.picks]
    buffers = {}
    for each in (each for each in schedule.passes if each.kind == "top_k"):
        parts += each.picks
        if not is_stored_as_it_is(each.step[0]):
            buffers[each.folds[0]] = Buffer(each.step[0].dtype, each.ranks)
    for each in (each for each in schedule.passes if each.kind == "spread"):
        parts.append(each.picks[0])
        buffers |= {n: Buffer(n.dtype, each.ranks) for n in (each.folds[0], each.picks[1])}
    has_blocks = schedule.program.folds_inside
    return {n: Buffer(n.dtype, n.ranks, has_blocks and n.varies_inside) for n in parts} | buffers


def kept_total(result: Node) -> Node:
    """Stands for the buffer in which a window of columns keeps this field of its blocks' totals."""
    return node("totals", result.dtype, result)


def constant_inside(schedule: Schedule, roots: Sequence[Node], least: Level) -> tuple[Node, ...]:
    """What a loop along inside is handed: the values of this level and up that it does not vary."""

    def is_handed(n: Node) -> bool:
        return not n.varies_inside and least <= n.level <= Level.ELEMENT

    def is_ready(n: Node) -> bool:
        return is_handed(n) or n in schedule.line_values or n.op == "part"

    return tuple(filter(is_handed, walk(roots, is_ready)))


def _outermost(values: set[Node], nodes: Sequence[Node], roots: Sequence[Node]) -> tuple[Node, ...]:
    read = {*roots, *(arg for n in nodes if n not in values for arg in n.args)}
    return tuple(n for n in nodes if n in values and n in read and n.op != "inner")


def worth_a_memo(schedule: Schedule) -> tuple[Node, ...]:
    """The results of folds over inside that several sweeps read, each after those that it reads."""
    usual = [each for each in schedule.sweeps if not each.is_rare]
    works = [set(schedule.work(each.roots)) for each in usual]
    roots = [root for each in usual for root in each.roots]
    nodes = schedule.work(roots)
    readers = {n: [at for at, work in enumerate(works) if n in work] for n in nodes}
    costly: set[Node] = set()
    for n in (n for n in nodes if n.level == Level.ELEMENT and not n.varies_inside):
        follows = any(arg in costly and readers[arg] == readers[n] for arg in n.args)
        if follows or (n.op == "inner" and len(readers[n]) > 1):
            costly.add(n)
    return _outermost(costly, nodes, roots)


def shared_by_lines(schedule: Schedule, sweep: Sweep) -> tuple[Node, ...]:
    """The results of folds over inside that are the same in every line."""
    nodes = schedule.work(sweep.roots)
    shared: set[Node] = set()
    for n in (n for n in nodes if n.loops == Loops.AXIS):
        if n.op == "inner" or not shared.isdisjoint(n.args):
            shared.add(n)
    return _outermost(shared, nodes, sweep.roots)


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
