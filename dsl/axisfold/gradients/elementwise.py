"""Reverse mode over elementwise operations."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from axisfold.gradients.slopes import FLAT, shares
from axisfold.gradients.terms import added
from axisfold.language.graph import Fold, Level, Node, substitute, walk
from axisfold.language.promotion import convert


def varying_with(leaves: Collection[Node], nodes: Iterable[Node]) -> set[Node]:
    """Those of the nodes, given in order, that a small change in a leaf can change."""
    found = set(leaves)
    for n in nodes:
        carries = n.op in ("fold", "inner", "scan", "window") or (
            n.dtype.is_float and n.op not in FLAT
        )
        if carries and not found.isdisjoint(n.args):
            found.add(n)
    return found


def passed_back(n: Node, gradient: Node, varying: set[Node]) -> Iterator[tuple[Node, Node]]:
    """What each operand gets of a node's gradient."""
    for operand, share in shares(n, gradient):
        if share and operand in varying:
            yield operand, convert(share, operand.dtype)


def network(combine: Sequence[Node]) -> list[Node]:
    return walk(combine, stop=lambda n: n.level < Level.STATE)


def through_combine(
    fold: Fold,
    gradients: Mapping[int, Node],
    wanted: tuple[str, Sequence[int]],
    states: tuple[Sequence[Node], Sequence[Node]],
) -> dict[int, Node]:
    """From the gradients of combine(*states), those of some components of state "a" or "b"."""
    side, components = wanted
    leaves = {at: fold.state(side)[at] for at in components}
    nodes = network(fold.combine)
    varying = varying_with([*leaves.values()], nodes)
    pending: dict[Node, list[Node]] = defaultdict(list)
    for at, gradient in gradients.items():
        if fold.combine[at] in varying:
            pending[fold.combine[at]].append(gradient)
    for n in reversed(nodes):
        if n in pending and n.args:
            for operand, term in passed_back(n, added(pending[n]), varying):
                pending[operand].append(term)
    found = {at: added(pending[leaf]) for at, leaf in leaves.items() if leaf in pending}
    placed = dict(zip(fold.state("a") + fold.state("b"), [*states[0], *states[1]], strict=True))
    return dict(zip(found, substitute([*found.values()], placed), strict=True))
