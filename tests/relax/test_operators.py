import numpy as np
import pytest
import tvm
from tvm import relax, tirx
from tvm.relax.frontend import nn

import tvm_ext
from tests.relax.running import module, run
from tvm_ext.testing import SPECS
from tvm_ext.testing._compare import difference
from tvm_ext.testing._samples import samples

N = tirx.Var("n", "int64")


@pytest.mark.parametrize("name", SPECS)
def test_each_operator_with_symbolic_shapes_through_json_and_tvmscript(name):
    spec = SPECS[name]
    given = samples(spec, "float32", np.random.default_rng(0))
    sample = max(given, key=lambda sample: sum(array.size for array in sample.arrays()))
    arrays = sample.arrays()
    variables = {n: tirx.Var(f"n{n}", "int64") for a in arrays for n in a.shape if n > 4}
    types = [([variables.get(n, n) for n in a.shape], a.dtype.name) for a in arrays]
    mod = module(lambda *xs: sample.call(getattr(tvm_ext.relax, name), list(xs)), *types)
    mod = tvm_ext.relax.IsolateCollectives()(mod)
    assert f"R.tvm_ext.{name}(" in mod.script()
    tvm.ir.assert_structural_equal(tvm.script.from_source(mod.script()), mod)
    mod = tvm.ir.load_json(tvm.ir.save_json(mod))
    want = sample.call(spec.reference, arrays)
    for executable in (tvm_ext.build(mod), tvm.compile(mod, "llvm")):
        for pair in zip(
            run(executable, *arrays), want if isinstance(want, tuple) else [want], strict=True
        ):
            assert difference(*pair) is None


def result_type(body, *types):
    return module(body, *types)["main"].ret_ty


def test_inference_keeps_zero_dimensional_and_symbolic_shapes():
    same = tvm.ir.assert_structural_equal
    same(result_type(tvm_ext.relax.cbrt, ((), "int32")), relax.TensorType((), "float64"))
    same(
        result_type(lambda: tvm_ext.relax.fill_constant((), "bool", 1)),
        relax.TensorType((), "bool"),
    )
    filled = result_type(lambda x: tvm_ext.relax.fill_constant((N, 2), np.int8, 1), ((N,), "int8"))
    same(filled, relax.TensorType((N, 2), "int8"))
    matched = result_type(tvm_ext.relax.bipartite_match, ((5, 3), "float32"), ((N,), "int64"))
    same(matched.fields[0], relax.TensorType((N - 1, 3), "int32"))


@pytest.mark.parametrize(
    ("dtype", "value"),
    [("uint64", 2**64 - 1), ("int64", 2**53 + 1), ("float32", -0.0), ("float64", np.nan)],
)
def test_a_fill_value_survives_as_an_attribute(dtype, value):
    mod = module(
        lambda x: tvm_ext.relax.fill_constant(relax.op.shape_of(x), dtype, value), ((N,), "int8")
    )
    (got,) = run(tvm_ext.build(tvm.ir.load_json(tvm.ir.save_json(mod))), np.zeros(3, "int8"))
    assert got.tobytes() == np.full(3, value, dtype).tobytes()


@pytest.mark.parametrize("shape", [(), (5, 9), (N, 9)], ids=str)
@pytest.mark.parametrize("scalar", [True, False])
def test_elementwise_operators_fuse_into_one_kernel(shape, scalar):
    def body(x):
        filled = tvm_ext.relax.fill_constant(() if scalar else shape, "float32", 1)
        return relax.op.nn.relu(relax.op.add(tvm_ext.relax.cbrt(x), filled))

    mod = module(body, (shape, "float32"))
    lowered = tvm_ext.get_pipeline("llvm")(mod).functions.values()
    (kernel,) = [
        f for f in lowered if isinstance(f, tirx.PrimFunc) and "tirx.is_host_func" not in f.attrs
    ]
    assert not kernel.body.block.alloc_buffers
    x = np.resize(np.float32([27, -8]), [5 if n is N else n for n in shape])
    np.testing.assert_array_equal(run(tvm_ext.build(mod), x)[0], np.where(x > 0, 4, 0))


