"""NVIDIA's driver and compiler, through their own Python bindings."""

from functools import cache
from pathlib import Path
from typing import Any

from axisfold.building.cache import cached
from axisfold.errors import BuildError, DeviceError

USE_THE_EMULATOR = 'To run the same kernels without a GPU, use backend="cuda-emulator".'


@cache
def bindings() -> tuple[Any, Any]:
    try:
        from cuda.bindings import driver, nvrtc  # type: ignore
    except ImportError:
        raise DeviceError(
            f"CUDA needs NVIDIA's bindings, which the `cuda` extra installs. {USE_THE_EMULATOR}"
        ) from None
    return driver, nvrtc


def cu(function: str, *arguments: Any) -> Any:
    """Calls the driver, and returns its result."""
    status, *results = getattr(bindings()[0], function)(*arguments)
    if status:
        raise failure(function, status)
    return results[0] if results else None


def failure(what: str, status: int) -> DeviceError:
    return DeviceError(f"{what} failed with {bindings()[0].CUresult(status).name}")


def start() -> None:
    try:
        (status,) = bindings()[0].cuInit(0)
    except (OSError, RuntimeError) as error:
        raise DeviceError(f"NVIDIA's driver was not found ({error}). {USE_THE_EMULATOR}") from None
    if status:
        raise DeviceError(f"there is no usable NVIDIA GPU ({status.name}). {USE_THE_EMULATOR}")


def _nvrtc_version() -> tuple[int, int]:
    try:
        _, major, minor = bindings()[1].nvrtcVersion()
    except (OSError, RuntimeError) as error:
        raise BuildError(f"NVRTC was not found ({error}); the `cuda` extra installs it") from None
    return major, minor


def architecture(device: int) -> str:
    """The GPU's, if NVRTC can compile for it and the driver can load the result."""
    driver, nvrtc = bindings()
    attributes, (major, minor) = driver.CUdevice_attribute, _nvrtc_version()
    tens, units = (
        cu("cuDeviceGetAttribute", attribute, device)
        for attribute in (
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR,
            attributes.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR,
        )
    )
    number, (_, supported) = 10 * tens + units, nvrtc.nvrtcGetSupportedArchs()
    if number not in supported:
        advice = "an older" if number < min(supported) else "a newer"
        raise DeviceError(
            f"GPU {device} is sm_{number}, which NVRTC {major}.{minor} does not support; install "
            f"{advice} cuda-bindings[all]. {USE_THE_EMULATOR}"
        )
    if (driver_major := cu("cuDriverGetVersion") // 1000) < major:
        raise DeviceError(
            f"NVIDIA's driver is for CUDA {driver_major}, and cannot load what NVRTC {major}."
            f"{minor} compiles; install cuda-bindings[all]=={driver_major}.*. {USE_THE_EMULATOR}"
        )
    return f"sm_{number}"


def cubin(label: str, source: str, target: str) -> bytes:
    """Compiles with NVRTC, unless the result is in the cache."""
    nvrtc, version = bindings()[1], _nvrtc_version()

    def fetched(what: str, program: Any) -> bytes:
        found = bytearray(getattr(nvrtc, f"nvrtcGet{what}Size")(program)[1])
        getattr(nvrtc, f"nvrtcGet{what}")(program, found)
        return bytes(found)

    def build(folder: Path) -> Path:
        _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernels.cu", 0, [], [])
        try:
            if nvrtc.nvrtcCompileProgram(program, 1, [f"--gpu-architecture={target}".encode()])[0]:
                raise BuildError(f"NVRTC failed:\n{fetched('ProgramLog', program).decode()[:4000]}")
            (folder / "kernels.cubin").write_bytes(fetched("CUBIN", program))
        finally:
            nvrtc.nvrtcDestroyProgram(program)
        return folder / "kernels.cubin"

    return cached(f"{label}-{target}", (source, version), ".cubin", build).read_bytes()
