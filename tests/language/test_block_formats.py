"""Integer sums over inside, which C takes in bytes where the graph proves that they fit."""

from typing import Annotated

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import axisfold as af
from axisfold import Axis, Inside, Outside, Tensor
from axisfold.backends.cpu import jit
from axisfold.backends.cpu.backend import Cpu
from axisfold.backends.cpu.tuning import tune
from axisfold.lowering.dots import dots_of, is_dot

NONLINEAR = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
DOUBLED = [0, 1, 2, 3, 4, 6, 8, 12, 0, -1, -2, -3, -4, -6, -8, -12]


class Traced:
    maximum, where, popcount = map(staticmethod, (af.maximum, af.where, af.popcount))
    wide = staticmethod(lambda v: af.cast(v, "i32"))
    signed = staticmethod(lambda v: af.bitcast(v, "i8"))
    table = staticmethod(lambda values: af.table(values, dtype="i8"))
    flags = staticmethod(lambda values: af.table(values, dtype="bool"))
    place = staticmethod(lambda: af.index(Inside))


class Plain:
    maximum, where, popcount = map(staticmethod, (np.maximum, np.where, np.bitwise_count))
    wide = staticmethod(lambda v: v.astype(np.int64))
    signed = staticmethod(lambda v: v.view(np.int8))
    table = staticmethod(np.int8)
    flags = staticmethod(np.array)
    place = staticmethod(lambda: np.arange(32))


# Of w (u8), x (i8) and h (a u16 for each block), with the products that C should choose.
TERMS = {
    "an offset": (lambda f, w, x, h: (f.wide(w & 15) - 8) * f.wide(x), {"unsigned"}),
    "a zero point": (lambda f, w, x, h: (f.wide(w >> 2) - f.wide(h)) * f.wide(x), {"unsigned"}),
    "any bytes": (lambda f, w, x, h: f.wide(f.signed(w)) * f.wide(x), {"signed", "rest"}),
    "no -128": (
        lambda f, w, x, h: f.wide(f.signed(w)) * f.wide(f.maximum(x, -127)),
        {"signed", "rest"},
    ),
    "unsigned bytes": (lambda f, w, x, h: f.wide(w) * f.wide(x), {"signed", "rest", "unsigned"}),
    "a distance": (lambda f, w, x, h: (f.wide(f.signed(w)) - f.wide(x)) ** 2, {"signed", "rest"}),
    "high bits": (
        lambda f, w, x, h: ((f.wide(w & 15) | (f.wide(h) >> f.place() & 1) << 4) - 16) * f.wide(x),
        {"unsigned"},
    ),
    "two high bits": (
        lambda f, w, x, h: (f.wide(w >> 4) | f.wide(h) >> f.place() // 2 << 3 & 48) * f.wide(x),
        {"unsigned"},
    ),
    "a wide table": (
        lambda f, w, x, h: f.wide(f.table(NONLINEAR)[w >> 4]) * f.wide(x),
        {"signed", "rest"},
    ),
    "a narrow table": (
        lambda f, w, x, h: f.wide(f.table(DOUBLED)[w & 15]) * f.wide(x),
        {"unsigned"},
    ),
    "a wrapped byte": (lambda f, w, x, h: f.wide((f.signed(w) + x) >> 1) * f.wide(x), {"unsigned"}),
    "bits": (lambda f, w, x, h: f.wide(f.popcount(w ^ 0x5A)), {"unsigned"}),
    "a choice": (
        lambda f, w, x, h: f.wide(f.where((w > 99) & (h > 9999), x, abs(x >> 3))) * f.wide(w % 4),
        {"unsigned"},
    ),
    "two offsets": (lambda f, w, x, h: (f.wide(w) - 3) * (f.wide(w >> 4) - 5), {"unsigned"}),
    "a table of bools": (
        lambda f, w, x, h: f.wide(f.where(f.flags([True, False])[w & 1], x, 7)),
        {"unsigned"},
    ),
    "a byte shifted away": (lambda f, w, x, h: f.wide(w >> 8) * f.wide(x), set()),
    "too wide": (lambda f, w, x, h: f.wide(w) * f.wide(w) * f.wide(x), set()),
}


def declared(terms):
    @af.op(["u8"], inside=32)
    def sums(
        w,
        x: Annotated[Tensor[Axis, Inside], "i8"],
        h: Annotated[Tensor[Outside, Axis], "u16"],
    ):
        return [af.sum(af.sum(term(Traced, w, x, h), over=Inside) ^ af.index()) for term in terms]

    return sums


@pytest.mark.parametrize(("term", "products"), TERMS.values(), ids=TERMS)
def test_the_ranges_choose_the_product(term, products):
    inners = filter(is_dot, tune(declared([term]).select()[0]).inners)
    assert {dot.op.removeprefix("dot_") for n in inners for dot in dots_of(n)} == products


@pytest.mark.parametrize("target", jit.runnable_targets())
def test_every_product_is_exact(target):
    terms, random = [term for term, _ in TERMS.values()], np.random.default_rng(0)
    op = declared(terms)
    for rows, blocks in [(91, 9), (2, 1100)]:  # lanes across the rows, and then along one
        w = random.integers(0, 256, (rows, blocks, 32), np.uint8)
        x = random.integers(-128, 128, (blocks, 32), np.int8)
        h = random.integers(0, 2**16, (rows, blocks), np.uint16)
        ends = [0, 255, 127, 128][:rows]
        w[: len(ends)], x[:2], h[0] = np.reshape(ends, (-1, 1, 1)), [[-128], [127]], 2**16 - 1
        got = op(w, x, h, axis=1, backend=Cpu(target))
        for name, term, own in zip(TERMS, terms, got, strict=True):
            blockwise = term(Plain, w, x, h[..., None]).sum(2) ^ np.arange(blocks)
            assert_array_equal(own, blockwise.sum(1).astype(np.int32), name)


def test_a_factor_may_be_made_from_an_earlier_pass():
    @af.op(["u8"], inside=16)
    def masked(w, q: Tensor[Outside, Inside], h: Tensor[Outside, Axis]):
        return af.sum(af.cast(w >> 1, "i32") * af.cast(q & af.min(h) & 15, "i32"), over=Inside)

    w = np.random.default_rng(0).integers(0, 256, (3, 5, 16), np.uint8)
    q, h = w[:, 0], w[..., 0]
    factor = q & h.min(1, keepdims=True) & 15
    assert_array_equal(masked(w, q, h, axis=1), (w // 2 * factor[:, None].astype(int)).sum(2))
