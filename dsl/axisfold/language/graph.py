"""The one IR: an immutable graph of typed nodes, in which equal expressions are one object."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from enum import Flag, IntEnum, auto
from functools import reduce
from operator import or_
from typing import Any, NamedTuple, TypeAlias
from weakref import WeakValueDictionary

import numpy as np

from axisfold.language.dtypes import BOOL, F32, I32, DType, register_type
from axisfold.language.location import mistake
from axisfold.language.primitives import primitive
from axisfold.locks import ProcessLock


class Loops(Flag):
    OUTSIDE = auto()
    AXIS = auto()
    INSIDE = auto()
    LINE = OUTSIDE | INSIDE
    ALL = OUTSIDE | AXIS | INSIDE


class Level(IntEnum):
    """How often a value changes, which is also where it gets computed."""

    LITERAL = 0
    UNIFORM = 1  # once a call: made from scalars and the count
    ENTRY = 2  # once a table entry
    LINE = 3
    ELEMENT = 4
    STATE = 5  # inside a kind's combine function


# A value's axis: a top_k's k, as a number or a scalar's name. None is the op's own.
Ranks: TypeAlias = int | str | None


@dataclass(frozen=True, eq=False, repr=False, slots=True, weakref_slot=True)
class Node:
    op: str
    dtype: DType
    args: tuple["Node", ...]
    attr: Any
    level: Level
    ranks: Ranks
    loops: Loops  # that it varies along. With `ranks`, the axis is that top_k's

    @property
    def varies_inside(self) -> bool:
        return Loops.INSIDE in self.loops

    def __repr__(self) -> str:
        return f"<{self.op} {self.dtype}>"


class Scan(NamedTuple):
    """The attribute of a `scan` or a `window` node."""

    name: str
    reverse: bool
    exclusive: bool
    commutative: bool
    restarts: bool = False  # so a result out of range is no reason to go on in order


def kind_name(n: Node) -> str:
    """Of a fold, a scan, a window or a selection."""
    if isinstance(n.attr, Scan):
        return n.attr.name
    return str(n.attr if n.op in ("fold", "inner") else n.op)


class Fold(NamedTuple):
    """The arguments of a `fold`, a `scan`, a `window`, or an `inner`, which is a fold over inside.

    Each part has one node for each state component. A window's size follows them.
    """

    inputs: tuple[Node, ...]
    identity: tuple[Node, ...]
    combine: tuple[Node, ...]
    step: tuple[Node, ...]

    @classmethod
    def of(cls, fold: Node) -> "Fold":
        width = len(fold.args) // 4
        return cls(*(fold.args[at * width : (at + 1) * width] for at in range(4)))

    def node(self, attr: str | Scan) -> Node:
        args = [component for each in self for component in each]
        op, level = ("scan", Level.ELEMENT) if isinstance(attr, Scan) else ("fold", Level.LINE)
        return node(op, self.inputs[0].dtype, *args, attr=attr, level=level)

    def window(self, order: Scan, size: Node) -> Node:
        args = [component for each in self for component in each]
        return node("window", self.inputs[0].dtype, *args, size, attr=order, level=Level.ELEMENT)

    def over_inside(self, name: str) -> Node:
        args = [component for each in self for component in each]
        return node("inner", self.inputs[0].dtype, *args, attr=name)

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
    if op == "inner":
        level = max(Level.LINE, *(arg.level for arg in args[: len(args) // 4]))
    elif op in ("take", "kth"):  # these lie where their position does
        level = max(Level.LINE, args[1].level)
    elif level is None:
        level = max((arg.level for arg in args), default=Level.LITERAL)
    # A node keeps its arguments alive, so their ids are safe keys. repr tells -0.0 from 0.0.
    key = (op, dtype.name, repr(attr), *map(id, args))
    ranks = ranks_of(args[1:] if op == "take" else args)
    if op == "top_k":
        ranks = _k_of(args[1])
    elif op in ("spread", "input"):  # the first puts values back at a top_k's indices, among zeros
        ranks = attr if op == "spread" else attr.ranks
    is_element = level == Level.ELEMENT
    loops = _line_loops(op, args, attr) | (Loops.AXIS if is_element else _NO_LOOPS)
    made = Node(op, dtype, args, attr, level, ranks if is_element else None, loops)
    with _interning:
        return _interned.setdefault(key, made)


_NO_LOOPS = Loops(0)


def _line_loops(op: str, args: Sequence[Node], attr: Any) -> Loops:
    if op == "position":
        return Loops[attr.upper()]
    is_input = op == "input" or (op == "whole" and not args)
    given: Loops = attr.loops if is_input else reduce(or_, {a.loops for a in args}, _NO_LOOPS)
    return given & (Loops.OUTSIDE if op == "inner" else Loops.LINE)


def ranks_of(values: Iterable[Node]) -> Ranks:
    """The one axis that these lie along. For a fold's arguments, it is the axis that is folded."""
    axes = dict.fromkeys(n.ranks for n in values if n.level == Level.ELEMENT)
    if len(axes) > 1:
        a, b, *_ = ("the op's axis" if k is None else f"af.top_k's axis of {k}" for k in axes)
        raise mistake(
            f"a value along {a} cannot meet one along {b}; fold either to one value for the line "
            "first, as in x >= af.min(values)"
        )
    return next(iter(axes), None)


def _k_of(k: Node) -> Ranks:
    if k.op not in ("const", "scalar") or not k.dtype.is_integer:
        raise mistake(
            "af.top_k's k is a whole number or an `int` argument, as in def op(x, k: int), "
            "and not an expression"
        )
    ranks: Ranks = k.attr
    return ranks


def words(values: Iterable[Node]) -> int:
    """The 32-bit words that hold one of each."""
    return sum(max(value.dtype.size // 4, 1) for value in values)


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


REDONE = Note("A line that left the range is folded again")


def redone(fits: Node, usual: Node, careful: Node) -> Node:
    """Chooses between two ways to one value, of which few lines need the second."""
    return node("where", usual.dtype, fits, usual, careful, attr=REDONE)


def without_redoing(roots: Sequence[Node]) -> list[Node]:
    """The values as they are found for lines that stay in range."""
    return rewrite(roots, lambda old, args: args[1] if old.attr == REDONE else with_args(old, args))


def state(side: str, dtypes: Sequence[DType]) -> tuple[Node, ...]:
    """Placeholders for one argument, "a" or "b", of a combine function."""
    return tuple(
        node("state", dtype, attr=(side, position), level=Level.STATE)
        for position, dtype in enumerate(dtypes)
    )


def pick(fold: Node, position: int) -> Node:
    """One component of a fold's result."""
    op = "inner_pick" if fold.op == "inner" else "pick"
    return node(op, fold.args[position].dtype, fold, attr=position)


def part(of: Node, position: int) -> Node:
    """One result of a scan, a window or a top_k. A top_k has its values, then their indices."""
    dtype = I32 if of.op == "top_k" and position else of.args[position].dtype
    return node("part", dtype, of, attr=position)


def with_args(original: Node, args: Sequence[Node], dtype: DType | None = None) -> Node:
    has_own_level = original.op in ("fold", "scan", "window", "top_k", "table") or not args
    level = original.level if has_own_level else None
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
