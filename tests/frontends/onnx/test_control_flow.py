"""Loops and branches, beyond what one drawn node shows."""

import numpy as np
import pytest

from tests.frontends.graphs import assert_as_onnx, normal, parse
from tests.paddle.refusals import refused
from tvm_ext import Error, compile_model

SUMS = """(int64 count, float[n] x) => (float[] y, float[] each) {
    y, each = Loop(count, "", x) <body = sums (int64 i, bool c, float[] s)
        => (bool more, float[] t, float[] u) { more = Identity(c)  t = Add(s, x)  u = Neg(t) }> }"""


def test_a_loop_may_run_any_number_of_times():
    model, x = compile_model(parse(SUMS)), np.float32([1, 2, 3])
    for count in (0, 1, 9000):
        y, each = model(np.array(count), x)
        np.testing.assert_array_equal(y, x * (count + 1), strict=False)
        np.testing.assert_array_equal(each, -x * np.arange(2, count + 2)[:, None], strict=False)
        assert each.shape == (count, 3)


def test_a_loop_that_is_known_not_to_run_stacks_nothing():
    proto = parse(SUMS.replace("int64 count, ", ""), count=np.int64(0))
    y, each = compile_model(proto)(x := normal(3))
    np.testing.assert_array_equal(y, x)
    assert each.shape == (0, 3)


@pytest.mark.full
def test_scans_nest():
    proto = parse("""(float zero, float[m, n] x) => (float[] total, float[] y) {
        total, y = Scan(zero, x) <num_scan_inputs = 1, body = rows (float s, float[] row)
            => (float t, float[] sums) {
            t, sums = Scan(s, row) <num_scan_inputs = 1, body = items (float a, float item)
                => (float b, float c) { b = Add(a, item)  c = Identity(b) }> }> }""")
    model = compile_model(proto)
    for x in (normal(2, 3), normal(4, 1)):
        total, y = model(np.float32(0).reshape(()), x)
        np.testing.assert_allclose(y, x.cumsum().reshape(x.shape), atol=1e-5)
        np.testing.assert_allclose(total, x.sum(), atol=1e-5)


def test_a_size_chooses_a_rank_only_if_it_is_fixed():
    text = """(float[n] x) => (float[] y) { s = Shape(x)  single = Equal(s, one)
        y = If(single) <then_branch = a () => (float[] u) { u = Squeeze(x, first) },
                        else_branch = b () => (float[] v) { v = Identity(x) }> }"""
    proto = parse(text, one=np.int64([1]), first=np.int64([0]))
    with refused(NotImplementedError, "If node.*different ranks.*fix the shapes"):
        compile_model(proto)
    assert_as_onnx(compile_model(proto, {"x": (1,)}), proto, normal(1))


def test_axes_from_data_are_checked():
    proto = parse("(float[2, 3, 4] x, int64[2] axes) => (float[] y) { y = ReduceSum(x, axes) }")
    model, x = compile_model(proto), normal(2, 3, 4)
    for axes in ([0, 1], [-1, 0], [1, 2]):
        assert_as_onnx(model, proto, x, np.int64(axes))
    for axes, cause in (([1, -2], "given twice"), ([0, 3], "out of range")):
        with refused(ValueError, f"ReduceSum.*{cause}"):
            model(x, np.int64(axes))


DOT = """dot = Scan(zero, x, z) <num_scan_inputs = 2, body = items (float a, float p, float q)
    => (float b) { product = Mul(p, q)  b = Add(a, product) }>"""
FRESH_SIZES = {
    "branch": f"""z = If(yes) <then_branch = t () => (float[] u) {{ u = Neg(x) }},
        else_branch = e () => (float[] v) {{ v = Concat<axis = 0>(x, x) }}>  {DOT}  y = Neg(dot)""",
    "loop": f"""last, y = Loop(one, yes, x, zero) <body = once (int64 i, bool c, float[] z, float s)
        => (bool more, float[] w, float dot) {{
        more = Identity(c)  w = Concat<axis = 0>(x, x)  {DOT} }}>""",
}


@pytest.mark.parametrize("name", ["branch", pytest.param("loop", marks=pytest.mark.full)])
def test_a_size_that_only_a_check_reads_stays_defined(name):
    text = f"(bool yes, int64 one, float[n] x) => (float y) {{ {FRESH_SIZES[name]} }}"
    model = compile_model(parse(text, zero=np.float32(0)))
    assert model(np.array(True), np.array(1), np.float32([1, 2, 3])) == 14


def test_a_very_long_sequence_is_refused():
    text = """(float[65535, 2] x) => (float[1, 2] y) {
        rows = SplitToSequence(x)
        y = SequenceAt(rows, last) }"""
    with pytest.raises(Error, match="more than 4096 items"):
        compile_model(parse(text, last=np.int64(-1)))
