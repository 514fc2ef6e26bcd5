"""One checked call, as every backend receives it."""

import struct
from dataclasses import dataclass

from axisfold.errors import ArgumentError
from axisfold.interpreter import unmet_requirement
from axisfold.language.primitives import Array
from axisfold.language.program import Program
from axisfold.runtime.geometry import Geometry

_SCALAR_FORMATS = {"f32": "f4x", "f64": "d", "i64": "q"}


def scalar_struct(program: Program) -> struct.Struct:
    """How scalars travel to C: eight bytes each."""
    return struct.Struct("=" + "".join(_SCALAR_FORMATS[s.dtype.name] for s in program.scalars))


@dataclass
class Call:
    """Tensors have the first one's rank. In a packed call they are dense, and full ones are flat.

    An output either is exactly an input or overlaps none.
    """

    program: Program
    geometry: Geometry
    inputs: list[Array]
    outputs: list[Array]
    scalars: dict[str, float]
    packed_order: str | None = None

    @property
    def scalar_bytes(self) -> bytes:
        return scalar_struct(self.program).pack(*self.scalars.values())

    def check_requirements(self) -> None:
        count = self.geometry.three_loops()[1]
        if unmet := unmet_requirement(self.program, count, self.scalars):
            verdict = "does not support this call" if unmet.unsupported else "refuses this call"
            raise ArgumentError(f"{self.program.name} {verdict}: {unmet.message}")

    def check_status(self, status: int) -> None:
        """Explains why an entry point refused."""
        if status:
            self.check_requirements()
            verdict = "invalid" if status == 1 else "unsupported"
            raise ArgumentError(f"{self.program.name}: the kernel found this call {verdict}")
