"""Programs that real Paddle exported, beside Paddle's own answers and listings."""

import tracemalloc
from collections import Counter

import pytest

from tvm_ext import compile_model
from tvm_ext.paddle import from_paddle, load

from .cases import CASES, SLOW
from .running import check_run, in_each_version

VERSIONS = pytest.mark.parametrize("version", [2, 3])


@in_each_version({name: case.versions for name, case in CASES.items()}, SLOW)
def test_operator(exported, name, version):
    folder = exported(version, name)
    model = compile_model(folder)
    for index in range(2):
        check_run(model, folder / f"run_{index}.npz", 1e-5)


@pytest.mark.parametrize(
    "name", ["resnet18", "control_flow", *(n for n in CASES if 3 in CASES[n].versions)]
)
def test_prints_as_paddle_does(exported, name):
    folder = exported(3, name)
    theirs = (folder / "printed.txt").read_text().strip().splitlines()
    ours = str(load(folder)).splitlines()
    assert [line.rstrip() for line in ours] == [line.rstrip() for line in theirs]


def test_both_formats_give_the_same_operations(exported):
    def operations(version):
        return Counter(
            (op.name.rstrip("_"), *(str(value.type) for value in [*op.operands, *op.results[:1]]))
            for op in load(exported(version, "resnet18")).block.operations
            # Paddle 2 ends with a scale by 1, and its fetch has no result.
            if op.name not in ("pd_op.full", "pd_op.scale", "pd_op.fetch")
        )

    assert operations(2) == operations(3)


@VERSIONS
def test_reading_keeps_one_copy_of_the_weights(exported, version):
    folder = exported(version, "resnet18")
    tracemalloc.start()
    try:
        load(folder)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert 1 < peak / (folder / "inference.pdiparams").stat().st_size < 1.2


@VERSIONS
def test_unsupported_operators_in_nested_blocks_are_counted(exported, version):
    with pytest.raises(NotImplementedError, match=r"pd_op.digamma \(1\).*pd_op.lgamma \(2\)"):
        from_paddle(exported(version, "control_flow"))


def test_legacy_detection_operators_get_pir_signatures(exported):
    program = load(exported(2, "detection"))
    names = {value: name for name, value in program.inputs.items()}
    ops = {op.name.removeprefix("pd_op."): op for op in program.block.operations}
    expected = {
        "iou_similarity": (["boxes", "prior"], ["float32"]),
        "box_clip": (["boxes", "info"], ["float32"]),
        "box_coder": (["prior", None, "boxes"], ["float32"]),
        "box_decoder_and_assign": (["prior", "var", "deltas", "score"], ["float32"] * 2),
        "bpr_loss": (["score", "label"], ["float32"]),
        "bipartite_match": ([None], ["int32", "float32"]),
        "prior_box": (["image", "image"], ["float32"] * 2),
        "yolo_box": (["image", "size"], ["float32"] * 2),
        "multiclass_nms3": (["batch", "scores", None], ["float32", "int32", "int32"]),
    }
    for name, signature in expected.items():
        operands = [names.get(value) for value in ops[name].operands]
        assert (operands, [value.type.dtype for value in ops[name].results]) == signature, name
    assert ops["all_reduce"].attributes == {"ring_id": 3, "reduce_type": 2}
    assert ops["all_gather"].attributes == {"ring_id": 0, "nranks": 2}
    assert [str(v.type)[:4] for v in ops["full_with_tensor"].operands] == ["tens", "vec["]
    assert ops["bipartite_match"].operands[0].type.lod_level == 1
    assert Counter(op.name for op in program.block.walk())["pd_op.multiclass_nms3"] == 3
    assert not [name for name in ops if name.startswith("legacy.")]
