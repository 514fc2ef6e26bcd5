"""What DLPack does not say about a PyTorch tensor. PyTorch is never imported for it."""

import sys
from functools import cache
from typing import Any

from axisfold.errors import ArgumentError

OTHER, TENSOR, DISPATCHING = range(3)  # as in templates/calling/arrays.h.j2


@cache
def sort_of(array_type: Any) -> int:
    """A subclass that dispatches its own operators, as DTensor does, is more than its memory."""
    torch = sys.modules.get("torch")
    if torch is None or not issubclass(array_type, torch.Tensor):
        return OTHER
    is_plain = array_type.__torch_dispatch__ is torch.Tensor.__torch_dispatch__
    return TENSOR if is_plain else DISPATCHING


def has_pending_sign(value: Any) -> bool:
    """PyTorch may negate a view lazily, and DLPack then exports the memory as it is."""
    return hasattr(value, "is_neg") and bool(value.is_neg())


def check_layout(tensor: Any, name: str) -> None:
    if tensor.is_nested:
        raise ArgumentError(f"`{name}` is a nested tensor; pad it, or pass each of its parts")
    if tensor.layout != sys.modules["torch"].strided:
        raise ArgumentError(f"`{name}` has the layout {tensor.layout}; pass {name}.to_dense()")


def check_memory(value: Any, name: str) -> None:
    """Refuses a tensor whose elements are not where its address and its strides say."""
    sort = sort_of(value.__class__)
    if sort == OTHER:
        return
    check_layout(value, name)
    if sort == DISPATCHING or sys.modules["torch"]._C._functorch.is_functorch_wrapped_tensor(value):
        what = f"a {type(value).__name__}" if sort == DISPATCHING else "inside a transform"
        raise ArgumentError(
            f"`{name}` is {what}, so a plain call cannot read it; "
            "pass an ordinary tensor, or call through axisfold.torch.wrap"
        )
    if value.is_meta or not value.numel():
        return
    last = sum((n - 1) * stride for n, stride in zip(value.shape, value.stride(), strict=True))
    needed = (value.storage_offset() + last + 1) * value.element_size()
    has_address = value.data_ptr() > value.storage_offset() * value.element_size()
    if (held := value.untyped_storage().nbytes() if has_address else 0) < needed:
        raise ArgumentError(
            f"`{name}` needs {needed} bytes of storage and has {held}; "
            "that was freed, resized or never allocated"
        )


def mark_written(value: Any) -> None:
    """So that autograd refuses a backward that needs what the tensor held before."""
    if sort_of(value.__class__) == TENSOR:
        sys.modules["torch"].autograd.graph.increment_version(value)
