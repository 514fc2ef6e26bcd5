"""Declarations, each with the NumPy version that `axisfold check` compares it with."""

import numpy as np

import axisfold as af

Pair = tuple[af.Tensor, af.Tensor]
Moments = tuple[af.Tensor, af.Tensor, af.Tensor]


def numpy_softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


# Top-2 margin: a state of two values.


@af.reduce_kind(identity=(af.lowest, af.lowest))
def top2(a: Pair, b: Pair) -> Pair:
    loser = af.minimum(a[0], b[0])
    return af.maximum(a[0], b[0]), af.maximum(loser, af.maximum(a[1], b[1]))


def numpy_margin(x, axis):
    ranked = np.sort(x, axis)
    return ranked.take(-1, axis) - ranked.take(-2, axis)


@af.op(dtypes=["f32", "f16"], reference=numpy_margin)
def margin(x: af.Tensor) -> af.Tensor:
    """The greatest value minus the second greatest."""
    first, second = top2(x, af.lowest)
    return first - second


# Welford: the mean and the variance in one pass, as two outputs.


@af.reduce_kind(identity=(0, 0, 0))
def moments(a: Moments, b: Moments) -> Moments:
    """A count, a mean, and the sum of squared deviations from that mean."""
    count, gap = a[0] + b[0], b[1] - a[1]
    share = b[0] / af.maximum(count, 1)
    return count, a[1] + gap * share, a[2] + b[2] + gap * share * (gap * a[0])


def numpy_welford(x, axis):
    if not (np.abs(x) < 1e18).all() or not x.size:
        raise ValueError("Welford's update is for finite values whose squares fit in f32")
    return x.mean(axis), x.var(axis)


@af.op(dtypes=["f32"], reference=numpy_welford)
def welford(x: af.Tensor) -> Pair:
    """The mean and the variance of finite values."""
    count, mean, squares = moments(1, x, 0)
    return mean, squares / count


# Online softmax: the maximum and the sum in one pass.


@af.reduce_kind(identity=(af.lowest, 0))
def scaled_sum(a: Pair, b: Pair) -> Pair:
    """A maximum, and the sum of exp(x - maximum)."""
    top = af.maximum(a[0], b[0])

    def rescaled(part: Pair) -> af.Tensor:
        return af.where(part[0] == top, part[1], part[1] * af.exp(part[0] - top))

    return top, rescaled(a) + rescaled(b)


@af.op(dtypes=["f32"], reference=numpy_softmax)
def online_softmax(x: af.Tensor) -> af.Tensor:
    """Softmax that reads its input twice, not three times."""
    top, total = scaled_sum(x, 1)
    return af.exp(x - top) / total


# Softmax entropy: folds that do not depend on each other share a pass.


def numpy_entropy(x, axis):
    p = numpy_softmax(x, axis)
    rest = np.where(p < 0.5, p, 0).sum(axis, keepdims=True)
    log_p = np.where(p > 0.5, np.log1p(-rest * (p > 0.5)), np.log(np.where(p == 0, 1, p)))
    return -(p * log_p).sum(axis)


@af.op(dtypes=["f32"], reference=numpy_entropy)
def entropy(x: af.Tensor) -> af.Tensor:
    """The entropy of softmax(x), in nats."""
    shifted = x - af.max(x)
    e = af.exp(shifted)
    return af.log(af.sum(e)) - af.sum(af.where(e == 0, 0, e * shifted)) / af.sum(e)


# Cosine similarity: two inputs, and three sums in one pass.


def numpy_cosine(x, y, axis):
    return (x * y).sum(axis) / np.sqrt((x * x).sum(axis) * (y * y).sum(axis))


@af.op(dtypes=["f32", "bf16"], reference=numpy_cosine)
def cosine(x: af.Tensor, y: af.Tensor) -> af.Tensor:
    """The cosine of the angle between two lines."""
    return af.sum(x * y) / af.sqrt(af.sum(x * x) * af.sum(y * y))


# Nearest neighbours: the stored vectors lie along the axis, and their features are the inside.

Query = af.Tensor[af.Outside, af.Inside]


def nearest_k(distance: af.Tensor, k: int) -> Pair:
    negated, places = af.top_k(-distance, k)
    return -negated, places


def numpy_nearest_k(terms, axis, k):
    axes = np.atleast_1d(axis) % terms.ndim
    distance = terms.sum(tuple(range(axes.max() + 1, terms.ndim)))
    distance = np.moveaxis(distance, axes, range(-len(axes), 0))
    distance = distance.reshape(*distance.shape[: -len(axes)], -1)
    places = np.lexsort((distance, ~np.isnan(distance)))[..., :k]
    return np.take_along_axis(distance, places, -1), places


def numpy_nearest(vectors, query, axis, k):
    return numpy_nearest_k((vectors.astype(float) - query) ** 2, axis, k)


@af.op(dtypes=["f32", "i8"], inside=(32, 384), reference=numpy_nearest)
def nearest(vectors: af.Tensor, query: Query, k: int = 4) -> Pair:
    """The squared distances of the k nearest vectors, and their places. A NaN ranks first."""
    wide = "i32" if vectors.dtype == "i8" else vectors.dtype
    gap = af.cast(vectors, wide) - af.cast(query, wide)
    return nearest_k(af.sum(gap * gap, over=af.Inside), k)


def numpy_hamming(vectors, query, axis, k):
    return numpy_nearest_k(np.bitwise_count(vectors ^ query).astype(int), axis, k)


@af.op(dtypes=["u8"], inside=(32, 48), reference=numpy_hamming)
def nearest_hamming(vectors: af.Tensor, query: Query, k: int = 4) -> Pair:
    """The same for vectors of packed bits, by how many bits differ."""
    return nearest_k(af.sum(af.popcount(vectors ^ query), over=af.Inside), k)
