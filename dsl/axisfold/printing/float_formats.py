"""The constants of the vector math functions."""

import json
import math
from importlib.resources import files
from typing import Any, NamedTuple

import numpy as np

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
    def underflow(self) -> float:
        """Just below the logarithm of the smallest normal number."""
        return float(np.nextafter(self.dtype.numpy.type((1 - self.bias) * math.log(2)), -np.inf))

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
