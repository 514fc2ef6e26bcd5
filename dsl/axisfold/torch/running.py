"""Runs an op on PyTorch's tensors, where they are."""

import ctypes
from collections.abc import Mapping, Sequence
from contextlib import suppress
from functools import cache
from typing import Any

import torch

from axisfold.callable_op import Op
from axisfold.calling.arrays import check_range, our_dtype
from axisfold.calling.geometry import Geometry
from axisfold.calling.libraries import Torch
from axisfold.calling.quick import Quick
from axisfold.calling.tensors import check_memory
from axisfold.errors import ArgumentError
from axisfold.language.dtypes import DTYPES, DType
from axisfold.language.graph import walk
from axisfold.language.limits import MAX_K
from axisfold.language.program import Program, TensorSpec

TORCH_DTYPES: dict[DType, Any] = {d: getattr(torch, d.numpy_name) for d in DTYPES.values()}
_BACKENDS = {"cpu": "c", "cuda": "cuda"}
_threads = torch.get_num_threads


def is_elementwise(op: Op) -> bool:
    """PyTorch's elementwise results keep their input's order in memory. Others are contiguous."""
    nodes = walk(result for program in op.select() for result in program.results)
    return not any(
        n.op in ("fold", "inner", "scan", "window", "top_k", "take", "kth") for n in nodes
    )


class Runner:
    def __init__(self, op: Op) -> None:
        self._op, keeps_order = op, is_elementwise(op)
        self._format = torch.preserve_format if keeps_order else torch.contiguous_format
        self._library = Torch(keeps_order)

    def natively(
        self, args: tuple[Any, ...], named: dict[str, Any], axis: Any, keepdims: bool
    ) -> Any:
        """None unless this is an ordinary call of a compiled form. Autograd does not see it."""
        for quick in self._op.quick.values():
            result = quick.call(args, named, axis, keepdims, None, _threads(), self._library)
            if result is not None:
                return result
        return None

    def empty_results(
        self, program: Program, values: Mapping[str, Any], axis: Sequence[int], keepdims: bool
    ) -> list[Any]:
        """Sizes may be symbolic."""
        first = values[program.inputs[0].name]
        geometry, results = geometry_of(program, values, axis), []
        if first.is_meta:  # no kernel will check the shapes
            geometry.check_inside(program)
        for spec in program.inputs[1:] if first.is_meta else ():
            if values[spec.name] is not None:
                geometry.full_rank_shape(tuple(values[spec.name].shape), spec, values)
        like = first if tuple(first.shape) == geometry.shape else first.expand(geometry.shape)
        for spec in program.outputs:
            dtype = TORCH_DTYPES[spec.dtype]
            shape = geometry.of_output(spec, values, _symbolic_length).as_returned(spec, keepdims)
            results.append(
                torch.empty_like(like, dtype=dtype, memory_format=self._format)
                if spec.is_full
                else first.new_empty(shape, dtype=dtype)
            )
        return results

    def run(
        self, program: Program, given: Mapping[str, Any], axis: Sequence[int], keepdims: bool
    ) -> list[Any]:
        """Its tensors have the dtypes that `program` wants, but for the width of integers."""
        op, device = self._op, given[program.inputs[0].name].device
        if device.type not in _BACKENDS:
            raise ArgumentError(f"{op.name} runs on the CPU and on CUDA, not on {device}")
        backend, threads, values = _BACKENDS[device.type], _threads(), dict(given)
        for spec in program.inputs:
            values[spec.name] = as_declared(values[spec.name], spec)
        for number in program.scalars:
            if isinstance(values[number.name], torch.Tensor):
                values[number.name] = values[number.name].item()
        out = tuple(self.empty_results(program, values, axis, keepdims))
        if not op.is_one_kernel:
            first = program.inputs[0].name
            values[first] = values[first].expand(geometry_of(program, values, axis).shape)
        options = tuple(axis), keepdims, out, threads, self._library
        if backend not in op.quick or op.quick[backend].call((), values, *options) is None:
            plain = {name: _plain(value) for name, value in values.items()}
            op(**plain, axis=axis, keepdims=keepdims, out=out, backend=backend, threads=threads)
        if backend == "c":
            share_threads(op.quick[backend])
        return list(out)


def geometry_of(program: Program, values: Mapping[str, Any], axis: Sequence[int]) -> Geometry:
    tensors = ((spec.name, values[spec.name]) for spec in program.inputs)
    return Geometry.of_call(program, {n: tuple(t.shape) for n, t in tensors if t is not None}, axis)


def _symbolic_length(ranks: int | str, scalars: Mapping[str, Any], _count: int) -> Any:
    """A comparison with the count would make torch.compile guard on both."""
    return torch.sym_min(torch.sym_max(scalars.get(str(ranks), ranks), 0), MAX_K)


def as_declared(tensor: Any, spec: TensorSpec) -> Any:
    """An integer tensor at the spec's width, unless that would change a value."""
    if tensor is None or not spec.dtype.is_integer:
        return tensor
    given, wanted = our_dtype(tensor.dtype) or spec.dtype, spec.dtype
    if given is wanted or not given.is_integer:
        return tensor
    check_memory(tensor, spec.name)
    may_not_fit = given.lowest < wanted.lowest or given.highest > wanted.highest
    if may_not_fit and tensor.numel() and not tensor.is_meta:
        check_range(tensor.long(), wanted, spec.name)
    return tensor.to(TORCH_DTYPES[wanted])


def _plain(value: Any) -> Any:
    if not isinstance(value, torch.Tensor):
        return value
    return value.detach().clone() if value._is_zerotensor() else value.detach()


@cache
def share_threads(quick: Quick) -> None:
    """Has the kernels run on PyTorch's own workers, if those are OpenMP's."""
    with suppress(AttributeError):
        runtime = ctypes.CDLL(torch._C.__file__)
        use = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_void_p)(quick.common("use_openmp"))
        use(runtime.GOMP_parallel, runtime.omp_get_thread_num)
