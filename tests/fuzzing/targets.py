"""The readers, each with valid files to start from, for `fuzz.py` and the tests."""

import functools
import io
import math
import random
import warnings
import zipfile
from unittest import mock

import numpy as np

import tvm_ext
from tests.frontends.graphs import parse
from tests.frontends.onnx import drawing, draws_of_layers, draws_of_tensors  # noqa: F401
from tests.paddle import writers
from tvm_ext import compile_model, load_model
from tvm_ext._files import blame
from tvm_ext.errors import SetupError
from tvm_ext.frontends import open_source
from tvm_ext.model import _archive, _model
from tvm_ext.paddle import Program, TensorType, from_paddle, load
from tvm_ext.paddle.formats import pdiparams, pir
from tvm_ext.paddle.formats.loader import weight_types
from tvm_ext.paddle.summary import summarize

from . import mutations


def _ancestors(operations, last, reads, writes):
    """`last` and the operations that it depends on, in order."""
    needed, kept = set(reads(last)), [last]
    for operation in reversed(operations):
        if needed & set(writes(operation)):
            needed.update(reads(operation))
            kept.insert(0, operation)
    return kept


def _json_slices(tree):
    def numbers(values):
        return [value["%"] for value in ([values] if isinstance(values, dict) else values)]

    block = tree["program"]["regions"][0]["blocks"][0]
    ops = block["ops"]
    for op in ops if not any("regions" in op for op in ops) else ():
        if op["#"] == "1.fetch":
            block["ops"] = _ancestors(
                ops, op, lambda op: numbers(op.get("I", ())), lambda op: numbers(op["O"])
            )
            yield tree


def _pdmodel_slices(tree):
    def names(*sides):
        return lambda op: [
            name
            for side in sides
            for slot in op.get(side, ())
            for name in slot.get("variables", ())
        ]

    block = tree["blocks"][0]
    ops, variables = block["operators"], block["variables"]
    for op in ops if len(tree["blocks"]) == 1 else ():
        if op["type"] == b"fetch":
            block["operators"] = _ancestors(ops, op, names("inputs"), names("outputs"))
            used = {name for op in block["operators"] for name in names("inputs", "outputs")(op)}
            block["variables"] = [variable for variable in variables if variable["name"] in used]
            yield tree


_FORMATS = {
    ".json": (mutations.JSON, _json_slices),
    ".pdmodel": (mutations.PDMODEL, _pdmodel_slices),
}


class Target:
    """A reader. `samples` are valid files, and `read` takes the one at `path` as far as it goes."""

    def __init__(self, codec, path, samples, read):
        self.samples, self.mutate = samples, mutations.Mutator(codec, samples)
        self._path, self._read = path, read

    def accepts(self, data):
        """Whether `data` gives a result, and not a refusal. Anything else is raised."""
        self._path.write_bytes(data)
        try:
            self._read(self._path)
        except tvm_ext.Error as error:
            cause = error
            while cause := cause.__cause__ or cause.__context__:
                assert not isinstance(cause, MemoryError), "refused only after trying to allocate"
            assert str(error).isprintable(), "the refusal is not one printable line"
            return False
        return True

    def try_a_sample(self, trials):
        """Some of the damaged files must be accepted, and some refused."""
        rng = random.Random(0)
        damaged = (self.mutate(rng, rng.choice(self.samples)) for _ in range(trials))
        assert 0.05 < sum(map(self.accepts, damaged)) / trials < 0.95


def _made_up_weights(program):
    """Ones, for those weights that are small."""
    return {
        name: np.ones([abs(n) for n in declared.shape], declared.dtype)
        for name, declared in weight_types(program).items()
        if isinstance(declared, TensorType) and math.prod(abs(n) or 1 for n in declared.shape) < 1e6
    }


def _convert(path):
    program = load(path, weights=False)
    (str(program) + summarize(program)).encode()
    from_paddle(Program(program.block, _made_up_weights(program)))


