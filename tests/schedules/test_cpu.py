import numpy as np
import pytest
import tvm
from tvm import s_tir, te, tirx, topi
from tvm.s_tir import dlight
from tvm.script import tirx as T

import tvm_ext
from tests.helpers import call
from tests.schedules.programs import PROGRAMS
from tvm_ext._tirkit._nodes import find

SHAPES = [(1, 1), (5, 3), (3, 67), (40, 128), (301, 517)]


def check(name, kernel, shape):
    x = np.random.default_rng(0).normal(size=shape).astype("float32")
    want = np.asarray(PROGRAMS[name][1](x))
    (got,) = call(kernel, [x], [(want.shape, want.dtype)])
    np.testing.assert_allclose(got, want, rtol=1e-4, atol=2e-3)


def build(name, shape):
    x = te.placeholder(shape)
    return tvm_ext.build([x, PROGRAMS[name][0](x)])


def kinds(func):
    return {tirx.ForKind(loop.kind) for loop in find(func, tirx.For)}


def elementwise(*shape):
    x = te.placeholder(shape)
    return te.create_prim_func(
        [x, topi.nn.relu(topi.cbrt(x) + topi.fill_constant((), "float32", 1))]
    )


@pytest.mark.parametrize("name", PROGRAMS)
def test_static_shapes(name):
    for shape in SHAPES:
        check(name, build(name, shape), shape)


@pytest.mark.parametrize("name", PROGRAMS)
@pytest.mark.parametrize("index", ["int32", "int64"])
def test_symbolic_shapes(name, index):
    kernel = build(name, (te.var("n", index), te.var("m", index)))
    for shape in SHAPES:
        check(name, kernel, shape)


@pytest.mark.parametrize("name", ["chain", "transpose", "row_sum", "column_sum", "total", "dense"])
@pytest.mark.parametrize("shape", [(0, 5), (5, 0)])
def test_empty_shapes_and_sums_of_nothing(name, shape):
    check(name, build(name, shape), shape)
    check(name, build(name, (te.var("n"), te.var("m"))), shape)


def test_a_convolution():
    x, w = te.placeholder((1, 8, 13, 21)), te.placeholder((6, 8, 3, 3))
    tensors = [x, w, topi.nn.relu(topi.nn.conv2d_nchw(x, w, 2, 1, 1))]
    rng = np.random.default_rng(0)
    arrays = [rng.normal(size=[int(d) for d in t.shape]).astype("f") for t in (x, w)]
    plain = tvm.compile(te.create_prim_func(tensors))
    got, want = (call(k, arrays, [((1, 6, 7, 11), "f")]) for k in (tvm_ext.build(tensors), plain))
    np.testing.assert_allclose(got, want, atol=1e-4)


def test_threads_only_where_they_pay():
    assert tirx.ForKind.PARALLEL not in kinds(tvm_ext.schedule(elementwise(1000), "llvm"))
    large = tvm_ext.schedule(elementwise(1000, 1001), "llvm")
    assert tirx.ForKind.PARALLEL in kinds(large) and find(large, tirx.Ramp)
    *_, choice = find(tvm_ext.schedule(elementwise(te.var("n")), "llvm"), tirx.IfThenElse)
    assert tirx.ForKind.PARALLEL in kinds(choice.then_case) - kinds(choice.else_case)


def test_a_block_that_wrongly_claims_independence_keeps_its_order():
    @T.prim_func(s_tir=True)
    def running_sum(a: T.Buffer((300_000,), "int32")):
        for i in range(299_999):
            with T.sblock("step"):
                v = T.axis.spatial(299_999, i)
                a[v + 1] = a[v + 1] + a[v]

    a = np.ones(300_000, "int32")
    tvm_ext.build(running_sum)(a)
    np.testing.assert_array_equal(a, np.arange(1, 300_001))


def test_a_users_own_schedule_is_kept():
    x = te.placeholder((64,))
    sch = s_tir.Schedule(te.create_prim_func([x, te.compute((64,), lambda i: x[i] + 1, name="B")]))
    sch.unroll(sch.split(*sch.get_loops("B"), [None, 4])[1])
    assert kinds(tvm_ext.schedule(sch.mod, "llvm")["main"]) == kinds(sch.mod["main"])


def test_the_input_is_left_as_it_was():
    mod = tvm.IRModule({"main": elementwise(100)})
    before = mod.script()
    assert tvm_ext.schedule(mod, "llvm").script() != before
    assert mod.script() == before


def test_the_rules_mix_with_dlights_and_check_the_target():
    cuda = tvm.target.Target({"kind": "cuda", "arch": "sm_80"})
    assert all(
        rule.apply(elementwise(99), cuda, False) is None for rule in tvm_ext.schedules.rules("llvm")
    )
    with tvm.target.Target("llvm"):
        rules = [
            *tvm_ext.schedules.rules(cuda),
            dlight.cpu.GEMV(),
            *tvm_ext.schedules.rules("llvm"),
        ]
        mod = dlight.ApplyDefaultSchedule(*rules)(tvm.IRModule({"main": elementwise(99)}))
    assert kinds(mod["main"]) == {tirx.ForKind.SERIAL} and find(mod["main"], tirx.Ramp)


@pytest.mark.parametrize("target", ["lvm", "llvm -mcpu=haswell", 3, "c"])
def test_a_bad_target_is_named(target):
    with pytest.raises(tvm_ext.Error, match="target"):
        tvm_ext.schedule(elementwise(4), target)
