"""The Op that users hold."""

import inspect
import numbers
import sys
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial, update_wrapper
from typing import Any

from axisfold.backends import Backend, Run, find_backend, find_language
from axisfold.calling.arguments import bind, by_name
from axisfold.calling.on_device import call_on_device, gpu_of
from axisfold.calling.outputs import is_in_place, prepare_outputs
from axisfold.calling.quick import CPU, CUDA, Compiled, Quick
from axisfold.calling.tensors import check_memory
from axisfold.errors import ArgumentError
from axisfold.language.composition import inlined
from axisfold.language.dtypes import find_dtype
from axisfold.language.limits import MAX_UNROLL
from axisfold.language.location import mistake, user_location
from axisfold.language.program import Program, inside_sizes
from axisfold.language.promotion import named_dtype
from axisfold.language.tensor import Tensor
from axisfold.language.trace import trace
from axisfold.laws import check_laws
from axisfold.printing.declaration import Declaration


class Op:
    """A declared op. Call it on arrays, or ask for its source."""

    is_one_kernel = True  # else a call may take several, as when a gradient sums over a broadcast

    def __init__(
        self,
        programs: Iterable[Program],
        function: Callable[..., Any] | None = None,
        reference: Callable[..., Any] | None = None,
    ) -> None:
        self.programs = {program.dtype: program for program in programs}
        self.reference = reference
        self._runners: dict[tuple[str, Program], Run] = {}
        self._function = function
        self.summary = inspect.cleandoc(function.__doc__ or "") if function else ""
        self.part_of: str | None = None  # the name of the gradient whose kernel this is
        self.quick: dict[str, Quick] = {}
        self._result_type = next(iter(self.programs.values())).result_type
        self.__name__ = self.__qualname__ = next(iter(self.programs.values())).name
        if function:
            update_wrapper(self, function, updated=())

    @property
    def name(self) -> str:
        return self.__name__

    @property
    def dtypes(self) -> tuple[str, ...]:
        return tuple(dtype.name for dtype in self.programs)

    @property
    def kernels(self) -> list["Op"]:
        """What is generated and checked for it. Only a gradient may have more than itself."""
        return [self]

    def __repr__(self) -> str:
        return f"<axisfold op {self.name}: {', '.join(self.dtypes)}>"

    def __call__(
        self,
        /,
        *args: Any,
        axis: int | Sequence[int] | None = -1,
        keepdims: bool = False,
        out: Any = None,
        backend: str | Backend = "c",
        threads: int | None = None,
        **named: Any,
    ) -> Any:
        """Runs the op along `axis`. Inside another op, it is traced like any helper function."""
        if "torch._dynamo" in sys.modules and sys.modules["torch"].compiler.is_dynamo_compiling():
            untraced = sys.modules["torch"].compiler.disable(self.__call__)
            options = {"keepdims": keepdims, "out": out, "backend": backend, "threads": threads}
            return untraced(*args, axis=axis, **options, **named)
        if type(backend) is str and backend in self.quick:
            result = self.quick[backend].call(args, named, axis, keepdims, out, threads)
            if result is not None:
                return self._result_type._make(result) if self._result_type else result
        return self._checked_call(args, named, axis, keepdims, out, backend, threads)

    def _checked_call(
        self,
        args: Sequence[Any],
        named: Mapping[str, Any],
        axis: Any,
        keepdims: bool,
        out: Any,
        backend: str | Backend,
        threads: int | None,
    ) -> Any:
        if any(isinstance(value, Tensor) for value in (*args, *named.values())):
            if axis != -1 or keepdims or out is not None:
                raise mistake(
                    "inside an op, another op works along the same axis and takes no options"
                )
            return self._traced(args, named)
        found = find_backend(backend)
        _check_threads(threads)
        if found.takes_device_arrays:
            for name, value in by_name(self.select()[0], args, named).items():
                check_memory(value, name)
            for value in out if isinstance(out, tuple | list) else [out]:
                check_memory(value, "out")
        if found.takes_device_arrays and any(
            gpu_of(v) is not None for v in (*args, *named.values(), out)
        ):
            prepare = partial(self.compiled, str(backend))
            return call_on_device(self.programs, (args, named, axis, keepdims, out), prepare)
        call = bind(self.programs, args, named, axis, threads)
        outputs = prepare_outputs(call, keepdims, out)
        run = (
            self._runner(backend, call.program)
            if isinstance(backend, str)
            else found.runner(call.program)
        )
        run(call)
        return call.program.returned([output.deliver() for output in outputs])

    def prepare(
        self,
        /,
        *args: Any,
        out: Any,
        axis: int | Sequence[int] | None = -1,
        keepdims: bool = False,
        backend: str | Backend = "c",
        threads: int | None = None,
        **named: Any,
    ) -> Callable[[], Any]:
        """A function that makes this call on whatever the arrays then hold, with less overhead."""
        options: Any = {"axis": axis, "keepdims": keepdims, "backend": backend, "threads": threads}
        checked = partial(self, *args, out=out, **options, **named)
        if backend != "c" or not self.is_one_kernel:
            return checked
        _check_threads(threads)
        call = bind(self.programs, args, named, axis, threads)
        outputs = prepare_outputs(call, keepdims, out)
        if not is_in_place(call, by_name(call.program, args, named), outputs):
            return checked
        kernel: Any = self._runner("c", call.program)
        return kernel.prepared(call, checked, call.program.returned([o.result for o in outputs]))

    def explain(
        self,
        /,
        *args: Any,
        axis: int | Sequence[int] | None = -1,
        threads: int | None = None,
        **named: Any,
    ) -> str:
        """The plan that this call would get on the CPU, and what it would copy. No kernel runs."""
        return self._planned(args, named, axis, False, threads)[0]

    def _planned(
        self, args: Sequence[Any], named: Mapping[str, Any], axis: Any, keepdims: bool, threads: Any
    ) -> tuple[str, Any]:
        """The explanation, and results that nothing has been written to."""
        from axisfold.backends.cpu.explain import explain_call  # the printers are slow to import

        _check_threads(threads)
        call = bind(self.programs, args, named, axis, threads)
        outputs = prepare_outputs(call, keepdims, None)
        text = explain_call(call, by_name(call.program, args, named))
        return text, call.program.returned([output.result for output in outputs])

    def use(self, backend: str, program: Program, run: Run) -> None:
        """From now on, `run` serves this backend's calls of this program."""
        self._runners[backend, program] = run
        if isinstance(run, Compiled):
            device_type = CUDA if find_backend(backend).takes_device_arrays else CPU
            quick = Quick(self.programs, device_type, self.is_one_kernel)
            self.quick.setdefault(backend, quick).add(program, run)

    def _runner(self, backend: str, program: Program) -> Run:
        if (backend, program) not in self._runners:
            self.use(backend, program, find_backend(backend).runner(program))
        return self._runners[backend, program]

    def compiled(self, backend: str, program: Program) -> tuple[Compiled, Quick]:
        run = self._runner(backend, program)
        assert isinstance(run, Compiled)
        return run, self.quick[backend]

    def _traced(self, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        """An op means what it meant when it was declared, whatever has changed since."""
        declared = next(iter(self.programs.values()))
        if len(args) > declared.most_by_position:
            raise mistake(
                f"{self.name} takes {declared.most_by_position} argument(s) by position, not "
                f"{len(args)}; pass a keyword-only one by name. The axis is the calling op's"
            )
        first = args[0] if args else named.get(declared.inputs[0].name)
        dtype: Any = getattr(first, "dtype", None)
        if self._function and not self._has_changed(self.programs.get(dtype, declared)):
            if any(
                spec.default is not None for spec in declared.inputs
            ):  # None stands for the default here too
                given = by_name(declared, args, named).items()
                return self._function(**{name: v for name, v in given if v is not None})
            return self._function(*args, **named)
        values = by_name(declared, args, named)
        if dtype not in self.programs:
            raise mistake(
                f"{self.name} has changed since it was declared, so it can be used only on "
                f"{', '.join(self.dtypes)} values"
            )
        return inlined(self.programs[dtype], [values[spec.name] for spec in declared.arguments])

    def _has_changed(self, declared: Program) -> bool:
        assert self._function
        now, _ = trace(self._function, declared.dtype, declared.inside, user_location())
        return now.roots != declared.roots

    def select(self, dtypes: Iterable[object] | None = None) -> list[Program]:
        """The programs for these dtypes, or for all."""
        if dtypes is None:
            return list(self.programs.values())
        found = [(spelling, find_dtype(spelling)) for spelling in dtypes]
        if missing := [spelling for spelling, dtype in found if dtype not in self.programs]:
            raise ArgumentError(
                f"{self.name} is declared for {', '.join(self.dtypes)}, not {missing[0]}"
            )
        return [
            program for dtype, program in self.programs.items() if dtype in {d for _, d in found}
        ]

    def declaration(self, dtypes: Iterable[object] | None = None) -> Declaration:
        source = ""
        with suppress(OSError, TypeError):  # typed at a prompt, or unpickled
            source = textwrap.dedent(inspect.getsource(self._function)).rstrip()  # type: ignore[arg-type]
        return Declaration(self.select(dtypes), source, self.summary)

    def source(self, language: str = "c", dtype: object = None) -> str:
        """The op's "c", "metal" or "cuda" text, or its "passes", for one dtype or for all."""
        return listing(self.declaration(None if dtype is None else [dtype]), language)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name where importing finds this very op, else as its traced graphs."""
        module = sys.modules.get(self.__module__)
        if self.__module__ != "__main__" and getattr(module, self.__qualname__, None) is self:
            return str(self.__qualname__)
        return Op, (list(self.programs.values()),)


def _check_threads(threads: Any) -> None:
    is_count = isinstance(threads, numbers.Integral) and not isinstance(threads, bool)
    if threads is not None and not (is_count and threads > 0):
        raise ArgumentError(f"threads must be a positive integer or None, not {threads!r}")


def listing(declaration: Declaration, language: str) -> str:
    if language != "passes":
        return find_language(language, "passes").listing(declaration)
    from axisfold.backends.cpu.listing import list_passes  # the printers are slow to import

    return "\n".join(map(list_passes, declaration.programs))


def op(
    dtypes: Sequence[object] = ("f32",),
    unroll: int | None = None,
    packed: bool = False,
    *,
    reference: Callable[..., Any] | None = None,
    full_range: bool = False,
    inside: int | Sequence[int] | None = None,
) -> Callable[[Callable[..., Any]], Op]:
    """Declares an op: what happens to one line of a tensor.

    `unroll` is how many vectors a loop step handles, `packed` adds the NC4HW4 form, and
    `reference` is a NumPy version for `af.verify` and `axisfold check` to compare with.
    With `full_range` they also check that no result which fits is lost to overflow or underflow.
    With `inside`, the op takes only that size of inside, or those, and may fold over it.
    """
    at = user_location()
    if isinstance(dtypes, str) or not isinstance(dtypes, Iterable) or not dtypes:
        raise at.error('an op needs a list of dtypes: write @af.op(dtypes=["f32"])')
    if unroll is not None and (type(unroll) is not int or not 1 <= unroll <= MAX_UNROLL):
        raise at.error(f"unroll must be None or an int from 1 to {MAX_UNROLL}, not {unroll!r}")
    try:
        sizes = () if inside is None else inside_sizes(inside)
    except ArgumentError as error:
        raise at.error(str(error)) from None
    declared = list(dict.fromkeys(map(named_dtype, dtypes)))
    options: Any = {"unroll": unroll, "packed": bool(packed), "full_range": bool(full_range)}

    def decorate(function: Callable[..., Any]) -> Op:
        programs = []
        for dtype in declared:
            program, custom_folds = trace(function, dtype, sizes, at)
            if packed and program.folds_inside:
                raise at.error("an op that folds over=af.Inside has no packed form")
            for fold, used_at in custom_folds.items():
                check_laws(program, fold, used_at)
            programs.append(replace(program, **options))
        return Op(programs, function, reference)

    return decorate
