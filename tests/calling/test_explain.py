import numpy as np
import pytest

import axisfold as af
from axisfold import ops
from support import normal


def lines(text, label):
    return [line[11:] for line in text.splitlines() if line.startswith(f"  {label} ")]


@pytest.mark.parametrize(
    ("x", "axis", "loops", "buffered"),
    [
        (normal(3, 40), 1, "rows, as the axis is contiguous; so small a call", []),
        (normal(64, 768), 1, "rows, as the axis is contiguous", []),
        (normal(64, 768).T, 0, "rows, as the axis is contiguous", []),
        (normal(64, 768), 0, "columns, as the inside fills vectors", []),
        (normal(64, 768).T, 1, "columns, as neighbouring lines fill vectors", []),
        (normal(64, 768)[:, ::-1], 1, "rows, as neighbours along the axis", ["x"]),
        (normal(64, 768)[:, ::32], 1, "columns, as a line's elements lie a vector or more", ["x"]),
        (normal(5000, 2), 1, "columns, as the rows are too short for vectors", ["x", "out"]),
    ],
)
def test_a_view_gets_its_own_plan(x, axis, loops, buffered):
    text = ops.softmax.explain(x, axis=axis, threads=1)
    assert lines(text, "loops")[0].startswith(loops)
    assert lines(text, "copied") == ["nothing"]
    names = [line.partition(",")[0] for line in lines(text, "buffered") if "nothing" not in line]
    assert names[:1] == buffered[:1]
    assert set(buffered) <= set(names)


def test_what_is_copied_and_why():
    x, gamma = normal(64, 768), normal(768)
    unaligned = np.frombuffer(bytes(1) + gamma.tobytes(), "f4", offset=1)
    for given, why in [
        (gamma.astype("f8"), "it is converted from float64 to float32"),
        (gamma.astype(">f4"), "its bytes are not in this machine's order"),
        (gamma.tolist(), "it is a list, not an array"),
        (unaligned, "its elements are not aligned"),
    ]:
        assert lines(ops.rms_norm.explain(x, given, eps=0.5), "copied") == [f"gamma, as {why}"]
    broadcast = ops.rms_norm.explain(x, gamma[:1])
    assert lines(broadcast, "copied") == ["nothing"]
    assert lines(broadcast, "buffered")[0].startswith("gamma, as it is ")
    scattered = normal(*[3] * 8)[(slice(None, None, 2),) * 8]
    assert "x, as its strides need more loops" in ops.softmax.explain(scattered, axis=None)


def test_packed_empty_and_ranked_calls():
    packed = ops.softmax.explain(af.pack(normal(2, 6, 40)), axis=2)
    assert lines(packed, "part") == ["whole blocks of channels", "the other channels"]
    assert lines(ops.softmax.explain(normal(0, 5)), "loops") == ["none, as the call has no lines"]
    ranked = ops.top_k.explain(normal(50, 40), k=3, axis=0)
    assert lines(ranked, "loops") == ["rows, as an op with a top-k has no other loops"]
    assert "values, as it lies along a top-k" in lines(ranked, "buffered")


def test_threads():
    x = np.zeros((512, 768), "f4")
    assert "tasks take whole tiles" in ops.softmax.explain(x, threads=2)
    assert "tasks share each tile's axis" in ops.softmax.explain(x, axis=None, threads=2)
    assert lines(ops.softmax.explain(x, threads=1), "threads")[0].startswith("one, ")


def test_it_refuses_what_the_call_would():
    with pytest.raises(af.ArgumentError, match="threads must be"):
        ops.softmax.explain(normal(3), threads=0)
    with pytest.raises(af.ArgumentError, match="refuses this call"):
        ops.top_k.explain(normal(3), k=4)


def test_a_gradient_explains_each_of_its_kernels():
    x = normal(64, 768)
    text = af.grad(ops.rms_norm, "gamma").explain(x, normal(768), x)
    assert [line.partition(",")[0] for line in lines(text, "loops")] == ["rows", "columns"]
