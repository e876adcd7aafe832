"""`precision="bfloat16"`, and weights that are narrower than float32."""

import functools
import pickle

import numpy as np
import onnxruntime
import pytest
import tvm
from tvm import relax

import tvm_ext
from tests.answers.running import call, module
from tests.frontends.graphs import parse
from tvm_ext._tirkit import resolve_target
from tvm_ext.model import _compatibility, _model
from tvm_ext.pipeline import fused_kernels, with_precision

R = relax.op
ZEN = {"kind": "llvm", "mcpu": "znver4", "mtriple": "x86_64-linux-gnu"}
TARGETS = ["llvm", {"kind": "llvm", "mcpu": "haswell"}]


def normal(*shape):
    return np.random.default_rng(sum(shape)).standard_normal(shape, "float32")


def weight(*shape):
    return relax.const(normal(*shape) / np.float32(np.sqrt(np.prod(shape[1:]))))


def distance(got, want):
    assert got.dtype == want.dtype
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def weight_bytes(model):
    return model._code.constants.nbytes


def network(x):
    """With each kind of layer, and channels that fill no vector."""
    emit = relax.BlockBuilder.current().emit
    x = emit(R.nn.relu(R.nn.conv2d(x, weight(24, 3, 3, 3), padding=1)))
    y = R.nn.relu(R.nn.conv2d(x, weight(24, 24, 3, 3), padding=1))
    y = R.nn.conv2d(y, weight(24, 1, 3, 3), padding=1, groups=24)
    y = R.nn.max_pool2d(R.nn.relu(R.add(R.nn.conv2d(y, weight(24, 24, 1, 1)), x)), 2, 2)
    y = R.nn.conv2d_transpose(R.nn.conv2d(y, weight(41, 24, 3, 3), 2), weight(41, 18, 2, 2), 2)
    y = R.mean(R.concat([y := emit(y), emit(R.nn.relu(y))], 1), [2, 3], keepdims=True)
    return R.matmul(R.reshape(emit(y), [-1, 36]), weight(36, 20))


def transformer(x):
    emit, ones = relax.BlockBuilder.current().emit, relax.const(np.ones(48, "float32"))
    y = emit(R.nn.layer_norm(x, ones, ones, -1))
    q, k, v = (R.matmul(y, weight(48, 48 + 2 * n)) for n in (0, 0, 1))
    weights = R.nn.softmax(R.matmul(q, R.permute_dims(k, [0, 2, 1])) / relax.const(7.0))
    return x + R.matmul(R.nn.gelu(R.matmul(R.matmul(weights, v), weight(50, 96))), weight(96, 48))


def windows(x):
    """Tokens that are regrouped between two products."""
    y = R.reshape(R.nn.gelu(R.matmul(x, weight(48, 64))), [2, 2, 4, 2, 4, 64])
    y = R.reshape(R.permute_dims(y, [0, 1, 3, 2, 4, 5]), [8, 16, 64])
    return R.matmul(y, weight(64, 32))


def volumes(x):
    return R.nn.conv3d(x, weight(16, 4, 2, 2, 2))


@pytest.mark.parametrize(
    "function, shape, declared, target",
    [
        (network, (1, 3, 28, 28), None, TARGETS[0]),
        pytest.param(network, (2, 3, 20, 24), ["n", 3, 20, 24], TARGETS[0], marks=pytest.mark.full),
        pytest.param(network, (1, 3, 28, 28), None, TARGETS[1], marks=pytest.mark.full),
        (transformer, (2, 9, 48), [2, "n", 48], TARGETS[0]),
        (transformer, (1, 20, 48), None, TARGETS[1]),
        (windows, (2, 64, 48), None, TARGETS[0]),
        (volumes, (1, 4, 5, 6, 7), None, TARGETS[0]),
    ],
)
def test_an_answer_moves_by_about_one_rounding(function, shape, declared, target):
    x = normal(*shape)
    mod = module(function, [x], declared and [declared])
    exact = tvm_ext.compile_model(mod, target=target)
    narrow = tvm_ext.compile_model(mod, target=target, precision="bfloat16")
    assert 1e-4 < distance(narrow(x), exact(x)) < 1e-2
    assert weight_bytes(narrow) < weight_bytes(exact)


