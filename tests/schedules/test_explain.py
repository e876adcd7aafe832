"""`explain`, and the warnings about stages that get no schedule."""

import logging
import re

import numpy as np
import pytest
import tvm
from tvm import relax, te, tirx, topi
from tvm.script import tirx as T

import tvm_ext
from tests.pipeline.networks import module
from tvm_ext.schedules.cpu import _default

AVX2 = {"kind": "llvm", "mcpu": "haswell"}


def rows_of(what, target=AVX2):
    header, *lines = tvm_ext.explain(what, target).splitlines()
    titles = list(re.finditer(r"\S+( \S+)*", header))
    ends = [title.start() for title in titles[1:]] + [None]
    columns = {x[0]: slice(x.start(), end) for x, end in zip(titles, ends, strict=True)}
    rows = [{title: line[cut].strip() for title, cut in columns.items()} for line in lines]
    return {row["stage"]: row for row in rows}


def layer():
    x, w, b = te.placeholder((256, 256)), te.placeholder((256, 256)), te.placeholder((256,))
    return [x, w, b, topi.nn.relu(topi.matmul(x, w) + b)]


def histogram(n):
    @T.prim_func(s_tir=True)
    def main(x: T.Buffer((n,), "int32"), counts: T.Buffer((16,), "int32")):
        for i in range(n):
            with T.sblock("count"):
                v = T.axis.spatial(n, i)
                counts[x[v] % 16] = counts[x[v] % 16] + 1

    return main


def triangle(n):
    @T.prim_func(s_tir=True)
    def main(x: T.Buffer((n,), "float32"), y: T.Buffer((n,), "float32")):
        for i in range(n):
            for k in range(i):
                with T.sblock("below"):
                    row, column = T.axis.spatial(n, i), T.axis.reduce(n, k)
                    y[row] += x[column]

    return main


def test_a_product_has_its_rule_its_tile_and_its_epilogue():
    rows = rows_of(layer())
    assert rows["T_matmul"]["rule"] == "a contraction" and rows["T_matmul"]["threads"] == "yes"
    sch = tvm_ext.default_schedule(layer(), AVX2)
    inst = tvm_ext.schedules.decisions(sch)["T_matmul.rows"]
    side = inst.attrs[0][int(sch.trace.decisions[inst])]
    assert re.fullmatch(rf"{int(side)} x \d+ lanes", rows["T_matmul"]["tile"])
    assert rows["compute"]["rule"] == "an epilogue" and "T_matmul" in rows["compute"]["fused with"]
    assert (rows["T_add"]["rule"], rows["T_add"]["fused with"]) == ("inlined", "compute")


@pytest.mark.parametrize("target", [AVX2, {"kind": "cuda", "arch": "sm_80"}], ids=["cpu", "gpu"])
def test_every_stage_has_a_row(target):
    x = te.placeholder((64, 300))
    func = te.create_prim_func([x, topi.nn.softmax(x * 2.0)])
    rows = rows_of(func, target)
    names = re.findall(r'sblock\("(T_\w+)"\)', func.script())
    assert len(names) == 5 and all(rows[name]["rule"] for name in names)
    assert "T_softmax_maxelem" in rows["T_softmax_norm"]["fused with"]


def test_a_relax_module_names_its_kernels():
    mod = module(lambda x: relax.op.exp(relax.op.matmul(x, x)), ((64, 64), "float64"))
    assert rows_of(mod)["matmul"]["kernel"].startswith("fused_matmul")


@pytest.mark.parametrize(
    ("make", "name", "cause"),
    [(histogram, "count", "stores may collide"), (triangle, "below", "bounds of a loop")],
)
def test_real_work_without_a_schedule_is_a_warning(make, name, cause, caplog):
    with caplog.at_level(logging.WARNING, "tvm_ext"):
        small = rows_of(make(8))[name]
        assert small["rule"] == "no schedule" and cause in small["why"] and not caplog.text
        tvm_ext.build(make(2**16))
    [record] = caplog.records
    assert record.message.startswith(f"{name} has no schedule") and cause in record.message


def test_an_empty_stage_and_a_scope_of_topis_are_no_warnings(caplog, capfd):
    x, y, at = te.placeholder((0, 37)), te.placeholder((3, 4)), te.placeholder((3, 4), "int64")
    with caplog.at_level(logging.WARNING, "tvm_ext"):
        tvm_ext.build([x, topi.nn.softmax(x)])
        scatter = tvm_ext.build([y, at, topi.scatter_elements(y, at, y * 2.0, 1)])
    values, out = np.arange(12, dtype="float32").reshape(3, 4), np.empty((3, 4), "float32")
    scatter(values, np.tile([3, 2, 1, 0], (3, 1)), out)
    np.testing.assert_array_equal(out, 2 * values[:, ::-1])
    assert not caplog.text and "pragma" not in capfd.readouterr().err


def test_a_mistake_of_a_rule_is_not_blamed_on_tvm(monkeypatch):
    monkeypatch.setattr(
        _default, "inline_forward", lambda _: tirx.Broadcast(1, 4) + tirx.Broadcast(1, 8)
    )
    with pytest.raises(tvm_ext.Error, match=r"^tvm_ext fails on .* a bug of ours"):
        tvm_ext.build(tvm.IRModule({"main": te.create_prim_func(layer())}))
