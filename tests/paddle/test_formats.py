import json
import math
import pickle

import numpy as np
import pytest

from tvm_ext.paddle import from_paddle, load

from . import writers
from .refusals import refused
from .writers import WEIGHTS, Legacy, pdiparams, pir_op, save_linear, save_pir

LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:00\nsize 9\n"


def test_a_model_is_found_by_any_of_its_names(linear):
    (linear.parent / "config.json").write_text("{}")
    (linear.parent / f"._{linear.name}").write_text("macOS")
    paths = [linear, str(linear), linear.parent, linear.with_suffix("")]
    for path in [*paths, linear.with_suffix(".pdiparams")]:
        program = load(path)
        assert list(program.inputs) == ["x"]
        assert [(name, str(v.type)) for name, v in program.outputs] == [("y", "tensor<-1x2xf32>")]
        np.testing.assert_equal(program.weights, WEIGHTS)


@pytest.mark.parametrize(
    ("program", "weights"),
    [("__model__", "__params__"), ("model", "params"), ("v1.5.pdmodel", "v1.5.pdiparams")],
)
def test_other_file_names(tmp_path, program, weights):
    save_linear(tmp_path, ".pdmodel").rename(tmp_path / program)
    (tmp_path / "inference.pdiparams").rename(tmp_path / weights)
    for path in (tmp_path, tmp_path / program.removesuffix(".pdmodel")):
        np.testing.assert_equal(load(path).weights, WEIGHTS)


def test_a_folder_with_both_formats_means_the_json(tmp_path):
    path = save_linear(tmp_path, ".json")
    save_linear(tmp_path, ".pdmodel").write_bytes(b"stale")
    assert str(load(tmp_path)) == str(load(path))


def test_a_folder_with_two_models_is_ambiguous(linear):
    for path in list(linear.parent.iterdir()):
        path.with_stem("other").write_bytes(path.read_bytes())
    with refused(ValueError, "several programs.*inference.*other"):
        load(linear.parent)


def test_missing_files(linear):
    with refused(FileNotFoundError, "nothing: no such file"):
        load(linear.parent / "nothing")
    with refused(TypeError, "path must be"):
        load(3)
    linear.with_suffix(".pdiparams").unlink()
    with refused(FileNotFoundError, "inference.pdiparams is not beside it"):
        load(linear)
    with refused(ValueError, "weight '.' was not loaded"):
        from_paddle(load(linear, weights=False))
    linear.unlink()
    with refused(FileNotFoundError, "holds no .json"):
        load(linear.parent)


def test_a_training_checkpoint_is_named(tmp_path):
    (tmp_path / "best.pdparams").write_bytes(pickle.dumps(WEIGHTS))
    for path in (tmp_path, tmp_path / "best", tmp_path / "best.pdparams"):
        with refused(ValueError, "training checkpoint.*paddle.jit.save"):
            load(path)


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (LFS_POINTER, "Git LFS pointer"),
        (pickle.dumps(WEIGHTS), "training checkpoint"),
        (b"", "is empty"),
        (b"PK\x03\x04....", "archive"),
        (b"<!DOCTYPE html>", "web page"),
        (b"some words that are no model", "is not"),
    ],
    ids=range(6),
)
def test_another_file_in_place_of_either(linear, content, cause):
    for path in (linear.with_suffix(".pdiparams"), linear):
        path.write_bytes(content)
        with refused(ValueError, f"{path.name}: .*{cause}"):
            load(linear)


def test_every_truncation_is_refused(linear):
    for path in (linear.with_suffix(".pdiparams"), linear):
        data = path.read_bytes()
        for length in range(1, len(data)):
            path.write_bytes(data[:length])
            with refused(ValueError, f"{path.name}: is truncated"):
                load(linear)


@pytest.mark.parametrize(
    ("weights", "cause"),
    [
        (WEIGHTS | {"w": WEIGHTS["w"].T.copy()}, "'w' is tensor<2x3xf32>.*tensor<3x2xf32>"),
        (WEIGHTS | {"b": np.zeros(2)}, "'b' is tensor<2xf64>"),
        (WEIGHTS | {"z": np.zeros(2)}, "bytes follow its 2 weights"),
        ({"b": WEIGHTS["b"]}, "ends before weight 'w'"),
    ],
)
def test_weights_of_another_model(linear, weights, cause):
    linear.with_suffix(".pdiparams").write_bytes(pdiparams(weights))
    with refused(ValueError, f"does not match the program.*{cause}"):
        load(linear)


