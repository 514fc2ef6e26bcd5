"""Matches a call's arguments to an op's declaration."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from axisfold.calling.arrays import addressable, as_array, converted, our_dtype
from axisfold.calling.call import Call
from axisfold.calling.geometry import Geometry
from axisfold.calling.packed import Packed, Packing, pack
from axisfold.errors import ArgumentError
from axisfold.language.dtypes import BOOL, DType
from axisfold.language.forms import form_for
from axisfold.language.primitives import Array
from axisfold.language.program import Program, ScalarSpec, TensorSpec

_NUMPY_OPTIONS = {
    "where": "declare an op with a bool argument, and mask with af.where(mask, x, identity)",
    "initial": "combine it with the result, or declare an op that does",
    "dtype": "the declaration fixes the result's dtype, so convert the input or declare an af.cast",
}


def bind(
    programs: Mapping[DType, Program],
    args: Sequence[Any],
    named: Mapping[str, Any],
    axis: Any,
    threads: int | None = None,
) -> Call:
    """A call with its inputs and scalars, but no outputs yet."""
    declared = next(iter(programs.values()))
    values = by_name(declared, args, named)
    dtypes = {}
    for name in tensors_given(declared, values):
        if not isinstance(values[name], Packed):
            values[name] = as_array(values[name], name)
        dtypes[name] = _memory(values[name]).dtype
    program = program_for(programs, dtypes)
    first = values[program.inputs[0].name]
    packed = first if isinstance(first, Packed) else None
    array = addressable(_memory(first))
    shapes = {name: values[name].shape for name in dtypes}
    geometry = Geometry.of(first.shape, axis) if packed else Geometry.of_call(program, shapes, axis)
    if packed and not program.packed:
        raise ArgumentError(f"{program.name} has no packed form; declare packed=True, or unpack")
    if packed and len(geometry.axes) != 1:
        raise ArgumentError(f"a packed tensor takes one axis, not {axis!r}")
    geometry.check_inside(program)
    packing = packed.packing if packed else None
    if first.shape != geometry.shape:
        array = np.broadcast_to(array, geometry.shape)
    inputs = [array.ravel() if packed else array]
    scalars = {spec.name: scalar(values[spec.name], spec) for spec in program.scalars}
    inputs += [
        _secondary(values[s.name], s, geometry, scalars, packing) for s in program.inputs[1:]
    ]
    return Call(program, geometry, inputs, [], scalars, packing, threads=threads and int(threads))


def by_name(program: Program, args: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    """Every argument, in the declared order. A tensor that is left out is None."""
    if len(args) > program.most_by_position:
        keywords = [spec.name for spec in program.arguments[program.most_by_position :]]
        raise ArgumentError(
            f"{_usage(program)} got {len(args)} arguments by position; "
            f"pass {', '.join([*keywords, 'axis'])} and other options by name"
        )
    names = [spec.name for spec in program.arguments]
    for name in named:
        if name in names[: len(args)]:
            raise ArgumentError(f"{_usage(program)} got a second `{name}`")
        if name not in names and name in _NUMPY_OPTIONS:
            raise ArgumentError(f"{_usage(program)} takes no `{name}`; {_NUMPY_OPTIONS[name]}")
        if name not in names:
            raise ArgumentError(f"{_usage(program)} got an unknown `{name}`")
    values = dict(zip(names, args, strict=False))
    for spec in program.arguments[len(args) :]:
        if spec.name not in named and spec.default is None:
            raise ArgumentError(f"{_usage(program)} is missing `{spec.name}`")
        default = spec.default if isinstance(spec, ScalarSpec) else None
        values[spec.name] = named.get(spec.name, default)
    return values


def _usage(program: Program) -> str:
    names = [spec.name for spec in program.arguments]
    if program.most_by_position < len(names):
        names.insert(program.most_by_position, "*")
    return f"{program.name}({', '.join(names)})"


def tensors_given(program: Program, values: Mapping[str, Any]) -> list[str]:
    return [s.name for s in program.inputs if values[s.name] is not None or s.default is None]


def program_for(programs: Mapping[DType, Program], dtypes: Mapping[str, Any]) -> Program:
    """The form that takes tensors of these dtypes, which may be any library's."""
    ours = {name: our_dtype(dtype) for name, dtype in dtypes.items()}
    name = next(iter(dtypes))
    if (first := ours[name]) is None or first not in programs:
        op, listed = next(iter(programs.values())).name, ", ".join(map(str, programs))
        raise ArgumentError(
            f"{op} is declared for {listed}, but `{name}` is {first or dtypes[name]}"
        )
    return form_for(programs[first], ours)


def check_device(name: str, device: object, first: object) -> None:
    if device != first:
        raise ArgumentError(
            f"`{name}` is on {device} and the first argument on {first}; move them to one device"
        )


def _memory(tensor: Array | Packed) -> Array:
    return tensor.data if isinstance(tensor, Packed) else tensor


def _secondary(
    value: Any,
    spec: TensorSpec,
    geometry: Geometry,
    scalars: Mapping[str, float],
    packing: Packing | None,
) -> Array:
    if value is None:
        value = np.array(spec.default, spec.dtype.numpy)
    if isinstance(value, Packed):
        if packing is None:
            raise ArgumentError(f"`{spec.name}` is packed but the first argument is not")
        if spec.is_full and (value.shape, value.packing) == (geometry.shape, packing):
            return addressable(converted(value.data, spec.dtype, spec.name)).ravel()
        value = value.unpack()
    array = addressable(converted(value, spec.dtype, spec.name))
    view = array.reshape(geometry.full_rank_shape(array.shape, spec, scalars))
    view = np.broadcast_to(view, geometry.of_output(spec, scalars).shape)
    if packing is None:
        return view
    return pack(view, *packing).data if spec.is_full else np.ascontiguousarray(view)


def scalar(value: Any, spec: ScalarSpec) -> float:
    """The value, rounded to the scalar's C type."""
    if isinstance(value, np.ndarray | np.generic) and not value.ndim:
        value = value.item()
    if spec.dtype is BOOL:
        if not isinstance(value, bool):
            raise ArgumentError(f"`{spec.name}` must be True or False, not {value!r}")
        return value
    wanted = "a number" if spec.dtype.is_float else "an integer"
    if not isinstance(value, numbers.Real if spec.dtype.is_float else numbers.Integral):
        raise ArgumentError(f"`{spec.name}` must be {wanted}, not {value!r}")
    try:
        with np.errstate(over="ignore"):
            plain = int(value) if isinstance(value, numbers.Integral) else float(value)
            rounded: float = spec.dtype.numpy.type(plain).item()
    except OverflowError:
        raise ArgumentError(f"`{spec.name}` does not fit in {spec.dtype}") from None
    return rounded
