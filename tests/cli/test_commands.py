import json
import re
import subprocess
import sys

import numpy as np
import onnx
import pytest
from tvm import topi

import tvm_ext
from tests.frontends.graphs import dense, normal
from tests.helpers import ROOT
from tests.paddle.writers import save_linear
from tests.tuning.programs import plant_winner, scaling
from tvm_ext import compile_model
from tvm_ext.bench import PROGRAMS, _engines, _models
from tvm_ext.cli import main


def test_ops_lists_every_operator():
    command = [sys.executable, "-m", "tvm_ext", "ops"]
    lines = subprocess.check_output(command, cwd=ROOT, text=True).splitlines()
    assert [line.split()[0] for line in lines[1:]] == sorted(tvm_ext.ops.__all__)
    assert all("llvm, cuda" in line and "float32" in line for line in lines[1:])


def test_ops_lists_paddles_converters(capsys):
    assert main(["ops", "--paddle"]) == 0
    assert "pd_op.matmul (x, y) {transpose_x, transpose_y}" in capsys.readouterr().out.splitlines()


def test_every_command_is_listed(capsys):
    with pytest.raises(SystemExit):
        main(["--help"])
    listed = re.search(r"\{(.*?)\}", capsys.readouterr().out)[1].split(",")
    assert sorted(listed) == sorted(p.stem for p in (ROOT / "tvm_ext" / "cli").glob("[!_]*.py"))


def test_bench_shows_a_missing_peer_as_not_installed(capsys, tmp_path):
    python = tmp_path / "python"
    python.write_text("#!/bin/sh\nexit 1\n")
    python.chmod(0o755)
    assert main(["bench", "fill_constant", "--rounds", "1", "--peer-python", str(python)]) == 0
    out = capsys.readouterr().out
    assert re.search(r"tvm_ext +\d.* ms.*\n +NumPy +\d.* ms.*\n +Paddle +not installed", out)


def test_bench_ends_in_one_table_and_writes_json(capsys, tmp_path):
    assert main(["bench", "exp", "tanh", "--rounds", "1", "--json", str(tmp_path / "a.json")]) == 0
    *_, first, second = capsys.readouterr().out.splitlines()
    assert (first.split()[0], second.split()[0]) == ("exp", "tanh")
    written = json.loads((tmp_path / "a.json").read_text())
    assert written["version"] == 1 and written["results"][0]["seconds"].keys() >= {
        "tvm_ext",
        "NumPy",
    }


def test_bench_times_a_te_program_and_checks_its_answer(capsys, monkeypatch):
    assert main(["bench", "batch_matmul", "--rounds", "1"]) == 0
    assert re.search(r"tvm_ext +\d.* ms\n +NumPy +\d.* ms.*\n +PyTorch", capsys.readouterr().out)
    monkeypatch.setitem(PROGRAMS, "exp", PROGRAMS["exp"]._replace(compute=topi.tanh))
    assert main(["bench", "exp"]) == 2
    assert "exp gave a wrong answer" in capsys.readouterr().err


@pytest.mark.parametrize("command", ["compile", "run"])
@pytest.mark.parametrize("name", ["inference.json", "inference.pdiparams", "link"])
def test_the_output_never_replaces_the_model(capsys, tmp_path, command, name):
    save_linear(tmp_path, ".json")
    (tmp_path / "link").symlink_to("inference.pdiparams")
    before = (tmp_path / name).read_bytes()
    assert main([command, str(tmp_path), "-o", str(tmp_path / name)]) == 2
    assert "being read" in capsys.readouterr().err
    assert (tmp_path / name).read_bytes() == before


def test_bench_times_paddle(capsys, paddle2_python):
    assert main(["bench", "fill_constant", "--rounds", "1", "--peer-python", paddle2_python]) == 0
    assert re.search(r"Paddle +\d.* ms", capsys.readouterr().out)


def test_bench_refuses_to_time_a_wrong_answer(capsys, monkeypatch):
    monkeypatch.setattr(
        tvm_ext.ops, "fill_constant", lambda shape, **_: topi.full(shape, "float32", 0)
    )
    assert main(["bench", "fill_constant"]) == 2
    assert "wrong answer" in capsys.readouterr().err


def test_bench_times_and_profiles_a_model(capsys, tmp_path):
    plant_winner(tmp_path / "records", scaling())
    options = ["--rounds=1", "--profile", "--open", f"--database={tmp_path / 'records'}"]
    assert main(["bench", str(save_linear(tmp_path, ".json")), *options]) == 0
    out = capsys.readouterr().out
    assert re.search(r"tvm_ext, open +\d.* ms.*\n +tvm_ext, tuned +\d.* ms", out)
    assert re.search(r"tvm_ext +\d.* ms +compiled in", out)
    assert all(peer in out for peer in ("OpenVINO", "ONNX Runtime", "Paddle (oneDNN)"))
    assert re.search(r"of \d+ GFLOP/s\n +[\d.]+ +1 +\d+% +dense", out)


@pytest.mark.full
def test_bench_times_a_model_under_load(capsys, tmp_path):
    model = str(save_linear(tmp_path, ".json"))
    assert main(["bench", model, "--rounds=1", "--load", "--threads=1"]) == 0
    out = capsys.readouterr().out
    for condition in ("idle", "busy process", "processes", "calling threads", "a second"):
        assert re.search(rf"{condition}\n +tvm_ext +median .* 95th percentile .* calls/s", out)
    assert re.search(r"request threads\n +tvm_ext +0 threads left", out)


def test_bench_checks_a_model_against_its_peers(capsys, tmp_path, monkeypatch):
    def wrong(task, _):
        return _engines.Engine([np.full_like(compile_model(task.program)(*task.inputs), 9)], float)

    monkeypatch.setattr(_models, "ENGINES", dict.fromkeys(_engines.ENGINES, wrong))
    assert main(["bench", str(save_linear(tmp_path, ".json"))]) == 2
    assert "agrees with no peer" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("argv", "message"),
    [
        ([], "required"),
        (["bench", "cbrtt"], "cbrtt"),
        (["bundle", "cube", "-o", "unused", "--target", "llvm"], "cannot hold 'cube'"),
        (["bench", "--profile"], "need a model"),
        (["bench", "--load"], "need a model"),
        (["bench", "--threads", "0"], "--threads"),
        (["bench", "--scale", "0"], "--scale"),
        (["bench", "--scale", "1000000"], "--scale"),
        (["bench", "--peer-python", "no/such/python"], "no/such/python"),
    ],
)
def test_a_refusal_is_one_line_and_status_2(capsys, argv, message):
    assert main(argv) == 2
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_check_says_how_far_bfloat16_moves_a_model(tmp_path, capsys):
    onnx.save(dense(), file := str(tmp_path / "model.onnx"))
    assert main(["check", file, "--precision", "bfloat16", "--no-cache"]) == 0
    moved = re.search(r"out_0 \('y'\) moves from float32 by (\S+) of", capsys.readouterr().out)
    assert 1e-4 < float(moved[1]) < 1e-2

    saved = str(tmp_path / "model.tvm")
    assert main(["compile", file, "--precision", "bfloat16", "-o", saved, "--no-cache"]) == 0
    inputs = {"x": normal(5, 20), "gain": np.ones((5, 1), "float32")}
    want = compile_model(file, precision="bfloat16")(**inputs)
    np.testing.assert_array_equal(tvm_ext.load_model(saved)(**inputs), want)
    assert main(["check", saved, "--precision", "bfloat16"]) == 2
    assert "--precision is for a compile" in capsys.readouterr().err
