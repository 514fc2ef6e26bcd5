import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import axisfold as af
from axisfold import ops
from axisfold.backends.cuda.emulator import CudaEmulator, recorded_plan
from axisfold.backends.cuda.program import cuda_program
from axisfold.backends.gpu.plan import Dispatch
from axisfold.backends.gpu.tuning import tune
from axisfold.calling.arguments import bind
from axisfold.cli.traffic import count_traffic
from axisfold.lowering.online import online_form
from axisfold.lowering.schedule import make_schedule
from rotation import share_of
from support import generate, normal, run, write

QUICK = CudaEmulator(order="forward")


@pytest.mark.parametrize("width", [8, 16, 32, 64])
@pytest.mark.parametrize("most", [1, 24, 100, 1024])
def test_any_simd_width_and_thread_limit(width, most):
    gpu = af.MetalEmulator(width, most)
    for shape in [(70, 2, 1), (3, 100, 1), (2, 3000, 1), (1, 9000, 3), (2, 30, 70), (2, 30, 72)]:
        x = normal(1 + np.prod(shape))[1:].reshape(shape)  # aligned only to its element
        want = special.softmax(x.astype(float), 1)
        assert_allclose(ops.softmax(x, axis=1, backend=gpu), want, rtol=3e-6)


@pytest.mark.parametrize("language", share_of(["metal", "cuda"], 2))
@pytest.mark.parametrize(
    ("op", "shape", "most_reads"),
    [
        (ops.sum, (1, 1 << 21, 1), 1.05),
        (ops.sum, (1, 400_000, 3), 1.05),
        (ops.sum, (1, 2200, 1024), 1.1),
        (ops.sum, (300_000, 4, 1), 1.05),
        (ops.softmax, (100, 4096, 1), 1.05),
        (ops.softmax, (64, 32768, 1), 1.05),
        (ops.softmax, (2, 151_936, 1), 2.05),
        (ops.softmax, (1, 600_001, 1), 2.05),
        (ops.layer_norm, (8, 50_000, 1), 2.05),
        (ops.logsumexp, (8, 50_257, 1), 1.05),
    ],
)
def test_large_inputs_are_read_sparingly_side_by_side_by_many_groups(
    op, shape, most_reads, language
):
    counts = count_traffic(op.select(["f32"])[0], shape, {}, language)
    assert 1 <= counts.reads_per_byte <= most_reads
    assert counts.neighbouring > 0.9
    assert counts.threadgroups >= 64


