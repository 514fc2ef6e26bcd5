import pytest

import axisfold as af


def test_a_broadcast_half_is_summed_before_it_is_rounded(torch, wrap):
    x = torch.tensor([[2048, 1], [-2048, 0]], dtype=torch.float16)
    mask = torch.ones(1, dtype=torch.float16, requires_grad=True)
    wrap(af.ops.spatial_product)(x, mask).sum().backward()
    assert mask.grad.tolist() == [1]


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (af.ops.logcumsumexp, lambda x: x.logcumsumexp(-1)),
        (af.op(["f32"])(lambda x: af.top_k(x, 3)[0]), lambda x: x.topk(3).values),
    ],
)
def test_the_hessian_is_pytorchs(ours, theirs, torch, wrap):
    x = torch.tensor([0.5, -1, 2, 0, 1.5])
    got, want = (
        torch.autograd.functional.hessian(lambda x, f=f: f(x).cumsum(-1).square().sum(), x)
        for f in (wrap(ours), theirs)
    )
    torch.testing.assert_close(got, want)


def test_a_first_argument_that_is_broadcast(torch, wrap):
    op = af.op()(lambda w, x: (af.sum(w * x), w - x))
    w, x = torch.randn(5, 8, requires_grad=True), torch.randn(3, 1, 8, requires_grad=True)
    want = (w * x).sum(-1), w - x
    incoming = [torch.randn_like(each) for each in want]
    slopes = torch.autograd.grad(want, (w, x), incoming)
    compiled = torch.compile(
        lambda *a: wrapped(*a), fullgraph=True, backend="aot_eager", dynamic=True
    )
    wrapped = wrap(op)
    for call in [wrapped, wrapped, compiled]:
        got = call(w, x)
        torch.testing.assert_close(got, want)
        torch.testing.assert_close(torch.autograd.grad(got, (w, x), incoming), slopes)
    assert [each.shape for each in wrapped(w.to("meta"), x.to("meta"))] == [(3, 5), (3, 5, 8)]
    torch.testing.assert_close(wrapped(w, x, axis=None)[0], (w * x).sum())
    torch.testing.assert_close(wrap(af.grad(op))(w, x, *incoming), slopes[0])
