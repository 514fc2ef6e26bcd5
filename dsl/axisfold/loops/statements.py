"""The statements of a generated function, in any language. Expressions are already text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeAlias

_LONGEST_ARGUMENTS = 90
_NEXT_LINE = "\n        "


class Statement:
    """templates/statements.j2 prints each kind."""


Statements: TypeAlias = Sequence[Statement]


@dataclass(frozen=True)
class Let(Statement):
    type: str
    name: str
    value: str | None = None


@dataclass(frozen=True)
class Assign(Statement):
    target: str
    value: str


@dataclass(frozen=True)
class Do(Statement):
    """A call, or a jump such as `return`."""

    text: str


@dataclass(frozen=True)
class Comment(Statement):
    text: str


@dataclass(frozen=True)
class Loop(Statement):
    """As C's `for`."""

    start: str
    condition: str
    step: str
    body: Statements
    unrolled: int = 0  # times, as a hint to a C compiler
    hint: str = ""  # a GPU's macro for that


@dataclass(frozen=True)
class If(Statement):
    condition: str
    body: Statements
    otherwise: Statements = ()


@dataclass(frozen=True)
class Scope(Statement):
    """Statements under a heading, whose variables end with them."""

    heading: str
    body: Statements


class Function(NamedTuple):
    prefix: str  # its linkage and result type
    name: str
    parameters: Sequence[str]
    body: Statements
    comment: str = ""
    template: str = ""  # its parameters, in a GPU's C++


def const(type: str, name: str, value: str) -> Let:
    return Let(f"const {type}", name, value)


def counted(counter: str, end: str, body: Statements, step: str = "1") -> Loop:
    advance = f"{counter}++" if step == "1" else f"{counter} += {step}"
    return Loop(f"size_t {counter} = 0", f"{counter} < {end}", advance, body)


def unrolled(counter: str, end: str, most: int, body: Statements) -> Loop:
    """A loop of at most `most` steps, whose arrays the compiler is to keep in registers."""
    return Loop(f"size_t {counter} = 0", f"{counter} < {end}", f"{counter}++", body, most)


def stacked(function: str, arguments: Sequence[str]) -> str:
    """A call, with its arguments on further lines if one would be hard to read."""
    lines = [""]
    for argument in arguments:
        if lines[-1] and len(lines[-1]) + len(argument) > _LONGEST_ARGUMENTS:
            lines.append("")
        lines[-1] += f"{argument}, "
    return f"{function}({_NEXT_LINE.join(map(str.rstrip, lines)).removesuffix(',')})"
