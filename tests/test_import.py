import importlib
import re
from importlib import metadata

import pytest
from tvm import topi

import tvm_ext
from tests.helpers import ROOT, run_python
from tvm_ext import _register, _tvm


def test_the_operators_are_in_topi():
    assert topi.cbrt is tvm_ext.ops.cbrt
    assert topi.fill_constant is tvm_ext.ops.fill_constant
    assert topi.vision.box_clip is tvm_ext.ops.box_clip
    assert topi.vision.bipartite_match is tvm_ext.ops.bipartite_match


def test_registering_again_replaces_nothing(monkeypatch):
    monkeypatch.setattr(topi, "cbrt", abs)
    importlib.reload(_register).register()
    assert topi.cbrt is abs


def test_a_second_import_from_scratch_works_and_heavy_parts_stay_unloaded():
    code = """
        import sys, numpy, tvm
        before = set(sys.modules)
        import tvm_ext
        heavy = ("scipy", "google", "mpi4py", "xgboost", "matplotlib", "paddle", "pyopencl")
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
