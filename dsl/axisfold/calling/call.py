"""One checked call, as every backend receives it."""

import math
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager, nullcontext
from dataclasses import dataclass, replace

import numpy as np

from axisfold.calling.geometry import Geometry
from axisfold.calling.packed import Packing
from axisfold.errors import ArgumentError
from axisfold.interpreter import unmet_requirement
from axisfold.language.limits import MAX_DIMENSIONS
from axisfold.language.primitives import Array
from axisfold.language.program import Program

UNSUPPORTED = 2  # an af_status


def _with_dense_blocks(array: Array) -> Array:
    """What is broadcast along outside or the axis stays so."""
    if array.shape[2] == 1 or array.strides[2] == array.itemsize:
        return array
    own = array[tuple(slice(None if stride else 1) for stride in array.strides[:2])].copy()
    return own if own.shape == array.shape else np.broadcast_to(own, array.shape)


@dataclass
class Call:
    """Inputs are broadcast views. In a packed call they are dense, and full ones are flat.

    An output either is exactly an input or overlaps none.
    """

    program: Program
    geometry: Geometry
    inputs: list[Array]
    outputs: list[Array]
    scalars: dict[str, float]
    packing: Packing | None = None
    threads: int | None = None

    def with_inputs_apart(self) -> "Call":
        """The same call, on copies of the inputs that share memory with an output."""
        inputs = [
            array.copy() if any(np.may_share_memory(array, out) for out in self.outputs) else array
            for array in self.inputs
        ]
        return replace(self, inputs=inputs)

    def in_few_loops(self) -> AbstractContextManager["Call"]:
        """A call that every entry point takes."""
        return (
            nullcontext(self)
            if len(self.geometry.shape) <= MAX_DIMENSIONS // 2
            else self.in_three_loops()
        )

    @contextmanager
    def in_three_loops(self, dense: bool = False) -> Iterator["Call"]:
        """The same call on (outside, axis, inside), through copies where views will not do."""
        geometry = self.geometry
        if self.packing:
            batch, channels, *plane = geometry.shape
            at = geometry.axes[0] - 2
            pieces = (plane[:at], plane[at : at + 1], plane[at + 1 :]) if at >= 0 else (plane,)
            shape = (batch, channels, *map(math.prod, pieces))
            yield replace(self, geometry=Geometry(shape, (3,) if at >= 0 else geometry.axes))
            return
        folded = [geometry.folded(array) for array in self.inputs + self.outputs]
        if dense:
            folded = [_with_dense_blocks(array) for array in folded]
        inputs, outputs = folded[: len(self.inputs)], folded[len(self.inputs) :]
        yield replace(
            self, geometry=Geometry(geometry.three_loops(), (1,)), inputs=inputs, outputs=outputs
        )
        for target, result in zip(self.outputs, outputs, strict=True):
            if not np.may_share_memory(target, result):
                geometry.unfold_into(target, result)

    def check_requirements(self) -> None:
        self.geometry.check_inside(self.program)
        if unmet := unmet_requirement(self.program, self.geometry.three_loops(), self.scalars):
            verdict = "does not support this call" if unmet.unsupported else "refuses this call"
            facts = [f"the axis has length {self.geometry.three_loops()[1]}"]
            facts += [f"{name} = {value}" for name, value in self.scalars.items()]
            raise ArgumentError(
                f"{self.program.name} {verdict}: {unmet.message} ({', '.join(facts)})"
            )

    def check_status(self, status: int) -> None:
        """Explains why an entry point refused."""
        if status:
            self.check_requirements()
            verdict = "unsupported" if status == UNSUPPORTED else "invalid"
            raise ArgumentError(f"{self.program.name}: the kernel found this call {verdict}")
