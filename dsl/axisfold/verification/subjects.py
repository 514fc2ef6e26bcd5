"""The things that can be checked: each C target, and each Metal device."""

import itertools
from collections.abc import Callable, Sequence
from contextlib import suppress

from axisfold.codegen.metal_kernel import uses_f64
from axisfold.codegen.targets import TARGETS
from axisfold.errors import ArgumentError, BuildError, DeviceError, VerificationError
from axisfold.language.program import Program
from axisfold.runtime import cpu
from axisfold.runtime.call import Call
from axisfold.runtime.compiler import cpp_compiler
from axisfold.runtime.jit import Kernel, compile_kernels, runnable_targets
from axisfold.runtime.metal import launch
from axisfold.runtime.metal.emulator import MetalEmulator
from axisfold.runtime.metal.emulator_build import compiled_kernel
from axisfold.runtime.metal.gpu import default_gpu
from axisfold.runtime.metal.plan import metal_program
from axisfold.verification.bounds import Liberties
from axisfold.verification.guard import trapping_faults

Run = Callable[[Call], None]

_GPUS = [(32, 1024), (8, 896), (64, 256), (16, 64), (32, 96), (64, 1024), (32, 16)]
_WORTH_THREADS = 1 << 14


def available_subjects() -> list[str]:
    targets = runnable_targets()
    # `generic` stands in for the sixteen-lane target where that cannot run.
    subjects = [t for t in targets if t != "generic" or "avx512" not in targets]
    for name, probe in (("metal-emulator", cpp_compiler), ("metal", default_gpu)):
        with suppress(BuildError, DeviceError):
            probe()
            subjects.append(name)
    return subjects


def chosen_subjects(names: Sequence[str] | None) -> list[str]:
    """`names` may be targets, Metal backends, or "c" for every target that runs here."""
    available = available_subjects()
    if not names:
        return available
    known = ["c", *runnable_targets(), "metal-emulator", "metal"]
    if unknown := [name for name in names if name not in known]:
        raise ArgumentError(f"cannot check {unknown[0]!r} here; choose from {', '.join(known)}")
    if "metal" in names:
        default_gpu()  # a missing GPU is not a failing kernel
    all_c = [name for name in available if name in TARGETS]
    return list(dict.fromkeys(itertools.chain(*(all_c if n == "c" else [n] for n in names))))


def liberties_of(subject: str) -> Liberties:
    return Liberties(flushes=subject.startswith("metal"))


def prepare(programs: Sequence[Program], subject: str) -> dict[Program, Run]:
    """Compiles some dtypes of one op. Metal leaves out those that need f64."""
    if subject in TARGETS:
        kernels = compile_kernels(programs, subject)
        return {program: _on_cpu(kernel) for program, kernel in zip(programs, kernels, strict=True)}
    supported = [program for program in programs if not uses_f64(program)]
    for compiled in map(metal_program, supported):
        for kernel in compiled.kernel_names if subject == "metal-emulator" else ():
            compiled_kernel(cpp_compiler(), compiled.source, kernel)
    return dict.fromkeys(supported, _on_emulator if subject == "metal-emulator" else _on_gpu)


def _on_cpu(kernel: Kernel) -> Run:
    def run(call: Call) -> None:
        copies = [array.copy() for array in call.inputs]
        cpu.run(call, kernel, 1, trapping_faults)
        if call.inputs[0].size < _WORTH_THREADS:
            return
        alone = [output.tobytes() for output in call.outputs]
        for array, original in zip(call.inputs, copies, strict=True):
            array[...] = original  # an output may have replaced it
        cpu.run(call, kernel, 3)
        if alone != [output.tobytes() for output in call.outputs]:
            raise VerificationError("its result on three threads differs from its result on one")

    return run


def _on_emulator(call: Call) -> None:
    """The shape picks the SIMD width and the thread limit, so that the cases cover them all."""
    launch.run(call, MetalEmulator(*_GPUS[sum(call.geometry.shape) % len(_GPUS)]))


def _on_gpu(call: Call) -> None:
    launch.run(call, default_gpu())
