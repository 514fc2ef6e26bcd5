"""Reverse mode over a whole graph."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from axisfold.gradients import kinds
from axisfold.gradients.elementwise import passed_back, varying_with
from axisfold.gradients.shifts import is_immaterial
from axisfold.gradients.terms import Term
from axisfold.gradients.totals import Totals
from axisfold.language.graph import Fold, Level, Node, node, part, ranks_of, walk
from axisfold.language.location import mistake


def gradients(seeds: Sequence[tuple[Node, Node]], leaves: Sequence[Node]) -> dict[Node, Node]:
    """Given results and their gradients, that of each node which leads to them from a leaf."""
    results = [result for result, _ in seeds]
    nodes = walk(results, stop=lambda n: n.level <= Level.UNIFORM)
    varying = varying_with(leaves, (n for n in nodes if not _needs_none(n, results)))
    totals, found = Totals(), {}
    pending: dict[Node, list[Term]] = defaultdict(list)
    components: dict[Node, dict[int, Term]] = defaultdict(dict)
    for result, seed in seeds:
        if result in varying:
            pending[result].append(Term(seed))
    for n in reversed(nodes):
        if n in pending:
            gradient = totals.gathered(pending[n])
            found[n] = gradient.node
            if n.op in ("pick", "part"):
                components[n.args[0]][n.attr] = gradient
            passed = () if n.op in ("pick", "part", "input") else passed_back(n, gradient, varying)
        else:
            passed = _from_components(n, components[n], varying) if n in components else ()
        is_along = n.level == Level.ELEMENT or n.op == "fold"
        for operand, term in passed:
            is_shared = is_along and operand.level == Level.LINE
            pending[operand] += totals.total(term, ranks_of(n.args)) if is_shared else [term]
    return found


def _needs_none(n: Node, results: Sequence[Node]) -> bool:
    is_extreme = n.op == "pick" and Fold.of(n.args[0]).operator(n.attr) in ("maximum", "minimum")
    return is_extreme and is_immaterial(n, results)


def _from_components(
    n: Node, given: Mapping[int, Term], varying: set[Node]
) -> Iterator[tuple[Node, Term]]:
    if n.op == "spread":
        raise mistake("af.top_k has a gradient, but that gradient has none")
    if n.op == "top_k":
        (value, scale), source = given[0], n.args[0]
        spread = node("spread", n.dtype, value, part(n, 1), attr=source.ranks)
        yield source, Term(part(spread, 0), scale)
        return
    for at, term in kinds.of_inputs(n, given, varying).items():
        yield Fold.of(n).inputs[at], term
