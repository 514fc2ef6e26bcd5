"""Folds over inside, beside plain NumPy."""

from typing import Annotated

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import axisfold as af
from axisfold import Axis, Inside, Outside, Tensor
from rotation import current_seed, one_of
from support import BACKENDS, normal

Block = Tensor[Axis, Inside]
Scale = Annotated[Tensor[Outside, Axis], "f16"]
VectorScale = Annotated[Tensor[Axis], "f32"]


@af.op(["f32"], inside=32)
def quantize(x):
    scale = af.max(abs(x), over=Inside) / 127
    return scale, af.cast(af.round(x / scale), "i8")


@af.op(["i8"], inside=32)
def q8_0(w, d: Scale, x: Block, dx: VectorScale):
    dot = af.sum(af.cast(w, "i32") * af.cast(x, "i32"), over=Inside)
    return af.sum(af.cast(dot, "f32") * (af.cast(d, "f32") * dx))


@af.op(["u8"], inside=16)
def q4_0(w, d: Scale, front: Annotated[Block, "f32"], back: Annotated[Block, "f32"]):
    low, high = af.cast(w & 15, "f32") - 8, af.cast(w >> 4, "f32") - 8
    return af.sum(af.sum(low * front + high * back, over=Inside) * af.cast(d, "f32"))


@af.op(["f16"], inside=(2, 64))
def attention(keys, values, query: Annotated[Tensor[Outside, Inside], "f32"], live: int):
    is_live = af.index() < live
    score = af.sum(af.cast(keys, "f32") * query, over=Inside) / 8
    weight = af.where(is_live, af.exp(score - af.max(af.where(is_live, score, af.lowest))), 0)
    total = af.sum(af.where(is_live, weight * af.cast(values, "f32"), 0))
    return total / af.maximum(af.sum(weight), 1)


def q8_0_row(w, x, d=1.0, dx=1.0, **options):
    block = np.full((1, 32), 1, np.int8)
    return q8_0(block[None] * w, np.float16([[d]]), block * x, np.float32([dx]), axis=1, **options)


def test_byte_products_neither_saturate_nor_lose_a_sign(backend):
    for w, x, want in [(127, 127, 516128), (-3, -128, 12288), (-128, -128, 524288)]:
        assert q8_0_row(w, x, backend=backend) == [want]


def test_scales_are_not_multiplied_in_f16(backend):
    assert q8_0_row(100, 100, 2.0**-13, 2.0**-13, backend=backend) == [0.00476837158203125]
    assert q8_0_row(100, 100, 2.0**-24, 1024, backend=backend) == [19.53125]


def test_quantising_gives_a_scale_for_each_block(backend):
    x = normal(3, 19, 32)
    x[1, 4] = 0
    scale, quants = quantize(x, axis=1, backend=backend)
    assert_allclose(scale, abs(x).max(2) / 127, rtol=1e-6)
    assert scale[1, 4] == 0 and not quants[1, 4].any()
    assert abs(quants * scale[..., None] - x).max() <= scale.max() * 0.5001
    assert quantize(x, axis=1, keepdims=True, backend=backend)[0].shape == (3, 19, 1)


def test_blocks_and_rows_that_do_not_fill_a_tile(backend):
    stored = np.zeros((3, 3), [("d", "f2"), ("q", "u1", 16)])
    stored["d"], stored["q"] = [[0.5], [1], [1.5]], 0x9C
    x = np.arange(96, dtype=np.float32).reshape(3, 32)
    got = q4_0(stored["q"], stored["d"], x[:, :16], x[:, 16:], axis=1, backend=backend)
    assert got.tolist() == [5124, 10248, 15372]


def test_unused_cache_slots_leave_no_trace(backend):
    keys, values = np.full((2, 1, 19, 2), np.nan, np.float16)
    keys[0, :3], values[0, :3] = 1, [[1, 2], [3, 4], [8, 0]]
    query = np.ones((1, 2), np.float32)
    for slots, live, want in [(19, 3, [4, 2]), (19, 0, [0, 0]), (0, 0, [0, 0])]:
        out = np.full((1, 2), np.nan, np.float32)
        attention(keys[:, :slots], values[:, :slots], query, live, axis=1, out=out, backend=backend)
        assert out.tolist() == [want]


def test_a_score_may_be_beyond_f16(backend):
    keys = np.float16([[300], [299]]).repeat(64, 1)
    values = np.tile(np.float16([[1, 2], [5, 6]]), 32)
    got = attention(keys, values, np.full(64, 300, np.float32), 2, axis=0, backend=backend)
    assert got.tolist() == [1, 2] * 32


@af.reduce_kind(identity=(af.lowest, af.lowest))
def best_two(a, b):
    second = af.maximum(af.minimum(a[0], b[0]), af.maximum(a[1], b[1]))
    return af.maximum(a[0], b[0]), second


