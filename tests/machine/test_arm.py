"""Arm as a target. tests/exporting/test_arm.py runs its code."""

import json
import re
import zipfile

import pytest
from tvm import te, topi
from tvm.target import Target

from tests.exporting.running import ARM_COMPILER, cpu, require
from tests.frontends.graphs import dense
from tests.machine.assembly import layer_loop, main_loop
from tvm_ext import build, compile_model, errors
from tvm_ext._tirkit import resolve_target

_AARCH64 = 183  # ELF's number for the machine


@pytest.mark.parametrize("form", [dict, json.dumps, Target])
def test_a_cpu_implies_its_triple(form):
    assert resolve_target(form(cpu("cortex-a72"))).attrs["mtriple"] == "aarch64-linux-gnu"
    assert resolve_target(form(cpu("haswell"))).attrs["mtriple"].startswith("x86_64")
    assert str(resolve_target(form(cpu("native")))) == str(resolve_target("llvm"))


@pytest.mark.parametrize(
    ("target", "cause"),
    [
        (
            cpu("cortex-a27"),
            "no mcpu 'cortex-a27' for x86-64 or 64-bit Arm; did you mean",
        ),
        (cpu("haswell") | {"mtriple": "aarch64-linux-gnu"}, "no mcpu 'haswell' for aarch64"),
        (cpu("haswell") | {"mtriple": "abacus"}, "no mtriple 'abacus'"),
    ],
)
def test_an_unknown_cpu_is_an_error(target, cause):
    with pytest.raises(errors.InvalidValueError, match=cause):
        resolve_target(target)


@pytest.mark.parametrize("layer", ["product", pytest.param("convolution", marks=pytest.mark.full)])
@pytest.mark.parametrize(
    ("core", "dtype", "instruction", "share"),
    [
        ("cortex-a72", "float32", r"fmla\s.*\.s\[\d\]", 0.7),
        ("neoverse-n1", "int8", r"sdot\s.*\.4b\[\d\]", 0.7),
        ("neoverse-v1", "bfloat16", r"bfdot\s.*\.2h\[\d\]", 0.7),
        ("neoverse-v1", "int8", r"smmla\s.*", 0.45),
    ],
)
def test_an_inner_loop_is_multiply_adds_with_no_spill(layer, core, dtype, instruction, share):
    loop = layer_loop(layer, core, dtype)
    assert all(re.fullmatch(instruction, x) for x in loop.multiplies)
    assert loop.share > share and loop.spills == []


@pytest.mark.parametrize("stride", [1, 2])
def test_a_convolution_in_nchw_does_not_spill(stride):
    x, w = te.placeholder((1, 64, 28, 28)), te.placeholder((96, 64, 3, 3))
    built = build([x, w, topi.nn.conv2d_nchw(x, w, stride, 1, 1)], cpu("cortex-a72"))
    loop = main_loop(built.mod.inspect_source("asm"))
    assert loop.share > 0.7 and loop.spills == []


def test_saving_for_arm_takes_a_cross_compiler(tmp_path, monkeypatch):
    require(ARM_COMPILER)
    model = compile_model(dense(), {"x": (2, 20)}, cpu("cortex-a72"))
    model.save(tmp_path / "arm.tvm")
    with zipfile.ZipFile(tmp_path / "arm.tvm") as archive:
        assert archive.read("model.so")[18] == _AARCH64
        assert json.loads(archive.read("tvm_ext.json"))["code"]["platform"] == "linux aarch64"
    monkeypatch.setenv("PATH", "")
    with pytest.raises(errors.SetupError, match="apt-get install gcc-aarch64-linux-gnu"):
        model.save(tmp_path / "other.tvm")
    assert not (tmp_path / "other.tvm").exists()
