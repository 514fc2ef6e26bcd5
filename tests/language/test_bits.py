"""16-bit integers, bitcasts, popcounts and tables of constants, beside NumPy and Python."""

from typing import Annotated

import numpy as np
import pytest
from ml_dtypes import bfloat16
from numpy.testing import assert_array_equal

import axisfold as af

BACKENDS = ["numpy", "c", "metal-emulator", "cuda-emulator"]
LEVELS = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113]
PENALTIES = np.float32([0.1, -np.inf, 1e-40, np.nan, -0.0])
levels = af.table(LEVELS, dtype="i8")


@af.op(["i16"])
def pieces(x, half: Annotated[af.Tensor, "f16"], wide: Annotated[af.Tensor, "i64"], n: int):
    unsigned, word = af.bitcast(x, "u16"), af.cast(wide, "u32")
    return (
        *(x * x + 30000, unsigned - 40000, af.sum(x), af.max(unsigned)),
        *(af.popcount(x), af.popcount(word), af.popcount(wide), af.popcount(n)),
        *(af.bitcast(half, "u16"), af.bitcast(half * 3, "i16"), af.bitcast(x, "f16")),
        af.bitcast(af.bitcast(x & ~0x4000, "bf16"), "i16"),
        af.bitcast(af.bitcast(word >> 9, "f32"), "i32"),  # subnormal, which Metal's sums flush
        *(levels[x >> 10], levels[n] + levels[99], af.table(PENALTIES, "f32")[x % 5]),
        af.table([True, False], "bool")[x & 1],
    )


def ones(array):
    return [each.bit_count() for each in array.view(f"u{array.itemsize}").tolist()]


@pytest.mark.parametrize("backend", BACKENDS)
@np.errstate(all="ignore")
def test_each_piece_gives_what_numpy_and_python_do(backend):
    random = np.random.default_rng(0)
    edges = [0, 1, 0x3FF, 0x7BFF, 0x7C00, 0x7FFF, 0x8000, 0x8001, 0xFC00, 0xFFFF]
    unsigned = np.uint16([*edges, *random.integers(65536, size=1001)])
    x, wide = unsigned.view(np.int16), random.integers(-(2**63), 2**63, unsigned.size)
    half = np.where(np.isnan(x.view(np.float16)), 1, x.view(np.float16))
    word = wide.astype(np.uint32)
    wanted = [
        *(x * x + np.int16(30000), unsigned - np.uint16(40000), x.sum(dtype=np.int32), 65535),
        *(ones(x), ones(word), ones(wide), 63),
        *(half.view(np.uint16), (half * np.float16(3)).view(np.int16), x.view(np.float16)),
        *(x & ~0x4000, word >> 9),
        *(np.take(LEVELS, x >> 10, mode="clip"), -127 + 113, PENALTIES[x % 5], x % 2 == 0),
    ]
    got = pieces(x, half, wide, -3, backend=backend)
    for at, (ours, theirs) in enumerate(zip(got, wanted, strict=True)):
        assert_array_equal(ours, theirs, f"result {at}")
    assert [each.dtype.name for each in got[:5]] == ["int16", "uint16", "int32", "uint16", "int16"]


def test_a_bitcast_rounds_a_half_first_and_has_no_gradient():
    @af.op(["bf16"])
    def tripled(x):
        return af.bitcast(x * 3, "u16")

    @af.op(["f64"])
    def times_own_copy(x):
        return x * af.bitcast(af.bitcast(x, "i64"), "f64")

    x = np.linspace(-9, 9, 50)
    brain = x.astype(bfloat16)
    assert_array_equal(tripled(brain, backend="numpy"), (brain * bfloat16(3)).view(np.uint16))
    slope = af.grad(times_own_copy)(x, np.ones(50), backend="numpy")
    assert_array_equal(slope, x)


def test_a_constant_index_gives_a_constant():
    assert (levels[3].node.op, levels[3].node.attr, levels[-1].node.attr) == ("const", -65, -127)


@pytest.mark.parametrize(
    ("dtype", "function", "message"),
    [
        ("f32", lambda x: af.bitcast(x, "i16"), "32 bits and i16 has 16.*one of f32, i32, u32"),
        ("u8", lambda x: af.bitcast(x, "bool"), "does not work on bool"),
        ("f32", lambda x: af.bitcast(1, "f32"), "needs a value with a dtype"),
        ("f16", lambda x: af.popcount(x), r'not f16.*af.bitcast\(value, "i16"\)'),
        ("u8", lambda x: af.table([1, 128], "i8")[x], "entry 1 .*128, does not fit in i8"),
        ("u8", lambda x: af.table([0.5], "i32")[x], "0.5, does not fit in i32"),
        ("u8", lambda x: af.table([1e5], "f16")[x], "does not fit in f16"),
        ("u8", lambda x: af.table([[1], [2, 3]], "i8")[x], "flat list of numbers"),
        ("u8", lambda x: af.table([], "i8")[x], "from 1 to 4096 constants, not 0"),
        ("u8", lambda x: af.table([1])[x], "its values and a dtype"),
        ("u8", lambda x: af.table(4, dtype="i8")[x], "needs a function"),
        ("u16", lambda x: af.sum(x * x), r'af.cast\(a, "i64"\)'),
        ("i8", lambda x: x * af.cast(x, "f32"), r'af.cast\(value, "f32"\)'),
        ("i8", lambda x: x + af.cast(x, "u8"), r'af.cast\(value, "i32"\)'),
        ("i32", lambda x: x + af.cast(x, "u32"), r'af.cast\(value, "i64"\)'),
        ("f16", lambda x: x + af.cast(x, "bf16"), r'af.cast\(value, "f32"\)'),
        ("i16", lambda x: x + af.cast(x, "f16"), r'af.cast\(value, "f32"\)'),
        ("i32", lambda x: x * 0.5, r'af.cast\(value, "f64"\)'),
        ("i64", lambda x: af.sqrt(x), "no float holds every i64"),
    ],
)
def test_a_mistake_gets_advice_that_loses_no_value(dtype, function, message):
    with pytest.raises(af.DefinitionError, match=message):
        af.op([dtype])(function)
