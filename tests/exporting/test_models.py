"""Models from C, beside the same `Model`."""

import numpy as np
import onnx
import pytest

from tests.exporting.running import VALGRIND, Exported, StatusError, cpu, require, run_c
from tests.frontends.graphs import dense, normal, parse
from tests.paddle.programs import Builder
from tests.paddle.random_flows import ROWS, check_program
from tvm_ext import compile_model
from tvm_ext.cli import main

SHAPES = {"x": (3, 20), "gain": (3, 1)}


def detector():
    p = Builder()
    boxes, scores = p.input("boxes", (2, 30, 4)), p.input("scores", (2, 3, 30))
    options = {"score_threshold": 0.5, "nms_top_k": 20, "keep_top_k": 7, "nms_threshold": 0.3}
    return p.program(*p.op("multiclass_nms3", boxes, scores, None, results=3, **options))


def test_a_model_keeps_its_shapes_and_its_precision():
    model = compile_model(dense(), SHAPES, precision="bfloat16")
    exported, inputs = Exported(model), (normal(3, 20), normal(3, 1))
    np.testing.assert_array_equal(exported(*inputs), model(*inputs))
    assert "x: float32[3, 20], input" in exported.header
    assert "#define NET_Y_ELEMENTS 90\n" in exported.header


def test_detections_are_padded_and_counted_and_valgrind_finds_nothing():
    require("valgrind")
    model, exported = compile_model(detector()), Exported(detector(), cpu("haswell"), VALGRIND)
    assert "#define NET_Y0_BOUND 14\n" in exported.header
    assert "float *y0, int64_t *y0_count, int32_t *y1, int64_t *y1_count, int32_t *y2)" in (
        exported.header
    )
    boxes = np.sort(normal(2, 30, 2, 2), 2).reshape(2, 30, 4)
    for shift, counts in ((0, [14]), (-1.0, range(1, 14)), (-9, [0])):
        scores = np.random.default_rng(0).normal(shift, size=(2, 3, 30)).astype("float32")
        results = exported(boxes, scores)
        np.testing.assert_equal(results, model(boxes, scores))
        assert len(results[0]) in counts
    assert exported.close() == 0


def test_onnxs_suppression_and_a_result_that_is_padded_along_its_last_axis():
    text = """(float[1, 9, 4] boxes, float[1, 2, 9] scores) => (int64[] kept, int64[] places) {
        kept = NonMaxSuppression(boxes, scores, most, overlap)
        high = Relu(scores)  places = NonZero(high) }"""
    proto = parse(text, most=np.int64([4]), overlap=np.float32([0.1]))
    exported, inputs = Exported(proto), (normal(1, 9, 4), normal(1, 2, 9))
    assert "int64[up to 8, 3]" in exported.header and "int64[3, up to 18]" in exported.header
    wanted = onnx.reference.ReferenceEvaluator(proto).run(
        None, dict(zip(("boxes", "scores"), inputs, strict=True))
    )
    np.testing.assert_equal(exported(*inputs), wanted)


def test_sizes_that_are_computed_as_a_vector_may_lie_anywhere():
    """TVM's functions of sizes take their array to be aligned, and LLVM joins their stores."""
    count = 12
    lines = "  ".join(f"y{n + 1} = Concat <axis = 0> (y{n}, x)" for n in range(count))
    text = f"""(float[1] x, bool[1] is_kept) => (float[] y{count}) {{
        y0 = Compress(x, is_kept)  {lines} }}"""
    exported = Exported(parse(text), cpu("haswell"))
    np.testing.assert_array_equal(exported(np.float32([3]), np.bool_([1])), [3] * (count + 1))


def test_a_slice_is_bounded_by_its_tensor():
    exported = Exported(
        parse("(float[5] x, int64[1] i, int64[1] j) => (float[] y) { y = Slice(x, i, j) }")
    )
    assert "y: float32[up to 5]" in exported.header
    np.testing.assert_array_equal(exported(x := normal(5), np.int64([1]), np.int64([-1])), x[1:-1])


