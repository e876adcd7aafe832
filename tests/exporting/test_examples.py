"""The programs of docs/deploying.md."""

import io
import subprocess
import sysconfig
import zipfile

import numpy as np
from PIL import Image

from tests.exporting.running import STRICT, files_of, link
from tests.frontends.graphs import normal, parse
from tests.helpers import ROOT
from tvm_ext import compile_model, export

EXAMPLES = ROOT / "examples" / "deploy"
CLASSIFIER = parse(
    """(float[n, 3, 224, 224] x) => (float[n, 1000] y) {
    patches = Conv <strides = [16, 16]> (x, filters)  active = Relu(patches)
    pooled = GlobalAveragePool(active)  flat = Flatten(pooled)  y = MatMul(flat, head) }""",
    filters=normal(8, 3, 16, 16),
    head=normal(8, 1000),
)


def test_a_c_program_classifies_an_image(tmp_path):
    model = compile_model(CLASSIFIER, {"x": (1, 3, 224, 224)})
    export(model, net := tmp_path / "net")
    sources = EXAMPLES / "classify.c", *files_of(net)
    program = link(tmp_path / "classify", "-O2", *STRICT, f"-I{net}", *sources)
    pixels = np.random.default_rng(0).integers(256, size=(224, 224, 3), dtype="uint8")
    Image.fromarray(pixels).save(file := io.BytesIO(), "ppm")
    lines = subprocess.check_output([program], input=file.getvalue()).decode().splitlines()
    x = (pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]
    [scores] = model(x.transpose(2, 0, 1)[None].astype("float32"))
    assert [line.split(":")[0] for line in lines] == [f"class {n}" for n in np.argsort(-scores)[:5]]


def test_a_cpp_program_runs_a_model_of_any_batch_through_tvms_runtime(tmp_path):
    (model := compile_model(CLASSIFIER)).save(tmp_path / "model.tvm")
    with zipfile.ZipFile(tmp_path / "model.tvm") as archive:
        archive.extractall(tmp_path, ["model.so", "model.bin"])
    wheels = sysconfig.get_path("platlib")
    options = ["-std=c++17", EXAMPLES / "with_runtime.cc", f"-I{wheels}/tvm_ffi/include"]
    for libraries in (f"{wheels}/tvm/lib", f"{wheels}/tvm_ffi/lib"):
        options += [f"-L{libraries}", f"-Wl,-rpath,{libraries}"]
    program = link(
        tmp_path / "run",
        *options,
        "-Wl,--no-as-needed",
        "-ltvm_runtime",
        "-ltvm_ffi",
        compiler="g++",
    )
    x = normal(2, 3, 224, 224)
    printed = subprocess.check_output([program, tmp_path, *map(str, x.shape)], input=x.tobytes())
    np.testing.assert_array_equal(np.frombuffer(printed, "float32").reshape(2, -1), model(x))
