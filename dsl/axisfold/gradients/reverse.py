"""Reverse mode over a whole graph."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from axisfold.gradients import kinds
from axisfold.gradients.elementwise import passed_back, varying_with
from axisfold.gradients.ranking import gathered, spread
from axisfold.gradients.scales import Scaled, in_common, through_scale
from axisfold.gradients.shifts import is_immaterial
from axisfold.gradients.totals import Totals
from axisfold.language.graph import Fold, Level, Node, part, ranks_of, walk, words
from axisfold.language.limits import MAX_SCANNED_VALUES, MAX_STATE_WIDTH


def gradients(seeds: Sequence[tuple[Node, Node]], leaves: Sequence[Node]) -> dict[Node, Node]:
    """Given results and their gradients, that of each node which leads to them from a leaf."""
    found = _gradients(seeds, leaves, sparing=False)
    nodes = walk(found[leaf] for leaf in leaves if leaf in found)
    states = [Fold.of(n).inputs for n in nodes if n.op == "scan"]
    # An f64 counts twice. Near the limit, its scans would leave a kernel no room for long lines.
    fits = sum(map(words, states)) <= MAX_SCANNED_VALUES
    fits &= all(len(state) <= MAX_STATE_WIDTH for state in states)
    return found if fits else _gradients(seeds, leaves, sparing=True)


def _gradients(
    seeds: Sequence[tuple[Node, Node]], leaves: Sequence[Node], sparing: bool
) -> dict[Node, Node]:
    results = [result for result, _ in seeds]
    nodes = walk(results, stop=lambda n: n.level <= Level.UNIFORM)
    varying = varying_with(leaves, (n for n in nodes if not _needs_none(n, results)))
    totals, found = Totals(), {}
    pending: dict[Node, list[Scaled]] = defaultdict(list)
    components: dict[Node, dict[int, Scaled]] = defaultdict(dict)
    for result, seed in seeds:
        if result in varying:
            pending[result].append(Scaled(seed))
    for n in reversed(nodes):
        if n in components:
            values, waiting = in_common(components[n].values())
            given = dict(zip(components[n], values, strict=True))
            passed = _from_components(n, given, varying, sparing)
        elif n in pending:
            values, waiting = in_common(pending[n])
            gradient = Scaled(totals.gathered(values), waiting)
            found[n] = gradient.node
            if n.op in ("pick", "part"):
                components[n.args[0]][n.attr] = gradient
            if n.op in ("pick", "part", "input"):
                continue
            if scaled := through_scale(n, gradient):
                pending[scaled[0]].append(scaled[1])
                continue
            passed = passed_back(n, gradient.value, varying)
        else:
            continue
        is_along = n.level == Level.ELEMENT or n.op == "fold"
        for operand, term in passed:
            is_shared = is_along and operand.level == Level.LINE
            value = totals.total(term, ranks_of(n.args)) if is_shared else term
            pending[operand].append(Scaled(value, waiting))
    return found


def _needs_none(n: Node, results: Sequence[Node]) -> bool:
    is_extreme = n.op == "pick" and Fold.of(n.args[0]).operator(n.attr) in ("maximum", "minimum")
    return is_extreme and is_immaterial(n, results)


def _from_components(
    n: Node, given: Mapping[int, Node], varying: set[Node], sparing: bool
) -> Iterator[tuple[Node, Node]]:
    if n.op == "top_k":
        yield n.args[0], spread(given[0], part(n, 1), n.args[0].ranks)
    elif n.op == "spread":
        yield n.args[0], gathered(given[0], n.args[1])
    else:
        for at, term in kinds.of_inputs(n, given, varying, sparing).items():
            yield Fold.of(n).inputs[at], term
