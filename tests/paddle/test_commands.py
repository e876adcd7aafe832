import argparse
import time

import numpy as np
import pytest

from tvm_ext import load_model
from tvm_ext.cli import _progress
from tvm_ext.cli import compile as compile_
from tvm_ext.cli import print as print_
from tvm_ext.cli import run as run_
from tvm_ext.paddle import load

from .refusals import refused
from .writers import linear_answer, pir_linear, pir_op, save_pir


def run(command, *arguments):
    parser = argparse.ArgumentParser()
    command.add_arguments(parser)
    return command.run(parser.parse_args(map(str, arguments)))


def test_prints_the_program(linear, capsys):
    assert run(print_, linear.parent) == 0
    assert capsys.readouterr().out == f"{load(linear)}\n"


def test_summary_needs_no_weights(tmp_path, capsys):
    path = save_pir(tmp_path, [*pir_linear(), pir_op("1.zeta", [6], {8: []})])
    assert run(print_, "--summary", path) == 0
    text = capsys.readouterr().out
    assert text.startswith(
        "inputs:\n  x: tensor<-1x3xf32>\noutputs:\n  y: tensor<-1x2xf32>\n"
        "operators:\n  builtin.parameter: 2\n  pd_op.add: 1\n"
    )
    assert text.endswith("cannot convert:\n  pd_op.zeta: 1\n")


def test_damaged_weights_are_reported(linear):
    linear.with_suffix(".pdiparams").write_bytes(b"\0")
    with refused(ValueError, "truncated"):
        run(print_, linear)


@pytest.fixture
def x(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    array = np.arange(6, dtype="float32").reshape(2, 3)
    np.save("x.npy", array)
    return array


def test_runs_a_paddle_model_and_a_compiled_one(linear, x, capsys):
    assert run(compile_, linear, "--shape", "x=2,-1", "-o", "compiled") == 0
    assert load_model("compiled").inputs["x"].shape == (2, 3)
    for index, model in enumerate((linear, "compiled")):
        assert run(run_, model, "--input", "x=x.npy", "--output", f"{index}.npz") == 0
        assert capsys.readouterr().out == "y: float32[2, 2]\n"
        with np.load(f"{index}.npz") as outputs:
            np.testing.assert_equal(dict(outputs), {"y": linear_answer(x)})


def test_outputs_that_share_a_name_are_all_saved(x, tmp_path):
    fetches = [pir_op("1.fetch", [1], {}, name="file", col=col) for col in range(2)]
    path = save_pir(tmp_path, [pir_op("1.data", [], {1: [2, 3]}, name="x"), *fetches])
    run(run_, path, "--input", "x=x.npy", "--output", "out.npz")
    with np.load("out.npz") as outputs:
        np.testing.assert_equal(dict(outputs), {"file": x, "file_": x})


@pytest.mark.parametrize(
    ("arguments", "builtin", "cause"),
    [
        ("--input y=x.npy", ValueError, "no input 'y'"),
        ("--input x=x.npy --input x=x.npy", ValueError, "names 'x' twice"),
        ("--input x=absent.npy", FileNotFoundError, "absent.npy: no such file"),
        ("--input x=objects.npy", ValueError, "objects.npy: cannot be read"),
        ("--input x=double.npy", TypeError, "has dtype float64"),
        ("--input x=x.npy --output absent/out.npz", FileNotFoundError, "does not exist"),
    ],
)
def test_run_refuses_before_compiling(linear, x, monkeypatch, arguments, builtin, cause):
    monkeypatch.delattr("tvm_ext.model._model.build_model")
    np.save("objects.npy", x.astype(object))
    np.save("double.npy", x.astype("float64"))
    with refused(builtin, cause):
        run(run_, linear, *arguments.split())


def test_only_a_long_step_reports_progress(monkeypatch, capsys):
    with _progress.progress("compiling"):
        time.sleep(0.01)
    assert not capsys.readouterr().err
    monkeypatch.setattr(_progress, "_REPORT_SECONDS", 0.01)
    with _progress.progress("compiling"):
        time.sleep(0.3)
    assert "compiling, 0 s so far" in capsys.readouterr().err
