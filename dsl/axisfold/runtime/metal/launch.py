"""Runs a call on a Metal device, real or emulated."""

import math
from collections.abc import Sequence
from typing import Protocol

import numpy as np

from axisfold.language.primitives import Array
from axisfold.runtime.call import Call
from axisfold.runtime.metal.plan import Limits, Plan, metal_program


class Device(Protocol):
    @property
    def works_in_place(self) -> bool:
        """On the caller's memory, so that row strides cost no copy."""

    def limits(self, source: str, kernels: Sequence[str]) -> Limits: ...

    def execute(
        self, source: str, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> None: ...


def run(call: Call, device: Device) -> None:
    program, geometry = call.program, call.geometry
    compiled = metal_program(program)
    tensors = call.inputs + call.outputs
    if not call.packed_order:
        for at, spec in enumerate(program.tensors):
            folded = geometry.folded(tensors[at], spec.loops)
            in_place = spec.is_full and device.works_in_place and _has_dense_slabs(folded)
            tensors[at] = folded if in_place else np.ascontiguousarray(folded)
    strides = [
        _slab_stride(t) for t, spec in zip(tensors, program.tensors, strict=True) if spec.is_full
    ]
    plan = compiled.plan(call, strides, device.limits(compiled.source, compiled.kernel_names))
    inputs, outputs = tensors[: len(call.inputs)], tensors[len(call.inputs) :]
    if plan.dispatches:
        device.execute(compiled.source, plan, inputs, outputs)
    for target, result in zip(call.outputs, outputs, strict=True):
        if not np.may_share_memory(target, result) and not call.packed_order:
            geometry.unfold_into(target, result)


def _has_dense_slabs(tensor: Array) -> bool:
    if not tensor.size:
        return False
    return bool(tensor[0].flags.c_contiguous and tensor.strides[0] >= tensor[0].nbytes)


def _slab_stride(tensor: Array) -> int:
    if tensor.flags.c_contiguous:
        return math.prod(tensor.shape[1:])
    return tensor.strides[0] // tensor.itemsize
