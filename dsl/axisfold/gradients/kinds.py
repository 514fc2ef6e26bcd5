"""The gradients of folds and scans. Each function gives those of the inputs, by component."""

import itertools
from collections.abc import Mapping, Sequence
from functools import reduce

from axisfold.gradients.elementwise import network, through_combine, varying_with
from axisfold.gradients.slopes import is_extreme
from axisfold.gradients.terms import Term, along, plain_fold, times
from axisfold.language.dtypes import I32
from axisfold.language.graph import (
    Fold,
    Level,
    Node,
    Scan,
    constant,
    kind_name,
    part,
    pick,
    state,
    substitute,
)
from axisfold.language.promotion import convert
from axisfold.lowering.nodes import make, select_or

Gradients = Mapping[int, Term]
_WIDEST_CHAIN = 3  # a wider state's would scan more values than an op may
_OPPOSITE = {"maximum": "minimum", "minimum": "maximum"}


def of_inputs(n: Node, gradients: Gradients, varying: set[Node]) -> dict[int, Term]:
    fold = Fold.of(n)
    if not fold.is_plain:
        return _of_any_kind(n, gradients, varying)
    found = {}
    for at, gradient in gradients.items():
        operator, value = fold.operator(at), fold.inputs[at]
        if value not in varying:
            continue
        if operator == "add" and n.op == "fold":
            found[at] = gradient
        elif operator == "add":
            summed = plain_fold("add", 0, along(gradient.value, part(n, at)))
            back = n.attr._replace(name="cumsum", reverse=not n.attr.reverse)
            found[at] = Term(part(summed.node(back), 0), gradient.scale)
        elif operator in _OPPOSITE:
            found[at] = (_of_extreme if n.op == "fold" else _of_running_extreme)(n, at, gradient)
        else:
            found |= _of_any_kind(n, {at: gradient}, varying)
    return found


def _of_extreme(n: Node, at: int, gradient: Term) -> Term:
    value = Fold.of(n).inputs[at]
    is_tied = is_extreme(value, pick(n, at))
    ties = plain_fold("add", 0, select_or(is_tied, constant(1, value.dtype), 0)).node("ties")
    return gradient.times(make("div", 1, pick(ties, 0)), is_tied)


def _tally(operator: str, key: Node, amount: Node, order: Scan) -> Node:
    """A scan of the extreme key, and of the sum of the amounts that come with that key."""
    a, b = (state(side, [key.dtype] * 2) for side in "ab")
    extreme = make(operator, a[0], b[0])
    shares = [select_or(is_extreme(side[0], extreme), side[1], 0) for side in (a, b)]
    worst = key.dtype.lowest if operator == "maximum" else key.dtype.highest
    identity, combine = (
        (constant(worst, key.dtype), constant(0, key.dtype)),
        (extreme, make("add", *shares)),
    )
    return Fold((key, amount), identity, combine, combine).node(order)


def _of_running_extreme(n: Node, at: int, gradient: Term) -> Term:
    """An element gets an even share from each later place where it still ties for the extreme."""
    fold, order = Fold.of(n), n.attr._replace(name="ties")
    value, operator = fold.inputs[at], str(fold.operator(at))
    counted = _tally(operator, value, constant(1, value.dtype), order)
    share = times(gradient.value, make("div", 1, make("maximum", part(counted, 1), 1)))
    back = order._replace(name="shares", reverse=not order.reverse)
    gathered = _tally(_OPPOSITE[operator], part(counted, 0), share, back)
    return Term(part(gathered, 1), gradient.scale).times(make("eq", value, part(gathered, 0)))


def _varying_components(fold: Fold, varying: set[Node]) -> list[int]:
    found = {at for at, value in enumerate(fold.inputs) if value in varying}
    for _ in fold.inputs:
        leaves = [fold.state(side)[at] for side in "ab" for at in found]
        reached = varying_with(leaves, network(fold.combine))
        found |= {at for at, result in enumerate(fold.combine) if result in reached}
    return sorted(found)


def _may_tie(fold: Fold, varying: set[Node]) -> bool:
    leaves = [fold.state(side)[at] for side in "ab" for at in _varying_components(fold, varying)]
    chooses = any(n.op in _OPPOSITE for n in varying_with(leaves, network(fold.combine)))
    is_along = any(value.level == Level.ELEMENT for value in fold.inputs)
    return chooses and is_along and len(fold.inputs) <= _WIDEST_CHAIN


def _parts(fold: Fold, order: Scan) -> list[Node]:
    scan = fold._replace(step=fold.combine).node(order)
    return [part(scan, at) for at in range(len(fold.inputs))]


def _placed(fold: Fold, roots: Sequence[Node], a: Sequence[Node], b: Sequence[Node]) -> list[Node]:
    return substitute(roots, dict(zip(fold.state("a") + fold.state("b"), [*a, *b], strict=True)))


