"""A real NVIDIA GPU."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager
from functools import cache

import numpy as np
from numpy.lib.array_utils import byte_bounds

from axisfold.backends import Backend, Run
from axisfold.backends.cpu.jit import common
from axisfold.backends.cuda import nvidia
from axisfold.backends.cuda.nvidia import cu
from axisfold.backends.cuda.program import cuda_program, driver_ffi
from axisfold.backends.request import strides_of
from axisfold.building.compiler import c_compiler
from axisfold.calling.call import Call
from axisfold.calling.quick import Compiled
from axisfold.errors import ArgumentError
from axisfold.language.primitives import Array
from axisfold.language.program import Program
from axisfold.printing.declaration import stem

_DEVICE_FAILED = 3  # an af_status
_DRIVER_VERSION = 12000  # of the functions' signatures
_FUNCTIONS = {
    "launch": b"cuLaunchKernel",
    "get_context": b"cuCtxGetCurrent",
    "set_context": b"cuCtxSetCurrent",
}
_ALIGNMENT = 16


@cache
def _context(device: int) -> int:
    return int(cu("cuDevicePrimaryCtxRetain", cu("cuDeviceGet", device)))


@contextmanager
def _current(device: int) -> Iterator[None]:
    cu("cuCtxPushCurrent", _context(device))
    try:
        yield
    finally:
        cu("cuCtxPopCurrent")


class _Copy:
    """An array on the device, with its strides and its alignment."""

    def __init__(self, array: Array, allocate: Callable[[int], int]) -> None:
        low, high = byte_bounds(array)
        is_sparse = high - low > 4 * array.nbytes + 4096
        self._array = np.array(array) if is_sparse else array
        low, high = byte_bounds(self._array)
        self._size, self._offset = (high - low) * bool(array.size), self._array.ctypes.data - low
        self._start = allocate(self._size + _ALIGNMENT) + low % _ALIGNMENT
        self.place = self._start + self._offset, strides_of(self._array)
        if self._size:
            cu("cuMemcpyHtoD", self._start, low, self._size)

    def fetch_into(self, target: Array) -> None:
        if self._size:
            memory, like = np.empty(self._size, np.uint8), self._array
            cu("cuMemcpyDtoH", memory.ctypes.data, self._start, self._size)
            target[...] = np.ndarray(
                like.shape, like.dtype, memory.data, self._offset, like.strides
            )


class Kernels(Compiled):
    """One program, on whichever devices it has been loaded."""

    def __init__(self, program: Program) -> None:
        self._compiled, self._label = cuda_program(program), stem(program)
        super().__init__(self._compiled.form, common)
        driver, ffi = self._compiled.driver, driver_ffi()
        for field, name in _FUNCTIONS.items():
            address = int(cu("cuGetProcAddress", name, _DRIVER_VERSION, 0))
            setattr(driver, field, ffi.cast(ffi.typeof(getattr(driver, field)), address))

    def load(self, device: int) -> None:
        ffi, loaded = driver_ffi(), self._compiled.driver.devices[device]
        if loaded.context:
            return
        image = nvidia.cubin(self._label, self._compiled.source, nvidia.architecture(device))
        with _current(device):
            module = cu("cuModuleLoadData", image)
            for kind, name in self._compiled.kernel_names.items():
                loaded.kernels[kind] = ffi.cast(
                    "void *", int(cu("cuModuleGetFunction", module, name.encode()))
                )
        loaded.context = ffi.cast("void *", _context(device))

    def failure(self) -> Exception:
        if error := self._compiled.driver_error():
            return nvidia.failure(f"launching {self._label}", error)
        return ArgumentError(f"{self._label}: the kernel found this call unsupported")

    @contextmanager
    def _uploaded(self, call: Call) -> Iterator[tuple[Callable[[], None], list[_Copy]]]:
        """A function that launches the call on copies of its arrays, and the outputs' copies."""
        self.load(0)
        with _current(0), ExitStack() as allocations:

            def allocate(size: int) -> int:
                address = cu("cuMemAlloc", size)
                allocations.callback(cu, "cuMemFree", address)
                return int(address)

            def launch() -> None:
                status = self._compiled.launch(call, scratch, [c.place for c in copies])
                if status == _DEVICE_FAILED:
                    raise self.failure()
                call.check_status(status)

            copies, scratch = (
                [_Copy(a, allocate) for a in call.inputs + call.outputs],
                cache(allocate),
            )
            yield launch, copies[len(call.inputs) :]

    def __call__(self, call: Call) -> None:
        with call.in_few_loops() as plain, self._uploaded(plain) as (launch, results):
            launch()
            cu("cuCtxSynchronize")
            for result, target in zip(results, plain.outputs, strict=True):
                result.fetch_into(target)

    def seconds(self, call: Call, repeats: int = 20) -> float:
        with self._uploaded(call) as (launch, _results):
            start, stop = cu("cuEventCreate", 0), cu("cuEventCreate", 0)
            launch()
            cu("cuEventRecord", start, 0)
            for _ in range(repeats):
                launch()
            cu("cuEventRecord", stop, 0)
            cu("cuEventSynchronize", stop)
            return cu("cuEventElapsedTime", start, stop) / 1000 / repeats


class Gpu(Backend):
    takes_device_arrays = True

    def __init__(self) -> None:
        nvidia.start()

    def require_tools(self) -> None:
        c_compiler()
        nvidia.architecture(0)

    def runner(self, program: Program) -> Run:
        return Kernels(program)

    def watched_runners(self, programs: Sequence[Program]) -> dict[Program, Run]:
        runners = {program: Kernels(program) for program in programs}
        for each in runners.values():
            each.load(0)
        return {**runners}

    def seconds(self, call: Call) -> float:
        return Kernels(call.program).seconds(call)
