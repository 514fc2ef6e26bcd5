"""Inputs of the kinds that have broken other kernels. Dimension 1 is the axis."""

from collections.abc import Callable
from functools import partial

import numpy as np
from numpy.random import Generator

from axisfold.language.dtypes import DType
from axisfold.language.primitives import Array

Shape = tuple[int, int, int]


def _normal(random: Generator, shape: Shape, dtype: DType) -> Array:
    return random.normal(0, 2 if dtype.is_float else 20, shape)


def _ramp(random: Generator, shape: Shape, dtype: DType) -> Array:
    """The extremes are at the ends, where a dropped head or tail would lose them."""
    rising = np.sort(_normal(random, shape, dtype), axis=1)
    rising[:, -1:] += 1 if dtype.is_float else 9
    return rising * (1 - 2 * (np.arange(shape[0] * shape[2]) % 2)).reshape(shape[0], 1, shape[2])


def _lone(random: Generator, shape: Shape, dtype: DType) -> Array:
    """Zeros with one other value, or the opposite: half of the time it is the last."""
    lines = (shape[0], 1, shape[2])
    position = np.where(
        random.random(lines) < 0.5, shape[1] - 1, random.integers(shape[1] + 1, size=lines)
    )
    marked = np.arange(shape[1]).reshape(1, -1, 1) == position
    return np.where(marked != (random.random(lines) < 0.5), random.choice([-5.0, 2.0], lines), 0)


def _special(random: Generator, shape: Shape, dtype: DType) -> Array:
    """A few special values in each line, and some lines of nothing else."""
    choices = [dtype.lowest, dtype.highest, 0, 1]
    if dtype.is_float:
        # Infinity's bits are the exponent field, which gives the extremes of any float format.
        infinity = int(np.array(np.inf, dtype.numpy).view(f"u{dtype.size}"))
        bits = np.array([infinity - 1, infinity & -infinity, 1], f"u{dtype.size}")
        largest, least_normal, least = bits.view(dtype.numpy).astype(float)
        choices += [np.nan, -0.0, largest, -largest, least_normal, least]
    lines = (shape[0], 1, shape[2])
    special = np.array(choices, dtype.numpy)[random.integers(len(choices), size=lines)]
    chance = random.choice([1.5 / max(shape[1], 1), 0.4, 1], lines, p=[0.6, 0.2, 0.2])
    return np.where(
        random.random(shape) < chance, special, _as(_normal(random, shape, dtype), dtype)
    )


def _wide(random: Generator, shape: Shape, dtype: DType) -> Array:
    if dtype.is_integer:
        return random.integers(
            int(dtype.lowest), int(dtype.highest), shape, dtype.numpy, endpoint=True
        )
    return random.normal(0, 1, shape) * 10.0 ** random.uniform(-4, 3, shape)


def _spike(random: Generator, shape: Shape, dtype: DType) -> Array:
    """A large value, then many that a running total would round away one by one."""
    small = 2.0 ** (-53 if dtype.size == 8 else -24) if dtype.is_float else 0
    return np.broadcast_to(np.where(np.arange(shape[1])[:, None] == 0, 1, small), shape)


def _underflowing(random: Generator, shape: Shape, dtype: DType) -> Array:
    """Zeros, among the arguments at which exp, exp2, erfc and a normal tail are subnormal."""
    if not dtype.is_float:
        return _normal(random, shape, dtype)
    width = np.finfo(np.float64 if dtype.size == 8 else np.float32)
    exponent = width.minexp - random.uniform(0, width.nmant, shape)
    root = np.sqrt(-exponent * np.log(2) - 3)
    choices = [0 * exponent, exponent * np.log(2), exponent, root, -root * np.sqrt(2)]
    return np.choose(random.integers(len(choices), size=shape), choices)


def _extreme(sign: int, random: Generator, shape: Shape, dtype: DType) -> Array:
    """Each line has a size of its own, from where squares leave the range to the range's end."""
    if not dtype.is_float:
        return _wide(random, shape, dtype)
    most = 15 if dtype == "f16" else 1023 if dtype.size == 8 else 127
    exponents = random.choice(np.array([0.47, 0.5, 0.6, 0.8, 0.98]) * most, (shape[0], 1, shape[2]))
    centers = random.choice([0, 0, 2], exponents.shape)
    return (centers + random.uniform(-1, 1, shape)) / 3 * np.exp2(sign * exponents)


def _growing(random: Generator, shape: Shape, dtype: DType) -> Array:
    """A zero and then twos, whose product overflows without it. Other lines are all zeros."""
    twos = random.choice([2.0, 2.0, 0.0], (shape[0], 1, shape[2]))
    return np.where(np.arange(shape[1])[:, None] == 0, 0, twos)


def _masked(random: Generator, shape: Shape, dtype: DType) -> Array:
    """Probabilities among zeros, or factors near 1 among ones."""
    weights = np.where(random.random(shape) < 0.5, random.random(shape), 0)
    return np.where(random.random((shape[0], 1, shape[2])) < 0.5, weights, 1 - weights / 64)


KINDS: dict[str, Callable[[Generator, Shape, DType], Array]] = {
    "normal": _normal,
    "ramp": _ramp,
    "special": _special,
    "negative": lambda *given: -1 - np.abs(_normal(*given)),
    "positive": lambda *given: 1 + np.abs(_normal(*given)),
    "lone": _lone,
    "ties": lambda random, shape, _: random.integers(-1, 3, shape).astype(float),
    "near-one": lambda random, shape, _: np.abs(1 + random.normal(0, 0.01, shape)) + 0.001,
    "offset": lambda random, shape, dtype: random.normal(1000 if dtype.size > 1 else 100, 1, shape),
    "wide": _wide,
    "constant": lambda _, shape, dtype: np.full(shape, 0.1 if dtype.is_float else 3.0),
    "spike": _spike,
    "underflowing": _underflowing,
    "huge": partial(_extreme, 1),
    "tiny": partial(_extreme, -1),
    "growing": _growing,
    "masked": _masked,
}


def _as(values: Array, dtype: DType) -> Array:
    if dtype.kind == "bool":
        return values > 0
    whole = dtype.is_integer and values.dtype.kind == "f"
    return (np.rint(values).astype(np.int64) if whole else values).astype(dtype.numpy)


def sample(kind: str, random: Generator, shape: Shape, dtype: DType) -> Array:
    return _as(KINDS[kind](random, shape, dtype), dtype)


def sample_blocks(kind: str, random: Generator, shape: Shape, dtype: DType) -> Array:
    """The pattern runs along the axis, along each block, or through all of a line's blocks."""
    outside, axis, inside = shape
    shapes = [shape, (outside * axis, inside, 1), (outside, axis * inside, 1)]
    return sample(kind, random, shapes[random.integers(3)], dtype).reshape(shape)
