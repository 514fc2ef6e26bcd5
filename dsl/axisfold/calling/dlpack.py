"""Reads the DLPack tensors that NumPy cannot."""

import ctypes
from typing import Any

import numpy as np

from axisfold.language.dtypes import BF16
from axisfold.language.primitives import Array

_CPU = 1


class Exported:
    """A tensor's memory, which stays valid while this holds its capsule."""

    def __init__(self, capsule: Any) -> None:
        from axisfold.building.native import declared  # cffi is slow to import

        self._capsule = capsule
        signature = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
        address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(self._capsule, b"dltensor")
        self.tensor = declared("calling/dlpack.h").cast("dl_tensor *", address)
        self.address = int(declared("calling/dlpack.h").cast("uintptr_t", self.tensor.data))
        self.address += self.tensor.byte_offset

    @property
    def __array_interface__(self) -> dict[str, Any]:
        """As unsigned integers of the same size."""
        tensor, size = self.tensor, self.tensor.bits // 8
        strides = tensor.strides and tuple(size * s for s in tensor.strides[0 : tensor.ndim])
        return {
            "version": 3,
            "data": (self.address or 1, False),
            "typestr": f"u{size}",
            "shape": tuple(tensor.shape[0 : tensor.ndim]) if tensor.ndim else (),
            "strides": strides or None,
        }


def read_bf16(tensor: Any) -> Array | None:
    exported = Exported(tensor.__dlpack__())
    is_bf16 = (exported.tensor.code, exported.tensor.device_type) == (BF16.dlpack_code, _CPU)
    return np.asarray(exported).view(BF16.numpy) if is_bf16 else None
