"""The gradients of folds and scans. Each function gives those of the inputs, by component."""

from collections.abc import Callable

from axisfold.gradients.elementwise import network, through_combine
from axisfold.gradients.in_order import Vector, of_states, running, varying_components
from axisfold.gradients.terms import (
    added,
    along,
    is_extreme,
    is_normal,
    masked,
    over,
    plain_fold,
    reordered,
    running_sum,
    summed,
    times,
)
from axisfold.language.addressing import INDEX
from axisfold.language.context import Trace, active_trace
from axisfold.language.graph import (
    Fold,
    Node,
    Scan,
    constant,
    kind_name,
    node,
    part,
    pick,
    state,
    substitute,
    walk,
)
from axisfold.language.primitives import primitive
from axisfold.language.rescaling import float_product
from axisfold.language.tensor import Tensor
from axisfold.language.windows import size_of
from axisfold.lowering.nodes import make

_OPPOSITE = {"maximum": "minimum", "minimum": "maximum"}
_BUILT_IN_EXTREMES = ("max", "min", "cummax", "cummin", "moving_max", "moving_min", "_last_one")
_CHOOSING = ("state", "const", "where", "and", "or", "xor", "not", *_OPPOSITE)


def of_inputs(n: Node, gradients: Vector, varying: set[Node], sparing: bool) -> Vector:
    """`sparing` gives up the in-order loop's shares at a fold's ties, and scans fewer values."""
    fold = Fold.of(n)
    of_custom = _of_wide_fold if sparing and n.op == "fold" else _of_loop
    if not fold.is_plain:
        return of_custom(n, gradients, varying)
    found = {}
    for at, gradient in gradients.items():
        operator, value = str(fold.operator(at)), fold.inputs[at]
        if value not in varying:
            continue
        alone = plain_fold(operator, fold.identity[at].attr, value).node(n.attr)
        if operator == "add" and n.op == "fold":
            found[at] = gradient
        elif operator == "add":
            back = n.attr._replace(reverse=not n.attr.reverse, commutative=True)
            total = plain_fold("add", 0, along(gradient, part(n, at)))
            found[at] = part(_moving_like(n, total, back), 0)
        elif operator == "mul":
            found[at] = (_of_product if n.op == "fold" else _of_running_product)(alone, gradient)
        elif kind_name(n) not in _BUILT_IN_EXTREMES:
            found[at] = of_custom(alone, {0: gradient}, varying)[0]
        elif n.op == "fold":
            found[at] = shared_evenly(gradient, value, pick(n, at))
        else:
            found[at] = _of_running_extreme(n, at, gradient)
    return found


def has_own_gradient(window: Node) -> bool:
    """Any other window has that of the two scans which it can be written as."""
    fold = Fold.of(window)
    operators = {fold.operator(at) for at in range(len(fold.inputs))}
    return fold.is_plain and (operators == {"add"} or kind_name(window) in _BUILT_IN_EXTREMES)


def _moving_like(n: Node, fold: Fold, order: Scan) -> Node:
    """A scan, or a window of the same size."""
    return fold.window(order, size_of(n)) if n.op == "window" else fold.node(order)


def of_rank(kth: Node, gradient: Node) -> Node:
    value = kth.args[0]
    both_nan = make("and", make("ne", value, value), make("ne", kth, kth))
    is_tied = make("or", make("eq", value, kth), both_nan)
    return masked(over(gradient, summed(masked(constant(1, value.dtype), is_tied))), is_tied)


def shared_evenly(
    gradient: Node, value: Node, chosen: Node, total: Callable[[Node], Node] = summed
) -> Node:
    is_tied = is_extreme(value, chosen)
    return masked(over(gradient, total(masked(constant(1, value.dtype), is_tied))), is_tied)


def _tally(operator: str, key: Node, amount: Node) -> Fold:
    """The fold of the extreme key, and of the sum of the amounts that come with that key."""
    a, b = (state(side, [key.dtype] * 2) for side in "ab")
    extreme = make(operator, a[0], b[0])
    shares = [masked(side[1], is_extreme(side[0], extreme)) for side in (a, b)]
    worst = key.dtype.lowest if operator == "maximum" else key.dtype.highest
    identity, combine = (
        (constant(worst, key.dtype), constant(0, key.dtype)),
        (extreme, make("add", *shares)),
    )
    return Fold((key, amount), identity, combine, combine)


