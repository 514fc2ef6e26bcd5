"""What a language model does around its matrix products, each with a NumPy version to check it."""

from functools import partial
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


def numpy_rotary(x, axis, base, pair, partner):
    """`pair` and `partner` take a feature's position, and half the number of features."""
    (token, feature), half = positions(x, axis), x.shape[axis] // 2
    angle, other = token * base ** (-pair(feature, half) / half), partner(feature, half)
    turned = np.sign(feature - other) * np.take_along_axis(x, other, axis)
    return x * np.cos(angle) + turned * np.sin(angle)


def rotated(x: af.Tensor, turned: af.Tensor, pair: af.Tensor, base: float) -> af.Tensor:
    """`turned` is x after a quarter of a turn. The angle grows with the token."""
    af.require((base > 0) & (af.count() % 2 == 0), "it needs a positive base, and whole pairs")
    frequency = af.exp2(af.cast(pair, x.dtype) * (-2 * af.log2(base) / af.count()))
    angle = af.cast(af.index(af.Outside), x.dtype) * frequency
    return x * af.cos(angle) + turned * af.sin(angle)


numpy_pairs = partial(numpy_rotary, pair=lambda at, _: at // 2, partner=lambda at, _: at ^ 1)
numpy_halves = partial(numpy_rotary, pair=np.mod, partner=lambda at, half: (at + half) % (2 * half))


@af.op(dtypes=["f32"], reference=numpy_pairs)
def rotary_pairs(x: af.Tensor, base: float = 10000.0) -> af.Tensor:
    """Rotary embedding of (tokens, features), which turns neighbours together, as in GPT-J."""
    partner = af.take(x, af.index() ^ 1)
    return rotated(x, af.where(af.index() % 2 == 0, -partner, partner), af.index() // 2, base)


@af.op(dtypes=["f32"], reference=numpy_halves)
def rotary_halves(x: af.Tensor, base: float = 10000.0) -> af.Tensor:
    """The same, where a feature's partner is in the other half, as in GPT-NeoX."""
    half = af.count() // 2
    is_first = af.index() < half
    turned = af.where(is_first, -af.shift(x, -half), af.shift(x, half))
    return rotated(x, turned, af.where(is_first, af.index(), af.index() - half), base)


def numpy_loss(x, label, axis, ignored, smoothing):
    shifted = x - x.max(axis, keepdims=True)
    losses = np.log(np.exp(shifted).sum(axis, keepdims=True)) - shifted
    own = np.take_along_axis(losses, label % x.shape[axis], axis)
    own = np.where((label >= 0) & (label < x.shape[axis]), own, np.nan)
    spread = losses.mean(axis, keepdims=True) if smoothing else 0
    return np.where(label == ignored, 0, (1 - smoothing) * own + smoothing * spread).squeeze(axis)


@af.op(dtypes=["f32"], reference=numpy_loss)
def token_loss(
    x: af.Tensor,
    label: Annotated[af.Tensor[af.Outside, af.Inside], "i32"],
    ignored: int = -100,
    smoothing: float = 0.1,
) -> af.Tensor:
    """Cross-entropy with label smoothing, and 0 where the label is the ignored one."""
    losses = -af.ops.log_softmax(x)
    spread = af.where(smoothing == 0, 0, af.mean(losses))  # a masked logit's loss is infinite
    loss = (1 - smoothing) * af.take(losses, label) + smoothing * spread
    return af.where(label == ignored, 0, loss)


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


def numpy_biased_router(x, bias, axis, k):
    scores = np.exp(-np.logaddexp(0, -x))
    _, experts = numpy_top(scores + bias, axis, k)
    weights = np.take_along_axis(scores, experts, axis)
    return weights / weights.sum(axis, keepdims=True), experts


@af.op(dtypes=["f32"], reference=numpy_biased_router)
def biased_router(x: af.Tensor, bias: af.Tensor[af.Axis], k: int = 2) -> Routing:
    """The bias decides which experts are chosen, but not their weights, as in DeepSeek-V3."""
    scores = af.sigmoid(x)
    _, experts = af.top_k(scores + bias, k)
    weights = af.take(scores, experts)
    return Routing(weights / af.sum(weights), experts)


def draw(weights: af.Tensor, places: af.Tensor, uniform: af.Tensor) -> af.Tensor:
    """The place whose share of the weights a number from 0 to 1 falls in."""
    is_reached = af.cumsum(weights, exclusive=True) <= uniform * af.sum(weights)
    return af.max(af.where(is_reached & (weights > 0), places, 0))


def numpy_draw(weights, uniform, axis):
    is_reached = np.cumsum(weights, axis) - weights <= uniform * weights.sum(axis, keepdims=True)
    places = np.where(is_reached & (weights > 0), positions(weights, axis)[1], 0)
    return places.max(axis, keepdims=True)


def numpy_top_k(x, uniform, axis, k):
    logits, tokens = numpy_top(x, axis, k)
    rank = numpy_draw(numpy_softmax(logits, axis), uniform, axis)
    return np.take_along_axis(tokens, rank, axis).squeeze(axis)


@af.op(dtypes=["f32"], reference=numpy_top_k)
def sample_top_k(x: af.Tensor, uniform: af.Tensor[af.Outside, af.Inside], k: int = 4) -> af.Tensor:
    """A token from among the k likeliest, for each line's number from 0 to 1."""
    af.require(k > 0, "there must be a token to draw")
    logits, tokens = af.top_k(x, k)
    ranks = af.cumsum(af.where(tokens >= 0, 1, 0), exclusive=True)
    return af.take(tokens, draw(af.ops.softmax(logits), ranks, uniform))


def numpy_top_p(x, uniform, axis, p):
    weights = numpy_softmax(x, axis)
    ranked = -np.sort(-weights, axis)
    least = np.where(np.cumsum(ranked, axis) - ranked < p, ranked, np.inf).min(axis, keepdims=True)
    return numpy_draw(np.where(weights >= least, weights, 0), uniform, axis).squeeze(axis)


@af.op(dtypes=["f32"], reference=numpy_top_p)
def sample_top_p(
    x: af.Tensor, uniform: af.Tensor[af.Outside, af.Inside], p: float = 0.9
) -> af.Tensor:
    """A token from among the fewest whose probabilities reach p, and any that tie with the last."""
    af.require((p > 0) & (p <= 1) & (af.count() > 0), "there must be a token to draw")
    weights = af.exp(x - af.max(x))
    # Weights from 0 to 1 are in the order of their bits, so each pass finds one bit of the least.
    bits, enough, least = af.bitcast(weights, "i32"), p * af.sum(weights), af.cast(0, "i32")
    for bit in reversed(range(30)):
        tried = least | 1 << bit
        least = af.where(af.sum(af.where(bits >= tried, weights, 0)) >= enough, tried, least)
    return draw(af.where(bits >= least, weights, 0), af.index(), uniform)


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
