"""A real GPU, through PyObjC."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from axisfold.backends.gpu.plan import Plan
from axisfold.backends.metal.plan import MetalDevice
from axisfold.calling.call import Call
from axisfold.errors import BuildError, DeviceError
from axisfold.language.primitives import Array

_METAL_2_3, _METAL_3_2 = 2 << 16 | 3, 3 << 16 | 2
_APPLE6 = 1006  # the first MTLGPUFamily with both shuffles and 64-bit integers
_SHARED_STORAGE, _MATH_MODE_SAFE, _PRECISE_FUNCTIONS, _COMPLETED = 0, 0, 1, 4
_USE_THE_EMULATOR = 'To run the same kernels without a GPU, use backend="metal-emulator".'


class Gpu(MetalDevice):
    repeats = 20  # of a call that is timed

    def __init__(self) -> None:
        try:
            import Metal  # type: ignore
            import objc  # type: ignore
        except ImportError:
            raise DeviceError(
                'backend="metal" needs macOS and PyObjC, which the `metal` extra installs. '
                + _USE_THE_EMULATOR
            ) from None
        self._metal, self._objc = Metal, objc
        # Some versions of PyObjC do not know that the caller owns a new buffer, and never free it.
        objc.registerMetaDataForSelector(
            b"NSObject",
            b"newBufferWithLength:options:",
            {
                "retval": {"type": b"@", "already_retained": True},
                "arguments": {2: {"type": b"Q"}, 3: {"type": b"Q"}},
            },
        )
        # There is no default device without a window session, as under ssh.
        default = Metal.MTLCreateSystemDefaultDevice()
        devices = [default] if default else list(Metal.MTLCopyAllDevices())
        if not devices:
            raise DeviceError(f"this Mac has no Metal device. {_USE_THE_EMULATOR}")
        self._device = devices[0]
        self._queue = self._device.newCommandQueue()
        self._libraries: dict[str, Any] = {}
        self._pipelines: dict[tuple[str, str], Any] = {}

    def require_tools(self) -> None:
        if not self._device.supportsFamily_(_APPLE6):
            raise DeviceError(
                f"the kernels need Apple silicon, and this GPU is {self._device.name()}. "
                + _USE_THE_EMULATOR
            )

    def _library(self, source: str) -> Any:
        if source not in self._libraries:
            options = self._metal.MTLCompileOptions.new()
            options.setFastMathEnabled_(False)
            options.setLanguageVersion_(_METAL_2_3)
            if options.respondsToSelector_("setMathMode:"):  # macOS 15
                options.setMathMode_(_MATH_MODE_SAFE)
                options.setMathFloatingPointFunctions_(_PRECISE_FUNCTIONS)
                options.setLanguageVersion_(_METAL_3_2)  # which has the text's pragmas
            library, error = self._device.newLibraryWithSource_options_error_(source, options, None)
            if library is None:  # warnings alone also fill in the error
                raise BuildError(f"Metal's compiler failed: {error.localizedDescription()}")
            self._libraries[source] = library
        return self._libraries[source]

    def _pipeline(self, source: str, kernel: str) -> Any:
        if (source, kernel) not in self._pipelines:
            function = self._library(source).newFunctionWithName_(kernel)
            if function is None:
                raise BuildError(f"the Metal library has no kernel named {kernel}")
            pipeline, error = self._device.newComputePipelineStateWithFunction_error_(
                function, None
            )
            if pipeline is None:
                raise BuildError(f"Metal cannot build {kernel}: {error.localizedDescription()}")
            self._pipelines[source, kernel] = pipeline
        return self._pipelines[source, kernel]

    def pipeline_threads(self, source: str, kernel: str) -> int:
        with self._objc.autorelease_pool():
            return self._pipeline(source, kernel).maxTotalThreadsPerThreadgroup()

    def takes_as_it_is(self, tensor: Array) -> bool:
        """A buffer starts at element 0. Other strides are kept, as lines may share inputs."""
        return min(tensor.strides, default=0) >= 0

    def _buffer(self, size: int) -> Any:
        if size > self._device.maxBufferLength():
            raise DeviceError(f"a buffer of {size} bytes is more than this GPU allows")
        buffer = self._device.newBufferWithLength_options_(max(size, 4), _SHARED_STORAGE)
        if buffer is None:
            raise DeviceError(f"the GPU has no room for a buffer of {size} bytes")
        return buffer

    def _uploaded(self, array: Array) -> Any:
        buffer = self._buffer(_span(array))
        _mapped(buffer, array)[...] = array
        return buffer

    def execute(
        self, source: str, plan: Plan, inputs: Sequence[Array], outputs: Sequence[Array]
    ) -> None:
        self._timed(source, plan, inputs, outputs, repeats=1)

    def seconds(self, call: Call) -> float:
        """By the GPU's own clock, for a run of calls."""
        with self.planned(call) as (source, plan, inputs, outputs):
            return self._timed(source, plan, inputs, outputs, self.repeats) / self.repeats

    def _timed(
        self,
        source: str,
        plan: Plan,
        inputs: Sequence[Array],
        outputs: Sequence[Array],
        repeats: int,
    ) -> float:
        with self._objc.autorelease_pool():
            tensors = [*map(self._uploaded, (*inputs, *outputs))]
            extras = [self._uploaded(np.frombuffer(table, np.uint8)) for table in plan.tables]
            extras.append(self._buffer(plan.scratch_size))
            commands = self._queue.commandBuffer()
            encoder = commands.computeCommandEncoder()
            for index, buffer in (*enumerate(tensors), *enumerate(extras, len(tensors) + 1)):
                encoder.setBuffer_offset_atIndex_(buffer, 0, index)
            for each in plan.dispatches * repeats:
                encoder.setComputePipelineState_(self._pipeline(source, each.kernel))
                encoder.setBytes_length_atIndex_(
                    each.parameters, len(each.parameters), len(tensors)
                )
                encoder.dispatchThreadgroups_threadsPerThreadgroup_(
                    self._metal.MTLSize(each.threadgroups, 1, 1),
                    self._metal.MTLSize(each.threads, 1, 1),
                )
            encoder.endEncoding()
            commands.commit()
            commands.waitUntilCompleted()
            if commands.status() != _COMPLETED:
                raise DeviceError(f"the GPU failed: {commands.error().localizedDescription()}")
            for output, buffer in zip(outputs, tensors[len(inputs) :], strict=True):
                output[...] = _mapped(buffer, output)
            return float(commands.GPUEndTime() - commands.GPUStartTime())


def _span(array: Array) -> int:
    start, end = byte_bounds(array)
    return end - start if array.size else 0


def _mapped(buffer: Any, like: Array) -> Array:
    memory = buffer.contents().as_buffer(max(_span(like), 4))
    return np.ndarray(like.shape, like.dtype, memory, strides=like.strides if like.size else None)
