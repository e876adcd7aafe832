"""TVM's own tools on our operators, and databases that go both ways."""

import numpy as np
import pytest
import tvm
from tvm import relax, s_tir, topi
from tvm.s_tir import meta_schedule as ms

import tvm_ext
from tests.gpu import function_of
from tests.helpers import call
from tests.relax.running import module, run
from tvm_ext import cli
from tvm_ext._tirkit import find, static
from tvm_ext.records._files import MANIFEST, RECORDS, WORKLOADS
from tvm_ext.runtime import Pattern, as_program, trace
from tvm_ext.testing import SPECS, difference, samples
from tvm_ext.tuning import compare, space_generator, tunable_target

from .programs import check_matmul_relu, has_planted_split, matmul_relu, scaling


def a_call_of(name):
    """A sample of the operator, its function, and the reference's results."""
    spec = SPECS[name]
    given = samples(spec, "float32", np.random.default_rng(0))
    sample = max(given, key=lambda sample: sum(array.size for array in sample.arrays()))
    arrays = sample.arrays()
    pattern = Pattern(tuple(array.shape for array in arrays), set())
    dtypes = [array.dtype.name for array in arrays]
    traced = trace(spec.compute, sample.args, sample.kwargs, pattern, dtypes)
    want = sample.call(spec.reference, arrays)
    func = as_program(traced.inputs + traced.outputs)
    return sample, func, want if isinstance(want, tuple) else (want,)


def assert_right(got, want):
    assert [difference(*pair) for pair in zip(got, want, strict=True)] == [None] * len(want)


@pytest.mark.parametrize(
    "target",
    ["llvm", pytest.param({"kind": "cuda", "arch": "sm_80"}, marks=pytest.mark.full)],
    ids=["llvm", "cuda"],
)
@pytest.mark.parametrize("name", SPECS)
def test_a_scheduled_operator_parses_back_from_tvmscript(name, target):
    func = a_call_of(name)[1]
    for mod in (tvm_ext.schedule(func, target), tvm_ext.default_schedule(func, target).mod):
        tvm.ir.assert_structural_equal(tvm.script.from_source(mod.script()), mod)


@pytest.mark.parametrize("read", ["plain", "strided"])
def test_a_scheduled_product_parses_back_from_tvmscript(read):
    func = tvm_ext.schedule(matmul_relu(read, 100))
    tvm.ir.assert_structural_equal(tvm.script.from_source(func.script()), func)


@pytest.mark.parametrize("compute", [lambda x: topi.argmax(x, 1), lambda x: topi.nn.pad(x, (1, 2))])
def test_vector_conditions_parse_back_from_tvmscript(compute):
    func = tvm_ext.schedule(function_of(compute, ((33, 70),)))
    tvm.ir.assert_structural_equal(tvm.script.from_source(func.script()), func)


@pytest.fixture(scope="module")
def builder():
    # The default build function takes longer to import its intrinsics than it is allowed.
    return ms.builder.LocalBuilder(
        f_build=lambda mod, target, _: tvm.tirx.build(mod, target), timeout_sec=120
    )


@pytest.fixture
def unlogged(monkeypatch):
    """MetaSchedule's logging set-up fails at pytest's handlers, which have no names."""
    monkeypatch.setattr(ms.logging, "create_loggers", lambda **_: None)


@pytest.mark.full
@pytest.mark.parametrize("name", SPECS)
def test_tune_tir_gives_a_right_program(tmp_path, builder, unlogged, name):
    (sample, func, want), target = a_call_of(name), tunable_target("llvm")
    arrays = sample.arrays()

    def arguments(device, types, repeats):
        """TVM's random integers are neither a `lod` nor labels."""
        results = [np.zeros(shape, dtype) for _, dtype, shape in types[len(arrays) :]]
        return [[tvm.runtime.tensor(x, device) for x in (*arrays, *results)]] * repeats

    has_integers = any(array.dtype.kind == "i" for array in arrays)
    runner = ms.runner.LocalRunner(60, f_alloc_argument=arguments if has_integers else None)
    # TVM's own space has no candidate for a function with a loop as long as its data says.
    is_dynamic = any(static(loop.extent) is None for loop in find(func, tvm.tirx.For))
    space = space_generator(target) if is_dynamic else "post-order-apply"
    parts = {"builder": builder, "runner": runner, "space": space}
    database = ms.tune_tir(func, target, str(tmp_path), 3, seed=1, **parts)
    assert any(float(record.run_secs[0]) < 1 for record in database.get_all_tuning_records())
    sch = ms.tir_integration.compile_tir(database, func, target)
    types = [(tuple(map(int, p.shape)), str(p.dtype)) for p in func.params[len(arrays) :]]
    for built in (tvm.compile(sch.mod, target), tvm_ext.build(func, target, database=tmp_path)):
        assert_right(call(built, arrays, types), want)


