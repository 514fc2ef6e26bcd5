import itertools
from typing import Annotated

import ml_dtypes
import numpy as np
import pytest
from numpy.lib.stride_tricks import as_strided
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import axisfold as af
from axisfold import ops
from support import normal, peak_memory


@pytest.mark.parametrize("axis", [0, -1, 2, (0, 2), (3, 1), (), None])
@pytest.mark.parametrize("keepdims", [False, True])
def test_axes_are_as_in_numpy(axis, keepdims, backend):
    x = np.arange(3 * 4 * 5 * 19, dtype="i4").reshape(3, 4, 5, 19)
    got = ops.sum(x, axis=axis, keepdims=keepdims, backend=backend)
    assert_array_equal(got, x.sum(axis, "i4", keepdims=keepdims), strict=True)


def test_an_index_counts_in_c_order(backend):
    x = normal(5, 6, 7).transpose(2, 0, 1)
    assert ops.argmax(x, axis=None, backend=backend) == x.argmax()
    want = x.swapaxes(0, 1).reshape(5, -1).argmax(1)
    assert_array_equal(ops.argmax(x, axis=(2, 0), backend=backend), want)


def unaligned(x):
    view = np.zeros(x.nbytes + 1, "u1")[1:].view(x.dtype).reshape(x.shape)
    view[...] = x
    return view


