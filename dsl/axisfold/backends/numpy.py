"""The NumPy backend: a call, handed to the interpreter."""

from collections.abc import Sequence

import numpy as np

from axisfold.backends import Backend, Run
from axisfold.calling.call import Call
from axisfold.calling.packed import Packed, pack
from axisfold.interpreter import Interpreter
from axisfold.language.primitives import Array
from axisfold.language.program import Program


class NumPy(Backend):
    def runner(self, program: Program) -> Run:
        return _run

    def subjects(self, name: str) -> dict[str, Backend]:
        return {}  # it is what the others are held to


def _run(call: Call) -> None:
    call.check_requirements()
    geometry, program, packing = call.geometry, call.program, call.packing
    arguments: dict[str, object] = dict(call.scalars)
    for spec, array in zip(program.inputs, call.inputs, strict=True):
        plain = (
            Packed(array, geometry.shape, *packing).unpack() if packing and spec.is_full else array
        )
        arguments[spec.name] = geometry.folded(plain)
    values = Interpreter(geometry.three_loops(), arguments).evaluate(program.results)
    _store(call, values)


def _store(call: Call, values: Sequence[Array]) -> None:
    geometry, packing = call.geometry, call.packing
    with np.errstate(all="ignore"):
        # All are copied before any is stored: a value may be an input that an output replaces.
        results = [
            np.broadcast_to(value, geometry.of_output(spec, call.scalars).three_loops()).astype(
                spec.dtype.numpy
            )
            for spec, value in zip(call.program.outputs, values, strict=True)
        ]
    for spec, target, result in zip(call.program.outputs, call.outputs, results, strict=True):
        if packing is None:
            geometry.unfold_into(target, result)
        elif spec.is_full:
            target[...] = pack(result.reshape(geometry.shape), *packing).data
        else:
            target[...] = result.reshape(target.shape)