def stored_dtypes(function, x):
    """Those of the kernels' results, in order, for a CPU that multiplies bfloat16."""
    mod = fused_kernels(with_precision(module(function, [x]), "bfloat16"), resolve_target(ZEN))
    calls = (binding.value for block in mod["main"].body.blocks for binding in block.bindings)
    return [
        str(x.ty.dtype) for x in calls if getattr(x, "op", None) == tvm.ir.Op.get("relax.call_tir")
    ]


def test_the_images_between_layers_are_narrow():
    dtypes = stored_dtypes(network, normal(1, 3, 28, 28))
    assert dtypes[:6] == ["bfloat16"] * 6 and dtypes[-1] == "float32"


def test_what_leads_to_a_softmax_or_a_result_keeps_its_precision():
    def head(x):
        scores = R.nn.conv2d(R.nn.conv2d(x, weight(32, 32, 1, 1)), weight(16, 32, 1, 1))
        return R.nn.softmax(R.nn.max_pool2d(scores, 2), 1)

    assert stored_dtypes(head, normal(1, 32, 8, 8))[1:4] == ["bfloat16", "float32", "float32"]


def test_a_short_product_of_coordinates_stays_exact():
    x, matrix = np.arange(4000, 4400, dtype="float32").reshape(100, 4), normal(4, 32)
    mod = module(lambda x: R.matmul(x, relax.const(matrix)), [x])
    assert distance(tvm_ext.compile_model(mod, precision="bfloat16")(x), x @ matrix) < 1e-6


def test_a_table_of_embeddings_is_halved():
    table, rows = normal(4096, 256), np.array([5, 4095, 0])
    mod = module(lambda rows: R.take(relax.const(table), rows, 0), [rows])
    model = tvm_ext.compile_model(mod, precision="bfloat16")
    np.testing.assert_array_equal(model(rows), table[rows].astype("bfloat16").astype("float32"))
    assert weight_bytes(model) < 0.51 * table.nbytes


@functools.cache
def dense():
    x = normal(20, 64)
    return module(lambda x: R.matmul(x, weight(64, 32)), [x]), x


def test_the_precision_is_in_the_key_of_the_cache_and_in_a_saved_model(tmp_path, monkeypatch):
    mod, x = dense()
    exact, narrow = (
        tvm_ext.compile_model(mod, cache=tmp_path / "cache", precision=precision)
        for precision in ("float32", "bfloat16")
    )
    assert distance(narrow(x), exact(x)) > 1e-4
    narrow.save(tmp_path / "model.tvm")
    stored = pickle.dumps(narrow)
    software = {**_compatibility._software(), "tvm_ext": "another"}
    monkeypatch.setattr(_compatibility, "_software", lambda: software)
    for load in (lambda: tvm_ext.load_model(tmp_path / "model.tvm"), lambda: pickle.loads(stored)):
        with pytest.warns(RuntimeWarning, match="recompiling"):
            np.testing.assert_array_equal(load()(x), narrow(x))


def test_the_pipeline_takes_a_precision():
    mod, x = dense()
    built = tvm.compile(mod, "llvm", relax_pipeline=tvm_ext.get_pipeline(precision="bfloat16"))
    want = tvm_ext.compile_model(mod, precision="bfloat16")(x)
    np.testing.assert_array_equal(call(built, [x]), want)


@pytest.mark.parametrize("precision, kind", [("float16", ValueError), (None, TypeError)])
def test_another_precision_is_refused(precision, kind):
    for use in (functools.partial(tvm_ext.compile_model, dense()[0]), tvm_ext.get_pipeline):
        with pytest.raises(kind, match="precision must be"):
            use(precision=precision)


def test_a_saved_model_needs_the_amx_that_it_was_compiled_for():
    needed = _model.needs(resolve_target({"kind": "llvm", "mcpu": "sapphirerapids"}))
    assert {"amx-tile", "amx-bf16"} <= {*needed["instructions"]}


