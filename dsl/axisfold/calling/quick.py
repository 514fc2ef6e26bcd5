"""The native caller (templates/calling), which takes an op's ordinary calls from start to end."""

import ctypes
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from axisfold.calling.arguments import mistaken_for_axis
from axisfold.calling.arrays import addressable, as_array, converted
from axisfold.calling.outputs import allocate
from axisfold.language.composition import forms_of
from axisfold.language.dtypes import BF16, DTYPES, DType, find_dtype
from axisfold.language.primitives import Array
from axisfold.language.program import Program

WORTH_THREADS = 1 << 13  # elements; below this no op is worth even asking for the processors
_WIDTHS = 3  # as declared, with f32 weights, and with full f32 tensors too


@dataclass
class Compiled:
    form: int  # the address of a program's af_form
    common: Callable[[str], int]  # finds a function that all forms share, and may have to build it


def _adapt(value: Any, dtype: np.dtype[Any] | None) -> Array:
    array = as_array(value, "")
    wanted = None if dtype is None else find_dtype(dtype)
    return addressable(converted(array, wanted, "") if wanted else array)


@cache
def shared_objects() -> dict[str, Any]:
    """What the caller knows by name."""
    names = {f"{name}_name": name for name in ("dtype", "requires_grad", "is_neg")}
    return names | {
        "exchange_name": "__dlpack_c_exchange_api__",
        "dtypes": [None] * len(DTYPES),
        "types": {},
        **{name: getattr(np, name) for name in ("ndarray", "integer", "floating", "empty")},
        "adapt": _adapt,
        "allocate": allocate,
    }


class Quick:
    """One op's compiled forms. `call` returns None for what needs the checked path."""

    def __init__(self, programs: Mapping[DType, Program]) -> None:
        self._programs = programs
        self._forms = [0] * (_WIDTHS * len(DTYPES))
        self.call: Callable[..., Any] = lambda *_: None

    def add(self, program: Program, compiled: Compiled) -> None:
        declared = self._programs[program.dtype]
        width = next(at for at, form in forms_of(declared).items() if form is program)
        self._forms[width * len(DTYPES) + [*DTYPES.values()].index(program.dtype)] = compiled.form
        names = tuple(spec.name for spec in program.arguments)
        defaults = tuple(getattr(spec, "default", None) for spec in program.arguments)
        op = (self._forms, names, defaults, 1 if mistaken_for_axis(declared) else len(names))
        shared = shared_objects()
        for at, dtype in enumerate(DTYPES.values()):
            if dtype is not BF16 or "ml_dtypes" in sys.modules:  # importing it can take a second
                shared["dtypes"][at], shared["types"][dtype.numpy] = dtype.numpy, at

        def start(*arguments: Any) -> Any:
            make = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 3)(compiled.common("caller"))
            self.call = make(op, tuple(shared.values()))
            return self.call(*arguments)

        self.call = start  # an op that is called only once has no use for a caller
