"""Every elementwise operation that a graph can hold, and all that is known about each."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

Array: TypeAlias = NDArray[Any]


class Primitive(NamedTuple):
    meaning: Callable[..., Array] | None = None  # None if only lowering writes it
    cost: int = 1  # in simple vector instructions
    rounds: bool = False  # on floats: to the nearest, as IEEE 754 says
    ulps: int = 0  # on floats: an approximation, this close on every backend
    wraps: bool = False  # on integers
    compares: bool = False
    monotonic: bool = True  # in each operand, on either side of zero
    oscillates: bool = False  # between -1 and 1, with a second derivative no larger


def _shift_left(value: Array, count: Array) -> Array:
    in_range = (count >= 0) & (count < 8 * value.itemsize)
    return np.where(in_range, value << np.where(in_range, count, 0), 0)


def _shift_right(value: Array, count: Array) -> Array:
    top = 8 * value.itemsize - 1
    in_range = (count >= 0) & (count <= top)
    return np.where(in_range, value >> np.where(in_range, count, 0), np.minimum(value >> top, 0))


def _popcount(value: Array) -> Array:
    counts: Array = np.unpackbits(np.asarray(value)[..., None].view(np.uint8), axis=-1).sum(-1)
    return counts


def _round_to_half(value: Array, digits: int, least_exponent: int) -> Array:
    """Rounds once, where NumPy's conversions may go through another float on the way."""
    if value.dtype == np.int64:  # one bit stands for all that a float64 would round away
        is_long = (np.abs(value >> 52) > 1) & (value & 0xFFF != 0)
        value = np.where(is_long, value & ~0xFFF | 0x800, value)
    wide = value.astype(np.float64)
    step = np.ldexp(1.0, np.maximum(np.frexp(wide)[1], least_exponent) - digits)
    rounded = np.rint(wide / step) * step
    return np.where(np.abs(rounded) >= 2.0 ** (3 - least_exponent), rounded * np.inf, rounded)


# Each definition in elementary/ adds its own row.
# NumPy's integer `//` and `%` already floor, wrap, and give 0 for a zero divisor.
PRIMITIVES = {
    "add": Primitive(np.add, rounds=True, wraps=True),
    "sub": Primitive(np.subtract, rounds=True, wraps=True),
    "mul": Primitive(np.multiply, rounds=True, wraps=True),
    # A gradient's product, in which a zero wins.
    "times": Primitive(lambda a, b: np.where((a == 0) | (b == 0), 0, a * b), cost=3, rounds=True),
    "over": Primitive(  # and its quotient
        lambda a, b: np.where((a == 0) | np.isinf(b), 0, a / b), cost=9, rounds=True
    ),
    "div": Primitive(np.divide, cost=6, rounds=True),
    "sqrt": Primitive(np.sqrt, cost=6, rounds=True),
    "floordiv": Primitive(np.floor_divide, cost=16, wraps=True, monotonic=False),
    "mod": Primitive(np.mod, monotonic=False),
    "fmod": Primitive(np.fmod, cost=200, monotonic=False),
    "neg": Primitive(np.negative, wraps=True),
    "abs": Primitive(np.abs, wraps=True),
    "and": Primitive(np.bitwise_and, monotonic=False),
    "or": Primitive(np.bitwise_or, monotonic=False),
    "xor": Primitive(np.bitwise_xor, monotonic=False),
    "not": Primitive(np.invert, wraps=True, monotonic=False),
    "shl": Primitive(_shift_left, wraps=True, monotonic=False),
    "shr": Primitive(_shift_right, monotonic=False),
    "popcount": Primitive(_popcount, cost=8, monotonic=False),
    # Between a float and the signed integer of its size. Their meaning depends on the dtype.
    "bits": Primitive(monotonic=False),
    "from_bits": Primitive(monotonic=False),
    "lt": Primitive(np.less, compares=True),
    "le": Primitive(np.less_equal, compares=True),
    "eq": Primitive(np.equal, compares=True),
    "ne": Primitive(np.not_equal, compares=True),
    "where": Primitive(np.where),
    "maximum": Primitive(np.maximum),
    "minimum": Primitive(np.minimum),
    "floor": Primitive(np.floor),
    "round": Primitive(np.rint),
    "round_f16": Primitive(partial(_round_to_half, digits=11, least_exponent=-13), cost=2),
    "round_bf16": Primitive(partial(_round_to_half, digits=8, least_exponent=-125), cost=6),
    "lookup": Primitive(np.take, cost=16, monotonic=False),
    "take": Primitive(cost=3),
    "stop_gradient": Primitive(np.positive, cost=0),
    # Cheaper or plainer forms, which lowering writes.
    "fma": Primitive(rounds=True),
    "max_fast": Primitive(),  # a > b ? a : b, which passes on a NaN only from b
    "min_fast": Primitive(),
    "without_nan": Primitive(),  # a and b == b, which a CPU tests for two vectors at once
    "floordiv_by": Primitive(cost=12),  # given the divisor's reciprocal too
    "to_f16": Primitive(),  # the bits of the nearest f16, as a u32
    "from_f16": Primitive(),
    "round_to_odd": Primitive(cost=4),  # to 13 bits, so that f32 is no second rounding to a half
}


def primitive(op: str) -> Primitive:
    """Leaves, casts and folds have no row, and none of the properties."""
    return PRIMITIVES.get(op, _STRUCTURAL)


def apply(op: str, *operands: Array) -> Array:
    meaning = PRIMITIVES[op].meaning
    assert meaning, f"{op} is a lowered form"
    return meaning(*operands)


_STRUCTURAL = Primitive()
