"""The constants of the vector math functions."""

import json
import math
from importlib.resources import files
from typing import Any, NamedTuple

from axisfold.language.dtypes import F32, F64, DType
from axisfold.printing.dialect import VECTOR_C


class FloatFormat(NamedTuple):
    dtype: DType
    integer: str
    from_exponent: str
    mantissa: int
    bias: int
    fits: dict[str, Any]

    def number(self, value: float) -> str:
        return VECTOR_C.number(value, self.dtype)

    @property
    def lift(self) -> int:
        """The power of two that makes every subnormal number normal, and half the least one too."""
        return self.mantissa + 1

    @property
    def underflow(self) -> float:
        """The logarithm of a quarter of the least subnormal number."""
        return -(self.bias + self.lift) * math.log(2)

    @property
    def overflow(self) -> float:
        """Above the logarithm of the largest number, but by less than a factor of sqrt(2)."""
        return round((self.bias + 1.25) * math.log(2), 2)


def float_formats() -> list[FloatFormat]:
    fits = json.loads((files("axisfold.printing") / "polynomials.json").read_bytes())
    return [
        FloatFormat(F32, "i32", "f32_from_i32", 23, 127, fits["f32"]),
        FloatFormat(F64, "i64", "f64_from_small", 52, 1023, fits["f64"]),
    ]
