import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import special

import axisfold as af
from axisfold import ops
from axisfold.cli.traffic import count_traffic
from support import normal


@pytest.mark.parametrize("width", [8, 16, 32, 64])
@pytest.mark.parametrize("most", [1, 24, 100, 1024])
def test_any_simd_width_and_thread_limit(width, most):
    gpu = af.MetalEmulator(width, most)
    for shape in [(70, 2, 1), (3, 100, 1), (2, 3000, 1), (1, 9000, 3), (2, 30, 70)]:
        x = normal(1 + np.prod(shape))[1:].reshape(shape)  # aligned only to its element
        want = special.softmax(x.astype(float), 1)
        assert_allclose(ops.softmax(x, axis=1, backend=gpu), want, rtol=3e-6)


@pytest.mark.parametrize(
    ("op", "shape", "most_reads"),
    [
        (ops.sum, (1, 1 << 21, 1), 1.1),
        (ops.sum, (1, 400_000, 3), 1.1),
        (ops.sum, (1, 1100, 1024), 1.1),
        (ops.sum, (300_000, 4, 1), 1.1),
        (ops.softmax, (300, 4096, 1), 1.1),
        (ops.softmax, (4, 300_000, 1), 3.1),
    ],
)
def test_large_inputs_are_read_sparingly_side_by_side_by_many_groups(op, shape, most_reads):
    counts = count_traffic(op.select(["f32"])[0], shape, {})
    assert 1 <= counts.reads_per_byte <= most_reads
    assert counts.neighbouring > 0.9
    assert counts.threadgroups >= 64
