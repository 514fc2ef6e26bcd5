"""A checked call as an af_request, which any op's entry points can be given."""

from collections.abc import Sequence
from typing import Any

from axisfold.building.native import declared
from axisfold.calling.call import Call
from axisfold.calling.packed import ORDERS
from axisfold.language.primitives import Array

REQUEST = "calling/request.h.j2"


def strides_of(array: Array) -> list[int]:
    return [s // array.itemsize * (n > 1) for n, s in zip(array.shape, array.strides, strict=True)]


def request_for(call: Call, tensors: Sequence[tuple[int, list[int]]] | None = None) -> Any:
    """`tensors` has addresses and strides, where they are not those of the call's own arrays."""
    ffi, geometry = declared(REQUEST), call.geometry
    request = ffi.new("af_request *", {"rank": len(geometry.shape), "shape": geometry.shape})
    request.axes = sum(1 << d for d in geometry.axes)
    if call.packing:
        request.axis, request.order = geometry.axes[0], ORDERS.index(call.packing.order)
        request.width = call.packing.width
    own = ((array.ctypes.data, strides_of(array)) for array in call.inputs + call.outputs)
    for at, (address, strides) in enumerate(tensors or own):
        request.tensors[at], request.strides[at] = (
            ffi.cast("void *", address),
            strides * (not request.width),
        )
    for at, spec in enumerate(call.program.scalars):
        setattr(
            request.scalars[at], "real" if spec.dtype.is_float else "whole", call.scalars[spec.name]
        )
    return request
