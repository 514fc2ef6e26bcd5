import sys

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import axisfold as af
import fake_metal
from axisfold import backends, ops
from decoding_ops import matvec
from support import normal


@pytest.fixture
def device(monkeypatch):
    device = fake_metal.Device()
    monkeypatch.setitem(sys.modules, "Metal", fake_metal.metal_module(device))
    monkeypatch.setitem(sys.modules, "objc", fake_metal.objc_module(device))
    for op in (ops.sum, ops.softmax, ops.softmax_qu8):
        monkeypatch.setattr(op, "_runners", {})
    backends._made.cache_clear()
    yield device
    backends._made.cache_clear()


def test_it_compiles_once_with_fast_math_off(device):
    for x in (normal(5, 300), normal(1, 70001), normal(9, 12)[:, :7], normal(3, 0)):
        want = special.softmax(x.astype(float), -1) if x.size else x
        assert_allclose(ops.softmax(x, backend="metal"), want, rtol=2e-6)
    (options,) = device.compiled_with
    assert (options.fast_math, options.math_mode, options.functions) == (False, 0, 1)
    assert options.version == 3 << 16 | 2
    assert len(device.pipelines) == len(set(device.pipelines))


def test_tables_and_packed_tensors(device):
    assert ops.softmax_qu8(np.uint8([3, 250, 7]), 0.25, backend="metal").tolist() == [0, 255, 0]
    got = ops.softmax(af.pack(np.zeros((1, 2), "f4")), backend="metal")
    assert_array_equal(got.data, [0.5, 0.5, 0, 0])


def test_views_keep_their_strides_so_that_lines_share_inputs(device):
    w, x, out = normal(3, 50, dtype="f2"), normal(2, 1, 50), np.full((2, 6), 7, "f4")
    matvec(w, x, out=out[:, ::2], backend=backends.find_backend("metal"))
    assert_allclose(out[:, ::2], x[:, 0] @ w.T, atol=1e-5)
    assert (out[:, 1::2] == 7).all()
    assert [kernel for kernel, _ in device.dispatched] == ["af_matvec_f16_shared_matrix"]
    assert_allclose(ops.sum(x[::-1, :, ::-1], backend="metal"), x[::-1].sum(-1), atol=1e-5)


def test_an_older_mac_with_no_window_session(device):
    sys.modules["Metal"].MTLCreateSystemDefaultDevice = lambda: None
    sys.modules["Metal"].MTLCompileOptions.new = fake_metal.Options
    assert ops.sum(np.ones(5, "f4"), backend="metal") == 5
    assert not device.compiled_with[0].fast_math
    assert device.compiled_with[0].version == 2 << 16 | 3


def test_no_buffer_outlives_its_call(device):
    assert ops.sum(np.ones(5, "f4"), backend="metal") == 5
    assert len(device.live_buffers) == 0


@pytest.mark.parametrize("heavy", ["general", "held_long"])
def test_only_a_planned_kernel_limits_the_threads(device, heavy):
    device.most_threads = lambda kernel: 448 if kernel.endswith(heavy) else 1024
    x = normal(1, 32768)
    assert_allclose(ops.softmax(x, backend="metal"), special.softmax(x.astype(float)), rtol=2e-6)
    is_held_whole = device.dispatched == [("af_softmax_f32_held_long", 1024)]
    assert is_held_whole == (heavy == "general")
    assert "af_softmax_f32_general" not in [kernel for _, kernel in device.pipelines]


@pytest.mark.parametrize("width", [8, 64])
def test_the_plan_need_not_know_the_simd_width(device, width):
    device.emulator = af.MetalEmulator(simd_width=width)
    for x in (normal(70, 2), normal(3, 100), normal(1, 9000), normal(30, 72).T):
        want = special.softmax(x.astype(float), -1)
        assert_allclose(ops.softmax(x, backend="metal"), want, rtol=2e-6)


def test_a_gpu_that_is_not_apple_silicon_is_not_available(device):
    device.family = 2002  # Mac2
    assert "metal" not in af.available_backends()
    with pytest.raises(af.DeviceError, match="need Apple silicon"):
        backends.find_backend("metal").require_tools()


def test_metals_own_errors_are_passed_on(device):
    x, out = np.ones((1, 5), "f4"), np.float32([-1])
    device.compile_error = "program_source:3: no such type"
    with pytest.raises(af.BuildError, match=device.compile_error):
        ops.sum(x, backend="metal")
    device.compile_error, device.gpu_error = None, "Caused GPU Timeout Error"
    with pytest.raises(af.DeviceError, match=device.gpu_error):
        ops.sum(x, out=out, backend="metal")
    assert out == -1
    with pytest.raises(af.DeviceError, match="more than this GPU allows"):
        ops.sum(np.ones(1 << 19, "f4"), backend="metal")


def test_the_verifier_uses_a_gpu_that_it_finds(device):
    assert "metal" in af.available_backends()
    af.verify(ops.sum, dtypes=["f32"], backends=["metal"], case="3x17x2,1,normal,strided")
    assert device.pipelines


def test_without_metal_the_error_points_to_the_emulator(device, monkeypatch):
    monkeypatch.setitem(sys.modules, "Metal", None)
    with pytest.raises(af.DeviceError, match="metal-emulator"):
        ops.sum(np.ones(5, "f4"), backend="metal")
