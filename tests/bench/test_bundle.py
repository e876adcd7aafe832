"""Bundles, run by an interpreter that has NumPy and neither TVM nor tvm_ext."""

import json
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from _tvm_ext_backend import COLLECTIVES
from tests.gpu import idle_driver, needs_nvcc
from tvm_ext import errors
from tvm_ext.bench._bundle import write_bundle
from tvm_ext.bench.portable import driver
from tvm_ext.testing import SPECS

SMALL = {"python": None, "cases": None, "elements": 2**15}


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    site = tmp_path_factory.mktemp("site")
    for folder in Path(np.__file__).parents[1].glob("numpy*"):
        (site / folder.name).symlink_to(folder)

    def python(*args, **env):
        env = {"PYTHONPATH": str(site), **env}
        command = [sys.executable, "-S", *map(str, args)]
        return subprocess.run(
            command, env=env, cwd=site, capture_output=True, text=True, timeout=300
        )

    assert "No module named 'tvm'" in python("-c", "import tvm").stderr
    return python


def record(folder, answer):
    meta = json.dumps({"op": "cbrt", "attrs": {}})
    np.savez(
        folder / f"root{answer}.npz", in_x=np.float32([27]), out_0=np.float32([answer]), meta=meta
    )


@pytest.fixture(scope="module")
def bundle(tmp_path_factory):
    folder = tmp_path_factory.mktemp("made")
    record(folder, 3)
    write_bundle(
        folder / "b",
        ["cbrt", "bpr_loss", "argmax", "small_encoder"],
        "llvm",
        **{**SMALL, "cases": folder},
    )
    return folder / "b"


def test_checks_and_times_without_tvm(bundle, run):
    done = run(bundle / "run.py")
    count = len(json.loads((bundle / "manifest.json").read_text())["jobs"])
    assert done.returncode == 0, done.stdout + done.stderr
    assert f"{count} of {count} checks passed on llvm" in done.stdout
    assert all(word in done.stdout for word in ("ours", "copy", "numpy", "GB/s", "1024 x 1000"))
    assert sum(path.stat().st_size for path in bundle.rglob("*")) < 2**26


def edited(bundle, tmp_path, change):
    copy = Path(shutil.copytree(bundle, tmp_path / "copy"))
    manifest = json.loads((copy / "manifest.json").read_text())
    change(manifest)
    (copy / "manifest.json").write_text(json.dumps(manifest))
    return copy / "run.py"


def test_it_goes_on_after_a_job_that_raises_and_stops_at_its_limit(bundle, run, tmp_path):
    def spoil(manifest):
        good = next(job for job in manifest["jobs"] if job["operator"] == "small_encoder")
        manifest["jobs"] = [{**good, "function": "absent"}, {**good, "timed": True}]

    script, output = edited(bundle, tmp_path, spoil), tmp_path / "found.json"
    assert run(script, "--output", output).returncode == 1
    spoilt, good = json.loads(output.read_text())["checks"]
    assert "it raised" in spoilt["fault"] and good["fault"] is None
    assert good["seconds"]["ours"] > 0 and any("attention" in name for name in good["kernels"])
    late = run(script, "--seconds", 0)
    assert (late.returncode, "no time for 2" in late.stdout) == (1, True)


@pytest.mark.parametrize(
    "torch",
    [
        "raise OSError('no kernel image')",
        "from_dlpack = lambda x: x\ndef pow(*_, out): raise MemoryError('no kernel image')",
    ],
    ids=["at import", "at the call"],
)
def test_a_peer_that_raises_fails_no_check(bundle, run, tmp_path, torch):
    def streams(manifest):
        manifest["jobs"] = [job for job in manifest["jobs"] if job["stream"] and job["timed"]] * 2

    (tmp_path / "torch.py").write_text(torch)
    script, output = edited(bundle, tmp_path, streams), tmp_path / "found.json"
    shutil.move(tmp_path / "torch.py", script.parent)
    done = run(script, "--output", output)
    assert done.returncode == 0, done.stdout + done.stderr
    assert done.stdout.count("torch  raised no kernel image") == 2
    timed = [list(result["seconds"]) for result in json.loads(output.read_text())["checks"]]
    assert timed == [["ours", "copy", "numpy"]] * 2


