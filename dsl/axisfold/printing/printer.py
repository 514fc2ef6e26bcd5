"""Prints a graph as straight-line code, in any dialect."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from axisfold.language.graph import Node, Note, walk
from axisfold.loops.statements import Comment, Statement, Statements, const
from axisfold.printing.dialect import Dialect

_LONGEST_INLINE = 48


class Code(NamedTuple):
    lets: Statements
    results: list[str]
    calls: frozenset[str] = frozenset()  # the functions that it names
    reads: frozenset[Node] = frozenset()  # the known values that it uses


class Call(NamedTuple):
    """A value that a generated function computes, from other operands than the node's own."""

    form: str
    operands: Sequence[Node]
    type: str
    reads: frozenset[Node] = frozenset()  # the known values that the function uses


def print_code(
    roots: Sequence[Node],
    known: Mapping[Node, str],
    dialect: Dialect,
    temporary: str = "t",
    names: Mapping[Node, str] = {},
    called: Mapping[Node, Call] = {},
) -> Code:
    """`known` spells the values that exist already. Unless it is in `names`, a short value with
    one reader gets no name.
    """

    def arguments(n: Node) -> Sequence[Node]:
        return called[n].operands if n in called else n.args

    order = walk(roots, stop=known.__contains__, edges=arguments)
    readers = Counter(arg for n in order if n not in known for arg in arguments(n)) + Counter(roots)
    results = set(roots)
    text: dict[Node, str] = {}
    needs_parentheses: set[Node] = set()
    lets: list[Statement] = []
    used: set[str] = set()
    calls: set[str] = set()
    for n in order:
        if n in known or n.op == "const":
            text[n] = known.get(n) or dialect.constant(n)
            if n not in known:
                calls.add(dialect.literal.format(t=n.dtype, value="").partition("(")[0])
            if text[n].startswith("-"):
                needs_parentheses.add(n)
            continue
        if n.op == "constants":
            text[n] = f"{temporary}{len(used)}"
            used.add(text[n])
            calls.add(dialect.static)
            lets.append(dialect.table(n, text[n]))
            continue
        form, is_operator = (called[n].form, False) if n in called else dialect.form(n)
        if not is_operator:
            calls.add(form.partition("(")[0])
        operands = [
            f"({text[a]})" if is_operator and a in needs_parentheses else text[a]
            for a in arguments(n)
        ]
        text[n] = form.format(*operands)
        is_notable = n in names or len(text[n]) > _LONGEST_INLINE
        if readers[n] > 1 or isinstance(n.attr, Note) or (is_notable and n not in results):
            name = names.get(n)
            name = f"{temporary}{len(used)}" if not name or name in used else name
            used.add(name)
            lets += [Comment(f"{n.attr}.")] * isinstance(n.attr, Note)
            type = called[n].type if n in called else dialect.types[n.dtype.name]
            lets.append(const(type, name, text[n]))
            text[n] = name
        elif is_operator:
            needs_parentheses.add(n)
    reads = frozenset(n for n in order if n in known).union(
        *(called[n].reads for n in order if n in called and n not in known)
    )
    return Code(lets, [text[root] for root in roots], frozenset(calls), reads)
