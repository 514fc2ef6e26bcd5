"""A stand-in for NVIDIA's driver, with the emulator underneath, and for CuPy above it.

NVIDIA's own bindings and NVRTC are the real ones. A process that has loaded this driver keeps it.
"""

import ctypes
import mmap
import traceback
import weakref
from ctypes import POINTER, c_char_p, c_int, c_size_t, c_uint, c_void_p
from pathlib import Path
from types import SimpleNamespace

import numpy as np

from axisfold.backends.cuda.emulator import CudaEmulator
from axisfold.backends.gpu.emulator_build import compiled_kernel, emulator_ffi
from axisfold.backends.gpu.plan import Dispatch
from axisfold.building.compiler import cpp_compiler
from axisfold.building.native import declared
from support import run, write

OUT_OF_MEMORY, INVALID_CONTEXT, OUT_OF_RESOURCES, UNKNOWN = 2, 201, 701, 999
LARGEST_PARAMETER = 32764

# The bindings find every other function through this one.
LIBCUDA = """
    void *(*find)(const char *name);
    int cuGetProcAddress_v2(const char *name, void **found, int version, long flags, int *status) {
        *found = find(name);
        if (status) *status = !*found;
        return 0;
    }
"""
OUT = POINTER(c_void_p)
SIGNATURES = {
    "cuInit": [c_uint],
    "cuDriverGetVersion": [POINTER(c_int)],
    "cuDeviceGet": [POINTER(c_int), c_int],
    "cuDeviceGetAttribute": [POINTER(c_int), c_int, c_int],
    "cuDevicePrimaryCtxRetain": [OUT, c_int],
    "cuCtxPushCurrent": [c_void_p],
    "cuCtxPopCurrent": [OUT],
    "cuCtxGetCurrent": [OUT],
    "cuCtxSetCurrent": [c_void_p],
    "cuCtxSynchronize": [],
    "cuModuleLoadData": [OUT, c_void_p],
    "cuModuleGetFunction": [OUT, c_void_p, c_char_p],
    "cuMemAlloc": [OUT, c_size_t],
    "cuMemFree": [c_void_p],
    "cuMemcpyHtoD": [c_void_p, c_void_p, c_size_t],
    "cuMemcpyDtoH": [c_void_p, c_void_p, c_size_t],
    "cuLaunchKernel": [c_void_p, *[c_uint] * 7, c_void_p, OUT, OUT],
}


class Driver:
    """Two GPUs. The context of each is its number plus one."""

    def __init__(self, folder):
        source, library = write(folder / "libcuda.c", LIBCUDA), folder / "libcuda.so.1"
        run("cc", "-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", source, "-o", library)
        libcuda = ctypes.CDLL(str(library))
        self.functions = {
            name: ctypes.CFUNCTYPE(c_int, *types)(self.reporting(getattr(self, name)))
            for name, types in SIGNATURES.items()
        }
        self.functions["cuGetProcAddress"] = libcuda.cuGetProcAddress_v2
        self.find = ctypes.CFUNCTYPE(c_void_p, c_char_p)(
            lambda name: ctypes.cast(self.functions.get(name.decode()), c_void_p).value
        )
        c_void_p.in_dll(libcuda, "find").value = ctypes.cast(self.find, c_void_p).value
        self.sources = {}  # of each cubin, which whoever compiles one must enter here
        self.handles = [None]
        self.memory = weakref.WeakValueDictionary()
        self.reset()

    def reset(self):
        self.capabilities, self.version = [(9, 0), (9, 0)], 99000
        self.contexts, self.owned, self.launches = [None], {}, []
        self.launch_error, self.runs_kernels = 0, True
        self.has_room = lambda size: True

    @staticmethod
    def reporting(function):
        def call(*arguments):
            try:
                return function(*arguments) or 0
            except Exception:
                traceback.print_exc()
                return UNKNOWN

        return call

    def allocate(self, size):
        """Bytes that are freed with their last user, and that tracemalloc does not count."""
        if not self.has_room(size):
            raise OutOfMemoryError(f"no room for {size} bytes")
        memory = np.frombuffer(mmap.mmap(-1, max(size, 1)), np.uint8, size)
        self.memory[memory.ctypes.data] = memory
        return memory

    def allocation_around(self, address):
        for start, memory in self.memory.items():
            if start <= address <= start + memory.size:
                return start, start + memory.size
        raise ValueError(f"{address:#x} is not device memory")

    def handle(self, value):
        self.handles.append(value)
        return len(self.handles) - 1

    def cuInit(self, flags):
        pass

    def cuDriverGetVersion(self, version):
        version[0] = self.version

    def cuDeviceGet(self, device, number):
        device[0] = number

    def cuDeviceGetAttribute(self, value, attribute, device):
        value[0] = dict(zip((75, 76), self.capabilities[device], strict=True))[attribute]

    def cuDevicePrimaryCtxRetain(self, context, device):
        context[0] = device + 1

    def cuCtxPushCurrent(self, context):
        self.contexts.append(context)

    def cuCtxPopCurrent(self, context):
        context[0] = self.contexts.pop()

    def cuCtxGetCurrent(self, context):
        context[0] = self.contexts[-1]

    def cuCtxSetCurrent(self, context):
        self.contexts[-1] = context

    def cuCtxSynchronize(self):
        return 0 if self.contexts[-1] else INVALID_CONTEXT

    def cuModuleLoadData(self, module, image):
        cubin = next(each for each in self.sources if starts_with(image, each))
        module[0] = self.handle((self.contexts[-1], cubin))

    def cuModuleGetFunction(self, function, module, name):
        context, cubin = self.handles[module]
        assert name + b"\0" in cubin
        function[0] = self.handle((context, self.sources[cubin], name.decode()))

    def cuMemAlloc(self, address, size):
        if not self.has_room(size):
            return OUT_OF_MEMORY
        memory = self.allocate(size)
        self.owned[memory.ctypes.data] = memory
        address[0] = memory.ctypes.data

    def cuMemFree(self, address):
        del self.owned[address]

    def cuMemcpyHtoD(self, device, host, size):
        assert device + size <= self.allocation_around(device)[1]
        ctypes.memmove(device, host, size)

    def cuMemcpyDtoH(self, host, device, size):
        assert device + size <= self.allocation_around(device)[1]
        ctypes.memmove(host, device, size)

    def cuLaunchKernel(self, function, x, y, z, threads, rows, layers, shared, stream, given, _):
        context, source, kernel = self.handles[function]
        if context != self.contexts[-1]:
            return INVALID_CONTEXT
        if self.launch_error:
            return self.launch_error
        assert (rows, layers, shared) == (1, 1, 0)
        self.launches.append(SimpleNamespace(grid=(x, y, z), stream=stream, device=context - 1))
        if not self.runs_kernels:
            return 0
        assert (y, z) == (1, 1)
        buffers, writable = [], []
        for at, parameter in enumerate(CudaEmulator.harness(source)[1][kernel]):
            if parameter.is_reference:
                buffers.append(Region(given[at], given[at], given[at] + LARGEST_PARAMETER))
                continue
            address = c_void_p.from_address(given[at]).value or 0
            buffers.append(
                Region(address, *(self.allocation_around(address) if address else (0, 0)))
            )
            writable += [] if parameter.type.startswith("const") else [at]
        buffers.append(module_memory(source, kernel))
        CudaEmulator().dispatch(source, Dispatch(kernel, x, threads, b""), buffers, writable)


