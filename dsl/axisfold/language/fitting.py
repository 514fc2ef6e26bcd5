"""What a call must meet so that no run-time integer wraps to fit a tensor's dtype."""

from collections.abc import Iterator, Sequence

from axisfold.language.dtypes import BOOL, I32, WEAK_INT, DType
from axisfold.language.graph import Level, Node, constant, node, walk
from axisfold.language.primitives import primitive
from axisfold.language.promotion import is_narrow, is_narrowed, narrowed_while_varying
from axisfold.language.spans import Span, span_of, whole_range


def fit_requirements(results: Sequence[Node]) -> Iterator[tuple[Node, str]]:
    """Each condition, and its message."""
    nodes = walk(results)
    names = _names(nodes)
    for integer, dtype, span in _narrowed(nodes):
        subject = " and ".join(names[integer]) or "literals"
        if integer.args:
            subject = f"a value made from {subject}"
        if not all(_surely_fits(end, dtype) for end in span):
            yield _within(span, dtype), f"{subject} must fit in {dtype}{_ADVICE}"
    weak = narrowed_while_varying()
    spans = _spans(nodes, weak)
    for n in (n for n in spans if n in weak and n.op != "where"):
        if not all(_surely_fits(end, n.dtype) for end in spans[n]):
            subject = f"a value made from {' and '.join(names[n]) or 'literals'}"
            yield _within(spans[n], n.dtype), f"{subject} must fit in {n.dtype}{_ADVICE}"
    comparisons = (n for n in nodes if primitive(n.op).compares or n.op in ("minimum", "maximum"))
    for n in dict.fromkeys(arg for each in comparisons for arg in each.args):
        if n in spans and n not in weak and n.op in ("add", "sub") and names[n]:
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
        elif n.op == "entry":
            names[n] = ["a table's index"]
        elif n.op == "extent":
            names[n] = [f"af.count(af.{n.attr.title()})"]
        else:
            names[n] = list(dict.fromkeys(name for arg in n.args for name in names[arg]))
    return names


def _narrowed(nodes: list[Node]) -> Iterator[tuple[Node, DType, Span]]:
    """Each run-time integer that has met a narrow dtype. In a table it varies with the entry."""
    for n in nodes:
        if is_narrowed(n) and n.level < Level.ENTRY:
            yield n.args[0], n.dtype, (n.args[0], n.args[0])
        for entry in walk(n.args) if n.op == "table" else ():
            if is_narrowed(entry) and entry.level == Level.ENTRY:
                yield entry.args[0], entry.dtype, _over_entries(entry.args[0], n.attr)


def _over_entries(integer: Node, size: int) -> Span:
    spans: dict[Node, Span] = {}
    for n in walk([integer], stop=lambda n: n.level < Level.ENTRY or n.dtype is not WEAK_INT):
        if n.dtype is not WEAK_INT:
            spans[n] = whole_range(n.dtype)
        elif n.level < Level.ENTRY:
            spans[n] = n, n
        elif n.op == "entry":
            spans[n] = constant(0, WEAK_INT), constant(size - 1, WEAK_INT)
        else:
            spans[n] = span_of(n, spans)
    return spans[integer]


def _spans(nodes: list[Node], weak: set[Node]) -> dict[Node, Span]:
    """Of weak integers, and of their sums with positions, as in `af.index() + window`."""
    spans: dict[Node, Span] = {}
    for n in (n for n in nodes if is_narrow(n.dtype) and n.level != Level.ENTRY):
        if n.op in ("index", "position"):
            op = "count" if n.op == "index" else "extent"
            length = node(op, WEAK_INT, attr=n.attr, level=Level.UNIFORM)
            last = node("sub", WEAK_INT, length, constant(1, WEAK_INT))
            spans[n] = constant(0, WEAK_INT), last
        elif n.op == "const" or is_narrowed(n):
            value = n.args[0] if n.args else constant(n.attr, WEAK_INT)
            spans[n] = value, value
        elif n in weak or (n.dtype is I32 and n.op in ("add", "sub")):
            operands = n.args[1:] if n.op == "where" else n.args
            if all(operand in spans for operand in operands):
                spans[n] = span_of(n, spans)
    return spans


def _surely_fits(value: Node, dtype: DType) -> bool:
    return value.op == "const" and dtype.lowest <= value.attr <= dtype.highest


def _within(span: Span, dtype: DType) -> Node:
    above = node("le", BOOL, constant(dtype.lowest, WEAK_INT), span[0])
    below = node("le", BOOL, span[1], constant(dtype.highest, WEAK_INT))
    return node("and", BOOL, above, below)
