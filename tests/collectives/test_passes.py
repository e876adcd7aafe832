"""No pass drops, repeats, merges, folds or reorders a collective."""

import random

import numpy as np
import pytest
import tvm
from tvm import relax, s_tir, te, topi
from tvm.relax.frontend import nn

import tvm_ext
from tests.relax.running import module, run
from tvm_ext import ops
from tvm_ext._tirkit._nodes import find
from tvm_ext.collectives import _calls
from tvm_ext.relax import CollectivesToCCL, IsolateCollectives

X = np.arange(4, dtype="float32")
PASSES = tvm.transform.Sequential(
    [
        relax.transform.EliminateCommonSubexpr(),
        relax.transform.CanonicalizeBindings(),
        relax.transform.FoldConstant(),
        relax.transform.InlinePrivateFunctions(),
        relax.transform.DeadCodeElimination(),
    ]
)


@pytest.fixture
def rings(monkeypatch):
    """The ring of each collective that runs."""
    calls = []
    monkeypatch.setattr(_calls, "communicator", calls.append)
    return calls


def random_program(seed, in_kernels):
    """Collectives that are unused, repeated or constant. Gives their rings, and the result."""
    rng, order, answer = random.Random(seed), [], []

    def body(x):
        builder = relax.BlockBuilder.current()
        values = [(x, X), (relax.const(X + 1), X + 1)]
        for _ in range(12):
            (a, known), (b, other) = rng.choice(values), rng.choice(values)
            if rng.random() < 0.5:
                values.append((builder.emit(relax.op.add(a, b)), known + other))
                continue
            ring = rng.randrange(100)
            for _ in range(rng.choice([1, 2])):
                order.append(ring)
                if in_kernels and rng.random() < 0.5:
                    call = builder.call_te(lambda a, ring=ring: ops.c_allreduce_sum(a, ring), a)
                else:
                    call = tvm_ext.relax.c_allreduce_sum(a, ring)
                values.append((builder.emit(call), known))
        last, known = rng.choice(values[2:])
        answer.append(known + X)
        return relax.op.add(last, x)

    return module(body, ((4,), "float32")), order, answer[0]


BUILDS = {
    "ours": tvm_ext.build,
    "pipeline": lambda mod: tvm.compile(mod, "llvm", relax_pipeline=tvm_ext.get_pipeline()),
    "stock": lambda mod: tvm.compile(mod, "llvm"),
    "passes": lambda mod: tvm_ext.build(PASSES(relax.transform.LegalizeOps()(PASSES(mod)))),
}


@pytest.mark.parametrize("isolated", [False, True])
@pytest.mark.parametrize("how", BUILDS)
@pytest.mark.parametrize("seed", range(4))
def test_collectives_run_as_written(rings, seed, how, isolated):
    mod, order, want = random_program(seed, in_kernels=isolated or how == "ours")
    if isolated:
        mod = IsolateCollectives()(mod)
        assert relax.analysis.check_well_formed(mod)
    executable = BUILDS[how](mod)
    assert not rings
    np.testing.assert_array_equal(run(executable, X)[0], want)
    assert rings == order


def test_an_unused_call_of_a_function_that_communicates_stays(rings):
    n, builder = te.var("n", "int64"), relax.BlockBuilder()
    x = relax.Var("x", relax.TensorType((n,), "float32"))
    with builder.function("inner", [x], private=True):
        pair = builder.emit_te(lambda a: [ops.c_allgather(a, 1, 5), ops.cbrt(a)], x)
        inner = builder.emit_func_output(pair)
    x = relax.Var("x", relax.TensorType((4,), "float32"))
    with builder.function("main", [x]):
        with builder.dataflow():
            builder.emit(inner(x))
            y = builder.emit_output(x + x)
        builder.emit_func_output(y)
    run(tvm_ext.build(builder.get()), X)
    assert rings == [5]


def test_inlining_leaves_one_call_for_two_readers(rings):
    def twice(x):
        summed = ops.c_allreduce_sum(te.compute(x.shape, lambda i: x[i] + 1), 3)
        return [topi.multiply(summed, factor) for factor in (2.0, 3.0)]

    np.testing.assert_array_equal(tvm_ext.jit(twice)(X), [2 * X + 2, 3 * X + 3])
    assert rings == [3]
    x = te.placeholder((4,))
    sch = s_tir.Schedule(te.create_prim_func([x, twice(x)[0]]))
    for block in sch.get_child_blocks(sch.get_sblock("root")):
        assert not sch.can_reverse_compute_inline(block)


def test_from_an_nn_module(rings):
    class Mean(nn.Module):
        def forward(self, x: nn.Tensor):
            return tvm_ext.relax.c_allreduce_sum(x, 2) + x

    mod, _ = Mean().export_tvm({"forward": {"x": nn.spec.Tensor([4], "float32")}})
    np.testing.assert_array_equal(run(tvm_ext.build(mod), X, name="forward")[0], 2 * X)
    assert rings == [2]


def test_a_kernels_collective_is_marked_for_the_host():
    x = te.placeholder((4,))
    func = te.create_prim_func([x, ops.c_allreduce_sum(x)])
    [marked] = [b for b in find(func, s_tir.SBlock) if b.annotations.get("tvm_ext.host")]
    assert marked.name_hint == "c_allreduce_sum"


def test_relax_compiles_for_cuda_with_kernels_on_both_sides():
    def body(x):
        return tvm_ext.relax.cbrt(tvm_ext.relax.c_allreduce_sum(relax.op.add(x, x)))

    executable = tvm_ext.build(module(body, ((4,), "float32")), "cuda")
    calls = [line.split()[1] for line in executable.as_text().splitlines() if " call " in line]
    assert [name for name in calls if not name.startswith("vm.")] == [
        "add",
        _calls.RETURNING,
        "cbrt",
    ]


def test_rewriting_to_ccl():
    def ours(x):
        return tvm_ext.relax.c_allgather(tvm_ext.relax.c_allreduce_prod(x), 4)

    def theirs(x):
        product = relax.op.ccl.allreduce(x, "prod", in_group=False)
        return relax.op.ccl.allgather(relax.op.reshape(product, [1]), 4, in_group=False)

    mod = CollectivesToCCL()(module(ours, ((), "float32")))
    tvm.ir.assert_structural_equal(mod, module(theirs, ((), "float32")))
    assert "runtime.disco.allreduce" in tvm_ext.build(mod, "cuda").as_text()


@pytest.mark.parametrize(
    ("body", "dtype", "message"),
    [
        (lambda x: tvm_ext.relax.c_allreduce_sum(x, 1), "int32", "ring_id must be 0"),
        (tvm_ext.relax.c_allreduce_max, "bool", "x is bool"),
        (lambda x: relax.BlockBuilder.current().call_te(ops.c_allreduce_sum, x), "int32", "kernel"),
    ],
)
def test_what_ccl_cannot_do_is_refused(body, dtype, message):
    with pytest.raises(tvm_ext.errors.UnsupportedError, match=message):
        CollectivesToCCL()(module(body, ((2,), dtype)))
