"""Narrow sums widen, and run-time integers do not wrap to fit a tensor's dtype."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import axisfold as af


@af.op(["i8", "u8", "bool"])
def totals(x):
    return af.sum(x), af.prod(x), af.cumsum(x), af.cumprod(x)


@pytest.mark.parametrize(
    "line", [np.int8([100, 100, -100, 100]), np.uint8([200] * 3), [True] * 300]
)
def test_narrow_sums_and_products_are_i32(line, backend):
    for got, fold in zip(
        totals(np.array([line]), backend=backend),
        (np.sum, np.prod, np.cumsum, np.cumprod),
        strict=True,
    ):
        assert_array_equal(got, fold([line], axis=-1, dtype="i4"), strict=True)


@pytest.mark.parametrize("fold", [af.sum, af.mean, af.cumsum, af.prod])
@pytest.mark.parametrize(
    "term",
    [
        lambda x, w: w * x,
        lambda x, w: af.where(x > 0, w * x, 0),
        lambda x, w: -(w * x),
        lambda x, w: w * x + x,
        lambda x, w: abs(x - w) ** 2,
        lambda x, w: af.top_k(x * 3, 2)[0],
    ],
)
def test_a_narrow_product_may_not_feed_a_sum(fold, term):
    with pytest.raises(af.DefinitionError, match=r'af\.cast\(a, "i32"\) \* af\.cast\(b, "i32"\)'):
        af.op(["i8"])(lambda x, w: fold(term(x, w)))


def test_products_that_may_feed_a_sum():
    @af.op(["i8"])
    def dots(x, w):
        wide = af.cast(x, "i32") * af.cast(w, "i32")
        masked = x * af.cast(w > 0, "i8")
        chosen = af.where(w * x > 0, x, 0)
        return af.sum(wide), af.sum(af.cast(w * x, "i32")), af.sum(masked), af.sum(chosen)

    x = np.full(32, 127, "i1")
    assert dots(x, x, backend="numpy") == (516128, 32, 4064, 4064)


@af.op(["u8"])
def filled(x, fill: int):
    return af.where(x > 0, x, fill)


@af.op()
def last_few(x, window: int):
    return af.sum(af.where(af.index() + window >= af.count(), x, 0))


def test_a_run_time_integer_that_would_wrap_is_refused(backend):
    x = np.uint8([0, 200])
    assert filled(x, 255, backend=backend).tolist() == [255, 200]
    for fill in (256, 300, -1):
        with pytest.raises(af.ArgumentError, match="`fill` must fit in u8"):
            filled(x, fill, backend=backend)


def test_a_moved_position_that_would_wrap_is_refused(backend):
    x = np.float32([1, 2, 4])
    assert [last_few(x, window, backend=backend) for window in (2, 2**31 - 3)] == [6, 7]
    for window in (2**31 - 2, 2**32, -(2**32)):
        with pytest.raises(af.ArgumentError, match="`window` must fit in i32"):
            last_few(x, window, backend=backend)


def _least_below(start):
    return af.reduce_kind(identity=start)(lambda a, b: af.minimum(a, b))


@pytest.mark.parametrize(
    ("body", "named"),
    [
        (lambda x, n: x % af.count(), r"af\.count\(\)"),
        (lambda x, n: x + af.count(af.Outside), r"af\.count\(af\.Outside\)"),
        (lambda x, n: x // (n // 2 + af.count()), r"made from `n` and af\.count\(\)"),
        (lambda x, n: af.maximum(x, af.where(x > 3, n, 0)), "`n`"),
        (lambda x, n: af.maximum(x, af.where(x > 3, n // 2, 0) * 2), "`n`"),
        (lambda x, n: _least_below(n)(af.minimum(x, n)), "`n`"),
        (lambda x, n: filled(x, n), "`n`"),
    ],
)
def test_every_way_to_meet_a_narrow_dtype_is_checked(body, named):
    op = af.op(["u8"])(lambda x, n=1: body(x, n))
    op(np.ones((2, 2), "u1"), 2, backend="numpy")
    with pytest.raises(af.ArgumentError, match=f"{named} must fit in u8"):
        op(np.ones((300, 300), "u1"), 300, backend="numpy")


def test_a_cast_wraps_and_an_unused_value_is_not_checked():
    @af.op(["u8"])
    def wrapped(x, n: int):
        _ = x * n
        return x + af.cast(n, "u8"), x < n, af.minimum(x, n)

    assert wrapped(np.uint8([1]), 300, backend="numpy") == (45, True, 1)


def test_a_bound_goes_by_value_or_is_refused(backend):
    @af.op(["u8"])
    def clipped(x, low: int, high: int):
        return af.clip(x, low, high)

    x = np.uint8([0, 7, 255])
    for low, high in [(-5, 300), (3, 2**40), (-(2**40), 9), (255, 255)]:
        assert_array_equal(clipped(x, low, high, backend=backend), x.astype(int).clip(low, high))
    for low, high, named in [(300, 400, "low"), (-9, -1, "high")]:
        with pytest.raises(af.ArgumentError, match=f"`{named}` must fit in u8"):
            clipped(x, low, high, backend=backend)


@pytest.mark.parametrize(
    ("body", "most"),
    [
        (lambda where, x, n: (where(x > 1, n, 0) + where(x > 3, n, 0)) // 2, 127),
        (lambda where, x, n: where(x > 1, n, 1) * where(x > 3, n, 2), 15),
        (lambda where, x, n: where(x > 1, 9, 20) - where(x > 3, n, 0), 9),
        (lambda where, x, n: where(x > 1, n, 0) << where(x > 3, 2, 0), 63),
    ],
)
def test_arithmetic_between_weak_integers_that_vary_never_wraps(body, most):
    op = af.op(["u8"])(lambda x, n=1: af.maximum(x // 8, body(af.where, x, n)))
    x = np.uint8([0, 2, 4])
    assert_array_equal(op(x, most, backend="numpy"), body(np.where, x, most))
    with pytest.raises(af.ArgumentError, match="made from `n` must fit in u8"):
        op(x, most + 1, backend="numpy")


def test_literals_that_vary_never_wrap():
    def halved(n):
        return af.op(["u8"])(lambda x: x + af.where(x > 1, n, 0) * 2 // 4)

    assert halved(100)(np.uint8([0, 2]), backend="numpy").tolist() == [0, 52]
    with pytest.raises(af.ArgumentError, match="made from literals must fit in u8"):
        halved(200)(np.uint8([0, 2]), backend="numpy")


WEAK_STEPS = {
    "mod": lambda a, b, n: (a + b) % (a + 7),
    "abs": lambda a, b, n: 100 - abs(a + b - n),
    "and": lambda a, b, n: (a + 1) & (b + 2),
    "or": lambda a, b, n: (a + 1) | (b + 2),
    "xor": lambda a, b, n: (a - 3) ^ (b + 2),
    "floordiv": lambda a, b, n: (n + a) // (a + b - n - 1),
    "shl": lambda a, b, n: (a + 1) << (b + b - n),
}


@pytest.mark.parametrize("step", WEAK_STEPS.values(), ids=WEAK_STEPS)
def test_a_weak_integer_is_right_or_refused_after_any_operator(step):
    def formula(where, x, n):
        a, b = where(x & 1 != 0, n, 0), where(x & 2 != 0, n, 0)
        return step(a, b, n) + a + 3

    @af.op(dtypes=["i8"])
    def stepped(x, n: int):
        return af.where(x >= 0, formula(af.where, x, n), x)

    x, outcomes = np.arange(4, dtype=np.int8), set()
    for n in range(-70, 130):
        try:
            got = stepped(x, n, backend="numpy")
        except af.ArgumentError as error:
            assert "must fit in i8" in str(error)
            outcomes.add("refused")
            continue
        with np.errstate(all="ignore"):
            assert got.tolist() == formula(np.where, x.astype(np.int64), n).tolist(), n
        outcomes.add("right")
    assert outcomes == {"right", "refused"}


@pytest.mark.parametrize("meet", [af.maximum, lambda a, b: a | b], ids=["maximum", "or"])
def test_an_integer_does_not_wrap_in_a_table(meet, backend):
    @af.op(dtypes=["u8"])
    def looked_up(x, n: int):
        return af.table(4, lambda i: meet(af.cast(0, "u8"), i * n), "i32")[x]

    assert looked_up(np.uint8([1, 3]), 85, backend=backend).tolist() == [85, 255]
    with pytest.raises(af.ArgumentError, match="a table's index and `n` must fit in u8"):
        looked_up(np.uint8([1, 3]), 86, backend=backend)
