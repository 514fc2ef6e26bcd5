"""Means and products whose result fits though a partial one does not.

Such a line is folded again, scaled by powers of two, which round nothing.
"""

import math
from collections.abc import Callable

import numpy as np

from axisfold.language.dtypes import F64, register_type
from axisfold.language.functions import clip, isinf, where
from axisfold.language.graph import redone
from axisfold.language.kinds import ReduceKind
from axisfold.language.tensor import Axis, Tensor

Scaled = tuple[Tensor, Tensor]  # m and e, which stand for m * step**e
_LONGEST_LINE = 2.0**64
_MOST_STEPS = 3  # from 1 to beyond either end of the range


def _redone(fits: Tensor, usual: Tensor, careful: Tensor) -> Tensor:
    return Tensor(redone(fits.node, usual.node, careful.node))


def float_mean(value: Tensor, total_of: Callable[[Tensor], Tensor], count: Tensor) -> Tensor:
    total = total_of(value)
    fits = abs(total) < math.inf
    mean = _redone(fits, total, total_of(value * (1 / _LONGEST_LINE))) / count
    # Rounding may carry the mean of the largest numbers just past them.
    largest = float(np.finfo(register_type(value.dtype).numpy).max) / _LONGEST_LINE
    return _redone(
        fits, mean, where(isinf(mean), mean, clip(mean, -largest, largest)) * _LONGEST_LINE
    )


def float_product(value: Tensor, product: Tensor, over: type = Axis) -> Tensor:
    whole = _scaled_product(*_near_one(*_near_one(value, 0)), over=over)
    return _redone(_is_normal(product), product, _unscaled(*whole))


def product_of_others(value: Tensor, product: Tensor, over: type) -> Tensor:
    """For each factor. None may be 0 or infinite."""
    own = _near_one(*_near_one(value, 0))
    mantissa, exponent = _scaled_product(*own, over=over)
    careful = _unscaled(*_near_one(mantissa / own[0], exponent - own[1]))
    return _redone(_is_normal(product), product / value, careful)


def _is_normal(value: Tensor) -> Tensor:
    tiny = float(np.finfo(register_type(value.dtype).numpy).tiny)
    return (abs(value) >= tiny) & (abs(value) < math.inf)


def _unscaled(mantissa: Tensor, exponent: Tensor) -> Tensor:
    step = _step(mantissa)
    for taken in range(_MOST_STEPS):
        mantissa = mantissa * where(exponent > taken, step, where(exponent < -taken, 1 / step, 1))
    return mantissa


def _step(value: Tensor) -> float:
    return 2.0**512 if value.dtype is F64 else 2.0**64


def _near_one(mantissa: Tensor, exponent: Tensor | int) -> Scaled:
    step = _step(mantissa)
    is_large, is_small = abs(mantissa) > step**0.5, abs(mantissa) < step**-0.5
    return (
        mantissa * where(is_large, 1 / step, where(is_small, step, 1)),
        exponent + where(is_large, 1.0, where(is_small, -1.0, 0.0)),
    )


def _rescaled_product(a: Scaled, b: Scaled) -> Scaled:
    return _near_one(a[0] * b[0], a[1] + b[1])


_scaled_product = ReduceKind(_rescaled_product, identity=(1, 0), proven=True)
