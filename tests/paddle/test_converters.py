"""What holds for converters whatever Paddle would answer."""

import sys

import numpy as np
import pytest
from tvm import relax

from tvm_ext import cli, compile_model
from tvm_ext.paddle import from_paddle, register_converter
from tvm_ext.pipeline.simplify import _constant_kernels

from .programs import Builder, one_operation
from .refusals import refused
from .writers import Legacy, pir_op, save_pir


@pytest.mark.parametrize("dtype", ["float16", "float64", "int8"])
def test_sorts_are_stable_at_any_size(dtype):
    b = Builder()
    x, k = b.input("x", (-1, -1), dtype), b.weight(np.array([3]))
    ranks = [b.op("argsort", x, results=2)[1], b.op("topk", x, k, results=2)[1]]
    model = compile_model(b.program(*ranks, *b.op("unique", x, results=4, axis=(0,))))
    rng = np.random.default_rng(0)
    for shape in [(0, 4), (1, 3), (40, 3), (3, 1001)]:
        values = rng.integers(-1, 2, shape).astype(dtype)
        order, best, *distinct = model(values)
        np.testing.assert_array_equal(order, values.argsort(1, kind="stable"))
        np.testing.assert_array_equal(best, (-values).argsort(1, kind="stable")[:, :3])
        for got, want in zip(distinct, np.unique(values, True, True, True, 0), strict=True):
            np.testing.assert_array_equal(got, want)
    with refused(ValueError, r"pd_op.topk.*k is above"):
        model(np.zeros((1, 2), dtype))


@pytest.mark.parametrize("name", ["index_select", "gather_nd", "scatter"])
def test_an_index_out_of_range_names_the_operation(name):
    b = Builder()
    x, index = b.input("x", (-1,)), b.input("index", (1,), "int32")
    updates = [b.weight(np.float32([7]))] * (name == "scatter")
    model = compile_model(b.program(b.op(name, x, index, *updates)))
    assert 7 in model(np.float32([1, 7]), np.int32([-1]))
    for bad in (2, -3):
        with refused(ValueError, f"pd_op.{name} .*out of range"):
            model(np.float32([1, 7]), np.int32([bad]))


def test_rms_norm():
    b, (x, scale) = Builder(), np.random.default_rng(0).random((2, 2, 3, 4), "float32")
    y = b.op(
        "rms_norm", b.input("x", x.shape), b.weight(scale[0]), normalized_shape=(3, 4), epsilon=0.5
    )
    want = x / np.sqrt((x * x).mean((1, 2), keepdims=True) + 0.5) * scale[0]
    np.testing.assert_allclose(compile_model(b.program(y))(x), want, 1e-6)


def test_an_in_place_operator_changes_what_later_ones_read():
    b = Builder()
    y = b.op("exp", x := b.input("x", (2,)))
    before = b.op("add", x, y)
    b.op("pow_", y, y=2.0)
    first, second = compile_model(b.program(before, b.op("add", x, y)))(np.float32([0, 1]))
    np.testing.assert_allclose([first, second], [[1, 1 + np.e], [1, 1 + np.e**2]], 1e-6)


def test_what_depends_only_on_weights_needs_no_kernel(monkeypatch):
    monkeypatch.delattr(_constant_kernels, "generate_code")
    b, table = Builder(), np.random.default_rng(0).random((9, 40), "float32")
    rows, axis = np.arange(100) % 9, b.weight(np.array([0]))
    y = b.op("flip", b.op("gather", b.weight(table), b.weight(rows), axis), axis=(1,))
    y = b.op("softplus", b.op("tril", y))
    assert not from_paddle(b.program(y))["main"].script().count("call_tir")
    want = np.exp(np.logaddexp(0, np.tril(table[rows, ::-1])))
    got = compile_model(b.program(b.op("softmax", y, axis=1)))()
    np.testing.assert_allclose(got, want / want.sum(1, keepdims=True), 1e-5)


@pytest.mark.parametrize("name", ["pd_op.relu", "pd_op.stanh"])
def test_replacing_any_converter_needs_override(name):
    def mine(ctx, x):
        return relax.op.negative(x)

    with refused(ValueError, "override=True"):
        register_converter(name)(mine)
    register_converter(name, override=True)(mine)
    assert compile_model(one_operation(name, [(1,)]))(np.float32([3])) == -3


@pytest.mark.parametrize(("mode", "numpys"), [("constant",) * 2, ("reflect",) * 2, ("edge",) * 2])
def test_paddle_1s_pad2d(tmp_path, mode, numpys):
    program = Legacy()
    program.feed("x", [1, 2, 3, 4])
    program.variable("y", [1, 2, 6, 7])
    program.op("pad2d", {"X": "x"}, {"Out": "y"}, paddings=[1, 2, 0, 3], mode=mode.encode())
    program.fetch("y")
    x = np.arange(24, dtype="float32").reshape(1, 2, 3, 4)
    want = np.pad(x, [(0, 0), (0, 0), (1, 2), (0, 3)], numpys)
    np.testing.assert_array_equal(compile_model(program.save(tmp_path))(x), want)


@pytest.mark.parametrize("module", ["own_converters", "own_converters.py"])
def test_the_command_line_takes_a_module_of_converters(tmp_path, monkeypatch, capsys, module):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", list(sys.path))
    source = (
        "import tvm_ext.paddle\ntvm_ext.paddle.register_converter('pd_op.zeta')(lambda c, x: x)"
    )
    (tmp_path / "own_converters.py").write_text(source)
    data, fetch = pir_op("1.data", [], {1: [2]}, name="x"), pir_op("1.fetch", [2], {}, name="y")
    command = [
        "print",
        "--summary",
        str(save_pir(tmp_path, [data, pir_op("1.zeta", [1], {2: [2]}), fetch])),
    ]
    assert cli.main([*command, "--converters", module]) == 0
    assert "cannot convert:\n  none" in capsys.readouterr().out
    assert cli.main([*command, "--converters", f"absent_{module}"]) == 2
    assert "--converters absent_own_converters" in capsys.readouterr().err


def test_copies_give_their_first_operand():
    b = Builder()
    x, other = b.input("x", (3,)), b.input("other", (3,))
    copies = b.op("memcpy", x, dst_place_type=1), b.op("assign_out_", x, other)
    given = np.float32([1, 2, 3])
    np.testing.assert_array_equal(compile_model(b.program(*copies))(given, -given), [given] * 2)


def test_an_item_of_a_shape_may_be_a_slice_of_unknown_length():
    b = Builder()
    x, count = b.input("x", (1, 2)), b.input("count", (-1,), "int32")
    model = compile_model(b.program(b.op("expand", x, b.combined(count, b.weight(np.int32([2]))))))
    assert model(np.ones((1, 2), "float32"), np.int32([3])).shape == (3, 2)
