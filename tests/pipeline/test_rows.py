"""1-D convolutions, and what follows them, as images of one row."""

import pytest

from tests.frontends.graphs import assert_as_onnx, normal, parse
from tvm_ext import compile_model

BLOCK = """(float[b, 16, n] x, float[b, 1, n] mask) => (float[] y) {
    a = Conv<pads = [1, 1]>(x, w, bias)  m = ReduceMean(a, last)  c = Sub(a, m)  r = LeakyRelu(c)
    masked = Mul(r, mask)  d = Conv<pads = [1, 1]>(masked, w, bias)  e = Add(d, a)
    p, q = Split<axis = 1, num_outputs = 2>(e)  t = Tanh(p)  g = Mul(t, q)  y = Conv(g, v) }"""


@pytest.mark.parametrize("shapes", [{"x": (2, 16, 9)}, pytest.param({}, marks=pytest.mark.full)])
def test_no_transpose_stands_between_the_layers(shapes):
    weights = {"w": normal(16, 16, 3) / 8, "v": normal(16, 8, 1) / 4, "bias": normal(16)}
    proto = parse(BLOCK, last=[-1], **weights)
    model, inputs = compile_model(proto, shapes), (normal(2, 16, 9), normal(2, 1, 9))
    assert_as_onnx(model, proto, *inputs)
    assert sum(row.calls for row in model.profile(*inputs) if "transpose" in row.name) <= 2
