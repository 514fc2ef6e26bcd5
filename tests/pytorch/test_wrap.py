import copy
import pickle
import runpy

import numpy as np
import pytest

import axisfold as af
from axisfold.samples import sample_scalars
from rotation import share_of
from support import ROOT, python

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


def differentiable_ops():
    found = {name: getattr(af.ops, name) for name in af.ops.__all__}
    for page in ("gallery", "transformer"):
        declared = runpy.run_path(str(ROOT / f"examples/{page}.py"))
        found |= {name: op for name, op in declared.items() if isinstance(op, af.Op)}
    return {
        name: op
        for name, op in found.items()
        if "f32" in op.dtypes and any(s.dtype.is_float for s in op.select(["f32"])[0].outputs)
    }


OPS = differentiable_ops()


@pytest.mark.parametrize("name", share_of(OPS, 2))
def test_gradcheck_on_rows_and_columns(name, torch, wrap):
    op, inside = OPS[name], (4 if OPS[name].select()[0].inside else None)
    op = op if "f64" in op.dtypes else af.op(["f64"], inside=inside)(op.__wrapped__)
    (program,) = op.select(["f64"])
    torch.manual_seed(0)
    for shape in [(2, 6, inside)] if inside else [(3, 10, 1), (2, 4, 5)]:
        tensors = []
        for spec in program.inputs:
            own = [
                n if loop in spec.loops else 1
                for n, loop in zip(shape, type(spec.loops).ALL, strict=True)
            ]
            values = torch.randn(own, dtype=torch.float64, requires_grad=True)
            tensors.append(
                values
                if spec.dtype.is_float
                else values > -1
                if spec.dtype == "bool"
                else (values > 0).long()
            )
        scalars = sample_scalars(program, shape)
        assert torch.autograd.gradcheck(lambda *t, s=scalars: wrap(op)(*t, **s, axis=1), tensors)


def test_a_broadcast_argument_gets_a_gradient_of_its_own_shape(torch, wrap):
    x, gamma = (
        torch.randn(s, dtype=torch.float64, requires_grad=True) for s in ((2, 3, 2, 5), (3, 2, 1))
    )
    norm = wrap(af.op(["f64"])(OPS["group_norm"].__wrapped__))
    assert torch.autograd.gradcheck(lambda x, g: norm(x, g, g, axis=(2, 3)), (x, gamma))


def test_a_gradient_has_a_gradient(torch, wrap):
    x = torch.randn(2, 5, dtype=torch.float64, requires_grad=True)
    assert torch.autograd.gradgradcheck(
        wrap(af.ops.softmax), x, torch.eye(2, 5).double().requires_grad_()
    )


@pytest.mark.parametrize("name", ["layer_norm", "top_k"])
def test_opcheck(name, torch, wrap):
    x, weight = torch.randn(9, 4, requires_grad=True).T, torch.randn(9, requires_grad=True)
    rest = {"layer_norm": (weight, weight, 1e-5), "top_k": (3,)}[name]
    results = torch.library.opcheck(
        wrap(OPS[name]).operator, (x.detach().requires_grad_(), *rest, [1], False)
    )
    assert set(results.values()) == {"SUCCESS"}


def test_it_compiles_and_exports(torch, wrap):
    norm, top_k = wrap(af.ops.layer_norm), wrap(af.ops.top_k)

    class Model(torch.nn.LayerNorm):
        def forward(self, x):
            return top_k(norm(x, self.weight, beta=self.bias, eps=1e-3), 2, axis=0).values

    model = Model(8)
    compiled = torch.compile(model, fullgraph=True, dynamic=True, backend="aot_eager")
    for rows in (5, 7):
        x = torch.randn(rows, 8, requires_grad=True)
        plain = torch.nn.functional.layer_norm(x, (8,), model.weight, model.bias, 1e-3).topk(2, 0)[
            0
        ]
        got, want = (
            torch.autograd.grad(y.square().sum(), [x, model.weight]) for y in (compiled(x), plain)
        )
        torch.testing.assert_close(got, want)
    exported = torch.export.export(model, (x,), dynamic_shapes=[{0: torch.export.Dim("n", min=3)}])
    assert "axisfold.layer_norm" in str(exported.graph)
    torch.testing.assert_close(exported.module()(x[:4]), model(x[:4]))


def test_tracing_a_forward_registers_what_a_cached_backward_will_call(torch):
    python("""
        import torch, axisfold as af, axisfold.torch
        from axisfold.torch.custom_op import _registered

        norm = axisfold.torch.wrap(af.ops.layer_norm)
        x, gamma = torch.randn(5, 8, requires_grad=True), torch.randn(8, requires_grad=True)
        y = torch.compile(lambda: norm(x, gamma, gamma[:1]), fullgraph=True, backend="eager")()
        known = set(_registered)
        y.sum().backward()
        assert len(known) > 1 and set(_registered) == known
    """)


def test_modes_parameters_halves_and_views(torch, wrap):
    norm, weight = wrap(af.ops.rms_norm), torch.nn.Parameter(torch.randn(300))
    x = torch.randn(300, 200).T[::2]
    want = torch.nn.functional.rms_norm(x, (300,), weight, 1e-5)
    for mode in (torch.no_grad, torch.inference_mode, torch.enable_grad) * 2:
        with mode():
            got = norm(x, weight)
            assert got.requires_grad == (mode is torch.enable_grad)
            torch.testing.assert_close(got, want)
            torch.testing.assert_close(
                norm(x.bfloat16(), weight), want.bfloat16(), atol=0.05, rtol=0.02
            )
    (gradient,) = torch.autograd.grad(norm(x.bfloat16(), weight).sum(), weight)
    rounded = torch.nn.functional.rms_norm(x.bfloat16().float(), (300,), None, 1e-5)
    torch.testing.assert_close(gradient, rounded.sum(0), atol=1e-4, rtol=1e-4)


