"""What a language model does around its matrix products, each with a NumPy version to check it."""

from typing import Annotated, NamedTuple

import numpy as np

import axisfold as af


def numpy_softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def positions(x, axis):
    """Each element's place outside the axis and along it."""
    places = np.indices(x.shape)
    return np.ravel_multi_index(tuple(places[:axis]), x.shape[:axis]), places[axis]


def numpy_windowed(x, axis, window):
    row, key = positions(x, axis)
    query = row % max(x.shape[axis], 1)
    return numpy_softmax(np.where((key <= query) & (key > query - window), x, -np.inf), axis)


@af.op(dtypes=["f32", "f16"], reference=lambda x, axis: numpy_windowed(x, axis, np.inf))
def causal_softmax(x: af.Tensor) -> af.Tensor:
    """Attention weights from square scores (..., queries, keys): no query sees a later key."""
    query = af.index(af.Outside) % af.count()
    return af.ops.softmax(af.where(af.index() <= query, x, af.lowest))


@af.op(dtypes=["f32", "f16"], reference=numpy_windowed)
def sliding_window_softmax(x: af.Tensor, window: int = 4) -> af.Tensor:
    """The same, where a query sees only the last `window` keys."""
    af.require(window > 0, "the window must hold a key")
    age = af.index(af.Outside) % af.count() - af.index()
    return af.ops.softmax(af.where((age >= 0) & (age < window), x, af.lowest))


@af.op(["f32", "bf16"], reference=lambda x, axis, cap: numpy_softmax(cap * np.tanh(x / cap), axis))
def soft_capped_softmax(x: af.Tensor, cap: float = 50.0) -> af.Tensor:
    """Softmax of logits that are first squeezed into (-cap, cap)."""
    return af.ops.softmax(cap * af.tanh(x / cap))


def numpy_group_norm(x, gamma, beta, axis, eps):
    deviation = x - x.mean(axis, keepdims=True)
    return deviation / np.sqrt(x.var(axis, keepdims=True) + eps) * gamma + beta


@af.op(dtypes=["f32"], reference=numpy_group_norm)
def group_norm(x: af.Tensor, gamma: af.Tensor, beta: af.Tensor, eps: float = 1e-5) -> af.Tensor:
    """For x as (N, groups, C / groups, HW) and weights as (groups, C / groups, 1), axis=(2, 3)."""
    return af.ops.layer_norm(x, gamma, beta, eps)


class Quantized(NamedTuple):
    scale: af.Tensor
    codes: af.Tensor


def numpy_quantize(x, axis):
    scale = np.abs(x).max(axis, keepdims=True) / 127
    return scale.squeeze(axis), np.clip(np.nan_to_num(np.rint(x / scale)), -128, 127)


@af.op(dtypes=["f32"], reference=numpy_quantize)
def quantize_rows(x: af.Tensor) -> Quantized:
    """Symmetric int8, with a scale for each line."""
    scale = af.max(abs(x)) / 127
    return Quantized(scale, af.cast(af.round(x / scale), "i8"))


def numpy_swiglu(x, up, axis):
    return np.where(x == -np.inf, 0, x * np.exp(-np.logaddexp(0, -x))) * up


@af.op(dtypes=["f32", "bf16"], reference=numpy_swiglu)
def swiglu(x: af.Tensor, up: af.Tensor) -> af.Tensor:
    """The gated activation of a feed-forward block."""
    return af.ops.silu(x) * up


def numpy_rotary(x, y, axis, base):
    token, pair = positions(x, axis)
    angle = token * base ** (-pair / x.shape[axis])
    return x * np.cos(angle) - y * np.sin(angle), x * np.sin(angle) + y * np.cos(angle)


@af.op(dtypes=["f32"], reference=numpy_rotary)
def rotary(x: af.Tensor, y: af.Tensor, base: float = 10000.0) -> tuple[af.Tensor, af.Tensor]:
    """Rotary embedding of the two halves of (tokens, features), which may be views of one array."""
    af.require(base > 0, "the base must be positive")
    frequency = af.exp2(af.cast(af.index(), x.dtype) * (-af.log2(base) / af.count()))
    angle = af.cast(af.index(af.Outside), x.dtype) * frequency
    cos, sin = af.cos(angle), af.sin(angle)
    return x * cos - y * sin, x * sin + y * cos


def numpy_loss(x, label, axis, ignored):
    shifted = x - x.max(axis, keepdims=True)
    picked = np.take_along_axis(shifted, label % x.shape[axis], axis)
    loss = np.log(np.exp(shifted).sum(axis, keepdims=True)) - picked
    known = (label >= 0) & (label < x.shape[axis])
    return np.where(label == ignored, 0, np.where(known, loss, np.nan)).squeeze(axis)


