"""The decoder example's products and attention, beside a ggml that is built for this processor.

python benchmarks/products.py [--threads 2] [--only Q4_0]

Both sides read the same bytes, and both times include quantising the vector.
"""

import argparse
import re
import sys
import time
from collections.abc import Callable
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Annotated

import gguf
import numpy as np
from ggml import Graph
from timing import ROUNDS, best_microseconds, summary, use_processors

import axisfold as af

sys.path.insert(0, str(Path(__file__).parents[1] / "examples/decoder"))
import llama_ops
from decoder import BLOCK, Matrix, Vector

Case = tuple[np.ndarray, Callable[[], np.ndarray], Graph]  # the right answer, our call, and ggml's

SHAPES = [(1536, 576), (49152, 576), (4096, 4096)]
K_SHAPES = [(2048, 2048), (4096, 4096)]  # rows of whole blocks of 256
K_SCALES = {"Q4_K": slice(0, 4), "Q6_K": slice(208, 210)}  # where a block has its f16 numbers


def random_matrix(kind: str, rows: int, length: int) -> np.ndarray:
    """gguf cannot quantise to the K formats, but any codes are valid."""
    random, stored = np.random.default_rng(0), gguf.GGMLQuantizationType[kind]
    if kind not in K_SCALES:
        return gguf.quantize(random.standard_normal((rows, length), np.float32), stored)
    values, size = gguf.GGML_QUANT_SIZES[stored]
    blocks = random.integers(0, 256, (rows, length // values, size), np.uint8)
    blocks[..., K_SCALES[kind]].view(np.float16)[...] = 0.01
    return blocks.reshape(rows, -1)


def product(kind: str, rows: int, length: int, vectors: int, threads: int) -> Case:
    stored = random_matrix(kind, rows, length)
    x = np.random.default_rng(1).standard_normal((vectors, length), np.float32)
    right = x @ gguf.dequantize(stored, gguf.GGMLQuantizationType[kind]).T
    graph = Graph(stored.nbytes + x.nbytes, threads)
    graph.node(
        "mul_mat", graph.tensor(stored, kind, rows, length), graph.tensor(x, "F32", *x.shape)
    )

    matrix, out = Matrix(kind, stored), np.empty_like(right)
    if vectors > 1:  # the decoder has no such product, as it takes one token at a time
        several = af.op([kind.lower()])(several_vectors)
        return right, partial(several, stored, x[:, None], out=out, threads=threads), graph
    vector = Vector(length)
    vector.values[:] = x[0]
    multiply = matrix.product(vector, out[0], threads=threads)
    blocks, quantised = vector.values.reshape(-1, BLOCK), (vector.codes, vector.scales)

    def quantise_and_multiply() -> np.ndarray:
        llama_ops.quantise(blocks, axis=0, out=quantised, threads=threads)
        return multiply()

    return right, quantise_and_multiply if matrix.is_quantised else multiply, graph


def several_vectors(w: af.Tensor, x: Annotated[af.Tensor, "f32"]) -> af.Tensor:
    return af.sum(af.cast(w, "f32") * x)


def attention(heads: int, groups: int, length: int, width: int, threads: int) -> Case:
    random = np.random.default_rng(0)
    keys, values = np.float16(random.standard_normal((2, groups, 1, length, width), np.float32))
    query = random.standard_normal((groups, heads // groups, 1, width), np.float32)
    weights = np.exp(query.astype(float) @ keys.swapaxes(2, 3) * width**-0.5)
    right = weights @ values / weights.sum(-1, keepdims=True)
    graph = Graph(keys.nbytes + values.nbytes + query.nbytes, threads)
    cache = [graph.tensor(each, "F16", groups, length, width) for each in (keys, values)]
    asked = graph.tensor(query, "F32", heads, 1, width)
    graph.node("flash_attn_ext", asked, *cache, None, width**-0.5, 0.0, 0.0)
    op = llama_ops.attention_for(width)
    return right, partial(op, keys, values, query, axis=2, threads=threads), graph


PRODUCTS = [
    *((kind, *shape, 1) for kind in ("F32", "F16", "BF16", "Q8_0", "Q4_0") for shape in SHAPES),
    *((kind, *shape, 1) for kind in K_SCALES for shape in K_SHAPES),
    ("F16", 4096, 4096, 4),
    ("F32", 100000, 384, 8),
]
CASES = {"{}/{}x{}x{}".format(*each): partial(product, *each) for each in PRODUCTS} | {
    "attention/{}x{}x{}x{}".format(*each): partial(attention, *each)
    for each in [(9, 3, 512, 64), (32, 8, 4096, 128)]
}


def measure(right: np.ndarray, ours: Callable[[], np.ndarray], graph: Graph) -> list[float]:
    times: dict[Callable[[], np.ndarray], list[float]] = {ours: [], graph: []}
    with closing(graph):
        for run in times:
            np.testing.assert_allclose(run().ravel(), right.ravel(), atol=0.1 * right.std())
        for run in [*times] * ROUNDS:
            time.sleep(0.02)  # the other side's workers spin for a while
            times[run].append(best_microseconds(run))
    return [min(each) for each in times.values()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--only", default="", help="a regular expression for the cases to run")
    args = parser.parse_args()
    if not (chosen := [name for name in CASES if re.search(args.only, name, re.IGNORECASE)]):
        parser.error(f"--only matches none of {', '.join(CASES)}")
    use_processors(args.threads)
    print("| Case | µs | ggml µs | Ratio |\n|---|--:|--:|--:|")
    ratios = {}
    for name in chosen:
        ours, theirs = measure(*CASES[name](args.threads))
        ratios[name] = theirs / ours
        print(f"| {name} | {ours:.0f} | {theirs:.0f} | {ratios[name]:.2f} |", flush=True)
    print(f"\n{summary(ratios)}")
