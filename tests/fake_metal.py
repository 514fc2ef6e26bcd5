"""A stand-in for PyObjC's Metal: its real selectors, with the emulator underneath."""

import weakref
from collections import namedtuple
from contextlib import nullcontext
from types import SimpleNamespace

import numpy as np

import axisfold as af
from axisfold.backends.gpu.plan import Dispatch
from axisfold.backends.metal.signatures import kernel_signatures

Size = namedtuple("Size", "width height depth")


def ns_error(text):
    return text and SimpleNamespace(localizedDescription=lambda: text)


class Options:
    __slots__ = ("fast_math", "functions", "math_mode", "version")

    def __init__(self):
        self.fast_math, self.math_mode, self.functions, self.version = True, 2, 0, None

    def respondsToSelector_(self, selector):
        return hasattr(self, selector.replace(":", "_"))

    def setFastMathEnabled_(self, enabled):
        self.fast_math = enabled

    def setLanguageVersion_(self, version):
        self.version = version


class NewerOptions(Options):
    __slots__ = ()

    def setMathMode_(self, mode):
        self.math_mode = mode

    def setMathFloatingPointFunctions_(self, functions):
        self.functions = functions


class Buffer:
    def __init__(self, length):
        self.bytes = np.zeros(length, np.uint8)

    def contents(self):
        return SimpleNamespace(as_buffer=lambda length: self.bytes[:length].data)


class Commands:
    """A command buffer and its one encoder. Nothing runs until it has been waited for."""

    def __init__(self, device):
        self.device, self.bound, self.encoded, self.state = device, {}, [], "encoding"

    def advance(self, before, after):
        assert self.state == before
        self.state = after

    def computeCommandEncoder(self):
        return self

    def setComputePipelineState_(self, pipeline):
        self.pipeline = pipeline

    def setBuffer_offset_atIndex_(self, buffer, offset, index):
        self.bound[index] = buffer.bytes[offset:]

    def setBytes_length_atIndex_(self, data, length, index):
        assert length <= 4096
        self.bound[index] = np.frombuffer(data, np.uint8, length)

    def dispatchThreadgroups_threadsPerThreadgroup_(self, groups, threads):
        assert (self.state, *groups[1:], *threads[1:]) == ("encoding", 1, 1, 1, 1)
        assert threads.width <= self.pipeline.maxTotalThreadsPerThreadgroup()
        source, kernel = self.pipeline.function
        self.device.dispatched.append((kernel, threads.width))
        dispatch = Dispatch(kernel, groups.width, threads.width, b"")
        self.encoded.append((source, dispatch, [self.bound[k] for k in range(len(self.bound))]))

    def endEncoding(self):
        self.advance("encoding", "ended")

    def commit(self):
        self.advance("ended", "committed")

    def waitUntilCompleted(self):
        self.advance("committed", "done")
        for source, dispatch, buffers in self.encoded:
            self.device.emulator.dispatch(source, dispatch, buffers, range(len(buffers)))

    def status(self):
        return 2 if self.state != "done" else 5 if self.device.gpu_error else 4

    def GPUStartTime(self):
        return 100.0

    def GPUEndTime(self):
        """Each dispatch takes 5 µs."""
        assert self.state == "done"
        return 100 + 5e-6 * len(self.encoded)

    def error(self):
        return ns_error(self.device.gpu_error)


class Device:
    def __init__(self):
        self.emulator = af.MetalEmulator(simd_width=16)
        self.most_threads = lambda kernel: 96
        self.family = 1007  # an M1's
        self.compile_error = self.gpu_error = None
        self.compiled_with, self.pipelines, self.dispatched = [], [], []
        self.metadata, self.live_buffers, self.over_retained = {}, weakref.WeakSet(), []

    def name(self):
        return "a stand-in"

    def supportsFamily_(self, family):
        return family // 1000 == self.family // 1000 and family <= self.family

    def newLibraryWithSource_options_error_(self, source, options, error):
        self.compiled_with.append(options)
        if self.compile_error:
            return None, ns_error(self.compile_error)
        functions = {name: (source, name) for name in kernel_signatures(source)}
        return SimpleNamespace(newFunctionWithName_=functions.get), ns_error("only a warning")

    def newComputePipelineStateWithFunction_error_(self, function, error):
        self.pipelines.append(function)
        pipeline = SimpleNamespace(
            function=function,
            maxTotalThreadsPerThreadgroup=lambda: self.most_threads(function[1]),
        )
        return pipeline, None

    def maxBufferLength(self):
        return 1 << 20

    def newBufferWithLength_options_(self, length, options):
        if not length or options != 0:
            return None
        buffer = Buffer(length)
        self.live_buffers.add(buffer)
        metadata = self.metadata.get((b"NSObject", b"newBufferWithLength:options:"), {})
        if not metadata.get("retval", {}).get("already_retained"):
            self.over_retained.append(buffer)
        return buffer

    def newCommandQueue(self):
        return SimpleNamespace(commandBuffer=lambda: Commands(self))


def objc_module(device):
    def register(class_name, selector, metadata):
        device.metadata[class_name, selector] = metadata

    return SimpleNamespace(autorelease_pool=nullcontext, registerMetaDataForSelector=register)


def metal_module(device):
    return SimpleNamespace(
        MTLCreateSystemDefaultDevice=lambda: device,
        MTLCopyAllDevices=lambda: [device],
        MTLCompileOptions=SimpleNamespace(new=NewerOptions),
        MTLSize=Size,
    )
