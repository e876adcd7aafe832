import onnx
import pytest

import tvm_ext
from tests.paddle.refusals import refused
from tests.tuning.conftest import clock, worker  # noqa: F401
from tvm_ext.cli import main

from .graphs import assert_as_onnx, dense, normal

SHAPES = {"x": (48, 20)}


@pytest.mark.full
def test_an_onnx_model_is_tuned_and_then_uses_its_winner(tmp_path, clock, caplog):  # noqa: F811
    onnx.save(dense(), file := tmp_path / "m.onnx")
    records = tmp_path / "records"
    with refused(ValueError, "shapes names 'z'"):
        tvm_ext.tune(file, shapes={"z": (1,)}, trials=1, database=records)
    [first] = tvm_ext.tune(dense(), shapes=SHAPES, trials=2, database=records).kernels
    assert len(first.trials) == 2
    assert main(["tune", str(file), "--shape=x=48x20", "--trials=3", f"--database={records}"]) == 0
    assert clock.trials == 3
    with caplog.at_level("INFO", "tvm_ext"):
        model = tvm_ext.compile_model(file, SHAPES, database=records)
    assert f"{first.name}: the tuned schedule" in caplog.text
    assert_as_onnx(model, dense(), normal(48, 20), normal(48, 1))
