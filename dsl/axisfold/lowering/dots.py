"""Rewrites an integer sum over inside as dot products of bytes.

Integers wrap, so any rearrangement keeps every bit. The term is multiplied out until each factor
fits in a byte. What is constant along inside, such as an offset, then multiplies a whole sum.
"""

from collections import defaultdict
from functools import reduce
from typing import NamedTuple

from axisfold.language.dtypes import I8, I32, I64
from axisfold.language.graph import Fold, Level, Loops, Node, constant, node, pick, walk, with_args
from axisfold.language.promotion import convert
from axisfold.lowering.byte_lanes import PIECE, ByteLanes, TooWide
from axisfold.lowering.nodes import make

# Of i8 values. x86 multiplies only an unsigned byte by a signed one, so `dot_signed(a, b)` may
# leave out a part of its sum that depends on `a` alone, and `dot_rest(a)` then gives that part.
DOTS = ("dot_unsigned", "dot_signed", "dot_rest")

_MOST_TERMS = 32
_ONE = constant(1, I32)
_INSIDE = convert(node("extent", I64, attr="inside", level=Level.UNIFORM), I32)


class _Term(NamedTuple):
    scale: Node  # constant along inside
    factors: tuple[Node, ...]


def is_dot(inner: Node) -> bool:
    return any(term.op in DOTS for term in dots_of(inner))


def dots_of(inner: Node) -> list[Node]:
    """The products whose sum is the fold's term."""
    term, found = Fold.of(inner).inputs[0], []
    while term.op == "add":
        term, last = term.args
        found.append(last)
    return [term, *found[::-1]]


def as_dots(sizes: tuple[int, ...], old: Node, args: list[Node]) -> Node:
    new = with_args(old, args)
    if old.op != "inner_pick" or new.dtype is not I32 or any(size % PIECE for size in sizes):
        return new
    fold, lanes = Fold.of(args[0]), ByteLanes(max(sizes))
    if len(fold.inputs) > 1 or not fold.is_plain or fold.operator(0) != "add":
        return new
    try:
        terms = _expanded(fold.inputs[0], lanes)
        terms = [each for term in terms for each in _with_offset(term, lanes)]
    except TooWide:
        return new
    varying = [factor for term in terms for factor in term.factors]
    if not varying or _loses_an_operand(varying, lanes):
        return new
    # Sums that lines or blocks share are kept apart, so that they can be taken once.
    groups: dict[tuple[Node, Loops], list[Node]] = defaultdict(list)
    for scale, factors in (term for term in terms if term.factors):
        a, b, *_ = *factors, _ONE
        for dot in _dots(a, b, lanes):
            groups[scale, dot.loops].append(dot)
    sums = [
        _times(pick(fold._replace(inputs=(_sum(dots),)).over_inside(args[0].attr), 0), scale)
        for (scale, _), dots in groups.items()
    ]
    return _sum(sums + [_times(scale, _INSIDE) for scale, factors in terms if not factors])


def _loses_an_operand(factors: list[Node], lanes: ByteLanes) -> bool:
    """As a shift by 8 does. The kernel would still be handed it, and compilers would warn."""
    nodes = walk(factors, stop=lambda n: not n.varies_inside)
    leaves = (n for n in nodes if n.op == "input" or not n.varies_inside)
    operands = {n for n in leaves if n.level > Level.UNIFORM}
    return not operands <= {*walk(map(lanes.low_byte, factors))}


def _sum(values: list[Node]) -> Node:
    return reduce(lambda a, b: make("add", a, b), values)


def _times(a: Node, b: Node) -> Node:
    if a.op == b.op == "const":
        return constant((a.attr * b.attr + 2**31) % 2**32 - 2**31, I32)
    return b if a is _ONE else a if b is _ONE else make("mul", a, b)


def _product(left: list[_Term], right: list[_Term]) -> list[_Term]:
    terms = [_Term(_times(a.scale, b.scale), a.factors + b.factors) for a in left for b in right]
    if len(terms) > _MOST_TERMS or any(len(term.factors) > 2 for term in terms):
        raise TooWide
    return terms


def _scaled(terms: list[_Term], by: int) -> list[_Term]:
    return _product(terms, [_Term(constant(by, I32), ())])


def _expanded(n: Node, lanes: ByteLanes) -> list[_Term]:
    """Terms of up to two factors, each of which is an i8."""
    if not n.varies_inside:
        return [_Term(n, ())]
    is_affine = n.op in ("add", "sub", "mul") and not all(arg.varies_inside for arg in n.args)
    if lanes.range_of(n).byte and not is_affine and n.op != "mul":
        lanes.low_byte(n)
        return [_Term(_ONE, (n,))] if lanes.range_of(n).fits(I8) else _moved(n, 128)
    operands = [_expanded(arg, lanes) for arg in n.args if n.op in ("add", "sub", "neg", "mul")]
    if not operands:
        raise TooWide
    if n.op == "mul":
        return _product(*operands)
    first = operands[0] if n.op != "neg" else []
    return _scaled(first + _scaled(operands[-1], 1 if n.op == "add" else -1), 1)


def _moved(factor: Node, offset: int) -> list[_Term]:
    """The factor, as (factor - offset) + offset."""
    if factor.op == "lookup":
        table, index = factor.args
        entries = node(
            table.op, table.dtype, attr=tuple(e - offset for e in table.attr), level=table.level
        )
        less = with_args(factor, [entries, index])
    else:
        less = make("sub", factor, offset)
    return [_Term(_ONE, (less,)), _Term(constant(offset, I32), ())]


def _with_offset(term: _Term, lanes: ByteLanes) -> list[_Term]:
    """Makes one of two signed factors unsigned, if its values lie close enough together."""
    spans = [lanes.range_of(factor) for factor in term.factors]
    if len(spans) == 2 and all(span.low < 0 for span in spans):
        for at, span in enumerate(spans):
            if span.high - span.low <= I8.highest:
                other = _Term(term.scale, (term.factors[1 - at],))
                return _product(_moved(term.factors[at], span.low), [other])
    return [term]


def _dots(a: Node, b: Node, lanes: ByteLanes) -> list[Node]:
    a, b = sorted([a, b], key=lambda n: (Loops.OUTSIDE in n.loops, Loops.AXIS in n.loops))
    for first, second in [(a, b), (b, a)]:
        if lanes.range_of(first).low >= 0:
            return [node("dot_unsigned", I32, first, second)]
    return [node("dot_signed", I32, a, b), node("dot_rest", I32, a)]
