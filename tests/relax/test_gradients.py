import numpy as np
import pytest
import tvm
from tvm import relax, te, tirx, topi

import tvm_ext

op = relax.op


def emitted(function):
    return lambda *x: relax.BlockBuilder.current().emit_te(function, *x)


def triangular(x):
    def element(i, j):
        k = te.reduce_axis((0, j + 1))
        return te.max(x[i, k] * x[i, j], k)

    return te.compute(x.shape, element)


def recurrence(x):
    state, first = te.placeholder(x.shape, x.dtype), te.compute([1, 4], lambda *i: x[i])
    return te.scan(
        first, te.compute(x.shape, lambda t, i: tirx.sin(state[t - 1, i]) * x[t, i]), state
    )


HEADS = [(2, 5, 2, 4)] * 3
CASES = {
    "gelu": (op.nn.gelu, [(3, 4)]),
    "gelu_tanh": (op.nn.gelu_tanh, [(3, 4)]),
    "layer_norm": (lambda *x: op.nn.layer_norm(*x, [1]), [(3, 8), (8,), (8,)]),
    "rms_norm": (lambda *x: op.nn.rms_norm(*x, [1]), [(3, 8), (8,)]),
    "group_norm": (lambda *x: op.nn.group_norm(*x, 2, 1, [2]), [(2, 4, 3), (4,), (4,)]),
    "batch_norm": (
        lambda x, g, b: op.nn.batch_norm(x, g, b, b, op.exp(g), 1)[0],
        [(3, 2, 4), (2,), (2,)],
    ),
    "attention": (lambda *x: op.nn.attention(*x, causal_mask="TopLeft"), HEADS),
    "self-attention": (lambda x: op.nn.attention(x, x, x), HEADS[:1]),
    "stack": (lambda a, b: op.stack([a, op.exp(b)]), [(3, 4), (3, 4)]),
    "prod": (lambda x: op.prod(x, 1), [(3, 4)]),
    "emit_te": (emitted(lambda a, b: topi.nn.softmax(topi.matmul(a, b))), [(3, 4), (4, 5)]),
    "two results": (lambda x: emitted(lambda x: [x * x, topi.argmax(x, 1)])(x)[0], [(3, 4)]),
    "triangular": (emitted(triangular), [(3, 4)]),
    "cumsum": (emitted(lambda x: topi.cumsum(x * x, 1)), [(3, 4)]),
    "scan": (emitted(recurrence), [(3, 4)]),
    "ours": (lambda a, b: tvm_ext.relax.cbrt(op.add(op.exp(a), op.abs(b))), [(3, 4), (4,)]),
}


def loss_module(function, shapes):
    builder = relax.BlockBuilder()
    params = [relax.Var(f"x{n}", relax.TensorType(x, "float32")) for n, x in enumerate(shapes)]
    with builder.function("main", params):
        with builder.dataflow():
            loss = builder.emit_output(op.sum(op.sin(builder.emit(function(*params)))))
        builder.emit_func_output(loss)
    return builder.get()


def assert_gradients(function, declared, shapes):
    mod = relax.transform.Gradient("main")(loss_module(function, declared))
    assert "derived" not in mod.script()
    assert relax.analysis.check_well_formed(mod)
    machine, rng = relax.VirtualMachine(tvm_ext.build(mod), tvm.cpu()), np.random.default_rng(0)
    arrays = [rng.standard_normal(shape, "float32") for shape in shapes]
    _, gradients = machine["main_adjoint"](*arrays)
    for number, gradient in enumerate(gradients):
        step = rng.standard_normal(shapes[number], "float32") * np.float32(2e-3)
        moved = (
            [*arrays[:number], arrays[number] + x, *arrays[number + 1 :]] for x in (step, -step)
        )
        above, below = (machine["main"](*x).numpy() for x in moved)
        assert np.sum(gradient.numpy() * step) == pytest.approx(
            (above - below) / 2, rel=0.02, abs=2e-5
        )


@pytest.mark.parametrize("name", CASES)
def test_a_call_with_no_rule_gets_the_gradient_of_its_kernel(name):
    function, shapes = CASES[name]
    assert_gradients(function, shapes, shapes)


@pytest.mark.parametrize("name", ["layer_norm", "emit_te", "two results"])
def test_a_symbolic_batch(name):
    function, shapes = CASES[name]
    assert_gradients(function, [(te.var("n", "int64"), *shapes[0][1:]), *shapes[1:]], shapes)


def test_a_kernel_with_no_gradient_is_named():
    def bessel(x):
        return te.compute(
            x.shape, lambda i: tirx.call_pure_extern("float32", "j0f", x[i]), name="j"
        )

    with pytest.raises(tvm_ext.Error, match="bessel: the stage 'j' has no gradient"):
        relax.transform.Gradient("main")(loss_module(emitted(bessel), [(3,)]))
