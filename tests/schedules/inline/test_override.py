"""TVM's method name: by default, under the override and under the guard."""

import contextlib
import inspect
from concurrent.futures import ThreadPoolExecutor

import pytest
import tvm
from tvm import s_tir, te, tirx
from tvm.s_tir import dlight

from tvm_ext._register import IN_FRONT
from tvm_ext.schedules.inline import guard_reverse_compute_inline, override_reverse_compute_inline

from .interpreter import arguments, interpret
from .pairs import elementwise, matmul

SCOPES = pytest.mark.parametrize("scope", [contextlib.nullcontext, override_reverse_compute_inline])


def is_right(func, result):
    arrays = arguments(func)
    return (interpret(func, arrays)[-1] == interpret(result, arrays)[-1]).all()


def takes_an_epilogue():
    sch = s_tir.Schedule(matmul())
    try:
        sch.reverse_compute_inline("C")
    except s_tir.ScheduleError as refusal:
        assert "checked_reverse_compute_inline takes it" in str(refusal)
        assert not sch.trace.insts
        return False
    return is_right(matmul(), sch.mod["main"])


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_the_method_is_right_in_every_thread():
    def column():
        sch = s_tir.Schedule(func := elementwise((6, 8), (6,), lambda b, i: b[i, 1]))
        sch.reverse_compute_inline("C")
        return is_right(func, sch.mod["main"])

    assert column() and in_another_thread(column)


def test_the_override_nests_reaches_all_threads_and_ends():
    assert not takes_an_epilogue()
    with override_reverse_compute_inline():
        with pytest.raises(KeyError), override_reverse_compute_inline():
            raise KeyError
        assert takes_an_epilogue()
        assert in_another_thread(takes_an_epilogue)
    assert not takes_an_epilogue()


def test_the_override_holds_from_the_call():
    override = override_reverse_compute_inline()
    try:
        assert takes_an_epilogue()
    finally:
        override.__exit__(None, None, None)


def test_the_guard_suspends_the_override_in_its_thread():
    with override_reverse_compute_inline(), guard_reverse_compute_inline():
        assert not takes_an_epilogue()
        assert in_another_thread(takes_an_epilogue)


def apply_stock_dlight(func, rule):
    with pytest.MonkeyPatch.context() as patch:
        for owner, name, _ in IN_FRONT:
            patch.setattr(owner, name, inspect.unwrap(getattr(owner, name)))
        return apply_dlight(func, rule)


def apply_dlight(func, rule):
    with tvm.target.Target({"kind": "cuda", "arch": "sm_80"}):
        return dlight.ApplyDefaultSchedule(rule)(tvm.IRModule({"main": func}))["main"]


@SCOPES
@pytest.mark.parametrize("depth", [1, 5])
def test_dlight_fallback_is_right(scope, depth):
    a, k = te.placeholder((4, depth), "int32", name="a"), te.reduce_axis((0, depth))
    b = te.compute((4,), lambda i: te.sum(a[i, k], axis=k), name="B")
    func = te.create_prim_func([a, te.compute((4,), lambda i: b[i] + 3, name="C")])
    assert is_right(func, apply_stock_dlight(func, dlight.gpu.Fallback())) == (depth > 1)
    with scope():
        result = apply_dlight(func, dlight.gpu.Fallback())
    assert result.attrs["tirx.is_scheduled"]
    assert is_right(func, result)


@SCOPES
@pytest.mark.parametrize("rows", [256, 100, te.var("n", "int64")], ids=str)
def test_dlight_matmul_is_unchanged(scope, rows):
    size = tirx.const(256, "int64")
    rows = tirx.const(rows, "int64") if isinstance(rows, int) else rows
    a, w = te.placeholder((rows, size)), te.placeholder((size, size))
    k = te.reduce_axis((tirx.const(0, "int64"), size))
    b = te.compute((rows, size), lambda i, j: te.sum(a[i, k] * w[k, j], axis=k))
    c = te.compute((rows, size), lambda i, j: b[i, j] + a[i, j], name="C")
    func = te.create_prim_func([a, w, c])
    with scope():
        result = apply_dlight(func, dlight.gpu.Matmul())
    tvm.ir.assert_structural_equal(result, apply_stock_dlight(func, dlight.gpu.Matmul()))
