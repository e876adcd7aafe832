import json
import pickle
import random
import sys
import zipfile

import numpy as np
import onnx
import pytest

import tvm_ext
from tests.frontends.graphs import assert_as_onnx, dense, normal, parse
from tests.model.archives import rewrite
from tests.paddle.refusals import refused
from tvm_ext import compile_model, load_model
from tvm_ext.frontends import open_source

X, GAIN = normal(3, 20), normal(3, 1)


@pytest.fixture(scope="module")
def model():
    return compile_model(dense())


@pytest.fixture
def external(tmp_path):
    (tmp_path / "net").mkdir()
    path = tmp_path / "net" / "Dense.ONNX"
    onnx.save(dense(), path, "protobuf", save_as_external_data=True, location="weights.bin")
    return path


def test_one_compile_serves_every_size(model):
    assert {name: x.shape for name, x in model.inputs.items()} == {"x": (-1, 20), "gain": (-1, 1)}
    assert model.output_names == ["y"]
    for rows in (3, 1):
        assert_as_onnx(model, dense(), X[:rows], GAIN[:rows])
    np.testing.assert_array_equal(model(gain=GAIN, x=X), model(X, GAIN))
    with refused(ValueError, r"needs gain.shape\[0\] == x.shape\[0\]"):
        model(X, GAIN[:2])
    with refused(TypeError, "'x' has dtype float64"):
        model(X.astype(float), GAIN)


def test_a_dimension_is_fixed_wherever_its_name_stands():
    proto = dense()
    source = open_source(proto)
    assert source.with_shapes({"x": (5, None)}).signature.shapes["gain"] == (5, 1)
    assert proto == dense()
    for shapes, builtin, cause in [
        ({"z": (1,)}, ValueError, "shapes names 'z'"),
        ({"x": (5, 21)}, ValueError, r"declares \(-1, 20\)"),
        ({"x": (5,)}, ValueError, "declares"),
        ({"x": (-2, 20)}, ValueError, "negative"),
        ({"x": "5x20"}, TypeError, "integers"),
        ([(5, 20)], TypeError, "must map"),
    ]:
        with refused(builtin, cause):
            source.with_shapes(shapes)


def test_a_saved_model_keeps_its_source(external, tmp_path):
    compile_model(external, {"x": X.shape}).save(saved := tmp_path / "m.tvm")
    for file in external.parent.iterdir():
        file.unlink()
    with zipfile.ZipFile(saved) as archive:
        assert json.loads(archive.read("tvm_ext.json"))["format"] == 2
        archive.extractall(tmp_path / "unzipped")
    assert_as_onnx(load_model(saved), onnx.load(tmp_path / "unzipped" / "model.onnx"), X, GAIN)
    assert_as_onnx(pickle.loads(pickle.dumps(load_model(saved))), dense(), X, GAIN)
    rewrite(saved, lambda manifest, _: manifest["code"].update({"apache-tvm": "0.1"}))
    with pytest.warns(RuntimeWarning, match="recompiling"):
        assert_as_onnx(load_model(saved), dense(), X, GAIN)
    rewrite(saved, lambda manifest, _: manifest["source"].update(kind="other"))
    with refused(NotImplementedError, "unknown kind 'other'"):
        load_model(saved)


def test_format_2_opens(tmp_path):
    """Users have such files, so this test must never change."""
    inputs = [["x", ["n", 20], "float32"], ["gain", ["n", 1], "float32"]]
    source = {"kind": "onnx", "inputs": inputs, "outputs": ["y"]}
    source["conditions"] = [["<=", ["size", "x", 0], 3]]
    manifest = {"format": 2, "shapes": {}, "source": source, "code": None}
    with zipfile.ZipFile(tmp_path / "old.tvm", "w") as archive:
        archive.writestr("tvm_ext.json", json.dumps(manifest))
        archive.writestr("model.onnx", dense().SerializeToString())
        archive.writestr("model.onnx.data", b"")
    with pytest.warns(RuntimeWarning, match="recompiling"):
        model = load_model(tmp_path / "old.tvm")
    assert_as_onnx(model, dense(), X, GAIN)
    with refused(ValueError, "<= 3"):
        model(normal(4, 20), normal(4, 1))