def _of_any_kind(n: Node, gradients: Gradients, varying: set[Node]) -> dict[int, Term]:
    """Each element meets one state: that of all the others in a fold, or of those before it."""
    fold = Fold.of(n)
    if n.op == "fold" and _may_tie(fold, varying):
        # Only the chain through a scan makes the shares of three tied elements add up to one.
        like = next(value for value in fold.inputs if value.level == Level.ELEMENT)
        ones = plain_fold("add", 0, along(constant(1, I32), like))
        is_last = make("eq", part(ones.node(Scan("remaining", True, True, True)), 0), 0)
        gradients = {at: gradient.times(is_last) for at, gradient in gradients.items()}
        n = fold._replace(step=fold.combine).node(Scan(kind_name(n), False, False, True))
    if n.op == "fold":
        before, after = (_parts(fold, Scan(kind_name(n), way, True, True)) for way in (False, True))
        met = _placed(fold, fold.combine, before, after)
    else:
        met = _parts(fold, n.attr._replace(exclusive=True))
        gradients = _of_states(n, met, gradients, _varying_components(fold, varying))
    leaves = {at: fold.state("b")[at] for at, value in enumerate(fold.inputs) if value in varying}
    found = through_combine(fold.combine, gradients, leaves)
    values = _placed(fold, [term.value for term in found.values()], met, fold.inputs)
    return {at: Term(value, found[at].scale) for at, value in zip(found, values, strict=True)}


def _of_states(n: Node, before: list[Node], given: Gradients, varying: list[int]) -> Gradients:
    """The whole gradient of each running state, with what all later ones hand back to it."""
    fold = Fold.of(n)
    leaves = {at: fold.state("a")[at] for at in varying}
    wide = max((fold.inputs[at].dtype for at in varying), key=lambda dtype: dtype.size)
    slopes: dict[tuple[int, int], Node] = {}  # to which component, from which
    needed = [at for at in given if at in varying]
    for source in needed:  # which grows
        one = Term(constant(1, fold.inputs[source].dtype))
        for target, term in through_combine(fold.combine, {source: one}, leaves).items():
            slopes[target, source] = convert(
                _placed(fold, [term.node], before, fold.inputs)[0], wide
            )
            needed += [target] * (target not in needed)
    own = {at: convert(given[at].node, wide) for at in needed if at in given}
    pushed = own if n.attr.exclusive else _applied(slopes, own)
    offsets = {at: along(pushed.get(at, constant(0, wide)), before[0]) for at in needed}
    later = _recurrence(slopes, offsets, reverse=not n.attr.reverse) if needed else {}
    if not n.attr.exclusive:
        later |= {at: make("add", later[at], own[at]) for at in own}
    return {at: Term(convert(value, fold.inputs[at].dtype)) for at, value in later.items()}


def _applied(matrix: Mapping[tuple[int, int], Node], vector: Mapping[int, Node]) -> dict[int, Node]:
    rows: dict[int, list[Node]] = {}
    for (row, column), entry in matrix.items():
        if column in vector:
            rows.setdefault(row, []).append(times(vector[column], entry))
    return {row: reduce(lambda a, b: make("add", a, b), terms) for row, terms in rows.items()}


def _recurrence(
    matrix: Mapping[tuple[int, int], Node], offsets: Mapping[int, Node], reverse: bool
) -> dict[int, Node]:
    """The state of h = matrix h + offsets before each step. Only what can be nonzero is scanned."""
    dtype = next(iter(offsets.values())).dtype
    entries = {*matrix, *((at, at) for at in offsets)}
    for middle, row, column in itertools.product(offsets, repeat=3):
        if {(row, middle), (middle, column)} <= entries:
            entries.add((row, column))
    keys, zero = sorted(entries), constant(0, dtype)
    a, b = (state(side, [dtype] * (len(keys) + len(offsets))) for side in "ab")
    first, then = (dict(zip(keys, side, strict=False)) for side in (a, b))
    columns = {
        c: _applied(then, {r: first[r, c] for r in offsets if (r, c) in first}) for c in offsets
    }
    carried = _applied(then, dict(zip(offsets, a[len(keys) :], strict=True)))
    combine = (
        *(columns[column][row] for row, column in keys),
        *(make("add", carried[at], own) for at, own in zip(offsets, b[len(keys) :], strict=True)),
    )
    inputs = (*(matrix.get(key, zero) for key in keys), *offsets.values())
    identity = (*(constant(row == column, dtype) for row, column in keys), *[zero] * len(offsets))
    found = _parts(
        Fold(inputs, identity, combine, combine), Scan("handed_back", reverse, True, False)
    )
    return dict(zip(offsets, found[len(keys) :], strict=True))
