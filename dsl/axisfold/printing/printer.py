"""Prints a graph as straight-line code, in any dialect."""

import re
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

from axisfold.language.graph import Node, Note, walk
from axisfold.loops.statements import Comment, Statement, Statements, const
from axisfold.printing.dialect import Dialect

_LONGEST_INLINE = 48
_LONGEST_RETURN = 92


class Code(NamedTuple):
    statements: list[str]
    results: list[str]
    lets: Statements = ()  # the same statements, as data
    calls: frozenset[str] = frozenset()  # the functions that it names
    reads: frozenset[Node] = frozenset()  # the known values that it uses

    def mentions(self, identifier: str) -> bool:
        pattern = re.compile(rf"(?<![\w.>]){identifier}\b")
        code = (line for line in self.statements + self.results if not line.startswith("/*"))
        return any(map(pattern.search, code))


def print_code(
    roots: Sequence[Node],
    known: Mapping[Node, str],
    dialect: Dialect,
    temporary: str = "t",
    names: Mapping[Node, str] = {},
) -> Code:
    """`known` spells the values that exist already. Unless it is in `names`, a short value with
    one reader gets no name.
    """
    order = walk(roots, stop=known.__contains__)
    readers = Counter(arg for n in order if n not in known for arg in n.args) + Counter(roots)
    results = set(roots)
    text: dict[Node, str] = {}
    needs_parentheses: set[Node] = set()
    statements: list[str] = []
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
        form, is_operator = dialect.form(n)
        if not is_operator:
            calls.add(form.partition("(")[0])
        operands = [
            f"({text[a]})" if is_operator and a in needs_parentheses else text[a] for a in n.args
        ]
        text[n] = form.format(*operands)
        is_notable = n in names or len(text[n]) > _LONGEST_INLINE
        if readers[n] > 1 or isinstance(n.attr, Note) or (is_notable and n not in results):
            name = names.get(n)
            name = f"{temporary}{len(used)}" if not name or name in used else name
            used.add(name)
            statements += [f"/* {n.attr}. */"] * isinstance(n.attr, Note)
            statements.append(f"const {dialect.types[n.dtype.name]} {name} = {text[n]};")
            lets += [Comment(f"{n.attr}.")] * isinstance(n.attr, Note)
            lets.append(const(dialect.types[n.dtype.name], name, text[n]))
            text[n] = name
        elif is_operator:
            needs_parentheses.add(n)
    reads = frozenset(n for n in order if n in known)
    return Code(statements, [text[root] for root in roots], lets, frozenset(calls), reads)


def returning(struct: str, fields: Sequence[str]) -> list[str]:
    """A return statement: on one line if that is short, else with a line for each field."""
    whole = f"return {struct}{{{', '.join(fields)}}};"
    if len(whole) <= _LONGEST_RETURN:
        return [whole]
    return [f"return {struct}{{", *(f"    {field}," for field in fields), "};"]
