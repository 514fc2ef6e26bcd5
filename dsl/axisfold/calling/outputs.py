"""Allocates a call's results, or checks the ones that the caller brought."""

import itertools
import math
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from axisfold.calling.arrays import as_array, as_result
from axisfold.calling.call import Call
from axisfold.calling.packed import Packed
from axisfold.calling.tensors import has_pending_sign, mark_written
from axisfold.errors import ArgumentError
from axisfold.language.primitives import Array
from axisfold.language.program import TensorSpec

_CACHE_LINE = 64
WORTH_ALIGNING = 1 << 16  # bytes


class Output(NamedTuple):
    result: Any
    target: Array  # its memory
    written: Array  # where the backend writes: the target, or a stand-in
    is_given: bool = True

    def deliver(self) -> Any:
        """Returns what the caller gets back."""
        if not np.may_share_memory(self.written, self.target):
            self.target[...] = self.written.reshape(self.target.shape)
        mark_written(self.result)
        return self.result if self.is_given else as_result(self.result)


def dense_strides(shape: Sequence[int], step: int, like: Sequence[int] | None) -> list[int]:
    """In the memory order of the strides `like`, and in C order where those are broadcast."""
    strides, order = [0] * len(shape), [*reversed(range(len(shape)))]
    if like:
        stepping = [d for d in order if like[d] and shape[d] > 1]
        by_step = iter(sorted(stepping, key=lambda d: abs(like[d])))
        order = [next(by_step) if d in stepping else d for d in order]
    for d in order:
        strides[d], step = step, step * shape[d]
    return strides


def allocate(
    shape: tuple[int, ...], dtype: np.dtype[Any], like: Sequence[int] | None = None
) -> Array:
    strides, size = dense_strides(shape, dtype.itemsize, like), math.prod(shape) * dtype.itemsize
    if size < WORTH_ALIGNING:
        return np.ndarray(shape, dtype, strides=strides if size else None)
    memory = np.empty(size + _CACHE_LINE, np.uint8)  # so that no vector store straddles two lines
    return np.ndarray(shape, dtype, memory.data, -memory.ctypes.data % _CACHE_LINE, strides)


def given_outputs(call: Call, out: Any) -> Sequence[Any]:
    """An array or None for each output."""
    specs = call.program.outputs
    if call.program.ranks:  # k sizes the outputs
        call.check_requirements()
    given = [None] * len(specs) if out is None else out if isinstance(out, tuple | list) else [out]
    if len(given) != len(specs):
        raise ArgumentError(
            f"{call.program.name} has {len(specs)} output(s), but out has {len(given)}; "
            "pass a tuple with one array for each"
        )
    return given


def check_overlap(targets: Sequence[Array]) -> None:
    """Reads no element, so the addresses may be a GPU's."""
    if any(map(_overlaps_itself, targets)):
        raise ArgumentError("out overlaps itself, as a broadcast view or a sliding window does")
    if any(np.shares_memory(a, b) for a, b in itertools.combinations(targets, 2)):
        raise ArgumentError("the arrays in out overlap each other")


def check_form(spec: TensorSpec, target: Array, shape: tuple[int, ...]) -> None:
    if target.dtype != spec.dtype.numpy or target.shape != shape:
        raise ArgumentError(
            f"{spec.name} must be {spec.dtype.numpy} of shape {shape}, "
            f"not {target.dtype} of shape {target.shape}"
        )


def prepare_outputs(call: Call, keepdims: bool, out: Any) -> list[Output]:
    """Also sets `call.outputs`."""
    specs, given = call.program.outputs, given_outputs(call, out)
    outputs = [_output(call, spec, keepdims, each) for spec, each in zip(specs, given, strict=True)]
    check_overlap([output.target for output in outputs if output.is_given])
    call.outputs = [
        output.written if call.packing or output.written.ndim == len(call.geometry.shape)
        else np.expand_dims(output.written, call.geometry.dropped(spec))
        for spec, output in zip(specs, outputs, strict=True)
    ]  # fmt: skip
    return outputs


def is_in_place(call: Call, given: Mapping[str, Any], outputs: Sequence[Output]) -> bool:
    """Whether the call uses only the caller's NumPy memory, with no copy that could go stale."""
    tensors = zip(call.program.inputs, call.inputs, strict=True)
    pairs = [(given[spec.name], array) for spec, array in tensors]
    pairs += [(output.result if output.is_given else None, output.written) for output in outputs]
    return not any(hasattr(given[name], "__dlpack__") for name in call.scalars) and all(
        isinstance(own, np.ndarray) and np.may_share_memory(own, used) for own, used in pairs
    )


def _output(call: Call, spec: TensorSpec, keepdims: bool, given: Any) -> Output:
    geometry, packing = call.geometry, call.packing
    dropped = () if keepdims else geometry.dropped(spec)
    shape = geometry.of_output(spec, call.scalars).as_returned(spec, keepdims)
    is_packed = packing is not None and spec.is_full

    def fresh() -> Array:
        if packing:
            return allocate((packing.size(shape),) if is_packed else shape, spec.dtype.numpy)
        steps = [step for d, step in enumerate(call.inputs[0].strides) if d not in dropped]
        return allocate(shape, spec.dtype.numpy, steps)

    if given is None:
        array = fresh()
        result = Packed(array, shape, *packing) if packing and is_packed else array
        return Output(result, array, array, is_given=False)
    if (
        packing
        and is_packed
        and not (isinstance(given, Packed) and (given.shape, given.packing) == (shape, packing))
    ):
        raise ArgumentError(
            f"{spec.name} must be an af.Packed of shape {shape} and order {packing.order!r}, "
            f"at width {packing.width}"
        )
    if not is_packed and not hasattr(given, "__dlpack__"):
        raise ArgumentError(f"{spec.name} must be an array, not {type(given).__name__}")
    target = given.data if is_packed else as_array(given, spec.name)
    check_form(spec, target, target.shape if is_packed else shape)
    if not target.flags.writeable or has_pending_sign(given):
        raise ArgumentError(f"{spec.name} is read-only, or a broadcast or negated view")
    if not target.flags.aligned or (packing and not target.flags.c_contiguous):
        return Output(given, target, fresh())
    written = target.ravel() if is_packed else target
    return Output(given, target, fresh() if _would_clobber(call, spec, written) else written)


def _overlaps_itself(array: Array) -> bool:
    """Two elements that share memory first differ in some dimension, so each one is tried."""
    while array.size > 1 and not array.flags.forc:
        if np.shares_memory(array[:1], array[1:]):
            return True
        array = array[0]
    return False


def _is_exactly(a: Array, b: Array) -> bool:
    same_form = (a.dtype, a.shape, a.strides) == (b.dtype, b.shape, b.strides)
    return same_form and a.ctypes.data == b.ctypes.data


def _would_clobber(call: Call, spec: TensorSpec, target: Array) -> bool:
    taken = call.program.taken
    return any(
        np.may_share_memory(array, target)
        and not (spec.is_full and own.is_full and _is_exactly(array, target) and own not in taken)
        for array, own in zip(call.inputs, call.program.inputs, strict=True)
    )
