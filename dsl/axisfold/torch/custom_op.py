"""An op as an operator of torch.library, with shape inference and autograd."""

import hashlib
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from functools import partial
from itertools import compress
from typing import Any

import torch

from axisfold.callable_op import Op
from axisfold.calling.arguments import scalar
from axisfold.calling.geometry import Geometry
from axisfold.errors import ArgumentError, DefinitionError
from axisfold.gradients.op import Gradient, derivations
from axisfold.gradients.route import Along, Route
from axisfold.language.composition import forms_of
from axisfold.language.program import Program, TensorSpec
from axisfold.locks import ProcessLock
from axisfold.printing.names import ascii_name
from axisfold.torch.running import (
    LIBRARY,
    OUR_DTYPES,
    TORCH_DTYPES,
    empty_results,
    program_for,
    run,
)

_SCALARS = {"float": "float", "int": "SymInt", "bool": "bool"}
_PLAIN = frozenset([torch.Tensor, torch.nn.Parameter, float, int, bool, type(None)])
_SYMBOLS = torch.SymInt, torch.SymFloat, torch.SymBool
_MOST_ROUTES = 256
_is_tracing, _modes = torch._C._is_tracing, torch._C._len_torch_dispatch_stack
_transforms = torch._C._are_functorch_transforms_active
_threads, _records = torch.get_num_threads, torch.is_grad_enabled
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
        self._gradients: dict[object, tuple[Gradient, list[str]]] = {}
        self._routes: dict[object, Route] = {}
        self._tensors = [self._names.index(spec.name) for spec in self._declared.inputs]
        self._scalars = [self._names.index(spec.name) for spec in self._declared.scalars]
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
        self._definition.register_autograd(self._backward, setup_context=self._save_and_register)
        self.operator = getattr(torch.ops.axisfold, name).default
        self.eagerly = self._eager_function(name).apply
        self._transformably = self._transformable_function(name).apply

    def watched(self, *inputs: Any) -> Any:
        """A call through the dispatcher, whose own messages would name no argument."""
        for at, spec in zip(self._scalars, self._declared.scalars, strict=True):
            if not isinstance(inputs[at], _SYMBOLS):
                scalar(inputs[at], spec)
        Geometry.of(tuple(inputs[0].shape), tuple(inputs[-2]))
        if not isinstance(inputs[-1], bool):
            raise ArgumentError(f"keepdims must be True or False, not {inputs[-1]!r}")
        return (self._transformably if _transforms() else self.operator)(*inputs)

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

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Any = None) -> None:
        """The gradient recomputes all that it needs from the inputs."""
        ctx.save_for_backward(*[inputs[at] for at in self._tensors])
        ctx.given = {self._names[at]: inputs[at] for at in self._scalars}, tuple(inputs[-2])

    def _save_and_register(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        """torch.compile may take the backward from its disk cache, and call its kernels by name."""
        self._save(ctx, inputs)
        if _modes():
            with suppress(DefinitionError):  # the backward says so, if there ever is one
                saved = [inputs[at] for at in self._tensors]
                for kernel in self._gradient(ctx.needs_input_grad, saved)[0].kernels:
                    custom_op_for(kernel)

    def _backward(self, ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        saved, needs, (scalars, axis) = ctx.saved_tensors, ctx.needs_input_grad, ctx.given
        gradient, names = self._gradient(needs, saved)
        tensors = *saved, *[each for each in incoming if each.is_floating_point()]
        values = dict(zip(names, tensors, strict=True), **scalars)
        if is_unwatched(tensors):  # its sizes are numbers, which a model's steps repeat
            key = gradient, axis, *[each if each is None else each.shape for each in saved]
            if not (route := self._routes.get(key)):
                if len(self._routes) > _MOST_ROUTES:
                    self._routes.clear()
                route = self._routes[key] = gradient.route(values, axis)
            run_kernel = self._run_eagerly
        else:
            route, run_kernel = gradient.route(values, axis), self._dispatch
        found = iter(gradient.computed(values, route, run_kernel, partial(_indices, saved[0])))
        return (
            *[next(found) if is_wanted else None for is_wanted in needs[: len(self._names)]],
            None,
            None,
        )

    def _gradient(self, needs: Sequence[bool], saved: Sequence[Any]) -> tuple[Gradient, list[str]]:
        """The gradient, and the names of its tensors."""
        kind = tuple(needs), *[each if each is None else each.dtype for each in saved]
        if known := self._gradients.get(kind):
            return known
        values = {self._names[at]: tensor for at, tensor in zip(self._tensors, saved, strict=True)}
        own, wanted = Op([self._form(values)]), list(compress(self._names, needs))
        gradient = Gradient(own, wanted, derivations(own, wanted), returns_tuple=True)
        self._gradients[kind] = gradient, [spec.name for spec in gradient.signature.inputs]
        return self._gradients[kind]

    def _dispatch(self, kernel: Op, arguments: tuple[Any, ...], along: Along) -> Any:
        if kernel not in self._kernels:
            self._kernels[kernel] = custom_op_for(kernel)
        return self._kernels[kernel].watched(*arguments, *along)

    def _run_eagerly(self, kernel: Op, arguments: tuple[Any, ...], along: Along) -> Any:
        custom = self._kernels.get(kernel)
        result = custom and custom.natively(arguments, {}, *along)
        return self._dispatch(kernel, arguments, along) if result is None else result

    def natively(
        self, args: tuple[Any, ...], named: dict[str, Any], axis: Any, keepdims: bool
    ) -> Any:
        """None unless this is an ordinary call of a compiled form, and needs no gradient."""
        for quick in self.op.quick.values():
            result = quick.call(
                args, named, axis, keepdims, None, _threads(), LIBRARY, not _records()
            )
            if result is not None:
                return result
        return None

    def _eager_function(self, name: str) -> Any:
        """The operator's own forward and backward, at a fraction of the dispatcher's cost."""

        def forward(ctx: Any, *inputs: Any) -> Any:
            self._save(ctx, inputs)
            result = self.natively(inputs[:-2], {}, ctx.given[1], inputs[-1])
            if result is None:
                return self.watched(*inputs)
            return result[0] if type(result) is tuple and len(result) == 1 else result

        methods = {"forward": staticmethod(forward), "backward": staticmethod(self._backward)}
        return type(name, (torch.autograd.Function,), methods)

    def _transformable_function(self, name: str) -> Any:
        """torch.func differentiates a function with a separate context, but no operator."""
        methods = {
            "forward": staticmethod(lambda *inputs: self.operator(*inputs)),
            "setup_context": staticmethod(self._save),
            "backward": staticmethod(self._backward),
        }
        return type(name, (torch.autograd.Function,), {**methods, "generate_vmap_rule": True})


def is_unwatched(values: Iterable[Any]) -> bool:
    """Whether no tracer, mode, transform or subclass needs to see a call pass the dispatcher."""
    return not (_is_tracing() or _modes() or _transforms()) and _PLAIN.issuperset(map(type, values))


def _indices(beside: Any, length: int) -> Any:
    return torch.arange(length, dtype=torch.int32, device=beside.device)


def _suits(tensor: Any, spec: TensorSpec) -> bool:
    given = None if tensor is None else OUR_DTYPES.get(tensor.dtype)
    return (
        tensor is None
        or given is spec.dtype
        or bool(given and given.is_integer and spec.dtype.is_integer)
    )
