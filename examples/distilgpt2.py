"""Swaps a real model's layer norm, attention softmax and GELU for declared ops, and compares.

pip install '.[torch]' transformers && python examples/distilgpt2.py [MODEL_NAME_OR_FOLDER]
"""

import copy
import math
import sys
import time
from collections.abc import Callable
from typing import Any

import torch
import transformers

import axisfold as af
from axisfold.torch import wrap

PROMPT = "Inference engines write every reduction by hand, again for each dtype and layout. "
TOKENS, NEW_TOKENS, ROUNDS = 128, 12, 15


@af.op(dtypes=["f32", "bf16"])
def causal_softmax(x: af.Tensor, queries: int, scale: float) -> af.Tensor:
    """For scores as (..., queries, keys). The last query sees every key."""
    last_key = af.index(af.Outside) % queries + (af.count() - queries)
    return af.ops.softmax(af.where(af.index() <= last_key, x * scale, af.lowest))


@af.op(dtypes=["f32", "bf16"])
def gelu_tanh(x: af.Tensor) -> af.Tensor:
    """GPT-2's GELU, in which (1 + tanh(u)) / 2 is sigmoid(2 u)."""
    return x * af.sigmoid(math.sqrt(8 / math.pi) * (x + 0.044715 * x**3))


layer_norm, softmax, gelu = map(wrap, (af.ops.layer_norm, causal_softmax, gelu_tanh))


class LayerNorm(torch.nn.Module):
    def __init__(self, original: torch.nn.LayerNorm) -> None:
        super().__init__()
        self.weight, self.bias, self.eps = original.weight, original.bias, original.eps

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return layer_norm(x, self.weight, self.bias, self.eps)


class Gelu(torch.nn.Module):
    def forward(self, x: torch.Tensor) -> torch.Tensor:
        return gelu(x)


def attention(
    _: Any, query: Any, key: Any, value: Any, *__: Any, scaling: float, **___: Any
) -> Any:
    """For sequences with no padding, and no dropout."""
    weights = softmax(query @ key.mT, query.shape[-2], scaling)
    return (weights @ value).transpose(1, 2), weights


def with_declared_ops(original: Any) -> Any:
    """A model that shares the original's parameters."""
    model = copy.deepcopy(original, {id(p): p for p in original.parameters()})
    transformers.AttentionInterface.register("axisfold", attention)
    model.set_attn_implementation("axisfold")
    model.transformer.ln_f = LayerNorm(model.transformer.ln_f)
    for block in model.transformer.h:
        block.ln_1, block.ln_2, block.mlp.act = LayerNorm(block.ln_1), LayerNorm(block.ln_2), Gelu()
    return model


@torch.no_grad()
def prefill(model: Any, ids: torch.Tensor) -> torch.Tensor:
    return model(ids).logits


def decoding(model: Any, ids: torch.Tensor) -> torch.Tensor:
    return model.generate(
        ids[:, :16],
        max_new_tokens=NEW_TOKENS,
        min_new_tokens=NEW_TOKENS,
        do_sample=False,
        pad_token_id=0,
    )


def training_step(model: Any, ids: torch.Tensor) -> torch.Tensor:
    """Returns the gradient of the first layer's gamma. A rate of 0 keeps the weights comparable."""
    model.zero_grad()
    torch.nn.functional.cross_entropy(model(ids).logits[0, :-1], ids[0, 1:]).backward()
    torch.optim.SGD(model.parameters(), lr=0).step()
    return model.transformer.h[0].ln_1.weight.grad


def best_milliseconds(
    phase: Callable[..., Any], models: list[Any], ids: torch.Tensor
) -> list[float]:
    """The models take turns, so that a noisy moment is not one's alone."""
    best = [math.inf] * len(models)
    for _ in range(ROUNDS):
        for at, model in enumerate(models):
            start = time.perf_counter()
            phase(model, ids)
            best[at] = min(best[at], (time.perf_counter() - start) * 1e3)
    return best


def main(name: str = "distilbert/distilgpt2") -> bool:
    transformers.logging.set_verbosity_error()
    original = transformers.AutoModelForCausalLM.from_pretrained(name).eval()
    ids = transformers.AutoTokenizer.from_pretrained(name)(
        PROMPT * 9, return_tensors="pt"
    ).input_ids[:, :TOKENS]
    models = [original, with_declared_ops(original)]
    logits, tokens, slopes = (
        [phase(model, ids) for model in models] for phase in (prefill, decoding, training_step)
    )
    difference, is_same = float((logits[0] - logits[1]).abs().max()), torch.equal(*tokens)
    print(f"largest difference in logits: {difference:.1e}")
    print(f"in the first gamma's gradient: {float((slopes[0] - slopes[1]).abs().max()):.1e}")
    print(f"greedy decoding gives the same tokens: {is_same}")
    print(f"\n{f'ms, on {torch.get_num_threads()} threads':20}{'PyTorch':>10}{'declared':>10}")
    for phase in (prefill, decoding, training_step):
        before, after = best_milliseconds(phase, models, ids)
        title = phase.__name__.replace("_", " ")
        print(f"{title:20}{before:10.1f}{after:10.1f}{after / before - 1:+9.1%}")
    return difference < 1e-3 and is_same


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