@af.reduce_kind(identity=(1, 0), commutative=False)
def affine(a, b):
    return a[0] * b[0], a[1] * b[0] + b[1]


def softmax(x, axis):
    weight = np.exp(x - x.max(axis, keepdims=True))
    return weight / weight.sum(axis, keepdims=True)


def recurrence(decay, drive):
    states, state = np.empty_like(drive), 0
    for at in range(drive.shape[1]):
        states[:, at] = state = decay[:, at] * state + drive[:, at]
    return states


def nested(x, _):
    centred = x - af.mean(x, over=Inside)
    return centred * af.rsqrt(af.mean(centred * centred, over=Inside) + 1)


def pooled(x, q):
    mean = af.mean(x)
    return mean / af.sqrt(af.sum(mean * mean + q * q, over=Inside)), af.min(q, over=Inside)


def nearest_weighted(x, q):
    score = af.sum(x * q, over=Inside)
    best, _ = af.top_k(score, 3)
    return af.sum(af.where(score >= af.min(best), x, 0)), best


def positions(x, _):
    place = af.cast(af.index(Inside) + 10 * af.index() + 100 * af.index(Outside), "f32")
    return af.sum(af.max(x * place, over=Inside))


FORMULAS = {  # of x[outside][axis][inside] and q[outside][inside]
    "nested": (
        nested,
        lambda x, q: (x - x.mean(2, keepdims=True)) / np.sqrt(x.var(2, keepdims=True) + 1),
    ),
    "of an axis fold": (
        pooled,
        lambda x, q: (
            x.mean(1) / np.sqrt((x.mean(1) ** 2 + q * q).sum(1, keepdims=True)),
            q.min(1),
        ),
    ),
    "into a softmax": (
        lambda x, q: af.sum(af.ops.softmax(af.sum(x * q, over=Inside)) * x),
        lambda x, q: (softmax((x * q[:, None]).sum(2), 1)[..., None] * x).sum(1),
    ),
    "into a scan": (
        lambda x, q: af.cumsum(af.prod(1 + x / 9, over=Inside), reverse=True) * q,
        lambda x, q: (1 + x / 9).prod(2)[:, ::-1].cumsum(1)[:, ::-1, None] * q[:, None],
    ),
    "of a scan": (
        lambda x, q: af.sum(affine.scan(af.tanh(af.max(x, over=Inside)), x)[1] * q, over=Inside),
        lambda x, q: (recurrence(np.tanh(x.max(2, keepdims=True)), x) * q[:, None]).sum(2),
    ),
    "into a top-k": (
        nearest_weighted,
        lambda x, q: (
            np.take_along_axis(x, np.argsort((x * q[:, None]).sum(2))[:, -3:, None], 1).sum(1),
            -np.sort(-(x * q[:, None]).sum(2))[:, :3],
        ),
    ),
    "a kind": (
        lambda x, q: best_two(x, af.lowest, over=Inside)[1],
        lambda x, q: np.sort(x)[..., -2],
    ),
    "bools": (
        lambda x, q: (af.sum(af.any(x > 2, over=Inside)), af.all(x > q - 3, over=Inside)),
        lambda x, q: ((x > 2).any(2).sum(1), (x > q[:, None] - 3).all(2)),
    ),
    "positions": (
        positions,
        lambda x, q: (x * np.tensordot([100, 10, 1], np.indices(x.shape), 1)).max(2).sum(1),
    ),
}


def formula_cases():
    """Each formula runs on one emulator or on none, by turns."""
    emulators, seed = [each for each in BACKENDS if each.endswith("emulator")], current_seed()
    for name in FORMULAS:
        chosen = one_of([*emulators, None], name, seed)
        yield from ((name, each) for each in BACKENDS if each not in emulators or each == chosen)


@pytest.mark.parametrize(("name", "backend"), [*formula_cases()])
def test_the_result_mixes_with_every_sort_of_value(name, backend):
    formula, reference = FORMULAS[name]

    def declared(x, q: Tensor[Outside, Inside]):
        return formula(x, q)

    op = af.op(["f32"], inside=21)(declared)
    for shape in [(11, 5, 21), (2, 300, 21)]:
        x, q = normal(*shape), normal(shape[0], 21, seed=1)
        got, want = op(x, q, axis=1, backend=backend), reference(x.astype(float), q.astype(float))
        got, want = (each if isinstance(each, tuple) else [each] for each in (got, want))
        for own, right in zip(got, want, strict=True):
            assert own.shape == right.shape
            assert_allclose(own, right.astype(own.dtype), rtol=1e-4, atol=1e-4)


