"""Times the CUDA kernels beside PyTorch, torch.compile and a copy, as a Markdown table.

python benchmarks/gpu.py        (needs an NVIDIA GPU, and PyTorch with Triton)
"""

import statistics

import torch
from torch.nn import functional
from triton.testing import do_bench

import axisfold as af

TORCH = {
    "sum": lambda x: x.sum(1),
    "mean": lambda x: x.mean(1),
    "max": lambda x: x.amax(1),
    "argmax": lambda x: x.argmax(1),
    "var": lambda x: x.var(1, correction=0),
    "logsumexp": lambda x: x.logsumexp(1),
    "softmax": lambda x: x.softmax(1),
    "layer_norm": lambda x, gamma, beta: functional.layer_norm(x, gamma.shape, gamma, beta),
    "rms_norm": lambda x, gamma: functional.rms_norm(x, gamma.shape, gamma, 1e-5),
}
CASES = """
    sum/f32/65536x768 sum/f32/1x67108864 sum/f32/1x8192x8192 sum/f32/16777216x4 sum/f16/65536x768
    mean/f32/524288x49 mean/f32/256x49x2048 mean/f32/1x8294400x3 max/f32/512x256x196
    argmax/f32/256x151936 argmax/f32/1x151936 var/f32/65536x768 logsumexp/f32/1024x50257
    softmax/f32/393216x128 softmax/f32/16384x4096 softmax/f32/8192x8192 softmax/f32/256x151936
    softmax/f32/4x151936 softmax/f32/16x21x65536 softmax/f16/32768x2048 layer_norm/f32/65536x768
    layer_norm/f16/16384x4096 rms_norm/f16/16384x4096 rms_norm/f16/8192x8192
"""


def microseconds(function, *arguments, **options):
    """As a CUDA graph, which leaves Python out. The cache is flushed between runs."""
    function(*arguments, **options)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        function(*arguments, **options)
    return 1000 * do_bench(graph.replay, warmup=5, rep=30, return_mode="median")


def main():
    source = torch.randn(1 << 28, device="cuda")
    rate = 2 * source.nbytes / microseconds(torch.empty_like(source).copy_, source)
    print(f"{torch.cuda.get_device_name()}, which copies {rate / 1000:.0f} GB/s\n")
    print("| Case | µs | A copy | PyTorch | torch.compile | Ratio |\n|---|" + "--:|" * 5)
    ratios = []
    for case in CASES.split():
        name, dtype, extents = case.split("/")
        shape, op, peer = tuple(map(int, extents.split("x"))), getattr(af.ops, name), TORCH[name]
        shapes = [shape] + [shape[1:2]] * (peer.__code__.co_argcount - 1)
        dtype = {"f32": torch.float32, "f16": torch.float16}[dtype]
        inputs = [torch.randn(each, device="cuda", dtype=dtype) for each in shapes]
        want = peer(*(each.double() for each in inputs))
        got = op(*inputs, axis=1, backend="cuda")
        assert (got - want).double().norm() <= 1e-3 * want.double().norm(), case
        torch.compiler.reset()
        peers = [microseconds(f, *inputs) for f in (peer, torch.compile(peer, dynamic=False))]
        ours = microseconds(op, *inputs, axis=1, backend="cuda")
        ratios.append(min(peers) / ours)
        times = [ours, sum(each.nbytes for each in (*inputs, got)) / rate, *peers]
        print(
            f"| {case} |", *(f"{each:.0f} |" for each in times), f"{ratios[-1]:.2f} |", flush=True
        )
    print(f"\nGeometric mean {statistics.geometric_mean(ratios):.2f}, worst {min(ratios):.2f}")


if __name__ == "__main__":
    main()
