"""The native caller (templates/calling), which takes an op's ordinary calls from start to end."""

import ctypes
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from axisfold.calling.arrays import addressable, as_array, converted
from axisfold.calling.libraries import library_of
from axisfold.calling.outputs import allocate
from axisfold.calling.tensors import mark_written, sort_of
from axisfold.calling.threads import thread_limit
from axisfold.errors import DeviceError
from axisfold.language.dtypes import BF16, DTYPES, DType, find_dtype
from axisfold.language.forms import FORM_COUNT, forms_of, labels_of, weights_of
from axisfold.language.primitives import Array
from axisfold.language.program import Program, ScalarSpec

WORTH_THREADS = 1 << 13  # elements; below this no op is worth even asking for the processors
CPU, CUDA = 1, 2  # DLPack's device types


@dataclass
class Compiled:
    form: int  # the address of a program's af_form
    common: Callable[[str], int]  # finds a function that all forms share, and may have to build it

    def load(self, device: int) -> None:
        """Gets ready to run on this GPU."""

    def failure(self) -> Exception:
        """Why the native caller has declined a checked call."""
        return DeviceError("the kernel could not be run")


def _adapt(value: Any, dtype: np.dtype[Any] | None) -> Array:
    array = as_array(value, "")
    wanted = None if dtype is None else find_dtype(dtype)
    return addressable(converted(array, wanted, "") if wanted else array)


# What the caller knows by name. A dtype is filled in when an op is first compiled.
SHARED: dict[str, Any] = {
    **{
        f"{name}_name": name
        for name in ("dtype", "requires_grad", "is_neg", "export", "allocate", "stream", "aligned")
    },
    **{f"{name}_name": name for name in ("untyped_storage", "nbytes", "storage_offset")},
    "exchange_name": "__dlpack_c_exchange_api__",
    "dtypes": [None] * len(DTYPES),
    "types": {},
    **{name: getattr(np, name) for name in ("ndarray", "memmap", "integer", "floating", "empty")},
    "adapt": _adapt,
    "allocate": allocate,
    "sort_of": sort_of,
    "mark_written": mark_written,
    "empty_tuple": (),
}


class Quick:
    """One op's compiled forms. `call` returns None for what needs the checked path."""

    def __init__(
        self, programs: Mapping[DType, Program], device_type: int, broadcasts_first: bool
    ) -> None:
        self._programs, self._device_type = programs, device_type
        self._broadcasts_first = broadcasts_first
        # For each dtype: a bit for each input that may come as f32, those that may come as i64,
        # and each form's address, or 0 until it is compiled.
        self._forms = [[0] * (2 + FORM_COUNT) for _ in DTYPES]
        self.call: Callable[..., Any] = lambda *_: None

    def add(self, program: Program, compiled: Compiled) -> None:
        declared = self._programs[program.dtype]
        number = next(at for at, form in forms_of(declared).items() if form is program)
        row = self._forms[[*DTYPES.values()].index(program.dtype)]
        for at, specs in enumerate([weights_of(declared), labels_of(declared)]):
            row[at] = sum(1 << declared.inputs.index(spec) for spec in specs)
        row[2 + number] = compiled.form
        names = tuple(spec.name for spec in program.arguments)
        defaults = tuple(
            s.default if isinstance(s, ScalarSpec) else None for s in program.arguments
        )
        by_position = declared.most_by_position
        library = None if self._device_type == CPU else library_of
        op = (
            *(self._forms, names, defaults, by_position),
            *(self._device_type, library, thread_limit(), self._broadcasts_first),
        )
        for at, dtype in enumerate(DTYPES.values()):
            if dtype is not BF16 or "ml_dtypes" in sys.modules:  # importing it can take a second
                SHARED["dtypes"][at], SHARED["types"][dtype.numpy] = dtype.numpy, at

        def start(*arguments: Any) -> Any:
            make = ctypes.PYFUNCTYPE(*[ctypes.py_object] * 3)(compiled.common("caller"))
            self.call = make(op, tuple(SHARED.values()))
            return self.call(*arguments)

        self.common = compiled.common
        self.call = start  # an op that is called only once has no use for a caller
