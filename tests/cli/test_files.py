"""Models, arrays and shapes as people have them, and `tvm-ext check`."""

import io
import random
import shutil
import sys
import tarfile
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest

import tvm_ext
from tests.frontends.graphs import dense, normal, parse
from tests.paddle.refusals import refused
from tests.paddle.writers import (
    WEIGHTS,
    linear_answer,
    pdiparams,
    pir_linear,
    pir_op,
    save_linear,
    save_pir,
)
from tvm_ext._files import _archives
from tvm_ext.cli import _options, main
from tvm_ext.paddle import load

X = np.arange(6, dtype="float32").reshape(2, 3)
Y = linear_answer(X)


@pytest.fixture(autouse=True)
def home(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("HOME", str(tmp_path))
    Path("net").mkdir()
    save_linear(Path("net"), ".pdmodel")
    np.save("x.npy", X)


@pytest.fixture
def command(capsys):
    def run(text, status=0):
        assert main(text.split()) == status, capsys.readouterr()
        return "".join(capsys.readouterr())

    return run


def assert_is_net(path):
    program = load(path)
    assert str(program) == str(load("net"))
    np.testing.assert_equal(dict(program.weights), WEIGHTS)


@pytest.mark.parametrize("kind", ["tar", "gztar", "zip"])
def test_a_model_in_an_archive(kind):
    shutil.copytree("net", "pack/deep/net_infer")
    Path("pack/config.json").write_text("{}")
    Path("pack/__MACOSX").mkdir()
    Path("pack/__MACOSX/._inference.pdmodel").write_text("twin")
    for root in ("pack", "net"):
        made = Path(shutil.make_archive("packed", kind, root))
        assert_is_net(f"~/{made.rename(made.name.upper()).name}")
    Path("pack/deep/net_infer/inference.pdiparams").unlink()
    with refused(
        FileNotFoundError, r"^\S*packed.\S*/deep/net_infer/inference.pdmodel: has weights"
    ):
        load(shutil.make_archive("packed", kind, "pack"))
    shutil.copytree("net", "pack/other")
    with refused(ValueError, "several models .*'other'"):
        load(shutil.make_archive("packed", kind, "pack"))


def test_an_archive_writes_nothing_outside_its_folder(tmp_path):
    for name in ("../out", str(tmp_path / "out"), "..\\out", "C:\\out"):
        with zipfile.ZipFile("m.zip", "w") as archive:
            archive.writestr(name, "text")
        with refused(ValueError, "m.zip: its member .* would be outside"):
            load("m.zip")
    with tarfile.open("m.tar", "w") as archive:
        archive.add("net")
        link = tarfile.TarInfo("link")
        link.type, link.linkname = tarfile.SYMTYPE, str(tmp_path)
        archive.addfile(link)
        archive.addfile(tarfile.TarInfo("link/out"), io.BytesIO())
    assert_is_net("m.tar")
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize("kind", ["gztar", "zip"])
@pytest.mark.parametrize("limit", ["MAX_UNPACKED_BYTES", "_MAX_MEMBERS"])
def test_an_archive_has_limits(kind, limit, monkeypatch):
    monkeypatch.setattr(_archives, limit, 1)
    with refused(ValueError, "more than the limit"):
        load(shutil.make_archive("packed", kind, "net"))


@pytest.mark.parametrize("kind", [tarfile.XHDTYPE, tarfile.GNUTYPE_LONGNAME, b"?"])
def test_a_header_is_not_read_at_whatever_size_it_declares(kind):
    header = tarfile.TarInfo("name")
    header.type, header.size = kind, 2**40
    Path("m.tar").write_bytes(header.tobuf(tarfile.GNU_FORMAT) + bytes(1024))
    with refused(ValueError, f"m.tar: .*a header declares {2**40} bytes"):
        load("m.tar")


@pytest.mark.parametrize(
    ("name", "method", "cause"),
    [
        ("a/" * 900 + "b", zipfile.ZIP_STORED, "nested deeper than the limit"),
        ("a", zipfile.ZIP_BZIP2, "another method than Deflate"),
        ("", zipfile.ZIP_STORED, "cannot be unpacked"),
        ("\x1b\n.json", zipfile.ZIP_STORED, r"/\\x1b\\n.json: is truncated"),
    ],
    ids=["depth", "bzip2", "no name", "control characters"],
)
def test_an_odd_member_is_refused(name, method, cause):
    with zipfile.ZipFile("m.zip", "w") as archive:
        archive.writestr(zipfile.ZipInfo(name), "text", method)
    with refused(ValueError, f"m.zip.*{cause}"):
        load("m.zip")


@pytest.mark.parametrize("kind", ["gztar", "zip"])
def test_a_damaged_archive_is_refused_or_harmless(kind):
    path, rng, refusals = Path(shutil.make_archive("packed", kind, "net")), random.Random(0), 0
    whole = path.read_bytes()
    for trial in range(150):
        data = bytearray(whole)
        data[place := rng.randrange(len(data))] ^= 1 << rng.randrange(8)
        path.write_bytes(data[:place] if trial % 5 == 0 else data)
        try:
            assert_is_net(path)
        except tvm_ext.Error as error:
            assert path.name in str(error)
            refusals += 1
    assert refusals > 75


def test_a_folder_with_capitals_and_what_paddle_inference_left():
    shutil.copytree("net", "used")
    for file in list(Path("used").iterdir()):
        file.with_stem("_optimized").write_text("another program")
        file.rename(file.with_suffix(file.suffix.upper()))
    for path in ("used", "used/inference", "used/inference.PDMODEL", "used/inference.PDIPARAMS"):
        assert_is_net(path)


def test_paddle_1s_file_for_each_weight():
    Path("net/inference.pdmodel").rename("net/__model__")
    Path("net/inference.pdiparams").unlink()
    for name, weight in WEIGHTS.items():
        Path("net", name).write_bytes(pdiparams({name: weight}))
    with refused(FileNotFoundError, "a separate file for each weight.*Paddle 1"):
        load("net")


def test_inputs_and_outputs_in_either_format(command):
    np.savez("named.npz", x=X)
    np.savez_compressed("bare.npz", X)
    np.savez("other.npz", image=X)
    np.savez("answer.npz", in_x=X, out_0=Y)
    shutil.copy("x.npy", "a=b.NPY")
    given = [
        "x=~/x.npy",
        "~/x.npy",
        "a=b.NPY",
        "named.npz",
        "bare.npz",
        "x=other.npz",
        "answer.npz",
    ]
    for number, text in enumerate(given):
        assert command(f"run ~/net --input={text} --output=~/{number}.NPY") == "y: float32[2, 2]\n"
        np.testing.assert_array_equal(np.load(f"{number}.NPY"), Y, strict=True)
    assert "no input 'image'" in command("run net --input other.npz", 2)
    assert "twice" in command("run net --input named.npz --input x=x.npy", 2)


def test_what_is_not_an_array(command):
    pytest.importorskip("PIL.Image").new("RGB", (3, 2)).save("cat.jpg")
    np.savez("objects.npz", x=X.astype(object))
    Path("x.csv").write_text("1,2,3")
    assert "cat.jpg: is an image" in command("run net --input x=cat.jpg", 2)
    assert "objects.npz: cannot be read" in command("run net --input objects.npz", 2)
    assert "not written by numpy.save" in command("run net --input x.csv", 2)


def test_an_output_that_cannot_be_written_is_refused_first(command):
    onnx.save(parse("(float[2] a, float[2] b) => (float[2] b, float[2] a) {}"), "two.onnx")
    assert "holds one array" in command("run two.onnx -o y.npy", 2)
    assert "say which of ['a', 'b']" in command("run two.onnx --input x.npy", 2)
    assert "say which of ['a', 'b']" in command("compile two.onnx --shape 2 -o m.tvm", 2)
    onnx.save(dense(), "dense.onnx", save_as_external_data=True, location="data")
    assert "being read" in command("compile dense.onnx -o data", 2)


@pytest.mark.parametrize(
    "text",
    ["1,3,-1", "1x3x-1", "1X3X?", "[1,3,-1]", "(1, 3, None,)", " [1, 3, -1] ", "1\u00d73\u00d7-1"],
)
def test_a_shape_as_people_write_it(text):
    assert _options.named_shape(f"x={text}") == ("x", [1, 3, -1])


@pytest.mark.parametrize("text", ["x=1,,3", "x=[1,3", "x=1.5", "=1", "x", "x=1x"])
def test_a_shape_that_is_not_one(text, command):
    assert "must be like" in command(f"compile net -o m.tvm --shape {text}", 2)


def test_check_compares_with_an_answer(command):
    def verdict(status, options="", **outputs):
        np.savez("answer.npz", in_x=X, **outputs)
        return command(f"check net answer.npz {options}", status)

    near, far = Y * np.float32(1.0001), Y + np.float32([[0, 0], [0, 1]])
    assert "out_0 ('y') agrees" in verdict(0, out_0=near)
    assert "differs" in verdict(1, "--rtol=1e-6 --atol=0", out_0=near)
    assert "differs in 1 of 4: the first, at [1, 1]" in verdict(1, out_0=far)
    assert "agrees" in verdict(0, "--atol=2", out_0=far)
    for value in (np.nan, np.inf):
        assert "differs" in verdict(1, out_0=np.full_like(Y, value))
    assert "not float32[2]" in verdict(1, out_0=Y[0])
    assert "not int32[2, 2]" in verdict(1, out_0=Y.astype("int32"))
    assert "the answer has 2" in verdict(1, out_0=Y, out_1=Y)
    assert "but this has ['in_x']" in verdict(2)
    assert "but this has" in verdict(2, out_1=Y)
    command("compile net --shape 2x3 -o m.tvm")
    verdict(0, out_0=Y)
    assert "agrees" in command("check m.tvm answer.npz")


def test_check_lists_what_cannot_be_converted(command):
    assert command("check net") == "everything can be converted\n"
    save_pir(Path("net"), [*pir_linear(), pir_op("1.zeta", [6], {8: []})])
    np.savez("answer.npz", in_x=X, out_0=Y)
    for text in ("check net", "check net answer.npz"):
        assert command(text, 1) == "cannot convert:\n  pd_op.zeta: 1\n"
    onnx.save(parse("(float[2] x) => (float[2] y) { y = Concat<axis = 3>(x, x) }"), "m.onnx")
    assert "the Concat node" in command("check m.onnx", 1)
    assert "no such file" in command("check absent.onnx", 2)


def test_the_other_commands_take_onnx(command, monkeypatch):
    onnx.save(dense(), "m.onnx")
    assert "MatMul (x, w)" in command("print m.onnx")
    summary = command("print m.onnx --summary")
    assert "x: float32[n, 20]" in summary and summary.endswith("cannot convert:\n  none\n")
    np.savez("in.npz", x=normal(7, 20))
    monkeypatch.setitem(sys.modules, "openvino", None)
    shown = command("bench m.onnx --input in.npz --rounds 1")
    assert "x [7, 20], gain [7, 1]" in shown and "(pip install openvino)" in shown
    assert "Paddle" not in shown