def _without_call_stacks(data):
    """They are most of a file, and no reader looks at them."""
    opened, closed = mutations.PDMODEL
    tree = opened(data)
    for op in (op for block in tree["blocks"] for op in block.get("operators", ())):
        op["attributes"] = [x for x in op.get("attributes", ()) if x["name"] != b"op_callstack"]
    return closed(tree)


def _programs(exported, suffix):
    """A program for each output of those that Paddle exported: a small one is quicker to try."""
    (opened, closed), slices = _FORMATS[suffix]
    for file in sorted(file for case in exported for file in case.glob(f"*{suffix}")):
        data = file.read_bytes()
        data = _without_call_stacks(data) if suffix == ".pdmodel" else data
        if len(data) < mutations.MAX_BYTES:
            yield from [closed(tree) for tree in slices(opened(data))] or [data]


def _program_target(suffix, folder, exported):
    path = writers.save_linear(folder, suffix)
    samples = [path.read_bytes(), *_programs(exported, suffix)]
    return Target(_FORMATS[suffix][0], path, samples, _convert)


def _pdiparams_target(folder, _):
    # Dynamic dimensions let weights of other sizes through.
    model, weights = writers.Legacy(), {}
    for dtype, shape in zip(writers.DTYPE_CODES, [(), (-1, 2), (-1, -1, -1)], strict=True):
        model.variable(dtype, shape, dtype, persistable=True)
        weights[dtype] = np.ones([abs(n) for n in shape], dtype)
    model.fetch("float64")
    path = model.save(folder).with_suffix(".pdiparams")
    return Target(mutations.PDIPARAMS, path, [writers.pdiparams(weights)], from_paddle)


def _without_code(program):
    """A saved model that `load_model` must compile."""
    weights = pdiparams.write(_made_up_weights(Program(pir.read(program))))
    manifest = b'{"format": 1, "shapes": {}, "code": null}'
    members = {"tvm_ext.json": manifest, "inference.json": program}
    return mutations.zipped(members | {"inference.pdiparams": b"".join(weights)})


def _saved_from_onnx(path):
    """One with a recipe, and with no code."""
    text = "(float[n, 16] x) => (float[n, 8] y) { y = MatMul(x, w) }"
    compile_model(parse(text, w=np.ones((16, 8), "float32")), precision="bfloat16").save(path)
    opened, closed = mutations.ARCHIVE
    members = opened(path.read_bytes())
    del members["model.so"], members["model.bin"]
    members["tvm_ext.json"]["code"] = None
    return closed(members)


def _saved_target(folder, exported):
    """The models are loaded and never called."""
    path = folder / "model.tvm"
    compile_model(writers.save_linear(folder, ".json"), {"x": (2, 3)}).save(path)
    sample, load_library = path.read_bytes(), _model.load_library
    code = mutations.ARCHIVE[0](sample)["model.so"]

    def load_intact(library):
        if library[:] != code:  # loading it would run it
            raise SetupError("the fuzzer has changed it")
        return load_library(library)

    def read(path):
        with mock.patch.object(_model, "load_library", load_intact), warnings.catch_warnings():
            warnings.filterwarnings("ignore", ".*recompiling")
            repr(load_model(path))

    others = [_saved_from_onnx(path), *map(_without_code, _programs(exported, ".json"))]
    samples = [sample, *(other for other in others if len(other) < mutations.MAX_BYTES)]
    return Target(mutations.ARCHIVE, path, samples, read)


def _quantized_target(folder, _):
    """Weights that are stored as int8, and scales with an axis more than is declared."""
    model = writers.Legacy()
    weights = {"scale": np.ones((1, 2), "f"), "w": np.ones((3, 2), "int8"), "zero": np.ones(2, "f")}
    for name, shape in {"scale": [2], "w": [3, 2], "zero": [2]}.items():
        model.variable(name, shape, persistable=True)
    model.variable("y", [3, 2])
    model.op(
        "dequantize_linear",
        {"X": "w", "Scale": "scale", "ZeroPoint": "zero"},
        {"Y": "y"},
        quant_axis=1,
    )
    model.fetch("y")
    path = model.save(folder).with_suffix(".pdiparams")
    return Target(mutations.PDIPARAMS, path, [b"".join(pdiparams.write(weights))], from_paddle)


