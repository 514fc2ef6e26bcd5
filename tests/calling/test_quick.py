"""The native caller takes ordinary calls, and does with them what the checked path would."""

import random
import sys
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import axisfold as af
from axisfold import ops
from random_programs import scattered
from support import normal, python


@af.op(["f32", "bf16"])
def mixed(
    x, gain: af.Tensor[af.Axis], bias: af.Tensor[af.Outside, af.Inside], y, n: int = 2, s=0.5
):
    z = af.where(af.index() < n, x * gain + bias, y * s)
    return z, af.max(z)


def checked(op, *args, axis=-1, keepdims=False, out=None, **named):
    return op._checked_call(args, named, axis, keepdims, out, "c", None)


def quickly(op, *args, axis=-1, keepdims=False, out=None, **named):
    return op.quick["c"].call(args, named, axis, keepdims, out, None)


def random_call(draw):
    shape = [draw.choice([1, 2, 3, 5, 18]) for _ in range(draw.randint(1, 4))]
    axes = sorted(draw.sample(range(len(shape)), draw.randint(1, len(shape))))
    dtype = draw.choice(["f4", "f4", ml_dtypes.bfloat16])

    def tensor(dimensions):
        full = [n if d in dimensions and draw.random() < 0.8 else 1 for d, n in enumerate(shape)]
        own = [full[d] for d in dimensions]
        array = normal(*draw.choice([full, own, full[min(dimensions, default=0) :]]) or [1])
        return scattered(array.astype(draw.choice([dtype, dtype, "f4", "f8"])), draw)

    lines = [d for d in range(len(shape)) if d not in axes]
    x = scattered(normal(*shape).astype(dtype), draw)
    named = {"y": tensor(range(len(shape))), "axis": tuple(axes), "keepdims": draw.random() < 0.5}
    named |= draw.choice([{}, {"n": np.int8(3)}, {"s": np.float32(3), "n": 1}, {"s": 2}])
    return (x, tensor(axes), tensor(lines)), named


def test_it_agrees_with_the_checked_path():
    draw, taken = random.Random(0), 0
    for _ in range(600):
        args, named = random_call(draw)
        try:
            want = checked(mixed, *args, **named)
        except af.ArgumentError:
            assert quickly(mixed, *args, **named) is None
            continue
        out = draw.choice(
            [None, tuple(scattered(np.zeros_like(each), draw) for each in want if each.ndim)]
        )
        got = quickly(mixed, *args, out=out if out and len(out) == 2 else None, **named)
        for ours, theirs in zip(got or (), want, strict=False):
            assert_array_equal(ours, theirs, strict=True)
        taken += got is not None
    assert taken > 400


def test_it_takes_unaligned_weights_and_memory_maps(tmp_path):
    x, gamma = normal(3, 40), normal(40, seed=1)
    (tmp_path / "weights").write_bytes(b"\0" + gamma.tobytes())
    mapped = np.memmap(tmp_path / "weights", "f4", "r", offset=1)
    assert_array_equal(ops.rms_norm(x, gamma), quickly(ops.rms_norm, x, mapped))


def test_it_takes_a_wider_form_that_is_the_only_one_compiled():
    loss, x, labels = af.op()(ops.cross_entropy.__wrapped__), np.zeros((2, 4), "f4"), [0, 3]
    loss(x, labels)
    assert_allclose(quickly(loss, x, np.int64(labels)), [np.log(4)] * 2, rtol=1e-6)


def test_a_result_has_its_inputs_memory_order():
    x = normal(4, 5, 6).transpose(2, 0, 1)
    assert ops.softmax(x).strides == quickly(ops.softmax, x).strides == x.strides


def test_it_keeps_nothing():
    pool, eps = normal(1 << 12), np.float32(0.1)
    ops.rms_norm(pool, pool)
    counts = sys.getrefcount(pool), sys.getrefcount(eps)
    tracemalloc.start()
    for k in range(100_000):
        rows, length = 1 + k % 50, 1 + k // 50
        x = (
            np.broadcast_to(pool[:length], (rows, length))
            if length < 60
            else pool[k % 50 :][:length]
        )
        ops.rms_norm(x, pool[:length], eps=eps)
        quickly(ops.rms_norm, x, pool, eps)
    del x
    kept = tracemalloc.get_traced_memory()[0]
    tracemalloc.stop()
    assert kept < 50_000
    assert (sys.getrefcount(pool), sys.getrefcount(eps)) == counts


@pytest.mark.parametrize("shape", [(4,), (1, 4), (3, 1), (3, 4), (), (1, 3, 4)])
def test_a_lower_rank_broadcasts_from_the_right(shape, backend):
    x, y = normal(2, 3, 4), np.full(shape, 2, "f4").cumsum().reshape(shape)
    product = af.op()(lambda x, y: x * y)
    for _ in range(2):
        assert_array_equal(product(x, y, axis=1, backend=backend), x * y)


def test_its_own_dimensions_come_before_broadcasting():
    x, gamma = np.ones((3, 3), "f4"), np.float32([1, 2, 3])
    for given in (gamma, gamma[:, None]) * 2:
        assert_allclose(ops.rms_norm(x, given, axis=0, eps=0), x * gamma[:, None])


def test_importing_loads_no_generator_and_traces_nothing():
    loaded = python("import sys, axisfold; print(*sys.modules)").split()
    assert not {"jinja2", "cffi", "filelock", "torch", "axisfold.ops.reductions"} & {*loaded}


def test_an_interruption_is_not_swallowed():
    class Interrupted:
        is_first = True

        def __array__(self, *_, **__):
            if self.is_first:
                self.is_first = False
                raise KeyboardInterrupt
            return np.ones(3, "f4")

    ops.sum(np.ones(3, "f4"))
    with pytest.raises(KeyboardInterrupt):
        ops.sum(Interrupted())


def test_a_broadcast_input_gives_one_layout_on_every_call():
    x = np.broadcast_to(np.ones((30, 1), "f4"), (30, 50))

    @af.op()
    def doubled(x):
        return x * 2

    assert doubled(x).strides == doubled(x).strides


def test_a_dtype_that_numpy_does_not_know_yet_is_still_converted():
    script = """
from typing import Annotated
import numpy as np, axisfold as af
from axisfold.backends import find_backend

@af.op()
def biased(x, bias: Annotated[af.Tensor, "bf16"]):
    return x + af.cast(bias, "f32")

(program,) = biased.select()
biased.use("c", program, find_backend("c").runner(program))  # as a wheel does
print(biased(np.zeros(4, "f4"), np.float32([1, 2, 3, 4])).tolist())
"""
    assert python(script).strip() == "[1.0, 2.0, 3.0, 4.0]"
