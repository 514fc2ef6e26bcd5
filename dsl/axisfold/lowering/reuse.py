"""Finds what the last pass has computed that the store would compute again."""

from collections.abc import Iterable

from axisfold.language.dtypes import BOOL
from axisfold.language.graph import Level, Node
from axisfold.language.primitives import primitive
from axisfold.lowering.schedule import Schedule, words

_WORTH_KEEPING = 10


def cost(nodes: Iterable[Node]) -> int:
    """Of the work for each element, among the nodes of a sweep."""
    return sum(
        primitive(n.op).cost * words([n])
        for n in nodes
        if n.level > Level.LINE and n.args and n.op != "part"
    )


def worth_keeping(schedule: Schedule) -> Node | None:
    if not schedule.passes or not schedule.store or schedule.is_staged:
        return None
    computed = {n for n in schedule.work(schedule.passes[-1].roots) if n.level == Level.ELEMENT}
    stored = schedule.store.roots
    store = schedule.work(stored)
    handed_over = {arg for n in store if n not in computed for arg in n.args} | {*stored}
    candidates = [n for n in store if n in computed and n in handed_over and n.dtype is not BOOL]
    value = min(candidates[-8:], key=lambda n: cost(schedule.work(stored, n)), default=None)
    saves = value and cost(store) - cost(schedule.work(stored, value)) >= _WORTH_KEEPING
    return value if saves else None
