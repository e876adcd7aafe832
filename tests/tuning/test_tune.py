import csv
import importlib.util
import json
import signal

import numpy as np
import pytest
import tvm
from tvm import te, tirx

import tvm_ext
from tests.helpers import run_python
from tests.paddle.writers import pir_op, save_pir
from tvm_ext import cli
from tvm_ext.bench._workloads import WORKLOADS
from tvm_ext.records._files import MANIFEST, RECORDS
from tvm_ext.schedules import StaleRecordWarning, _apply
from tvm_ext.tuning import _search, _trial
from tvm_ext.tuning._worker import TrialError

from .programs import as_built, matmul_relu, scaling


@pytest.fixture
def hits(monkeypatch):
    """For each kernel that is looked up in a database, whether it was found."""
    found, tuned = [], _apply.tuned_function

    def spy(winners, func, target):
        result = tuned(winners, func, target)
        if isinstance(func, tirx.PrimFunc):
            found.append(result is not None)
        return result

    monkeypatch.setattr(_apply, "tuned_function", spy)
    return found


def test_the_winner_has_no_intermediate_buffer_in_a_new_process(tmp_path, clock):
    [result] = tvm_ext.tune(matmul_relu(), trials=3, database=tmp_path).kernels
    assert (result.trials, result.tuned_seconds) == ((1.0, 0.5, 0.5), 0.5)
    code = f"""
        import sys
        sys.modules.update(dict.fromkeys(["xgboost", "filelock", "matplotlib"]))
        import tvm_ext
        import tvm, tvm_ffi
        heavy = ("tvm.s_tir.tensor_intrin", "tvm_ext.tuning")
        func = tvm.ir.load_json({tvm.ir.save_json(matmul_relu())!r})
        tuned = tvm_ext.schedule(func, database={str(tmp_path)!r})
        assert not [name for name in sys.modules if name.startswith(heavy)]
        from tests.tuning.programs import check_matmul_relu
        check_matmul_relu(tuned)
        for form in (func, tuned):
            print("B" in [buffer.name for buffer in form.body.block.alloc_buffers])
        print(tvm_ffi.structural_equal(tuned, tvm_ext.schedule(func)))
    """
    assert run_python(code).split() == ["True", "False", "False"]


def test_a_real_search_reports_in_three_forms(tmp_path, capsys):
    state = np.random.get_state()[1].copy()
    report = tvm_ext.tune(scaling(4096), trials=2, database=tmp_path / "new" / "folder")
    [result] = report.kernels
    assert len(result.trials) == 2 and all(result.trials)
    assert result.seconds <= result.default_seconds
    assert "2/2" in capsys.readouterr().err
    with (tmp_path / "new/folder/results.csv").open(newline="") as file:
        [row] = csv.DictReader(file)
    assert float(row["best_ms"]) == pytest.approx(result.seconds * 1e3, rel=1e-3)
    assert row["best_ms"] in str(report)
    assert (tmp_path / "new/folder/results.png").read_bytes().startswith(b"\x89PNG")
    np.testing.assert_array_equal(np.random.get_state()[1], state)


@pytest.mark.parametrize("ratio", [0.99, 2.0])
def test_the_default_stays_unless_it_is_clearly_beaten(tmp_path, clock, ratio):
    clock.ratio, func = ratio, scaling(4096)
    [result] = tvm_ext.tune(func, trials=2, database=tmp_path).kernels
    assert (result.trials, result.tuned_seconds) == ((1.0, ratio), None)  # the first is the default
    tvm.ir.assert_structural_equal(
        tvm_ext.schedule(func, database=tmp_path), tvm_ext.schedule(func)
    )


