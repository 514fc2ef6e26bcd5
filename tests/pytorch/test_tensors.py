"""Tensors of every sort, layout and dtype, in plain calls and wrapped ones."""

import math
from typing import Annotated

import pytest

import axisfold as af
from axisfold import ops

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning", "ignore::DeprecationWarning")


def resized(tensor, size):
    tensor.untyped_storage().resize_(size)
    return tensor


UNREADABLE = {
    "freed": (lambda torch: resized(torch.ones(2, 8), 0), "storage"),
    "freed view": (lambda torch: resized(torch.ones(4, 8)[2:], 0), "storage"),
    "shrunk": (lambda torch: resized(torch.ones(4, 8)[2:], 124), "storage"),
    "sparse": (lambda torch: torch.ones(2, 8).to_sparse(), "to_dense"),
    "compressed": (lambda torch: torch.ones(2, 8).to_sparse_csr(), "to_dense"),
    "nested": (lambda torch: torch.nested.nested_tensor([torch.ones(8)] * 2), "nested"),
    "jagged": (
        lambda torch: torch.nested.nested_tensor([torch.ones(8)] * 2, layout=torch.jagged),
        "nested",
    ),
}


@pytest.mark.parametrize(("make", "cause"), UNREADABLE.values(), ids=UNREADABLE)
def test_a_tensor_with_no_plain_storage_is_refused(make, cause, torch, wrap):
    good, norm = torch.ones(2, 8), wrap(ops.add_rms_norm)
    learned = torch.ones(8, requires_grad=True)
    for _ in range(2):
        norm(good, good, good[0])
    for call in (
        lambda bad: ops.add_rms_norm(bad, good, good[0]),
        lambda bad: ops.add_rms_norm(good, bad, good[0], backend="numpy"),
        lambda bad: ops.add_rms_norm(good, good, good[0], out=(bad, None)),
        lambda bad: af.grad(ops.rms_norm, "gamma")(good, good[0], bad),
        lambda bad: norm(bad, good, good[0]),
        lambda bad: norm(good, bad, learned),
    ):
        with pytest.raises(af.ArgumentError, match=cause):
            call(make(torch))


def test_a_plain_call_refuses_a_tensor_that_is_more_than_its_memory(torch):
    x = torch.ones(2, 8)
    ops.softmax(x), ops.softmax(x)
    fake = torch._subclasses.FakeTensorMode().from_tensor(x)
    for call in (
        lambda: ops.softmax(fake),
        lambda: ops.softmax(x, out=fake),
        lambda: ops.softmax(torch.masked.masked_tensor(x, x > 0)),
        lambda: torch.func.vmap(ops.softmax)(x),
        lambda: torch.func.functionalize(ops.softmax)(x),
    ):
        with pytest.raises(af.ArgumentError, match=r"axisfold\.torch\.wrap"):
            call()

    zeros = torch._efficientzerotensor((4, 8))  # autograd's, which have no memory
    for given in (zeros, zeros[2:]):
        with pytest.raises(af.ArgumentError, match="never allocated"):
            ops.softmax(given)

    class Tagged(torch.Tensor):
        pass

    assert ops.softmax(x.as_subclass(Tagged)).tolist() == [[0.125] * 8] * 2


def test_writing_into_a_tensor_is_seen_by_autograd(torch):
    fresh, x = af.op()(lambda x: x + 7), torch.ones(3)
    for write in (
        lambda out: fresh(x, out=out),
        lambda out: fresh(x, out=out),  # by the native caller
        lambda out: fresh(x, out=out, backend="numpy"),
        lambda out: af.grad(ops.rms_norm, "gamma")(x, x, x, out=out),
    ):
        factor = torch.ones(3)
        loss = (torch.ones(3, requires_grad=True) * factor).sum()
        write(factor)
        with pytest.raises(RuntimeError, match="modified by an inplace operation"):
            loss.backward()
    with torch.inference_mode():
        assert fresh(x, out=torch.empty(3)).tolist() == [8] * 3


def test_an_integer_keeps_its_value_or_is_refused(torch, wrap):
    @af.op()
    def shifted(x, by: Annotated[af.Tensor, "i8"]):
        return x + af.cast(by, "f32")

    add, x = wrap(shifted), torch.zeros(1)
    assert add(x, torch.tensor([100], dtype=torch.uint8)).tolist() == [100]
    assert add(x.to("meta"), torch.tensor([100], device="meta")).is_meta
    for value, dtype in ((200, torch.uint8), (2**32 - 1, torch.uint32), (-129, torch.int64)):
        by = torch.tensor([value], dtype=dtype)
        with pytest.raises(af.ArgumentError, match="do not fit"):
            add(x, by)
        with pytest.raises(af.ArgumentError, match="do not fit"):
            add.operator(x, by, [0], False)