def test_inside_may_be_any_dimensions_of_any_view(backend):
    op = af.op(["i32"], inside=12)(lambda x: (af.sum(af.max(x, over=Inside)), af.sum(x)))
    whole = np.random.default_rng(0).integers(-99, 99, (4, 6, 5, 3, 2, 3), np.int32)
    x = whole.transpose(2, 1, 5, 4, 3, 0)[:, ::-2, :2]
    peaks, totals = op(x, axis=(1, 2, 3), backend=backend)
    assert_array_equal(peaks, x.max((4, 5)).sum((1, 2, 3)))
    assert_array_equal(totals, x.sum((1, 2, 3)))


def test_views_whose_blocks_are_too_large_to_gather():
    @af.op(["i64"], inside=512)
    def wide(a, b, c, d, e, f, g):
        return af.sum(a + b + c + d + e + f + g, over=Inside), a - g

    x = np.arange(2 * 3 * 512).reshape(512, 3, 2).T
    out = np.zeros((2, 3), np.int64), np.zeros_like(x)
    wide(*[x] * 6, x[0], axis=1, out=out)
    assert_array_equal(out[0], (6 * x + x[0]).sum(2))
    assert_array_equal(out[1], x - x[0])
    assert "copied   g, as" in wide.explain(*[x] * 6, x[0], axis=1)


LONG_LINE = np.broadcast_to(np.ones(256, np.int8), (1 << 16, 256))


def test_the_widest_scan_takes_a_long_line():
    op = af.op(["i8"], inside=256)(lambda x: af.max(af.cumsum(x), over=Inside))
    assert_array_equal(op(LONG_LINE, axis=0), np.arange(len(LONG_LINE)) + 1)


def test_a_scan_whose_totals_do_not_fit_names_the_limit():
    @af.op(["i8"], inside=256)
    def crowded(x):
        total = af.cumsum(x)
        return af.max(total, over=Inside), *(af.sum(total >> shift) for shift in range(12))

    assert crowded(LONG_LINE[:20], axis=0)[0].tolist() == [*range(1, 21)]
    with pytest.raises(af.ArgumentError, match=r"65536 blocks of 256 .* 28 KB"):
        crowded(LONG_LINE, axis=0)


def test_each_line_keeps_its_own_values_along_inside(backend):
    @af.op(["i32"], inside=20)
    def weighted(x, h: Tensor[Outside, Axis]):
        return af.sum(af.sum(x * (af.index(Inside) ^ af.max(h)), over=Inside))

    x = np.random.default_rng(0).integers(-99, 99, (11, 3, 20), np.int32)
    weights = np.arange(20) ^ x[..., :1].max(1, keepdims=True)
    assert_array_equal(weighted(x, x[..., 0], axis=1, backend=backend), (x * weights).sum((1, 2)))


def test_a_mean_over_inside_fits_when_its_sum_does_not(backend):
    op = af.op(["f32", "i8"], inside=2)(lambda x: af.mean(x, over=Inside))
    assert_allclose(op(np.float32([[3e38, 3e38], [1, 2]]), axis=0, backend=backend), [3e38, 1.5])
    assert op(np.int8([[127, 127], [-3, -4]]), axis=0, backend=backend).tolist() == [127, -3]


@pytest.mark.parametrize(
    ("options", "body", "advice"),
    [
        ({}, lambda x: af.sum(x, over=Inside), "inside=32"),
        ({}, lambda x: quantize(x), "inside=32"),
        ({"inside": 4}, lambda x: af.sum(x, over=Outside), "not over=af.Outside"),
        ({"inside": 4}, lambda x: af.max(x, over=2), "not over=2"),
        ({"inside": 4}, lambda x: x @ x, r"af.sum\(a \* b, over=af.Inside\)"),
        ({"inside": 4}, lambda x: affine(x, x, over=Inside), "not commutative"),
        ({"inside": 4, "packed": True}, lambda x: af.sum(x, over=Inside), "no packed form"),
        ({"inside": 4}, lambda x: af.top_k(x / af.sum(x, over=Inside), 2), "cannot vary along"),
        (
            {"inside": 512},
            lambda x: af.cumsum(af.cumsum(x)) * af.sum(x, over=Inside),
            "at most 256 32-bit words, over all of inside, in its scans",
        ),
        (
            {"inside": 2},
            lambda x: af.reduce_kind(0)(lambda a, b: a - b)(x, over=Inside),
            "breaks the .* law",
        ),
        (
            {"inside": 8},
            lambda x: af.reduce_kind(0)(lambda a, b: af.where(b == 0, a, b))(x, over=Inside),
            "breaks the commutativity law",
        ),
    ],
)
def test_a_mistake_gets_advice(options, body, advice):
    with pytest.raises(af.DefinitionError, match=advice):
        af.op(["f32"], **options)(body)
