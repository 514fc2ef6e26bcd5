"""Times the Metal kernels beside MLX, as a Markdown table.

python benchmarks/metal.py [CASE...]        (needs Apple silicon, and mlx)

Both sides run a case 20 times in a row. Ours is timed by the GPU's clock. MLX's time includes
handing the run over once, so small cases favour ours.
"""

import runpy
import sys
import time
from pathlib import Path

import mlx.core as mx
import numpy as np
from timing import summary

import axisfold as af
from axisfold.backends import find_backend
from axisfold.calling.arguments import bind
from axisfold.calling.outputs import prepare_outputs

LLAMA = runpy.run_path(str(Path(__file__).parents[1] / "examples/decoder/llama_ops.py"))
CASES = """
    sum/16384x768 sum/1x16777216 sum/1x4096x4096 max/64x256x196 argmax/8x151936 var/16384x768
    logsumexp/256x50257 softmax/98304x128 softmax/4096x4096 softmax/4x151936 softmax/4x21x65536
    layer_norm/16384x768 rms_norm/4096x4096 f16/4096x4096 f16/49152x576 q8_0/4096x4096
    q8_0/49152x576 q4_0/4096x4096 q4_0/49152x576 attention/3x3x512x64 attention/8x4x4096x128
"""
NORMS = {"layer_norm": 2, "rms_norm": 1}  # and their weights
ROUNDS = 5


def normal(*shape, dtype="f4"):
    return np.random.default_rng(shape).standard_normal(shape, "f4").astype(dtype)


def built_in(name, *shape):
    """Each case gives our op, its arguments, its axis, and the same in MLX."""
    arrays = [normal(*shape), *[normal(shape[1])] * NORMS.get(name, 0)]
    theirs = [*map(mx.array, arrays)]
    if name in NORMS:
        return getattr(af.ops, name), arrays, 1, lambda: getattr(mx.fast, name)(*theirs, 1e-5)
    return getattr(af.ops, name), arrays, 1, lambda: getattr(mx, name)(*theirs, axis=1)


def float_product(_, rows, length):
    w, x = normal(rows, length, dtype="f2"), normal(length, dtype="f2")
    matrix, vector = mx.array(w), mx.array(x)
    return LLAMA["float_product"], [w, x.astype("f4")], 1, lambda: matrix @ vector


def quantised_product(name, rows, length):
    """The same weights, in GGUF's blocks and in MLX's groups. Ours takes a quantised vector."""
    bits, blocks, random = int(name[1]), length // 32, np.random.default_rng(0)
    zero, d = 1 << bits - 1, normal(rows, blocks, 1, dtype="f2")
    codes = random.integers(2 * zero, size=(rows, blocks, 32), dtype="u1")
    x, dx = random.integers(-127, 128, (blocks, 32), "i1"), abs(normal(blocks, 1)) / 127
    if bits == 8:
        ours, packed, vector = (codes - 128).view("i1"), codes, [x]
    else:
        ours, vector = codes[..., :16] | codes[..., 16:] << 4, [x[:, :16], x[:, 16:]]
        packed = codes[..., ::2] | codes[..., 1::2] << 4
    stored = np.empty((rows, blocks), [("d", "f2", (1,)), ("w", ours.dtype, ours.shape[2:])])
    stored["d"], stored["w"] = d, ours
    scales = mx.array(d[..., 0].astype("f4"))
    theirs = [mx.array((x * dx).reshape(1, -1)), mx.array(packed.reshape(rows, -1).view("u4"))]
    theirs += [scales, -zero * scales]
    arrays = [stored["w"], stored["d"], *vector, dx]
    return (
        LLAMA[f"{name}_product"],
        arrays,
        1,
        lambda: mx.quantized_matmul(*theirs, group_size=32, bits=bits),
    )


def attention(_, groups, heads, length, width):
    keys, values = normal(2, groups, 1, length, width, dtype="f2")
    query = normal(groups, heads, 1, width, dtype="f2")
    theirs = [mx.array(each.reshape(1, -1, *each.shape[2:])) for each in (query, keys, values)]
    arrays = [keys, values, query.astype("f4")]
    attend = mx.fast.scaled_dot_product_attention
    return LLAMA["attention_for"](width), arrays, 2, lambda: attend(*theirs, scale=width**-0.5)


OTHERS = {
    "f16": float_product,
    "q8_0": quantised_product,
    "q4_0": quantised_product,
    "attention": attention,
}


def their_seconds(peer, repeats):
    results = [peer() for _ in range(repeats)]
    start = time.perf_counter()
    mx.eval(results)
    return (time.perf_counter() - start) / repeats


def main(cases):
    gpu, ratios = find_backend("metal"), {}
    print("| Case | µs | MLX µs | Ratio |\n|---|--:|--:|--:|")
    for case in cases:
        name, extents = case.split("/")
        op, arrays, axis, peer = OTHERS.get(name, built_in)(name, *map(int, extents.split("x")))
        got, want = np.ravel(op(*arrays, axis=axis, backend=gpu)), np.array(peer(), float).ravel()
        assert np.linalg.norm(got - want) <= 1e-2 * np.linalg.norm(want), case
        call = bind(op.programs, arrays, {}, axis)
        prepare_outputs(call, False, None)
        rounds = [(gpu.seconds(call), their_seconds(peer, gpu.repeats)) for _ in range(ROUNDS)]
        ours, theirs = 1e6 * np.min(rounds, axis=0)
        ratios[case] = theirs / ours
        print(f"| {case} | {ours:.0f} | {theirs:.0f} | {ratios[case]:.2f} |", flush=True)
    print(summary(ratios))


if __name__ == "__main__":
    main(sys.argv[1:] or CASES.split())
