"""One network in each form that ONNX Runtime's quantizer gives it."""

import numpy as np
import onnx
import pytest

from tests.frontends.graphs import parse
from tvm_ext import compile_model

onnxruntime = pytest.importorskip("onnxruntime")
quantization = pytest.importorskip("onnxruntime.quantization")
RNG = np.random.default_rng(0)
GRAPH = """(float[2, 3, 18, 18] x) => (float[2, 10] y) {
    a = Conv<pads = [1, 1, 1, 1], strides = [2, 2]>(x, first, bias)  b = Relu(a)
    c = Conv<pads = [1, 1, 1, 1], group = 16>(b, each)  d = Conv(c, mix, bias)
    e = Flatten(d)  y = MatMul(e, last) }"""
SHAPES = {"first": (16, 3, 3, 3), "bias": (16,), "each": (16, 1, 3, 3), "mix": (16, 16, 1, 1)}
X = RNG.standard_normal((2, 3, 18, 18), "float32")


class Calibration(quantization.CalibrationDataReader):
    def __init__(self):
        self._left = iter([{"x": X}])

    def get_next(self):
        return next(self._left, None)


@pytest.mark.parametrize("form", ["QDQ", "QOperator", "dynamic"])
def test_its_layers_run_in_integers_and_come_as_near_as_onnx_runtimes(form, tmp_path):
    shapes = SHAPES | {"last": (16 * 81, 10)}
    weights = {name: RNG.standard_normal(shape, "float32") / 4 for name, shape in shapes.items()}
    onnx.save(parse(GRAPH, **weights), real := tmp_path / "real.onnx")
    file, unsigned = tmp_path / "quantized.onnx", quantization.QuantType.QUInt8
    if form == "dynamic":
        quantization.quantize_dynamic(real, file, weight_type=unsigned)
    else:
        options = {"per_channel": True, "activation_type": unsigned, "reduce_range": True}
        quantization.quantize_static(
            real, file, Calibration(), quantization.QuantFormat[form], **options
        )
    model = compile_model(file)
    names = [row.name.partition("_int8")[0] for row in model.profile(X) if "_int8" in row.name]
    assert sorted(names) == ["conv1x1", "conv3x3", "dense"]
    want, theirs = (onnxruntime.InferenceSession(f).run(None, {"x": X})[0] for f in (real, file))
    assert np.linalg.norm(model(X) - want) < 1.2 * np.linalg.norm(theirs - want)
