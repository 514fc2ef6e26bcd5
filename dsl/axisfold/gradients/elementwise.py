"""Reverse mode over elementwise operations."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence

from axisfold.gradients.slopes import FLAT, SLOPES
from axisfold.gradients.terms import Term, added
from axisfold.language.graph import Level, Node, walk
from axisfold.language.promotion import convert


def varying_with(leaves: Collection[Node], nodes: Iterable[Node]) -> set[Node]:
    """Those of the nodes, given in order, that a small change in a leaf can change."""
    found = set(leaves)
    for n in nodes:
        carries = n.op in ("fold", "scan") or (n.dtype.is_float and n.op not in FLAT)
        if carries and not found.isdisjoint(n.args):
            found.add(n)
    return found


def passed_back(n: Node, gradient: Term, varying: set[Node]) -> Iterator[tuple[Node, Term]]:
    """What each operand gets of a node's gradient."""
    for operand, factors in zip(n.args, SLOPES[n.op](n, *n.args), strict=True):
        if factors is not None and operand in varying:
            value, scale = gradient.times(*factors)
            yield operand, Term(convert(value, operand.dtype), scale)


def network(combine: Sequence[Node]) -> list[Node]:
    return walk(combine, stop=lambda n: n.level < Level.STATE)


def through_combine(
    combine: Sequence[Node], gradients: Mapping[int, Term], leaves: Mapping[int, Node]
) -> dict[int, Term]:
    """From gradients of a combine function's results, those of some of its placeholders."""
    nodes = network(combine)
    varying = varying_with([*leaves.values()], nodes)
    pending: dict[Node, list[Term]] = defaultdict(list)
    for at, gradient in gradients.items():
        if combine[at] in varying:
            pending[combine[at]].append(gradient)
    for n in reversed(nodes):
        for operand, term in (
            passed_back(n, added(pending[n]), varying) if n in pending and n.args else ()
        ):
            pending[operand].append(term)
    return {at: added(pending[leaf]) for at, leaf in leaves.items() if leaf in pending}
