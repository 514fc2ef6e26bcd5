"""A wrapped op under PyTorch's compilers, tracers and modes."""

import pytest

import axisfold as af
from support import python, write

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::FutureWarning")


@pytest.fixture
def softmax(torch, wrap):
    """One that has run, as only later calls may skip the dispatcher."""
    torch.compiler.reset()
    wrapped = wrap(af.ops.softmax)
    for _ in range(2):
        wrapped(torch.ones(2, 3))
    return wrapped


@pytest.mark.parametrize("pre_dispatch", [False, True])
def test_make_fx_records_the_operator(pre_dispatch, softmax, torch):
    from torch.fx.experimental.proxy_tensor import make_fx

    graph = make_fx(lambda x: softmax(x), pre_dispatch=pre_dispatch)(torch.ones(2, 3))
    assert softmax.operator in [node.target for node in graph.graph.nodes]
    x = torch.randn(2, 3)
    torch.testing.assert_close(graph(x), x.softmax(-1))


def test_function_modes_and_the_profiler_see_the_operator(softmax, torch):
    seen, x = [], torch.ones(2, 3, requires_grad=True)

    class Recording(torch.overrides.TorchFunctionMode):
        def __torch_function__(self, function, types, args=(), kwargs=None):
            seen.append(function)
            return function(*args, **kwargs or {})

    with Recording():
        softmax(x.detach())
    assert softmax.operator in seen
    with torch.autograd.profiler.profile() as profile:
        softmax(x).sum().backward()
    names = [event.name for event in profile.function_events]
    assert softmax.operator.name() in names
    assert any(name.startswith("axisfold::softmax_grad") for name in names)


def test_symbolic_trace(torch, wrap):
    top_k, x = wrap(af.ops.top_k), torch.randn(5, 3)
    graph = torch.fx.symbolic_trace(lambda x: top_k(x + 1, k=2, axis=0).values)
    torch.testing.assert_close(graph(x), (x + 1).topk(2, 0).values)


def test_functionalize(softmax, torch):
    x, func = torch.randn(2, 3), torch.func
    got = func.functionalize(lambda x: softmax(x.clone().mul_(2)))(x)
    torch.testing.assert_close(got, (2 * x).softmax(-1))
    with pytest.raises(af.ArgumentError, match="cannot do both at once"):
        func.functionalize(func.grad(lambda x: softmax(x)[0, 0]))(x)


def test_compiling_a_gradient_transform(softmax, torch):
    x = torch.randn(2, 3)
    gradient = torch.func.grad(lambda x: softmax(x)[0, 0])
    got = torch.compile(gradient, fullgraph=True, backend="aot_eager")(x)
    torch.testing.assert_close(got, torch.func.grad(lambda x: x.softmax(-1)[0, 0])(x))


def test_compiled_autograd(torch, wrap):
    x, gamma = torch.randn(3, 5, requires_grad=True), torch.randn(5, requires_grad=True)
    plain = torch.nn.functional.rms_norm(x, (5,), gamma, 1e-5).square().sum()
    loss = wrap(af.ops.rms_norm)(x, gamma).square().sum()
    with torch._dynamo.config.patch(compiled_autograd=True):
        torch.compile(lambda: loss.backward(), backend="aot_eager")()
    want = torch.autograd.grad(plain, (x, gamma))
    torch.testing.assert_close((x.grad, gamma.grad), want, atol=1e-4, rtol=1e-4)


def test_a_float_that_changes_is_compiled_twice(torch, wrap):
    from torch._dynamo.testing import CompileCounterWithBackend

    masked, counter = wrap(af.ops.masked_softmax), CompileCounterWithBackend("aot_eager")
    compiled = torch.compile(lambda *given: masked(*given), fullgraph=True, backend=counter)
    x, mask = torch.randn(2, 4, requires_grad=True), torch.tensor([True, False, True, True])
    for step in range(12):
        scale = 0.3 + step / 7
        got = compiled(x, mask, scale)
        want = (x * scale).masked_fill(~mask, -torch.inf).softmax(-1)
        torch.testing.assert_close(got, want)
        torch.testing.assert_close(*(torch.autograd.grad(y[0, 0], x) for y in (got, want)))
    assert counter.frame_count == 2


def test_the_operators_name_covers_the_version(softmax, wrap, monkeypatch):
    monkeypatch.setattr("axisfold.torch.custom_op.__version__", "0.0.1")
    assert wrap(af.ops.softmax).operator.name() != softmax.operator.name()


def test_an_op_from_a_wheel_compiles_with_no_c_compiler(torch, tmp_path):
    write(
        tmp_path / "ops.py",
        """
        import axisfold as af

        @af.op()
        def tripled(x):
            return x * 3
        """,
    )
    af.ffi_builder(tmp_path / "ops.py", "kernels", tmp_path / "build").compile(str(tmp_path))
    use = """
        import torch, axisfold as af, axisfold.torch, kernels, ops
        af.use_extension(kernels, ops)
        tripled = axisfold.torch.wrap(ops.tripled)
        compiled = torch.compile(lambda x: tripled(x), fullgraph=True, backend="aot_eager")
        print(*(int(compiled(torch.ones(64, 4096)).sum()) for _ in range(2)))
    """
    printed = python(use, cwd=tmp_path, env={"CC": "none"})
    assert printed.split()[-2:] == [str(3 * 64 * 4096)] * 2