def starts_with(address, data):
    """Reads no further than the first difference."""
    return (
        all(ctypes.string_at(address + at, 1)[0] == byte for at, byte in enumerate(data[:4096]))
        and ctypes.string_at(address, len(data)) == data
    )


class Region:
    """Memory from `start` to `end`, bound at `address`, in the form of an array."""

    def __init__(self, address, start, end):
        self.size, self.ctypes = end - start, SimpleNamespace(data=address)
        self.__array_interface__ = {
            "data": (address or 1, False),  # older NumPy refuses a null address
            "typestr": "|u1",
            "shape": (address - start + 1, end - address),
            "strides": (-1, 1),
        }


def module_memory(source, kernel):
    """The kernel's constants, among which are its tensors' defaults."""
    compiled = compiled_kernel(cpp_compiler(), CudaEmulator.harness, source, kernel)
    inside = int(emulator_ffi().cast("uintptr_t", compiled))
    mappings = [
        (*(int(end, 16) for end in line.split()[0].split("-")), line.split()[-1])
        for line in Path("/proc/self/maps").read_text().splitlines()
    ]
    library = next(path for start, end, path in mappings if start <= inside < end)
    start = min(start for start, _, path in mappings if path == library)
    writable = next(start for start, end, _ in mappings if start <= inside < end)
    return Region(start, start, writable)


class OutOfMemoryError(MemoryError):
    pass


def cupy_module(driver):
    class Device:
        current = 0

        def __init__(self, number):
            self.id = number

        def __enter__(self):
            self.before, Device.current = Device.current, self.id

        def __exit__(self, *_):
            Device.current = self.before

    class ndarray:
        __module__ = "cupy"

        def __init__(self, view, device):
            self.view, self.device = view, device
            self.shape, self.dtype = view.shape, view.dtype
            self.min, self.max, self.get = view.min, view.max, view.copy
            self.steps = np.array(view.strides, np.int64) // view.itemsize

        def __getitem__(self, index):
            return ndarray(self.view[index], self.device)

        def __setitem__(self, index, other):
            self.view[index] = other.view

        def reshape(self, shape):
            return ndarray(self.view.reshape(shape), self.device)

        def __dlpack_device__(self):
            return 2, self.device.id

        def __dlpack__(self, stream=None):
            capsule, ffi = self.view.__dlpack__(), declared("calling/dlpack.h")
            signature = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, c_char_p)
            address = signature(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
            tensor = ffi.cast("dl_tensor *", address)
            tensor.device_type, tensor.device_id = self.__dlpack_device__()
            tensor.strides = ffi.cast("int64_t *", self.steps.ctypes.data)
            return capsule

    def empty(shape, dtype):
        memory = driver.allocate(int(np.prod(shape)) * np.dtype(dtype).itemsize)
        return ndarray(memory.view(dtype).reshape(shape), Device(Device.current))

    def array(values, dtype=None, order="C"):
        values = values.view if isinstance(values, ndarray) else np.asarray(values)
        copy = empty(values.shape, dtype or values.dtype)
        copy.view[...] = values
        return copy

    def get_current_stream(device):
        return SimpleNamespace(ptr=0x100 + device)

    cuda = SimpleNamespace(Device=Device, get_current_stream=get_current_stream)
    return SimpleNamespace(empty=empty, array=array, cuda=cuda)
