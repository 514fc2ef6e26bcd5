"""The libraries whose arrays are used in place, and get results of their own kind."""

import sys
from abc import ABC, abstractmethod
from collections.abc import Sequence
from functools import cache
from typing import Any

from axisfold.calling.outputs import dense_strides
from axisfold.calling.tensors import check_memory
from axisfold.errors import ArgumentError
from axisfold.language.dtypes import DTYPES, DType

_DTYPES = list(DTYPES.values())


class ArrayLibrary(ABC):
    """The native caller uses the first three. `type` is a dtype's place in DTYPES."""

    @abstractmethod
    def allocate(
        self, first: Any, shape: tuple[int, ...], type: int, like: Sequence[int] | None = None
    ) -> Any:
        """Beside `first`, and in the memory order of the strides `like`."""

    @abstractmethod
    def export(self, array: Any) -> Any:
        """A DLPack capsule, made without waiting for any stream."""

    @abstractmethod
    def stream(self, first: Any) -> int: ...

    @abstractmethod
    def dense(self, first: Any, array: Any, dtype: DType) -> Any:
        """Any array or NumPy array, dense and beside `first`."""


class Torch(ArrayLibrary):
    def __init__(self, keeps_order: bool = True) -> None:
        self._keeps_order = keeps_order
        self._torch: Any = sys.modules["torch"]
        self._dtypes = [getattr(self._torch, dtype.numpy_name) for dtype in _DTYPES]

    def allocate(
        self, first: Any, shape: tuple[int, ...], type: int, like: Sequence[int] | None = None
    ) -> Any:
        if like is None or not self._keeps_order:
            sizes = shape or [()]  # PyTorch is slow to parse a tuple, or a keyword
            if first.dtype is self._dtypes[type]:
                return first.new_empty(*sizes)
            return first.new_empty(*sizes, dtype=self._dtypes[type])
        return first.new_empty_strided(
            shape, dense_strides(shape, 1, like), dtype=self._dtypes[type]
        )

    def aligned(self, array: Any) -> Any:
        """A copy, if C cannot address the elements, as may happen to weights in a mapped file."""
        check_memory(array, "array")
        return array.clone() if array.data_ptr() % array.element_size() else None

    def export(self, array: Any) -> Any:
        return self._torch.utils.dlpack.to_dlpack(array)

    def stream(self, first: Any) -> int:
        return self._torch.cuda.current_stream(first.device).cuda_stream

    def dense(self, first: Any, array: Any, dtype: DType) -> Any:
        if not isinstance(array, self._torch.Tensor):
            array = (
                self._torch.from_dlpack(array)
                if hasattr(array, "get")
                else self._torch.tensor(array)
            )
        return array.to(first.device, self._dtypes[_DTYPES.index(dtype)]).resolve_neg().contiguous()


class CuPy(ArrayLibrary):
    def __init__(self) -> None:
        self._cupy: Any = sys.modules["cupy"]

    def allocate(
        self, first: Any, shape: tuple[int, ...], type: int, like: Sequence[int] | None = None
    ) -> Any:
        with first.device:
            return self._cupy.empty(shape, _DTYPES[type].numpy)

    def export(self, array: Any) -> Any:
        return array.__dlpack__(stream=-1)

    def stream(self, first: Any) -> int:
        return self._cupy.cuda.get_current_stream(first.device.id).ptr

    def dense(self, first: Any, array: Any, dtype: DType) -> Any:
        with first.device:
            return self._cupy.array(array, dtype.numpy, order="C")


@cache
def library_of(array_type: type) -> ArrayLibrary:
    packages = {base.__module__.partition(".")[0] for base in array_type.__mro__}
    if not packages & {"torch", "cupy"}:
        raise ArgumentError(f"arrays on a GPU must be PyTorch's or CuPy's, not {array_type}")
    return Torch() if "torch" in packages else CuPy()
