"""Random damage to saved files that mostly keeps their structure, so that it reaches deep code.

Each kind of file is opened as a tree of dicts and lists, and one `Mutator` changes any tree.
"""

import copy
import io
import json
import math
import struct
import tarfile
import warnings
import zipfile
import zlib
from collections import defaultdict

import onnx
from google.protobuf.message import DecodeError, Message

from tvm_ext.paddle.formats.messages import CLASSES

# Larger files are slow to try, and reach no other code.
MAX_BYTES = 100_000
_EDGES = [
    sign * 2**bits + step for bits in (16, 31, 39, 63) for sign in (1, -1) for step in (-1, 0)
]
_ODD = {
    bool: [False, True],
    int: [*range(-3, 9), 17, 33, 1000, 10**6, *_EDGES],
    float: [0.0, -0.0, -1.0, 0.5, 3.0, 1e-30, 1e9, 1e39, -1e300, math.inf, math.nan],
    str: ["", "\ud800\n", "\0", "x" * 300],
    bytes: [b"", b"\xff\n", b"\0", b"nan", b"1e999"],
}
_ALIEN = [None, [], {}, [[]], 10**30, -1, 0.5, True, "text"]


def damage_bytes(rng, data):
    """Cut `data` short, or overwrite, repeat or drop a few bytes of it, most often near an end."""
    near = rng.randrange(min(len(data), 400) or 1)
    start = rng.choice([rng.randrange(len(data) or 1), near, len(data) - near])
    width = rng.choice([1, 1, 2, 4, 8])
    number = (rng.choice(_ODD[int]) % 256**width).to_bytes(width, "little")
    if rng.random() < 0.1:
        return data[:start]
    piece = rng.choice([number, number, rng.randbytes(width), data[start : start + width] * 2, b""])
    return data[:start] + piece + data[start + width :]


def _places(node, path=()):
    """Each item below `node`: its container, its key, and the role that it plays there."""
    for key in node if isinstance(node, dict) else range(len(node)):
        item = node[key]
        role = path
        if isinstance(node, dict):
            # An attribute's name says more about its value than the keys on the way do.
            role = (str(node.get("N") or node.get("name")), key) if key != "D" else path
        yield node, key, (role, type(item))
        if isinstance(item, dict | list):
            yield from _places(item, role)


class Mutator:
    """Changes files of one kind, borrowing items that play the same role in `samples`."""

    def __init__(self, codec, samples):
        self._open, self._close = codec
        self._seen = defaultdict(list)
        for sample in samples:
            for node, key, role in _places(self._open(sample)):
                self._seen[role].append(node[key])

    def __call__(self, rng, data):
        if rng.random() < 0.9:
            try:
                tree = self._open(data)
                for _ in range(rng.choice([1, 1, 2, 4])):
                    self._change(rng, tree)
                return self._close(tree)
            except _NO_SUCH_FILE:
                pass
        return damage_bytes(rng, data)

    def _change(self, rng, tree):
        places = list(_places(tree))
        numbers = [place for place in places if place[2][1] in (int, float, bool)]
        node, key, role = rng.choice(rng.choice([places, numbers or places]))
        item, luck = node[key], rng.random()
        if luck < 0.03:
            node[key] = copy.deepcopy(rng.choice(_ALIEN))
        elif luck < 0.1:
            del node[key]
        elif luck < 0.2 and isinstance(node, list):
            node.insert(rng.randrange(len(node) + 1), copy.deepcopy(item))
        elif luck < 0.55 and type(item) in _ODD:
            node[key] = rng.choice(_ODD[type(item)])
        elif luck < 0.7 and type(item) is int:
            node[key] += rng.choice([-2, -1, 1, 2])
        else:
            node[key] = copy.deepcopy(rng.choice(self._seen[role] or [item]))


# What a codec raises for bytes that are not of its kind, or for a tree that no file can hold.
_NO_SUCH_FILE = (
    *(ValueError, TypeError, LookupError, AttributeError, OverflowError, RuntimeError, EOFError),
    *(OSError, DecodeError, struct.error, zipfile.BadZipFile, tarfile.TarError, zlib.error),
)


