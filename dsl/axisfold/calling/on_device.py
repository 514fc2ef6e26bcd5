"""Checks a call on arrays that are in a GPU's memory, and hands it to the native caller."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from axisfold.calling.arguments import bind, by_name, check_device, tensors_given
from axisfold.calling.arrays import as_array, check_range
from axisfold.calling.dlpack import Exported
from axisfold.calling.libraries import library_of
from axisfold.calling.outputs import check_form, check_overlap, given_outputs
from axisfold.calling.quick import CUDA, Compiled, Quick
from axisfold.errors import ArgumentError
from axisfold.language.dtypes import BF16, DType
from axisfold.language.limits import MAX_DIMENSIONS
from axisfold.language.primitives import Array
from axisfold.language.program import Program


def gpu_of(value: Any) -> int | None:
    kind, number = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (0, 0)
    return number if kind == CUDA else None


def _place(value: Any) -> str:
    return "the CPU" if (gpu := gpu_of(value)) is None else f"GPU {gpu}"


def _stand_in(value: Any, name: str, first: Any, may_copy: bool) -> Array:
    """One zero, broadcast to the same shape."""
    is_plain = isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__")
    if is_plain and may_copy:
        return as_array(value, name)
    check_device(name, _place(value), _place(first))
    if getattr(value, "requires_grad", False):
        raise ArgumentError(f"`{name}` requires a gradient; detach it, or use axisfold.torch.wrap")
    spelled = str(value.dtype).removeprefix("torch.")
    zero = np.zeros((), BF16.numpy if spelled == BF16.numpy_name else spelled)
    return np.broadcast_to(zero, tuple(value.shape))


def call_on_device(
    programs: Mapping[DType, Program],
    given: tuple[Sequence[Any], Mapping[str, Any], Any, bool, Any],
    prepare: Callable[[Program], tuple[Compiled, Quick]],
) -> Any:
    args, named, axis, keepdims, out = given
    declared = next(iter(programs.values()))
    values = by_name(declared, args, named)
    first = values[declared.inputs[0].name]
    present = tensors_given(declared, values)
    stand_ins = {name: _stand_in(values[name], name, first, True) for name in present}
    call = bind(programs, (), values | stand_ins, axis)
    call.check_requirements()
    targets = given_outputs(call, out)
    for spec, target in zip(call.program.outputs, targets, strict=True):
        shape = call.geometry.of_output(spec, call.scalars).as_returned(spec, keepdims)
        if target is not None:
            check_form(spec, _stand_in(target, "out", first, False), shape)
    device = gpu_of(first)
    if device is None:
        raise ArgumentError("an argument is on a GPU and the first is not; move them to one device")
    if len(call.geometry.shape) > MAX_DIMENSIONS:
        raise ArgumentError(f"an array on a GPU may have at most {MAX_DIMENSIONS} dimensions")
    compiled, quick = prepare(call.program)
    compiled.load(device)
    values |= call.scalars
    options = call.geometry.axes, bool(keepdims)
    if (result := quick.call((), values, *options, out, None)) is not None:
        return result

    library = library_of(first.__class__)
    exported = [Exported(library.export(each)) for each in targets if each is not None]
    check_overlap([np.asarray(each) for each in exported])
    for spec in (spec for spec in call.program.inputs if spec.name in present):
        value, stand_in = values[spec.name], stand_ins[spec.name]
        if gpu_of(value) is None:
            value = stand_in if stand_in.dtype != BF16.numpy else stand_in.astype(np.float32)
        elif spec.dtype.is_integer and stand_in.dtype != spec.dtype.numpy and stand_in.size:
            check_range(value, spec.dtype, spec.name)
        shape = call.geometry.full_rank_shape(stand_in.shape, spec, call.scalars)
        values[spec.name] = library.dense(first, value, spec.dtype).reshape(shape)
    if (result := quick.call((), values, *options, None, None)) is None:
        raise compiled.failure()
    results = list(result) if call.program.returns_tuple else [result]
    for at, target in enumerate(targets):
        if target is not None:
            target[...], results[at] = results[at], target
    return call.program.returned(results)
