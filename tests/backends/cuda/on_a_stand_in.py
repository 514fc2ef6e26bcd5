"""`backend="cuda"` on a stand-in driver. test_builds.py runs these in a process of their own."""

import sys
import tracemalloc
from typing import Annotated

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import axisfold as af
import fake_cuda
from axisfold import ops
from axisfold.backends.cuda import nvidia
from axisfold.callable_op import Op
from axisfold.verification.subjects import chosen_subjects
from support import normal

CUDA = {"backend": "cuda"}


@af.op()
def weigh(x, weight: af.Tensor = 1):
    return x * weight, af.sum(x * weight)


@pytest.fixture(scope="session")
def loaded_driver(tmp_path_factory):
    return fake_cuda.Driver(tmp_path_factory.mktemp("driver"))


@pytest.fixture(autouse=True)
def driver(loaded_driver, monkeypatch):
    compile_cubin = nvidia.cubin

    def cubin(label, source, target):
        image = compile_cubin(label, source, target)
        loaded_driver.sources[image] = source
        return image

    monkeypatch.setattr(nvidia, "cubin", cubin)
    loaded_driver.reset()
    yield loaded_driver
    assert not loaded_driver.owned
    assert len(loaded_driver.contexts) == 1


@pytest.fixture
def cupy(driver, monkeypatch):
    monkeypatch.setitem(sys.modules, "cupy", fake_cuda.cupy_module(driver))
    return sys.modules["cupy"]


def uncalled(op):
    """Its first call takes the checked path, and later ones the native caller."""
    return Op(op.select())


def test_numpy_arrays_go_there_and_back():
    for x in (normal(3, 100), normal(9, 12)[::-2, 1:], normal(1, 70001), normal(0, 4)):
        assert_allclose(ops.sum(x, **CUDA), x.sum(-1, float), atol=1e-3)
    assert ops.softmax_qu8(np.uint8([3, 250, 7]), 0.25, **CUDA).tolist() == [0, 255, 0]


def test_the_verifier_uses_a_gpu_that_it_finds(driver):
    assert "cuda" in af.available_backends()
    af.verify(ops.sum, dtypes=["f32"], backends=["cuda"], case="3x17x2,1,normal,strided")
    assert driver.launches


def test_device_arrays_stay_there_and_use_their_stream(driver, cupy):
    op = uncalled(ops.sum)
    for x in (normal(3, 100), normal(3, 100, seed=1), normal(2, 70001)):
        assert_allclose(op(cupy.array(x), **CUDA).get(), x.sum(-1, float), atol=1e-3)
        view = cupy.array(x)[::-1, 1:50]
        assert_allclose(op(view, axis=0, **CUDA).get(), x[:, 1:50].sum(0, float), atol=1e-5)
    assert {launch.stream for launch in driver.launches} == {0x100}


def test_a_second_gpu_leaves_the_callers_context(driver, cupy):
    driver.contexts[0] = 1
    with cupy.cuda.Device(1):
        x = cupy.array(np.float32([[1, 2], [3, 4]]))
    total = ops.sum(x, **CUDA)
    assert (total.device.id, total.get().tolist()) == (1, [3, 7])
    assert [(launch.device, launch.stream) for launch in driver.launches] == [(1, 0x101)]
    assert driver.contexts == [1]
    with pytest.raises(af.ArgumentError, match="on GPU 0 and the first argument on GPU 1"):
        weigh(x, cupy.array(np.ones(2, "f4")), **CUDA)


def test_weights_that_are_left_out_broadcast_or_converted(cupy):
    x, row = np.arange(6, dtype="f4").reshape(2, 3), np.float32([2, 0, -1])
    assert weigh(cupy.array(x), **CUDA)[1].get().tolist() == [3, 12]
    on_the_host = [row, row.tolist(), np.broadcast_to(row.astype(float), (2, 3))]
    for weight in (cupy.array(row), cupy.array(row, "f8"), cupy.array(row, "i4"), *on_the_host):
        products, totals = weigh(cupy.array(x), weight, **CUDA)
        assert_array_equal(products.get(), x * row)
        assert totals.get().tolist() == [-2, 1]


def test_a_first_argument_that_is_broadcast(cupy):
    x, rows = np.float32([2, 0, -1]), np.arange(6, dtype="f4").reshape(2, 3)
    for weight in (cupy.array(rows), rows):
        products, totals = weigh(cupy.array(x), weight, axis=1, **CUDA)
        assert_array_equal(products.get(), x * rows)
        assert totals.get().tolist() == [-2, 1]


def test_i64_labels_are_not_read_by_the_host(cupy):
    @af.op()
    def pick(x, label: Annotated[af.Tensor[af.Outside, af.Inside], "i32"]):
        return af.sum(af.where(af.index() == label, x, 0))

    x, labels = cupy.array(np.float32([[1, 2], [3, 4], [5, 6]])), cupy.array([1, 0, 1 << 32])
    del labels.min, labels.max
    assert pick(x, labels, **CUDA).get().tolist() == [2, 3, 0]


