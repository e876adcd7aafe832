"""The user's own rules, space, cost model, strategy, builder and runner."""

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import relax, te, topi
from tvm.ir.utils import derived_object
from tvm.s_tir import meta_schedule as ms

import tvm_ext
from tvm_ext.records import stored_trace
from tvm_ext.records._files import RECORDS
from tvm_ext.schedules._tuned import replay_record, searched_function
from tvm_ext.tuning import tunable_target
from tvm_ext.tuning._decisions import Redraw, decision_space, default_traces

from .programs import (
    check_matmul_relu,
    has_planted_split,
    matmul_relu,
    scaling,
    stored_schedules,
    trials_in,
    workload_of,
)


def by_seven(sch, block):
    if loops := sch.get_loops(block):
        sch.split(loops[-1], [None, 7])
    return [sch]


def splitting(sch):
    [loop] = sch.get_loops(sch.get_sblock("scaled"))
    sch.split(loop, [None, sch.sample_categorical([5, 7], [0.5, 0.5])])


@pytest.mark.parametrize("read", ["plain", "sliced"])
def test_the_first_trial_is_the_default_schedule(tmp_path, clock, read):
    func = matmul_relu(read)
    tvm_ext.tune(func, trials=3, database=tmp_path)
    first = searched_function(stored_schedules(tmp_path)[0], tunable_target("llvm"))
    tvm.ir.assert_structural_equal(tvm_ext.schedule(first).body, tvm_ext.schedule(func).body, True)
    rows = trials_in(tmp_path)
    assert [(row["trial"], row["source"], row["error"]) for row in rows] == [
        ("1", "default", ""),
        ("2", "rules", ""),
        ("3", "variations", ""),
    ]


def test_variations_of_the_default_schedule_differ_and_are_right():
    target, workload = tunable_target("llvm"), workload_of(matmul_relu("plain", 100))
    space, *_ = decision_space(default_traces(workload, target, False)).generate_design_space(
        workload
    )
    seen, trace, mutator = set(), space.trace, Redraw()
    for _ in range(8):
        trace = mutator.apply(trace)
        whole = replay_record(workload, stored_trace(trace))
        seen.add(tvm_ffi.structural_hash(whole.mod))
        check_matmul_relu(searched_function(whole, target), "plain", 100)
    assert len(seen) > 3


@pytest.mark.parametrize("in_memory", [False, True])
def test_a_trace_that_packs_an_operand_is_stored(tmp_path, clock, in_memory):
    a, w = te.placeholder((512, 512)), te.placeholder((512, 512))
    func = te.create_prim_func([a, w, topi.matmul(a, w, transp_b=True)])
    database = ms.database.MemoryDatabase()
    tvm_ext.tune(func, trials=1, database=database if in_memory else tmp_path)
    database = database if in_memory else ms.database.JSONDatabase(work_dir=str(tmp_path))
    [record] = database.get_all_tuning_records()
    assert "transform_layout" in str(record.trace)
    x, y, got = np.random.default_rng(0).random((3, 512, 512), "float32")
    tvm_ext.build(func, database=database)(x, y, got)
    np.testing.assert_allclose(got, x @ y.T, rtol=1e-5)


def test_a_record_that_annotates_the_root_first_leaves_its_workload_alone():
    other = tvm.s_tir.Schedule(matmul_relu())
    other.annotate(other.get_sblock("root"), "note", 1)
    by_seven(other, other.get_sblock("B"))
    func = matmul_relu()
    assert has_planted_split(replay_record(workload_of(func), other.trace.as_json()).mod["main"])
    tvm.ir.assert_structural_equal(func, matmul_relu())


def test_a_rule_of_ones_own_shapes_the_candidates(tmp_path, clock):
    tvm_ext.tune(scaling(7 * 64), trials=2, database=tmp_path, rules=[by_seven])
    assert [has_planted_split(sch.mod["main"]) for sch in stored_schedules(tmp_path)] == [
        False,
        True,
    ]
    assert has_planted_split(tvm_ext.schedule(scaling(7 * 64), database=tmp_path))


def test_an_error_in_a_rule_reaches_the_caller(tmp_path, clock):
    def broken(sch, block):
        raise KeyError("mine")

    with pytest.raises(KeyError, match="mine"):
        tvm_ext.tune(scaling(), trials=3, database=tmp_path, rules=[broken])


@pytest.mark.parametrize("strategy", [None, "replay-trace", ms.search_strategy.ReplayFunc()])
def test_a_space_of_ones_own_is_searched_whole(tmp_path, clock, strategy):
    space = ms.space_generator.ScheduleFn(splitting, [], [], {})
    report = tvm_ext.tune(scaling(), trials=9, database=tmp_path, space=space, strategy=strategy)
    assert [row["source"] for row in trials_in(tmp_path)] == ["default", "space", "space"]
    assert "exhausted" in report.kernels[0].note