def test_only_a_compile_needs_the_package(model, external, tmp_path, monkeypatch):
    model.save(tmp_path / "m.tvm")
    monkeypatch.setitem(sys.modules, "onnx", None)
    np.testing.assert_array_equal(load_model(tmp_path / "m.tvm")(X, GAIN), model(X, GAIN))
    with refused(RuntimeError, "pip install onnx"):
        compile_model(external)


def test_external_data_stays_beside_the_model(external, tmp_path):
    data, proto = external.with_name("weights.bin"), onnx.load(external, "protobuf", False)
    with refused(ValueError, "not loaded: give the model's path"):
        open_source(proto)
    (outside := tmp_path / "outside.bin").write_bytes(whole := data.read_bytes())
    data.write_bytes(whole[:-1])
    with refused(ValueError, "weights.bin is truncated"):
        open_source(external)
    data.unlink()
    with refused(FileNotFoundError, "'weights.bin', which is not beside"):
        open_source(external)
    data.symlink_to(outside)
    for location in ("weights.bin", "../outside.bin", "..\\outside.bin", str(outside)):
        proto.graph.initializer[0].external_data[0].value = location
        external.write_bytes(proto.SerializeToString())
        with refused(ValueError, "outside the model's folder"):
            open_source(external)


def test_a_model_and_its_data_may_both_be_links(external, tmp_path):
    for file in external.parent.iterdir():
        (tmp_path / file.name).symlink_to(file)
    data = open_source(tmp_path / external.name).members()["model.onnx.data"]
    assert bytes(data) == dense().graph.initializer[0].raw_data


