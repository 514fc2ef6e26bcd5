"""Runs a call on a Metal device, real or emulated."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from functools import partial

import numpy as np

from axisfold.backends import Backend, Run
from axisfold.backends.gpu.kernel import uses_f64
from axisfold.backends.gpu.plan import Limits, MetalProgram, Plan, metal_program
from axisfold.calling.call import Call
from axisfold.language.primitives import Array
from axisfold.language.program import Program


class Device(Backend):
    flushes_subnormals = True
    works_in_place = False

    @abstractmethod
    def limits(self, source: str, kernels: Sequence[str]) -> Limits: ...

    @abstractmethod
    def execute(
        self, source: str, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> None: ...

    def runner(self, program: Program) -> Run:
        return partial(self._run, metal_program(program))

    def watched_runners(self, programs: Sequence[Program]) -> dict[Program, Run]:
        return {program: self.runner(program) for program in programs if not uses_f64(program)}

    def _run(self, compiled: MetalProgram, call: Call) -> None:
        with call.in_three_loops() as plain:
            tensors = [
                t if self.works_in_place and min(t.strides) >= 0 else np.ascontiguousarray(t)
                for t in plain.inputs + plain.outputs
            ]
            inputs, outputs = tensors[: len(call.inputs)], tensors[len(call.inputs) :]
            limits = self.limits(compiled.source, compiled.kernel_names)
            plan = compiled.plan(replace(plain, inputs=inputs, outputs=outputs), limits)
            if plan.dispatches:
                self.execute(compiled.source, plan, inputs, outputs)
            for target, result in zip(plain.outputs, outputs, strict=True):
                target[...] = result
