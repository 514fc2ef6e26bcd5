"""Reverse mode over a whole graph."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from axisfold.gradients import inside, kinds, takes
from axisfold.gradients.elementwise import passed_back, varying_with
from axisfold.gradients.ranking import gathered, spread
from axisfold.gradients.scales import Scaled, in_common, through_scale
from axisfold.gradients.shifts import is_immaterial
from axisfold.gradients.totals import Totals
from axisfold.language.graph import Fold, Level, Node, part, ranks_of, walk, words
from axisfold.language.limits import MAX_SCANNED_VALUES, MAX_STATE_WIDTH

_COMPONENTS = ("pick", "inner_pick", "part")


def gradients(
    seeds: Sequence[tuple[Node, Node]], leaves: Sequence[Node], sizes: Sequence[int]
) -> dict[Node, Node]:
    """Given results and their gradients, that of each node which leads to them from a leaf.

    `sizes` are those of an inside that the op folds over. A value that does not vary along it is
    then one value, and not one for each line, and its gradient does not vary either.
    """
    found = _gradients(seeds, leaves, sizes, sparing=False)
    nodes = walk(found[leaf] for leaf in leaves if leaf in found)
    states = [Fold.of(n).inputs for n in nodes if n.op == "scan"]
    # An f64 counts twice. Near the limit, its scans would leave a kernel no room for long lines.
    fits = sum(map(words, states)) <= MAX_SCANNED_VALUES
    fits &= all(len(state) <= MAX_STATE_WIDTH for state in states)
    return found if fits else _gradients(seeds, leaves, sizes, sparing=True)


def _gradients(
    seeds: Sequence[tuple[Node, Node]], leaves: Sequence[Node], sizes: Sequence[int], sparing: bool
) -> dict[Node, Node]:
    results = [result for result, _ in seeds]
    nodes = walk(results, stop=lambda n: n.level <= Level.UNIFORM)
    varying = varying_with(leaves, (n for n in nodes if not _needs_none(n, results)))
    totals, found = Totals(), {}
    pending: dict[Node, list[Scaled]] = defaultdict(list)
    components: dict[Node, dict[int, Scaled]] = defaultdict(dict)

    def is_repeated(operand: Node, n: Node) -> bool:
        return bool(sizes) and not operand.varies_inside and (n.varies_inside or n.op == "inner")

    for result, seed in seeds:
        if result in varying:
            pending[result].append(Scaled(seed))
    for n in reversed(nodes):
        if n in components:
            values, waiting = in_common(components[n].values())
            given = dict(zip(components[n], values, strict=True))
            passed = _from_components(n, given, varying, sizes, sparing)
        elif n in pending:
            values, waiting = in_common(pending[n])
            gradient = Scaled(totals.gathered(values), waiting)
            found[n] = gradient.node
            if n.op in _COMPONENTS:
                components[n.args[0]][n.attr] = gradient
            if n.op in (*_COMPONENTS, "input"):
                continue
            if (scaled := through_scale(n, gradient)) and not is_repeated(scaled[0], n):
                pending[scaled[0]].append(scaled[1])
                continue
            passed = _from_value(n, gradient.value, varying)
        else:
            continue
        is_along = n.level == Level.ELEMENT or n.op in ("fold", "kth")
        for operand, term in passed:
            share = Scaled(term, waiting)
            if is_repeated(operand, n):
                share = _summed_over_inside(share)
            if is_along and operand.level == Level.LINE:
                share = Scaled(totals.total(share.value, ranks_of(n.args)), share.waiting)
            pending[operand].append(share)
    return found


def _from_value(n: Node, gradient: Node, varying: set[Node]) -> Iterator[tuple[Node, Node]]:
    if n.op == "take":
        yield n.args[0], takes.of_source(n, gradient)
    elif n.op == "kth":
        yield n.args[0], kinds.of_rank(n, gradient)
    else:
        yield from passed_back(n, gradient, varying)


def _summed_over_inside(share: Scaled) -> Scaled:
    if any(scale.varies_inside for scale in share.waiting):
        return Scaled(inside.total_over_inside(share.node))
    return Scaled(inside.total_over_inside(share.value), share.waiting)


def _needs_none(n: Node, results: Sequence[Node]) -> bool:
    is_extreme = n.op == "pick" and Fold.of(n.args[0]).operator(n.attr) in ("maximum", "minimum")
    return is_extreme and is_immaterial(n, results)


def _from_components(
    n: Node, given: Mapping[int, Node], varying: set[Node], sizes: Sequence[int], sparing: bool
) -> Iterator[tuple[Node, Node]]:
    if n.op == "top_k":
        yield n.args[0], spread(given[0], part(n, 1), n.args[0].ranks)
    elif n.op == "spread":
        yield n.args[0], gathered(given[0], n.args[1])
    elif n.op == "inner":
        for at, term in inside.of_inputs(n, given, varying, sizes).items():
            yield Fold.of(n).inputs[at], term
    else:
        for at, term in kinds.of_inputs(n, given, varying, sparing).items():
            yield Fold.of(n).inputs[at], term