def _rounds(n: Node) -> bool:
    return primitive(n.op).rounds or bool(primitive(n.op).ulps)


def _of_running_extreme(n: Node, at: int, gradient: Node) -> Node:
    """An element gets an even share from each later place where it still ties for the extreme."""
    fold, order = Fold.of(n), n.attr._replace(name="ties")
    value, operator = fold.inputs[at], str(fold.operator(at))
    if n.op == "window" and any(each.dtype.is_float and _rounds(each) for each in walk([value])):
        # Two kernels compare it, and each might round it in its own way. So one writes it for both.
        value = node("take", value.dtype, value, INDEX)
    counted = _moving_like(n, _tally(operator, value, constant(1, value.dtype)), order)
    share = make("div", gradient, make("maximum", part(counted, 1), 1))
    back = order._replace(name="shares", reverse=not order.reverse)
    gathered = _moving_like(n, _tally(_OPPOSITE[operator], part(counted, 0), share), back)
    return masked(part(gathered, 1), make("eq", value, part(gathered, 0)))


def _around(n: Node) -> list[list[Node]]:
    """The fold of the elements before each one, and of those after it."""
    return [running(Fold.of(n), Scan(kind_name(n), way, True, True)) for way in (False, True)]


def _of_product(n: Node, gradient: Node) -> Node:
    """The product of the others. Part of a line may leave the range where the whole does not."""
    value = n.args[0]
    token = active_trace.set(Trace(value.dtype))
    try:
        whole = float_product(Tensor(value), Tensor(pick(n, 0))).node
    finally:
        active_trace.reset(token)
    (before,), (after,) = _around(n)
    is_in_range = make("and", is_normal(before), is_normal(after))
    multiplies = make("or", is_in_range, make("not", is_normal(whole)))
    others = times(before, after)
    is_lost = make("and", make("eq", whole, 0), make("ne", others, others))  # 0 met an overflow
    others = masked(others, make("not", is_lost))
    return times(gradient, reordered(multiplies, others, over(whole, value)))


def _of_running_product(n: Node, gradient: Node) -> Node:
    value, order = n.args[0], n.attr
    (before,), later = of_states(n, {0: gradient}, {value})
    after = make("mul", before, value)
    weighted = times(gradient, before if order.exclusive else after)
    divided = over(running_sum(weighted, not order.reverse, order.exclusive), value)
    multiplies = make("or", is_normal(later[0]), make("not", is_normal(after)))
    return reordered(multiplies, times(later[0], before), divided)


def _of_element(fold: Fold, before: list[Node], gradients: Vector, varying: set[Node]) -> Vector:
    wanted = [at for at, value in enumerate(fold.inputs) if value in varying]
    return through_combine(fold, gradients, ("b", wanted), (before, fold.inputs))


def _of_loop(n: Node, gradients: Vector, varying: set[Node]) -> Vector:
    return _of_element(Fold.of(n), *of_states(n, gradients, varying), varying)


def _of_wide_fold(n: Node, gradients: Vector, varying: set[Node]) -> Vector:
    """Tied values share an order statistic evenly. For the rest, the loop's end is one combine."""
    fold = Fold.of(n)
    before, after = _around(n)
    found: dict[int, list[Node]] = {}
    rest = {}
    for at, gradient in gradients.items():
        if (source := ranked_input(fold, at)) is None:
            rest[at] = gradient
        elif fold.inputs[source] in varying:
            share = shared_evenly(gradient, fold.inputs[source], pick(n, at))
            found.setdefault(source, []).append(share)
    met = dict(zip(fold.state("a") + fold.state("b"), [*before, *fold.inputs], strict=True))
    halves = substitute(fold.combine, met), after
    later = through_combine(fold, rest, ("a", varying_components(fold, varying)), halves)
    for at, term in _of_element(fold, before, later, varying).items():
        found.setdefault(at, []).append(term)
    return {at: added(terms) for at, terms in found.items()}


def ranked_input(fold: Fold, at: int) -> int | None:
    """The input that a component is an order statistic of: it only compares and copies that one."""
    reached = {at}
    for _ in fold.inputs:
        nodes = network([fold.combine[each] for each in reached])
        reached |= {n.attr[1] for n in nodes if n.op == "state"}
    sources = [each for each in reached if fold.inputs[each].op != "const"]
    chooses = all(n.op in _CHOOSING or primitive(n.op).compares for n in nodes)
    return sources[0] if chooses and len(sources) == 1 else None
