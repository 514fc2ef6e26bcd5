"""Matches a call's arguments to an op's declaration."""

import numbers
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from axisfold.calling.arrays import addressable, as_array, converted
from axisfold.calling.call import Call
from axisfold.calling.geometry import Geometry
from axisfold.calling.packed import Packed, Packing, pack
from axisfold.errors import ArgumentError
from axisfold.language.dtypes import BOOL, DType, find_dtype
from axisfold.language.forms import form_for
from axisfold.language.primitives import Array
from axisfold.language.program import Program, ScalarSpec, TensorSpec

_NUMPY_OPTIONS = {
    "where": "declare an op with a bool argument, and mask with af.where(mask, x, identity)",
    "initial": "combine it with the result, or declare an op that does",
    "dtype": "the declaration fixes the result's dtype, so convert the input or declare an af.cast",
}


def bind(
    programs: Mapping[DType, Program], args: Sequence[Any], named: Mapping[str, Any], axis: Any
) -> Call:
    """A call with its inputs and scalars, but no outputs yet."""
    declared = next(iter(programs.values()))
    values = by_name(declared, args, named)
    name = declared.inputs[0].name
    first = values[name]
    packed = first if isinstance(first, Packed) else None
    array = addressable(packed.data if packed else as_array(first, name))
    program = programs.get(find_dtype(array.dtype))  # type: ignore[arg-type]
    if program is None:
        given, listed = find_dtype(array.dtype) or array.dtype, ", ".join(map(str, programs))
        raise ArgumentError(f"{declared.name} is declared for {listed}, but `{name}` is {given}")
    dtypes = {}
    for spec in program.inputs[1:]:
        value = values[spec.name]
        if value is None and spec.default is not None:
            values[spec.name] = np.array(spec.default, spec.dtype.numpy)
        elif isinstance(value, Packed):
            dtypes[spec.name] = find_dtype(value.data.dtype)
        else:
            values[spec.name] = as_array(value, spec.name)
            dtypes[spec.name] = find_dtype(values[spec.name].dtype)
    program = form_for(program, dtypes)
    geometry = Geometry.of(packed.shape if packed else array.shape, axis)
    if packed and not program.packed:
        raise ArgumentError(f"{program.name} has no packed form; declare packed=True, or unpack")
    if packed and len(geometry.axes) != 1:
        raise ArgumentError(f"a packed tensor takes one axis, not {axis!r}")
    packing = packed.packing if packed else None
    inputs = [array.ravel() if packed else array]
    scalars = {spec.name: scalar(values[spec.name], spec) for spec in program.scalars}
    inputs += [
        _secondary(values[s.name], s, geometry, scalars, packing) for s in program.inputs[1:]
    ]
    return Call(program, geometry, inputs, [], scalars, packing)


def by_name(program: Program, args: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
    names = [spec.name for spec in program.arguments]
    most = program.most_by_position
    listed = names if most == len(names) else [*names[:most], "*", *names[most:]]
    usage = f"{program.name}({', '.join(listed)})"
    if len(args) > most:
        raise ArgumentError(
            f"{usage} got {len(args)} arguments by position; "
            f"pass {', '.join([*names[most:], 'axis'])} and other options by name"
        )
    values = dict(zip(names, args, strict=False))
    for name in named:
        if name not in names and name in _NUMPY_OPTIONS:
            raise ArgumentError(f"{usage} takes no `{name}`; {_NUMPY_OPTIONS[name]}")
        if name not in names or name in values:
            raise ArgumentError(
                f"{usage} got {'a second' if name in values else 'an unknown'} `{name}`"
            )
    defaults: dict[str, Any] = {
        spec.name: spec.default for spec in program.scalars if spec.default is not None
    }
    defaults |= dict.fromkeys(spec.name for spec in program.inputs if spec.default is not None)
    values = {**defaults, **values, **named}
    if missing := [name for name in names if name not in values]:
        raise ArgumentError(f"{usage} is missing `{missing[0]}`")
    return values


def _secondary(
    value: Any,
    spec: TensorSpec,
    geometry: Geometry,
    scalars: Mapping[str, float],
    packing: Packing | None,
) -> Array:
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
