"""Calls the generated C launch plan, the same one that an engine would."""

from functools import cache, lru_cache
from typing import Any, NamedTuple

import cffi

from axisfold.backends.building.native import c_library
from axisfold.backends.declaration import Declaration
from axisfold.backends.gpu.kernel import MetalKernel
from axisfold.backends.metal.library import (
    DOOR,
    PLAN_CONSTANTS,
    metal_files,
    metal_source,
    require_metal,
)
from axisfold.backends.printing.render import render
from axisfold.backends.request import REQUEST, request_for
from axisfold.calling.call import Call
from axisfold.language.program import Program


class Limits(NamedTuple):
    max_threads: int
    simd_width: int


class Dispatch(NamedTuple):
    kernel: str
    threadgroups: int
    threads: int
    parameters: bytes


class Plan(NamedTuple):
    dispatches: list[Dispatch]
    tables: list[bytes]
    scratch_size: int


@cache
def _ffi() -> Any:
    ffi = cffi.FFI()
    ffi.cdef(render("metal/plan_types.h.j2", **PLAN_CONSTANTS))
    return ffi


class MetalProgram:
    """An op's Metal text at one dtype, and its compiled plan functions."""

    def __init__(self, program: Program) -> None:
        declaration = require_metal(Declaration([program]))
        kernel = MetalKernel(program)
        self.source = metal_source("af", declaration)
        self.kernel_names = [f"af_{kernel.stem}_{kind}" for kind in kernel.kinds]

        def sources() -> dict[str, str]:
            files = metal_files("af", [declaration])
            del files["af_metal_source.c"]
            glue = render("gpu/python.c.j2", name="af", host=kernel.host, door=DOOR)
            return files | {"python.c": glue, "request.h": render(REQUEST)}

        library = c_library(f"{kernel.stem}-plan", program.fingerprint, sources)
        self._address = library.address(f"af_{kernel.stem}_request")

    def plan(self, call: Call, limits: Limits) -> Plan:
        ffi = _ffi()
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


metal_program = lru_cache(maxsize=256)(MetalProgram)
