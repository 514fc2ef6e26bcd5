"""af.grad, and the op that runs a gradient's kernels in turn."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from axisfold.backends import find_backend
from axisfold.backends.numpy import NumPy, Unrounded
from axisfold.callable_op import Op
from axisfold.calling.arguments import by_name, tensors_given
from axisfold.calling.arrays import as_array, as_result, our_dtype
from axisfold.calling.tensors import check_memory, has_pending_sign, mark_written
from axisfold.errors import ArgumentError
from axisfold.gradients.broadcasts import stretched, sum_to, unrounded
from axisfold.gradients.programs import Derived, derive
from axisfold.gradients.route import Along, Route, route
from axisfold.language.dtypes import DType
from axisfold.language.location import mistake
from axisfold.language.program import Program
from axisfold.language.tensor import Tensor

RunKernel = Callable[[Op, tuple[Any, ...], Along], Any]


def _kernel(programs: Sequence[Program], summary: str) -> Op:
    kernel = Op(programs)
    kernel.summary = summary
    return kernel


class _Step(NamedTuple):
    kernel: Op
    takes: list[str]
    gives: Sequence[str]

    @classmethod
    def of(cls, kernel: Op) -> "_Step":
        program = kernel.select()[0]
        return cls(kernel, [spec.name for spec in program.arguments], program.result_names)


class Plan(NamedTuple):
    steps: list[_Step]
    sums: dict[str, Op]  # for the gradient of each argument that was broadcast

    @property
    def kernels(self) -> list[Op]:
        return [*(step.kernel for step in self.steps), *self.sums.values()]


class Gradient(Op):
    """The gradients of several arguments, or of one that lines may share. Each has its shape."""

    is_one_kernel = False

    def __init__(
        self, op: Op, wanted: Sequence[str], derived: Sequence[Derived], returns_tuple: bool
    ) -> None:
        self._source, self._derived, self._returns_tuple = op, derived[0], returns_tuple
        self.signature = derived[0].signature
        self._lines = [
            _kernel(programs, f"The gradient of {op.name}, with respect to {', '.join(wanted)}.")
            for programs in zip(*(each.along_lines for each in derived), strict=True)
        ]
        for kernel in self._lines[: len(derived[0].earlier)]:
            kernel.summary = f"Writes what later kernels of {op.name}'s gradient read at any place."
        self._across = [
            _kernel(
                [each.across[at].program for each in derived],
                f"Sums gradients of {op.name} over its lines, which are this kernel's axis.",
            )
            for at in range(len(derived[0].across))
        ]
        super().__init__(self.kernels[0].programs.values())
        self._plan = Plan([*map(_Step.of, self.kernels)], {})
        self._broadcast_plans: dict[tuple[DType, tuple[str, ...]], Plan] = {}
        self.__name__ = derived[0].signature.name
        for kernel in self.kernels:
            kernel.part_of = self.name

    @property
    def kernels(self) -> list[Op]:
        return [*self._lines, *self._across]

    def __call__(
        self,
        /,
        *args: Any,
        axis: int | Sequence[int] | None = -1,
        keepdims: bool = False,
        out: Any = None,
        backend: Any = "c",
        threads: int | None = None,
        **named: Any,
    ) -> Any:
        backend = Unrounded() if isinstance(find_backend(backend), NumPy) else backend

        def run(kernel: Op, values: tuple[Any, ...], along: Along) -> Any:
            options = {"keepdims": along.keepdims, "backend": backend, "threads": threads}
            names = [spec.name for spec in kernel.select()[0].arguments]
            return kernel(**dict(zip(names, values, strict=True)), axis=along.axes, **options)

        results = list(map(as_result, self._through_kernels(args, named, axis, run)))
        if out is not None:
            results = _delivered(results, out if isinstance(out, tuple | list) else [out])
        return tuple(results) if self._returns_tuple else results[0]

    def explain(
        self,
        /,
        *args: Any,
        axis: int | Sequence[int] | None = -1,
        threads: int | None = None,
        **named: Any,
    ) -> str:
        texts = []

        def plan(kernel: Op, values: tuple[Any, ...], along: Along) -> Any:
            names = [spec.name for spec in kernel.select()[0].arguments]
            given = dict(zip(names, values, strict=True))
            text, results = kernel._planned((), given, along.axes, along.keepdims, threads)
            texts.append(text)
            return results

        self._through_kernels(args, named, axis, plan)
        return "\n".join(texts)

    def _through_kernels(
        self, args: Sequence[Any], named: Mapping[str, Any], axis: Any, run: RunKernel
    ) -> list[Any]:
        values = self._bound(args, named)
        return self.computed(
            values, self.route(values, axis), run, partial(np.arange, dtype=np.int32)
        )

    def _bound(self, args: Sequence[Any], named: Mapping[str, Any]) -> dict[str, Any]:
        values = by_name(self.signature, args, named)
        for name in tensors_given(self.signature, values):
            check_memory(values[name], name)
            if not hasattr(values[name], "reshape"):
                values[name] = as_array(values[name], name)
        return values

    def broadcasts_first(self, args: Sequence[Any], named: Mapping[str, Any], axis: Any) -> bool:
        if any(isinstance(value, Tensor) for value in (*args, *named.values())):
            return False
        return self.route(self._bound(args, named), axis).stretched is not None

    def route(self, values: Mapping[str, Any], axis: Any) -> Route:
        tensors = ((spec.name, values[spec.name]) for spec in self.signature.inputs)
        return route(self._derived, {n: tuple(t.shape) for n, t in tensors if t is not None}, axis)

    def plan(self, values: Mapping[str, Any], way: Route) -> Plan:
        summed = tuple(each.name for each in way.results if each.summed)
        if not summed:
            return self._plan
        dtype = our_dtype(values[self.signature.inputs[0].name].dtype)
        if dtype is None or dtype not in self.programs:
            return self._plan  # whose first kernel refuses the call
        if (dtype, summed) not in self._broadcast_plans:
            self._broadcast_plans[dtype, summed] = self._broadcast_plan(dtype, summed)
        return self._broadcast_plans[dtype, summed]

    def _broadcast_plan(self, dtype: DType, summed: Sequence[str]) -> Plan:
        plan = Plan([], {})
        for kernel in self.kernels:
            program = kernel.programs[dtype]
            for name, result in zip(program.result_names, program.results, strict=True):
                if name in summed:
                    plan.sums[name] = sum_to(result.dtype)
            wide = unrounded(program, summed)
            plan.steps.append(_Step.of(kernel if wide is program else Op([wide])))
        return plan

    def computed(
        self, values: dict[str, Any], way: Route, run: RunKernel, arange: Callable[[int], Any]
    ) -> list[Any]:
        """For any library's arrays. Adds to `values` all that the kernels give."""
        for name, shape in way.views.items():
            values[name] = values[name].reshape(shape)
        if way.stretched is not None:  # a kernel may lack the tensor that gave the call its shape
            first = self.signature.inputs[0].name
            values[first] = stretched(values[first], way.stretched)
        for name, (length, shape) in way.indices.items():
            values[name] = arange(length).reshape(shape)
        values |= way.lengths
        plan = self.plan(values, way)
        for (kernel, takes, gives), along in zip(plan.steps, way.calls, strict=True):
            found = run(kernel, tuple(map(values.__getitem__, takes)), along)
            values.update(zip(gives, found if len(gives) > 1 else [found], strict=True))
        results = []
        for name, summed, own in way.results:
            gradient = values[name]
            if summed:
                gradient = run(plan.sums[name], (gradient,), Along(summed, True))
            results.append(gradient if own is None else gradient.reshape(own))
        return results

    def source(self, language: str = "c", dtype: object = None) -> str:
        return "\n".join(kernel.source(language, dtype) for kernel in self.kernels)

    def __reduce__(self) -> tuple[Any, ...]:
        wanted = [*self._derived.results]
        return grad, (self._source, wanted if self._returns_tuple else wanted[0])


