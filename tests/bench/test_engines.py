import numpy as np
import onnx

from tvm_ext.bench._engines import Task, onnx_runtime


def test_onnx_runtime_takes_unequal_dimensions_that_an_exporter_gave_one_name(tmp_path):
    model = onnx.parser.parse_model(
        '<ir_version: 8, opset_import: ["" : 17]> g (float[a, b] x) => (float[a, b] y) {y = Neg(x)}'
    )
    for value in (*model.graph.input, *model.graph.output):
        for dim in value.type.tensor_type.shape.dim:
            dim.dim_param = "?"
    onnx.save(model, file := tmp_path / "model.onnx")
    x = np.ones((2, 3), "float32")
    [y] = onnx_runtime(Task(file, None, [x], 1, tmp_path), None).results
    np.testing.assert_array_equal(y, -x)
