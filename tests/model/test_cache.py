import functools
import os
import stat
import subprocess
import sys

import numpy as np
import pytest
import tvm
from tvm import relax
from tvm.s_tir import meta_schedule

from tests.frontends.graphs import dense
from tests.frontends.modules import module
from tests.helpers import ROOT, run_python
from tests.model.legalizers import negating
from tests.paddle.conftest import restore_registry  # noqa: F401
from tests.paddle.refusals import refused
from tests.paddle.writers import WEIGHTS, linear_answer, save_linear
from tests.tuning.programs import plant_winner, scaling
from tvm_ext import compile_model, load_model
from tvm_ext._tirkit import resolve_target
from tvm_ext.cli import main
from tvm_ext.frontends import open_source
from tvm_ext.model import _cache, _compatibility, _model
from tvm_ext.paddle import Program, load, register_converter
from tvm_ext.paddle.convert.registry import CONVERTERS

X = np.arange(6, dtype="float32").reshape(2, 3)


@pytest.fixture
def linear(tmp_path):
    return save_linear(tmp_path, ".json")


@pytest.fixture
def compiles(monkeypatch):
    made, build = [], _model.build_model
    monkeypatch.setattr(_model, "build_model", lambda *given: made.append(1) or build(*given))
    return made


def check(what, **options):
    model = compile_model(what, {"x": (2, 3)}, **{"cache": True, **options})
    np.testing.assert_array_equal(model(X), linear_answer(X))
    return model


def test_a_second_compile_only_loads(linear, cache_folder, compiles, tmp_path):
    check(linear, cache=False)
    assert not cache_folder.exists()
    check(linear)
    check(load(linear), cache=cache_folder).save(tmp_path / "m.tvm")
    assert len(compiles) == 2
    assert load_model(tmp_path / "m.tvm").profile(X)[0].operations > 0
    modes = [stat.S_IMODE(path.stat().st_mode) for path in (cache_folder, *cache_folder.iterdir())]
    assert modes == [0o700, 0o600]
    check(linear, dump=tmp_path / "dump")
    assert list((tmp_path / "dump").iterdir())


def test_another_process_finds_the_entry(linear, compiles):
    code = f"import tvm_ext; tvm_ext.compile_model({str(linear)!r}, {{'x': (2, 3)}}, cache=True)"
    run_python(code, PYTHONHASHSEED="random")
    check(linear)
    assert not compiles


def test_the_commands_cache_unless_told_not_to(linear, cache_folder, compiles, tmp_path):
    np.save(tmp_path / "x.npy", X)
    command = ["run", str(linear), f"--input={tmp_path}/x.npy"]
    assert main([*command, "--no-cache"]) == 0
    assert not cache_folder.exists()
    assert [main(command), main(command), len(compiles)] == [0, 0, 2]


def test_the_key_covers_all_that_shapes_the_code(linear, tmp_path, monkeypatch):
    def key(what=linear, shapes=None, target="llvm", database=None):
        source = open_source(what).with_shapes(shapes or {})
        return _cache.cache_key(source, resolve_target(target), database)

    def relu_as(function):
        register_converter("pd_op.relu", override=True)(lambda _, x: function(x))
        return key()

    other_onnx = dense()
    other_onnx.graph.initializer[0].raw_data = bytes(2400)
    plant_winner(records := tmp_path / "records", scaling())
    keys = [key(), key(shapes={"x": (2, 3)}), key(database=records), key(dense()), key(other_onnx)]
    assert keys[0] == key() and keys[3] == key(dense())
    plant_winner(records, scaling(), lambda sch, loop: sch.split(loop, [None, 5]))
    keys += [key(database=records), key(target={"kind": "llvm", "num-cores": 61})]
    keys += [key(Program(load(linear).block, {name: x + 1 for name, x in WEIGHTS.items()}))]
    keys += [key(module(lambda x, n=n: x + relax.const(n, "float32"))) for n in (1, 2)]
    with tvm.transform.PassContext(config={"tirx.disable_vectorize": True}):
        keys += [key()]
    with monkeypatch.context() as later:
        later.setattr(_compatibility, "_software", lambda: {"tvm_ext": "later"})
        keys += [key()]
    keys += [relu_as(relax.op.exp), relu_as(relax.op.tanh)]
    assert None not in keys and len(set(keys)) == len(keys)
    assert key(database=meta_schedule.database.MemoryDatabase()) is None


