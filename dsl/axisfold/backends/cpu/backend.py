"""The C backend."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

from axisfold.backends import Backend, Run
from axisfold.backends.cpu import jit
from axisfold.backends.request import REQUEST, request_for
from axisfold.building.compiler import c_compiler
from axisfold.building.native import declared
from axisfold.calling.call import UNSUPPORTED, Call
from axisfold.calling.quick import WORTH_THREADS, Compiled
from axisfold.calling.threads import MOST_THREADS, thread_limit
from axisfold.errors import ArgumentError, VerificationError
from axisfold.language.limits import MAX_DIMENSIONS
from axisfold.language.program import Program
from axisfold.locks import ProcessLock
from axisfold.printing.declaration import stem

_trapping = ProcessLock()


def _function(signature: str, address: int) -> Any:
    return declared(REQUEST).cast(signature, address)


def threads_for(call: Call, common: Callable[[str], int] = jit.common) -> Callable[[], Any]:
    """Finds the call's af_threads, or NULL. The pool depends on the thread that asks."""
    if math.prod(call.geometry.shape) < WORTH_THREADS or call.threads == 1:
        none = declared(REQUEST).NULL
        return lambda: none
    shared_threads = _function("void *(*)(size_t, size_t)", common("shared_threads"))
    return partial(shared_threads, min(call.threads or 0, MOST_THREADS), thread_limit())


class Kernel(Compiled):
    def __call__(self, call: Call) -> None:
        threads = threads_for(call, self.common)()
        _run(call, lambda request: _function("af_form *", self.form).run(request, threads))

    def prepared(self, call: Call, checked: Callable[[], Any], result: Any) -> Callable[[], Any]:
        """`checked` keeps the arrays alive, and takes over if the kernel refuses the call."""
        if len(call.geometry.shape) > MAX_DIMENSIONS:
            return checked
        run, request = _function("af_form *", self.form).run, request_for(call)
        threads = threads_for(call, self.common)
        return lambda: checked() if run(request, threads()) else result

    def watched(self, call: Call) -> None:
        """Turns a stray access, and a result that depends on the threads, into an error."""
        copies = [array.copy() for array in call.inputs]
        _run(call, self._trapping_faults)
        if call.inputs[0].size < 2 * WORTH_THREADS:
            return
        alone = [output.tobytes() for output in call.outputs]
        for array, original in zip(call.inputs, copies, strict=True):
            array[...] = original  # an output may have replaced it
        call.threads = 3
        self(call)
        if alone != [output.tobytes() for output in call.outputs]:
            raise VerificationError("its result on three threads differs from its result on one")

    def _trapping_faults(self, request: Any) -> int:
        with _trapping:
            status = _guard()(_function("af_form *", self.form).run, request)
        if status < 0:
            raise VerificationError("it touched memory outside its buffers, and hit a guard page")
        return status


@cache
def _guard() -> Any:
    return _function("int (*)(void *, void *)", jit.helper_library("guard").address("af_guarded"))


def _run(call: Call, invoke: Callable[[Any], int]) -> None:
    fits = len(call.geometry.shape) <= MAX_DIMENSIONS
    status = invoke(request_for(call)) if fits else UNSUPPORTED
    # Some scans and takes cannot work in place.
    if status == UNSUPPORTED and call.program.is_ordered:
        call = call.with_inputs_apart()
        status = invoke(request_for(call)) if fits else UNSUPPORTED
    if status == UNSUPPORTED and may_suit_if_copied(call):
        call.check_requirements()
        with call.in_three_loops(dense=call.program.folds_inside) as plain:
            status = invoke(request_for(plain))
            check_status(call, status)
    call.check_status(status)


def may_suit_if_copied(call: Call) -> bool:
    """Its views may need too many loops, or more room for their blocks than a task's stack has."""
    return len(call.geometry.shape) > 3 or call.program.folds_inside


def check_status(call: Call, status: int) -> None:
    """Of a call that copies cannot help."""
    if status == UNSUPPORTED and call.program.folds_inside:
        call.check_requirements()
        _, count, inside = call.geometry.three_loops()
        raise ArgumentError(
            f"{call.program.name} cannot scan {count} blocks of {inside} in C: the totals of a "
            "line's chunks must fit in 28 KB of stack. Use a shorter axis or a smaller inside"
        )
    call.check_status(status)


@dataclass(frozen=True)
class Cpu(Backend):
    target: str | None = None  # by default the best, as each op is compiled

    def require_tools(self) -> None:
        c_compiler()

    def _kernels(self, programs: Sequence[Program]) -> list[Kernel]:
        library = jit.compile_kernels(programs, self.target or jit.default_target())
        return [Kernel(library.address(f"{jit.NAME}_{stem(p)}_form"), jit.common) for p in programs]

    def runner(self, program: Program) -> Run:
        return self._kernels([program])[0]

    def subjects(self, name: str) -> dict[str, Backend]:
        return {target: Cpu(target) for target in jit.runnable_targets()}

    def watched_runners(self, programs: Sequence[Program]) -> dict[Program, Run]:
        return {
            p: kernel.watched for p, kernel in zip(programs, self._kernels(programs), strict=True)
        }
