"""The function that users call."""

from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.autograd import forward_ad
from torch.compiler import is_compiling
from torch.fx.experimental.symbolic_shapes import has_static_value

from axisfold.callable_op import Op
from axisfold.calling.arguments import by_name
from axisfold.calling.tensors import check_layout, check_memory
from axisfold.errors import ArgumentError
from axisfold.gradients.op import FirstGradient
from axisfold.language.forms import labels_of
from axisfold.language.program import TensorSpec
from axisfold.torch.custom_op import custom_op_for, is_unwatched
from axisfold.torch.precision import Precision
from axisfold.torch.running import as_declared

_autocasts = torch._C._is_any_autocast_enabled
_by_operator: dict[str, "Wrapped"] = {}


def wrap(op: Op) -> Callable[..., Any]:
    """A function of the op's arguments, `axis` and `keepdims`, on tensors, with autograd.

    Its `operator` is the torch.library operator, which takes every argument by position.
    """
    if not isinstance(op, Op):
        raise ArgumentError(f"wrap takes an op, as @af.op makes, not {op!r}")
    if op.kernels != [op]:
        raise ArgumentError(
            f"{op.name} runs other ops, its .kernels; wrap those, or the op that it was derived "
            "from, whose gradients autograd then finds"
        )
    return WrappedGradient(op) if isinstance(op, FirstGradient) else Wrapped(op)


def call_wrapped(operator: str, /, *args: Any, **named: Any) -> Any:
    """What torch.fx records: it traces without the dtypes that a call depends on."""
    return _by_operator[operator](*args, **named)


def _call_watched(operator: str, *inputs: Any) -> Any:
    """Dynamo cannot read what a transform needs, and leaves it to the tracers after it."""
    return _by_operator[operator]._custom.watched(*inputs)


torch.compiler.allow_in_graph(_call_watched)


def _is_symbolic(value: Any) -> bool:
    """Dynamo passes its symbols off as Python's numbers."""
    is_number = isinstance(value, (float, int, torch.SymFloat, torch.SymInt))
    return is_number and not has_static_value(value)


class Wrapped:
    def __init__(self, op: Op) -> None:
        self.__name__, self.__doc__ = op.name, op.__doc__
        self._op, self._declared = op, op.select()[0]
        self._custom, self._precision = custom_op_for(op), Precision(op)
        self.operator, self._eagerly = self._custom.operator, self._custom.eagerly
        self._names = [spec.name for spec in self._declared.arguments]
        self._integers = [
            (self._names.index(spec.name), spec)
            for spec in self._declared.inputs[1:]
            if spec.dtype.is_integer
            and all(spec in each.inputs and spec not in labels_of(each) for each in op.select())
        ]
        self._result_type = self._declared.result_type
        self._returns_tuple = self._declared.returns_tuple
        self._operator_name = self.operator.name()
        _by_operator[self._operator_name] = self

    def __call__(
        self,
        /,
        *args: Any,
        axis: int | Sequence[int] | None = -1,
        keepdims: bool = False,
        **named: Any,
    ) -> Any:
        if forward_ad._current_level >= 0:  # a custom operator would drop tangents in silence
            raise ArgumentError(f"{self.__name__} has no forward-mode gradient; use reverse mode")
        is_eager = not is_compiling() and is_unwatched((*args, *named.values()) if named else args)
        if is_eager and not (self._precision.prefers_f32 and _autocasts()):
            result = self._eagerly(args, named, axis, keepdims)
            if result is not None:
                return self._result_type._make(result) if self._result_type else result
        for value in () if is_eager else (*args, *named.values()):
            if isinstance(value, torch.fx.Proxy):
                given = (self._operator_name, *args), {**named, "axis": axis, "keepdims": keepdims}
                return value.tracer.create_proxy("call_function", call_wrapped, *given)
        values = self._bound(args, named)
        for at in self._precision.to_widen(values):
            if is_eager:
                check_memory(values[at], self._names[at])
            values[at] = values[at].float()
        for at, spec in self._integers if is_eager else ():
            values[at] = as_declared(values[at], spec)
        if axis is None:
            axis = list(range(max([v.dim() for v in values if isinstance(v, torch.Tensor)])))
        axes = list(axis) if isinstance(axis, (tuple, list)) else [axis]
        custom = self._custom
        result = custom.eagerly_in_order(tuple(values), tuple(axes), keepdims) if is_eager else None
        if result is None:
            result = (self._traced if is_compiling() else custom.watched)(*values, axes, keepdims)
        results = result if isinstance(result, tuple | list) else (result,)
        if self._result_type:
            return self._result_type(*results)
        return tuple(results) if self._returns_tuple else result

    def _traced(self, *inputs: Any) -> Any:
        """Under torch.compile or torch.export."""
        if torch._C._are_functorch_transforms_active():
            return _call_watched(self._operator_name, *inputs)
        floats = self._custom.floats
        if not any(_is_symbolic(inputs[at]) for at in floats):
            return self.operator(*inputs)
        # A float that has changed stays an input of the graph only if it meets a tensor.
        one = torch.ones((), dtype=torch.float64, device="cpu")
        values = [one * value if at in floats else value for at, value in enumerate(inputs)]
        return self._custom.with_tensor_floats(*values)

    def _bound(self, args: Sequence[Any], named: dict[str, Any]) -> list[Any]:
        given = by_name(self._declared, args, named)
        for spec in self._declared.arguments:
            name, value = spec.name, given[spec.name]
            if not isinstance(spec, TensorSpec):
                if isinstance(value, torch.Tensor):
                    raise ArgumentError(
                        f"`{name}` is a scalar, and has no gradient; pass {name}.item(), or "
                        "declare it as a tensor"
                    )
            elif isinstance(value, torch.Tensor):
                check_layout(value, name)
            elif value is not None or spec.default is None:
                raise ArgumentError(f"`{name}` must be a torch.Tensor, not {type(value).__name__}")
        return list(given.values())

    def __repr__(self) -> str:
        return f"wrap({self._op!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return wrap, (self._op,)

    def __deepcopy__(self, memo: object) -> "Wrapped":
        return self


class WrappedGradient(Wrapped):
    """The operator gives a share of the gradient for each place that an element is broadcast to."""

    def __call__(self, /, *args: Any, **named: Any) -> Any:
        shares = super().__call__(*args, **named)
        shape = (args[0] if args else named[self._names[0]]).shape
        if self._returns_tuple:
            return (shares[0].sum_to_size(shape),)
        return shares.sum_to_size(shape)