def test_out_may_be_the_input_or_overlap_it(cupy):
    x, total = cupy.array(np.float32([[1, 2, 3, 4]])), cupy.empty((1,), "f4")
    assert uncalled(weigh)(x, [2], out=(x, total), **CUDA) == (x, total)
    assert (x.get().tolist(), total.get().tolist()) == ([[2, 4, 6, 8]], [20])
    weigh(x[:, :-1], out=(x[:, 1:], None), **CUDA)
    assert x.get().tolist() == [[2, 2, 4, 6]]


def test_refusals(driver, cupy):
    x = cupy.array(normal(2, 3))
    for message, weight, out in [
        ("`weight` has the shape", cupy.array(normal(2)), None),
        ("2 output", None, x),
        (r"must be float32 of shape \(2,\)", None, (x, cupy.empty((3,), "f4"))),
        ("not float64", None, (x, cupy.empty((2,), "f8"))),
        ("`out` is on the CPU", None, (x, np.empty(2, "f4"))),
        ("overlap", None, (x, x[:, 0])),
    ]:
        with pytest.raises(af.ArgumentError, match=message):
            weigh(x, weight, out=out, **CUDA)
    assert not driver.launches


@pytest.mark.parametrize("shape", [(5000, 2), (1, 70001)], ids=["result", "scratch"])
def test_running_out_of_memory_is_the_librarys_own_error(driver, cupy, shape):
    op, x = uncalled(ops.sum), cupy.array(np.ones(shape, "f4"))
    for _ in range(2):
        driver.has_room = lambda size: size in (4, x.view.nbytes)  # one total, or a copy
        with pytest.raises(fake_cuda.OutOfMemoryError):
            op(x, **CUDA)
        driver.reset()
        assert (op(x, **CUDA).get() == shape[1]).all()


def test_running_out_of_memory_for_a_copy(driver):
    driver.has_room = lambda size: size < 1000
    with pytest.raises(af.DeviceError, match="CUDA_ERROR_OUT_OF_MEMORY"):
        weigh(normal(300, 1), **CUDA)


def test_a_failed_launch_is_reported_for_that_call_alone(driver, cupy, monkeypatch):
    driver.launch_error = fake_cuda.OUT_OF_RESOURCES
    for x in (normal(2, 3), cupy.array(normal(2, 3))):
        with pytest.raises(af.DeviceError, match="CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES"):
            ops.sum(x, **CUDA)
    one = cupy.array(np.ones(1, "f4"))
    endless = type(one)(np.lib.stride_tricks.as_strided(one.view, (1 << 60,), (0,)), one.device)
    monkeypatch.setattr(cupy, "array", lambda values, *_, **__: values)  # too long to copy
    with pytest.raises(af.ArgumentError, match="unsupported"):
        ops.sum(endless, **CUDA)


@pytest.mark.parametrize(
    ("fact", "value", "reason"),
    [
        ("capabilities", [(3, 5)], r"sm_35, which NVRTC \d+\.\d+ does not support; .* older"),
        ("capabilities", [(99, 0)], r"sm_990, which NVRTC \d+\.\d+ does not support; .* newer"),
        ("version", 11080, "driver is for CUDA 11"),
    ],
)
def test_a_gpu_that_nvrtc_cannot_serve_is_not_available(driver, fact, value, reason):
    setattr(driver, fact, value)
    op = af.op()(lambda x: af.sum(x + 19))
    assert "cuda" not in af.available_backends()
    assert "cuda" not in chosen_subjects(None)  # what af.verify checks
    with pytest.raises(af.DeviceError, match=reason):
        op(normal(3), **CUDA)


@pytest.mark.parametrize("has_out", [False, True])
def test_a_first_call_takes_no_host_memory_of_the_tensors_size(driver, cupy, has_out):
    driver.runs_kernels = False
    weigh(cupy.empty((1, 4), "f4"), **CUDA)  # compiles
    x, weight = cupy.empty((2048, 2048), "f4"), cupy.empty((2048, 2048), "f8")
    out = (cupy.empty(x.shape, "f4"), None) if has_out else None
    tracemalloc.start()
    try:
        uncalled(weigh)(x, weight, out=out, **CUDA)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert len(driver.launches) == 2
    assert peak < x.view.nbytes / 16


def test_the_driver_gets_a_grid_of_one_dimension(driver, cupy):
    driver.runs_kernels = False
    for rows in (1 << 16, 1 << 24):
        ops.sum(cupy.empty((rows, 4), "f4"), **CUDA)
    (few, *_), many = (launch.grid for launch in driver.launches)
    assert many == (few << 8, 1, 1)
    assert many[0] > 65535
