"""Ordinary arguments for an op, where nobody has given any."""

from collections.abc import Mapping

import numpy as np

from axisfold.interpreter import Interpreter, unmet_requirement
from axisfold.language.graph import walk
from axisfold.language.limits import MAX_K, MAX_WINDOW
from axisfold.language.primitives import Array
from axisfold.language.program import Program, TensorSpec
from axisfold.language.windows import size_of

_WIDE = 40_000
_KS = (0, 1, 3, 8, 16, 17, 50, MAX_K)
_WINDOWS = (1, 2, 3, 7, 8, 13, 16, 20, 47, 64, 250, MAX_WINDOW)


def sample_scalars(
    program: Program,
    shape: tuple[int, int, int],
    vary: bool = False,
    fixed: Mapping[str, float] = {},
) -> dict[str, float]:
    """Plain values that the op accepts, if any do. Defaults are kept unless `vary` is set."""
    random = np.random.default_rng(shape[1])
    floats, integers = [0.75, 2.5, 0.0625, 1.0, 0.0, -1.5, 100.0], [2, 1, 0, 3, 8, -1, 100]
    windows = (n for n in walk(program.results) if n.op == "window")
    sizes = {n.attr for n in walk(map(size_of, windows)) if n.op == "scalar"}
    scalars: dict[str, float] = {}
    for attempt in range(64 if program.scalars else 0):
        for spec in program.scalars:
            choice = random.integers(len(floats) if attempt > 1 else 3 if vary else 1)
            value = (floats if spec.dtype.is_float else integers)[choice]
            if spec.name in program.ranks and vary and attempt == 0:
                value = min(random.choice(_KS), shape[1])
            if spec.name in sizes and vary and attempt == 0:
                value = random.choice(_WINDOWS)
            if spec.default is not None and not (vary and attempt == 0):
                value = spec.default
            scalars[spec.name] = spec.dtype.numpy.type(fixed.get(spec.name, value)).item()
        if unmet_requirement(program, shape, scalars) is None:
            break
    return scalars


def modest_sample(
    spec: TensorSpec, loops: tuple[int, int, int], random: np.random.Generator
) -> Array:
    """A third of the lines are full of ties, and half of them are positive."""
    shape = (loops[0], loops[1] if spec.has_axis else 1, loops[2] if spec.has_inside else 1)
    if spec.dtype.kind == "bool":
        return random.random(shape) < 0.6
    values = np.round(random.normal(0, 2 if spec.dtype.is_float else 6, shape), 2)
    values[::3] = np.round(values[::3] / 2)
    if spec.dtype.is_integer:  # as wide as a byte, or as leaves room for a square
        low, high = max(int(spec.dtype.lowest) + 1, -_WIDE), min(int(spec.dtype.highest), _WIDE)
        values[1::4] = random.integers(low, high, values[1::4].shape)
    values[::2] = np.abs(values[::2]) + 1
    return (np.abs(values) if spec.dtype.lowest == 0 else values).astype(
        Interpreter.held_in(spec.dtype)
    )
