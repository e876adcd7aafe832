"""The opt-in override of TVM's method, and the guard for dlight."""

from concurrent.futures import ThreadPoolExecutor

import pytest
import tvm
from tvm import s_tir, te, tirx
from tvm.s_tir import dlight

from tvm_ext.schedules.inline import guard_reverse_compute_inline, override_reverse_compute_inline

from .interpreter import arguments, interpret
from .pairs import elementwise, matmul

STOCK = s_tir.Schedule.reverse_compute_inline


def is_right(func, result):
    arrays = arguments(func)
    return (interpret(func, arrays)[-1] == interpret(result, arrays)[-1]).all()


def stock_name_is_right():
    sch = s_tir.Schedule(func := elementwise((6, 8), (6,), lambda b, i: b[i, 1]))
    sch.reverse_compute_inline("C")
    return is_right(func, sch.mod["main"])


def in_another_thread(function):
    with ThreadPoolExecutor(1) as pool:
        return pool.submit(function).result()


def test_the_override_nests_reaches_all_threads_and_ends():
    assert not stock_name_is_right()
    with override_reverse_compute_inline():
        with pytest.raises(KeyError), override_reverse_compute_inline():
            raise KeyError
        assert stock_name_is_right()
        assert in_another_thread(stock_name_is_right)
    assert s_tir.Schedule.reverse_compute_inline is STOCK


def test_the_override_holds_from_the_call():
    override = override_reverse_compute_inline()
    try:
        assert stock_name_is_right()
    finally:
        override.__exit__(None, None, None)


def test_the_guard_holds_in_its_thread_and_accepts_no_more_than_stock():
    with guard_reverse_compute_inline():
        assert stock_name_is_right()
        assert not in_another_thread(stock_name_is_right)
        with pytest.raises(s_tir.ScheduleError, match="accepts no more"):
            s_tir.Schedule(matmul()).reverse_compute_inline("C")
    assert s_tir.Schedule.reverse_compute_inline is STOCK


def apply_dlight(func, rule):
    with tvm.target.Target({"kind": "cuda", "arch": "sm_80"}):
        return dlight.ApplyDefaultSchedule(rule)(tvm.IRModule({"main": func}))["main"]


@pytest.mark.parametrize("scope", [guard_reverse_compute_inline, override_reverse_compute_inline])
@pytest.mark.parametrize("depth", [1, 5])
def test_dlight_fallback_is_right(scope, depth):
    a, k = te.placeholder((4, depth), "int32", name="a"), te.reduce_axis((0, depth))
    b = te.compute((4,), lambda i: te.sum(a[i, k], axis=k), name="B")
    func = te.create_prim_func([a, te.compute((4,), lambda i: b[i] + 3, name="C")])
    assert is_right(func, apply_dlight(func, dlight.gpu.Fallback())) == (depth > 1)
    with scope():
        result = apply_dlight(func, dlight.gpu.Fallback())
    assert result.attrs["tirx.is_scheduled"]
    assert is_right(func, result)


@pytest.mark.parametrize("scope", [guard_reverse_compute_inline, override_reverse_compute_inline])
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
    tvm.ir.assert_structural_equal(result, apply_dlight(func, dlight.gpu.Matmul()))
