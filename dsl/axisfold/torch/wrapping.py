"""The function that users call."""

from collections.abc import Callable, Sequence
from functools import update_wrapper
from typing import Any

import torch

from axisfold.callable_op import Op
from axisfold.calling.arguments import by_name
from axisfold.errors import ArgumentError
from axisfold.language.composition import weights_of
from axisfold.language.program import TensorSpec
from axisfold.torch.custom_op import custom_op_for, is_unwatched
from axisfold.torch.running import TORCH_DTYPES, narrowed

_HALVES = (torch.float16, torch.bfloat16)


def wrap(op: Op) -> Callable[..., Any]:
    """A function of the op's arguments, `axis` and `keepdims`, on tensors, with autograd.

    Its `operator` is the torch.library operator, which takes every argument by position.
    """
    if not isinstance(op, Op) or len(op.kernels) > 1:
        raise ArgumentError(f"wrap takes an op of one kernel, as @af.op makes, not {op!r}")
    custom, declared = custom_op_for(op), next(iter(op.programs.values()))
    operator, result_type = custom.operator, declared.result_type
    names = [spec.name for spec in declared.arguments]
    defaults = {
        s.name: None if isinstance(s, TensorSpec) else s.default
        for s in declared.arguments
        if s.default is not None
    }
    tensors = [at for at, spec in enumerate(declared.arguments) if isinstance(spec, TensorSpec)]
    integers = [
        (names.index(spec.name), spec)
        for spec in declared.inputs[1:]
        if spec.dtype.is_integer and all(spec in program.inputs for program in op.programs.values())
    ]
    # For each dtype of the first tensor: those of all tensors, and which may come as f32.
    dtypes = {
        TORCH_DTYPES[d]: [TORCH_DTYPES[s.dtype] for s in p.inputs] for d, p in op.programs.items()
    }
    weights = {
        TORCH_DTYPES[d]: [(names.index(s.name), s.is_full) for s in weights_of(p)]
        for d, p in op.programs.items()
    }
    returns_tuple, has_one_result = declared.returns_tuple, len(declared.outputs) == 1
    is_compiling, natively, eagerly = torch.compiler.is_compiling, custom.natively, custom.eagerly

    def wrapped(
        *args: Any, axis: int | Sequence[int] | None = -1, keepdims: bool = False, **named: Any
    ) -> Any:
        is_eager = not is_compiling() and is_unwatched((*args, *named.values()) if named else args)
        if is_eager and (result := natively(args, named, axis, keepdims)) is not None:
            return result_type._make(result) if result_type else result
        values = bound(args, named)
        if torch.is_autocast_enabled(values[0].device.type if values[0].is_cuda else "cpu"):
            autocast(values)
        if values[0].dtype in _HALVES:
            widen_weights(values)
        for at, spec in integers if is_eager else ():
            values[at] = values[at] if values[at] is None else narrowed(values[at], spec)
        axes = (
            range(values[0].dim())
            if axis is None
            else axis
            if isinstance(axis, (tuple, list))
            else [axis]
        )
        result = (eagerly if is_eager else operator)(*values, list(axes), keepdims)
        results = (result,) if has_one_result else result
        return result_type(*results) if result_type else tuple(results) if returns_tuple else result

    def bound(args: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        given = defaults | dict(zip(names, args, strict=False)) | named
        if (
            len(args) > len(names)
            or set(given) != set(names)
            or any(n in named for n in names[: len(args)])
        ):
            by_name(declared, args, named)  # which explains
        values = [given[name] for name in names]
        for at in tensors:
            if not (
                isinstance(values[at], torch.Tensor)
                or (values[at] is None and names[at] in defaults)
            ):
                raise ArgumentError(
                    f"`{names[at]}` must be a torch.Tensor, not {type(values[at]).__name__}"
                )
        return values

    def autocast(values: list[Any]) -> None:
        """A half that the op cannot take where it is becomes f32."""
        if values[0].dtype in _HALVES and (
            values[0].dtype not in dtypes
            or any(
                values[at] is not None
                and values[at].dtype in _HALVES
                and values[at].dtype != values[0].dtype
                for at in tensors
            )
        ):
            values[0] = values[0].float()
        for at, wanted in zip(tensors, dtypes.get(values[0].dtype, ()), strict=False):
            if values[at] is not None and values[at].dtype in _HALVES and wanted == torch.float32:
                values[at] = values[at].float()

    def widen_weights(values: list[Any]) -> None:
        """A half op reads all its weights as f32, or none."""
        own = [
            (at, is_full)
            for at, is_full in weights.get(values[0].dtype, ())
            if values[at] is not None
        ]
        wide = [is_full for at, is_full in own if values[at].dtype == torch.float32]
        for at, is_full in own if wide else ():
            if values[at].dtype == values[0].dtype and (any(wide) or not is_full):
                values[at] = values[at].float()

    update_wrapper(wrapped, op, ("__name__", "__doc__"), ())
    del wrapped.__wrapped__  # type: ignore[attr-defined]
    wrapped.operator = operator  # type: ignore[attr-defined]
    return wrapped
