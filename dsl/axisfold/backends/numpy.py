"""The NumPy backend: a call, handed to the interpreter."""

from collections.abc import Sequence
from dataclasses import replace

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


class Unrounded(NumPy):
    """For one gradient's kernels. Each gets the results of those before it as they were computed.

    A value that was rounded on its way would no longer equal the same value computed again.
    """

    def __init__(self) -> None:
        self._results: dict[str, Array] = {}

    def runner(self, program: Program) -> Run:
        return self._run

    def _run(self, call: Call) -> None:
        given = zip(call.program.inputs, call.inputs, strict=True)
        inputs = [np.broadcast_to(self._results.get(s.name, own), own.shape) for s, own in given]
        values = _evaluated(replace(call, inputs=inputs))
        _store(call, values)
        outputs = zip(call.program.outputs, call.outputs, values, strict=True)
        for name, (spec, target, value) in zip(call.program.result_names, outputs, strict=False):
            loops = call.geometry.of_output(spec, call.scalars).three_loops()
            self._results[name] = np.empty(target.shape, value.dtype)
            call.geometry.unfold_into(self._results[name], np.broadcast_to(value, loops))


def _run(call: Call) -> None:
    _store(call, _evaluated(call))


def _evaluated(call: Call) -> list[Array]:
    call.check_requirements()
    geometry, program, packing = call.geometry, call.program, call.packing
    arguments: dict[str, object] = dict(call.scalars)
    for spec, array in zip(program.inputs, call.inputs, strict=True):
        plain = (
            Packed(array, geometry.shape, *packing).unpack() if packing and spec.is_full else array
        )
        arguments[spec.name] = geometry.folded(plain)
    return Interpreter(geometry.three_loops(), arguments).evaluate(program.results)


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
