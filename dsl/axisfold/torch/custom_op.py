"""An op as an operator of torch.library, with shape inference and autograd."""

import hashlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import partial
from itertools import compress
from typing import Any, NamedTuple

import torch
from torch._C._functorch import TransformType, get_interpreter_stack
from torch.compiler import is_dynamo_compiling

from axisfold.callable_op import Op
from axisfold.calling.arguments import check_device, program_for, scalar
from axisfold.calling.arrays import our_dtype
from axisfold.errors import ArgumentError, DefinitionError
from axisfold.gradients.op import Gradient, derivations
from axisfold.gradients.route import Along, Route
from axisfold.language.forms import weights_of
from axisfold.language.graph import Node, walk
from axisfold.language.program import Program, TensorSpec
from axisfold.locks import ProcessLock
from axisfold.printing.names import ascii_name
from axisfold.torch.running import TORCH_DTYPES, Runner, geometry_of
from axisfold.version import __version__

_SCALARS = {"float": "float", "int": "SymInt", "bool": "bool"}
_PLAIN = frozenset([torch.Tensor, torch.nn.Parameter, float, int, bool, type(None)])
_SYMBOLS = torch.SymInt, torch.SymFloat, torch.SymBool, torch.Tensor
_MOST_ROUTES = 256
_is_tracing, _modes = torch._C._is_tracing, torch._C._len_torch_dispatch_stack
_transforms = torch._C._are_functorch_transforms_active
_function_modes, _profiles = torch._C._len_torch_function_stack, torch.autograd._profiler_enabled
_records, _any_requires_grad = torch.is_grad_enabled, torch._C._any_requires_grad
_registered: dict[str, "CustomOp"] = {}
_registering = ProcessLock()


def custom_op_for(op: Op) -> "CustomOp":
    """Its name stands for its meaning, as torch.compile's caches and exported programs assume."""
    meaning = __version__ + "".join(program.fingerprint for program in op.programs.values())
    name = f"{ascii_name(op.name).lstrip('_')}_{hashlib.sha256(meaning.encode()).hexdigest()[:8]}"
    with _registering:
        if name not in _registered:
            _registered[name] = CustomOp(op, name)
        return _registered[name]


class Backward(NamedTuple):
    gradient: Gradient
    names: list[str]  # of its tensors
    needs: Sequence[bool]  # for each of the op's arguments, whether its gradient is wanted
    dtypes: Sequence[Any]  # for each of the op's tensors; None if it was left out
    reads: list[bool]  # whether the gradient reads that tensor's values


