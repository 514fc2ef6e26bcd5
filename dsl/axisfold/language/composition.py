"""An op inside another op."""

from collections.abc import Sequence
from typing import Any

from axisfold.language.context import current_trace
from axisfold.language.dtypes import F32
from axisfold.language.graph import Level, Node, constant, substitute
from axisfold.language.location import mistake
from axisfold.language.program import Program, Requirement, ScalarSpec
from axisfold.language.promotion import adopt
from axisfold.language.tensor import Tensor, as_node
from axisfold.language.trace import argument_node


def inlined(program: Program, arguments: Sequence[object]) -> Any:
    """The program's results, in the trace in progress."""
    if program.folds_inside:
        current_trace().require_inside()
    given: dict[Node, Node] = {}
    for spec, argument in zip(program.arguments, arguments, strict=True):
        own = argument_node(spec)
        if argument is None and spec.default is not None:
            argument = spec.default
        given[own] = adopt(as_node(argument), own.dtype)
        if given[own].op == "const" and isinstance(spec, ScalarSpec) and spec.dtype is F32:
            given[own] = constant(constant(given[own].attr, F32).attr, own.dtype)  # as a call does
        is_scalar = given[own].level <= Level.UNIFORM
        if given[own].dtype is not own.dtype or (isinstance(spec, ScalarSpec) and not is_scalar):
            raise mistake(f"`{spec.name}` of {program.name} must be {own.dtype}")
    placed = program.with_roots(substitute(program.roots, given))
    current_trace().validity.update(program.validity)
    requirements: dict[Node, Requirement] = current_trace().requirements
    requirements.update(zip(placed.conditions, program.requirements, strict=True))
    return program.returned(list(map(Tensor, placed.results)))
