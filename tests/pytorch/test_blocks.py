"""Ops that fold over inside, beside PyTorch's own autograd."""

import numpy as np
import pytest

import axisfold as af
from axisfold import Axis, Inside, Outside, Tensor


def attention(keys, values, query: Tensor[Outside, Inside]):
    score = af.sum(keys * query, over=Inside) / 8
    weight = af.exp(score - af.max(score))
    return af.sum(weight * values) / af.sum(weight)


def block_norm(x, gain: Tensor[Axis], shift: Tensor[Axis, Inside]):
    return x * af.rsqrt(af.mean(x * x, over=Inside) + 1) * gain + shift


def running_peak(x, d: Tensor[Outside, Axis]):
    return af.max(af.cumsum(x * d), over=Inside)


def best_scores(x, q: Tensor[Inside]):
    return af.top_k(af.sum(x * q, over=Inside), 2)[0]


CASES = {  # the shapes, whose axis is -2, and PyTorch's version
    attention: (
        [(2, 1, 7, 128), (2, 1, 7, 128), (2, 3, 1, 128)],
        lambda k, v, q: (((k * q).sum(-1, True) / 8).softmax(-2) * v).sum(-2),
    ),
    block_norm: (
        [(3, 5, 32), (5,), (5, 32)],
        lambda x, gain, shift: x / (x.square().mean(-1, True) + 1).sqrt() * gain[:, None] + shift,
    ),
    running_peak: ([(3, 5, 8), (3, 5)], lambda x, d: (x * d[..., None]).cumsum(1).amax(-1)),
    best_scores: ([(3, 5, 8), (8,)], lambda x, q: (x @ q).topk(2).values),
}


def case(function, torch):
    shapes, theirs = CASES[function]
    torch.manual_seed(0)
    given = [torch.randn(shape, requires_grad=True) for shape in shapes]
    want = theirs(*given)
    incoming = torch.randn_like(want)
    slopes = torch.autograd.grad(want, given, incoming)
    return af.op(inside=shapes[0][-1])(function), given, want, incoming, slopes


@pytest.mark.parametrize("function", CASES)
def test_the_interpreters_gradients(function, torch):
    op, given, _, incoming, slopes = case(function, torch)
    gradient = af.grad(op, [spec.name for spec in op.select()[0].inputs])
    found = gradient(*[t.detach().numpy() for t in (*given, incoming)], axis=-2, backend="numpy")
    for ours, theirs in zip(found, slopes, strict=True):
        np.testing.assert_allclose(ours, theirs.numpy(), atol=1e-5, rtol=1e-4, strict=True)


@pytest.mark.parametrize("function", CASES)
def test_meta_tensors_get_the_shapes(function, torch, wrap):
    op, given, want, incoming, _ = case(function, torch)
    given = [each.to("meta") for each in given]
    got = wrap(op)(*given, axis=-2)
    slopes = torch.autograd.grad(got, given, incoming.to("meta"))
    assert [each.shape for each in (got, *slopes)] == [each.shape for each in (want, *given)]


@pytest.mark.parametrize("function", CASES)
def test_autograd(function, torch, wrap):
    op, given, want, incoming, slopes = case(function, torch)
    for _ in range(2):  # the second goes through the native caller
        got = wrap(op)(*given, axis=-2)
        torch.testing.assert_close(got, want)
        torch.testing.assert_close(torch.autograd.grad(got, given, incoming), slopes)
