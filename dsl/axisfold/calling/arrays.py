"""Turns what users pass into NumPy arrays."""

from functools import cache
from typing import Any

import numpy as np

from axisfold.calling.dlpack import read_bf16
from axisfold.calling.tensors import check_memory, has_pending_sign
from axisfold.errors import ArgumentError
from axisfold.language.dtypes import BF16, DTYPES, DType, find_dtype
from axisfold.language.primitives import Array

_KIND_ORDER = {"b": 0, "u": 1, "i": 2, "f": 3}


@cache
def our_dtype(dtype: Any) -> DType | None:
    """Of NumPy's, CuPy's or PyTorch's."""
    name = dtype.name if isinstance(dtype, np.dtype) else str(dtype).removeprefix("torch.")
    return next((ours for ours in DTYPES.values() if ours.numpy_name == name), None)


def as_array(value: Any, name: str) -> Array:
    """Shares memory with `value` wherever it can."""
    if type(value) is np.ndarray:
        return value
    if isinstance(value, np.ndarray) and isinstance(value, np.ma.MaskedArray):
        raise ArgumentError(f"`{name}` is a masked array; pass {name}.filled(...) in its place")
    if value is None:
        raise ArgumentError(f"`{name}` must be an array, not None")
    check_memory(value, name)
    if has_pending_sign(value):
        value = value.resolve_neg()
    try:
        if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
            return np.asarray(value)
        try:
            return np.from_dlpack(value)
        except (BufferError, RuntimeError):
            if (brain := read_bf16(value)) is None:
                raise
            return brain
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"cannot read `{name}` as an array in CPU memory: {error}") from None


def as_result(array: Any) -> Any:
    """NumPy's own functions give a scalar in place of an array with no dimensions."""
    return array[()] if isinstance(array, np.ndarray) and not array.ndim else array


def addressable(array: Array) -> Array:
    """The array itself if C can read its elements, else a copy in native order and alignment."""
    if not array.dtype.isnative:
        return array.astype(array.dtype.newbyteorder("="))
    return array if array.flags.aligned else array.copy("K")


def converted(array: Array, dtype: DType, name: str) -> Array:
    """Converts under NumPy's same_kind rule, but never changes an integer's value."""
    if array.dtype == dtype.numpy:
        return array
    if any(n > 1 and not step for n, step in zip(array.shape, array.strides, strict=True)):
        distinct = array[tuple(slice(None if step else 1) for step in array.strides)]
        return np.broadcast_to(converted(distinct, dtype, name), array.shape)
    source, target = (
        _KIND_ORDER.get("f" if find_dtype(d) is BF16 else d.kind)
        for d in (array.dtype, dtype.numpy)
    )
    assert target is not None
    if source is None or (source > target and array.size):
        raise ArgumentError(f"`{name}` must be {dtype}, and {array.dtype} does not convert to it")
    if dtype.is_integer and array.size:
        check_range(array, dtype, name)
    with np.errstate(over="ignore"):
        return array.astype(dtype.numpy)


def check_range(integers: Any, dtype: DType, name: str) -> None:
    """Of any library's array that is not empty."""
    if int(integers.min()) < dtype.lowest or int(integers.max()) > dtype.highest:
        raise ArgumentError(f"`{name}` must be {dtype}, and has values that do not fit in it")
