import contextlib
import errno
import math
import os
import random

import numpy as np
import pytest

import tvm_ext
from tests.model.archives import rewrite, write_archive
from tvm_ext import compile_model, load_model
from tvm_ext.model import _model
from tvm_ext.paddle import Block, Operation, load
from tvm_ext.paddle.formats import pir, pir_writer

from .cases import CASES
from .refusals import refused
from .writers import WEIGHTS, linear_answer, pdiparams, pir_linear, pir_text, save_linear

X = np.arange(6, dtype="float32").reshape(2, 3)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return compile_model(save_linear(tmp_path_factory.mktemp("linear"), ".pdmodel"), {"x": (2, 3)})


@pytest.fixture
def saved(model, tmp_path):
    model.save(tmp_path / "linear.tvm")
    return tmp_path / "linear.tvm"


def check(model):
    assert model.inputs["x"].shape == (2, 3)
    np.testing.assert_array_equal(model(X), linear_answer(X))


def test_loads_without_compiling_and_outlives_its_file(saved, monkeypatch):
    monkeypatch.delattr(_model, "build_model")
    monkeypatch.setenv("PATH", "")
    original, model = saved.read_bytes(), load_model(saved)
    saved.write_bytes(b"gone")
    check(model)
    model.save(saved)
    assert saved.read_bytes() == original
    assert os.listdir(saved.parent) == [saved.name]


def test_saving_and_loading_are_silent(model, tmp_path, capfd):
    model.save(tmp_path / "m")
    load_model(tmp_path / "m")
    os.write(2, b"still open")
    assert capfd.readouterr().err == "still open"


def test_format_1_opens(tmp_path):
    """Users have such files, so this test must never change."""
    members = {
        "tvm_ext.json": '{"format": 1, "shapes": {"x": [2, 3]}, "code": {"tvm_ext": "old"}}',
        "inference.json": pir_text(pir_linear()),
        "inference.pdiparams": pdiparams(WEIGHTS),
        "model.so": b"stale",
    }
    write_archive(tmp_path / "old", members)
    with pytest.warns(RuntimeWarning, match="recompiling"):
        check(load_model(tmp_path / "old"))


@pytest.mark.parametrize(
    ("change", "reason"),
    [
        (lambda m, _: m["code"]["instructions"].append("avx2048"), "CPU lacks.*avx2048"),
        (lambda m, _: m["code"].update({"apache-tvm": "0.1"}), "apache-tvm '0.1'"),
        (lambda m, _: m["code"].update({"tvm_ext": "other"}), "tvm_ext 'other'"),
        (lambda m, _: m["code"].update({"platform": "darwin arm64"}), "darwin arm64"),
        (lambda _, members: members.update({"model.so": b"text"}), "cannot be loaded"),
    ],
)
def test_code_that_does_not_fit_is_recompiled(saved, change, reason):
    rewrite(saved, change)
    with pytest.warns(RuntimeWarning, match=f"recompiling.*{reason}"):
        check(load_model(saved))


@pytest.mark.skipif(os.uname().machine != "x86_64", reason="names an x86 CPU")
def test_code_for_an_older_cpu_fits(linear, tmp_path, monkeypatch):
    compile_model(linear, {"x": (2, 3)}, {"kind": "llvm", "mcpu": "x86-64-v2"}).save(tmp_path / "m")
    monkeypatch.delattr(_model, "build_model")
    check(load_model(tmp_path / "m"))


def test_saving_without_a_c_compiler(model, tmp_path, monkeypatch):
    for name in ("PATH", "CC", "CXX"):
        monkeypatch.setenv(name, "")
    with pytest.warns(RuntimeWarning, match="needs a C compiler"):
        model.save(tmp_path / "m")
    with pytest.warns(RuntimeWarning, match="recompiling.*absent"):
        check(load_model(tmp_path / "m"))
    monkeypatch.setenv("CC", str(tmp_path / "no-such-compiler"))
    with refused(RuntimeError, "cannot link.*no-such-compiler"):
        model.save(tmp_path / "m")


def test_a_failed_save_keeps_the_old_file(model, saved, monkeypatch):
    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    saved.write_bytes(b"precious")
    monkeypatch.setattr(os, "fsync", full)
    with refused(OSError, "linear.tvm: cannot be written: No space"):
        model.save(saved)
    assert [file.read_bytes() for file in saved.parent.iterdir()] == [b"precious"]


@contextlib.contextmanager
def files_limited_to(size):
    """A write past `size` fails in every library, as on a full disk."""
    resource = pytest.importorskip("resource")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, limits[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)


def test_no_room_to_link_or_to_write(model, saved):
    loaded = load_model(saved)
    saved.write_bytes(b"precious")
    for saver, cause in ((model, "linking needs .* TMPDIR"), (loaded, "cannot be written")):
        with refused(OSError, cause), files_limited_to(1000):
            saver.save(saved)
    assert [file.read_bytes() for file in saved.parent.iterdir()] == [b"precious"]


def test_wrong_paths(model, saved, linear):
    with refused(FileNotFoundError, "does not exist"):
        model.save(saved.parent / "nowhere" / "m")
    with refused(ValueError, "is a folder"):
        model.save(saved.parent)
    with refused(TypeError, "file must be a str or a Path"):
        load_model(3)
    with refused(FileNotFoundError, "nothing: no such file"):
        load_model(saved.parent / "nothing")
    for path in (linear, linear.parent):
        with refused(ValueError, "give any other model to compile_model"):
            load_model(path)
    with refused(ValueError, "use load_model"):
        compile_model(saved)


def test_a_newer_format_is_refused(saved):
    rewrite(saved, lambda manifest, _: manifest.update(format=3))
    with refused(NotImplementedError, "format version 3.*upgrade"):
        load_model(saved)


def test_damage_is_refused_or_harmless(saved):
    rng, whole, refusals = random.Random(0), saved.read_bytes(), 0
    for trial in range(300):
        data = bytearray(whole)
        place = rng.choice([rng.randrange(len(data)), -rng.randint(1, 300), rng.randrange(60)])
        data[place] ^= 1 << rng.randrange(8)
        saved.write_bytes(data[:place] if trial % 5 == 0 else data)
        try:
            check(load_model(saved))
        except tvm_ext.Error as error:
            assert str(saved) in str(error)
            refusals += 1
    assert refusals > 150


@pytest.mark.parametrize("version", [2, 3])
def test_every_program_survives_being_stored(exported, version):
    def contents(block):
        return [(str(op), op.attributes, [v.type for v in op.results]) for op in block.walk()]

    for name in ["control_flow", *(name for name in CASES if version in CASES[name].versions)]:
        program = load(exported(version, name), weights=False)
        again = type(program)(pir.read(pir_writer.write(program.block)))
        assert contents(again.block) == contents(program.block), name


def test_unusual_attributes_are_stored_exactly():
    values = {
        "a": (math.nan, -math.inf, math.inf, -0.0, 0.1),
        "b": 2**63 - 1,
        "c": 1j,
        "d": "\udc80",
    }
    [op] = pir.read(pir_writer.write(Block([Operation("my.op", attributes=values)]))).operations
    assert repr(op.attributes) == repr(values)
