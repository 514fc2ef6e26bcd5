"""The Jinja environment, and the helpers that keep its output tidy."""

import operator
from collections.abc import Callable, Sequence
from functools import cache
from typing import Any

import jinja2

from axisfold.language import limits
from axisfold.language.dtypes import DTYPES, register_type
from axisfold.loops.statements import Assign, Comment, Do, If, Let, Loop, Scope
from axisfold.printing.dialect import C_PARAMS, C_STORAGE
from axisfold.printing.names import comment_lines, string_literal

_WIDTH = 100
_STATEMENTS = {
    "let": Let,
    "assign": Assign,
    "do": Do,
    "comment": Comment,
    "loop": Loop,
    "branch": If,
    "scope": Scope,
}


def call(head: str, arguments: Sequence[str]) -> str:
    """`head(arguments)`, wrapped so that the arguments line up."""
    pieces = [f"{argument}," for argument in arguments[:-1]] + [f"{''.join(arguments[-1:])})"]
    margin = len(head) + 1
    if margin + max(map(len, pieces)) > _WIDTH - 2:
        margin = len(head) - len(head.lstrip()) + 8
    lines = [f"{head}({pieces[0]}"]
    for piece in pieces[1:]:
        if len(lines[-1]) + len(piece) < _WIDTH - 2:
            lines[-1] += f" {piece}"
        else:
            lines.append(" " * margin + piece)
    return "\n".join(lines)


def comment(text: str) -> str:
    first, *rest = comment_lines(text)
    if not rest:
        return f"/* {first} */"
    return "\n".join([f"/* {first}", *(f" * {line}".rstrip() for line in rest), " */"])


def _is_a(kind: type) -> Callable[[object], bool]:
    return lambda value: isinstance(value, kind)


@cache
def _environment() -> jinja2.Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader("axisfold.templates", "."),
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        keep_trailing_newline=True,
        auto_reload=False,
        optimized=False,  # most templates are rendered once
    )
    environment.filters |= {
        "comment": comment,
        "string": string_literal,
        "subtract": operator.sub,
        "designated": lambda field: ".{} = {}".format(*field),
        "void": "(void){};".format,
    }
    environment.tests |= {name: _is_a(kind) for name, kind in _STATEMENTS.items()}
    environment.globals |= {
        "width": _WIDTH,
        "call": call,
        "storage": [(dtype.name, register_type(dtype).name) for dtype in DTYPES.values()],
        "c_storage": C_STORAGE,
        "limits": limits,
        "dtypes": list(DTYPES.values()),
        "param_types": C_PARAMS,
    }
    return environment


def render(template: str, /, **context: Any) -> str:
    return _environment().get_template(template).render(context)
