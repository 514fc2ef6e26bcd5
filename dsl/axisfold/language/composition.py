"""Programs made from other programs."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any
from weakref import WeakKeyDictionary

from axisfold.language.context import current_trace
from axisfold.language.dtypes import F32
from axisfold.language.graph import Level, Node, constant, substitute
from axisfold.language.location import mistake
from axisfold.language.program import Program, Requirement, ScalarSpec, TensorSpec
from axisfold.language.promotion import adopt, convert
from axisfold.language.tensor import Tensor, as_node
from axisfold.language.trace import argument_node

_wider_forms: WeakKeyDictionary[Program, dict[int, Program]] = WeakKeyDictionary()


def inlined(program: Program, arguments: Sequence[object]) -> Any:
    """The program's results, in the trace in progress."""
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
    requirements: dict[Node, Requirement] = current_trace().requirements
    requirements.update(zip(placed.conditions, program.requirements, strict=True))
    return program.returned(list(map(Tensor, placed.results)))


def weights_of(program: Program) -> list[TensorSpec]:
    """The further tensors of a half op that have its dtype. A call may bring them as f32."""
    return [s for s in program.inputs[1:] if s.dtype is program.dtype and s.dtype.is_half]


def _with_f32_weights(program: Program, full_ones_too: bool) -> Program:
    """The same op, reading its weights as f32."""
    wider = {
        s: s._replace(dtype=F32) for s in weights_of(program) if full_ones_too or not s.is_full
    }
    reads = {argument_node(s): convert(argument_node(w), s.dtype) for s, w in wider.items()}
    return replace(
        program.with_roots(substitute(program.roots, reads)),
        name=f"{program.name}_{'all_' * full_ones_too}wide",
        arguments=tuple(wider.get(s, s) for s in program.arguments),  # type: ignore[arg-type]
    )


def forms_of(program: Program) -> dict[int, Program]:
    """Each program that a Python call at this dtype may run, by how much of it is widened."""
    if program not in _wider_forms:
        sorts = sorted({spec.is_full for spec in weights_of(program)})
        _wider_forms.setdefault(
            program, {1 + full: _with_f32_weights(program, full) for full in sorts}
        )
    return {0: program, **_wider_forms[program]}
