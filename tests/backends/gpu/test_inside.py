"""What ops that fold over inside ask of a GPU in particular: blocks, wide states, small devices."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import axisfold as af
from axisfold import Axis, Inside, Outside, Tensor
from axisfold.backends.cuda.emulator import CudaEmulator
from axisfold.backends.metal.strict import check_strictly
from axisfold.calling.arguments import bind
from axisfold.cli.traffic import count_traffic
from decoding_ops import attention, matvec, q8_0
from rotation import share_of
from support import clang, generate, normal, run, write

EMULATORS = [af.MetalEmulator, CudaEmulator]


@af.op(["f32"], inside=(6, 20))
def attend(x, q: Tensor[Outside, Inside], bias: Tensor[Axis, Inside] = 0.5):
    score = af.sum(x * q, over=Inside)
    return af.sum(af.ops.softmax(score) * (x + bias)), score, af.mean(x)


@af.op(["f32"], inside=256)
def widest(x, k: int):
    four = af.reduce_kind((0, 0, af.lowest, af.highest))(
        lambda a, b: (a[0] + b[0], a[1] + b[1], af.maximum(a[2], b[2]), af.minimum(a[3], b[3]))
    )
    return *four(x, -x, x, x), af.cumsum(x), af.top_k(af.sum(x, over=Inside), k)[0]


@pytest.mark.parametrize("emulator", EMULATORS)
def test_long_lines_of_each_size_in_any_layout(emulator):
    log = []
    for shape, bias in [((1, 4500, 3, 2), ()), ((2, 30, 4, 5), (normal(30, 4, 5, seed=2),))]:
        x = normal(*shape[::-1]).T[:, ::-1]
        q = np.broadcast_to(normal(shape[3], seed=1), (shape[0], *shape[2:]))
        got = attend(x, q, *bias, axis=1, backend=emulator(traffic=log))
        score = (x.astype(float) * q[:, None]).sum((2, 3))
        mixed = special.softmax(score, 1)[..., None, None] * (x + (bias or [0.5])[0])
        for own, want in zip(got, [mixed.sum(1), score, x.mean(1, float)], strict=True):
            assert_allclose(own, want, rtol=1e-5, atol=2e-6)
    assert log[0].threadgroups > 1


@pytest.mark.parametrize("gpu", [af.MetalEmulator(8, 24), af.MetalEmulator(64)])
def test_a_pass_runs_if_any_place_in_inside_needs_it(gpu):
    x = np.ones((3, 200, 6), np.float32)
    x[1, :, 4] = 3e38
    _, _, mean = attend(x, np.zeros((3, 6), np.float32), axis=1, backend=gpu)
    assert_allclose(mean, x[:, 0], rtol=1e-6)


@pytest.mark.parametrize("emulator", EMULATORS)
def test_the_widest_states_fit_threadgroup_memory(emulator):
    x = np.random.default_rng(0).integers(-9, 9, (300, 256)).astype(np.float32)
    x[270, 7] = np.inf  # from here the scan goes in order
    got = widest(x, 256, axis=0, backend=emulator(order="reverse"))
    want = x.sum(0), -x.sum(0), x.max(0), x.min(0), x.cumsum(0), -np.sort(-x.sum(1))[:256]
    for own, right in zip(got, want, strict=True):
        assert_array_equal(own, right)


def test_a_thread_without_a_line_reads_nothing_beyond_the_last():
    @af.op(["f32"], inside=4)
    def centred(x, q: Tensor[Outside, Inside]):
        return x - af.sum(af.sum(x) * q, over=Inside)

    x, q = normal(5, 7, 4), normal(5, 4, seed=1)
    want = x - (x.sum(1) * q).sum(1)[:, None, None]
    assert_allclose(centred(x, q, axis=1, backend="metal-emulator"), want, atol=1e-5)


def test_a_long_sum_is_taken_in_blocks_and_reads_each_byte_once():
    op = af.op(["f32"], inside=512)(lambda x: af.sum(x, over=Inside))
    tenths = np.full((1, 512), 0.1, np.float32)
    assert_allclose(op(tenths, axis=0, backend="metal-emulator"), [51.2], rtol=3e-7)
    assert count_traffic(op.select()[0], (2, 9, 512), {}).reads_per_byte == 1


@pytest.mark.parametrize("language", share_of(["metal", "cuda"], 2))
@pytest.mark.parametrize(
    ("op", "shape", "broadcast", "most_reads", "threadgroups"),
    [
        (q8_0, (2048, 18, 32), {}, 1.001, 128),
        (matvec, (2048, 576, 1), {"x": [0]}, 1.001, 128),
        (matvec, (4, 256, 1024, 1), {"w": [0], "x": [1]}, 1.001, 64),
        (attention, (2, 4, 1024, 128), {"keys": [1], "values": [1]}, 1.05, 16),
    ],
)
def test_weights_and_caches_are_read_once(op, shape, broadcast, most_reads, threadgroups, language):
    counts = count_traffic(op.select()[0], shape, {}, language, broadcast)
    assert 1 <= counts.reads_per_byte <= most_reads
    assert counts.neighbouring > 0.9
    assert counts.threadgroups >= threadgroups


@pytest.mark.parametrize("emulator", EMULATORS)
def test_a_block_of_little_weight_may_hold_huge_values(emulator):
    """Under its own maximum, its weighted sum overflows."""
    keys, values = np.zeros((2, 300, 20), "f4")
    keys[-1, 0], values[:-1], values[:, 1] = 800, 3e38, 1
    values[7, 2] = np.inf
    got = attention(keys, values, np.ones(20, "f4"), axis=0, backend=emulator())
    assert_allclose(got[:3], [299 * np.exp(-80) * 3e38, 1, np.inf], rtol=1e-5)


@pytest.mark.parametrize("emulator", EMULATORS)
def test_a_lane_does_not_overwrite_what_another_has_yet_to_read(emulator):
    @af.op(["f32"], inside=32)
    def rescale(x, d: Tensor[Outside, Axis]):
        return x * d, d + 1, af.sum(af.sum(x, over=Inside))

    x, d = normal(2, 5, 32), normal(2, 5, 1, seed=1)
    want = x * d
    call = bind(rescale.programs, [x, d], {}, 1)
    call.outputs = [x, d, np.empty((2, 1, 1), "f4")]
    emulator().runner(call.program)(call)
    assert_array_equal(x, want)


def test_vectors_with_scales_of_their_own_share_the_matrix():
    @af.op(["f32"], inside=8)
    def product(w, w_scale: Tensor[Outside, Axis], x, x_scale: Tensor[Outside, Axis]):
        return af.sum(af.sum(w * x, over=Inside) * (w_scale * x_scale))

    w, x, log = normal(1, 16, 64, 8), normal(8, 1, 64, 8, seed=1), []
    gpu = af.MetalEmulator(order="forward", traffic=log)
    got = product(w, w[..., :1].copy(), x, x[..., :1].copy(), axis=2, backend=gpu)
    assert_allclose(got, (w * x * w[..., :1] * x[..., :1]).sum((2, 3)), atol=1e-4)
    assert log[0].bytes_read[0] == w.nbytes


def test_a_centre_for_each_place_in_inside():
    @af.op(["f32"], inside=8)
    def centred(k, q: Tensor[Outside, Inside]):
        score = af.sum(k, over=Inside)
        return af.sum(score - af.mean(score) * q)

    k, q = normal(2, 50, 8), normal(2, 8, seed=1)
    want = k.sum((1, 2))[:, None] * (1 - q)
    assert_allclose(centred(k, q, axis=1, backend="metal-emulator"), want, atol=1e-4)


def test_attention_with_a_sink_reads_its_cache_once():
    @af.op(["f32"], inside=8)
    def with_sink(keys, values, sink: Tensor[Outside]):
        score = af.sum(keys, over=Inside)
        top = af.maximum(af.max(score), sink)
        weight = af.exp(score - top)
        return af.sum(weight * values) / (af.sum(weight) + af.exp(sink - top))

    (keys, values), sinks, log = normal(2, 4, 1300, 8), np.float32([-np.inf, 9, 200, 0]), []
    keys[3] = -np.inf
    shares = special.softmax(np.column_stack([keys.sum(2, float), sinks]), 1)[:, :-1, None]
    got = with_sink(keys, values, sinks, axis=1, backend=CudaEmulator(order="forward", traffic=log))
    assert_allclose(got, (shares * values).sum(1), atol=2e-6)
    assert sum(each.bytes_read[0] for each in log) == keys.nbytes


def test_each_row_of_a_band_knows_its_place():
    op = af.op(["i32"])(lambda w, x: af.sum(w * x + af.index(Outside)))
    w, x = np.ones((1, 3, 9), "i4"), np.ones((5, 1, 9), "i4")
    assert_array_equal(op(w, x, backend="metal-emulator").ravel(), 9 + 9 * np.arange(15))


def test_every_entry_point_makes_the_same_plan(tmp_path):
    """The emulators follow that of `_nd`."""
    source = write(tmp_path / "ops.py", """
        import axisfold as af

        @af.op(["f32"], inside=(4, 6))
        def pool(x):
            return af.sum(x * af.max(x, over=af.Inside))
    """)  # fmt: skip
    write(tmp_path / "main.c", """
        #include <stdio.h>
        #include <string.h>
        #include "af_metal.h"
        static af_metal_plan plain, strided, nd;
        int main(void) {
            const af_metal_limits limits = {1024, 32};
            const size_t shape[4] = {2, 9000, 2, 3};
            const ptrdiff_t x[4] = {54000, 6, 3, 1}, out[4] = {6, 0, 3, 1};
            printf("%d", af_pool_f32_metal_plan(2, 9000, 5, limits, &plain) == AF_UNSUPPORTED);
            printf(" %d", af_pool_f32_metal_plan(2, 9000, 6, limits, &plain));
            printf("%d", af_pool_f32_strided_metal_plan(2, 9000, 6, 54000, limits, &strided));
            printf("%d", af_pool_f32_nd_metal_plan(shape, 4, 2, x, out, limits, &nd));
            printf(" %d%d", !memcmp(&plain, &nd, sizeof nd), !memcmp(&strided, &nd, sizeof nd));
            printf(" %u", nd.dispatch_count);
        }
    """)  # fmt: skip
    generate(source, tmp_path, "--languages=metal")
    planner = (tmp_path / "metal").glob("*.c")
    run("cc", "-Wall", "-Wextra", "-Werror", "-Imetal", "-I.", "main.c", *planner, cwd=tmp_path)
    assert run(tmp_path / "a.out") == "1 000 11 2"


@pytest.mark.parametrize("op", [attend, widest, attention])
def test_the_text_is_strict_metal(op, monkeypatch):
    monkeypatch.setenv("CLANG", clang())
    assert "Wide<" in op.source("metal")
    check_strictly(op.source("metal"))


def test_the_text_of_bands_is_strict_metal(monkeypatch):
    monkeypatch.setenv("CLANG", clang())
    for op in (matvec, q8_0):
        check_strictly(op.source("metal"))
