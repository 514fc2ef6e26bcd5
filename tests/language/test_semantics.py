"""The language's rules, on every backend, against values worked out apart from the interpreter."""

import itertools
import math
import pickle
from typing import Annotated, NamedTuple

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import axisfold as af
from axisfold.backends.cpu.jit import runnable_targets
from support import normal

INTEGERS = {"i32": np.int32, "i64": np.int64, "u32": np.uint32, "u8": np.uint8, "i8": np.int8}


@af.op(list(INTEGERS))
def integer_rules(x, y):
    return x + y, x * y, -x, abs(x), x // y, x % y, x << y, x >> y


@pytest.mark.parametrize("dtype", INTEGERS.values())
def test_integers_wrap_floor_and_survive_bad_operands(dtype, backend):
    low, high, bits = np.iinfo(dtype).min, np.iinfo(dtype).max, np.iinfo(dtype).bits
    edges = [low, low + 1, -7, -1, 0, 1, 2, 7, bits - 1, bits, 64, high - 1, high]
    pairs = list(itertools.product([v for v in edges if v >= low], repeat=2))

    def in_python(x, y):
        shifts = (x << y, x >> y) if 0 <= y < bits else (0, -(x < 0))
        results = (x + y, x * y, -x, abs(x), y and x // y, y and x % y, *shifts)
        return [(result - low) % 2**bits + low for result in results]

    got = integer_rules(*np.array(pairs, dtype).T, backend=backend)
    assert np.stack(got, 1).tolist() == [in_python(*pair) for pair in pairs]


def test_casts_to_integers_truncate_and_saturate(backend):
    casts = af.op()(lambda x: tuple(af.cast(x, name) for name in INTEGERS))
    values = [0, 1.9, -1.9, 127.5, 255.5, -128.5, 2.0**31, 2.0**32, 2.0**63, -(2.0**63), 1e30]
    got = casts(np.float32([*values, np.inf, -np.inf, np.nan]), backend=backend)
    for result, dtype in zip(got, INTEGERS.values(), strict=True):
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        assert result.dtype == dtype
        assert result.tolist() == [*(min(max(int(v), low), high) for v in values), high, low, 0]


def test_rounding_and_selection(backend):
    @af.op()
    def rules(x):
        return af.round(x), af.floor(x), x // 2, x % 2, af.where(x > 0, af.log(x), 7)

    x = np.float32([0.5, 1.5, 2.5, -0.5, -2.5, -3])
    rounded, floored, halved, rest, chosen = rules(x, backend=backend)
    assert rounded.tolist() == [0, 2, 2, 0, -2, -3]
    assert floored.tolist() == [0, 1, 2, -1, -3, -3]
    assert halved.tolist() == [0, 0, 1, -1, -2, -2]
    assert rest.tolist() == [0.5, 1.5, 0.5, 1.5, 1.5, 1]
    assert_allclose(chosen, [*np.log([0.5, 1.5, 2.5]), 7, 7, 7], rtol=1e-6)


@np.errstate(all="ignore")
def test_float_floor_division_is_numpys(backend):
    @af.op()
    def divided(x, y, a: float, b: float):
        return x // y, x % y, a // b, a % b

    sizes = [0, 1e-30, 0.1, 1, 2, 7, 5e6, 1e30, np.inf]
    edges = [*sizes, *np.negative(sizes), np.nan]
    x, y = np.float32(list(itertools.product(edges, repeat=2))).T
    for a, b in ((-7, 0), (0, -2), (-4, 2)):
        wanted = *np.divmod(x, y), *np.divmod(np.float32(a), np.float32(b))
        for got, want in zip(divided(x, y, a, b, backend=backend), wanted, strict=True):
            assert_array_equal(got, want)
            assert_array_equal(np.signbit(got) & (got == 0), np.signbit(want) & (want == 0))


@pytest.mark.parametrize("dtype", [np.float16, ml_dtypes.bfloat16])
def test_halves_are_held_in_f32_and_rounded_once(dtype, backend):
    held = af.op([dtype])(lambda x: ((x + 4096) - 4096, af.cast(x / 3, "f32"), x * 1.001))
    x = np.array([1, 3, 0.5, 7, 100], dtype)
    same, third, scaled = held(x, backend=backend)
    assert same.tolist() == x.tolist()
    assert_allclose(third, x.astype(float) / 3, rtol=3e-7)
    assert scaled.tolist() == (x.astype("f4") * np.float32(1.001)).astype(dtype).tolist()


@af.op()
def every_loop(
    x,
    o: af.Tensor[af.Outside],
    a: af.Tensor[af.Axis],
    i: af.Tensor[af.Inside],
    oa: af.Tensor[af.Outside, af.Axis],
    oi: af.Tensor[af.Outside, af.Inside],
    ai: Annotated[af.Tensor[af.Axis, af.Inside], "u8"],
    shift: int = 2,
):
    y = x * o + a * i + oa * oi + af.cast(ai, "f32") + shift
    return y, af.max(y), af.sum(af.index()), oi + af.count()


@pytest.mark.parametrize("shape", [(3, 40, 1), (40, 3, 1), (2, 70, 3), (3, 5, 21)])
def test_arguments_over_any_loops_and_outputs_of_both_sorts(shape, backend):
    outside, axis, inside = shape
    kept = [(1, 1, 1), (1, 0, 0), (0, 1, 0), (0, 0, 1), (1, 1, 0), (1, 0, 1), (0, 1, 1)]
    random = np.random.default_rng(0)
    arrays = [random.integers(9, size=np.where(k, shape, 1), dtype="u1") for k in kept]
    x, o, a, i, oa, oi, ai = (array.astype("f4") for array in arrays)
    own = [
        array.squeeze(tuple(np.flatnonzero(np.logical_not(k))))
        for array, k in zip(arrays, kept, strict=True)
    ]
    y, top, positions, line = every_loop(x, *own[1:], axis=1, backend=backend)
    assert_array_equal(y, x * o + a * i + oa * oi + ai + 2, strict=True)
    assert_array_equal(top, y.max(1), strict=True)
    assert_array_equal(positions, np.full((outside, inside), sum(range(axis)), "i4"), strict=True)
    assert_array_equal(line, oi[:, 0] + axis, strict=True)


def test_a_scalar_is_rounded_to_its_c_type_first(backend):
    @af.op()
    def scaled(x, scale: float):
        af.require(scale == 1, "one only")
        return x * scale

    assert scaled(np.float32([2]), 1 + 1e-9, backend=backend) == 2
    out = np.float32([-1])
    with pytest.raises(af.ArgumentError, match="one only"):
        scaled(np.float32([2]), scale=1.001, out=out, backend=backend)
    assert out == -1


def test_a_table_is_computed_in_f64_and_clamps(backend):
    @af.op(["i32"])
    def lookup(x, base: float):
        return af.table(5, lambda i: (base + i) - base + af.count(), "i32")[x]

    x = np.int32([-(2**31), -1, 0, 3, 4, 5, 2**31 - 1])
    assert lookup(x, 2.0**40, backend=backend).tolist() == [7, 7, 7, 10, 11, 11, 11]


def test_a_fold_over_nothing_gives_its_identity(backend):
    folds = af.op(["i8"])(lambda x: (af.min(x), af.max(x), af.prod(x), af.all(x)))
    assert folds(np.int8([]), backend=backend) == (127, -128, 1, True)


@pytest.mark.parametrize("unroll", [None, 1, 3])
def test_a_tail_masks_the_state_not_the_input(unroll, backend):
    mean_log = af.op(unroll=unroll)(lambda x: af.mean(af.log(abs(x))))
    edges = [lanes * steps for lanes in (4, 8, 16) for steps in (1, 2, 3, 4, 8)]
    for length in {edge + offset for edge in edges for offset in (-1, 0, 1)}:
        x = normal(3, length)
        want = [math.fsum(math.log(abs(v)) for v in row) / length for row in x]
        assert_allclose(mean_log(x, backend=backend), want, atol=1e-6)


def test_a_scalar_equals_the_literal_that_it_was_given_as(backend):
    @af.op()
    def guarded(x, eps: float = 1e-5, share: Annotated[float, "f64"] = 0.1):
        af.require(eps >= 1e-5, "too small")
        return af.where((eps == 1e-5) & (share == 0.1), x, -x)

    assert guarded(np.float32([2]), backend=backend) == 2


def test_a_weak_shift_count_does_not_wrap(backend):
    @af.op(["u8"])
    def shifted(x, n: int):
        return x >> n, x << -1

    for n, want in ((1, 100), (256, 0), (-256, 0), (2**32, 0)):
        assert shifted(np.uint8([200]), n, backend=backend) == (want, 0)


def test_the_mean_of_weak_whole_numbers_is_a_fraction(backend):
    share = af.op()(lambda x: af.mean(af.where(x > 0, 1, 0)))
    assert share(np.float32([1, -1]), backend=backend) == 0.5


def test_postponed_annotations_see_local_names():
    Weights = af.Tensor[af.Axis]

    @af.op(["f64"])
    def dot(x, weights: "Weights") -> "OnlyForTypeCheckers":  # noqa: F821
        return af.sum(x * weights)

    assert dot([[1.0, 2.0]], [3, 4], backend="numpy") == 11


def test_signs_roundings_and_limits(backend):
    @af.op(["f32", "i32", "u8"])
    def pieces(x):
        return af.abs(x), af.sign(x), af.ceil(x), af.trunc(x), af.clip(x, 1, 3), af.clip(x, high=2)

    floats = np.float32([-2.5, -0.5, 0, 0.5, 2.5, 7, np.inf, np.nan])
    for x in (floats, np.int32([-7, 0, 2, 9]), np.uint8([0, 2, 255])):
        wanted = abs(x), np.sign(x), np.ceil(x), np.trunc(x), np.clip(x, 1, 3), np.minimum(x, 2)
        for got, want in zip(pieces(x, backend=backend), wanted, strict=True):
            assert got.dtype == x.dtype
            np.testing.assert_array_equal(got, want)


def test_activations_in_their_tails(backend):
    x = np.float32([-np.inf, -12, 0, 30, np.inf])
    for op, tail in ((af.ops.gelu, -2.13178e-32), (af.ops.silu, -7.37301e-5)):
        np.testing.assert_allclose(op(x, backend=backend), [0, tail, 0, 30, np.inf], rtol=1e-5)


def test_a_bool_scalar(backend):
    @af.op()
    def shifted(x, by_max: bool, negate=False):
        y = x - af.where(by_max, af.max(x), af.min(x))
        return af.where(negate, -y, y)

    x = np.float32([1, 4])
    for _ in range(2):
        assert shifted(x, True, backend=backend).tolist() == [-3, 0]
        assert shifted(x, np.False_, negate=True, backend=backend).tolist() == [0, -3]
        with pytest.raises(af.ArgumentError, match="`by_max` must be True or False"):
            shifted(x, 2, backend=backend)


class Span(NamedTuple):
    low: af.Tensor
    x: af.Tensor  # an argument's name too


def test_a_named_tuple_names_the_outputs(backend):
    @af.op()
    def span(x):
        return Span(af.min(x), af.max(x))

    for _ in range(2):
        got = span(np.float32([3, 1, 4]), backend=backend)
        assert (type(got), got.low, got.x) == (Span, 1, 4)
    assert pickle.loads(pickle.dumps(span))(np.float32([2, 5]), backend="numpy").x == 5


@af.op(["i32"], packed=True)
def places(x):
    place = (af.index(af.Outside) * af.count() + af.index()) * af.count(af.Inside)
    return x + place + af.index(af.Inside), af.max(x) + af.count(af.Outside) - af.index(af.Outside)


@pytest.mark.parametrize(
    "shape", [(700, 3, 1), (1, 2, 1100), (37, 5, 3), (3, 9, 6, 20), (2, 3000, 2)]
)
def test_positions_follow_the_logical_shape(shape, backend):
    want, x = np.arange(np.prod(shape)).reshape(shape), np.zeros(shape, "i4")
    for axis in range(3):
        outside = int(np.prod(shape[:axis]))
        for view in (x, np.asfortranarray(x), x[::-1], af.pack(x), af.pack(x, "block", 8)):
            full, rest = places(view, axis=axis, backend=backend)
            np.testing.assert_array_equal(full.unpack() if hasattr(full, "unpack") else full, want)
            assert (np.arange(outside, 0, -1) == rest.reshape(outside, -1).T).all()


def test_a_position_needs_a_loop():
    with pytest.raises(
        af.DefinitionError, match=r"takes af\.Outside, af\.Axis or af\.Inside, not 0"
    ):
        af.op()(lambda x: af.index(0))


@pytest.mark.parametrize("target", runnable_targets())
def test_a_bound_on_the_line_changes_no_bit(target, monkeypatch):
    def weights(x, seen):
        e = af.exp(af.where(seen, x, af.lowest) - af.max(af.where(seen, x, af.lowest)))
        return e / af.sum(e), af.sum(af.where(~seen, 0.1, x * x)), af.where(seen, af.tanh(x), 7)

    @af.op(unroll=2)
    def bounded(x, length: Annotated[af.Tensor[af.Outside, af.Inside], "i32"], n: int):
        return weights(x, (af.index() < length) & (af.index() <= n))

    @af.op(unroll=2)
    def masked(x, seen: Annotated[af.Tensor, "bool"]):
        return weights(x, seen)

    monkeypatch.setenv("AXISFOLD_TARGET", target)
    assert "_step1_masked(" in bounded.source()
    lengths = np.int32([-5, 0, 1, 31, 32, 33, 64, 1000, 4097, 8999, 9000, 2**31 - 1])
    x, at = np.random.default_rng(0).standard_normal((12, 9000), "f4"), np.arange(9000)
    for n in (-(2**40), 63, 2**40):
        wanted = masked(x, (at < lengths[:, None]) & (at <= n))
        for got, want in zip(bounded(x, lengths, n), wanted, strict=True):
            np.testing.assert_array_equal(got, want)


def test_a_tensor_with_a_default_may_be_left_out(backend):
    @af.op(dtypes=["f32"])
    def shifted(x, gamma: af.Tensor[af.Axis] = 2, beta: af.Tensor = -1):
        return x * gamma + beta

    x = np.arange(40, dtype="f4").reshape(2, 20)
    for _ in range(2):  # the second time, the native caller takes them
        assert (shifted(x, backend=backend) == 2 * x - 1).all()
        assert (shifted(x, None, x, backend=backend) == 3 * x).all()
        assert (shifted(x, gamma=x[0], backend=backend) == x * x[0] - 1).all()


def test_a_line_value_exceeds_its_maximum_over_an_empty_axis():
    @af.op(["f32"])
    def excess(x, level: af.Tensor[af.Outside, af.Inside]):
        return af.exp(level - af.max(level)) + af.sum(x)

    assert_array_equal(excess(np.zeros((3, 0), "f4"), np.float32([1, -2, 0])), [np.inf] * 3)
