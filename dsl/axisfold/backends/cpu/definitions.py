"""What stands at the top level of a kernel's C, beside its functions."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple, TypeAlias

from axisfold.loops.statements import Function


class Struct(NamedTuple):
    name: str
    members: Sequence[tuple[str, str]]  # the type and name of each
    comment: str = ""
    is_packed: bool = False


class Constant(NamedTuple):
    """A struct's value by field, or an array's elements."""

    type: str
    name: str
    value: Mapping[str, object] | Sequence[str]


Definition: TypeAlias = Struct | Constant | Function
