"""What a call must meet so that no run-time integer wraps to fit a tensor's dtype."""

from collections.abc import Iterator, Sequence

from axisfold.language.dtypes import BOOL, I32, WEAK_INT, DType
from axisfold.language.graph import Level, Node, constant, node, walk
from axisfold.language.primitives import primitive
from axisfold.language.promotion import is_narrowed

Span = tuple[Node, Node]  # the least and the greatest value, on the host


def fit_requirements(results: Sequence[Node]) -> Iterator[tuple[Node, str]]:
    """Each condition, and its message."""
    nodes = walk(results)
    names = _names(nodes)
    for n in filter(is_narrowed, nodes):
        (integer,) = n.args
        subject = " and ".join(names[n]) or "literals"
        if integer.args:
            subject = f"a value made from {subject}"
        yield _within((integer, integer), n.dtype), f"{subject} must fit in {n.dtype}{_ADVICE}"
    spans = _spans(nodes)
    comparisons = (n for n in nodes if primitive(n.op).compares or n.op in ("minimum", "maximum"))
    for n in dict.fromkeys(arg for each in comparisons for arg in each.args):
        if n in spans and n.op in ("add", "sub") and names[n]:
            subject = f"a position moved by {' and '.join(names[n])}"
            yield _within(spans[n], I32), f"{subject} must fit in i32{_ADVICE}"


_ADVICE = "; for more room, af.cast what it meets to a wider dtype"


def _names(nodes: list[Node]) -> dict[Node, list[str]]:
    """The scalars and counts that each value is made from."""
    names: dict[Node, list[str]] = {}
    for n in nodes:
        if n.op == "scalar":
            names[n] = [f"`{n.attr}`"]
        elif n.op == "count":
            names[n] = ["af.count()"]
        elif n.op == "extent":
            names[n] = [f"af.count(af.{n.attr.title()})"]
        else:
            names[n] = list(dict.fromkeys(name for arg in n.args for name in names[arg]))
    return names


def _spans(nodes: list[Node]) -> dict[Node, Span]:
    """Of the sums and differences of positions and host integers, as in `af.index() + window`."""
    spans: dict[Node, Span] = {}
    for n in (n for n in nodes if n.dtype is I32):
        if n.op in ("index", "position"):
            op = "count" if n.op == "index" else "extent"
            length = node(op, WEAK_INT, attr=n.attr, level=Level.UNIFORM)
            last = node("sub", WEAK_INT, length, constant(1, WEAK_INT))
            spans[n] = constant(0, WEAK_INT), last
        elif n.op == "const" or is_narrowed(n):
            value = n.args[0] if n.args else constant(n.attr, WEAK_INT)
            spans[n] = value, value
        elif n.op in ("add", "sub") and all(arg in spans for arg in n.args):
            (a_low, a_high), b = (spans[arg] for arg in n.args)
            b_low, b_high = b if n.op == "add" else b[::-1]
            spans[n] = node(n.op, WEAK_INT, a_low, b_low), node(n.op, WEAK_INT, a_high, b_high)
    return spans


def _within(span: Span, dtype: DType) -> Node:
    above = node("le", BOOL, constant(dtype.lowest, WEAK_INT), span[0])
    below = node("le", BOOL, span[1], constant(dtype.highest, WEAK_INT))
    return node("and", BOOL, above, below)
