import importlib
import pickle
import re
from importlib import metadata

import pytest
from tvm import te, topi

import _tvm_ext_backend as backend
import tvm_ext
from tests.helpers import ROOT, run_python
from tvm_ext import _register, _tvm
from tvm_ext._vmath import INTRINSICS


def test_the_operators_are_in_topi():
    assert topi.cbrt is tvm_ext.ops.cbrt
    assert topi.fill_constant is tvm_ext.ops.fill_constant
    assert topi.vision.box_clip is tvm_ext.ops.box_clip
    assert topi.vision.bipartite_match is tvm_ext.ops.bipartite_match


def test_the_backend_names_all_that_the_package_has():
    operators = tvm_ext.ops.OPERATORS
    assert set(backend.INTRINSICS) == set(INTRINSICS)
    assert set(backend.VISION) == {name for name, entry in operators.items() if entry.vision}
    assert set(backend.TOPI) == set(operators) - set(backend.VISION)
    assert set(backend.COLLECTIVES) == {n for n, entry in operators.items() if entry.collective}
    assert set(backend.GRADIENTS) == {entry.name for entry in tvm_ext.relax.BACKWARD.values()}
    assert {f"tvm_ext.{name}" for name in backend.PACKED_FUNCTIONS} == set(_register._PACKED)


def test_importing_tvm_adds_our_names_and_nothing_else(tmp_path):
    x, label = te.placeholder((4, 3)), te.placeholder((4, 1), "int64")
    loss = topi.c_allreduce_sum(topi.bpr_loss(topi.cbrt(x), label))
    (tmp_path / "func").write_bytes(pickle.dumps(te.create_prim_func([x, label, loss])))
    code = f"""
        import os, pickle, sys
        os.environ["PMI_SIZE"] = "2"  # as in a rank of a job, where the package installs hooks
        hooks, os.register_at_fork = [], lambda **given: hooks.extend(given.values())
        leave = sys.exit
        import numpy as np, tvm
        ours = [hook for hook in [*hooks, sys.excepthook] if "tvm_ext" in str(hook.__module__)]
        print("tvm_ext" in sys.modules, ours, sys.exit is leave, callable(tvm.topi.vision.box_clip))
        del os.environ["PMI_SIZE"]
        assert "tvm_ext" not in tvm.s_tir.Schedule.reverse_compute_inline.__code__.co_filename
        kernel = tvm.compile(pickle.load(open({str(tmp_path / "func")!r}, "rb")))
        arrays = np.ones((4, 3), "float32"), np.ones((4, 1), "int64"), np.ones((4, 1), "float32")
        kernel(*(tensors := list(map(tvm.runtime.tensor, arrays))))
        print(round(float(tensors[2].numpy()[0, 0]), 3))
    """
    assert run_python(code).split() == ["False", "[]", "True", "True", "0.693"]


def test_the_package_works_with_the_autoload_off():
    code = """
        import os
        os.environ["TVM_DEVICE_BACKEND_AUTOLOAD"] = "0"
        import numpy, tvm
        print(hasattr(tvm.topi, "cbrt"))
        import tvm_ext
        print(tvm_ext.jit(tvm.topi.cbrt)(numpy.array(27.0)))
    """
    assert run_python(code).split() == ["False", "3.0"]


def test_registering_again_replaces_nothing(monkeypatch):
    monkeypatch.setattr(topi, "cbrt", abs)
    importlib.reload(_register).register()
    assert topi.cbrt is abs
    for owner, name, _ in _register.IN_FRONT:
        assert not hasattr(getattr(owner, name).__wrapped__, "_tvm_ext_stock")


def test_a_second_import_from_scratch_works_and_heavy_parts_stay_unloaded():
    code = """
        import sys, numpy, tvm
        before = set(sys.modules)
        import tvm_ext
        heavy = ("scipy", "google", "mpi4py", "xgboost", "matplotlib", "paddle")
        heavy += tuple(f"tvm_ext.{name}" for name in ("paddle", "tuning", "testing", "bench"))
        print([name for name in set(sys.modules) - before if name.startswith(heavy)])
        for name in [name for name in sys.modules if name.startswith("tvm_ext")]:
            del sys.modules[name]
        import tvm_ext
        print(tvm_ext.jit(tvm_ext.ops.cbrt)(numpy.array(27.0)))
    """
    assert run_python(code).split() == ["[]", "3.0"]


@pytest.mark.parametrize(
    ("name", "version"),
    [("apache-tvm-ffi", "0.1.16"), ("apache-tvm-ffi", "0.1.14"), ("apache-tvm", "0.28.0")],
)
def test_an_unsupported_pair_gives_one_message(monkeypatch, name, version):
    real = metadata.version
    monkeypatch.setattr(
        metadata, "version", lambda asked: version if asked == name else real(asked)
    )
    with pytest.raises(ImportError, match=f"{name} {version}.*pip install") as caught:
        _tvm.check_versions()
    assert isinstance(caught.value, tvm_ext.Error)


def test_the_checked_bounds_are_the_declared_ones():
    declared = re.findall(r'"(apache-tvm[\w-]*)(>=.*?)"', (ROOT / "pyproject.toml").read_text())
    assert dict(declared) == _tvm.SUPPORTED
