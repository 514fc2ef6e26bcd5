"""The emulator, in the place of NVIDIA's driver."""

import itertools
import re
from dataclasses import dataclass
from functools import partial

import numpy as np

from axisfold.backends import Run
from axisfold.backends.cuda.program import CudaProgram, cuda_program, driver_ffi
from axisfold.backends.gpu.emulator import Emulator
from axisfold.backends.gpu.emulator_build import Parameter, preprocessed
from axisfold.backends.gpu.plan import Dispatch, Plan
from axisfold.building.compiler import cpp_compiler
from axisfold.calling.call import Call
from axisfold.language.program import Program
from axisfold.printing.render import render

_KERNEL = re.compile(
    r'extern "C" __global__ void (?:__launch_bounds__\([\d, ]+\) )?(\w+)\((.*?)\) \{', re.S
)
_PARAMETER = re.compile(r"\s*(.*?) (\*|__grid_constant__ )\w+(?:,|$)", re.S)


@dataclass(frozen=True)
class CudaEmulator(Emulator):
    @staticmethod
    def harness(source: str) -> tuple[dict[str, str], dict[str, list[Parameter]]]:
        signatures = {
            name: [
                Parameter(type_name, how != "*", "buffer", at)
                for at, (type_name, how) in enumerate(_PARAMETER.findall(text))
            ]
            for name, text in _KERNEL.findall(preprocessed(source, cpp_compiler()))
        }
        return {"stand_ins.h": render("cuda/stand_ins.h.j2")}, signatures

    def runner(self, program: Program) -> Run:
        return partial(self._run, cuda_program(program))

    def _run(self, compiled: CudaProgram, call: Call) -> None:
        call = call.with_inputs_apart() if call.program.taken else call
        with call.in_few_loops() as plain:
            plan = recorded_plan(compiled, plain)
            self.execute(compiled.source, plan, plain.inputs, plain.outputs)


def recorded_plan(compiled: CudaProgram, call: Call) -> Plan:
    """What the entry point asks of the driver."""
    ffi, scratch_size = driver_ffi(), 0

    def allocate(size: int) -> int:
        nonlocal scratch_size
        scratch_size = size
        return np.dtype(np.uint32).alignment  # an address that is never used

    recording = ffi.new("af_recording *")
    call.check_status(compiled.launch(call, allocate, recording=recording))
    dispatches = [
        Dispatch(
            compiled.kernel_names[each.kind],
            each.groups,
            each.threads,
            ffi.buffer(each.parameters)[: each.parameter_size],
        )
        for each in recording.launches[0 : recording.count]
    ]
    ends = itertools.accumulate(compiled.table_sizes, initial=0)
    tables = [ffi.buffer(recording.tables)[start:end] for start, end in itertools.pairwise(ends)]
    return Plan(dispatches, tables, scratch_size)
