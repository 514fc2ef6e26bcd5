"""A value at another place on its axis.

Only arguments and a top-k's results can be read at any place: they are *sources*, which a `take`
node reads. Any other value is computed again from those.
"""

from collections.abc import Callable, Iterable, Sequence

from axisfold.language.dtypes import BOOL, I32, WEAK_INT
from axisfold.language.graph import Level, Node, Ranks, constant, node, rewrite, walk, with_args
from axisfold.language.promotion import convert

INDEX = node("index", I32, level=Level.ELEMENT)


def length(ranks: Ranks) -> Node:
    """Of the op's own axis, or of a top-k's."""
    if isinstance(ranks, int):
        return constant(ranks, WEAK_INT)
    return node("scalar" if ranks else "count", WEAK_INT, attr=ranks, level=Level.UNIFORM)


def is_within(position: Node, ranks: Ranks = None) -> Node:
    after_start = node("le", BOOL, constant(0, I32), position)
    return node("and", BOOL, after_start, node("lt", BOOL, position, convert(length(ranks), I32)))


def is_source(n: Node) -> bool:
    return n.op == "input" or (n.op == "part" and n.args[0].op == "top_k")


def _is_leaf(n: Node) -> bool:
    return n.level != Level.ELEMENT or n.op == "part"


def running_parts(values: Iterable[Node]) -> list[Node]:
    """What keeps these from being read at any place: results that depend on a whole stretch."""
    nodes = walk(values, _is_leaf)
    return [n for n in nodes if n.op == "part" and n.args[0].op != "top_k"]


def at(
    values: Sequence[Node], position: Node, moved: Callable[[Node], Node] | None = None
) -> list[Node]:
    """The values at an i32 position. They mean nothing where that is out of range.

    `moved` gives each of their running parts at that position, if they have any.
    """

    def rule(old: Node, args: list[Node]) -> Node:
        if old.level != Level.ELEMENT:
            return old
        if old.op == "index":
            return position
        if old.op == "take":
            return node("take", old.dtype, old.args[0], args[1])
        if is_source(old):
            return node("take", old.dtype, old, position)
        return moved(old) if old.op == "part" and moved else with_args(old, args)

    return rewrite(values, rule, _is_leaf)
