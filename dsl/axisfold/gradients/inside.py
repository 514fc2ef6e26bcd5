"""The gradients of folds over inside, which has no scan to give an element its neighbours."""

from collections.abc import Sequence

from axisfold.gradients.elementwise import through_combine
from axisfold.gradients.in_order import Vector, varying_components
from axisfold.gradients.kinds import ranked_input, shared_evenly
from axisfold.gradients.terms import added, is_finite, plain_fold, times
from axisfold.language.context import Trace, active_trace
from axisfold.language.dtypes import BOOL, I32
from axisfold.language.functions import count, index
from axisfold.language.graph import Fold, Node, constant, kind_name, pick, substitute
from axisfold.language.limits import MAX_INSIDE, MAX_UNROLLED_INSIDE
from axisfold.language.location import mistake
from axisfold.language.promotion import convert
from axisfold.language.rescaling import product_of_others
from axisfold.language.tensor import Inside, Tensor
from axisfold.lowering.nodes import make, select, select_or

_POSITION, _EXTENT = index(Inside).node, count(Inside).node


def _folded(name: str, operator: str, identity: float, value: Node) -> Node:
    return pick(plain_fold(operator, identity, value).over_inside(name), 0)


def _sum(value: Node) -> Node:
    return _folded("sum", "or" if value.dtype is BOOL else "add", 0, value)


def total_over_inside(term: Node) -> Node:
    return _sum(term) if term.varies_inside else times(term, convert(_EXTENT, term.dtype))


def folding_inside(value: Node) -> Node:
    """The same value, in a way that makes its kernel one that folds over inside."""
    return select(_sum(make("eq", _POSITION, 0)), value, value)


def of_inputs(n: Node, gradients: Vector, varying: set[Node], sizes: Sequence[int]) -> Vector:
    fold = Fold.of(n)
    found: dict[int, list[Node]] = {}
    rest = {}
    for at, gradient in gradients.items():
        operator = fold.operator(at) if fold.is_plain else None
        if operator == "add":
            source, share = at, gradient
        elif operator == "mul":
            source, share = at, times(gradient, _product_of_others(fold.inputs[at], sizes))
        elif (ranked := ranked_input(fold, at)) is not None:
            source, share = ranked, shared_evenly(gradient, fold.inputs[ranked], pick(n, at), _sum)
        else:
            rest[at] = gradient
            continue
        found.setdefault(source, []).append(share)
    for at, share in _of_loop(n, rest, varying, sizes).items() if rest else ():
        found.setdefault(at, []).append(share)
    return {at: added(terms) for at, terms in found.items() if fold.inputs[at] in varying}


def _product_of_others(value: Node, sizes: Sequence[int]) -> Node:
    """Divides each factor out of the whole, but for those that are 0 or not finite.

    The first two of those are set apart by themselves, which keeps second derivatives right.
    """

    def product(mask: Node) -> Node:
        return _folded("prod", "mul", 1, select_or(mask, value, 1))

    divides = make("and", make("ne", value, 0), is_finite(value))
    token = active_trace.set(Trace(value.dtype, tuple(sizes)))
    try:
        factor = Tensor(select_or(divides, value, 1))
        others = product_of_others(factor, Tensor(product(divides)), Inside).node
    finally:
        active_trace.reset(token)
    left, apart = make("not", divides), []
    for _ in range(2):
        first = _folded("min", "minimum", I32.highest, select_or(left, _POSITION, MAX_INSIDE))
        apart.append(make("eq", _POSITION, first))
        left = make("and", left, make("ne", _POSITION, first))
    for mask in (*apart, left):
        others = times(others, select(mask, 1, product(mask)))
    return others


def _of_loop(n: Node, gradients: Vector, varying: set[Node], sizes: Sequence[int]) -> Vector:
    """Writes out the loop that combines the elements in order, and goes back through it."""
    if sizes[-1] > MAX_UNROLLED_INSIDE:
        raise mistake(
            f"{kind_name(n)} has a gradient over an inside of at most {MAX_UNROLLED_INSIDE}, not "
            f"{sizes[-1]}; write it with af.sum, af.prod, af.max and af.min, which have no limit"
        )
    fold = Fold.of(n)
    wanted = [at for at, value in enumerate(fold.inputs) if value in varying]
    components, placeholders = varying_components(fold, varying), fold.state("a") + fold.state("b")
    state: Sequence[Node] = fold.identity
    steps = []
    for place in range(sizes[-1]):
        is_here = make("eq", _POSITION, place)
        element = [_sum(select_or(is_here, value, 0)) for value in fold.inputs]
        steps.append((place, is_here, (state, element)))
        state = substitute(fold.combine, dict(zip(placeholders, [*state, *element], strict=True)))
    zeros = [constant(0, value.dtype) for value in fold.inputs]
    found: dict[int, Node] = {}
    for place, is_here, met in reversed(steps):
        for at, share in through_combine(fold, gradients, ("b", wanted), met).items():
            found[at] = select(is_here, share, found.get(at, zeros[at]))
        earlier = through_combine(fold, gradients, ("a", components), met)
        if place >= sizes[0]:  # a call with a smaller inside has no such step
            exists = make("lt", place, convert(_EXTENT, I32))
            earlier = {
                at: select(exists, earlier.get(at, zeros[at]), gradients.get(at, zeros[at]))
                for at in sorted({*earlier, *gradients})
            }
        gradients = earlier
    return found
