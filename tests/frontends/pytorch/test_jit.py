"""A `jit` function in PyTorch's autograd and graphs."""

import pytest
from tvm import te, topi

import tvm_ext

torch = pytest.importorskip("torch", reason="needs PyTorch: pip install '.[torch]'")


@tvm_ext.jit
def layer(x, w, gain=1.0):
    y = topi.tanh(topi.matmul(x, w)) * gain
    return {"y": y, "best": topi.argmax(y, 1), "tall": topi.concatenate([y, y])}


class Net(torch.nn.Module):
    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.w = torch.nn.Parameter(torch.randn(3, 4))

    def forward(self, x):
        made = layer(x + 1, self.w, gain=2.0)
        return made["tall"].sum(1) * 3 + made["y"].mean()

    def reference(self, x):
        y = torch.tanh((x + 1) @ self.w) * 2
        return torch.cat([y, y]).sum(1) * 3 + y.mean()


def assert_trains_alike(net, call, rows=5):
    x = torch.randn(rows, 3)
    got, want = call(x), net.reference(x)
    torch.testing.assert_close(got, want)
    gradients = (torch.autograd.grad(y.square().sum(), net.w) for y in (got, want))
    torch.testing.assert_close(*gradients, rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.bool])
def test_results_are_tensors(dtype):
    x = torch.tensor([[1, 0, 1]], dtype=dtype)
    torch.testing.assert_close(tvm_ext.jit(topi.transpose)(x), x.T)


def test_autograd_to_the_second_order():
    inputs = [
        torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(2, 3), (3, 2)]
    ]
    assert torch.autograd.gradcheck(lambda *x: layer(*x)["y"], inputs)
    assert torch.autograd.gradgradcheck(lambda *x: layer(*x)["y"], inputs)


def test_a_closed_over_parameter_gets_its_gradient():
    w = torch.nn.Parameter(torch.tensor([2.0, 3.0]))
    scaled = tvm_ext.jit(lambda x: te.compute(x.shape, lambda i: x[i] * w[i]))
    torch.compile(lambda x: scaled(x).sum(), backend="aot_eager")(
        torch.tensor([5.0, 7.0])
    ).backward()
    assert w.grad.tolist() == [5, 7]


def test_out_is_a_write_that_autograd_sees():
    step, w = tvm_ext.jit(lambda w: w * 0.5), torch.nn.Parameter(torch.ones(2))
    loss = (w * w).sum()
    with pytest.raises(tvm_ext.Error, match="requires a gradient"):
        step(w, out=w)
    with torch.no_grad():
        assert step(w, out=w) is w
    assert w.tolist() == [0.5, 0.5]
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("backend", ["eager", "aot_eager"])
def test_it_does_not_break_a_compiled_graph(backend):
    torch.compiler.reset()
    compiled = torch.compile(net := Net(), backend=backend, fullgraph=True, dynamic=True)
    assert_trains_alike(net, compiled)
    with torch.compiler.set_stance("fail_on_recompile"):
        assert_trains_alike(net, compiled, rows=7)


@pytest.mark.parametrize("strict", [False, True])
def test_it_is_one_operator_of_an_export(strict):
    net, x, rows = Net(), torch.randn(9, 3), {0: torch.export.Dim.DYNAMIC}
    program = torch.export.export(net, (x[:5],), dynamic_shapes=(rows,), strict=strict)
    assert [str(node.target) for node in program.graph.nodes].count("tvm_ext.jit.default") == 1
    got = torch.from_numpy(tvm_ext.compile_model(program)(x))
    torch.testing.assert_close(got, net.reference(x))


def test_results_are_arrays_of_jax():
    jnp = pytest.importorskip("jax.numpy", reason="needs JAX: pip install jax")
    x = jnp.arange(3, dtype="bfloat16")
    got = tvm_ext.jit(lambda x: x + x)(x)
    assert type(got) is type(x) and got.dtype == x.dtype and got.tolist() == [0, 2, 4]
    with pytest.raises(tvm_ext.Error, match="out is read-only"):
        tvm_ext.jit(lambda x: x + x)(x, out=x)
