"""PyTorch's and CuPy's arrays on a real GPU. `make test-gpu` runs these."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import axisfold as af
from axisfold import ops

if "cuda" not in af.available_backends():
    pytest.skip("there is no NVIDIA GPU", allow_module_level=True)
torch = pytest.importorskip("torch")
close = torch.testing.assert_close
CUDA = {"backend": "cuda"}


def randn(*shape, dtype=torch.float32):
    return torch.randn(*shape, device="cuda", dtype=dtype)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float64])
@pytest.mark.parametrize(
    "shape", [(7, 50257), (300, 49), (2, 3, 1000), (1, 3_000_001), (9, 32768), (0, 4)]
)
def test_tensors_and_views_in_place(shape, dtype):
    for x in (randn(*shape, dtype=dtype), randn(*shape, dtype=dtype)[..., 1:].transpose(0, 1)):
        for axis in range(x.ndim):
            close(ops.softmax(x, axis=axis, **CUDA), x.double().softmax(axis).to(dtype))
        close(ops.var(x, **CUDA), x.double().var(-1, correction=0).to(dtype), equal_nan=True)


def test_out_weights_and_labels_of_other_dtypes():
    x, gamma = randn(5, 300, dtype=torch.bfloat16), randn(300)
    want = torch.nn.functional.rms_norm(x.float(), (300,), gamma, 1e-5).bfloat16()
    for weights in (gamma, gamma.double(), gamma.cpu().numpy()):
        close(ops.rms_norm(x, weights, **CUDA), want)
    x, labels = x.float(), torch.arange(5, device="cuda")
    want = torch.nn.functional.cross_entropy(x, labels, reduction="none")
    close(ops.cross_entropy(x, labels, **CUDA), want)
    want = x[:, 1:].softmax(-1)
    ops.softmax(x[:, 1:], out=x[:, :-1], **CUDA)
    close(x[:, :-1], want)


def test_refusals():
    x = randn(2, 3)
    with pytest.raises(
        af.ArgumentError, match="`gamma` is on the CPU and the first argument on GPU 0"
    ):
        ops.rms_norm(x, torch.ones(3), **CUDA)
    with pytest.raises(af.ArgumentError, match="`gamma` has the shape"):
        ops.rms_norm(x, randn(2), **CUDA)
    with pytest.raises(af.ArgumentError, match="empty axis"):
        ops.max(x[:, :0], **CUDA)
    with pytest.raises(af.ArgumentError, match="CPU memory"):
        ops.sum(x)


def test_rows_past_2_to_the_31():
    x = torch.ones(524289, 4096, dtype=torch.bfloat16, device="cuda")
    x[-1] = -3
    assert ops.sum(x, **CUDA)[-2:].tolist() == [4096, -12288]
    assert ops.min(x, axis=None, **CUDA) == -3
    assert ops.min(x, axis=0, **CUDA).max() == -3


def test_a_graph_captures_the_callers_stream():
    x, graph = torch.ones(1 << 20, device="cuda"), torch.cuda.CUDAGraph()
    ops.sum(x, **CUDA)
    with torch.cuda.graph(graph):
        total = ops.sum(x, **CUDA)
    x.fill_(2)
    graph.replay()
    assert total == 2097152


def test_cupy():
    cupy = pytest.importorskip("cupy")
    with cupy.cuda.Stream():
        x = cupy.arange(3004, dtype="f4")[1:].reshape(3, 1001)
        for _ in range(2):
            assert ops.sum(x, **CUDA).get().tolist() == [501501, 1503502, 2505503]
        assert_allclose(ops.mean(cupy.ones(1 << 22, "f4")[::-1], **CUDA).get(), 1)
        assert ops.rms_norm(x[:, :1], [2], eps=0, **CUDA).get().tolist() == [[2]] * 3


def test_numpy_arrays_go_there_and_back():
    assert ops.softmax_qu8(np.uint8([3, 250, 7]), 0.25, **CUDA).tolist() == [0, 255, 0]
