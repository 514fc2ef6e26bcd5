"""What an expert would do by hand, as rewrites that apply to any op.

One rule binds them all: a rewrite changes no bit of what plain IEEE evaluation gives. The sole
licence is a sum's accumulator, whose rounding already depends on the order of its terms.
"""

import math
from collections import Counter
from collections.abc import Sequence
from functools import reduce

from axisfold.language.dtypes import BOOL
from axisfold.language.graph import (
    Fold,
    Level,
    Node,
    Rule,
    constant,
    explained,
    pick,
    rewrite,
    state,
    walk,
    with_args,
)
from axisfold.lowering.guards import arms_around
from axisfold.lowering.nodes import make, select

_FAST = {"maximum": "max_fast", "minimum": "min_fast"}


def optimise(roots: Sequence[Node], own_rules: Sequence[Rule]) -> list[Node]:
    optimised = _cheapen_exp(rewrite(roots, _exp_of_minus_abs))
    for rule in (_divide_by_power_of_two, *own_rules):
        optimised = rewrite(optimised, rule)
    return optimised


def _exp_of_minus_abs(old: Node, args: list[Node]) -> Node:
    """exp cannot tell where(v < 0, v, -v) from -abs(v)."""
    if old.op == "exp" and args[0].op == "where" and old.level >= Level.LINE:
        condition, value, other = args[0].args
        if condition is make("lt", value, 0) and other is make("neg", value):
            return make("exp", make("neg", make("abs", value)))
    return with_args(old, args)


def _cheapen_exp(roots: Sequence[Node]) -> list[Node]:
    """exp of a value that cannot be positive needs no overflow handling."""
    nonpositive: set[Node] = set()
    for n in walk(roots):
        if _is_nonpositive(n, [arg in nonpositive for arg in n.args]):
            nonpositive.add(n)

    def rule(old: Node, args: list[Node]) -> Node:
        if old.op == "exp" and old.level >= Level.LINE and old.args[0] in nonpositive:
            return make("exp_nonpositive", *args)
        return with_args(old, args)

    return rewrite(roots, rule)


def _is_nonpositive(n: Node, known: list[bool]) -> bool:
    match n.op:
        case "const":
            return bool(n.attr <= 0)
        case "sub":
            return n.dtype.is_float and _is_upper_bound(n.args[1], of=n.args[0])
        case "neg":
            is_square = n.args[0].op == "mul" and n.args[0].args[0] is n.args[0].args[1]
            return n.dtype.is_float and (n.args[0].op == "abs" or is_square)
        case "add":
            return n.dtype.is_float and all(known)
        case "maximum":
            return all(known)
        case "minimum":
            return any(known)
        case "where":
            return all(known[1:])
    return False


def _is_upper_bound(bound: Node, of: Node) -> bool:
    if bound.op not in ("pick", "inner_pick"):
        return bound.op == "maximum" and of in bound.args
    if bound.op == "pick" and of.level < Level.ELEMENT:  # an empty line has it, and no maximum
        return False
    fold, at = Fold.of(bound.args[0]), bound.attr
    return fold.operator(at) == "maximum" and fold.inputs[at] is of


def extreme_with_literal(old: Node, args: list[Node]) -> Node:
    if old.op in _FAST and old.dtype.is_float and Level.LINE <= old.level < Level.STATE:
        for literal, other in (args, args[::-1]):
            if literal.op == "const" and not math.isnan(literal.attr):
                return make(_FAST[old.op], literal, other)
    return with_args(old, args)


def sticky_nan(old: Node, args: list[Node]) -> Node:
    """A kind made only of maximum and minimum tracks NaN in a flag, not through every operation."""
    if old.op != "pick":
        return with_args(old, args)
    fold = Fold.of(args[0])
    sources = _nan_sources(fold)
    if sources is None:
        return with_args(old, args)
    watched = [i for i, value in enumerate(fold.inputs) if value.op != "const"]
    width = len(fold.inputs)
    dtypes = [value.dtype for value in fold.inputs] + [BOOL] * len(watched)
    a, b = state("a", dtypes)[width:], state("b", dtypes)[width:]
    flags = [make("and", left, right) for left, right in zip(a, b, strict=True)]

    def fast(n: Node, operands: list[Node]) -> Node:
        return make(_FAST[n.op], *operands) if n.op in _FAST else n

    flagged = Fold(
        (*fold.inputs, *(make("eq", fold.inputs[i], fold.inputs[i]) for i in watched)),
        (*fold.identity, *[constant(True, BOOL)] * len(watched)),
        (*rewrite(fold.combine, fast), *flags),
        (*rewrite(fold.step, fast), *flags),
    ).node(args[0].attr)
    clean = [pick(flagged, width + k) for k, i in enumerate(watched) if i in sources[old.attr]]
    value = pick(flagged, old.attr)
    if not clean:
        return value
    all_clean = reduce(lambda x, y: make("and", x, y), clean)
    return explained(
        select(all_clean, value, constant(math.nan, value.dtype)), "NaN if the line had one"
    )


def _nan_sources(fold: Fold) -> list[set[int]] | None:
    """For each component, the inputs whose NaN reaches it, if that is so in every fold order."""
    network = walk(fold.combine + fold.step)
    if not all(n.dtype.is_float and n.op in ("state", *_FAST) for n in network):
        return None
    if any(n.op == "const" and math.isnan(n.attr) for n in fold.inputs + fold.identity):
        return None

    def reached(result: Node, side: str) -> set[int]:
        return {n.attr[1] for n in walk([result]) if n.op == "state" and n.attr[0] == side}

    sources = [reached(result, "a") for result in fold.combine]
    symmetric = sources == [reached(result, "b") for result in fold.combine]
    closed = all(i in own and all(sources[j] <= own for j in own) for i, own in enumerate(sources))
    return sources if symmetric and closed else None


def _divide_by_power_of_two(old: Node, args: list[Node]) -> Node:
    """No other reciprocal is exact."""
    if old.op == "div" and old.level >= Level.LINE and args[1].op == "const":
        fraction, exponent = math.frexp(args[1].attr)
        if abs(fraction) == 0.5 and abs(exponent) < 126:
            return explained(make("mul", args[0], 1 / args[1].attr), f"Divides by {args[1].attr:g}")
    return with_args(old, args)


def lone_products(roots: Sequence[Node]) -> set[Node]:
    """Float products that most lines read once, so that fusing one saves its multiplication."""
    arms = arms_around(roots)
    readers = Counter(arg for n in arms for arg in n.args if arms[n] == arms[arg]) + Counter(roots)
    return {n for n in arms if n.op == "mul" and n.dtype.is_float and readers[n] <= 1}


def fuse_into_accumulators(fold: Fold, products: set[Node]) -> Fold:
    """The fold, with each sum of one of those products stepping by a fused multiply-add."""
    steps = [
        make("fma", *term.args, total)
        if fold.operator(at) == "add" and term in products and term.level == Level.ELEMENT
        else fold.step[at]
        for at, (term, total) in enumerate(zip(fold.inputs, fold.state("a"), strict=True))
    ]
    return fold._replace(step=tuple(steps))


def drop_infinite_operands(old: Node, args: list[Node]) -> Node:
    """Simplifies a step whose element has constant components, as in top2(x, af.lowest)."""
    if old.op in _FAST.values() and old.level == Level.STATE:
        loses = -math.inf if old.op == "max_fast" else math.inf
        for literal, other in (args, args[::-1]):
            if literal.op == "const" and math.isinf(literal.attr):
                return other if literal.attr == loses else literal
    return with_args(old, args)