@pytest.mark.full
@pytest.mark.parametrize("name", ["cbrt", "bpr_loss", "multiclass_nms"])
def test_static_shape_tuning_gives_a_right_program(tmp_path, builder, unlogged, monkeypatch, name):
    monkeypatch.setattr(ms.Builder, "create", lambda *_, **__: builder)
    (sample, _, want), target = a_call_of(name), tunable_target("llvm")
    types = [(array.shape, array.dtype.name) for array in sample.arrays()]
    mod = module(lambda *xs: sample.call(getattr(tvm_ext.relax, name), list(xs)), *types)
    options = {"total_trials": 2, "target": target, "work_dir": str(tmp_path)}
    tuned = relax.get_pipeline("static_shape_tuning", **options)(mod)
    assert_right(run(tvm.compile(tuned, target), *sample.arrays()), want)


def test_compile_tir_opens_each_of_our_records(tmp_path, clock):
    func, target = matmul_relu("plain"), tunable_target("llvm")
    tvm_ext.tune(func, trials=4, database=tmp_path)
    database = ms.database.JSONDatabase(work_dir=str(tmp_path))
    schedules = [record.as_measure_candidate().sch for record in database.get_all_tuning_records()]
    assert len(schedules) == 4
    for sch in [*schedules, ms.tir_integration.compile_tir(database, func, target)]:
        a, w = np.random.default_rng(1).random((2, 64, 64), np.float32)
        [got] = call(tvm.compile(sch.mod, target), [a, w], [((64, 64), "float32")])
        np.testing.assert_allclose(got, a @ w, rtol=1e-5)


def with_stock_records(database):
    """As `tune_tir` would leave it: the fastest splits by 7, and one has failed."""
    mod = ms.tune_context._normalize_mod(scaling())
    workload, arguments = database.commit_workload(mod), ms.arg_info.ArgInfo.from_entry_func(mod)
    for factor, seconds in [(5, 2e-3), (7, 1e-3), (3, 1e10)]:
        sch = s_tir.Schedule(mod)
        sch.split(sch.get_loops(sch.get_sblock("scaled"))[0], [None, factor])
        parts = sch.trace, workload, [seconds], tunable_target("llvm"), arguments
        database.commit_tuning_record(ms.database.TuningRecord(*parts))
    return database


@pytest.mark.parametrize("kind", ["folder", "resaved", "object", "memory"])
def test_metaschedules_database_serves_and_is_tuned_into(tmp_path, clock, kind):
    stock = ms.database.MemoryDatabase() if kind == "memory" else None
    stock = with_stock_records(stock or ms.database.JSONDatabase(work_dir=str(tmp_path)))
    database = stock if kind in ("object", "memory") else tmp_path
    for path in (tmp_path / RECORDS, tmp_path / WORKLOADS) if kind == "resaved" else ():
        path.write_bytes(b"\xef\xbb\xbf" + path.read_bytes().replace(b"\n", b"\r\n"))
    assert has_planted_split(tvm_ext.schedule(scaling(), database=database))
    assert not (tmp_path / MANIFEST).exists()
    [result] = tvm_ext.tune(scaling(), trials=5, database=database).kernels
    assert (len(result.trials), result.trials.count(None), clock.trials) == (5, 1, 2)
    if database is stock:
        assert len(stock) == 5


def test_a_database_with_other_line_ends_keeps_its_winner(tmp_path, clock):
    tvm_ext.tune(matmul_relu(), trials=2, database=tmp_path)
    tuned = tvm_ext.schedule(matmul_relu(), database=tmp_path)
    clean = {path: path.read_bytes() for path in tmp_path.glob("*.json")}
    for ending in (b"\r\n", b"\r", b" \n", b"\n  \n"):
        for path, text in clean.items():
            path.write_bytes(ending + text.replace(b"\n", ending))
        tvm.ir.assert_structural_equal(tvm_ext.schedule(matmul_relu(), database=tmp_path), tuned)
    check_matmul_relu(tuned)


def test_runs_are_compared_in_a_table_and_a_plot(tmp_path, clock, capsys):
    (stock := tmp_path / "stock").mkdir()
    with_stock_records(ms.database.JSONDatabase(work_dir=str(stock)))
    clock.ratio = 5e-4
    tvm_ext.tune(scaling(), trials=2, database=tmp_path / "ours")
    folders = [str(stock), str(tmp_path / "ours")]
    rows = [line.split() for line in str(compare(folders, timed=False)).splitlines()]
    assert rows[1:] == [
        ["main", folders[0], "3", "1", "2", "1", "1.00"],
        ["main", folders[1], "2", "0", "2", "1000", "0.5", "2.00"],
    ]
    plot, table = tmp_path / "plot.png", tmp_path / "table.csv"
    assert cli.main(["compare", *folders, "-o", str(plot), "--csv", str(table)]) == 0
    assert plot.read_bytes().startswith(b"\x89PNG") and len(table.read_text().splitlines()) == 3
    assert cli.main(["compare", str(tmp_path / "absent")]) != 0
    assert "absent" in capsys.readouterr().err