def test_a_converter_that_looks_like_ours_is_not_taken_for_it(linear):
    ours = CONVERTERS["pd_op.relu"].function
    check(linear)
    register_converter("pd_op.relu", override=True)(functools.wraps(ours)(lambda _, x: x * x))
    got = [compile_model(linear, {"x": (2, 3)}, cache=cache)(X) for cache in (True, False)]
    np.testing.assert_array_equal(*got)


def test_a_replaced_legalizer_is_seen(linear, compiles):
    source = module(relax.op.atan)
    for what in (linear, source):
        compile_model(what, cache=True)
    with negating("relax.atan"):
        np.testing.assert_array_equal(compile_model(source, cache=True)(X), -X)
        assert _cache.cache_key(open_source(linear), resolve_target("llvm"), None) is None
    compiles.clear()
    compile_model(linear, cache=True)
    assert not compiles


@pytest.mark.parametrize("fault", ["cut", "flipped", "shared", "another's"])
def test_an_entry_that_cannot_be_trusted_is_replaced(linear, cache_folder, compiles, fault):
    check(linear)
    [entry] = cache_folder.iterdir()
    data = bytearray(entry.read_bytes())
    data[len(data) // 2] ^= fault == "flipped"
    entry.write_bytes(data[:-30] if fault == "cut" else data)
    if fault == "shared":
        entry.chmod(0o666)
    if fault == "another's":
        compile_model(module(relax.op.exp), cache=True)
        next(path for path in cache_folder.iterdir() if path != entry).replace(entry)
    compiles.clear()
    check(linear)
    check(linear)
    assert len(compiles) == 1


def test_the_entries_used_longest_ago_go_first(linear, cache_folder):
    code = check(linear)._code
    [first] = cache_folder.iterdir()
    cache = _cache.Cache(cache_folder, int(2.5 * first.stat().st_size))
    draft, notes = cache_folder / f".tvm-ext-{'0' * 16}.tmp", cache_folder / "notes.code"
    cache.put("a" * 64, code)
    for age, path in enumerate([draft, notes, first, cache_folder / f"{'a' * 64}.code"]):
        path.touch()
        os.utime(path, (age, age))
    assert cache.get(first.stem) is not None
    cache.put("b" * 64, code)
    assert {path.stem for path in cache_folder.iterdir()} == {first.stem, "b" * 64, "notes"}
    _cache.Cache(cache_folder, 100).put("c" * 64, code)
    assert len(list(cache_folder.iterdir())) == 3


def test_a_cache_that_fails_costs_only_time(linear, cache_folder, monkeypatch):
    with pytest.warns(RuntimeWarning, match="not cached"):
        check(linear, cache=linear / "below a file")
    monkeypatch.setenv("CC", "no-such-compiler")
    monkeypatch.setenv("CXX", "")
    with pytest.warns(RuntimeWarning, match="not cached: cannot link"):
        check(linear)
    monkeypatch.setenv("CC", "")
    monkeypatch.setenv("PATH", "")
    check(linear)
    assert not cache_folder.exists()


def test_wrong_settings(linear, monkeypatch):
    with refused(TypeError, "cache must be a bool or a folder"):
        check(linear, cache=1)
    with refused(ValueError, "cache must be a folder"):
        check(linear, cache=linear)
    monkeypatch.setenv("TVM_EXT_CACHE_MIB", "2G")
    with refused(ValueError, "TVM_EXT_CACHE_MIB"):
        check(linear)


@pytest.mark.full
def test_processes_share_a_cache_and_one_is_killed_while_it_writes(linear, cache_folder, compiles):
    code = f"import tvm_ext; tvm_ext.compile_model({str(linear)!r}, {{'x': (2, 3)}}, cache=True)"
    dying = "import os; os.fsync = lambda _: os.kill(os.getpid(), 9); " + code
    assert subprocess.run([sys.executable, "-c", dying], cwd=ROOT, timeout=200).returncode == -9
    assert not list(cache_folder.glob("*.code"))
    processes = [subprocess.Popen([sys.executable, "-c", code], cwd=ROOT) for _ in range(3)]
    assert [process.wait(200) for process in processes] == [0, 0, 0]
    check(linear)
    assert not compiles and len(list(cache_folder.glob("*.code"))) == 1