def test_only_what_is_persistable_is_a_weight(tmp_path):
    path = save_linear(tmp_path, ".json")
    state = {"#": "p", "A": [0, 1, 1, "state"], "OA": [0, 1, 0], "O": writers.pir_value(9, [])}
    bias = pir_op("1.data", [], {2: [2]}, name="b", persistable=[True])
    weight, _, *rest = writers.pir_linear()
    save_pir(tmp_path, [state, weight, bias, *rest])
    program = load(path)
    np.testing.assert_equal(program.weights, WEIGHTS)
    assert list(program.inputs) == ["x"]


def test_a_lod_on_a_weight_is_skipped(linear):
    linear.with_suffix(".pdiparams").write_bytes(pdiparams(WEIGHTS, lod=[(0, 1, 2)]))
    np.testing.assert_equal(load(linear).weights, WEIGHTS)


@pytest.mark.parametrize(("declared", "stored"), [((), (1,)), ((1,), ()), ((0, 2), (0, 2))])
def test_scalar_and_empty_weights(tmp_path, declared, stored):
    model = Legacy()
    model.variable("w", declared, persistable=True)
    (tmp_path / "inference.pdiparams").write_bytes(pdiparams({"w": np.full(stored, 7, "float32")}))
    array = load(model.save(tmp_path)).weights["w"]
    np.testing.assert_array_equal(array, np.full(declared, 7, "float32"), strict=True)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_json_that_an_editor_saved_reads_the_same(tmp_path, encoding):
    path = save_pir(tmp_path, [pir_op("1.f", [], {1: []}, gain=2.0, label="卷积")])
    expected = str(load(path))
    text = json.dumps(json.loads(path.read_text()), indent=2, sort_keys=True, ensure_ascii=False)
    path.write_bytes(text.replace("\n", "\r\n").replace("2.0", "2").encode(encoding))
    assert str(load(path)) == expected


def test_pir_attributes(tmp_path):
    attributes = {
        "low": {"#": "0.a_f32", "VD": "-INF"},
        "nan": {"#": "0.a_f64", "VD": "NaN"},
        "big": {"#": "1.a_scalar", "D": ["int64", 2**53 + 1]},
        "new": {"#": "4.a_mesh", "D": []},
    }
    [op] = load(save_pir(tmp_path, [pir_op("3.f", [0], {}, **attributes)])).block.operations
    assert (op.attributes["low"], op.attributes["big"]) == (-math.inf, 2**53 + 1)
    assert str(op).startswith(
        '() = "custom_op.f" (<<NULL VALUE>>) {big:9007199254740993,low:-inf,nan:nan,new:<pd_dist'
    )


def nested(depth):
    op = pir_op("1.f", [], {})
    return op | {"regions": writers.pir_regions([nested(depth - 1)])} if depth else op


@pytest.mark.parametrize(
    ("ops", "cause"),
    [
        ([pir_op("1.relu", [9], {1: []})], "undefined value 9"),
        ([pir_op("1.f", [], {1: []})] * 2, "defined twice"),
        ([pir_op("1.f", [], {1: [2**30, 2**30]})], "over the limit"),
        ([pir_op("1.f", [], {1: [1] * 17})], "rank 17"),
        ([pir_op("1.f", [], {1: ["3"]})], "an extent should be of type int"),
        ([{"#": "1.f"}], "'I' is missing"),
        ([nested(40)], "nesting"),
    ],
)
def test_malformed_pir(tmp_path, ops, cause):
    with refused(ValueError, f"inference.json: .*{cause}"):
        load(save_pir(tmp_path, ops))


def test_json_that_is_not_a_program_we_know(tmp_path):
    path = save_pir(tmp_path, [], version=5)
    with refused(NotImplementedError, "PIR version 5"):
        load(path)
    with refused(ValueError, "must have the suffix .json"):
        load(path.rename(path.with_suffix(".pdmodel")))
    for text, cause in (("[1]", "not a Paddle program"), ("[" * 10**5, "too deep")):
        path.write_text(text)
        with refused(ValueError, cause):
            load(path)


def test_malformed_pdmodel(tmp_path):
    model = Legacy()
    model.op("relu", {"X": "x"}, {"Out": "x"})
    with refused(ValueError, "'x' is not declared"):
        load(model.save(tmp_path))
    model.variable("x", [1])
    with refused(ValueError, "reads 'x' before it is written"):
        load(model.save(tmp_path))

    model = Legacy()
    model.op("while", {}, {}).attributes.add(name=b"sub_block", kind=8, block=0)
    with refused(ValueError, "block 0 is missing, or is used twice"):
        load(model.save(tmp_path))


def test_feeds_and_fetches_are_ordered_by_column(tmp_path):
    model = Legacy()
    model.feed("a", [1], col=1)
    model.feed("b", [1], col=0)
    model.fetch("a", col=1)
    model.fetch("b", col=0)
    program = load(model.save(tmp_path))
    assert list(program.inputs) == [name for name, _ in program.outputs] == ["b", "a"]