def test_a_lod_that_may_be_left_out_is_no_argument():
    p = Builder()
    program = p.program(p.op("box_clip", p.input("boxes", (5, 4)), p.input("info", (1, 3))))
    inputs = normal(5, 4) * 9, np.float32([[4, 6, 1]])
    model = compile_model(program)
    assert "boxes_lod" in model.inputs
    np.testing.assert_array_equal(Exported(model)(*inputs), model(*inputs))


def test_a_result_beyond_the_users_bound_and_a_bad_index_are_statuses():
    text = """(int64[2] shape, int64[1] at) => (float[] y) {
        item = Gather(table, at)  y = Expand(item, shape) }"""
    exported = Exported(parse(text, table=np.float32([5, 6])), bounds={"y": (3, 4)})
    np.testing.assert_array_equal(exported(np.int64([2, 3]), np.int64([1])), np.full((2, 3), 6))
    with pytest.raises(StatusError, match="y has the extent 5 along axis 1, and room for 4"):
        exported(np.int64([2, 5]), np.int64([1]))
    with pytest.raises(StatusError, match="out of range"):
        exported(np.int64([2, 3]), np.int64([2]))
    with pytest.raises(StatusError, match="out of memory"):
        exported(np.int64([2**20, 2**20]), np.int64([1]))


@pytest.mark.parametrize(
    "seed", [2, *(pytest.param(seed, marks=pytest.mark.full) for seed in range(3, 40))]
)
def test_random_loops_branches_and_lists(seed):
    shapes, bounds = {"x": (ROWS, 2)}, {"y3": (4000, 2)}
    check_program(seed, lambda program: Exported(program, shapes=shapes, bounds=bounds))


def test_a_name_from_a_file_never_becomes_code():
    names = ['*/ abort(); /*"\\\n#error ??/', "int", "NULL", "a.b", "a_b", "é", "call", "%s%n"]
    values = [onnx.helper.make_tensor_value_info(x, onnx.TensorProto.FLOAT, [2]) for x in names]
    nodes = [onnx.helper.make_node("Sum", names[:-1], names[-1:], name=names[0])]
    exported = Exported(
        onnx.helper.make_model(onnx.helper.make_graph(nodes, "", values[:-1], values[-1:]))
    )
    np.testing.assert_array_equal(exported(*[np.float32([1, 2])] * 7), [7, 14])
    for text in (exported.header, (exported.folder / "net.c").read_text()):
        assert text.isascii() and "abort(" not in text and "%n" not in text


@pytest.mark.parametrize("is_saved", [False, True])
def test_the_command_needs_no_compiler(is_saved, tmp_path, monkeypatch):
    onnx.save(dense(), file := tmp_path / "dense.onnx")
    model = compile_model(file)
    if is_saved:
        model.save(file := tmp_path / "dense.tvm")
    with monkeypatch.context() as patch:
        patch.setenv("PATH", "")
        assert main(["export", str(file), "--shape", "x=1,20", "-o", str(tmp_path / "dense")]) == 0
    text = """#include <stdio.h>
    #include "dense.h"
    int main(void) {
      float x[DENSE_X_ELEMENTS] = {1, 2}, gain = 3, y[DENSE_Y_ELEMENTS];
      if (dense(x, &gain, y) || !dense(NULL, &gain, y)) return 1;
      for (int i = 0; i < DENSE_Y_ELEMENTS; i++) printf("%.9g ", y[i]);
      printf(":%s", dense_error());
    }"""
    numbers, message = run_c(text, tmp_path / "dense").split(":")
    want = model(np.float32([[1, 2, *[0] * 18]]), np.float32([[3]]))
    np.testing.assert_allclose([np.float32(numbers.split())], want, rtol=1e-6)
    assert message == "x is NULL"
