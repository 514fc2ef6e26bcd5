"""af.grad, and the op that runs a gradient's kernels in turn."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from axisfold import ops
from axisfold.callable_op import Op
from axisfold.calling.arguments import by_name
from axisfold.calling.arrays import as_array
from axisfold.calling.geometry import Geometry
from axisfold.errors import ArgumentError
from axisfold.gradients.programs import Derived, derive
from axisfold.language.location import mistake
from axisfold.language.program import Loops, Program

# Runs a kernel on arguments by name, along some dimensions, and gives its outputs at full rank.
RunKernel = Callable[[Op, Mapping[str, Any], tuple[int, ...]], Any]


def _kernel(programs: Sequence[Program], summary: str) -> Op:
    kernel = Op(programs)
    kernel.summary = summary
    return kernel


class Gradient(Op):
    """The gradients of several arguments, or of one that lines may share. Each has its shape."""

    def __init__(
        self, op: Op, wanted: Sequence[str], derived: Sequence[Derived], returns_tuple: bool
    ) -> None:
        self._source, self._derived, self._returns_tuple = op, derived[0], returns_tuple
        self.signature = derived[0].signature
        self._lines = _lines_kernel(op, wanted, derived) if derived[0].lines else None
        self._across = [
            _kernel(
                [each.across[at].program for each in derived],
                f"Sums gradients of {op.name} over its lines, which are this kernel's axis.",
            )
            for at in range(len(derived[0].across))
        ]
        super().__init__(self.kernels[0].programs.values())
        self.__name__ = derived[0].signature.name

    @property
    def kernels(self) -> list[Op]:
        return [*filter(None, [self._lines]), *self._across]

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
        def run(kernel: Op, values: Mapping[str, Any], axes: tuple[int, ...]) -> Any:
            return kernel(**values, axis=axes, keepdims=True, backend=backend, threads=threads)

        values = by_name(self.signature, args, named)
        for spec in self.signature.inputs:
            if not hasattr(values[spec.name], "reshape") and (
                values[spec.name] is not None or spec.default is None
            ):
                values[spec.name] = as_array(values[spec.name], spec.name)
        results = self.computed(values, axis, run, partial(np.arange, dtype=np.int32))
        targets = (
            [None] * len(results)
            if out is None
            else out
            if isinstance(out, tuple | list)
            else [out]
        )
        forms = [
            [each is not None and (tuple(each.shape), each.dtype) for each in side]
            for side in (targets, results)
        ]
        if len(targets) != len(results) or any(
            given and given != wanted for given, wanted in zip(*forms, strict=True)
        ):
            raise ArgumentError(
                f"out must have an array of each of these shapes and dtypes: {forms[1]}"
            )
        for at, target in enumerate(targets):
            if target is not None:
                target[...], results[at] = results[at], target
        return tuple(results) if self._returns_tuple else results[0]

    def computed(
        self, given: Mapping[str, Any], axis: Any, run: RunKernel, arange: Callable[[int], Any]
    ) -> list[Any]:
        """For any library's arrays."""
        derived, values = self._derived, dict(given)
        specs = {spec.name: spec for spec in derived.signature.inputs}
        geometry = Geometry.of(tuple(values[derived.signature.inputs[0].name].shape), axis)
        for spec in specs.values():
            if values[spec.name] is not None and spec.ranks is None:
                shape = geometry.full_rank_shape(tuple(values[spec.name].shape), spec)
                values[spec.name] = values[spec.name].reshape(shape)

        def step(kernel: Op, axes: tuple[int, ...]) -> None:
            program = next(iter(kernel.programs.values()))
            found = run(kernel, {spec.name: values[spec.name] for spec in program.arguments}, axes)
            values.update(
                zip(program.result_names, found if program.returns_tuple else [found], strict=True)
            )

        if self._lines:
            step(self._lines, geometry.axes)
        for kernel, across in zip(self._across, derived.across, strict=True):
            for name, loop in across.supplied.items():
                values[name] = geometry.three_loops()[[*Loops.ALL].index(loop)]
                if name in [spec.name for spec in across.program.inputs]:
                    values[name] = arange(values[name]).reshape(geometry.kept_shape(loop))
            step(
                kernel,
                tuple(d for d, loop in enumerate(geometry.loops) if loop not in across.loops),
            )

        def shaped(name: str, gradient: Any) -> Any:
            if given[name] is None:
                return gradient.reshape(geometry.own_shape(specs[name].loops))
            pairs = enumerate(zip(values[name].shape, gradient.shape, strict=True))
            if axes := tuple(d for d, (own, whole) in pairs if own != whole):
                gradient = run(ops.sum, {"x": gradient}, axes)
            return gradient.reshape(given[name].shape)

        return [shaped(name, values[result]) for name, result in derived.results.items()]

    def source(self, language: str = "c", dtype: object = None) -> str:
        return "\n".join(kernel.source(language, dtype) for kernel in self.kernels)

    def __reduce__(self) -> tuple[Any, ...]:
        wanted = [*self._derived.results]
        return grad, (self._source, wanted if self._returns_tuple else wanted[0])


def _lines_kernel(op: Op, wanted: Sequence[str], derived: Sequence[Derived]) -> Op:
    programs = [each.lines for each in derived if each.lines]
    return _kernel(programs, f"The gradient of {op.name}, with respect to {', '.join(wanted)}.")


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
    programs = [*filter(None, [derived.lines]), *(each.program for each in derived.across)]
    return tuple((*(spec.name for spec in p.arguments), *p.result_names) for p in programs)


def grad(op: Op, wrt: str | Sequence[str] | None = None) -> Op:
    """The op that gives the gradients of the arguments named in `wrt`, by default the first.

    It takes the op's tensors, then an incoming gradient for each float output, then the scalars.
    A sequence of names gives a tuple.
    """
    if not isinstance(op, Op) or len(op.kernels) > 1:
        raise mistake(f"af.grad takes an op of one kernel, as @af.op makes, not {op!r}")
    first = next(iter(op.programs.values())).inputs[0].name
    wanted = [first] if wrt is None else [wrt] if isinstance(wrt, str) else list(wrt)
    derived, returns_tuple = derivations(op, wanted), not isinstance(wrt, str | None)
    if wanted != [first]:
        return Gradient(op, wanted, derived, returns_tuple)
    lines = [
        each._replace(lines=replace(each.lines, returns_tuple=returns_tuple))
        for each in derived
        if each.lines
    ]
    return _lines_kernel(op, wanted, lines)
