"""Turns what users pass into NumPy arrays."""

import ctypes
from typing import Any

import numpy as np

from axisfold.errors import ArgumentError
from axisfold.language.dtypes import BF16, DType, find_dtype
from axisfold.language.primitives import Array

_KIND_ORDER = {"b": 0, "u": 1, "i": 2, "f": 3}
_DL_UINT, _DL_BFLOAT = 1, 4


def has_pending_sign(value: Any) -> bool:
    """PyTorch may negate a view lazily, and DLPack then exports the memory as it is."""
    return hasattr(value, "is_neg") and bool(value.is_neg())


def as_array(value: Any, name: str) -> Array:
    """Shares memory with `value` wherever it can."""
    if isinstance(value, np.ma.MaskedArray):
        raise ArgumentError(f"`{name}` is a masked array; pass {name}.filled(...) in its place")
    if value is None:
        raise ArgumentError(f"`{name}` must be an array, not None")
    if has_pending_sign(value):
        value = value.resolve_neg()
    try:
        if isinstance(value, np.ndarray) or not hasattr(value, "__dlpack__"):
            return np.asarray(value)
        exporter = _AsUnsigned(value)
        array = np.from_dlpack(exporter)
    except (BufferError, RuntimeError, TypeError, ValueError) as error:
        raise ArgumentError(f"cannot read `{name}` as an array in CPU memory: {error}") from None
    return array.view(BF16.numpy) if exporter.was_bfloat else array


class _AsUnsigned:
    """NumPy cannot import DLPack's bfloat16, so this relabels it as uint16 on the way."""

    def __init__(self, tensor: Any) -> None:
        self._tensor, self.was_bfloat = tensor, False
        self.__dlpack_device__ = getattr(tensor, "__dlpack_device__", None)

    def __dlpack__(self, **options: Any) -> Any:
        capsule = self._tensor.__dlpack__(**options)
        get_name = ctypes.PYFUNCTYPE(ctypes.c_char_p, ctypes.py_object)
        get_pointer = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        name = get_name(("PyCapsule_GetName", ctypes.pythonapi))(capsule)
        managed = get_pointer(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, name)
        # A DLTensor has its type code 20 bytes in; the versioned struct has 32 bytes before that.
        code = ctypes.c_uint8.from_address(managed + (52 if name.endswith(b"versioned") else 20))
        if code.value == _DL_BFLOAT:
            code.value, self.was_bfloat = _DL_UINT, True
        return capsule


def addressable(array: Array) -> Array:
    """The array itself if C can read its elements, else a copy in native order and alignment."""
    if array.dtype.isnative and array.flags.aligned:
        return array
    return np.array(array, array.dtype.newbyteorder("="))


def converted(array: Array, dtype: DType, name: str) -> Array:
    """Converts under NumPy's same_kind rule, but never changes an integer's value."""
    if array.dtype == dtype.numpy:
        return array
    source, target = (
        _KIND_ORDER.get("f" if find_dtype(d) is BF16 else d.kind)
        for d in (array.dtype, dtype.numpy)
    )
    assert target is not None
    if source is None or (source > target and array.size):
        raise ArgumentError(f"`{name}` must be {dtype}, and {array.dtype} does not convert to it")
    if (
        dtype.is_integer
        and array.size
        and not (dtype.lowest <= int(array.min()) and int(array.max()) <= dtype.highest)
    ):
        raise ArgumentError(f"`{name}` must be {dtype}, and has values that do not fit in it")
    with np.errstate(over="ignore"):
        return array.astype(dtype.numpy)