@af.op(dtypes=["f32"], reference=numpy_loss)
def token_loss(
    x: af.Tensor, label: Annotated[af.Tensor[af.Outside, af.Inside], "i32"], ignored: int = -100
) -> af.Tensor:
    """Cross-entropy, and 0 where the label is the ignored one."""
    return af.where(label == ignored, 0, af.ops.cross_entropy(x, label))


@af.op(dtypes=["f32"], reference=lambda x, axis: (np.nanmean(x, axis), np.nanvar(x, axis)))
def nan_moments(x: af.Tensor) -> tuple[af.Tensor, af.Tensor]:
    """The mean and the variance of the values that are not NaN."""
    missing = af.isnan(x)
    count = af.sum(af.where(missing, 0.0, 1.0))
    mean = af.sum(af.where(missing, 0, x)) / count
    return mean, af.sum(af.where(missing, 0, (x - mean) ** 2)) / count


def numpy_top(x, axis, k):
    """The k greatest, NaN first, and their places."""
    places = np.take(np.lexsort((-x, ~np.isnan(x)), axis), range(k), axis)
    return np.take_along_axis(x, places, axis), places


class Routing(NamedTuple):
    weights: af.Tensor
    experts: af.Tensor


def numpy_router(x, axis, k):
    logits, experts = numpy_top(x, axis, k)
    return numpy_softmax(logits, axis), experts


@af.op(dtypes=["f32", "bf16"], reference=numpy_router)
def router(x: af.Tensor, k: int = 2) -> Routing:
    """A mixture of experts: each token's k best, with weights that add up to 1."""
    af.require(k > 0, "a token needs an expert")
    logits, experts = af.top_k(x, k)
    return Routing(af.ops.softmax(logits), experts)


def draw(weights: af.Tensor, tokens: af.Tensor, uniform: af.Tensor) -> af.Tensor:
    """The token whose share of the weights a number from 0 to 1 falls in."""
    is_reached = af.cumsum(weights, exclusive=True) <= uniform * af.sum(weights)
    rank = af.cumsum(af.where(tokens >= 0, 1, 0))  # af.index() counts along the op's own axis
    last = af.max(af.where(is_reached & (weights > 0), rank, 1))
    return af.max(af.where(rank == last, tokens, 0))


def numpy_sample(x, uniform, axis, k, p=np.inf):
    logits, tokens = numpy_top(x, axis, k)
    weights = numpy_softmax(logits, axis)
    weights = np.where(np.cumsum(weights, axis) - weights < p, weights, 0)
    is_reached = np.cumsum(weights, axis) - weights <= uniform * weights.sum(axis, keepdims=True)
    last = np.maximum((is_reached & (weights > 0)).sum(axis, keepdims=True), 1) - 1
    return np.take_along_axis(tokens, last, axis).squeeze(axis)


@af.op(dtypes=["f32"], reference=numpy_sample)
def sample_top_k(x: af.Tensor, uniform: af.Tensor[af.Outside, af.Inside], k: int = 4) -> af.Tensor:
    """A token from among the k likeliest, for each line's number from 0 to 1."""
    af.require(k > 0, "there must be a token to draw")
    logits, tokens = af.top_k(x, k)
    return draw(af.ops.softmax(logits), tokens, uniform)


@af.op(dtypes=["f32"], reference=numpy_sample)
def sample_top_p(
    x: af.Tensor, uniform: af.Tensor[af.Outside, af.Inside], k: int = 8, p: float = 0.9
) -> af.Tensor:
    """The same, from the fewest of those k whose share of them reaches p."""
    af.require((k > 0) & (p > 0), "there must be a token to draw")
    logits, tokens = af.top_k(x, k)
    weights = af.ops.softmax(logits)
    return draw(af.where(af.cumsum(weights, exclusive=True) < p, weights, 0), tokens, uniform)


@af.reduce_kind(identity=(1, 0), commutative=False)
def affine(a, b):
    """h -> a[0] * h + a[1], and then b."""
    return a[0] * b[0], a[1] * b[0] + b[1]


def numpy_recurrence(decay, drive, axis):
    states, state = np.empty_like(drive), 0
    for a, b, h in zip(*(np.moveaxis(v, axis, 0) for v in (decay, drive, states)), strict=True):
        state = a * state + b
        h[...] = state
    return states


@af.op(dtypes=["f32"], reference=numpy_recurrence)
def linear_recurrence(decay: af.Tensor, drive: af.Tensor) -> af.Tensor:
    """h = decay * h + drive at each step, from h = 0."""
    return affine.scan(decay, drive)[1]
