"""Comparing a model with its framework."""

import numpy as np

from tvm_ext import compile_model, load_model
from tvm_ext.cli import main


def check(what, file, inputs, wanted, tmp_path):
    def compare(route, got):
        error = np.abs(got - wanted).max()
        print(f"{file.name}, {route}: {error:.1e} of at most {np.abs(wanted).max():.2g}")
        assert got.shape == wanted.shape and error <= 1e-4

    compare("compile_model", (model := compile_model(what))(**inputs))
    model.save(tmp_path / "m.tvm")
    compare("load_model", load_model(tmp_path / "m.tvm")(**inputs))
    np.savez(tmp_path / "in.npz", **inputs)
    assert main(["run", str(file), f"--input={tmp_path}/in.npz", f"-o={tmp_path}/y.npy"]) == 0
    compare("tvm-ext run", np.load(tmp_path / "y.npy"))
