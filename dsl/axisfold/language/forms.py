"""The forms of a program, which take some tensors in a wider dtype than it declares."""

from collections.abc import Mapping
from dataclasses import replace
from weakref import WeakKeyDictionary

from axisfold.language.dtypes import F32, I32, I64, DType
from axisfold.language.graph import Node, constant, node, rewrite, substitute, walk, with_args
from axisfold.language.program import Program, TensorSpec
from axisfold.language.promotion import convert
from axisfold.language.trace import argument_node

# A form's number is 0, F32_WEIGHTS or F32_ALL, with or without I64_LABELS added.
F32_WEIGHTS, F32_ALL, I64_LABELS, FORM_COUNT = 1, 2, 3, 6

_COMPARISONS = ("eq", "ne", "lt", "le")
_SELECTIONS = ("where", "minimum", "maximum")
_wider_forms: WeakKeyDictionary[Program, dict[int, Program]] = WeakKeyDictionary()


def forms_of(program: Program) -> dict[int, Program]:
    """Each program that a Python call at this dtype may run, by its number."""
    if program not in _wider_forms:
        sorts = sorted({spec.is_full for spec in weights_of(program)})
        forms = {F32_ALL if full else F32_WEIGHTS: _with_f32(program, full) for full in sorts}
        if labels_of(program):
            for number, form in {0: program, **forms}.items():
                forms[number + I64_LABELS] = _with_i64_labels(form)
        _wider_forms.setdefault(program, forms)
    return {0: program, **_wider_forms[program]}


def form_for(program: Program, given: Mapping[str, DType | None]) -> Program:
    """The form that loses nothing of tensors of these dtypes. Those left out have no entry."""
    forms = forms_of(program)
    wider = [s for s in weights_of(program) if given.get(s.name, s.dtype) is not s.dtype]
    number = max((F32_ALL if spec.is_full else F32_WEIGHTS for spec in wider), default=0)
    if I64_LABELS in forms:
        pairs = zip(program.inputs, forms[I64_LABELS].inputs, strict=True)
        if any(wide != own and given.get(own.name) is I64 for own, wide in pairs):
            number += I64_LABELS
    return forms[number]


def weights_of(program: Program) -> list[TensorSpec]:
    """The further tensors of a half op that have its dtype. A call may bring them as f32."""
    return [s for s in program.inputs[1:] if s.dtype is program.dtype and s.dtype.is_half]


def _with_f32(program: Program, full_ones_too: bool) -> Program:
    """The same op, reading its weights as f32."""
    wider = {
        s: s._replace(dtype=F32) for s in weights_of(program) if full_ones_too or not s.is_full
    }
    reads = {argument_node(s): convert(argument_node(w), s.dtype) for s, w in wider.items()}
    results = [
        convert(result, F32) if _is_promoted(result, output, [*wider]) else result
        for result, output in zip(program.results, program.outputs, strict=True)
    ]
    return replace(
        program.with_roots(substitute([*results, *program.conditions], reads)),
        name=f"{program.name}_{'all_' * full_ones_too}wide",
        arguments=tuple(wider.get(s, s) for s in program.arguments),  # type: ignore[arg-type]
    )


def _is_promoted(result: Node, output: TensorSpec, wider: list[TensorSpec]) -> bool:
    """An f32 tensor that is as large as the result is data, such as a residual, not a weight."""
    if result.dtype is not wider[0].dtype or result.op == f"round_{result.dtype}":
        return False
    data = [s for s in wider if s.is_full or (s.loops, s.ranks) == (output.loops, output.ranks)]
    return not {*map(argument_node, data)}.isdisjoint(walk([result]))


def labels_of(program: Program) -> list[TensorSpec]:
    """The further i32 tensors whose meaning is the same in i64. A call may bring them so."""
    return [s for s in program.inputs[1:] if s.dtype is I32 and _never_wraps(program, s)]


def _never_wraps(program: Program, spec: TensorSpec) -> bool:
    """Whether the op only selects its values, compares them, and converts them to a wider range."""
    holders = {argument_node(spec)}
    for n in walk(program.results):
        if holders.isdisjoint(n.args):
            continue
        widens = n.op == "cast" and (n.dtype.is_float or n.dtype is I64)
        if n.op in _SELECTIONS:
            holders.add(n)
        elif not (widens or n.op in (*_COMPARISONS, "round_f16", "round_bf16")):
            return False
    return holders.isdisjoint(program.results)


def _with_i64_labels(program: Program) -> Program:
    wider = {spec: spec._replace(dtype=I64) for spec in labels_of(program)}

    def rule(old: Node, args: list[Node]) -> Node:
        if old.op == "input" and old.attr in wider:
            return argument_node(wider[old.attr])
        if all(new.dtype is own.dtype for new, own in zip(args, old.args, strict=True)):
            return with_args(old, args)
        if old.op in _COMPARISONS and any(arg.op == "index" for arg in args):
            # An index reaches neither end of i32, so the loop can go on comparing in i32.
            return with_args(old, [arg if arg.op == "index" else _saturated(arg) for arg in args])
        if old.op == "cast":
            return convert(args[0], old.dtype)
        args = [convert(arg, I64) if arg.dtype is I32 else arg for arg in args]
        return with_args(old, args, I64 if old.op in _SELECTIONS else None)

    return replace(
        program.with_roots(rewrite(program.roots, rule)),
        name=f"{program.name}_i64",
        arguments=tuple(wider.get(s, s) for s in program.arguments),  # type: ignore[arg-type]
    )


def _saturated(value: Node) -> Node:
    value = node("maximum", I64, value, constant(I32.lowest, I64))
    return convert(node("minimum", I64, value, constant(I32.highest, I64)), I32)
