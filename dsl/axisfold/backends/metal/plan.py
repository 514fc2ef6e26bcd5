"""Runs a call from its Metal launch plan, on a device that is real or emulated."""

from abc import abstractmethod
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np

from axisfold.backends import Backend, Files, Run
from axisfold.backends.gpu.library import PLAN_SIZES
from axisfold.backends.gpu.plan import Dispatch, Plan, planner_library
from axisfold.backends.metal.library import Metal
from axisfold.backends.request import request_for
from axisfold.building.native import declared
from axisfold.calling.call import Call
from axisfold.language.primitives import Array
from axisfold.language.program import Program
from axisfold.printing.declaration import Declaration, stem
from axisfold.printing.render import render


class Limits(NamedTuple):
    max_threads: int
    simd_width: int


def _entry_points(context: dict[str, Any]) -> Files:
    glue = render("metal/python.c.j2", host=context["ops"][0]["hosts"][0], **context)
    return {"af_metal.c": render("metal/plans.c.j2", **context) + glue}


class MetalProgram:
    """An op's Metal text at one dtype, and its compiled plan function."""

    def __init__(self, program: Program) -> None:
        self.source = Metal().listing(Declaration([program]))
        self._address = planner_library(Metal(), program, _entry_points).address(
            f"af_{stem(program)}_request"
        )

    def plan(self, call: Call, limits: Limits) -> Plan:
        ffi = declared("metal/plan_types.h.j2", **PLAN_SIZES)
        function = ffi.cast("int (*)(void *, af_metal_limits, af_metal_plan *)", self._address)
        plan = ffi.new("af_metal_plan *")
        call.check_status(function(request_for(call), tuple(limits), plan))
        dispatches = [
            Dispatch(
                ffi.string(d.kernel).decode(), d.threadgroups, d.threads_per_threadgroup,
                ffi.buffer(d.parameters)[: d.parameter_size],
            )
            for d in plan.dispatches[0 : plan.dispatch_count]
        ]  # fmt: skip
        table_bytes = ffi.buffer(plan.table_bytes)
        tables = [
            table_bytes[t.offset : t.offset + t.size] for t in plan.tables[0 : plan.table_count]
        ]
        return Plan(dispatches, tables, plan.scratch_size)


_compiled = lru_cache(maxsize=256)(MetalProgram)


class MetalDevice(Backend):
    flushes_subnormals = True
    max_threads = 1024
    simd_width = 32  # only a guide to the plan

    @abstractmethod
    def pipeline_threads(self, source: str, kernel: str) -> int:
        """The most that this kernel may have in a threadgroup."""

    @abstractmethod
    def execute(
        self, source: str, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> None: ...

    def takes_as_it_is(self, tensor: Array) -> bool:
        """Otherwise it gets a copy in C order."""
        return True

    def runner(self, program: Program) -> Run:
        _compiled(program)
        return self._run

    def watched_runners(self, programs: Sequence[Program]) -> dict[Program, Run]:
        return super().watched_runners([*filter(Metal().supports, programs)])

    def _fitting_plan(self, compiled: MetalProgram, call: Call) -> Plan:
        """Only the planned kernels are asked, as a heavy one may allow fewer threads than most."""
        max_threads = self.max_threads
        while True:
            plan = compiled.plan(call, Limits(max_threads, self.simd_width))
            exceeded = [
                allowed
                for each in plan.dispatches
                if (allowed := self.pipeline_threads(compiled.source, each.kernel)) < each.threads
            ]
            if not exceeded:
                return plan
            max_threads = min(exceeded)

    @contextmanager
    def planned(self, call: Call) -> Iterator[tuple[str, Plan, list[Array], list[Array]]]:
        """The arguments of `execute`. Its results reach the call's outputs afterwards."""
        compiled = _compiled(call.program)
        call = call.with_inputs_apart() if call.program.taken else call
        with call.in_few_loops() as plain:
            inputs, outputs = (
                [t if self.takes_as_it_is(t) else np.array(t, order="C") for t in tensors]
                for tensors in (plain.inputs, plain.outputs)
            )
            plan = self._fitting_plan(compiled, replace(plain, inputs=inputs, outputs=outputs))
            yield compiled.source, plan, inputs, outputs
            for target, result in zip(plain.outputs, outputs, strict=True):
                target[...] = result

    def _run(self, call: Call) -> None:
        with self.planned(call) as (source, plan, inputs, outputs):
            if plan.dispatches:
                self.execute(source, plan, inputs, outputs)
