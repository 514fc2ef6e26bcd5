import pytest

from axisfold import ops
from axisfold.backends.cpu.explain import cpu_plans, dense_call
from support import axisfold


def plan(op, shape, threads=1):
    (found,), _ = cpu_plans(dense_call(op.select(["f32"])[0], shape, threads), "generic")
    return found


@pytest.mark.parametrize(
    ("shape", "loops", "reason", "buffered"),
    [
        ((512, 768, 1), "rows", "the axis is contiguous", []),
        ((8, 256, 196), "columns", "the inside fills vectors", []),
        ((65536, 2, 1), "columns", "the rows are too short for vectors", ["x", "out"]),
        ((1, 307200, 3), "columns", "the lines fill vectors once each has", []),
    ],
)
def test_the_shape_picks_the_loops(shape, loops, reason, buffered):
    found = plan(ops.softmax, shape)
    assert (found.loops, [*found.buffered]) == (loops, buffered)
    assert found.reason.startswith(reason)


def test_threads_take_tiles_or_else_share_the_axis():
    many, one, small = (plan(ops.sum, s, 4) for s in [(4096, 768, 1), (1, 1 << 22, 1), (4, 64, 1)])
    assert (many.shares_axis, one.shares_axis) == (False, True)
    assert min(many.tasks, one.tasks) >= 4
    assert small.tasks == 1


def test_chunks_do_not_depend_on_threads_or_outside():
    plans = [plan(ops.sum, (outside, 100_003, 1), n) for outside, n in [(1, 1), (1, 8), (50, 3)]]
    assert len({(each.chunks, each.chunk_length) for each in plans}) == 1


def test_show_explains_a_shape():
    printed = axisfold("show", "softmax", "--shape", "8x256x196", "--dtype", "f32", "--threads", 2)
    assert "columns, as the inside fills vectors" in printed
    assert "tasks take whole tiles" in printed
