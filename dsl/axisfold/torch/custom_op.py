"""An op as an operator of torch.library, with shape inference and autograd."""

import hashlib
from collections.abc import Mapping, Sequence
from functools import partial
from typing import Any

import torch

from axisfold.callable_op import Op
from axisfold.errors import ArgumentError
from axisfold.gradients.op import Gradient, derivations
from axisfold.language.composition import forms_of
from axisfold.language.program import Program, TensorSpec
from axisfold.locks import ProcessLock
from axisfold.printing.names import ascii_name
from axisfold.torch.running import OUR_DTYPES, TORCH_DTYPES, empty_results, program_for, run

_SCALARS = {"float": "float", "int": "SymInt", "bool": "bool"}
_registered: dict[str, "CustomOp"] = {}
_registering = ProcessLock()


def custom_op_for(op: Op) -> "CustomOp":
    """Its name stands for its meaning, as torch.compile's caches and exported programs assume."""
    meaning = "".join(program.fingerprint for program in op.programs.values())
    name = f"{ascii_name(op.name).lstrip('_')}_{hashlib.sha256(meaning.encode()).hexdigest()[:8]}"
    with _registering:
        if name not in _registered:
            _registered[name] = CustomOp(op, name)
        return _registered[name]


class CustomOp:
    def __init__(self, op: Op, name: str) -> None:
        self.op, self._declared = op, next(iter(op.programs.values()))
        self._names = [spec.name for spec in self._declared.arguments]
        self._gradients: dict[tuple[Program, tuple[str, ...]], Gradient] = {}
        self._kernels: dict[Op, CustomOp] = {}
        types = [
            "Tensor" + "?" * (s.default is not None)
            if isinstance(s, TensorSpec)
            else _SCALARS[s.dtype.kind]
            for s in self._declared.arguments
        ]
        parameters = ", ".join(f"{type} arg{at}" for at, type in enumerate(types))
        returns = ", ".join(["Tensor"] * len(self._declared.outputs))
        schema = f"({parameters}, int[] axis, bool keepdims) -> ({returns})"
        self._definition = torch.library.custom_op(
            f"axisfold::{name}",
            partial(self._call, partial(run, op)),
            mutates_args=(),
            schema=schema,
        )
        self._definition.register_fake(partial(self._call, empty_results))
        self._definition.register_autograd(self._backward, setup_context=self._save)
        self.operator = getattr(torch.ops.axisfold, name).default

    def _form(self, values: Mapping[str, Any]) -> Program:
        """The program whose tensors have these dtypes, but for the width of integers."""
        forms = forms_of(program_for(self.op, values[self._names[0]].dtype)).values()
        for form in forms:
            if not (wrong := [s for s in form.inputs if not _suits(values[s.name], s)]):
                return form
        name, wanted = wrong[0].name, TORCH_DTYPES[wrong[0].dtype]
        other = " or the dtype of the first" * (len(forms) > 1 and wanted.is_floating_point)
        raise ArgumentError(
            f"`{name}` of {self.op.name} must be {wanted}{other}, not {values[name].dtype}"
        )

    def _call(self, work: Any, *arguments: Any) -> Any:
        values = dict(zip(self._names, arguments, strict=False))
        for spec in self._declared.inputs:
            if values[spec.name] is not None and values[spec.name].device != arguments[0].device:
                raise ArgumentError(
                    f"`{spec.name}` is on {values[spec.name].device} and the first argument on "
                    f"{arguments[0].device}; move them to one device"
                )
        results = work(self._form(values), values, *arguments[-2:])
        return tuple(results) if len(results) > 1 else results[0]

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        """The gradient recomputes all that it needs from the inputs."""
        values = dict(zip(self._names, inputs, strict=False))
        ctx.save_for_backward(*(values[spec.name] for spec in self._declared.inputs))
        ctx.scalars = {spec.name: values[spec.name] for spec in self._declared.scalars}
        ctx.axis = inputs[-2]

    def _backward(self, ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        names = [spec.name for spec in self._declared.inputs]
        values = dict(zip(names, ctx.saved_tensors, strict=True)) | ctx.scalars
        wanted = tuple(
            n for n, needs in zip(self._names, ctx.needs_input_grad, strict=False) if needs
        )
        form = self._form(values)
        if (form, wanted) not in self._gradients:
            own = Op([form])
            self._gradients[form, wanted] = Gradient(own, wanted, derivations(own, wanted), True)
        gradient = self._gradients[form, wanted]
        floats = [g for g, spec in zip(incoming, form.outputs, strict=True) if spec.dtype.is_float]
        values |= zip(
            (spec.name for spec in gradient.signature.inputs[len(names) :]), floats, strict=True
        )
        arange = partial(torch.arange, dtype=torch.int32, device=floats[0].device)
        found = dict(
            zip(wanted, gradient.computed(values, ctx.axis, self._run_kernel, arange), strict=True)
        )
        return (*map(found.get, self._names), None, None)

    def _run_kernel(self, kernel: Op, values: Mapping[str, Any], axes: tuple[int, ...]) -> Any:
        if kernel not in self._kernels:
            self._kernels[kernel] = custom_op_for(kernel)
        return self._kernels[kernel].operator(*values.values(), axes, True)


def _suits(tensor: Any, spec: TensorSpec) -> bool:
    given = None if tensor is None else OUR_DTYPES.get(tensor.dtype)
    return (
        tensor is None
        or given is spec.dtype
        or bool(given and given.is_integer and spec.dtype.is_integer)
    )
