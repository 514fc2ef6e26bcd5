"""The fused kernels of examples/transformer.py, and what a small call costs.

python benchmarks/fused.py
"""

import runpy
from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any

import torch
from rivals import Runs, compare

import axisfold as af
from axisfold.torch import wrap

F = torch.nn.functional
OPS = runpy.run_path(str(Path(__file__).parents[1] / "examples/transformer.py"))
LATER = torch.ones(256, 256, dtype=torch.bool).triu(1)


def channels_first(x: Any, gamma: Any, beta: Any) -> Any:
    return F.group_norm(x.flatten(1, 2), 32, gamma.flatten(), beta.flatten()).view(x.shape)


def channels_last(x: Any, gamma: Any, beta: Any) -> Any:
    images = x.view(len(x), 32, 32, -1).permute(0, 3, 1, 2)
    return (
        F.group_norm(images, 32, gamma.flatten(), beta.flatten()).permute(0, 2, 3, 1).view(x.shape)
    )


def quantized(x: Any) -> Any:
    scale = x.abs().amax(-1) / 127
    return scale, (x / scale[:, None]).round().to(torch.int8)


def routed(x: Any) -> Any:
    logits, experts = x.topk(8)
    return logits.softmax(-1), experts


def add_rms_norm(x: Any, residual: Any, gamma: Any) -> Any:
    return F.rms_norm(total := x + residual, gamma.shape, gamma, 1e-5), total


FUSED = [  # the op, its inputs' shapes, its options, and PyTorch's version
    (af.ops.add_rms_norm, [(128, 4096), (128, 4096), (4096,)], {}, add_rms_norm),
    (OPS["group_norm"], [(2, 32, 10, 1024), *[(32, 10, 1)] * 2], {"axis": (2, 3)}, channels_first),
    (OPS["group_norm"], [(2, 1024, 32, 10), *[(32, 10)] * 2], {"axis": (1, 3)}, channels_last),
    (
        OPS["causal_softmax"],
        [(12, 256, 256)],
        {},
        lambda x: x.masked_fill(LATER, -torch.inf).softmax(-1),
    ),
    (OPS["quantize_rows"], [(128, 4096)], {}, quantized),
    (OPS["quantize_rows"], [(16384, 32)], {}, quantized),
    (af.ops.gelu, [(128, 3072)], {}, F.gelu),
    (OPS["swiglu"], [(64, 5632)] * 2, {}, lambda x, up: F.silu(x) * up),
    (af.ops.cumsum, [(512, 768)], {}, lambda x: x.cumsum(1)),
    (af.ops.cumsum, [(8, 256, 196)], {"axis": 1}, lambda x: x.cumsum(1)),
    (OPS["router"], [(2048, 128)], {"k": 8}, routed),
    (af.ops.top_k, [(4, 151936)], {"k": 50}, lambda x: tuple(x.topk(50))),
]
SMALL = [
    (af.ops.sum, [(1, 768)], {}, lambda x: x.sum(-1)),
    (af.ops.softmax, [(4, 50)], {}, lambda x: x.softmax(-1)),
    (
        af.ops.layer_norm,
        [(1, 768), (768,), (768,)],
        {},
        lambda x, g, b: F.layer_norm(x, (768,), g, b),
    ),
]


def contenders(op: af.Op, shapes: Sequence[Any], options: Any, theirs: Callable[..., Any]) -> Runs:
    tensors = [torch.randn(shape) for shape in shapes]
    functions = {
        "eager": theirs,
        "compile": torch.compile(theirs, dynamic=False),
        "axisfold": partial(wrap(op), **options),
    }
    return {who: partial(function, *tensors) for who, function in functions.items()}


if __name__ == "__main__":
    torch.manual_seed(0)
    for cases in (FUSED, SMALL):
        compare(
            {f"{c[0].name}/{'x'.join(map(str, c[1][0]))}": partial(contenders, *c) for c in cases}
        )
