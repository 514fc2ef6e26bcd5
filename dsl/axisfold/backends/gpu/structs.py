"""The C++ structs that an op's text is made of. `gpu/kernels.j2` prints them."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple

from axisfold.loops.statements import Function, Statements

_LONGEST_LIST = 72


class Struct(NamedTuple):
    name: str
    fields: Statements
    constants: Mapping[str, int] = {}
    methods: Sequence[Function] = ()
    parts: Sequence["Struct | Function"] = ()  # each after a blank line
    template: str = ""
    comment: str = ""


def static(result: str) -> str:
    return f"static AF_FUNCTION {result}"


def braced(values: Sequence[str]) -> str:
    """On one line if that is short, else with a line for each value."""
    if sum(map(len, values)) <= _LONGEST_LIST:
        return f"{{{', '.join(values)}}}"
    return "\n".join(["{", *(f"    {value}," for value in values), "}"])
