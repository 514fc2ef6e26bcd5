"""Checks a call on arrays that are in a GPU's memory, and hands it to the native caller."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np

from axisfold.calling.arguments import bind, by_name
from axisfold.calling.arrays import as_array, converted
from axisfold.calling.libraries import library_of
from axisfold.calling.outputs import prepare_outputs
from axisfold.calling.quick import CUDA, Compiled, Quick
from axisfold.errors import ArgumentError
from axisfold.language.dtypes import BF16, DType
from axisfold.language.limits import MAX_DIMENSIONS
from axisfold.language.primitives import Array
from axisfold.language.program import Program


def gpu_of(value: Any) -> int | None:
    kind, number = value.__dlpack_device__() if hasattr(value, "__dlpack_device__") else (0, 0)
    return number if kind == CUDA else None


def _stand_in(value: Any, name: str, device: int | None, may_copy: bool) -> Array:
    """Zeros of the same form, which take no memory until they are read."""
    is_plain = isinstance(value, np.ndarray) or not hasattr(value, "__dlpack_device__")
    if is_plain and may_copy:
        return as_array(value, name)
    if device is None or gpu_of(value) != device:
        places = ["the CPU" if gpu is None else f"GPU {gpu}" for gpu in (gpu_of(value), device)]
        raise ArgumentError(
            f"`{name}` is on {places[0]} and the first argument on {places[1]}; "
            "move them to one device"
        )
    if getattr(value, "requires_grad", False):
        raise ArgumentError(f"`{name}` requires a gradient; detach it, or use axisfold.torch.wrap")
    spelled = str(value.dtype).removeprefix("torch.")
    return np.zeros(tuple(value.shape), BF16.numpy if spelled == BF16.numpy_name else spelled)


def call_on_device(
    programs: Mapping[DType, Program],
    given: tuple[Sequence[Any], Mapping[str, Any], Any, bool, Any],
    prepare: Callable[[Program], tuple[Compiled, Quick]],
) -> Any:
    args, named, axis, keepdims, out = given
    declared = next(iter(programs.values()))
    values = by_name(declared, args, named)
    first = values[declared.inputs[0].name]
    device = gpu_of(first)
    present = [s.name for s in declared.inputs if values[s.name] is not None or s.default is None]
    stand_ins = {name: _stand_in(values[name], name, device, True) for name in present}
    targets = [] if out is None else list(out) if isinstance(out, tuple | list) else [out]
    blanks = [each if each is None else _stand_in(each, "out", device, False) for each in targets]
    call = bind(programs, (), values | stand_ins, axis)
    prepare_outputs(call, keepdims, None if out is None else blanks)
    call.check_requirements()
    assert device is not None
    if len(call.geometry.shape) > MAX_DIMENSIONS:
        raise ArgumentError(f"an array on a GPU may have at most {MAX_DIMENSIONS} dimensions")
    prepare(programs[call.program.dtype])  # the native caller starts from the declared form
    compiled, quick = prepare(call.program)
    compiled.load(device)
    values |= call.scalars
    options = call.geometry.axes, bool(keepdims)
    if (result := quick.call((), values, *options, out, None)) is not None:
        return result

    library = library_of(first.__class__)
    for spec, view in zip(call.program.inputs, call.inputs, strict=True):
        if spec.name not in present:
            continue
        value, stand_in = values[spec.name], stand_ins[spec.name]
        if gpu_of(value) is None:
            value = stand_in if stand_in.dtype != BF16.numpy else stand_in.astype(np.float32)
        elif spec.dtype.is_integer and stand_in.dtype != spec.dtype.numpy and stand_in.size:
            converted(np.array([int(value.min()), int(value.max())]), spec.dtype, spec.name)
        own = [n if step or not n else 1 for n, step in zip(view.shape, view.strides, strict=True)]
        values[spec.name] = library.dense(first, value, spec.dtype).reshape(
            own if stand_in.size else view.shape
        )
    if (result := quick.call((), values, *options, None, None)) is None:
        raise compiled.failure()
    results = list(result) if call.program.returns_tuple else [result]
    for at, target in enumerate(targets):
        if target is not None:
            target[...], results[at] = results[at], target
    return call.program.returned(results)