class CustomOp:
    def __init__(self, op: Op, name: str) -> None:
        self.op, self._declared, self._runner = op, next(iter(op.programs.values())), Runner(op)
        self._names = [spec.name for spec in self._declared.arguments]
        self._keywords = self._names[self._declared.most_by_position :]
        self._backwards: dict[object, Backward | DefinitionError] = {}
        self._routes: dict[object, Route] = {}
        self._tensors = [self._names.index(spec.name) for spec in self._declared.inputs]
        self._scalars = [self._names.index(spec.name) for spec in self._declared.scalars]
        self.floats = [at for at in self._scalars if self._declared.arguments[at].dtype.is_float]
        self._kernels: dict[Op, CustomOp] = {}
        self._natively = self._runner.natively
        self._defaults = {
            spec.name: None if isinstance(spec, TensorSpec) else spec.default
            for spec in self._declared.arguments
        }
        self._backward = _untraced(self._gradients)
        self.operator = self._define(name, _SCALARS)
        if self.floats:  # torch.compile would compile again for each value of a `float`
            self.with_tensor_floats = self._define(f"{name}_any", _SCALARS | {"float": "Tensor"})
        self._record = self._recorder(name)
        self._transformably = self._transformable_function(name).apply

    def _define(self, name: str, scalar_types: Mapping[str, str]) -> Any:
        types = [
            "Tensor" + "?" * (s.default is not None)
            if isinstance(s, TensorSpec)
            else scalar_types[s.dtype.kind]
            for s in self._declared.arguments
        ]
        parameters = ", ".join(f"{type} arg{at}" for at, type in enumerate(types))
        returns = ", ".join(["Tensor"] * len(self._declared.outputs))
        definition = torch.library.custom_op(
            f"axisfold::{name}",
            partial(self._call, self._runner.run),
            mutates_args=(),
            schema=f"({parameters}, int[] axis, bool keepdims) -> ({returns})",
        )
        definition.register_fake(partial(self._call, self._runner.empty_results))
        definition.register_autograd(self._backward, setup_context=self._save_and_register)
        return getattr(torch.ops.axisfold, name).default

    def watched(self, *inputs: Any) -> Any:
        """A call through the dispatcher, whose own messages would name no argument."""
        for at, spec in zip(self._scalars, self._declared.scalars, strict=True):
            if not isinstance(inputs[at], _SYMBOLS):
                scalar(inputs[at], spec)
        geometry_of(self._declared, dict(zip(self._names, inputs, strict=False)), tuple(inputs[-2]))
        if not isinstance(inputs[-1], bool):
            raise ArgumentError(f"keepdims must be True or False, not {inputs[-1]!r}")
        transforms = {each.key() for each in get_interpreter_stack() or ()}
        if {TransformType.Functionalize, TransformType.Grad} <= transforms:
            raise ArgumentError(
                f"{self.op.name} works under torch.func.functionalize or under a gradient "
                "transform, but PyTorch cannot do both at once for a custom operator"
            )
        if transforms and TransformType.Functionalize not in transforms:
            return self._transformably(*inputs)
        return self._dispatched(*inputs)

    def _dispatched(self, *inputs: Any) -> Any:
        if self.floats and isinstance(inputs[self.floats[0]], torch.Tensor):
            return self.with_tensor_floats(*inputs)
        return self.operator(*inputs)

    def _form(self, dtypes: Mapping[str, Any]) -> Program:
        """The program whose tensors have these dtypes, but for the width of integers."""
        form = program_for(self.op.programs, dtypes)
        for at, spec in enumerate(form.inputs):
            given = our_dtype(dtypes[spec.name]) if spec.name in dtypes else spec.dtype
            if given is not spec.dtype and not (
                given and given.is_integer and spec.dtype.is_integer
            ):
                declared = self.op.programs[form.dtype]
                other = " or the dtype of the first" * (declared.inputs[at] in weights_of(declared))
                raise ArgumentError(
                    f"`{spec.name}` of {self.op.name} must be {TORCH_DTYPES[spec.dtype]}{other}, "
                    f"not {dtypes[spec.name]}"
                )
        return form

    def _call(self, work: Any, *arguments: Any) -> Any:
        values = dict(zip(self._names, arguments, strict=False))
        tensors = {
            self._names[at]: arguments[at] for at in self._tensors if arguments[at] is not None
        }
        for name, tensor in tensors.items():
            check_device(name, tensor.device, arguments[0].device)
        form = self._form({name: tensor.dtype for name, tensor in tensors.items()})
        results = work(form, values, *arguments[-2:])
        return tuple(results) if len(results) > 1 else results[0]

    def _save(self, ctx: Any, inputs: Sequence[Any], output: Any = None) -> None:
        """The gradient recomputes all that it needs from the inputs. Of some, it reads no value."""
        tensors = [inputs[at] for at in self._tensors]
        axis = tuple(inputs[-2]) if isinstance(inputs[-2], list) else inputs[-2]
        ctx.given = {self._names[at]: inputs[at] for at in self._scalars}, axis
        ctx.shapes = [None if each is None else each.shape for each in tensors]
        dtypes = [None if each is None else each.dtype for each in tensors]
        key = ctx.needs_input_grad[: len(self._names)], tuple(dtypes)
        if key not in self._backwards:
            self._backwards[key] = self._derive(*key)
        ctx.derived = derived = self._backwards[key]
        if isinstance(derived, Backward):
            tensors = [t if read else None for t, read in zip(tensors, derived.reads, strict=True)]
        ctx.save_for_backward(*tensors)

    def _save_and_register(self, ctx: Any, inputs: Sequence[Any], output: Any) -> None:
        """torch.compile may take the backward from its disk cache, and call its kernels by name."""
        self._save(ctx, inputs)
        if _modes() and isinstance(ctx.derived, Backward):
            gradient, given = ctx.derived.gradient, dict(zip(self._names, inputs, strict=False))
            values = dict.fromkeys(ctx.derived.names) | given
            for kernel in gradient.plan(values, gradient.route(values, ctx.given[1])).kernels:
                custom_op_for(kernel)

    def _gradients(self, ctx: Any, *incoming: Any) -> tuple[Any, ...]:
        if isinstance(ctx.derived, DefinitionError):
            raise ctx.derived
        (gradient, names, needs, dtypes, _), (scalars, axis) = ctx.derived, ctx.given
        saved = [
            _stand_in(incoming[0], shape, dtype) if tensor is None and dtype else tensor
            for tensor, shape, dtype in zip(ctx.saved_tensors, ctx.shapes, dtypes, strict=True)
        ]
        tensors = *saved, *[each for each in incoming if each.is_floating_point()]
        values = dict(zip(names, tensors, strict=True), **scalars)
        if is_unwatched(tensors):  # its sizes are numbers, which a model's steps repeat
            key = gradient, axis, *[each if each is None else each.shape for each in tensors]
            if not (route := self._routes.get(key)):
                if len(self._routes) > _MOST_ROUTES:
                    self._routes.clear()
                route = self._routes[key] = gradient.route(values, axis)
            run_kernel = self._run_eagerly
        else:
            route, run_kernel = gradient.route(values, axis), self._dispatch
        found = iter(gradient.computed(values, route, run_kernel, partial(_indices, saved[0])))
        return *[next(found) if is_wanted else None for is_wanted in needs], None, None

    def _derive(self, needs: Sequence[bool], dtypes: Sequence[Any]) -> Backward | DefinitionError:
        """An op with no gradient still runs, and only its backward says what is missing."""
        inputs = [spec.name for spec in self._declared.inputs]
        given = {name: dtype for name, dtype in zip(inputs, dtypes, strict=True) if dtype}
        own = Op([self._form(given)])
        wanted = list(compress(self._names, needs))
        try:
            gradient = Gradient(own, wanted, derivations(own, wanted), returns_tuple=True)
        except DefinitionError as error:
            return error.with_traceback(None)
        names, read = [spec.name for spec in gradient.signature.inputs], _read_by(gradient)
        return Backward(gradient, names, needs, dtypes, [name in read for name in inputs])

    def _dispatch(self, kernel: Op, arguments: tuple[Any, ...], along: Along) -> Any:
        if kernel not in self._kernels:
            self._kernels[kernel] = custom_op_for(kernel)
        return self._kernels[kernel].watched(*arguments, *along)

    def _run_eagerly(self, kernel: Op, arguments: tuple[Any, ...], along: Along) -> Any:
        custom = self._kernels.get(kernel)
        result = custom and custom.eagerly_in_order(arguments, *along)
        return self._dispatch(kernel, arguments, along) if result is None else result

    def eagerly_in_order(self, values: tuple[Any, ...], axis: Any, keepdims: bool) -> Any:
        if not self._keywords:
            return self.eagerly(values, {}, axis, keepdims)
        most = self._declared.most_by_position
        named = dict(zip(self._keywords, values[most:], strict=True))
        return self.eagerly(values[:most], named, axis, keepdims)

    def eagerly(
        self, args: tuple[Any, ...], named: dict[str, Any], axis: Any, keepdims: bool
    ) -> Any:
        """The operator at a fraction of the dispatcher's cost, or None for an unusual call."""
        result = self._natively(args, named, axis, keepdims)
        if result is None or not (_records() and _any_requires_grad(*args, **named)):
            return result
        if len(args) < len(self._names):
            args += (*(self._defaults | named).values(),)[len(args) :]
        return self._record(*args, axis, [result])

    def _recorder(self, name: str) -> Any:
        """Tells autograd of results that are already made. A list hides them from its inputs."""

        def forward(ctx: Any, *inputs: Any) -> Any:
            self._save(ctx, inputs)
            return inputs[-1][0]

        methods = {"forward": staticmethod(forward), "backward": staticmethod(self._backward)}
        base: Any = super(torch.autograd.Function, type(name, (torch.autograd.Function,), methods))
        return base.apply  # what Function adds to this is for transforms

    def _transformable_function(self, name: str) -> Any:
        """torch.func differentiates a function with a separate context, but no operator."""
        methods = {
            "forward": staticmethod(lambda *inputs: self._dispatched(*inputs)),
            "setup_context": staticmethod(self._save),
            "backward": staticmethod(self._backward),
        }
        return type(name, (torch.autograd.Function,), {**methods, "generate_vmap_rule": True})


