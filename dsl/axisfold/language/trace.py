"""Runs an op's function on symbolic values."""

import inspect
from collections.abc import Callable
from typing import Any

from axisfold.language import functions, limits
from axisfold.language.context import Trace, active_trace
from axisfold.language.dtypes import BOOL, F32, WEAK_FLOAT, WEAK_INT, DType, register_type
from axisfold.language.fitting import fit_requirements
from axisfold.language.graph import Fold, Level, Node, node, walk, without_redoing, words
from axisfold.language.location import Location, blaming_misused_functions
from axisfold.language.program import Program, Requirement, ScalarSpec, TensorSpec
from axisfold.language.promotion import settle
from axisfold.language.signature import arguments, read_signature
from axisfold.language.tensor import Axis, Inside, Outside, Tensor, as_node
from axisfold.language.windows import as_scans


def trace(
    function: Callable[..., Any], dtype: DType, inside: tuple[int, ...], at: Location
) -> tuple[Program, dict[Node, Location]]:
    """The program, and where it uses each custom kind, whose laws are yet to be checked."""
    signature = read_signature(function, at)
    specs = arguments(signature, dtype, at)
    bound = signature.bind_partial()
    bound.arguments.update({spec.name: Tensor(argument_node(spec)) for spec in specs})
    recording = Trace(dtype, inside, [spec.name for spec in specs if spec.dtype is F32])
    token = active_trace.set(recording)
    try:
        with blaming_misused_functions():
            returned = function(*bound.args, **bound.kwargs)
        results = _results(returned, at)
        nodes = set(walk(results))
        for loop in (Axis, Outside, Inside):
            if functions.index(loop).node in nodes:
                name = loop.__name__.lower()
                message = f"positions are i32, so the {name} must be shorter than 2**31"
                functions.require(functions.count(loop) < 2**31, message, unsupported=True)
        for condition, message in fit_requirements([*results, *recording.requirements]):
            recording.requirements.setdefault(condition, Requirement(message, unsupported=False))
    finally:
        active_trace.reset(token)
    program = Program(
        name=getattr(function, "__name__", "op"),
        dtype=dtype,
        arguments=specs,
        results=results,
        returns_tuple=isinstance(returned, tuple | list),
        conditions=tuple(recording.requirements),
        requirements=tuple(recording.requirements.values()),
        names=variable_names(recording, results),
        result_names=getattr(returned, "_fields", ()),
        result_type=type(returned) if hasattr(returned, "_fields") else None,
        inside=inside,
        validity=recording.validity,
    )
    check_graph(program, at)
    return program, recording.custom_folds


def variable_names(recording: Trace, results: tuple[Node, ...]) -> dict[Node, str]:
    """What the op's function, or else a helper, called each value that it computed."""
    used = set(walk(results))
    names: dict[Node, str] = {}
    for frame in reversed(recording.frames):
        code = frame.f_code
        for name, value in frame.f_locals.items() if code.co_flags & inspect.CO_NEWLOCALS else ():
            is_parameter = name in code.co_varnames[: code.co_argcount] or name.strip("_") == ""
            if (
                isinstance(value, Tensor)
                and value.node in used
                and value.node.args
                and not is_parameter
            ):
                names[value.node] = name
    return names


def argument_node(spec: TensorSpec | ScalarSpec) -> Node:
    if isinstance(spec, ScalarSpec):
        dtype = WEAK_FLOAT if spec.dtype.is_float else WEAK_INT if spec.dtype.is_integer else BOOL
        return node("scalar", dtype, attr=spec.name, level=Level.UNIFORM)
    is_along = spec.has_axis or spec.ranks is not None
    return node("input", spec.dtype, attr=spec, level=Level.ELEMENT if is_along else Level.LINE)


def _results(returned: object, at: Location) -> tuple[Node, ...]:
    values = returned if isinstance(returned, tuple | list) else [returned]
    if not values or any(value is None for value in values):
        raise at.error("this op returns nothing; return a value, or a tuple of values")
    return tuple(settle(as_node(value)) for value in values)


def check_graph(program: Program, at: Location) -> None:
    nodes = walk(without_redoing(program.roots))
    own = set(map(argument_node, program.arguments))
    strays = any(n.op in ("input", "scalar") and n not in own for n in nodes)
    if strays or any(n.level in (Level.ENTRY, Level.STATE) for n in program.results):
        raise at.error("this op uses a traced value from another op, kind or table function")
    if program.folds_inside and program.takes:
        raise at.error(
            "an op that folds over=af.Inside cannot use af.take, af.shift, af.kth or a window; "
            "return the folded values, and pass them to another op"
        )
    scans = [n for n in walk(as_scans(without_redoing(program.results))) if n.op == "scan"]
    tables = [n for n in nodes if n.op == "table"]
    met = [arg for n in nodes if n.level > Level.ENTRY for arg in n.args] + list(program.results)
    sizes = {
        "tensor arguments and outputs": (
            len(program.tensors),
            limits.MAX_TENSORS - len(program.positions),
        ),
        "scalar arguments": (len(program.scalars), limits.MAX_SCALARS),
        "folded values": (
            sum(len(Fold.of(n).inputs) for n in nodes if n.op == "fold")
            + sum(n.op == "kth" for n in nodes),
            limits.MAX_FOLDED_VALUES,
        ),
        "scanned values" + " (a window of n values counts as 2n + 2)" * program.has_windows: (
            sum(len(Fold.of(n).inputs) for n in scans),
            limits.MAX_SCANNED_VALUES,
        ),
        "uses of af.top_k": (sum(n.op == "top_k" for n in nodes), limits.MAX_TOP_KS),
        "values computed from scalars alone": (
            len({n for n in met if n.level <= Level.UNIFORM and n.op != "const"}),
            limits.MAX_UNIFORMS,
        ),
        "tables": (len(tables), limits.MAX_TABLES),
        "bytes of tables" + " beside a top-k" * bool(program.ranks): (
            sum(n.attr * max(register_type(n.dtype).size, 4) for n in tables),
            limits.table_room(bool(program.ranks)),
        ),
    }
    if program.folds_inside:
        sizes |= _sizes_along_inside(program, at)
    for what, (size, most) in sizes.items():
        if size > most:
            raise at.error(f"an op may have at most {most} {what}, and this one has {size}")


def _sizes_along_inside(program: Program, at: Location) -> dict[str, tuple[int, int]]:
    """A kernel that folds over inside holds these values for all of inside at once."""
    along = [n for n in walk(program.results) if n.varies_inside]
    if any(n.ranks is not None for n in along):
        raise at.error(
            "in an op that folds over=af.Inside, what af.top_k takes and gives cannot vary along "
            "inside; rank a value that has been folded, as in af.sum(v, over=af.Inside)"
        )
    folded, scanned = (
        [program.inside[-1] * words(Fold.of(n).inputs) for n in along if n.op == op]
        for op in ("fold", "scan")
    )
    unit = "32-bit words, over all of inside, in"
    return {
        f"{unit} one fold along the axis": (max(folded, default=0), limits.MAX_BLOCK_STATE_WORDS),
        f"{unit} its folds along the axis": (sum(folded), limits.MAX_BLOCK_FOLDED_WORDS),
        f"{unit} its scans": (sum(scanned), limits.MAX_BLOCK_SCANNED_WORDS),
    }