def _tree(value):
    if isinstance(value, Message):
        return {field.name: _tree(item) for field, item in value.ListFields()}
    return (
        value if isinstance(value, bytes | str | int | float) else [_tree(item) for item in value]
    )


def _open_weights(data):
    file, tensors = io.BytesIO(data), []
    while head := file.read(20):
        *versions, length = struct.unpack("<IQII", head)
        tensor = _tree(CLASSES["Tensor"].FromString(file.read(length)))
        file.seek(_weight_bytes(tensor), io.SEEK_CUR)
        tensors.append({"versions": versions, "tensor": tensor})
    return tensors


def _weight_bytes(tensor):
    """The size of the elements, or as much of it as is worth writing."""
    width = {0: 1, 2: 4, 3: 8, 4: 2, 5: 4, 6: 8, 21: 1}.get(tensor.get("dtype"), 2)
    return min(max(math.prod(tensor.get("shape", ())) * width, 0), MAX_BYTES)


def _close_weights(tensors):
    chunks = []
    for item in tensors:
        description = CLASSES["Tensor"](**item["tensor"]).SerializeToString()
        first, levels, second = item["versions"]
        chunks.append(struct.pack("<IQ", first, levels))
        chunks += [struct.pack("<3Q", 16, 0, 1)] * min(levels, 20)
        chunks += [struct.pack("<II", second, len(description)), description]
        chunks.append(b"\2" * _weight_bytes(item["tensor"]))
    return b"".join(chunks)


def _open_archive(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        members = {name: archive.read(name) for name in archive.namelist()}
    return {name: _codec_of(name)[0](contents) for name, contents in members.items()}


def _close_archive(trees):
    return zipped({name: _codec_of(name)[1](tree) for name, tree in trees.items()})


def _codec_of(member):
    codecs = {"json": JSON, "pdiparams": PDIPARAMS, "onnx": ONNX, "pt2": ARCHIVE}
    return codecs.get(member.rpartition(".")[2], (bytes, bytes))


def _open_tar(data):
    with tarfile.open(fileobj=io.BytesIO(data)) as tar:
        return [
            {
                "name": x.name,
                "type": x.type,
                "link": x.linkname,
                "size": x.size,
                "data": tar.extractfile(x).read() if x.isfile() else b"",
            }
            for x in tar
        ]


def tarred(members):
    """A size need not be that of the data."""
    blocks = []
    for member in members:
        info = tarfile.TarInfo(member["name"])
        info.type, info.linkname, info.size = member["type"], member["link"], member["size"]
        blocks += [
            info.tobuf(tarfile.GNU_FORMAT),
            member["data"],
            bytes(-len(member["data"]) % 512),
        ]
    return b"".join([*blocks, bytes(1024)])


def _open_zip(data):
    with zipfile.ZipFile(io.BytesIO(data)) as archive:
        return [
            {
                "name": x.filename,
                "method": x.compress_type,
                "mode": x.external_attr >> 16,
                "data": archive.read(x),
            }
            for x in archive.infolist()
        ]


def _close_zip(members):
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive, warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Duplicate name")
        for member in members:
            info = zipfile.ZipInfo(member["name"])
            info.compress_type, info.external_attr = member["method"], member["mode"] << 16
            archive.writestr(info, member["data"])
    return file.getvalue()


def zipped(members):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        for name, contents in members.items():
            archive.writestr(zipfile.ZipInfo(name), contents)
    return file.getvalue()


# How to open each kind of file as a tree, and how to write it again with right lengths and sums.
JSON = json.loads, lambda tree: json.dumps(tree).encode()
PDMODEL = (
    lambda data: _tree(CLASSES["Program"].FromString(data)),
    lambda tree: CLASSES["Program"](**tree).SerializeToString(),
)
ONNX = (
    lambda data: _tree(onnx.ModelProto.FromString(data)),
    lambda tree: onnx.ModelProto(**tree).SerializeToString(),
)
PDIPARAMS = _open_weights, _close_weights
ARCHIVE = _open_archive, _close_archive
TAR = _open_tar, tarred
ZIP = _open_zip, _close_zip