def test_an_interrupted_search_resumes(tmp_path, clock, hits):
    func, clock.interrupt_at = scaling(4096), 2
    with pytest.raises(KeyboardInterrupt):
        tvm_ext.tune(func, trials=4, database=tmp_path)
    kept = (tmp_path / RECORDS).read_text().splitlines()
    clock.interrupt_at = None
    for _ in range(2):
        tvm_ext.tune(func, trials=4, database=tmp_path)
    lines = (tmp_path / RECORDS).read_text().splitlines()
    assert (len(kept), lines[:2], len(set(lines)), clock.trials) == (2, kept, 4, 4)

    # Under another TVM the records are judged again, and one that does not replay is kept.
    manifest = (tmp_path / MANIFEST).read_text().replace(tvm.__version__, "0.1")
    (tmp_path / MANIFEST).write_text(manifest)
    lines[0] = lines[0].replace("GetSBlock", "Gone")
    (tmp_path / RECORDS).write_text("\n".join([*lines, "[torn"]))
    with pytest.warns(StaleRecordWarning, match=f"line 5 of {RECORDS}, 1 of 'main'"):
        tvm_ext.tune(func, trials=4, database=tmp_path)
    assert (tmp_path / RECORDS).read_text().splitlines() == [*lines, "[torn"]
    assert json.loads((tmp_path / MANIFEST).read_text())["tvm_version"] == tvm.__version__
    tvm_ext.schedule(func, database=tmp_path)
    assert hits == [True]


@pytest.mark.usefixtures("ctrl_c")
def test_ctrl_c_inside_the_search_is_not_lost():
    reached = []
    with pytest.raises(KeyboardInterrupt), _search._calling_back(1):
        signal.raise_signal(signal.SIGINT)
        reached.append(True)
    assert reached


def test_a_wrong_a_crashing_and_a_hanging_candidate_fail_alone(worker):
    def calling(name, argument):
        x = te.placeholder((35,), name="x")
        y = te.compute((35,), lambda i: tirx.call_extern("int32", name, argument) + x[i])
        return te.create_prim_func([x, y])

    right = as_built(scaling())
    for func, timeout, cause in [
        (scaling(factor=2.001), 60, "answers differ"),
        (calling("_exit", 1), 60, "crashed"),
        (calling("sleep", 10), 1, "more than 1 s"),
    ]:
        with pytest.raises(TrialError, match=cause):
            worker.measure(right, [as_built(func)], 1, timeout)
    assert worker.measure(right, [right], 1, 60)[0] > 0


def test_answers_may_differ_by_rounding_only():
    want = np.array([0, 1e-9, 1, 2, 1e9, np.inf, np.nan], "float32")
    assert _trial.agree(want * np.float32(1 + 1e-6), want)
    for at in range(len(want)):
        assert not _trial.agree(np.where(np.arange(len(want)) == at, 0.5, want), want)
    assert not _trial.agree(np.array([2**60]), np.array([2**60 + 1]))


def test_kernels_that_cannot_be_searched_are_reported(tmp_path):
    dist, x = te.placeholder((4, 5)), te.placeholder((4,))
    outside = te.compute((4,), lambda i: tirx.call_extern("float32", "cbrtf", x[i]))
    functions = {
        "symbolic": scaling(te.var("n", "int64")),
        "opaque": te.create_prim_func([dist, *tvm_ext.ops.bipartite_match(dist)]),
        "scheduled": tvm_ext.schedule(scaling()),
        "empty": scaling(0),
        "outside": te.create_prim_func([x, outside]),
    }
    report = tvm_ext.tune(tvm.IRModule(functions), trials=5, database=tmp_path)
    assert {kernel.name for kernel in report.kernels} == set(functions)
    for kernel in report.kernels:
        assert kernel.name in kernel.note and not kernel.trials
    tvm_ext.build(scaling(), database=tmp_path)


def test_an_operator_with_a_check_is_searched_and_keeps_its_check(tmp_path, clock, hits):
    x, label = te.placeholder((64, 16)), te.placeholder((64, 1), "int64")
    tvm_ext.tune([x, label, tvm_ext.ops.bpr_loss(x, label)], trials=2, database=tmp_path)
    loss = tvm_ext.jit(tvm_ext.ops.bpr_loss, database=tmp_path)
    with pytest.raises(ValueError, match="label"):
        loss(np.ones((64, 16), "float32"), np.full((64, 1), 16))
    assert hits == [True]


def test_a_lod_is_among_the_guessed_arguments(worker):
    boxes, info, lod = (
        te.placeholder((64, 4)),
        te.placeholder((3, 3)),
        te.placeholder((4,), "int64"),
    )
    func = te.create_prim_func([boxes, info, lod, tvm_ext.ops.box_clip(boxes, info, lod)])
    assert worker.measure(as_built(func), [as_built(func)], 1, 60)[0] > 0


