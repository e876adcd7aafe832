import numpy as np
import pytest
import tvm
from tvm import relax, te

import tvm_ext
from tests.frontends.modules import module
from tests.model.archives import rewrite
from tests.paddle.refusals import refused
from tests.paddle.writers import linear_answer, save_linear
from tvm_ext import compile_model, load_model
from tvm_ext.cli import main
from tvm_ext.frontends import open_source

X = np.arange(6, dtype="float32").reshape(2, 3)


def test_results_come_flat_from_the_only_public_function():
    mod = module(lambda x: relax.Tuple([relax.Tuple([x + x]), relax.op.shape_of(x)]), "forward")
    before, model = mod.script(), compile_model(mod, {"x": (2, -1)})
    assert (model.inputs["x"].shape, model.output_names) == ((2, 3), ["output_0", "output_1"])
    np.testing.assert_equal(model(x=X), (2 * X, np.int64([2, 3])))
    assert mod.script() == before


def test_a_converted_paddle_model_keeps_its_names_and_is_saved(tmp_path):
    model = compile_model(tvm_ext.from_paddle(save_linear(tmp_path, ".json")))
    assert (list(model.inputs), model.output_names) == (["x"], ["y"])
    model.save(saved := tmp_path / "m.tvm")
    rewrite(saved, lambda manifest, _: manifest["code"].update(tvm_ext="other"))
    with pytest.warns(RuntimeWarning, match="recompiling"):
        np.testing.assert_array_equal(load_model(saved)(X), linear_answer(X))
    rewrite(saved, lambda _, members: members.update({"model.relax.json": "{}"}))
    with refused(ValueError, "another version of TVM"), pytest.warns(RuntimeWarning):
        load_model(saved)


def test_a_module_in_a_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = tvm.ir.save_json(module(relax.op.negative))
    (tmp_path / "m.relax.json").write_bytes(b"\xef\xbb\xbf" + text.replace("\n", "\r\n").encode())
    np.savez("answer.npz", in_x=X, out_0=-X)
    assert main(["check", "m.relax.json", "answer.npz"]) == 0


def test_weights_that_an_importer_left_as_parameters_are_bound():
    kind = relax.TensorType([2, 3], "float32")
    attrs = {"num_input": 1, "params": [tvm.runtime.tensor(X)]}
    model = compile_model(module(relax.op.multiply, attrs=attrs, x=kind, w=kind))
    np.testing.assert_array_equal(model(X), X * X)


def test_a_declared_bound_is_held_to():
    source = open_source(module(relax.op.exp, attrs={"tir_var_upper_bound": {"n": 1}}))
    with refused(ValueError, r"x.shape\[0\] <= 1"):
        source.signature.bind([X], {})


def test_a_slice_up_to_a_dynamic_size_fuses():
    table = np.arange(12, dtype="float32").reshape(4, 3)

    def function(x):
        rows = x.ty.shape[0]
        part = relax.op.strided_slice(relax.const(table), [0], [1], [rows])
        return relax.op.sum(relax.op.negative(part), 0)

    model = compile_model(module(function))
    for rows in (2, 6):
        np.testing.assert_array_equal(model(np.ones((rows, 3), "float32")), -table[1:rows].sum(0))


def test_what_is_no_model():
    x = te.placeholder((2,))
    with refused(ValueError, "needs a Relax function called main.*tvm_ext.build"):
        compile_model(tvm.IRModule({"main": te.create_prim_func([x, x + 1])}))
    with refused(NotImplementedError, "'s' is .* not a tensor"):
        compile_model(module(relax.op.shape_to_tensor, s=relax.ShapeType([2])))
    with refused(TypeError, "model must be a path, .* not int"):
        compile_model(3)
    for name in ("m.onnx", "m.pt2", "m.relax.json"):
        with refused(FileNotFoundError, f"{name}: no such file"):
            compile_model(name)