def is_unwatched(values: Iterable[Any]) -> bool:
    """Whether no tracer, mode, transform, profiler or subclass needs to see the operator."""
    if _is_tracing() or _modes() or _function_modes() or _transforms() or _profiles():
        return False
    return _PLAIN.issuperset(map(type, values))


def _untraced(backward: Callable[..., Any]) -> Callable[..., Any]:
    """Compiled autograd wants a plain function, and must run this one as it is."""
    disabled = torch.compiler.disable(
        backward, reason="an axisfold op's backward runs between graphs; compile the forward too"
    )

    def run(ctx: Any, *incoming: Any) -> Any:
        return (disabled if is_dynamo_compiling() else backward)(ctx, *incoming)

    return run


def _read_by(gradient: Gradient) -> set[str]:
    def needed(n: Node) -> Sequence[Node]:
        """A choice between equal arms only says which axis a value lies along."""
        return n.args[1:] if n.op == "where" and n.args[1] is n.args[2] else n.args

    results = [n for kernel in gradient.kernels for each in kernel.select() for n in each.results]
    return {n.attr.name for n in walk(results, edges=needed) if n.op == "input"}


def _stand_in(beside: Any, shape: Sequence[int], dtype: Any) -> Any:
    """For a tensor that gives the kernels only its shape. They are quickest on dense rows."""
    row = beside.new_empty(shape[-1:], dtype=dtype)
    return row.expand(shape) if len(shape) > 1 else row


def _indices(beside: Any, length: int) -> Any:
    return torch.arange(length, dtype=torch.int32, device=beside.device)
