import functools
import subprocess
from pathlib import Path

import pytest

from tests.helpers import paddle_python
from tvm_ext.paddle.convert.registry import CONVERTERS

from .writers import save_linear


@pytest.fixture(scope="session")
def exported(tmp_path_factory):
    """`exported(version, name)` is the folder in which real Paddle saved and ran that case."""

    @functools.cache
    def export(python, *networks):
        root = tmp_path_factory.mktemp("paddle")
        command = [python, Path(__file__).with_name("export.py"), root, *networks]
        return root, subprocess.run(command, capture_output=True, text=True, timeout=600)

    def folder(version, name, alone=False):
        root, process = export(paddle_python(version), *([name] if alone else []))
        assert process.returncode == 0, process.stderr[-3000:]
        error = root / name / "error.txt"
        assert not error.exists(), error.read_text()
        return root / name

    return folder


@pytest.fixture(params=[".json", ".pdmodel"])
def linear(request, tmp_path):
    """The program file of relu(x @ w + b), in each format, with its weights beside it."""
    return save_linear(tmp_path, request.param)


@pytest.fixture(autouse=True)
def restore_registry():
    before = dict(CONVERTERS)
    yield
    CONVERTERS.clear()
    CONVERTERS.update(before)
