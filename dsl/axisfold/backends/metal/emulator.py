"""The emulator, as a Metal device."""

from collections.abc import Sequence
from dataclasses import dataclass

from axisfold.backends import Run
from axisfold.backends.gpu.emulator import Emulator
from axisfold.backends.gpu.emulator_build import Parameter
from axisfold.backends.metal.plan import MetalDevice
from axisfold.backends.metal.signatures import kernel_signatures
from axisfold.calling.call import Call
from axisfold.language.program import Program
from axisfold.printing.render import render


@dataclass(frozen=True)
class MetalEmulator(Emulator, MetalDevice):
    """A backend that stands for one GPU. `backend="metal-emulator"` is this with its defaults.

    `order` is that of the SIMD groups; "both" runs twice and compares. If `traffic` is a list,
    each dispatch's counts are appended to it. With `flush_to_zero`, arithmetic takes and gives
    zero for subnormal f32 numbers, as Apple's GPUs do.
    """

    @staticmethod
    def harness(source: str) -> tuple[dict[str, str], dict[str, list[Parameter]]]:
        stand_ins = {
            "metal_stdlib": render("metal/metal_stdlib.j2", strict=False),
            "stand_ins.h": "",
        }
        return stand_ins, kernel_signatures(source)

    def pipeline_threads(self, source: str, kernel: str) -> int:
        return self.max_threads

    def watched_runners(self, programs: Sequence[Program]) -> dict[Program, Run]:
        def run(call: Call) -> None:
            """The shape picks the GPU, so that the cases cover them all."""
            _GPUS[sum(call.geometry.shape) % len(_GPUS)].runner(call.program)(call)

        return dict.fromkeys(super().watched_runners(programs), run)


_GPUS = [
    MetalEmulator(32, 1024, flush_to_zero=True),
    MetalEmulator(8, 896),
    MetalEmulator(64, 256, flush_to_zero=True),
    MetalEmulator(16, 64),
    MetalEmulator(32, 96, flush_to_zero=True),
    MetalEmulator(64, 1024),
    MetalEmulator(32, 16, flush_to_zero=True),
]
