"""The log and the dumps."""

import logging

import numpy as np
import pytest
from tvm import relax

import tvm_ext
from tests.paddle.writers import save_linear

from .networks import Weights, module


def convolution(dtype):
    weight = relax.const(Weights(0)(8, 4, 3, 3).value.numpy().astype(dtype), dtype)
    return module(lambda x: relax.op.nn.conv2d(x, weight).astype("int32"), ((1, 4, 9, 9), dtype))


@pytest.mark.parametrize(
    ("dtype", "said"),
    [
        ("float32", "convolution: a contraction"),
        ("float64", "is no layer, for its dtype"),
    ],
)
def test_the_log_names_each_kernel_and_what_was_passed_over(caplog, dtype, said):
    with caplog.at_level(logging.INFO, "tvm_ext"):
        tvm_ext.get_pipeline()(convolution(dtype))
    assert said in caplog.text
    assert "the rule Stages" in caplog.text


def test_the_log_says_why_a_function_stays_static(caplog):
    halved = tvm_ext.jit(lambda x: x / int(x.shape[0]))
    with caplog.at_level(logging.INFO, "tvm_ext"):
        for size in range(2, 7):
            np.testing.assert_allclose(halved(np.ones(size, "float32")), 1 / size)
    assert "stays static" in caplog.text


def test_each_phase_is_dumped(tmp_path):
    tvm_ext.compile_model(save_linear(tmp_path, ".json"), dump=tmp_path / "new" / "dump")
    dumps = {path.stem: path.read_text() for path in sorted((tmp_path / "new" / "dump").iterdir())}
    phases = ["input", "fold", "layers", "legalize", "fuse", "schedule", "lower"]
    assert [name.partition("-")[2] for name in dumps] == phases
    assert "R.matmul" in dumps["1-fold"] and "R.matmul" not in dumps["2-layers"]


def test_a_dump_needs_a_folder(tmp_path):
    (tmp_path / "file").touch()
    with pytest.raises(tvm_ext.Error, match="cannot be made a folder"):
        tvm_ext.get_pipeline(dump=tmp_path / "file")(convolution("float32"))


def test_a_check_that_is_fused_with_its_producer_draws_no_warning(caplog):
    x, rows = np.arange(8, dtype="float32"), np.full(300_000, -3)
    kinds = ((array.shape, array.dtype.name) for array in (x, rows))
    mod = module(lambda x, rows: relax.op.take(x, relax.op.abs(rows), 0), *kinds)
    assert (tvm_ext.compile_model(mod)(x, rows) == 3).all()
    assert not caplog.records
