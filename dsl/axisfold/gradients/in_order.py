"""The gradient of the loop that combines a line's elements with a kind's state, one at a time.

A scan gives the state that each element meets. The states' gradients follow a linear recurrence
in the other direction, which more scans solve.
"""

from collections.abc import Collection, Iterator, Mapping, Sequence

from axisfold.gradients.elementwise import network, through_combine, varying_with
from axisfold.gradients.terms import added, along, times
from axisfold.language.graph import Fold, Node, Scan, constant, kind_name, part, state
from axisfold.language.promotion import convert

Vector = Mapping[int, Node]  # by component; those left out are 0
Matrix = Mapping[tuple[int, int], Node]  # to which component, from which


def running(fold: Fold, order: Scan) -> list[Node]:
    scan = fold._replace(step=fold.combine).node(order)
    return [part(scan, at) for at in range(len(fold.inputs))]


def varying_components(fold: Fold, varying: set[Node]) -> list[int]:
    found = {at for at, value in enumerate(fold.inputs) if value in varying}
    for _ in fold.inputs:
        leaves = [fold.state(side)[at] for side in "ab" for at in found]
        reached = varying_with(leaves, network(fold.combine))
        found |= {at for at, result in enumerate(fold.combine) if result in reached}
    return sorted(found)


def of_states(n: Node, given: Vector, varying: set[Node]) -> tuple[list[Node], Vector]:
    """The state before each element, and the whole gradient of the state after it."""
    fold, components = Fold.of(n), varying_components(Fold.of(n), varying)
    order = n.attr if n.op == "scan" else Scan(kind_name(n), False, False, True)
    before = running(fold, order._replace(exclusive=True))
    wide = max((fold.inputs[at].dtype for at in components), key=lambda dtype: dtype.size)
    own = {at: convert(given[at], wide) for at in components if at in given}
    slopes = {
        (target, source): convert(slope, wide)
        for source in components
        for target, slope in through_combine(
            fold,
            {source: constant(1, fold.inputs[source].dtype)},
            ("a", components),
            (before, fold.inputs),
        ).items()
    }
    like = along(constant(0, wide), before[0])
    found: dict[int, Node] = {}
    for group in _groups(slopes, own):
        rows = {(row, column): slope for (row, column), slope in slopes.items() if row in group}
        mine = {at: own[at] for at in group if at in own}
        offsets = _applied(rows, found)
        if n.op == "scan":
            offsets = _sum(offsets, mine if order.exclusive else _applied(rows, mine))
        gain, later = _recurrence(group, rows, offsets, like, reverse=not order.reverse)
        if n.op == "fold":
            found |= _sum(later, _applied(gain, mine))
        else:
            found |= later if order.exclusive else _sum(later, mine)
    return before, {at: convert(value, fold.inputs[at].dtype) for at, value in found.items()}


def _groups(matrix: Matrix, sources: Collection[int]) -> Iterator[list[int]]:
    """The components that a gradient reaches, in groups that feed each other and later groups.

    A scan for each group is far narrower than one for the whole matrix.
    """

    def reach(start: Collection[int]) -> set[int]:
        wider = {*start, *(row for row, column in matrix if column in start)}
        return wider if len(wider) == len(start) else reach(wider)

    reached = {at: reach([at]) for at in sorted(reach(sources))}
    for at in sorted(reached, key=lambda at: -len(reached[at])):
        group = [other for other in reached if reached[other] == reached[at]]
        if at == group[0]:
            yield group


def _sum(a: Vector, b: Vector) -> dict[int, Node]:
    return {at: added([each[at] for each in (a, b) if at in each]) for at in {**a, **b}}


def _applied(matrix: Matrix, vector: Vector) -> dict[int, Node]:
    rows: dict[int, list[Node]] = {}
    for (row, column), entry in matrix.items():
        if column in vector:
            rows.setdefault(row, []).append(times(vector[column], entry))
    return {row: added(terms) for row, terms in rows.items()}


def _recurrence(
    group: Sequence[int], matrix: Matrix, offsets: Vector, like: Node, reverse: bool
) -> tuple[Matrix, Vector]:
    """Before each step of h = matrix h + offsets: the product of the matrices, and h from 0."""
    keys = [(row, column) for row in group for column in group]
    driven, dtype = group if offsets else [], like.dtype
    zero = constant(0, dtype)

    def named(values: Sequence[Node]) -> tuple[Matrix, Vector]:
        gain, rest = values[: len(keys)], values[len(keys) :]
        return dict(zip(keys, gain, strict=True)), dict(zip(driven, rest, strict=True))

    inputs = [*(matrix.get(key, zero) for key in keys), *(offsets.get(at, zero) for at in driven)]
    inputs[0] = along(inputs[0], like)
    (first, h), (then, drive) = (named(state(side, [dtype] * len(inputs))) for side in "ab")
    columns = {c: _applied(then, {row: first[row, c] for row in group}) for c in group}
    combine = (*(columns[c][row] for row, c in keys), *_sum(_applied(then, h), drive).values())
    identity = (*(constant(row == c, dtype) for row, c in keys), *[zero] * len(driven))
    fold = Fold(tuple(inputs), identity, combine, combine)
    return named(running(fold, Scan("handed_back", reverse, True, False)))
