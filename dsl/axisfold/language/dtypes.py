"""The element types."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any, Literal

import numpy as np


@dataclass(frozen=True, eq=False)
class DType:
    """An element type. It compares equal to its name and to its NumPy dtype."""

    name: str
    kind: Literal["float", "int", "bool"]
    size: int
    numpy_name: str
    weak: bool = False

    @cached_property
    def numpy(self) -> np.dtype[Any]:
        if self is not BF16:
            return np.dtype(self.numpy_name)
        import ml_dtypes  # only now, as importing it can take a second

        brain: np.dtype[Any] = np.dtype(ml_dtypes.bfloat16)
        return brain

    @property
    def is_float(self) -> bool:
        return self.kind == "float"

    @property
    def is_half(self) -> bool:
        return self.is_float and self.size == 2

    @property
    def is_integer(self) -> bool:
        return self.kind == "int"

    @property
    def dlpack_code(self) -> int:
        return {"i": 0, "u": 1, "f": 2}.get(self.name[0], 4 if self.is_float else 6)

    @property
    def lowest(self) -> float:
        return self._limits()[0]

    @property
    def highest(self) -> float:
        return self._limits()[1]

    def _limits(self) -> tuple[float, float]:
        if self.is_integer:
            return np.iinfo(self.numpy).min, np.iinfo(self.numpy).max
        return (-np.inf, np.inf) if self.is_float else (False, True)

    def __eq__(self, other: object) -> bool:
        return self is find_dtype(other)

    def __hash__(self) -> int:
        return hash(self.name)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> str:
        return self.name.upper().replace(" ", "_")


F32 = DType("f32", "float", 4, "float32")
F16 = DType("f16", "float", 2, "float16")
BF16 = DType("bf16", "float", 2, "bfloat16")
F64 = DType("f64", "float", 8, "float64")
I32 = DType("i32", "int", 4, "int32")
I64 = DType("i64", "int", 8, "int64")
U32 = DType("u32", "int", 4, "uint32")
I16 = DType("i16", "int", 2, "int16")
U16 = DType("u16", "int", 2, "uint16")
U8 = DType("u8", "int", 1, "uint8")
I8 = DType("i8", "int", 1, "int8")
BOOL = DType("bool", "bool", 1, "bool")

# Literals, scalars and af.count() have these until they meet a tensor value.
WEAK_FLOAT = DType("weak float", "float", 8, "float64", weak=True)
WEAK_INT = DType("weak int", "int", 8, "int64", weak=True)

DTYPES = {each.name: each for each in (F32, F16, BF16, F64, I32, I64, U32, I16, U16, U8, I8, BOOL)}
_BY_NUMPY_NAME = {dtype.numpy_name: dtype for dtype in DTYPES.values()}
_HELD_IN = {F16: F32, BF16: F32, WEAK_FLOAT: F64, WEAK_INT: I64}
_HELD_IN |= dict.fromkeys((I16, U16, U8, I8), I32)
_DIGITS = {BF16: 8, F16: 11, F32: 24, F64: 53}


def find_dtype(spelling: object) -> DType | None:
    """The dtype that a short name or a NumPy dtype stands for."""
    if isinstance(spelling, DType):
        return spelling
    if isinstance(spelling, str):
        return DTYPES.get(spelling)
    if isinstance(spelling, np.dtype | type):
        return _BY_NUMPY_NAME.get(np.dtype(spelling).name)
    return None


def register_type(dtype: DType) -> DType:
    """The type that holds a value between its load and its store."""
    return _HELD_IN.get(dtype, dtype)


def holding(*dtypes: DType) -> DType | None:
    """A dtype that has every value of these: one of them, if any will do."""
    choices = (*dtypes, I32, I64, F32, F64)
    return next((wide for wide in choices if all(_holds(wide, each) for each in dtypes)), None)


def _holds(wide: DType, other: DType) -> bool:
    if other.is_float:
        return wide is other or (wide.is_float and wide.size > other.size)
    if wide.is_float:
        return bool(other.highest <= 2 ** _DIGITS[wide])
    return wide.lowest <= other.lowest and other.highest <= wide.highest
