"""Runs an op on PyTorch's tensors, where they are."""

import ctypes
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import torch

from axisfold.callable_op import Op
from axisfold.calling.geometry import Geometry
from axisfold.calling.libraries import library_of
from axisfold.calling.quick import Quick
from axisfold.errors import ArgumentError
from axisfold.language.dtypes import DTYPES, DType
from axisfold.language.limits import MAX_K
from axisfold.language.program import Program, TensorSpec

LIBRARY = library_of(torch.Tensor)
TORCH_DTYPES: dict[DType, Any] = {d: getattr(torch, d.numpy_name) for d in DTYPES.values()}
OUR_DTYPES = {theirs: ours for ours, theirs in TORCH_DTYPES.items()}
_BACKENDS = {"cpu": "c", "cuda": "cuda"}


def program_for(op: Op, dtype: Any) -> Program:
    if OUR_DTYPES.get(dtype) not in op.programs:
        raise ArgumentError(f"{op.name} is declared for {', '.join(op.dtypes)}, not for {dtype}")
    return op.programs[OUR_DTYPES[dtype]]


def empty_results(
    program: Program, values: Mapping[str, Any], axis: Sequence[int], keepdims: bool
) -> list[Any]:
    """Sizes may be symbolic. A full result has the first tensor's order in memory."""
    first = values[program.inputs[0].name]
    geometry, results = Geometry.of(tuple(first.shape), axis), []
    for spec in program.inputs[1:] if first.is_meta else ():  # no kernel will check them
        if values[spec.name] is not None:
            geometry.full_rank_shape(tuple(values[spec.name].shape), spec, values)
    for spec in program.outputs:
        dtype, shape = TORCH_DTYPES[spec.dtype], list(geometry.kept_shape(spec.loops))
        if spec.ranks is not None and geometry.axes:
            shape[geometry.axes[-1]] = torch.sym_min(
                torch.sym_max(values.get(str(spec.ranks), spec.ranks), 0), MAX_K
            )
        dropped = () if keepdims else geometry.dropped(spec)
        shape = [n for d, n in enumerate(shape) if d not in dropped]
        results.append(
            torch.empty_like(first, dtype=dtype)
            if spec.is_full
            else first.new_empty(shape, dtype=dtype)
        )
    return results


def run(
    op: Op, program: Program, values: Mapping[str, Any], axis: Sequence[int], keepdims: bool
) -> list[Any]:
    """Its tensors have the dtypes that `program` wants, but for the width of integers."""
    device = values[program.inputs[0].name].device
    if device.type not in _BACKENDS:
        raise ArgumentError(f"{op.name} runs on the CPU and on CUDA, not on {device}")
    backend, threads, values = _BACKENDS[device.type], torch.get_num_threads(), dict(values)
    values |= {
        s.name: narrowed(values[s.name], s) for s in program.inputs if values[s.name] is not None
    }
    out = tuple(empty_results(program, values, axis, keepdims))
    options = tuple(axis), keepdims, out, threads, LIBRARY, True
    if backend not in op.quick or op.quick[backend].call((), values, *options) is None:
        plain = {name: _plain(value) for name, value in values.items()}
        op(**plain, axis=axis, keepdims=keepdims, out=out, backend=backend, threads=threads)
    if backend == "c":
        share_threads(op.quick[backend])
    return list(out)


def narrowed(tensor: Any, spec: TensorSpec) -> Any:
    """Integers at the declared width. PyTorch's labels are i64, whatever they hold."""
    if (
        not (spec.dtype.is_integer and OUR_DTYPES.get(tensor.dtype, spec.dtype).is_integer)
        or tensor.dtype == TORCH_DTYPES[spec.dtype]
    ):
        return tensor
    narrow = tensor.to(TORCH_DTYPES[spec.dtype])
    if not narrow.to(tensor.dtype).equal(tensor):
        raise ArgumentError(
            f"`{spec.name}` must be {spec.dtype}, and has values that do not fit in it"
        )
    return narrow


def _plain(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return value.detach() if value.data_ptr() else value.detach().clone()  # of lazy zeros


@cache
def share_threads(quick: Quick) -> None:
    """Has the kernels run on PyTorch's own workers, if those are OpenMP's."""
    with suppress(AttributeError):
        runtime = ctypes.CDLL(torch._C.__file__)
        use = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(quick.common("use_openmp"))
        use(runtime.GOMP_parallel, runtime.omp_get_thread_num)
