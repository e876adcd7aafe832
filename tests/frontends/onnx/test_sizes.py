"""ONNX nodes whose inputs have only dynamic dimensions, each with a name of its own."""

import numpy as np
import pytest

from tests.frontends.graphs import assert_as_onnx, normal, parse
from tests.paddle.refusals import refused
from tvm_ext import compile_model
from tvm_ext._tirkit import show_extent
from tvm_ext.frontends import open_source

INTEGERS = {
    **{"first": [0], "one": [1], "two": [2], "last": [-1], "end": [2**62]},
    **{"inner": [2, 3], "parts": [1, 2], "pads": [1, 0, 0, 2]},
}
CONSTANTS = {
    **{name: np.int64(value) for name, value in INTEGERS.items()},
    **{"w": normal(2, 3, 1, 1), "window": normal(2, 3, 3, 2), "v": normal(3), "m": normal(3, 3)},
}
ZEROS = "u = Less(b, b)  i = Cast<to = 7>(u)"
NEGATED = "s = Shape(b)  t = Neg(s)"

# A graph, the shapes of `a` and `b` that it takes, those that it does not, and the complaint.
CASES = [
    ("s = Shape(b)  y = Expand(a, s)", "33 33", "23 33", "Expand.*do not broadcast"),
    ("s = Shape(b)  y = Reshape(a, s)", "23 32", "23 33", "Reshape.*cannot reshape"),
    ("y = Add(a, b)", "23 3", "23 2", "Add.*do not broadcast"),
    ("y = Concat<axis = 0>(a, b)", "23 43", "23 42", "Concat.*axis 1 of x.1"),
    ("y = MatMul(a, b)", "23 34", "22 34", "MatMul.*axis 0 of y"),
    ("y = MatMul(a, b)", "523 534", "523 434", "MatMul.*do not broadcast"),
    ("y = Gemm<transA = 1>(a, m, b)", "32 23", "32 33", "Gemm.*do not broadcast"),
    (
        'y = Einsum<equation = "b...j,...j->b...">(a, b)',
        "234 34",
        "234 35",
        "Einsum.*cannot expand",
    ),
    ("y = LayerNormalization(a, b)", "23 3", "23 4", "LayerNormalization.*axis 1 of x"),
    ("y = InstanceNormalization(a, v, v)", "234", "244", "InstanceNormalization.*axis 1 of x"),
    ("u = Unsqueeze(a, inner)  y = Conv(u, w)", "33", "32", "Conv.*axis 1 of x"),
    ("y = Conv(a, window)", "1332", "1322", "Conv.*smaller than the window"),
    ('y = Conv<auto_pad = "SAME_LOWER">(a, window)', "1315", "1215", "Conv.*axis 1 of x"),
    ("y = MaxPool<kernel_shape = [3], strides = [2]>(a)", "128", "122", "MaxPool.*smaller"),
    ("y = SpaceToDepth<blocksize = 2>(a)", "1242", "1243", "SpaceToDepth.*not a multiple"),
    ("y = GridSample(a, b)", "2345 2332", "2345 3332", "GridSample.*axis 0 of grid"),
    ("y = Squeeze(a, first)", "13", "23", "Squeeze.*axis 0"),
    ("y, rest = Split(a, parts)", "33", "23", "Split.*add up"),
    ("p, q, y = Split<num_outputs = 3>(a)", "8", "1", "Split.*too short"),
    ("y, places = TopK(a, two)", "33", "31", "TopK.*k is above"),
    ("i = ArgMax(a)  y = Cast<to = 1>(i)", "23", "03", "ArgMax.*empty"),
    ('y = Pad<mode = "reflect">(a, pads)', "23", "22", "Pad.*too short"),
    ('y = Pad<mode = "wrap">(a, pads)', "12", "02", "Pad.*too short"),
    (f"{ZEROS}  y = GatherElements(a, i)", "23 42", "23 44", "GatherElements.*too long"),
    (
        f"{ZEROS}  y = ScatterElements(a, i, a)",
        "13 13",
        "13 23",
        "ScatterElements.*axis 0 of updates",
    ),
]


def arrays(shapes):
    return [normal(*map(int, digits)) for digits in shapes.split()]


def graph(text, shapes):
    inputs = [
        f"float[{', '.join(f'{name}{axis}' for axis in range(x.ndim))}] {name}"
        for name, x in zip("ab", arrays(shapes), strict=False)
    ]
    return parse(f"({', '.join(inputs)}) => (float[] y) {{ {text} }}", 19, **CONSTANTS)