VIEWS = {
    "transposed": lambda x: x.T,
    "reversed": lambda x: x[::-1, :, ::-1],
    "stepped": lambda x: x[::2, 1::3, ::2],
    "rows": lambda x: x[:, :, :17],
    "broadcast": lambda x: np.broadcast_to(x[:, :1], x.shape),
    "swapped": lambda x: x.astype(">f4"),
    "unaligned": unaligned,
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
def test_a_view_gives_its_copys_result(view, backend):
    x = view(normal(5, 34, 21))
    for axis in (0, 1, 2, (0, 2)):
        want = special.softmax(x.astype(float), axis)
        assert_allclose(ops.softmax(x, axis=axis, backend=backend), want, rtol=2e-6)


def test_a_view_with_more_loops_than_a_layout():
    x = np.arange(3**9, dtype="i4").reshape([3] * 9)[(slice(2),) * 9]
    assert_array_equal(ops.sum(x, axis=4), x.sum(4))


@pytest.mark.parametrize("name", ["transposed", "reversed", "stepped", "rows"])
def test_views_are_not_copied(name):
    x = VIEWS[name](np.ones((64, 256, 256), "f4"))
    out = ops.softmax(x, axis=1)
    assert peak_memory(lambda: ops.softmax(x, axis=1, out=out)) < x.nbytes / 10


class Tensor:
    """Stands for another library's tensor: DLPack is its only way out."""

    def __init__(self, array):
        self.__dlpack__, self.__dlpack_device__ = array.__dlpack__, array.__dlpack_device__


class Negated(Tensor):
    """As in PyTorch, DLPack exports the memory without the sign that is pending."""

    def __init__(self, array):
        super().__init__(array)
        self.is_neg, self.resolve_neg = lambda: True, lambda: Tensor(-array)


def test_a_pending_sign_is_applied(backend):
    assert ops.sum(Negated(np.float32([2, 4])), backend=backend) == -6


def test_a_keyword_only_scalar_stays_so():
    x, dout = np.float32([[1, 3], [2, 8]]), np.ones(2, "f4")
    for _ in range(2):
        assert_array_equal(ops.var(x, ddof=1), x.var(1, ddof=1))
        with pytest.raises(af.ArgumentError, match=r"var\(x, \*, ddof\).*pass ddof, axis"):
            ops.var(x, 1)
    with pytest.raises(af.DefinitionError, match="keyword-only"):
        af.op()(lambda x: ops.var(x, 1))

    @af.op()
    def weighted(x, w: af.Tensor[af.Axis], shift: float, *, scale: float):
        return af.sum((x + shift) * w) * scale

    for wrt, want in (("x", [[3, 3], [3, 3]]), ("w", [15, 39])):
        gradient = af.grad(weighted, wrt)
        assert gradient(x, dout, dout, 1, scale=3, backend="numpy").tolist() == want
        with pytest.raises(af.ArgumentError, match="pass scale, axis"):
            gradient(x, dout, dout, 1, 3)


def test_a_result_with_no_dimensions_is_a_scalar():
    x, out = np.float32([1, 5, 2]), np.zeros((), "f4")
    for backend in ("c", "c", "numpy"):
        for got, want in (
            (ops.sum(x, backend=backend), x.sum()),
            (ops.sum(x[None], axis=None, backend=backend), x.sum()),
            (ops.argmax(x, backend=backend), x.argmax()),
        ):
            assert (type(got), got) == (type(want), want)
        assert ops.sum(x, keepdims=True, backend=backend).shape == (1,)
        assert ops.sum(x, out=out, backend=backend) is out
    gradient = af.grad(ops.spatial_product, "mask")
    got = gradient(x, np.float32(2), x, backend="numpy")
    assert (type(got), got) == (np.float32, 30)
    assert gradient(x, np.float32(2), x, out=out, backend="numpy") is out
    assert out == 30


def test_f32_data_makes_a_half_ops_result_f32(backend):
    one = np.ones(1, ml_dtypes.bfloat16)
    for _ in range(2):
        total = ops.add_rms_norm(one, np.float32([1000.25]), one, backend=backend).sum
        assert_array_equal(total, np.float32([1001.25]), strict=True)


def test_only_results_that_are_no_larger_than_the_f32_data_are_widened():
    @af.op(["f16"])
    def running(x, before: af.Tensor[af.Outside, af.Inside]):
        total = before + af.sum(x)
        return total, af.cast(total, "f16"), x / total, af.max(x)

    got = running(np.float16([[1]]), np.float32([2048]), backend="numpy")
    assert [each.dtype.name for each in got] == ["float32", *["float16"] * 3]
    assert got[0] == 2049


def test_i64_labels_are_read_by_value(backend):
    x, labels = np.log(np.float32([[1, 3]] * 4)), np.int64([1, 2**32 + 1, -(2**32), 2**31])
    for _ in range(2):
        got = ops.cross_entropy(x, labels, backend=backend)
        assert_allclose(got, [-np.log(0.75), np.nan, np.nan, np.nan], rtol=1e-6)


def test_i64_is_narrowed_only_for_arithmetic_that_could_wrap():
    @af.op()
    def padded_mean(x, length: Annotated[af.Tensor[af.Outside, af.Inside], "i32"]):
        return af.sum(af.where(af.index() < length, x, 0)) / af.cast(af.maximum(length, 1), "f32")

    @af.op()
    def before(x, end: Annotated[af.Tensor[af.Outside, af.Inside], "i32"]):
        return af.sum(af.where(af.index() == end - 1, x, 0))

    x, lengths = np.float32([[2, 4, 2]] * 3), np.int64([2, -(2**32) + 1, 2**33])
    assert padded_mean(x, lengths, backend="numpy").tolist() == [3, 0, 2.0**-30]
    with pytest.raises(af.ArgumentError, match="do not fit"):
        before(x, lengths, backend="numpy")


def test_dlpack_tensors_and_array_likes():
    x, out = np.float32([[1, 2], [3, 4]]), np.zeros(2, "f4")
    ops.sum(Tensor(x), out=Tensor(out))
    assert out.tolist() == [3, 7]
    assert ops.sum([[1.5, 2]], backend="numpy").tolist() == [3.5]
    assert ops.sum(np.float32(3)) == 3


def test_bf16(backend):
    got = ops.sum(np.ones(1000, ml_dtypes.bfloat16), backend=backend)
    assert (got.dtype, float(got)) == (ml_dtypes.bfloat16, 1000)


def test_out_may_overlap_an_input(backend):
    for source, target in itertools.product([np.s_[:-3], np.s_[3:], np.s_[:2:-1]], repeat=2):
        memory = normal(203)
        want = special.softmax(memory[source].astype(float))
        for _ in range(2):  # the second call may take a shortcut
            memory[...] = normal(203)
            ops.softmax(memory[source], out=memory[target], backend=backend)
            assert_allclose(memory[target], want, rtol=2e-6)
    x = np.ones((40, 40), "f4")
    ops.sum(x, out=x[-1], backend=backend)
    assert (x[-1] == 40).all()


def test_a_result_outlives_the_next_call():
    x = normal(2, 3)
    first, second, third = (ops.sum(x + k) for k in range(3))
    assert_allclose([second - first, third - first], [[3, 3], [6, 6]], rtol=1e-5)


def test_a_repeated_call_sees_what_changed():
    x, gamma = np.ones((2, 8), "f4"), np.ones(8, "f4")
    for eps, want in [(0.0, 1), (3.0, 0.5), (15.0, 0.25), (3, 0.5)]:
        assert_allclose(ops.rms_norm(x, gamma, eps=eps), want)
    out = ops.sum(x)
    ops.sum(x, out=out)
    assert ops.sum(x.view("i4")).dtype == "i4"
    assert ops.sum(x.astype(">f4")).tolist() == [8, 8]
    out.flags.writeable = False
    with pytest.raises(af.ArgumentError, match="read-only"):
        ops.sum(x, out=out)
    ops.softmax_qu8(np.uint8([1]), 1.0)
    with pytest.raises(af.ArgumentError, match="input_scale"):
        ops.softmax_qu8(np.uint8([1]), -1.0)


X = np.ones((2, 3), "f4")


@pytest.mark.parametrize(
    ("call", "cause"),
    [
        (lambda: ops.softmax(X.astype("i4")), "declared for f32.*`x` is i32"),
        (lambda: ops.sum(X, axis=2), "axis=2 does not fit"),
        (lambda: ops.sum(X, axis=(0, 0)), "repeated"),
        (lambda: ops.sum(X, axis=1.0), "axis must be"),
        (lambda: ops.sum(X, 1), "pass axis.*by name"),
        (lambda: ops.sum(X, backend="opencl"), "unknown backend"),
        (lambda: ops.sum(X, threads=0), "threads must be"),
        (lambda: ops.sum(X, eps=1), "unknown `eps`"),
        (lambda: ops.sum(X, where=X > 0), "no `where`.*af.where"),
        (lambda: ops.max(X, initial=0), "no `initial`"),
        (lambda: ops.sum(X, dtype="f8"), "no `dtype`.*af.cast"),
        (lambda: ops.layer_norm(X, X[0], None), "`beta` must be an array, not None"),
        (lambda: ops.softmax(X, out=as_strided(X.copy(), strides=(4, 4))), "overlaps itself"),
        (lambda: ops.softmax(X, out=as_strided(X.copy(), strides=(0, 4))), "overlaps itself"),
        (lambda: ops.sum(X, out=Negated(X[:, 0].copy())), "negated"),
        (lambda: af.verify(ops.sum, lambda x: x.sum(1)), r"reference\(x, axis=...\)"),
        (lambda: ops.sum(X, out=np.ones(2)), "must be float32 of shape"),
        (lambda: ops.sum(X, out=np.ones(3, "f4")), "must be float32 of shape"),
        (lambda: ops.sum(X, out=[0, 0]), "1 output"),
        (lambda: ops.sum([[1], [2, 3]]), "cannot read `x`"),
        (lambda: ops.sum(np.ma.array(X)), "masked"),
        (lambda: ops.rms_norm(X), "missing `gamma`"),
        (lambda: ops.rms_norm(X, np.ones(2)), "`gamma` has the shape"),
        (lambda: ops.var(X, ddof=0.5), "must be an integer"),
        (lambda: ops.cross_entropy(X, [0.0, 1.0]), "does not convert"),
        (lambda: ops.cross_entropy(X, np.uint32([0, 2**31])), "do not fit"),
        (lambda: ops.var(af.pack(X)), "no packed form"),
        (lambda: ops.sum(af.pack(X), axis=None), "one axis"),
        (lambda: af.pack(X, "nhwc"), "packed order"),
        (lambda: af.Packed(X, (2, 3)), "packs into 8"),
        (lambda: ops.argmax(np.broadcast_to(X[0, 0], 2**31)), r"shorter than 2\*\*31"),
        (lambda: ops.sum(X.astype("f8"), backend="metal-emulator"), "Metal has no f64"),
    ],
)
def test_a_bad_argument_is_named(call, cause):
    with pytest.raises(af.ArgumentError, match=cause) as caught:
        call()
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize("order", ["batch", "block"])
@pytest.mark.parametrize("shape", [(3, 6), (2, 9, 5), (2, 7, 3, 18)])
def test_packed_along_every_axis(order, shape, backend):
    x = normal(*shape)
    for axis in range(x.ndim):
        got = ops.softmax(af.pack(x, order), axis=axis, backend=backend)
        assert_allclose(got.data, af.pack(special.softmax(x, axis), order).data, rtol=2e-6)
        assert_array_equal(ops.max(af.pack(x, order), axis=axis, backend=backend), x.max(axis))


@pytest.mark.parametrize("width", [8, 16])
def test_wider_blocks(width, backend):
    x = normal(2, 19, 3)
    for order, offset in (
        ("batch", (-(-19 // width) + 17 // width) * 3),
        ("block", 17 // width * 6 + 3),
    ):
        packed = af.pack(x, order, width)
        assert packed.data[(offset + 2) * width + 17 % width] == x[1, 17, 2]
        for axis in range(3):
            got = ops.softmax(packed, axis=axis, backend=backend)
            assert_allclose(got.data, af.pack(special.softmax(x, axis), order, width).data, 2e-6)
    with pytest.raises(af.ArgumentError, match=f"at width {width}"):
        ops.softmax(packed, out=af.pack(x, order), backend=backend)
    with pytest.raises(af.ArgumentError, match="width is 4, 8 or 16"):
        af.pack(x, width=5)