class FirstGradient(Op):
    """That of the first argument alone. It is one kernel, unless a call broadcasts the argument."""

    is_one_kernel = False

    def __init__(
        self, op: Op, wanted: Sequence[str], derived: Sequence[Derived], returns_tuple: bool
    ) -> None:
        self._summing = Gradient(op, wanted, derived, returns_tuple)
        (kernel,) = self._summing.kernels
        super().__init__(replace(each, returns_tuple=returns_tuple) for each in kernel.select())
        self.summary = kernel.summary

    def _checked_call(
        self,
        args: Sequence[Any],
        named: Mapping[str, Any],
        axis: Any,
        keepdims: bool,
        out: Any,
        backend: Any,
        threads: int | None,
    ) -> Any:
        if self._summing.broadcasts_first(args, named, axis):
            options: Any = {"axis": axis, "out": out, "backend": backend, "threads": threads}
            return self._summing(*args, **options, **named)
        return super()._checked_call(args, named, axis, keepdims, out, backend, threads)

    def _planned(
        self, args: Sequence[Any], named: Mapping[str, Any], axis: Any, keepdims: bool, threads: Any
    ) -> tuple[str, Any]:
        if self._summing.broadcasts_first(args, named, axis):
            return self._summing.explain(*args, axis=axis, threads=threads, **named), None
        return super()._planned(args, named, axis, keepdims, threads)

    def __reduce__(self) -> tuple[Any, ...]:
        return self._summing.__reduce__()