def test_the_command_tunes_what_jit_builds(tmp_path, clock, hits, capsys):
    assert cli.main(["tune", "fill_constant", "--trials=2", f"--database={tmp_path}"]) == 0
    assert "fill_constant: float32" in capsys.readouterr().out
    [workload] = [workload for workload in WORKLOADS if workload.operator == "fill_constant"]
    fill = tvm_ext.jit(tvm_ext.ops.fill_constant, database=tmp_path)
    assert (fill(**workload.arguments(None, 1)) == 1.5).all()
    assert hits == [True]


def test_the_command_tunes_a_model(tmp_path, clock, hits):
    operations = [
        pir_op("1.data", [], {1: [-1, 3]}, name="x"),
        pir_op("1.multiply", [1, 1], {2: [-1, 3]}),
        pir_op("1.add", [2, 1], {3: [-1, 3]}),
        pir_op("1.fetch", [3], {4: [-1, 3]}, name="y", col=0),
    ]
    model, folder = save_pir(tmp_path, operations), tmp_path / "records"
    options = ["--shape=x=64,3", f"--database={folder}"]
    assert cli.main(["tune", str(model), "--trials=2", *options]) == 0
    assert cli.main(["compile", str(model), "-o", str(tmp_path / "saved"), *options]) == 0
    x = np.random.default_rng(0).standard_normal((64, 3), np.float32)
    got = tvm_ext.load_model(tmp_path / "saved")(x)
    np.testing.assert_allclose(got, x * x + x, rtol=1e-5, atol=1e-5)
    assert hits == [True]


@pytest.mark.full
@pytest.mark.parametrize("name", sorted({workload.operator for workload in WORKLOADS}))
def test_the_command_takes_every_operator(tmp_path, clock, hits, capsys, name):
    workloads = [workload for workload in WORKLOADS if workload.operator == name]
    assert cli.main(["tune", name, f"--trials={2 * len(workloads)}", f"--database={tmp_path}"]) == 0
    assert "failed:" not in capsys.readouterr().out
    with (tmp_path / "results.csv").open(newline="") as file:
        rows = {row["kernel"]: row for row in csv.DictReader(file)}
    for workload in workloads:
        operator = tvm_ext.jit(getattr(tvm_ext.ops, name), database=tmp_path)
        operator(**workload.arguments(np.random.default_rng(0), 1))
        # Workloads that differ only in their data share the first one's row.
        row = rows.get(f"{name}: {workload.title}") or rows[f"{name}: {workloads[0].title}"]
        assert any(hits) != ("opaque" in row["note"])
        hits.clear()


@pytest.mark.parametrize(
    ("change", "kind", "message"),
    [
        ({"trials": 0}, ValueError, "trials"),
        ({"trials": 2.0}, TypeError, "trials"),
        ({"seed": -1}, ValueError, "seed"),
        ({"target": "c"}, NotImplementedError, "target"),
        ({"sizes": {"m": 3}}, ValueError, "sizes names 'm'"),
        ({"sizes": {"m": 0}}, ValueError, "at least 1"),
        ({"rules": [3]}, TypeError, "rules"),
        ({"rules": [print], "space": print}, ValueError, "sch_rules"),
        ({"strategy": "annealing"}, ValueError, "strategy 'annealing'"),
        ({"space": "gone"}, ValueError, "space 'gone'"),
        ({"cost_model": 3}, TypeError, "cost_model"),
        ({"builder": "remote"}, ValueError, "builder"),
        ({"runner": "rpc"}, ValueError, "TVM_TRACKER_HOST"),
        ({"target": {"kind": "llvm", "mtriple": "riscv64"}}, NotImplementedError, "this host"),
        ({"what": 3}, TypeError, "what"),
        ({"database": None}, TypeError, "database"),
    ],
)
def test_bad_arguments_are_refused_before_anything_is_written(tmp_path, change, kind, message):
    with pytest.raises(kind, match=message) as caught:
        tvm_ext.tune(**{"what": scaling(), "trials": 1, "database": tmp_path / "new", **change})
    assert isinstance(caught.value, tvm_ext.Error)
    assert not (tmp_path / "new").exists()


def test_a_missing_package_names_the_extra(tmp_path, monkeypatch):
    monkeypatch.setattr(importlib.util, "find_spec", lambda name: name != "xgboost" or None)
    with pytest.raises(tvm_ext.Error, match=r"needs xgboost.*tvm-ext\[tune\]"):
        tvm_ext.tune(scaling(), trials=1, database=tmp_path)