def test_from_an_nn_module():
    class Matcher(nn.Module):
        def forward(self, truth: nn.Tensor, priors: nn.Tensor):
            iou = tvm_ext.relax.iou_similarity(truth, priors)
            indices, distance = tvm_ext.relax.bipartite_match(iou, match_type="per_prediction")
            one = nn.wrap_nested(tvm_ext.relax.fill_constant((), "float32", 1), "one")
            return indices, tvm_ext.relax.cbrt(distance) + one

    types = {
        "truth": nn.spec.Tensor(["n", 4], "float32"),
        "priors": nn.spec.Tensor([2, 4], "float32"),
    }
    mod, _ = Matcher().export_tvm({"forward": types})
    truth, priors = np.float32([[0, 0, 1, 8]]), np.float32([[5, 5, 6, 6], [0, 0, 1, 1]])
    indices, distance = run(tvm_ext.build(mod), truth, priors, name="forward")
    assert (indices.tolist(), distance.tolist()) == ([[-1, 0]], [[1, 1.5]])


@pytest.mark.parametrize(
    ("body", "message"),
    [
        (lambda x: tvm_ext.relax.box_clip(x, x), "box_clip: boxes must have shape"),
        (lambda x: tvm_ext.relax.bipartite_match(x, match_type="x"), "match_type must be"),
        (lambda x: tvm_ext.relax.bipartite_match(x, np.array([0, 2])), "lod must be a Relax"),
        (lambda x: tvm_ext.relax.fill_constant([-1], "int8", 0), r"shape\[0\] must be at least 0"),
        (lambda x: tvm_ext.relax.cbrt(relax.Tuple([x])), "x must be a tensor"),
        (lambda x: tvm_ext.relax.cbrt(relax.op.unique(x)), "x must have a known shape"),
        (lambda x: tvm_ext.relax.cbrt(x, 2), "too many positional"),
    ],
)
def test_bad_arguments(body, message):
    with pytest.raises(tvm_ext.Error, match=message):
        module(body, ((2, 3), "float32"))


def gradient(loss, *arrays, symbolic):
    types = [((N, *a.shape[1:]) if symbolic else a.shape, a.dtype.name) for a in arrays]
    mod = module(lambda *xs: relax.op.sum(loss(*xs)), *types)
    mod = relax.transform.Gradient("main", require_grads=mod["main"].params[0])(mod)
    vm = relax.VirtualMachine(tvm_ext.build(mod), tvm.cpu())
    return vm["main_adjoint"](*map(tvm.runtime.tensor, arrays))[1][0].numpy()


@pytest.mark.parametrize("name", ["cbrt", "bpr_loss"])
def test_a_gradient_is_the_same_with_a_symbolic_batch(name):
    """`tests/testing/test_gradients.py` checks the static one."""
    rng = np.random.default_rng(0)
    arrays = [rng.normal(0, 5, (2, 3, 19)), rng.integers(0, 19, (2, 3, 1))][: 1 + (name != "cbrt")]
    loss = getattr(tvm_ext.relax, name)
    got, want = (gradient(loss, *arrays, symbolic=symbolic) for symbolic in (True, False))
    np.testing.assert_allclose(got, want, 1e-12)


def test_a_gradient_passes_by_a_constant_and_stops_at_an_operator_that_has_none():
    def loss(x):
        return relax.op.multiply(x, tvm_ext.relax.fill_constant((), "float64", 3))

    assert gradient(loss, np.ones(2), symbolic=False).tolist() == [3, 3]
    with pytest.raises(tvm_ext.Error, match="'bipartite_match' has no gradient"):
        gradient(lambda x: tvm_ext.relax.bipartite_match(x)[1], np.ones((2, 4)), symbolic=False)
