"""Tokens a second of the decoder example, beside llama.cpp on the same SmolLM2-135M file.

python benchmarks/decode.py [--threads 2] [--formats Q4_0]

It needs axisfold[decoder]. llama.cpp has its default settings, so it repacks what weights it can.
"""

import argparse
import statistics
import sys
import time
from pathlib import Path

import llama_cpp
import numpy as np
from timing import summary, use_processors

sys.path.insert(0, str(Path(__file__).parents[1] / "examples/decoder"))
from decoder import Decoder
from smollm import chat, converted, load_tokenizer

TURN = 8  # tokens that one side decodes before the other has its turn


def measure(path: Path, tokens: list[int], threads: int) -> list[float]:
    """Each side's median tokens a second, over the last third of the text."""
    peer = llama_cpp.Llama(
        str(path), n_ctx=len(tokens), n_threads=threads, n_threads_batch=threads, verbose=False
    )

    def peer_step(token: int) -> np.ndarray:
        peer.eval([token])
        logits = llama_cpp.llama_get_logits_ith(peer.ctx, -1)
        return np.ctypeslib.as_array(logits, (peer.n_vocab(),))

    times = {Decoder(path, threads).step: [], peer_step: []}
    agreements = []
    for start in range(0, len(tokens), TURN):
        last = {}
        for step, taken in times.items():
            time.sleep(0.02)  # the other side's workers spin for a while
            for token in tokens[start : start + TURN]:
                began = time.perf_counter()
                last[step] = step(token)
                taken.append(time.perf_counter() - began)
        agreements.append(np.corrcoef(*last.values())[0, 1])
    assert np.min(agreements) > 0.98, f"the logits correlate by only {np.min(agreements):.3f}"
    return [1 / statistics.median(taken[len(taken) * 2 // 3 :]) for taken in times.values()]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--threads", type=int, default=1)
    parser.add_argument("--formats", nargs="+", default=["F16", "Q8_0", "Q4_0"])
    parser.add_argument("--tokens", type=int, default=192)
    args = parser.parse_args()
    use_processors(args.threads)
    text = load_tokenizer().encode(chat("Why is the sky blue? " * args.tokens)).ids[: args.tokens]
    print("| Format | Tokens a second | llama.cpp | Ratio |\n|---|--:|--:|--:|")
    ratios = {}
    for kind in args.formats:
        ours, theirs = measure(converted(kind), text, args.threads)
        ratios[kind] = ours / theirs
        print(f"| {kind} | {ours:.1f} | {theirs:.1f} | {ratios[kind]:.2f} |", flush=True)
    print(f"\n{summary(ratios)}")
