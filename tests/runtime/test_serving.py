"""What a server needs: workers, memory that comes back, and Ctrl-C."""

import gc
import multiprocessing
import pickle
import signal
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest
import tvm
from tvm import te, topi

import tvm_ext
from tests.helpers import run_python
from tests.paddle.writers import linear_answer, pir_op, save_linear, save_pir
from tests.runtime.memory import spare_workspace
from tests.runtime.under_load import ROWS
from tvm_ext import ops
from tvm_ext.model import _compatibility
from tvm_ext.pipeline.codegen import _host_code
from tvm_ext.runtime import _library
from tvm_ext.schedules.cpu import _default


@tvm_ext.jit
def doubled(x):
    return x * 2


@pytest.mark.filterwarnings("error")
def test_models_and_called_functions_go_to_a_spawned_worker(tmp_path):
    model, offset = tvm_ext.compile_model(save_linear(tmp_path, ".json")), 3
    calls = [model, doubled, tvm_ext.jit(lambda x: x + offset), tvm_ext.jit(ops.cbrt)]
    here = [call(ROWS) for call in calls]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        for call, want in zip(calls, here, strict=True):
            np.testing.assert_array_equal(pool.submit(call, ROWS).result(), want)
    twice = pickle.loads(pickle.dumps(pickle.loads(pickle.dumps(model))))  # with no recompile
    np.testing.assert_array_equal(twice(ROWS), linear_answer(ROWS))


def test_threads_may_pickle_and_save_one_model_at_once(tmp_path):
    code = f"""
        import concurrent.futures, pickle, numpy, tvm_ext
        model = tvm_ext.compile_model({str(save_linear(tmp_path, ".json"))!r})
        with concurrent.futures.ThreadPoolExecutor(4) as pool:
            saves = [pool.submit(model.save, {str(tmp_path)!r} + f"/{{n}}") for n in range(4)]
            copies = list(pool.map(pickle.dumps, [model] * 8))
        x = numpy.float32({ROWS[:5].tolist()})
        models = [*map(pickle.loads, copies), tvm_ext.load_model({str(tmp_path / "3")!r})]
        print(all((each(x) == model(x)).all() for each in models), [s.result() for s in saves])
    """
    assert run_python(code).strip() == "True [None, None, None, None]"


def test_a_dropped_model_frees_its_buffers(tmp_path):
    shape = [-1, 2**20]
    operations = [pir_op("1.data", [], {1: shape}, name="x"), pir_op("1.relu", [1], {2: shape})]
    path = save_pir(tmp_path, [*operations, pir_op("1.fetch", [2], {}, name="y")])
    code = f"""
        import numpy, psutil, tvm_ext
        seen = []
        for rows in (16, 17, 18):
            x = numpy.ones((rows, 2**20), "float32")
            tvm_ext.compile_model({str(path)!r}, dict(x=x.shape))(x)
            del x
            seen.append(psutil.Process().memory_info().rss >> 20)
        print(seen[-1] - seen[0])
    """
    assert int(run_python(code)) < 32  # each result is 64 MiB


def mapped_models():
    gc.collect()
    lines = Path("/proc/self/maps").read_text().splitlines()
    return {line.split()[4] for line in lines if "memfd:model.so" in line}


def test_loaded_code_is_in_no_folder_and_goes_with_its_model(tmp_path):
    tvm_ext.compile_model(save_linear(tmp_path, ".json")).save(tmp_path / "saved")
    before = mapped_models()
    models = [tvm_ext.load_model(tmp_path / "saved") for _ in range(3)]
    assert len(mapped_models() - before) == 3
    result = models[0](ROWS)
    del models
    assert mapped_models() <= before
    np.testing.assert_array_equal(result, linear_answer(ROWS))


def test_a_collective_that_raises_gives_its_workspaces_back():
    def gathered(x, nranks):
        return topi.exp(ops.c_allgather(topi.exp(x), nranks))

    jitted, x = tvm_ext.jit(gathered), np.zeros(7000, "float32")

    def spares():
        found = set()
        for _ in range(20):
            np.testing.assert_allclose(jitted(x, 1), np.e, rtol=1e-6)
            found.add(spare_workspace())
            with pytest.raises(tvm_ext.errors.InvalidValueError, match="nranks is 2"):
                jitted(x, 2)
        return found

    with ThreadPoolExecutor(1) as pool:  # a new thread has an empty pool
        assert len(pool.submit(spares).result()) <= 2


@pytest.mark.usefixtures("ctrl_c")
@pytest.mark.parametrize("fate", ["changed", "dropped"])
@pytest.mark.parametrize(("module", "name"), [(_default, "use_threads"), (_host_code, "_free")])
def test_ctrl_c_in_a_compile_is_a_keyboard_interrupt(monkeypatch, module, name, fate):
    original, handler = getattr(module, name), signal.getsignal(signal.SIGINT)

    def interrupted(*arguments):
        monkeypatch.undo()
        try:
            signal.raise_signal(signal.SIGINT)
        except KeyboardInterrupt:
            if fate == "changed":
                raise RuntimeError from None
        return original(*arguments)

    monkeypatch.setattr(module, name, interrupted)
    softmax, x = tvm_ext.jit(topi.nn.softmax), np.zeros((2, 4), "float32")
    with pytest.raises(KeyboardInterrupt):
        softmax(x)
    assert signal.getsignal(signal.SIGINT) is handler
    assert (softmax(x) == 0.25).all()


def test_code_from_amd_runs_on_intel_unless_it_uses_sse4a(monkeypatch):
    amd, intel = (tvm.target.Target({"kind": "llvm", "mcpu": cpu}) for cpu in ("znver3", "skylake"))
    x = te.placeholder((999,))
    library = _library.link(tvm_ext.build([x, topi.exp(x)], amd))
    monkeypatch.setattr(_compatibility, "resolve_target", lambda _: intel)
    needed = _compatibility.needs(amd)
    assert _compatibility.incompatibility(needed, library) is None
    extrq = bytes.fromhex("660f79c1")
    assert "['sse4a']" in _compatibility.incompatibility(needed, library[:] + extrq)