@pytest.mark.parametrize("dtype, size", [("float16", 2), ("bfloat16", 2), ("int8", 1)])
def test_weights_that_a_narrow_dtype_holds_stay_in_it(dtype, size):
    matrix = (normal(256, 300) * 20).astype(dtype)
    mod = module(
        lambda x: R.matmul(x, relax.const(matrix, dtype).astype("float32")),
        [normal(1, 256)],
        [["n", 256]],
    )
    model = tvm_ext.compile_model(mod)
    assert weight_bytes(model) < 1.1 * size * matrix.size
    for x in (normal(rows, 256) for rows in (1, 2, 7)):
        assert distance(model(x), x @ matrix.astype("float32")) < 1e-6


@pytest.mark.parametrize("bits, block, has_zeros", [(4, 32, False), (4, 64, True), (8, 32, True)])
def test_packed_weights_stay_packed(bits, block, has_zeros):
    rng, blocks = np.random.default_rng(0), 256 // block
    weights = {
        "b": rng.integers(0, 256, (300, blocks, block * bits // 8), "uint8"),
        "s": rng.random(300 * blocks, "float32"),
        "z": rng.integers(0, 256, 300 * blocks * bits // 8, "uint8"),
    }
    text = f"""(float[n, 256] x) => (float[n, 300] y) {{
        y = com.microsoft.MatMulNBits<K = 256, N = 300, bits = {bits}, block_size = {block}>(
            x, b, s{", z" * has_zeros}) }}"""
    proto = parse(text, **weights)
    proto.opset_import.add(domain="com.microsoft", version=1)
    model = tvm_ext.compile_model(proto)
    assert weight_bytes(model) < 1.1 * 256 * 300 * (bits / 8 + 6 / block)
    session = onnxruntime.InferenceSession(proto.SerializeToString())
    for x in (normal(rows, 256) for rows in (1, 9)):
        assert distance(model(x), *session.run(None, {"x": x})) < 1e-6


@pytest.mark.parametrize(
    "attributes, scales", [("axis = 1", [300]), ("axis = 0, block_size = 64", [4, 300])]
)
def test_dequantized_bytes_stay_bytes(attributes, scales):
    codes = np.random.default_rng(0).integers(-128, 128, (256, 300), "int8")
    text = f"""(float[3, 256] x) => (float[3, 300] y) {{
        w = DequantizeLinear<{attributes}>(q, s)  y = MatMul(x, w) }}"""
    proto = parse(text, q=codes, s=abs(normal(*scales)))
    model = tvm_ext.compile_model(proto)
    assert weight_bytes(model) < 1.2 * codes.size
    np.testing.assert_allclose(
        model(x := normal(3, 256)),
        x @ (codes * np.resize(abs(normal(*scales)), (4, 300)).repeat(64, 0)),
        rtol=1e-4,
        atol=2e-3,
    )


@pytest.mark.parametrize("length", [9, "n"])
def test_a_decoder_reads_its_cache_where_it_lies(length):
    def attend(q, cache):
        n = cache.ty.shape.values[2]
        shared = R.broadcast_to(R.expand_dims(cache, 2), [2, 3, 2, n, 16])
        heads = relax.BlockBuilder.current().emit(R.reshape(shared, [2, 6, n, 16]))
        keys = R.reshape(R.permute_dims(R.reshape(heads, [12, n, 16]), [0, 2, 1]), [2, 6, 16, n])
        return R.matmul(R.nn.softmax(R.matmul(q, keys * relax.const(0.25))), heads)

    q, cache = normal(2, 6, 1, 16), normal(2, 3, 9, 16)
    model = tvm_ext.compile_model(module(attend, [q, cache], [q.shape, [2, 3, length, 16]]))
    heads = cache.repeat(2, 1)
    weights = np.exp(q @ heads.swapaxes(2, 3) / 4)
    assert distance(model(q, cache), weights / weights.sum(3, keepdims=True) @ heads) < 1e-6
    assert all("matmul" in row.name for row in model.profile(q, cache))