@pytest.mark.parametrize("length", [40_000, 300_001])
def test_one_reading_gives_what_two_would(length):
    x = np.stack([normal(length), np.linspace(-50, 50, length), np.full(length, 1e7)]).astype("f4")
    x[0, : length // 2], x[2] = -np.inf, x[2] + np.arange(length) % 3
    assert_allclose(
        ops.softmax(x, backend=QUICK), special.softmax(x.astype(float), -1), rtol=1e-5, atol=1e-37
    )
    assert_allclose(ops.var(x[1:], backend=QUICK), x[1:].var(-1, float), rtol=2e-6)
    hard = np.full((4, length), [[-np.inf], [0.1], [0], [0]], "f4")
    hard[2, -1], hard[3, -1] = np.inf, np.nan
    assert_allclose(
        ops.logsumexp(hard, backend=QUICK), special.logsumexp(hard.astype(float), -1), rtol=2e-7
    )
    assert ops.var(hard[1], backend=QUICK) == 0


@pytest.mark.parametrize(
    ("is_online", "body"),
    [
        (True, lambda x, t=2.0: af.sum(af.exp((x - af.max(x)) / t))),
        (True, lambda x, y: af.sum(af.exp(x * y - af.max(x * y)))),
        (True, lambda x: af.sum(af.exp(x - af.maximum(af.max(x), 0)))),
        (False, lambda x, y: af.sum(af.exp(x - af.max(y)))),
        (False, lambda x: af.sum(af.exp(x - 2 * af.max(x)))),
        (False, lambda x: af.sum(af.tanh(x - af.max(x)))),
    ],
)
def test_the_online_rule_knows_no_op(is_online, body):
    assert bool(online_form(make_schedule(af.op()(body).select()[0]))) == is_online


@pytest.mark.parametrize(
    ("passes", "mixed"),
    [
        (3, lambda e, v: af.sum(e * v) / af.sum(e)),
        (3, lambda e, v: af.sum(e / af.sum(e) * v)),
        (3, lambda e, v: af.sum(v * (e * (1 / af.sum(e))))),
        (2, lambda e, v: af.sum(e * af.sum(e) * v)),
        (0, lambda e, v: af.sum(e * e * v)),
    ],
)
def test_it_takes_weighted_sums_beside_a_fold_over_inside(passes, mixed):
    @af.op(inside=8)
    def attend(keys, values):
        score = af.sum(keys, over=af.Inside)
        return mixed(af.exp(score - af.max(score)), values)

    assert len(tune(attend.select()[0]).online_passes) == passes
    keys, values = normal(2, 2, 1300, 8)
    if passes == 3:
        want = (special.softmax(keys.sum(2, float), 1)[..., None] * values).sum(1)
        assert_allclose(attend(keys, values, axis=1, backend=QUICK), want, atol=2e-6)


def test_a_grid_is_one_dimensional():
    """A grid's y and z stop at 65535, so x must count every threadgroup."""
    for shape in [(65537, 2, 1), (1, 2, 65537)]:
        x, log = np.arange(2 * 65537, dtype="f4").reshape(shape), []
        gpu = af.MetalEmulator(max_threads=1, order="forward", traffic=log)
        assert_array_equal(ops.sum(x, axis=1, backend=gpu), x.sum(1))
        assert [each.threadgroups for each in log] == [65537]

    # CUDA's threadgroups are too large to emulate so many, and each takes only its own lines.
    def cuda_grid(rows):
        call = bind(ops.sum.programs, [np.broadcast_to(np.float32(0), (rows, 2))], {}, -1)
        call.outputs = [np.lib.stride_tricks.as_strided(np.empty(1, "f4"), (rows, 1), (4, 4))]
        (dispatch,) = recorded_plan(cuda_program(call.program), call).dispatches
        return dispatch.threadgroups

    assert cuda_grid(1 << 25) == cuda_grid(1 << 15) << 10 > 65535
    with pytest.raises(af.ArgumentError):
        cuda_grid(1 << 40)


@pytest.mark.parametrize("length", [1000, 40_000])
@pytest.mark.parametrize("fold", ["none", "sum", "scan"])
def test_an_output_may_replace_an_input_that_the_whole_line_reads(fold, length):
    @af.op(["f32"])
    def rescale(x, old: af.Tensor[af.Outside]):
        full = af.cummax(x) if fold == "scan" else x
        return full * old, old + (1 if fold == "none" else af.sum(x))

    x, scale = np.ones((2, length), "f4"), np.float32([[3], [5]])
    want = x * scale, scale + (1 if fold == "none" else length)
    call = bind(rescale.programs, [x, scale], {}, 1)
    call.outputs = [x, scale]
    af.MetalEmulator().runner(call.program)(call)
    assert_array_equal(x, want[0])
    assert_array_equal(scale, want[1])


def test_a_careful_pass_on_a_short_line_takes_no_dispatch():
    x, log = normal(2, 1000, 40), []
    x[1, :, 7] *= 1e30
    got = ops.l2_norm(x, axis=1, backend=CudaEmulator(order="forward", traffic=log))
    assert_allclose(got, np.linalg.norm(x.astype(float), axis=1), rtol=1e-6)
    assert len(log) == 2


def test_neighbouring_lanes_take_neighbouring_elements():
    shifted = af.op()(lambda x: x - af.shift(x, 1))
    for op in (shifted, ops.moving_mean, ops.median):
        assert count_traffic(op.select(["f32"])[0], (3, 1000, 1), {}).neighbouring > 0.9


def test_the_scratch_size_of_some_extents_serves_any_strides(tmp_path):
    source = write(tmp_path / "ops.py", """
        from axisfold.ops import cumsum, softmax, var
        from decoding_ops import attention, q8_0
        __all__ = ["attention", "cumsum", "q8_0", "softmax", "var"]
    """)  # fmt: skip
    write(tmp_path / "main.c", """
        #include <stdio.h>
        #include <stdlib.h>
        #include "af_metal.c"
        static af_gpu_plan plan;
        static size_t up_to(int bits) { return 1 + (size_t)rand() % (1u << rand() % bits); }
        int main(void) {
            const af_gpu_op *ops[] = {&cumsum_f32_op, &softmax_f32_op, &var_f32_op,
                                      &attention_f32_op, &q8_0_i8_op};
            const af_device h100 = {1024, 32, 132 * 2048};
            int short_of_it = 0, needing = 0;
            for (int trial = 0; trial < 50000; trial++) {
                const af_gpu_op *op = ops[trial % 5];
                size_t inside = rand() % 2 ? 1 : up_to(12);
                if (op->signature.folds_inside) inside = op->lanes * op->places;
                const size_t extents[3] = {up_to(12), up_to(22), inside};
                af_shape shape;
                af_metal_any_loops(&shape, &op->signature, extents, 3, 2, NULL);
                const size_t most = af_metal_most_scratch(op, &shape, h100);
                for (size_t d = 0; trial % 2 && d < shape.rank; d++) {
                    shape.dimensions[d].stride[0] = (ptrdiff_t)up_to(12) - 1;
                }
                if (af_metal_make_plan(&plan, op, &shape, h100) != AF_OK) return 1;
                short_of_it += plan.scratch_size > most, needing += plan.scratch_size > 0;
            }
            printf("%d %d", short_of_it, needing > 10000);
        }
    """)  # fmt: skip
    generate(source, tmp_path, "--languages=metal", "--dtypes=f32,i8")
    run("cc", "-O1", "-Imetal", "main.c", "metal/af_metal_planner.c", cwd=tmp_path)
    assert run(tmp_path / "a.out") == "0 1"


def test_a_vector_load_from_an_offset_view():
    x = np.arange(3004, dtype="f4")[1:].reshape(3, 1001)
    assert ops.sum(x, backend="cuda-emulator").tolist() == [501501, 1503502, 2505503]


def test_the_emulator_reports_a_misaligned_vector():
    source = """
extern "C" __global__ void copy(const float *x, float *y) {
    const uint4 v = *(const uint4 *)x;
    y[0] = float(v.x);
}
"""
    x, y = np.zeros(8, "f4"), np.ones(1, "f4")
    QUICK.dispatch(source, Dispatch("copy", 1, 1, b""), [x, y], [1])
    with pytest.raises(af.DeviceError, match="misaligned vector access"):
        QUICK.dispatch(source, Dispatch("copy", 1, 1, b""), [x[1:], y], [1])


def test_two_ops_of_one_name_have_their_own_threadgroup_memory():
    x = np.arange(3000, dtype="f4")
    largest, smallest = af.op()(lambda x: af.max(x)), af.op()(lambda x: af.min(x))
    assert (largest(x, backend=QUICK), smallest(x, backend=QUICK)) == (2999, 0)
