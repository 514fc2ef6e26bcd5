"""Runs the kernels in wheels that axisfold 0.1 built, whose C takes a layout of its own."""

import ctypes
import struct
from collections.abc import Callable
from dataclasses import replace
from functools import cache

import numpy as np

from axisfold.backends.request import strides_of
from axisfold.calling.call import Call
from axisfold.calling.packed import ORDERS
from axisfold.errors import ArgumentError
from axisfold.language.program import Program

_TENSORS, _RANK = 24, 6
_SCALAR_FORMATS = {"f32": "f4x", "f64": "d", "i64": "q"}


def _c_function(address: int, count: int) -> Callable[..., int]:
    return ctypes.CFUNCTYPE(ctypes.c_size_t, *[ctypes.c_void_p] * count)(address)


@cache
def _pool(create: int, threads: int) -> int:
    return _c_function(create, 1)(threads) if threads != 1 else 0


def run(program: Program, call_plain: int, call_c4: int, pool_create: int, call: Call) -> None:
    """`program` is the declared one: those kernels have no forms for f32 weights."""
    inputs = [
        a.astype(s.dtype.numpy, copy=False)
        for a, s in zip(call.inputs, program.inputs, strict=True)
    ]
    call = replace(call, program=program, inputs=inputs)
    layout = "=" + "".join(_SCALAR_FORMATS[spec.dtype.name] for spec in program.scalars)
    rest = struct.pack(layout, *call.scalars.values()), _pool(pool_create, int(call.threads == 1))

    def invoke(address: int, used: Call, *leading: int) -> None:
        tensors = np.array([array.ctypes.data for array in used.inputs + used.outputs], np.intp)
        status = _c_function(address, len(leading) + 3)(*leading, tensors.ctypes.data, *rest)
        call.check_status(status & 0xFF)

    if call.packing:
        if call.packing.width != 4:
            raise ArgumentError(f"this wheel's {program.name} takes only a width of 4; rebuild it")
        shape, order = np.array(call.geometry.shape, np.intp), ORDERS.index(call.packing.order)
        invoke(call_c4, call, shape.ctypes.data, len(shape), call.geometry.axes[0], order)
        return
    with call.in_three_loops() as plain:
        outside, axis, inside = plain.geometry.shape
        strides = np.zeros((2, _RANK, _TENSORS), np.intp)
        for t, a in enumerate(plain.inputs + plain.outputs):
            strides[0, 0, t], strides[1, 1, t], strides[0, 1, t] = strides_of(a)
        lines, along = [2, outside, inside, 0, 0, 0, 0], [2, 1, axis, 0, 0, 0, 0]
        words = np.array(
            [*lines, *strides[0].flat, *along, *strides[1].flat, axis, *[0] * _TENSORS], np.intp
        )
        invoke(call_plain, plain, words.ctypes.data)