@pytest.mark.parametrize(("text", "good", "bad", "cause"), CASES, ids=[row[0] for row in CASES])
def test_a_size_is_taken_or_refused_by_its_node(text, good, bad, cause):
    model = compile_model(proto := graph(text, good))
    assert_as_onnx(model, proto, *arrays(good))
    with refused(ValueError, cause):
        model(*arrays(bad))


@pytest.mark.parametrize(
    ("text", "shapes"),
    [
        ("y = Slice(a, two, last)", ["5", "2", "0"]),
        (f"{NEGATED}  y = Slice(a, t, end)", ["3 2", "2 3", "3 0"]),
        ("s = Shape(b)  y = Expand(a, s)", ["33 33", "13 33", "33 31"]),
        (
            'y = MaxPool<kernel_shape = [3], strides = [2], auto_pad = "SAME_UPPER">(a)',
            ["128", "127"],
        ),
    ],
)
def test_one_model_takes_each_of_these_sizes(text, shapes):
    model = compile_model(proto := graph(text, shapes[0]))
    for each in shapes:
        assert_as_onnx(model, proto, *arrays(each))


def test_a_rank_that_depends_on_a_size_says_so():
    model = compile_model(proto := graph("y = Squeeze(a)", "28"))
    assert_as_onnx(model, proto, *arrays("28"))
    with refused(ValueError, "Squeeze.*fix the shapes"):
        model(*arrays("18"))
    assert_as_onnx(compile_model(proto, {"a": (1, 8)}), proto, *arrays("18"))


def _shape_of_result(text, **constants):
    """The extents that the conversion infers, where `x` is `[b, 4, n]`."""
    numbers = {name: np.int64(value) for name, value in constants.items()}
    proto = parse(f"(float[b, 4, n] x) => (float[] y) {{ {text} }}", **numbers)
    return [show_extent(n) for n in open_source(proto).to_relax()["main"].ret_ty.shape.values]


def test_a_shape_stays_known_through_int32():
    text = """s = Shape(x)  narrow = Cast<to = 6>(s)  k = Cast<to = 6>(factors)  m = Mul(narrow, k)
        two = Cast<to = 6>(halves)  q = Div(m, two)  t = Cast<to = 7>(q)  y = Reshape(x, t)"""
    assert _shape_of_result(text, factors=[1, 1, 2], halves=[1, 2, 1]) == ["x_0", "2", "x_2 * 2"]


def test_pads_stay_known_as_pytorch_computes_them():
    text = """s = Shape<start = 2>(x)  all = Concat<axis = 0>(one, s, zeros)
        pairs = Reshape(all, rows)
        back = Slice(pairs, last, far, zero, last)  sides = Transpose(back)
        pads = Reshape(sides, last)  y = Pad(x, pads)"""
    constants = {"one": [1], "zeros": [0] * 4, "rows": [-1, 2], "last": [-1], "zero": [0]}
    assert _shape_of_result(text, far=[1 - 2**63], **constants) == ["x_0", "4", "x_2 * 2 + 1"]


def test_attention_after_a_strided_convolution_is_one_kernel():
    """As PyTorch exports wav2vec2: its length is computed apart, and NaN weights become 0."""
    text = """(float[b, 1, n] x, float[1, 1, t, 1] mask) => (float[] y) {
        s = Shape<start = 2>(x)  less = Sub(s, six)  half = Div(less, two)  length = Add(half, one)
        batch = Shape<end = 1>(x)  shape = Concat<axis = 0>(batch, length, heads)
        c = Conv<strides = [2]>(x, w)  cut = Slice(c, zero, last, two)
        tokens = Transpose<perm = [0, 2, 1]>(cut)  split = Reshape(tokens, shape)
        q = Transpose<perm = [0, 2, 1, 3]>(split)  k = Transpose<perm = [0, 2, 3, 1]>(split)
        products = MatMul(q, k)  scores = Add(products, mask)  weights = Softmax(scores)
        nan = IsNaN(weights)  clean = Where(nan, nothing, weights)  y = MatMul(clean, q) }"""
    numbers = {"zero": [0], "one": [1], "two": [2], "six": [6], "last": [-1], "heads": [-1, 8]}
    constants = {name: np.int64(value) for name, value in numbers.items()}
    proto = parse(text, w=normal(16, 1, 4) / 2, nothing=np.float32(0), **constants)
    model, x, mask = compile_model(proto), normal(2, 1, 20), np.zeros((1, 1, 8, 1), "float32")
    mask[0, 0, :3, 0] = -np.inf, np.nan, np.inf
    with np.errstate(invalid="ignore"):
        assert_as_onnx(model, proto, x, mask)
    assert any("attention" in row.name for row in model.profile(x, mask))