def test_a_cost_model_of_ones_own_scores_and_learns(tmp_path, clock):
    scored, learnt = [], []

    @derived_object
    class Model(ms.cost_model.PyCostModel):
        def update(self, context, candidates, results):
            learnt.extend(float(result.run_secs[0]) for result in results)

        def predict(self, context, candidates):
            scored.append(len(candidates))
            return np.ones(len(candidates))

    tvm_ext.tune(scaling(4096), trials=4, database=tmp_path, cost_model=Model())
    assert scored and learnt == [0.5, 0.5]


def test_a_builder_and_a_runner_of_ones_own_get_each_trial(tmp_path):
    built, ran = [], []

    @derived_object
    class Builder(ms.builder.PyBuilder):
        def build(self, inputs):
            built.extend(given.mod["main"] for given in inputs)
            numbers = range(len(built) - len(inputs), len(built))
            return [ms.builder.BuilderResult(str(number), None) for number in numbers]

    @derived_object
    class Future(ms.runner.PyRunnerFuture):
        def __init__(self, seconds):
            self.seconds = seconds

        def done(self):
            return True

        def result(self):
            return ms.runner.RunnerResult([self.seconds], None)

    @derived_object
    class Runner(ms.runner.PyRunner):
        def run(self, inputs):
            funcs = [built[int(given.artifact_path)] for given in inputs]
            ran.extend(list(given.args_info[0].shape) for given in inputs)
            return [Future(1.0 if has_planted_split(func) else 2.0) for func in funcs]

    options = {"space": splitting, "builder": Builder(), "runner": Runner()}
    [result] = tvm_ext.tune(scaling(), trials=3, database=tmp_path, **options).kernels
    assert (len(result.trials), result.trials[0], result.tuned_seconds, ran[0]) == (3, 2, 1, [35])
    assert has_planted_split(tvm_ext.schedule(scaling(), database=tmp_path))


@pytest.mark.full
@pytest.mark.parametrize("parts", [{"builder": "local"}, {"runner": "local"}], ids=str)
def test_metaschedules_local_builder_and_runner(tmp_path, parts):
    [result] = tvm_ext.tune(scaling(4096), trials=2, database=tmp_path, **parts).kernels
    assert len(result.trials) == 2 and all(result.trials)


@pytest.mark.parametrize(
    ("parts", "message"),
    [
        ({"rules": by_seven}, "rules must be a list"),
        ({"rules": [3]}, "rules must hold"),
        ({"rules": [by_seven], "space": splitting}, "sch_rules"),
        ({"strategy": "annealing"}, "strategy 'annealing'"),
        ({"cost_model": 3}, "cost_model must be a meta_schedule.CostModel"),
        ({"runner": "rpc"}, "runner: .*TVM_TRACKER_HOST"),
        ({"sizes": {"m": 4}}, "sizes names 'm'"),
    ],
)
def test_a_bad_part_is_refused(tmp_path, monkeypatch, parts, message):
    monkeypatch.delenv("TVM_TRACKER_HOST", raising=False)
    with pytest.raises(tvm_ext.Error, match=message):
        tvm_ext.tune(scaling(), trials=2, database=tmp_path, **parts)
    assert not (tmp_path / RECORDS).exists()


def test_a_symbolic_kernel_is_tuned_at_one_size_and_serves_all(tmp_path, clock):
    a, w = te.placeholder((te.var("n", "int64"), 48)), te.placeholder((48, 64))
    func = te.create_prim_func([a, w, topi.matmul(a, w)])
    [result] = tvm_ext.tune(func, trials=3, database=tmp_path, sizes={"n": 40}).kernels
    assert (result.trials, result.tuned_seconds) == ((0.5,) * 3, 0.5)
    tuned = tvm_ext.schedule(func, database=tmp_path)
    assert not tvm_ffi.structural_equal(tuned, tvm_ext.schedule(func))
    kernel, rng = tvm_ext.build(tuned), np.random.default_rng(0)
    for rows in (1, 13, 40, 77):
        x, y = rng.random((rows, 48), "float32"), rng.random((48, 64), "float32")
        kernel(x, y, got := np.empty((rows, 64), "float32"))
        np.testing.assert_allclose(got, x @ y, rtol=1e-5)


def test_sizes_go_by_the_names_in_a_relax_function(tmp_path, clock):
    x = relax.Var("x", relax.TensorType([tvm.tirx.Var("batch", "int64"), 512], "float32"))
    bb = relax.BlockBuilder()
    with bb.function("main", [x]):
        with bb.dataflow():
            out = bb.emit_output(relax.op.exp(tvm_ext.relax.cbrt(x)))
        bb.emit_func_output(out)
    [without] = tvm_ext.tune(bb.get(), trials=2, database=tmp_path).kernels
    assert "give sizes for batch" in without.note
    [result] = tvm_ext.tune(bb.get(), trials=2, database=tmp_path, sizes={"batch": 9}).kernels
    assert result.tuned_seconds == 0.5
    machine = relax.VirtualMachine(tvm_ext.build(bb.get(), database=tmp_path), tvm.cpu())
    values = np.random.default_rng(0).random((5, 512), "float32")
    got = machine["main"](tvm.runtime.tensor(values)).numpy()
    np.testing.assert_allclose(got, np.exp(np.cbrt(values)), rtol=1e-6)