def test_damage_is_refused_or_converts(tmp_path, capfd):
    rng, path, refusals = random.Random(0), tmp_path / "m.onnx", 0
    whole = parse(
        """(float[n, 4] x) => (float[n, 2] y) {
        a = Gemm<transB = 1>(x, w)  b = Reshape(a, shape)  y = Softmax<axis = 1>(b) }""",
        w=normal(2, 4),
        shape=np.int64([-1, 2]),
    ).SerializeToString()
    for trial in range(200):
        data = bytearray(whole)
        data[place := rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        path.write_bytes(data[:place] if trial % 4 == 0 else data)
        try:
            open_source(path).to_relax()
        except tvm_ext.Error:
            refusals += 1
    assert refusals > 100
    assert capfd.readouterr().out == ""


@pytest.mark.parametrize(
    ("graph", "cause"),
    [
        ("a = Det(x)  b = Det(x)  y = local.Relu(x)", r"Det \(2\), local.Relu \(1\)"),
        ("[second] y = Concat<axis = 2>(x, x)", r"node 'second' \(Concat\): axis is 2"),
        ("y = Add<broadcast = 1>(x, x)", "gives 'y': its attribute broadcast=1 is not supported"),
        ("y = Softsign<alpha = 2.0>(x)", "Softsign.*its attribute alpha=2.0 is not supported"),
        ("y = Concat(x, x)", "its attribute 'axis' is missing"),
        ("y = Add(x)", "its input 'b' is missing"),
        ("y = Relu(x, x)", "it has 2 inputs, and takes 1"),
        ("z, y = Relu(x)", "only 1 of its outputs"),
        ("y = Cast<to = 17>(x)", "float8_e4m3fn"),
        ("s = SequenceConstruct(x)  y = SequenceAt(s, k)", "position must be a constant"),
        ("y = Relu(later)", "nothing computes 'later'"),
    ],
)
def test_a_refusal_names_the_node(graph, cause, capfd):
    proto = parse(f"(float[2, 2] x, int64 k) => (float[] y) {{ {graph} }}")
    with pytest.raises(tvm_ext.Error, match=cause):
        compile_model(proto)
    assert capfd.readouterr() == ("", "")


SIZES = {"zero": np.int64(0), "one": np.int64(1), "two": np.int64(2), "first": np.int64([0])}
DYNAMIC = {
    "a shape from sizes": """
        s = Shape(x)  n = Gather(s, zero)  h = Gather(s, two)  m = Mul(n, h)
        rows = Unsqueeze(m, first)  rest = Constant<value_ints = [-1]>()
        shape = Concat<axis = 0>(rows, rest)  y = Reshape(x, shape)""",
    "sizes through operators that change nothing": """
        s = Shape(x)  c = Cast<to = 7, saturate = 1>(s)
        p = ReduceProd<noop_with_empty_axes = 1>(c)  y = Reshape(x, p)""",
    "a size as a number": """
        s = Shape(x)  h = Gather(s, two)  f = Cast<to = 1>(h)  r = Range(zero, h, one)
        g = Cast<to = 1>(r)  t = Transpose<perm = [0, 1, 3, 2]>(x)  a = Add(t, g)  y = Div(a, f)""",
    "a resize to another's size": """
        small = MaxPool<kernel_shape = [2, 2], strides = [2, 2]>(x)  s = Shape(x)
        big = Resize<mode = "linear">(small, "", "", s)  y = Add(big, x)""",
    "a branch": """
        total = ReduceSum<keepdims = 0>(x)  limit = Constant<value_float = 0.0>()
        positive = Greater(total, limit)
        y = If(positive) <then_branch = a () => (float[] u) { u = Exp(x) },
                          else_branch = b () => (float[] v) { v = Neg(x) }>""",
    "an operator that ONNX defines by others": "y = Shrink<lambd = 0.25>(x)",
    "one that it defines for each type": """
        size = Constant<value_ints = [5]>()  y = CenterCropPad<axes = [2]>(x, size)""",
}


@pytest.mark.parametrize("name", DYNAMIC)
def test_dynamic_graphs(name):
    proto = parse(f"(float[n, 2, h, 4] x) => (float[] y) {{ {DYNAMIC[name]} }}", 19, **SIZES)
    model = compile_model(proto)
    for x in (normal(2, 2, 6, 4) + 1, normal(1, 2, 3, 4) - 1):
        assert_as_onnx(model, proto, x)


def test_constants_are_folded_by_the_models_opset():
    text = """(float[2, 3] x) => (float[] y) {
        s = Shape(x)  n = Gather(s, one)  m = Unsqueeze<axes = [0]>(n)
        shape = Concat<axis = 0>(m, rest)  y = Reshape(x, shape) }"""
    proto = parse(text, 11, one=np.int64(1), rest=np.int64([-1]))
    assert_as_onnx(compile_model(proto), proto, normal(2, 3))


def test_a_sequence_longer_than_its_table_is_refused():
    text = """(float[n] x) => (float[n] y) {
        s = Shape(x)  part = Slice(table, first, s)  y = Add(x, part) }"""
    model = compile_model(proto := parse(text, table=normal(8), first=np.int64([0])))
    assert_as_onnx(model, proto, normal(5))
    with refused(ValueError, "Add.*do not broadcast"):
        model(normal(9))


def test_sizes_of_different_names_broadcast_when_they_meet():
    proto = parse("(float[n] a, float[m] b) => (float[] y) { y = Add(a, b) }")
    assert_as_onnx(model := compile_model(proto), proto, normal(5), normal(5))
    assert_as_onnx(model, proto, normal(1), normal(4))
    with refused(ValueError, r"'a' of shape \(5,\), 'b' of shape \(4,\)"):
        model(normal(5), normal(4))


def test_a_faint_frequency_keeps_its_digits():
    x = np.float32(1 + 1e-6 * normal(64, 20, 1))
    proto = parse("(float[64, 20, 1] x) => (float[64, 11, 2] y) { y = DFT<onesided = 1>(x) }")
    real, imaginary = np.moveaxis(compile_model(proto)(x), -1, 0)
    wanted = np.fft.rfft(x[..., 0].astype("float64"))
    np.testing.assert_allclose(real + 1j * imaginary, wanted, rtol=1e-5, atol=1e-13)
