"""Forward and backward together, at the sizes of models.

python benchmarks/training.py [cpu|cuda]
"""

import sys
from collections.abc import Callable
from functools import partial

import torch
from rivals import Runs, compare

import axisfold as af
from axisfold.torch import wrap

F = torch.nn.functional
DEVICE = sys.argv[1] if sys.argv[1:] else "cpu"
THEIRS = {
    "softmax": lambda x: x.softmax(-1),
    "log_softmax": lambda x: x.log_softmax(-1),
    "gelu": F.gelu,
    "layer_norm": lambda x, gamma, beta: F.layer_norm(x, gamma.shape, gamma, beta),
    "rms_norm": lambda x, gamma: F.rms_norm(x, gamma.shape, gamma, 1e-5),
    "cross_entropy": partial(F.cross_entropy, reduction="none"),
}
SHAPES = {
    "softmax": [(12 * 128, 128), (12 * 512, 512)],
    "log_softmax": [(256, 1000)],
    "gelu": [(128, 3072)],
    "layer_norm": [(512, 768), (2048, 1024)],
    "rms_norm": [(128, 4096), (1024, 2048)],
    "cross_entropy": [(256, 1000), (128, 50257)],
}


def contenders(name: str, shape: tuple[int, int]) -> Runs:
    weights = [shape[1:]] * {"layer_norm": 2, "rms_norm": 1}.get(name, 0)
    leaves = [torch.randn(each, device=DEVICE, requires_grad=True) for each in (shape, *weights)]
    labels = [torch.randint(shape[1], shape[:1], device=DEVICE)] * (name == "cross_entropy")
    incoming = torch.randn_like(THEIRS[name](*leaves, *labels))

    def step(function: Callable[..., torch.Tensor]) -> object:
        gradients = torch.autograd.grad(function(*leaves, *labels), leaves, incoming)
        torch.get_device_module(DEVICE).synchronize()
        return gradients

    functions = {
        "eager": THEIRS[name],
        "compile": torch.compile(THEIRS[name], dynamic=False),
        "axisfold": wrap(getattr(af.ops, name)),
    }
    return {who: partial(step, function) for who, function in functions.items()}


if __name__ == "__main__":
    compare({f"{n}/{s[0]}x{s[1]}": partial(contenders, n, s) for n in SHAPES for s in SHAPES[n]})
