"""The Op that users hold."""

import inspect
import numbers
import sys
import textwrap
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import suppress
from functools import update_wrapper
from typing import Any

import numpy as np

from axisfold.codegen.declaration import Declaration
from axisfold.codegen.listing import listing
from axisfold.errors import ArgumentError
from axisfold.language.composition import inlined
from axisfold.language.dtypes import find_dtype
from axisfold.language.limits import MAX_UNROLL
from axisfold.language.location import mistake, user_location
from axisfold.language.program import Program
from axisfold.language.promotion import named_dtype
from axisfold.language.tensor import Tensor
from axisfold.language.trace import trace
from axisfold.laws import check_laws
from axisfold.runtime import cpu, reference
from axisfold.runtime.arguments import bind, by_name
from axisfold.runtime.call import Call
from axisfold.runtime.jit import Kernel, compile_kernels, default_target
from axisfold.runtime.metal import launch
from axisfold.runtime.metal.emulator import MetalEmulator
from axisfold.runtime.metal.gpu import default_gpu
from axisfold.runtime.outputs import prepare_outputs
from axisfold.runtime.shortcuts import DONE, NO_MATCH, Given, Shortcuts

BACKENDS = ("c", "numpy", "metal", "metal-emulator")


class Op:
    """A declared op. Call it on arrays, or ask for its source."""

    def __init__(
        self,
        programs: Iterable[Program],
        function: Callable[..., Any] | None = None,
        reference: Callable[..., Any] | None = None,
    ) -> None:
        self.programs = {program.dtype: program for program in programs}
        self.reference = reference
        self.kernels: dict[Program, Kernel] = {}
        self._function = function
        self._shortcuts = Shortcuts()
        self.__name__ = self.__qualname__ = next(iter(self.programs.values())).name
        if function:
            update_wrapper(self, function, updated=())

    @property
    def name(self) -> str:
        return self.__name__

    @property
    def dtypes(self) -> tuple[str, ...]:
        return tuple(dtype.name for dtype in self.programs)

    def __repr__(self) -> str:
        return f"<axisfold op {self.name}: {', '.join(self.dtypes)}>"

    def __call__(
        self,
        /,
        *args: Any,
        axis: int | Sequence[int] | None = -1,
        keepdims: bool = False,
        out: Any = None,
        backend: str | MetalEmulator = "c",
        threads: int | None = None,
        **named: Any,
    ) -> Any:
        """Runs the op along `axis`. Inside another op, it is traced like any helper function."""
        given: tuple[Any, ...] = (out, axis, keepdims, backend, threads, args)
        if named:
            given += (tuple(named.items()),)
        shortcuts = self._shortcuts
        found = shortcuts.repeat(shortcuts.table, id(given), 0)
        if found == DONE:
            return out
        if found != NO_MATCH and (result := shortcuts.run_allocating(found, given)) is not None:
            return result
        return self._checked_call(Given(out, axis, keepdims, backend, threads, args, named))

    def _checked_call(self, given: Given) -> Any:
        out, axis, keepdims, backend, threads, args, named = given
        if any(isinstance(value, Tensor) for value in (*args, *named.values())):
            if axis != -1 or keepdims or out is not None:
                raise mistake(
                    "inside an op, another op works along the same axis and takes no options"
                )
            return self._traced(args, named)

        _check_options(backend, threads)
        call = bind(self.programs, args, named, axis)
        outputs = prepare_outputs(call, keepdims, out)
        self._run(call, backend, threads and int(threads))
        for output in outputs:
            output.deliver()
        if backend == "c" and not hasattr(np, self.name) * (len(args) > 1):
            kernel = self.kernels[call.program]
            self._shortcuts = self._shortcuts.learning(given, call, kernel, outputs)
        results = tuple(output.result for output in outputs)
        return results if call.program.returns_tuple else results[0]

    def _traced(self, args: Sequence[Any], named: Mapping[str, Any]) -> Any:
        """An op means what it meant when it was declared, whatever has changed since."""
        declared = next(iter(self.programs.values()))
        if self._function and not self._has_changed(declared):
            return self._function(*args, **named)
        values = by_name(declared, args, named)
        dtype = getattr(values[declared.inputs[0].name], "dtype", None)
        if dtype not in self.programs:
            raise mistake(
                f"{self.name} has changed since it was declared, so it can be used only on "
                f"{', '.join(self.dtypes)} values"
            )
        return inlined(self.programs[dtype], [values[spec.name] for spec in declared.arguments])

    def _has_changed(self, declared: Program) -> bool:
        assert self._function
        now, _ = trace(self._function, declared.dtype, None, False, user_location())
        return now.roots != declared.roots

    def _run(self, call: Call, backend: str | MetalEmulator, threads: int | None) -> None:
        if backend == "numpy":
            reference.run(call)
        elif backend == "c":
            if call.program not in self.kernels:
                (self.kernels[call.program],) = compile_kernels([call.program], default_target())
            cpu.run(call, self.kernels[call.program], threads)
        elif isinstance(backend, MetalEmulator):
            launch.run(call, backend)
        else:
            launch.run(call, default_gpu() if backend == "metal" else MetalEmulator())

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
        docstring = inspect.cleandoc(self._function.__doc__ or "") if self._function else ""
        return Declaration(self.select(dtypes), source, docstring)

    def source(self, language: str = "c", dtype: object = None) -> str:
        """The op's "c" or "metal" text, or its "passes", for one dtype or for all."""
        return listing(self.declaration(None if dtype is None else [dtype]), language)

    def __reduce__(self) -> str | tuple[Any, ...]:
        """By name where importing finds this very op, else as its traced graphs."""
        module = sys.modules.get(self.__module__)
        if self.__module__ != "__main__" and getattr(module, self.__qualname__, None) is self:
            return str(self.__qualname__)
        return Op, (list(self.programs.values()),)


def _check_options(backend: object, threads: object) -> None:
    if backend not in BACKENDS and not isinstance(backend, MetalEmulator):
        raise ArgumentError(f"unknown backend {backend!r}; the backends are {', '.join(BACKENDS)}")
    is_count = isinstance(threads, numbers.Integral) and not isinstance(threads, bool)
    if threads is not None and not (is_count and int(threads) > 0):  # type: ignore[call-overload]
        raise ArgumentError(f"threads must be a positive integer or None, not {threads!r}")


def op(
    dtypes: Sequence[object] = ("f32",),
    unroll: int | None = None,
    packed: bool = False,
    *,
    reference: Callable[..., Any] | None = None,
) -> Callable[[Callable[..., Any]], Op]:
    """Declares an op: what happens to one line of a tensor.

    `unroll` is how many vectors a loop step handles, `packed` adds the NC4HW4 form, and
    `reference` is a NumPy version for `af.verify` and `axisfold check` to compare with.
    """
    at = user_location()
    if isinstance(dtypes, str) or not isinstance(dtypes, Iterable) or not dtypes:
        raise at.error('an op needs a list of dtypes: write @af.op(dtypes=["f32"])')
    if unroll is not None and (type(unroll) is not int or not 1 <= unroll <= MAX_UNROLL):
        raise at.error(f"unroll must be None or an int from 1 to {MAX_UNROLL}, not {unroll!r}")
    declared = list(dict.fromkeys(map(named_dtype, dtypes)))

    def decorate(function: Callable[..., Any]) -> Op:
        programs = []
        for dtype in declared:
            program, custom_folds = trace(function, dtype, unroll, bool(packed), at)
            for fold, used_at in custom_folds.items():
                check_laws(program, fold, used_at)
            programs.append(program)
        return Op(programs, function, reference)

    return decorate
