"""The one IR: an immutable graph of typed nodes, in which equal expressions are one object."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import IntEnum
from typing import Any, NamedTuple
from weakref import WeakValueDictionary

import numpy as np

from axisfold.language.dtypes import BOOL, F32, DType, register_type
from axisfold.language.primitives import primitive
from axisfold.locks import ProcessLock


class Level(IntEnum):
    """How often a value changes, which is also where it gets computed."""

    LITERAL = 0
    UNIFORM = 1  # once a call: made from scalars and the count
    ENTRY = 2  # once a table entry
    LINE = 3
    ELEMENT = 4
    STATE = 5  # inside a kind's combine function


@dataclass(frozen=True, eq=False, repr=False, slots=True, weakref_slot=True)
class Node:
    op: str
    dtype: DType
    args: tuple["Node", ...]
    attr: Any
    level: Level

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}>"


class Fold(NamedTuple):
    """The arguments of a `fold` node. Each part has one node for each state component."""

    inputs: tuple[Node, ...]
    identity: tuple[Node, ...]
    combine: tuple[Node, ...]
    step: tuple[Node, ...]

    @classmethod
    def of(cls, fold: Node) -> "Fold":
        width = len(fold.args) // 4
        return cls(*(fold.args[part * width : (part + 1) * width] for part in range(4)))

    def node(self, name: str) -> Node:
        args = [component for part in self for component in part]
        return node("fold", self.inputs[0].dtype, *args, attr=name, level=Level.LINE)

    def state(self, side: str) -> tuple[Node, ...]:
        return state(side, [component.dtype for component in self.inputs])

    @property
    def rounds(self) -> bool:
        """Whether the order of combining can change the result's last bits."""
        network = walk(self.combine, stop=lambda n: n.level < Level.STATE)
        inexact = (n for n in network if primitive(n.op).rounds or primitive(n.op).ulps)
        return any(n.dtype.is_float and n.level == Level.STATE for n in inexact)

    @property
    def is_plain(self) -> bool:
        """Whether each component is folded by itself, with an operation and its own identity."""
        return all(
            start.op == "const" and start.attr == _identity(self.operator(at), start.dtype)
            for at, start in enumerate(self.identity)
        )

    def operator(self, position: int) -> str | None:
        """The one operation that folds a component, if it depends on no other."""
        sides = {self.state("a")[position], self.state("b")[position]}
        combine, step = self.combine[position], self.step[position]
        is_plain = combine.op == step.op and set(combine.args) == set(step.args) == sides
        return combine.op if is_plain else None


def _identity(operator: str | None, dtype: DType) -> float | None:
    all_bits = -1 if dtype.lowest < 0 else dtype.highest
    known = {"add": 0, "mul": 1, "or": 0, "xor": 0, "and": all_bits}
    return (known | {"maximum": dtype.lowest, "minimum": dtype.highest}).get(operator or "")


_interned: WeakValueDictionary[tuple[object, ...], Node] = WeakValueDictionary()
_interning = ProcessLock()


def node(op: str, dtype: DType, *args: Node, attr: Any = None, level: Level | None = None) -> Node:
    if level is None:
        level = max((arg.level for arg in args), default=Level.LITERAL)
    # A node keeps its arguments alive, so their ids are safe keys. repr tells -0.0 from 0.0.
    key = (op, dtype.name, repr(attr), *map(id, args))
    with _interning:
        return _interned.setdefault(key, Node(op, dtype, args, attr, level))


def constant(value: float, dtype: DType) -> Node:
    if not dtype.is_float:
        return node("const", dtype, attr=bool(value) if dtype is BOOL else int(value))
    with np.errstate(over="ignore"):
        rounded = np.float32(value) if register_type(dtype) is F32 else value
    return node("const", dtype, attr=float(rounded))


class Note(str):
    """As a node's attribute: a comment on constants that the user did not write."""


def explained(value: Node, why: str) -> Node:
    return node(value.op, value.dtype, *value.args, attr=Note(why), level=value.level)


def state(side: str, dtypes: Sequence[DType]) -> tuple[Node, ...]:
    """Placeholders for one argument, "a" or "b", of a combine function."""
    return tuple(
        node("state", dtype, attr=(side, position), level=Level.STATE)
        for position, dtype in enumerate(dtypes)
    )


def pick(fold: Node, position: int) -> Node:
    return node("pick", fold.args[position].dtype, fold, attr=position)


def with_args(original: Node, args: Sequence[Node], dtype: DType | None = None) -> Node:
    binds_placeholders = original.op in ("fold", "table")
    level = original.level if binds_placeholders or not args else None
    return node(original.op, dtype or original.dtype, *args, attr=original.attr, level=level)


def walk(
    roots: Iterable[Node],
    stop: Callable[[Node], bool] = lambda _: False,
    edges: Callable[[Node], Sequence[Node]] = lambda n: n.args,
) -> list[Node]:
    """Each node once, after its arguments. Nodes where `stop` holds are listed, not entered."""
    order: list[Node] = []
    seen: set[Node] = set()
    pending = [(root, False) for root in reversed(list(roots))]
    while pending:
        current, entered = pending.pop()
        if entered:
            order.append(current)
        elif current not in seen:
            seen.add(current)
            pending.append((current, True))
            if not stop(current):
                pending.extend((arg, False) for arg in reversed(edges(current)))
    return order


Rule = Callable[[Node, list[Node]], Node]


def rewrite(
    roots: Sequence[Node], rule: Rule, stop: Callable[[Node], bool] = lambda _: False
) -> list[Node]:
    """Rebuilds a graph from its leaves up. `rule` gets each old node and its new arguments."""
    rebuilt: dict[Node, Node] = {}
    for old in walk(roots, stop):
        rebuilt[old] = rule(old, list(old.args) if stop(old) else [rebuilt[a] for a in old.args])
    return [rebuilt[root] for root in roots]


def substitute(roots: Sequence[Node], replacements: Mapping[Node, Node]) -> list[Node]:
    """Replacing a placeholder leaves alone the folds that have bound theirs."""
    lowest = Level.STATE if all(n.level == Level.STATE for n in replacements) else Level.LITERAL

    def rule(old: Node, args: list[Node]) -> Node:
        return replacements.get(old) or with_args(old, args)

    return rewrite(roots, rule, stop=lambda n: n.level < lowest)


FlatNode = tuple[str, DType, tuple[int, ...], Any, Level]


def flatten(roots: Sequence[Node]) -> tuple[list[FlatNode], list[int]]:
    """The graph as plain rows, for hashing and pickling without recursion."""
    number = {n: position for position, n in enumerate(walk(roots))}
    rows = [(n.op, n.dtype, tuple(number[a] for a in n.args), n.attr, n.level) for n in number]
    return rows, [number[root] for root in roots]


def unflatten(rows: Sequence[FlatNode], roots: Sequence[int]) -> list[Node]:
    nodes: list[Node] = []
    for op, dtype, args, attr, level in rows:
        nodes.append(node(op, dtype, *(nodes[arg] for arg in args), attr=attr, level=level))
    return [nodes[root] for root in roots]
