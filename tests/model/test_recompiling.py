"""A saved model whose code does not fit is compiled again as it was the first time."""

import json
import logging
import pickle
import shutil
import zipfile

import numpy as np
import pytest
from tvm import relax

from tests.frontends.modules import module
from tests.model.archives import rewrite
from tests.model.legalizers import negating
from tests.paddle.conftest import restore_registry  # noqa: F401
from tests.paddle.programs import one_operation
from tests.paddle.refusals import refused
from tests.tuning.programs import plant_winner, scaling
from tvm_ext import compile_model, load_model
from tvm_ext.paddle import register_converter
from tvm_ext.paddle.convert.registry import BUILT_IN, CONVERTERS
from tvm_ext.schedules import StaleRecordWarning

pytestmark = pytest.mark.filterwarnings("ignore:.*recompiling")
X = np.float32([-1, 2])


def stale(model, path):
    model.save(path)
    rewrite(path, lambda manifest, _: manifest["code"].update(tvm_ext="other"))
    return path


def manifest_of(path):
    with zipfile.ZipFile(path) as archive:
        return json.loads(archive.read("tvm_ext.json"))


def negate(ctx, x):
    return relax.op.negative(x)


@pytest.mark.parametrize("operator", ["pd_op.relu", "pd_op.relu_"])
def test_a_users_converter_is_needed_only_to_recompile(tmp_path, operator):
    register_converter("pd_op.relu", override=True)(negate)
    register_converter("pd_op.tanh", override=True)(negate)
    model = compile_model(one_operation(operator, [(2,)]))
    CONVERTERS.update(BUILT_IN)
    model.save(tmp_path / "fits")
    assert manifest_of(tmp_path / "fits")["format"] == 2
    loaded = pickle.loads(pickle.dumps(load_model(tmp_path / "fits")))
    assert loaded(X).tolist() == [1, -2]
    path = stale(loaded, tmp_path / "stale")
    with refused(NotImplementedError, r"stale: .* converter for pd_op.relu \(.*negate\): register"):
        load_model(path)
    register_converter("pd_op.relu", override=True)(negate)
    assert load_model(path)(X).tolist() == [1, -2]


def test_our_converter_is_not_swapped_for_a_users(tmp_path):
    path = stale(compile_model(one_operation("pd_op.relu", [(2,)])), tmp_path / "m")
    register_converter("pd_op.relu", override=True)(negate)
    with pytest.warns(RuntimeWarning, match=r"recompiling.*this is '\w+'\.$"):
        assert load_model(path)(X).tolist() == [0, 2]

    def as_format_1(manifest, _):
        del manifest["source"], manifest["recipe"]
        manifest["format"] = 1

    rewrite(path, as_format_1)
    with pytest.warns(RuntimeWarning, match="converters that are registered now"):
        assert load_model(path)(X).tolist() == [1, -2]


def test_a_users_legalizer_is_needed_to_recompile(tmp_path):
    with negating("relax.atan"), negating("relax.tan"):
        model = compile_model(module(relax.op.atan, x=relax.TensorType([2], "float32")))
    path = stale(model, tmp_path / "m")
    with refused(NotImplementedError, "legalizer for relax.atan: register"):
        load_model(path)
    with negating("relax.atan"):
        assert load_model(path)(X).tolist() == [1, -2]


@pytest.fixture
def tuned(tmp_path):
    """A stale file of a tuned model, which came from the cache. Its database is gone."""
    builder, x = relax.BlockBuilder(), relax.Var("x", relax.TensorType([35], "float32"))
    kernel = builder.add_func(scaling().without_attr("global_symbol"), "scaled")
    with builder.function("main", [x]):
        builder.emit_func_output(builder.emit(relax.call_tir(kernel, [x], x.ty)))
    plant_winner(records := tmp_path / "records", scaling())
    plant_winner(records, scaling(70))
    for _ in range(2):
        model = compile_model(builder.get(), database=records, cache=True)
    shutil.rmtree(records)
    return stale(model, tmp_path / "m")


def test_the_tuning_survives_each_recompile(tuned, caplog):
    for _ in range(2):
        assert len(manifest_of(tuned)["recipe"]["tuning"]) == 1
        caplog.clear()
        with caplog.at_level(logging.INFO, "tvm_ext"):
            model = load_model(tuned)
        assert "the tuned schedule" in caplog.text
        assert (model(np.ones(35, "float32")) == 2).all()
        stale(model, tuned)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"target": {"kind": "cuda", "arch": "sm_80"}}, "tuned for the target"),
        ({"checked_with": "0.1"}, "checked with TVM 0.1"),
        ({"workload": "{"}, "damaged"),
    ],
)
def test_a_record_that_does_not_apply_is_kept(tuned, change, cause):
    rewrite(tuned, lambda manifest, _: manifest["recipe"]["tuning"][0].update(change))
    before = manifest_of(tuned)["recipe"]
    with pytest.warns(StaleRecordWarning, match=cause):
        load_model(tuned).save(tuned)
    assert manifest_of(tuned)["recipe"] == before