def _delivered(results: Sequence[Any], out: Sequence[Any]) -> list[Any]:
    """Copies nothing unless every array in `out` will do."""
    forms = [(tuple(each.shape), each.dtype) for each in results]
    if len(out) != len(results):
        raise ArgumentError(f"out must have an array of each of these shapes and dtypes: {forms}")
    copies = []
    for given, result, form in zip(out, results, forms, strict=True):
        if given is None:
            continue
        if not hasattr(given, "__dlpack__"):
            raise ArgumentError(f"out must be an array, not {type(given).__name__}")
        is_on_host = isinstance(result, np.ndarray | np.generic)
        target = as_array(given, "out") if is_on_host else given
        if (tuple(target.shape), target.dtype) != form:
            raise ArgumentError(
                f"out must have an array of each of these shapes and dtypes: {forms}"
            )
        if is_on_host and (not target.flags.writeable or has_pending_sign(given)):
            raise ArgumentError("out is read-only, or a broadcast or negated view")
        copies.append((target, result))
    for target, result in copies:
        target[...] = result
    for given in out:
        mark_written(given)
    return [result if given is None else given for given, result in zip(out, results, strict=True)]


def derivations(op: Op, wanted: Sequence[str]) -> list[Derived]:
    """One for each dtype at which the wanted arguments and some output are floats."""
    first = next(iter(op.programs.values()))
    tensors = [spec.name for spec in first.inputs]
    if not wanted or len(set(wanted)) < len(wanted) or not set(wanted) <= set(tensors):
        raise mistake(
            f"wrt names some of {op.name}'s tensors, once each: "
            f"{', '.join(tensors)}; not {list(wanted)}"
        )
    name = "_".join([op.name, "grad", *(wanted if [*wanted] != tensors[:1] else ())])
    derived, problem = [], ""
    for program in op.programs.values():
        if whole := [s for s in program.inputs if s.name in wanted and not s.dtype.is_float]:
            if problem:
                continue
            problem = f"`{whole[0].name}` of {op.name} is {whole[0].dtype}, "
            problem += "and only a float has a gradient"
        elif not any(spec.dtype.is_float for spec in program.outputs):
            problem = f"{op.name} returns only integers or bools, which have no gradient"
        else:
            derived.append(derive(program, wanted, name))
    if not derived:
        raise mistake(problem)
    if len({_outline(each) for each in derived}) > 1:
        raise mistake(
            f"the gradient of {op.name} takes other arguments at some dtypes; "
            "declare those as another op"
        )
    return derived


def _outline(derived: Derived) -> tuple[object, ...]:
    programs = [*derived.along_lines, *(each.program for each in derived.across)]
    return tuple((*(spec.name for spec in p.arguments), *p.result_names) for p in programs)


def grad(op: Op, wrt: str | Sequence[str] | None = None) -> Op:
    """The op that gives the gradients of the arguments named in `wrt`, by default the first.

    It takes the op's tensors, then an incoming gradient for each float output, then the scalars.
    A sequence of names gives a tuple.
    """
    if not isinstance(op, Op):
        raise mistake(f"af.grad takes an op, as @af.op makes, not {op!r}")
    if op.kernels != [op]:
        raise mistake(
            f"{op.name} runs other ops, its .kernels; ask for the gradient of one of those"
        )
    if not isinstance(wrt, str | Iterable | None):
        raise mistake(f"wrt is an argument's name, or a sequence of names, not {wrt!r}")
    first = next(iter(op.programs.values())).inputs[0].name
    wanted = [first] if wrt is None else [wrt] if isinstance(wrt, str) else list(wrt)
    derived, returns_tuple = derivations(op, wanted), not isinstance(wrt, str | None)
    is_one_kernel = wanted == [first] and not derived[0].earlier
    return (FirstGradient if is_one_kernel else Gradient)(op, wanted, derived, returns_tuple)
