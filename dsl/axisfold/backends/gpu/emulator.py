"""Runs a GPU kernel's unmodified text on the CPU, and reports what a GPU would punish."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from axisfold.backends import Backend
from axisfold.backends.gpu.emulator_build import Parameter, compiled_kernel, emulator_ffi, runtime
from axisfold.backends.gpu.plan import Dispatch, Plan
from axisfold.building.compiler import cpp_compiler
from axisfold.errors import ArgumentError, DeviceError
from axisfold.language.primitives import Array
from axisfold.locks import ProcessLock

_ORDERS = {"both": (False, True), "forward": (False,), "reverse": (True,)}
_POISON = 0x7F  # a huge float, which a maximum cannot hide as it could a NaN
_running = ProcessLock()


class Traffic(NamedTuple):
    """What one dispatch did."""

    kernel: str
    threadgroups: int
    bytes_read: list[int]  # from each buffer
    lane_pairs: int  # reads of the first input by a lane and by the lane before it
    neighbouring: int  # those of the pairs that are at most 16 bytes apart


@dataclass(frozen=True)
class Emulator(Backend):
    simd_width: int = 32
    max_threads: int = 1024
    order: str = "both"
    traffic: list[Traffic] | None = field(default=None, repr=False, compare=False)
    flush_to_zero: bool = False

    def __post_init__(self) -> None:
        if self.simd_width not in (8, 16, 32, 64) or self.max_threads not in range(1, 1025):
            raise ArgumentError(
                "simd_width must be 8, 16, 32 or 64, and max_threads from 1 to 1024"
            )
        if self.order not in _ORDERS:
            raise ArgumentError(f"order must be one of {', '.join(_ORDERS)}, not {self.order!r}")

    def require_tools(self) -> None:
        cpp_compiler()

    @staticmethod
    @abstractmethod
    def harness(source: str) -> tuple[dict[str, str], dict[str, list[Parameter]]]:
        """The headers that stand in for the language's own, and each kernel's parameters."""

    def execute(
        self, source: str, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> None:
        before = [output.copy() for output in outputs]
        tables = [np.frombuffer(table, np.uint8) for table in plan.tables]
        results = set()
        for reverse in _ORDERS[self.order]:
            for output, original in zip(outputs, before, strict=True):
                output[...] = original
            scratch = np.full(plan.scratch_size, _POISON, np.uint8)
            for each in plan.dispatches:
                buffers = [
                    *inputs,
                    *outputs,
                    np.frombuffer(each.parameters, np.uint8),
                    *tables,
                    scratch,
                ]
                writable = [*range(len(inputs), len(inputs) + len(outputs)), len(buffers) - 1]
                self.dispatch(source, each, buffers, writable, reverse)
            results.add(b"".join(output.tobytes() for output in outputs))
        if len(results) > 1:
            raise DeviceError(
                f"{plan.dispatches[-1].kernel}: the result depends on the order of threads"
            )

    def dispatch(
        self,
        source: str,
        dispatch: Dispatch,
        buffers: Sequence[Array],
        writable: Sequence[int],
        reverse: bool = False,
    ) -> None:
        """Runs one kernel once, with `buffers` bound from index 0."""
        if dispatch.threads > self.max_threads:
            raise DeviceError(
                f"{dispatch.kernel}: {dispatch.threads} threads in a threadgroup, "
                f"but the pipeline allows {self.max_threads}"
            )
        ffi, compiler = emulator_ffi(), cpp_compiler()
        launch = ffi.new("af_launch *")
        launch.threadgroups, launch.threads = dispatch.threadgroups, dispatch.threads
        launch.simd_width, launch.reverse = self.simd_width, reverse
        launch.flush_to_zero = bool(self.flush_to_zero)
        launch.buffer_count, launch.counts_lanes = len(buffers), self.traffic is not None
        for index, buffer in enumerate(buffers):
            start, end = byte_bounds(buffer)
            launch.buffers[index] = ffi.cast("void *", buffer.ctypes.data)
            launch.starts[index] = ffi.cast("void *", start)
            launch.sizes[index] = end - start if buffer.size else 0
            launch.writable[index] = index in writable
        emulate, kernel = (
            runtime(compiler),
            compiled_kernel(compiler, self.harness, source, dispatch.kernel),
        )
        with _running:
            emulate(kernel, launch)
        if fault := ffi.string(launch.fault).decode():
            raise DeviceError(f"{dispatch.kernel}: {fault}")
        if self.traffic is not None:
            bytes_read = list(launch.bytes_read[0 : len(buffers)])
            counts = (bytes_read, launch.lane_pairs, launch.neighbouring)
            self.traffic.append(Traffic(dispatch.kernel, dispatch.threadgroups, *counts))
