"""What cannot be exported, and the folder."""

import numpy as np
import pytest
from tvm import te, tirx, topi

from tests.frontends.graphs import dense, parse
from tvm_ext import errors, export, ops

X = te.placeholder((4,), name="x")
KERNEL = [X, topi.negative(X)]
PACKED = te.extern((4,), [X], lambda x, y: tirx.call_packed("mine", *x, *y), dtype="float32")
OPEN = parse("(int64[2] shape) => (float[] y) { y = ConstantOfShape(shape) }")


@pytest.mark.parametrize(
    ("what", "options", "cause"),
    [
        (dense(), {}, r"input 'x' has the shape \(-1, 20\), and every size must be fixed"),
        (OPEN, {}, r"result 'y' has the shape \(-1, -1\).*give its largest shape in `bounds`"),
        (parse("(float[2] x) => (float[] y) { y = RandomUniformLike(x) }"), {}, "with no seed"),
        ([X, ops.c_allreduce_sum(X)], {}, "needs MPI"),
        ([X, PACKED], {}, "it calls 'mine', which only TVM's runtime has"),
        (KERNEL, {"target": "cuda"}, "the target is 'cuda'"),
        (KERNEL, {"target": {"kind": "llvm", "mtriple": "arm64-apple-darwin"}}, "not Linux"),
    ],
)
def test_a_refusal_gives_its_cause_and_writes_nothing(what, options, cause, tmp_path):
    with pytest.raises(errors.UnsupportedError, match=f"cannot export this to C: .*{cause}"):
        export(what, tmp_path / "net", **options)
    assert list(tmp_path.iterdir()) == []


@pytest.mark.parametrize(
    ("what", "options", "cause"),
    [
        (3, {}, "what must be"),
        (KERNEL, {"precision": "bfloat16"}, "are for a model"),
        (OPEN, {"bounds": {"z": (1, 1)}}, "bounds names 'z'"),
        (OPEN, {"bounds": {"y": (1,)}}, r"bounds\['y'\] is \[1\]"),
        (OPEN, {"bounds": {"y": (1, 0.5)}}, "must hold integers"),
        (OPEN, {"bounds": {"y": (2**40, 2**40)}}, r"bounds\['y'\]: "),
    ],
)
def test_bad_arguments(what, options, cause, tmp_path):
    with pytest.raises(errors.Error, match=cause):
        export(what, tmp_path / "net", **options)


@pytest.mark.parametrize("name", ["a-b", "3d", "_a", "é", "int", "main", "tanh", "free", "tvm_run"])
def test_the_folders_name_must_do_for_a_c_function(name, tmp_path):
    with pytest.raises(errors.InvalidValueError, match="is the C function's"):
        export(KERNEL, tmp_path / name)


def test_only_an_earlier_export_is_replaced(tmp_path):
    (folder := tmp_path / "net").mkdir()
    (folder / "main.c").write_text("mine")
    export(parse("(float[2] x) => (float[] y) { y = Add(x, w) }", w=np.float32([1, 2])), folder)
    assert (folder / "net_weights.o").exists()
    export(KERNEL, folder)
    assert {x.name for x in folder.iterdir()} == {"main.c", "net.c", "net.h", "net_kernels_0.o"}
    (folder / "net.c").write_text("mine")
    with pytest.raises(errors.InvalidValueError, match=r"net\.c: is not an export's"):
        export(KERNEL, folder)
    with pytest.raises(errors.MissingFileError):
        export(KERNEL, tmp_path / "absent" / "net")
