"""Writes small models in both saved formats, for the tests that run without Paddle."""

import json
import struct

import numpy as np

from tvm_ext.paddle.formats.messages import CLASSES

WEIGHTS = {
    "w": np.arange(6, dtype="float32").reshape(3, 2),
    "b": np.array([-20, 0.5], "float32"),
}
DTYPE_CODES = {"int64": 3, "float32": 5, "float64": 6}


def linear_answer(x):
    return np.maximum(x @ WEIGHTS["w"] + WEIGHTS["b"], 0)


def pdiparams(weights, lod=()):
    chunks = []
    for _, array in sorted(weights.items()):
        tensor = CLASSES["Tensor"](dtype=DTYPE_CODES[array.dtype.name], shape=array.shape)
        description = tensor.SerializeToString()
        chunks.append(struct.pack("<IQ", 0, len(lod)))
        chunks += [struct.pack(f"<Q{len(level)}Q", 8 * len(level), *level) for level in lod]
        chunks += [struct.pack("<II", 0, len(description)), description, array.tobytes()]
    return b"".join(chunks)


def pir_attribute(value):
    if isinstance(value, dict):
        return value
    if isinstance(value, list):
        return {"#": "0.a_array", "D": [pir_attribute(item) for item in value]}
    return {
        "#": "0.a_" + {bool: "bool", int: "i64", float: "f32", str: "str"}[type(value)],
        "D": value,
    }


def pir_value(number, shape):
    return {"%": number, "TT": {"#": "0.t_dtensor", "D": [{"#": "0.t_f32"}, shape, "NCHW", [], 0]}}


def pir_op(operator, operands, results, **attributes):
    """`results` maps value numbers to shapes."""
    return {
        "#": operator,
        "A": [{"N": key, "AT": pir_attribute(value)} for key, value in attributes.items()],
        "I": [{"%": number} for number in operands],
        "O": [pir_value(*result) for result in results.items()],
    }


def pir_regions(ops):
    return [{"#": "region", "blocks": [{"#": "block", "args": [], "ops": ops}]}]


def pir_text(ops, version=4):
    header = {"magic": "pir", "trainable": True, "version": version}
    return json.dumps({"base_code": header, "program": {"regions": pir_regions(ops)}})


def pir_linear():
    """The operations of relu(x @ w + b)."""
    return [
        {"#": "p", "A": [0, 1, 1, "w"], "O": pir_value(1, [3, 2])},
        {"#": "p", "A": [0, 1, 1, "b"], "O": pir_value(2, [2])},
        pir_op("1.data", [], {3: [-1, 3]}, name="x"),
        pir_op("1.matmul", [3, 1], {4: [-1, 2]}, transpose_x=False, transpose_y=False),
        pir_op("1.add", [4, 2], {5: [-1, 2]}),
        pir_op("1.relu", [5], {6: [-1, 2]}),
        pir_op("1.fetch", [6], {7: [-1, 2]}, name="y", col=0),
    ]


class Legacy:
    """A .pdmodel under construction."""

    def __init__(self):
        self.message = CLASSES["Program"]()
        self.block = self.message.blocks.add()
        self.block.variables.add(name=b"feed", persistable=True).type.kind = 9
        self.block.variables.add(name=b"fetch", persistable=True).type.kind = 10

    def variable(self, name, shape, dtype="float32", lod_level=0, persistable=False):
        declared = self.block.variables.add(name=name.encode(), persistable=persistable).type
        declared.kind, declared.dense.lod_level = 7, lod_level
        declared.dense.tensor.dtype = DTYPE_CODES[dtype]
        declared.dense.tensor.shape.extend(shape)

    def op(self, kind, inputs, outputs, **attributes):
        operator = self.block.operators.add(type=kind.encode())
        for slots, names in ((operator.inputs, inputs), (operator.outputs, outputs)):
            for slot, name in sorted(names.items()):
                slots.add(name=slot.encode(), variables=[name.encode()])
        fields = {int: (0, "int"), float: (1, "float"), bytes: (2, "string"), list: (3, "ints")}
        for name, value in attributes.items():
            code, field = (fields | {bool: (6, "bool")})[type(value)]
            operator.attributes.add(name=name.encode(), kind=code, **{field: value})
        return operator

    def feed(self, name, shape, col=0, **declaration):
        self.variable(name, shape, **declaration)
        self.op("feed", {"X": "feed"}, {"Out": name}, col=col)

    def fetch(self, name, col=0):
        self.op("fetch", {"X": name}, {"Out": "fetch"}, col=col)

    def save(self, folder):
        path = folder / "inference.pdmodel"
        path.write_bytes(self.message.SerializeToString())
        return path


def legacy_linear(**relu_attributes):
    """relu(x @ w + b), written three times to the one variable y."""
    model = Legacy()
    model.feed("x", [-1, 3])
    model.variable("y", [-1, 2])
    for name, array in WEIGHTS.items():
        model.variable(name, array.shape, persistable=True)
    model.op("matmul_v2", {"X": "x", "Y": "w"}, {"Out": "y"}, trans_x=False, trans_y=False)
    model.op("elementwise_add", {"X": "y", "Y": "b"}, {"Out": "y"}, axis=1, use_mkldnn=True)
    model.op("relu", {"X": "y"}, {"Out": "y"}, **relu_attributes)
    model.fetch("y")
    return model


def save_pir(folder, ops, **header):
    path = folder / "inference.json"
    path.write_text(pir_text(ops, **header))
    return path


def save_linear(folder, suffix):
    """Save the linear model with its weights, and give its program's path."""
    (folder / "inference.pdiparams").write_bytes(pdiparams(WEIGHTS))
    return save_pir(folder, pir_linear()) if suffix == ".json" else legacy_linear().save(folder)