def _reading_inside(outside):
    def read(path):
        try:
            load(path)
        finally:
            assert not outside.exists()

    return read


def _tar_target(folder, _):
    """Beside a good archive stand those that try to leave their folder."""
    writers.save_linear(folder, ".json")
    plain, outside = {"type": b"0", "link": "", "size": 0, "data": b""}, folder / "outside"
    files = [(f"model/{x.name}", x.read_bytes()) for x in sorted(folder.glob("inference.*"))]
    good = [plain | {"name": name, "size": len(data), "data": data} for name, data in files]
    link = plain | {"name": "link", "type": b"2", "link": str(folder)}
    extras = [[], [link, plain | {"name": "link/outside"}], [plain | {"name": str(outside)}]]
    extras += [[plain | {"name": "../" * 20 + str(outside)}]]
    samples = [mutations.tarred(good + extra) for extra in extras]
    return Target(mutations.TAR, folder / "model.tar", samples, _reading_inside(outside))


def _zip_target(folder, _):
    writers.save_linear(folder, ".json")
    outside, plain = folder / "outside", {"method": zipfile.ZIP_DEFLATED, "mode": 0o100644}
    files = sorted(folder.glob("inference.*"))
    good = [plain | {"name": f"model/{x.name}", "data": x.read_bytes()} for x in files]
    link = {"name": "link", "method": zipfile.ZIP_STORED, "mode": 0o120777, "data": bytes(folder)}
    extras = [[], [link, good[0] | {"name": "link/outside"}], [good[0] | {"name": str(outside)}]]
    extras += [[good[0] | {"name": "..\\" * 20 + str(outside)}]]
    samples = [mutations.ZIP[1](good + extra) for extra in extras]
    return Target(mutations.ZIP, folder / "model.zip", samples, _reading_inside(outside))


def _cache_target(folder, _):
    """An entry is read, and its code never loaded."""
    code = _archive.Code({"instructions": ["avx2"]}, b"code", np.ones(64, "uint8"), {"dense": 3})
    _archive.write_entry(file := io.BytesIO(), code, None, "key")

    def read(path):
        with blame(path), path.open("rb") as entry:
            _archive.read_entry(entry, path.stat().st_size, "key")

    return Target(mutations.ARCHIVE, folder / "entry", [file.getvalue()], read)


def _import(path):
    source = open_source(path)
    source.summary().encode()
    source.to_relax()


def _onnx_target(folder, _):
    """Each operator, with all that is optional."""
    models = (drawing.model_of(name, drawing.case_of(name, 1))[0] for name in drawing.DRAWS)
    samples = [model.SerializeToString() for model in models]
    samples = [sample for sample in samples if len(sample) < mutations.MAX_BYTES]
    return Target(mutations.ONNX, folder / "model.onnx", samples, _import)


def _pt2_target(folder, _):
    from tests.frontends.pytorch.programs import saved_programs  # which imports PyTorch

    return Target(mutations.ARCHIVE, folder / "model.pt2", saved_programs(), _import)


# Each takes a folder to work in, and the folders of the cases that Paddle exported.
TARGETS = {
    "json": functools.partial(_program_target, ".json"),
    "pdmodel": functools.partial(_program_target, ".pdmodel"),
    "pdiparams": _pdiparams_target,
    "saved": _saved_target,
    "quantized": _quantized_target,
    "tar": _tar_target,
    "zip": _zip_target,
    "cache": _cache_target,
    "onnx": _onnx_target,
    "pt2": _pt2_target,
}
