"""The statements of a generated function, in any language. Expressions are already text."""

from collections.abc import Sequence
from typing import NamedTuple, TypeAlias


class Let(NamedTuple):
    type: str
    name: str
    value: str | None = None


class Assign(NamedTuple):
    target: str
    value: str


class Do(NamedTuple):
    """A call, or a jump such as `return`."""

    text: str


class Comment(NamedTuple):
    text: str


class Loop(NamedTuple):
    """As C's `for`."""

    start: str
    condition: str
    step: str
    body: "Statements"


class If(NamedTuple):
    condition: str
    body: "Statements"
    otherwise: "Statements" = ()


class Scope(NamedTuple):
    """Statements under a heading, whose variables end with them."""

    heading: str
    body: "Statements"


Statement: TypeAlias = Let | Assign | Do | Comment | Loop | If | Scope
Statements: TypeAlias = Sequence[Statement]


class Function(NamedTuple):
    prefix: str  # its linkage and result type
    name: str
    parameters: Sequence[str]
    body: Statements
    comment: str = ""


def const(type: str, name: str, value: str) -> Let:
    return Let(f"const {type}", name, value)


def counted(counter: str, end: str, body: Statements, step: str = "1") -> Loop:
    advance = f"{counter}++" if step == "1" else f"{counter} += {step}"
    return Loop(f"size_t {counter} = 0", f"{counter} < {end}", advance, body)