def test_the_kernel_takes_i64_labels(torch, wrap):
    loss, x = wrap(ops.cross_entropy), torch.randn(2, 3, requires_grad=True)
    labels = torch.tensor([2, 0])
    with torch.autograd.profiler.profile() as profile:
        got = loss(x, labels)
    assert not {"aten::item", "aten::_to_copy"} & {e.name for e in profile.function_events}
    want = torch.nn.functional.cross_entropy(x, labels, reduction="none")
    torch.testing.assert_close(got, want)
    torch.testing.assert_close(*(torch.autograd.grad(y.sum(), x) for y in (loss(x, labels), want)))
    assert loss(x, torch.tensor([2**32 + 1, -(2**32)])).isnan().all()
    assert loss(x.to("meta"), labels.to("meta")).shape == (2,)


def test_an_f32_residual_is_not_rounded(torch, wrap):
    x = torch.ones(1, dtype=torch.bfloat16)
    for residual in (torch.tensor([1000.25], requires_grad=learns) for learns in (False, True) * 2):
        total = wrap(ops.add_rms_norm)(x, residual, x).sum
        assert total.tolist() == [1001.25]
    total.backward(torch.tensor([1000.25]))
    assert residual.grad.tolist() == [1000.25]


def test_a_loss_is_f32_under_autocast(torch, wrap):
    logits, label = torch.tensor([[40, 0.125, -3]], dtype=torch.bfloat16), torch.tensor([1])
    loss, softmax = wrap(ops.cross_entropy), wrap(ops.softmax)
    for _ in range(2):
        assert loss(logits, label).dtype == torch.bfloat16
        with torch.autocast("cpu"):
            got, want = loss(logits, label)[0], torch.nn.functional.cross_entropy(logits, label)
            assert (got.dtype, got.item()) == (want.dtype, want.item()) == (torch.float32, 39.875)
            assert softmax(logits).dtype == torch.bfloat16


def test_a_keyword_only_scalar_stays_so(torch, wrap):
    std, x = wrap(ops.std), torch.randn(2, 5, requires_grad=True)
    for given in (x, x.detach()) * 2:
        torch.testing.assert_close(std(given, ddof=1), given.std(-1))
        with pytest.raises(af.ArgumentError, match="pass ddof, axis"):
            std(given, 1)
    for _ in range(2):
        got, want = (torch.autograd.grad(y.sum(), x) for y in (std(x, ddof=1), x.std(-1)))
        torch.testing.assert_close(got, want)


def test_results_have_the_strides_of_pytorchs(torch, wrap):
    x, ones, functional = torch.randn(2, 3, 4).transpose(1, 2), torch.ones(3), torch.nn.functional
    for op, rest, want in (
        (ops.layer_norm, (ones, ones), functional.layer_norm(x, (3,), ones, ones)),
        (ops.softmax, (), x.softmax(-1)),
        (ops.cumsum, (), x.cumsum(-1)),
        (ops.gelu, (), functional.gelu(x)),
    ):
        for given in (x, x, x.detach().requires_grad_()):
            torch.testing.assert_close(wrap(op)(given, *rest), want, check_stride=True)
        on_meta = wrap(op)(*(each.to("meta") for each in (x, *rest)))
        assert on_meta.stride() == want.stride()
    for _ in range(2):
        assert wrap(ops.sum)(x.permute(1, 0, 2)).is_contiguous()


def test_backward_saves_only_what_it_reads(torch, wrap):
    for _ in range(2):
        x = torch.tensor([1.0, 2, 3, 6], requires_grad=True)
        h = x.clone()
        h -= wrap(ops.mean)(h)
        h.backward(torch.tensor([4.0, 0, 0, 0]))
        assert x.grad.tolist() == [3, -1, -1, -1]
    h = x.clone()
    loss = wrap(ops.logsumexp)(h)
    h += math.pi
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


def test_an_earlier_call_changes_no_gradient(torch, wrap):
    @af.op()
    def weighted(x, w: af.Tensor[af.Axis, af.Inside]):
        return af.sum(x * w)

    for keepdims in (True, False, True):
        w = torch.ones(2, 1, requires_grad=True)
        y = wrap(weighted)(torch.ones(2, 2, 1), w, axis=1, keepdims=keepdims)
        y.backward(torch.tensor([1.0, 10]).reshape(y.shape))
        assert w.grad.tolist() == [[11], [11]]
