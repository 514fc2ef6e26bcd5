import ctypes
import ctypes.util

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import special

import axisfold as af
from support import missing

softmax_qu8 = af.ops.softmax_qu8


def xnnpack_softmax(x, scale):
    library = ctypes.CDLL(ctypes.util.find_library("XNNPACK") or missing("libxnnpack-dev"))
    size, real, pointer = ctypes.c_size_t, ctypes.c_float, ctypes.c_void_p
    padded, out, operator = np.pad(x.ravel(), (0, 64)), np.empty_like(x), pointer()  # it over-reads
    channels = [size(x.shape[1])] * 3
    statuses = [
        library.xnn_initialize(None),
        library.xnn_create_softmax_nc_qu8(
            *channels, real(scale), ctypes.c_uint8(0), real(1 / 256), 0, ctypes.byref(operator)
        ),
        library.xnn_setup_softmax_nc_qu8(
            operator, size(len(x)), pointer(padded.ctypes.data), pointer(out.ctypes.data), None
        ),
        library.xnn_run_operator(operator, None),
        library.xnn_delete_operator(operator),
    ]
    assert not any(statuses)
    return out


def test_it_equals_xnnpack_up_to_512_channels(backend):
    random = np.random.default_rng(0)
    for channels in [*range(1, 513, 1 if backend == "c" else 37), 512]:
        scale = float(np.float32(10 ** random.uniform(-3, 0.5)))
        x = random.integers(random.integers(250), 256, (20, channels), np.uint8)
        assert_array_equal(softmax_qu8(x, scale, backend=backend), xnnpack_softmax(x, scale))


@pytest.mark.parametrize("channels", [513, 4096, 2**20])
def test_it_stays_close_to_softmax_above(channels):
    x = np.random.default_rng(0).integers(0, 100, (3, channels), np.uint8)
    x[:, :2] = [255, 250]
    want = np.minimum(255, 256 * special.softmax(x * 0.0625, 1))
    assert np.abs(softmax_qu8(x, 0.0625) - want).max() < 0.6


def test_ties_in_256ths_are_rounded_as_whole_numbers_are():
    x = np.random.default_rng(0).integers(0, 256, (20_000, 512), np.uint8)
    x[0] = 7  # each is exactly half a step
    weights = np.round((2**23 - 1) * np.exp(-0.25 * np.arange(256))).astype("i8")
    weight = weights[x.max(1, keepdims=True) - x]
    total = weight.sum(1, keepdims=True)
    assert_array_equal(softmax_qu8(x, 0.25), (256 * weight + total // 2) // total)


@pytest.mark.parametrize(("scale", "zero"), [(1 / 255, 0), (1 / 256, 128), (1e-6, 3), (0.3, 255)])
def test_any_output_scale_and_zero_point(scale, zero, backend):
    x = np.random.default_rng(0).integers(0, 256, (9, 40), np.uint8)
    want = np.minimum(255, special.softmax(x * 0.0625, 1) / scale + zero)
    assert np.abs(softmax_qu8(x, 0.0625, scale, zero, backend=backend) - want).max() < 0.51


@pytest.mark.parametrize(
    "scalars",
    [
        *({"input_scale": bad} for bad in (0, -1, np.nan, np.inf, 1e-40, 1e39)),
        {"output_scale": 0},
        *({"output_zero_point": bad} for bad in (-1, 256, 2**32)),
    ],
)
def test_bad_scales(scalars, backend):
    with pytest.raises(af.ArgumentError, match=f"refuses this call: {next(iter(scalars))}"):
        softmax_qu8(np.uint8([1, 2]), **{"input_scale": 1, **scalars}, backend=backend)