def test_an_unaligned_weight_as_in_a_mapped_file(torch, wrap):
    gamma = torch.frombuffer(
        bytearray(b"\0" + np.float32([2, 3]).tobytes()), dtype=torch.float32, offset=1
    )
    for _ in range(3):
        assert wrap(af.ops.rms_norm)(torch.ones(2), gamma, 0.0).tolist() == [2, 3]


def test_autocast_widens_what_the_op_cannot_take(torch, wrap):
    entropy, x = wrap(OPS["entropy"]), torch.zeros(2, 8, dtype=torch.bfloat16)
    with pytest.raises(af.ArgumentError, match="declared for f32, but `x` is bf16"):
        entropy(x)
    with torch.autocast("cpu"):
        assert entropy(x).tolist() == pytest.approx([np.log(8)] * 2)


def test_nothing_is_copied_in_silence(torch, wrap):
    norm, x = wrap(af.ops.rms_norm), torch.ones(2, 8)
    norm(x, x[0]), norm(x, x[0])
    for gamma, message in (
        (x[0].double(), "not torch.float64"),
        (x[0].numpy(), "must be a torch.Tensor"),
        (x[0].to("meta"), "is on meta"),
    ):
        with pytest.raises(af.ArgumentError, match=message):
            norm(x, gamma)


@pytest.mark.filterwarnings("ignore:There is a performance drop")
def test_the_transforms_of_reverse_mode(torch, wrap):
    norm, x, gamma = wrap(af.ops.rms_norm), torch.randn(3, 5), torch.randn(5)
    func = torch.func

    def plain(x, gamma):
        return torch.nn.functional.rms_norm(x, (5,), gamma, 1e-5)

    for transform in (
        lambda f: func.grad(lambda *given: f(*given).square().sum(), (0, 1)),
        lambda f: func.jacrev(f, (0, 1)),
        lambda f: func.vmap(func.grad(lambda *given: f(*given).square().sum(), 1), (0, None)),
    ):
        got, want = (transform(f)(x, gamma) for f in (norm, plain))
        torch.testing.assert_close(got, want, atol=1e-4, rtol=1e-4)


@pytest.mark.filterwarnings("ignore::FutureWarning")
def test_forward_mode_is_refused(torch, wrap):
    softmax, x, duals = wrap(af.ops.softmax), torch.randn(2, 5), torch.autograd.forward_ad
    softmax(x), softmax(x)
    with pytest.raises(af.ArgumentError, match="no forward-mode"):
        torch.func.jvp(softmax, (x,), (x,))
    with duals.dual_level(), pytest.raises(af.ArgumentError, match="no forward-mode"):
        softmax(duals.make_dual(x, x))


def test_a_mistaken_call_names_its_argument(torch, wrap):
    norm, x = wrap(af.ops.rms_norm), torch.ones(2, 8, requires_grad=True)
    for options, message in (
        ({"eps": torch.tensor(0.5)}, "`eps` is a scalar"),
        ({"eps": torch.nn.Parameter(torch.tensor(0.5))}, "`eps` is a scalar"),
        ({"eps": "small"}, "`eps` must be a number"),
        ({"axis": 1.0}, "axis must be an int"),
        ({"keepdims": None}, "keepdims must be"),
    ):
        with pytest.raises(af.ArgumentError, match=message):
            norm(x, x[0], **options)
    with pytest.raises(af.ArgumentError, match="`k` does not fit"):
        wrap(af.ops.top_k)(x, 2**70)
    with pytest.raises(af.ArgumentError, match="`gamma` has the shape"):
        norm(x.to("meta"), torch.ones(7, device="meta"))
    with pytest.raises(af.ArgumentError, match="runs other ops"):
        wrap(af.grad(af.ops.rms_norm, "gamma"))


@pytest.mark.parametrize("name", ["softmax", "entropy"])
def test_a_module_that_holds_one_is_saved_and_copied(name, torch, wrap):
    module, x = torch.nn.Module(), torch.randn(2, 5)
    module.op = wrap(OPS[name])
    for other in (pickle.loads(pickle.dumps(module)), copy.deepcopy(module)):
        assert other.op(x).equal(module.op(x))


def test_a_gradient_fills_tensors(torch):
    x, out = torch.tensor([[3.0, 3], [-1, 1]]), torch.empty(2)
    gradient = af.grad(af.ops.rms_norm, "gamma")
    assert gradient(x, x[0], torch.ones(2, 2), eps=0, out=out) is out
    assert out.tolist() == pytest.approx([0, 2])


def test_axisfold_alone_never_imports_it():
    python("import sys, axisfold as af; af.grad(af.ops.sum); assert 'torch' not in sys.modules")


def test_an_op_for_some_sizes_of_inside(torch, wrap):
    @af.op(inside=(32, 4))
    def centred(x, gain: af.Tensor[af.Axis]):
        return (x - af.mean(x)) * gain

    wrapped = wrap(centred)
    x, gain = torch.randn(3, 5, 4), torch.randn(5, requires_grad=True)
    wrapped(x, gain, axis=1).square().sum().backward()
    plain = (x - x.mean(1, keepdim=True)) * gain[:, None]
    torch.testing.assert_close(gain.grad, torch.autograd.grad(plain.square().sum(), gain)[0])
    for device in ("cpu", "meta"):
        for weight in (gain, gain.detach()):
            with pytest.raises(af.ArgumentError, match="of 4 or 32, but this call's is 2 "):
                wrapped(x[..., :2].to(device), weight.to(device), axis=1)
