"""The emulator, in the place of NVIDIA's driver."""

import re
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np

from axisfold.backends import Run
from axisfold.backends.cuda.program import CudaProgram, cuda_program, driver_ffi
from axisfold.backends.gpu.emulator import Emulator
from axisfold.backends.gpu.emulator_build import Parameter
from axisfold.backends.gpu.plan import Dispatch, Plan
from axisfold.calling.call import Call
from axisfold.language.program import Program
from axisfold.printing.render import render

_KERNEL = re.compile(
    r'^extern "C" __global__ void (?:__launch_bounds__\([\d, ]+\) )?(\w+)\((.*?)\) \{', re.M | re.S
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
            for name, text in _KERNEL.findall(source)
        }
        return {"stand_ins.h": render("cuda/stand_ins.h.j2")}, signatures

    def runner(self, program: Program) -> Run:
        return partial(self._run, cuda_program(program))

    def _run(self, compiled: CudaProgram, call: Call) -> None:
        with call.in_few_loops() as plain:
            plan = _recorded(compiled, plain)
            self.execute(compiled.source, plan, plain.inputs, plain.outputs)


def _recorded(compiled: CudaProgram, call: Call) -> Plan:
    """What the entry point asks of the driver."""
    ffi, count = driver_ffi(), len(call.program.tensors)
    dispatches: list[Dispatch] = []
    tables: list[bytes] = []
    scratch = [0]

    def launch(kernel: Any, groups: int, _y: int, _z: int, threads: int, *rest: Any) -> int:
        arguments = rest[-2]
        name = compiled.kernel_names[int(ffi.cast("uintptr_t", kernel))]
        dispatches.append(
            Dispatch(name, groups, threads, ffi.buffer(arguments[count], driver.parameter_size)[:])
        )
        tables[:] = [
            ffi.buffer(arguments[count + 1 + at], size)[:]
            for at, size in enumerate(compiled.table_sizes)
        ]
        return 0

    def allocate(size: int) -> int:
        scratch[0] = size
        return np.dtype(np.uint32).alignment  # an address that is never used

    driver = ffi.new("af_driver *")
    driver.launch = callback = ffi.callback(ffi.typeof(driver.launch), launch)
    for kind in compiled.kernel_names:
        driver.devices[0].kernels[kind] = ffi.cast("void *", kind)
    call.check_status(compiled.launch(call, driver, allocate))
    del callback
    return Plan(dispatches, tables, scratch[0])
