"""Repeats a C call on new arrays of the same form, skipping the checks that the form has passed.

A checked call leaves a recipe, which templates/python/repeat.c.j2 compares later calls with.
"""

import os
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from numpy.lib.array_utils import byte_bounds

from axisfold.language.dtypes import F32
from axisfold.language.primitives import Array
from axisfold.language.program import ScalarSpec, TensorSpec
from axisfold.runtime.call import Call
from axisfold.runtime.jit import Kernel
from axisfold.runtime.layout import describe
from axisfold.runtime.native import ffi
from axisfold.runtime.outputs import Output, allocator, is_exactly
from axisfold.runtime.pools import SMALL, pool_for

DONE, NO_MATCH = -1, -2
_SAME, _TUPLE, _FLOAT32, _FLOAT64, _ARRAY = range(5)
_ALIGNED, _WRITEABLE = 0x100, 0x400  # NumPy's flags
_CPU_SET_BYTES = 128
_MAX_RECIPES = 128


class Given(NamedTuple):
    """A call as it was made."""

    out: Any
    axis: Any
    keepdims: bool
    backend: Any
    threads: int | None
    args: tuple[Any, ...]
    named: Mapping[str, Any]


class _Unrepeatable(Exception):
    """An argument could change while staying the same object."""


class Recipe:
    def __init__(self, given: Given, call: Call, kernel: Kernel, outputs: list[Array]) -> None:
        program = call.program
        self.allocators = [allocator(each.shape, each.dtype, each.strides) for each in outputs]
        self.returns_tuple = program.returns_tuple
        self._program = program
        self._kept_alive: list[object] = []
        self._patterns: list[int] = []
        self._describe(given, outputs)

        layout = describe(call)
        if layout is None:
            raise _Unrepeatable
        extents = []
        for array in call.inputs + call.outputs:
            in_place = sum(
                1 << at for at, each in enumerate(call.inputs) if is_exactly(each, array)
            )
            extents += [*(bound - array.ctypes.data for bound in byte_bounds(array)), in_place]
        threads = given.threads if call.inputs[0].size >= SMALL else 1
        fields = [
            int(ffi.cast("uintptr_t", kernel.call)),
            *(self._address(layout), self._address(self._patterns), self._address(extents)),
            *(object.__basicsize__, tuple.__basicsize__),
            *(len(program.inputs), len(program.tensors), given.out is None),
            *(self._address(call.scalar_bytes), len(call.scalar_bytes)),
            int(ffi.cast("uintptr_t", pool_for(kernel, threads))),
            *(self._affinity() if threads != 1 else 0, 0),
        ]
        self.address = self._address(fields)

    def _address(self, words: Array | list[int] | bytes) -> int:
        array = np.frombuffer(words, np.uint8) if type(words) is bytes else np.array(words, np.intp)
        self._kept_alive.append(array)
        return array.ctypes.data

    def _affinity(self) -> int:
        allowed = os.sched_getaffinity(0) if hasattr(os, "sched_getaffinity") else set()
        mask = sum(1 << cpu for cpu in allowed if cpu < 8 * _CPU_SET_BYTES)
        return self._address(mask.to_bytes(_CPU_SET_BYTES, "little"))

    def _describe(self, given: Given, outputs: list[Array]) -> None:
        """The patterns follow the tuple that Op.__call__ builds, and then the new outputs."""
        specs = {spec.name: spec for spec in self._program.arguments}
        self._add(_TUPLE, tuple, 7 if given.named else 6)
        if given.out is None:
            self._constant(None)
        else:
            self._outputs(outputs)
        for option in (given.axis, given.keepdims, given.backend, given.threads):
            self._constant(option)
        self._add(_TUPLE, tuple, len(given.args))
        for spec, value in zip(specs.values(), given.args, strict=False):
            self._argument(spec, value)
        if given.named:
            self._add(_TUPLE, tuple, len(given.named))
            for name, value in given.named.items():
                self._add(_TUPLE, tuple, 2)
                self._constant(name)
                self._argument(specs[name], value)
        if given.out is None:
            self._outputs(outputs)

    def _add(
        self, kind: int, held: object, slot: int = 0, array: Sequence[int] = (0, 0, 0)
    ) -> None:
        self._kept_alive.append(held)
        self._patterns += [kind, id(held), slot, *array]

    def _constant(self, value: object) -> None:
        if type(value) is tuple:
            self._add(_TUPLE, tuple, len(value))
            for item in value:
                self._constant(item)
        elif value is None or isinstance(value, int | float | str | np.number | np.bool_):
            self._add(_SAME, value)
        else:
            raise _Unrepeatable

    def _argument(self, spec: TensorSpec | ScalarSpec, value: Any) -> None:
        if isinstance(spec, TensorSpec):
            self._array(value, self._program.inputs.index(spec), _ALIGNED)
        elif type(value) is float:
            kind = _FLOAT32 if spec.dtype is F32 else _FLOAT64
            self._add(kind, float, self._program.scalars.index(spec))
        else:
            self._constant(value)

    def _outputs(self, outputs: list[Array]) -> None:
        if self._program.returns_tuple:
            self._add(_TUPLE, tuple, len(outputs))
        for slot, array in enumerate(outputs, len(self._program.inputs)):
            self._array(array, slot, _ALIGNED | _WRITEABLE)

    def _array(self, array: Array, slot: int, flags: int) -> None:
        form = (id(array.dtype.type), flags, array.ndim, *array.shape, *array.strides)
        self._add(_ARRAY, np.ndarray, slot, form)


class Shortcuts:
    """An op's recipes, the newest first. It never changes, so that threads can share it."""

    def __init__(self, recipes: Sequence[Recipe] = (), repeat: Any = None) -> None:
        self.recipes = recipes
        self.repeat: Callable[[Any, int, int], int] = repeat or (lambda *_: NO_MATCH)
        self.table = ffi.new("uintptr_t[]", [*(recipe.address for recipe in recipes), 0])

    def run_allocating(self, at: int, given: tuple[Any, ...]) -> Any:
        """Goes on from where `repeat` found that recipe `at` needs new outputs. None if refused."""
        recipe = self.recipes[at]
        if recipe.returns_tuple:
            fresh: Any = tuple([new() for new in recipe.allocators])
        else:
            fresh = recipe.allocators[0]()
        return fresh if self.repeat(self.table, id(given), id(fresh)) == DONE else None

    def learning(
        self, given: Given, call: Call, kernel: Kernel, outputs: list[Output]
    ) -> "Shortcuts":
        """With a recipe for this call, unless it needed a conversion or a copy."""
        program = call.program
        values = dict(zip([spec.name for spec in program.arguments], given.args, strict=False))
        originals = [{**values, **given.named}[spec.name] for spec in program.inputs]
        as_given = all(
            type(original) is np.ndarray and original.ctypes.data == used.ctypes.data
            for original, used in zip(originals, call.inputs, strict=True)
        )
        written = [each.written for each in outputs]
        direct = all(each.result is each.written for each in outputs)
        plain_out = given.out is None or type(given.out) is (
            tuple if program.returns_tuple else np.ndarray
        )
        if not (as_given and direct and plain_out and sys.implementation.name == "cpython"):
            return self
        try:
            recipe = Recipe(given, call, kernel, written)
        except _Unrepeatable:
            return self
        return Shortcuts([recipe, *self.recipes][:_MAX_RECIPES], kernel.repeat)
