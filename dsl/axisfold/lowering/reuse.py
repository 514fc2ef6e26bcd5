"""Finds what a pass has computed that the store would compute again."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

from axisfold.language.dtypes import BOOL
from axisfold.language.graph import Level, Node, words
from axisfold.language.primitives import primitive
from axisfold.lowering.guards import arms_around
from axisfold.lowering.schedule import Schedule, Sweep

_WORTH_KEEPING = 10


def cost(nodes: Iterable[Node]) -> int:
    """Of the work for each element, among the nodes of a sweep."""
    return sum(
        primitive(n.op).cost * words([n])
        for n in nodes
        if n.level > Level.LINE and n.args and n.op not in ("part", "whole")
    )


class Reused(NamedTuple):
    value: Node
    keeper: Sweep


def worth_keeping(schedule: Schedule) -> Reused | None:
    """It comes from the last pass that every line takes, or from a later one."""
    if not schedule.store or schedule.is_staged or schedule.program.takes:
        return None
    for keeper in reversed(schedule.passes):
        if value := _best_value(schedule, keeper, schedule.store.roots):
            return Reused(value, keeper)
        if not keeper.arms:
            break
    return None


def _best_value(schedule: Schedule, keeper: Sweep, stored: Sequence[Node]) -> Node | None:
    arms = arms_around(stored)
    computed = {n for n in schedule.work(keeper.roots) if n.level == Level.ELEMENT}
    store = schedule.work(stored)
    handed_over = computed & {*stored, *(arg for n in store if n not in computed for arg in n.args)}
    candidates = [
        n
        for n in store
        if n in handed_over and n.dtype is not BOOL and {*keeper.arms} <= {*arms[n]}
    ]
    value = min(candidates[-8:], key=lambda n: cost(schedule.work(stored, n)), default=None)
    saves = value and cost(store) - cost(schedule.work(stored, value)) >= _WORTH_KEEPING
    return value if saves else None
