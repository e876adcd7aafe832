"""Whole models, beside Paddle's own answers. `pytest -m full -rP` prints the errors."""

import subprocess
import sys

import numpy as np
import pytest
from PIL import Image

from tests.helpers import ROOT
from tvm_ext import compile_model, load_model
from tvm_ext.paddle import load

from . import ocr
from .networks import NETWORKS
from .running import check_run

VERSIONS = pytest.mark.parametrize("version", [2, 3])


@VERSIONS
def test_resnet18(exported, version):
    folder = exported(version, "resnet18")
    check_run(compile_model(folder, {"x": (1, 3, 64, 64)}), folder / "run_1.npz", 1e-4)


@pytest.mark.parametrize("version", [2, pytest.param(3, marks=pytest.mark.full)])
def test_direction_classifier_saved_and_loaded(exported, version, tmp_path):
    folder = exported(version, "cls")
    compile_model(folder, {"x": ocr.SHAPES["cls"][1]}).save(tmp_path / "cls")
    check_run(load_model(tmp_path / "cls"), folder / "run_1.npz", 1e-3)


@pytest.mark.full
@VERSIONS
@pytest.mark.parametrize("name", [*NETWORKS, *ocr.SHAPES])
def test_two_sizes_from_one_compile(exported, version, name):
    folder, tolerance = exported(version, name), 1e-4 if name in NETWORKS else 1e-3
    with np.load(folder / "run_0.npz") as record:
        answers = record["out_0"]
    assert np.abs(answers[0] - answers[1]).max() > 10 * tolerance * np.abs(answers).max()
    model = compile_model(folder)
    error = max(check_run(model, folder / f"run_{index}.npz", tolerance) for index in range(2))
    print(f"{name}, Paddle {version}: error {error:.1e}")


@pytest.mark.full
def test_resnet50_prints_as_paddle_does(exported):
    folder = exported(3, "resnet50")
    assert str(load(folder)) == (folder / "printed.txt").read_text().strip()


@pytest.mark.full
def test_the_example_reads_rendered_lines(tmp_path):
    lines = [
        "Compilers are patient",
        "Invoice 2048 is overdue",
        "Upside down text",
        "Slanted words",
    ]
    page = Image.new("RGB", (500, 330), "white")
    for index, (line, angle) in enumerate(zip(lines, (0, 0, 180, 6), strict=True)):
        strip = ocr.render(line, (400, 50))
        turned = strip.rotate(angle, Image.Resampling.BICUBIC, expand=True, fillcolor="white")
        page.paste(turned, (30, 10 + 70 * index))
    page.save(tmp_path / "page.png")
    options = [f"--{name}={ocr.published(name)}" for name in ocr.FOLDERS]
    command = [sys.executable, ROOT / "examples" / "ocr.py", tmp_path / "page.png", *options]
    done = subprocess.run(command, capture_output=True, text=True, timeout=1200)
    assert done.returncode == 0, done.stderr
    # The recogniser is Chinese first, and is careless of spaces.
    assert done.stdout.replace(" ", "").split() == [line.replace(" ", "") for line in lines]
