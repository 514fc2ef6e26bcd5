"""The table of backends. Each is imported when it is first wanted."""

import time
from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cache
from pkgutil import resolve_name
from typing import NamedTuple

from axisfold.calling.call import Call
from axisfold.errors import ArgumentError, BuildError, DeviceError
from axisfold.language.program import Program
from axisfold.printing.declaration import Declaration

Run = Callable[[Call], None]
Files = dict[str, str]

BACKENDS = {
    "c": "cpu.backend:Cpu",
    "numpy": "numpy:NumPy",
    "metal": "metal.device:Gpu",
    "metal-emulator": "metal.emulator:MetalEmulator",
    "cuda": "cuda.device:Gpu",
    "cuda-emulator": "cuda.emulator:CudaEmulator",
}
LANGUAGES = {"c": "cpu.library:C", "metal": "metal.library:Metal", "cuda": "cuda.library:Cuda"}


class Options(NamedTuple):
    """How the C of a library is written."""

    targets: Sequence[str] = ()
    single_file: bool = False
    has_pool: bool = True  # in the single file


class Language(ABC):
    """Writes ops as source."""

    title: str

    def supports(self, program: Program) -> bool:
        return True

    @abstractmethod
    def files(self, name: str, declarations: Sequence[Declaration], options: Options) -> Files:
        """A library to vendor. Its public header comes first."""

    @abstractmethod
    def listing(self, declaration: Declaration) -> str:
        """One op's text, for people to read."""


class Backend(ABC):
    """Runs calls. Making one raises a BuildError or a DeviceError if this machine cannot."""

    flushes_subnormals = False
    takes_device_arrays = False

    @abstractmethod
    def runner(self, program: Program) -> Run:
        """Compiles, if there is anything to compile."""

    def require_tools(self) -> None:
        """Raises if a compiler that `runner` needs is missing."""
        return

    def seconds(self, call: Call) -> float:
        """How long the call takes, once its arrays are where this backend wants them."""
        run, start = self.runner(call.program), time.perf_counter()
        run(call)
        return time.perf_counter() - start

    def subjects(self, name: str) -> dict[str, "Backend"]:
        """What the verifier checks in this backend's name."""
        return {name: self}

    def watched_runners(self, programs: Sequence[Program]) -> dict[Program, Run]:
        """For the verifier: those that it supports, under as much watch as it can keep."""
        return {program: self.runner(program) for program in programs}


@cache
def _made(name: str) -> Backend:
    return resolve_name(f"{__name__}.{BACKENDS[name]}")()


def find_backend(name: object) -> Backend:
    if isinstance(name, Backend):
        return name
    if not isinstance(name, str) or name not in BACKENDS:
        raise ArgumentError(f"unknown backend {name!r}; the backends are {', '.join(BACKENDS)}")
    return _made(name)


def find_language(name: str, *others: str) -> Language:
    """`others` are further names that the caller would have taken."""
    if name not in LANGUAGES:
        known = ", ".join([*LANGUAGES, *others])
        raise ArgumentError(f"unknown language {name!r}; the languages are {known}")
    return resolve_name(f"{__name__}.{LANGUAGES[name]}")()


def available_backends() -> list[str]:
    """The names of the backends that work on this machine."""
    found = []
    for name in BACKENDS:
        with suppress(BuildError, DeviceError):
            find_backend(name).require_tools()
            found.append(name)
    return found
