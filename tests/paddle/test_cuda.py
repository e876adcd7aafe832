"""Paddle programs for CUDA: compiled by nvcc, and run on the CPU."""

import numpy as np
import pytest

import tvm_ext
from tests.gpu import cuda_source, needs_emulator, needs_nvcc, run_emulated
from tvm_ext.runtime import _cuda

from .running import check_run
from .writers import linear_answer, save_linear


@needs_emulator
@pytest.mark.full
@pytest.mark.parametrize("shapes", [{"x": (1, 3, 64, 64)}, None], ids=["fixed", "open"])
def test_resnet18_emulated(exported, shapes):
    folder = exported(3, "resnet18")
    mod = tvm_ext.from_paddle(folder, shapes)
    check_run(lambda x: run_emulated(mod, x), folder / "run_1.npz", 1e-4)


@needs_nvcc
@pytest.mark.full
def test_nvcc_compiles_resnet50(exported):
    source = cuda_source(tvm_ext.from_paddle(exported(3, "resnet50"), {"x": (1, 3, 224, 224)}))
    assert source.count("conv2d") > 20
    for arch in ("sm_80", "sm_90"):
        assert _cuda.nvcc(source, arch, "cubin").startswith(b"\x7fELF")


def test_without_a_gpu_a_model_compiles_and_saves_and_says_why_it_cannot_run(tmp_path, monkeypatch):
    monkeypatch.setattr(_cuda, "missing_gpu", lambda: "there is no GPU")
    model = tvm_ext.compile_model(save_linear(tmp_path, ".json"), target="cuda")
    x = np.ones((2, 3), "float32")
    with pytest.raises(tvm_ext.errors.SetupError, match="there is no GPU"):
        model(x)
    model.save(tmp_path / "model")
    with pytest.warns(RuntimeWarning, match="it is for a CUDA GPU"):
        np.testing.assert_array_equal(tvm_ext.load_model(tmp_path / "model")(x), linear_answer(x))
