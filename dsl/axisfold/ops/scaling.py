"""Keeps the squares of a line in range."""

import math

import axisfold as af


def safe_scale(mean_square: af.Tensor, center: af.Tensor | None = None, root: int = 1) -> af.Tensor:
    """1 for an ordinary line, and else a power of two that brings its squares into range.

    The squares may be of distances from a `center`. With `root`, it gives that root of the scale.
    """
    is_f64 = mean_square.dtype == "f64"
    down, up, least = (-600, 650, -960) if is_f64 else (-80, 88, -100)
    is_finite, is_enough = mean_square < math.inf, mean_square >= 2.0**least
    if center is not None:  # beside a large center, any distance that is not 0 is enough
        is_enough |= abs(center) >= 2.0**-10
    fits = is_finite & is_enough
    return af.where(fits, 1, af.where(is_finite, 2.0 ** (up / root), 2.0 ** (down / root)))