@pytest.mark.parametrize(
    "tool",
    [
        '#!/bin/sh\necho "========= Error: Device not supported."\nshift 2\nexec "$@"',
        '#!/bin/sh\necho "========= Error: Target application terminated"\nexit 255',
        "#!/bin/sh\nexit 2",
        "#!/no/such/shell",
    ],
)
def test_a_sanitizer_that_refuses_is_left_out(tmp_path, monkeypatch, capsys, tool):
    jobs = [{"operator": "cbrt", "title": "small", "timed": False}]
    python = "{}.{}".format(*sys.version_info)
    manifest = {"version": 2, "python": python, "target": "cuda", "jobs": jobs}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    (tmp_path / "run.py").write_text("""print('ready\\nresult: {"fault": null}')""")
    (tmp_path / "compute-sanitizer").write_text(tool + "\n")
    (tmp_path / "compute-sanitizer").chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(sys, "argv", ["run.py", "--output", str(tmp_path / "found.json")])
    assert driver.main(tmp_path) == 0
    assert capsys.readouterr().out.count("cannot run here") == 2
    found = json.loads((tmp_path / "found.json").read_text())
    assert (len(found["checks"]), list(found["refused"])) == (1, ["memcheck", "racecheck"])


def test_a_wrong_answer_and_a_missing_refusal_fail(bundle, run, tmp_path):
    def spoil(manifest):
        first = next(job for job in manifest["jobs"] if job["title"] == "root3.npz")
        wrong = {**first["outputs"][0], "low": first["inputs"][0]["data"]}
        manifest["jobs"] = [first, {**first, "outputs": [wrong]}, {**first, "refusal": "no"}]

    done = run(edited(bundle, tmp_path, spoil))
    assert done.returncode == 1
    assert "root3.npz: result 0 is wrong in 1 of 1" in done.stdout
    assert "it did not raise" in done.stdout
    assert "1 of 3 checks passed" in done.stdout


@pytest.mark.parametrize(
    ("change", "cause"), [({"version": 9}, "version 9"), ({"python": "3.0"}, "for Python 3.0")]
)
def test_a_bundle_that_does_not_fit_says_why(bundle, run, tmp_path, change, cause):
    done = run(edited(bundle, tmp_path, lambda manifest: manifest.update(change)))
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert cause in done.stderr


@needs_nvcc
def test_a_cuda_bundle_needs_a_gpu_and_launches_through_tvms_runtime(run, tmp_path):
    write_bundle(tmp_path / "b", ["iou_similarity", "small_encoder"], "cuda", **SMALL)
    done = run(tmp_path / "b" / "run.py", CUDA_VISIBLE_DEVICES="")
    assert (done.returncode, "no GPU" in done.stderr) == (2, True)

    # This driver runs no kernel, so every check that has a result must fail.
    done = run(tmp_path / "b" / "run.py", **idle_driver(tmp_path))
    assert done.returncode == 1, done.stderr
    assert "launch iou_similarity_" in done.stderr
    assert "is wrong in" in done.stdout and "it raised" not in done.stdout
    assert "launch fused_matmul" in done.stderr

    # One that stands in for compute-sanitizer has a finding in the first job.
    tool = tmp_path / "compute-sanitizer"
    tool.write_text('#!/bin/sh\necho "========= Invalid read under $2"\nshift 2\nexec "$@"\n')
    tool.chmod(0o755)
    done = run(tmp_path / "b" / "run.py", PATH=str(tmp_path), **idle_driver(tmp_path))
    assert all(f"Invalid read under {name}" in done.stdout for name in ("memcheck", "racecheck"))


def test_bad_requests_leave_nothing_behind(tmp_path):
    (tmp_path / "broken.npz").write_text("not an archive")
    for names, options, cause in [
        (["cube"], {}, "cannot hold 'cube'"),
        (["cbrt"], {"elements": 1000}, "elements must be a multiple"),
        (["cbrt"], {"cases": tmp_path}, "broken.npz is not a recorded case"),
        (["cbrt"], {"cases": tmp_path / "absent"}, "holds no .npz"),
    ]:
        with pytest.raises(errors.Error, match=cause):
            write_bundle(tmp_path / "b", names, "llvm", **{**SMALL, **options})
    with pytest.raises(errors.InvalidValueError, match="must be a new folder"):
        write_bundle(tmp_path, [], "llvm", **SMALL)
    assert [path.name for path in tmp_path.iterdir()] == ["broken.npz"]


@pytest.mark.full
def test_every_operator(run, tmp_path):
    count = write_bundle(tmp_path / "b", sorted(set(SPECS) - set(COLLECTIVES)), "llvm", **SMALL)
    assert f"{count} of {count} checks passed" in run(tmp_path / "b" / "run.py").stdout
