"""The file of a saved model: a ZIP archive, uncompressed. Every later release must read it.

Format 1 has these members:

- `tvm_ext.json`: `format`, the number 1; `shapes`, each input's extents with -1 for an open one;
  and `code`, what the machine code needs of a machine, or null if there is no code.
- `inference.json` and `inference.pdiparams`: the program and its weights, in Paddle's formats.
- `model.so` and `model.bin`: the machine code, and the weights as it wants them. Only the tvm_ext
  that wrote them runs them, so they are free to change.
"""

import io
import json
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ...errors import Error, InvalidValueError, MissingFileError, UnsupportedError
from ...runtime._constants import block_of
from ...runtime._contents import Contents, release, set_aside
from ...runtime._saved_files import replacing
from ..formats import pdiparams, pir, pir_writer
from ..formats.files import blame, check_not_impostor
from ..formats.loader import MAX_PROGRAM_BYTES, weight_types
from ..ir import Program

FORMAT = 1
_MANIFEST, _PROGRAM, _WEIGHTS = "tvm_ext.json", "inference.json", "inference.pdiparams"
_LIBRARY, _CONSTANTS = "model.so", "model.bin"
_CHUNK_BYTES = 2**20
# What zipfile raises for a damaged archive.
_DAMAGE = (zipfile.BadZipFile, EOFError, RuntimeError, ValueError, struct.error, zlib.error)


class Code(NamedTuple):
    needs: Mapping[str, Any]
    library: Contents
    constants: np.ndarray | None


class Source(NamedTuple):
    """All that it takes to compile a model. `program` is without its `weights`."""

    program: Program
    weights: Contents
    shapes: Mapping[str, Any]

    @classmethod
    def of(cls, program: Program, shapes: Mapping[str, Any]) -> "Source":
        used = {name: program.weights[name] for name in weight_types(program)}
        return cls(Program(program.block), set_aside(lambda: pdiparams.write(used)), shapes)

    def whole_program(self) -> Program:
        file = io.BytesIO(self.weights)
        weights = pdiparams.read(file, len(self.weights), weight_types(self.program))
        return Program(self.program.block, weights)


def write(path: Path, source: Source, code: Code | None) -> None:
    manifest = {"format": FORMAT, "shapes": source.shapes, "code": code and code.needs}
    members: dict[str, Any] = {
        _MANIFEST: json.dumps(manifest, indent=1).encode(),
        _PROGRAM: pir_writer.write(source.program.block),
        _WEIGHTS: source.weights,
        **({_LIBRARY: code.library} if code else {}),
        **({_CONSTANTS: code.constants.data} if code and code.constants is not None else {}),
    }
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, contents in members.items():
            archive.writestr(zipfile.ZipInfo(name), contents)
            release(contents)


def is_saved_model(path: Path) -> bool:
    """Whether `path` starts as a saved model does. It may still be damaged."""
    if not os.path.isfile(path):
        return False
    with blame(path), path.open("rb") as file:
        head = file.read(64)
    if head.startswith(b"PK") and _MANIFEST.encode() in head:
        return True
    try:  # an archiver may have put the members in another order
        with zipfile.ZipFile(path) as archive:
            return _MANIFEST in archive.namelist()
    except (OSError, *_DAMAGE):
        return False


def read(path: Path) -> tuple[Source, Code | None]:
    """The contents of the file, each checked against its checksum."""
    with blame(path):
        if not path.exists():
            raise MissingFileError("no such file")
        if not is_saved_model(path):
            if path.is_file():
                with path.open("rb") as file:
                    check_not_impostor(file.read(32))
            raise InvalidValueError(
                "is not a file that model.save wrote; give a Paddle model to compile_model"
            )
        try:
            with zipfile.ZipFile(path) as archive:
                return _read_members(archive, path.stat().st_size)
        except Error:
            raise
        except _DAMAGE as error:
            raise InvalidValueError(f"is truncated or damaged: {error}") from None


def _read_members(archive: zipfile.ZipFile, size: int) -> tuple[Source, Code | None]:
    def member(name: str, limit: int = size) -> zipfile.ZipInfo:
        if name not in archive.namelist():
            raise InvalidValueError(f"is damaged: it has no {name}")
        info = archive.getinfo(name)
        if info.compress_type != zipfile.ZIP_STORED or info.file_size > limit:
            raise InvalidValueError(f"is damaged: {name} is compressed, or is too large")
        return info

    def pieces(name: str, limit: int = size) -> Iterator[bytes]:
        with archive.open(member(name, limit)) as file:
            yield from iter(lambda: file.read(_CHUNK_BYTES), b"")

    manifest = json.loads(b"".join(pieces(_MANIFEST, MAX_PROGRAM_BYTES)))
    version = manifest.get("format") if isinstance(manifest, dict) else None
    if type(version) is not int or version < 1:
        raise InvalidValueError(f"is damaged: {_MANIFEST} gives no format version")
    if version > FORMAT:
        raise UnsupportedError(
            f"has format version {version}, and this tvm_ext reads up to {FORMAT}; upgrade it"
        )
    shapes, needs = manifest.get("shapes"), manifest.get("code")
    if not isinstance(shapes, dict) or not isinstance(needs, dict | None):
        raise InvalidValueError(f"is damaged: {_MANIFEST} is malformed")
    program = Program(pir.read(b"".join(pieces(_PROGRAM, MAX_PROGRAM_BYTES))))
    # Copying and checking these two is most of a load, and needs no interpreter lock.
    with ThreadPoolExecutor(1) as pool:
        weights = pool.submit(set_aside, lambda: pieces(_WEIGHTS))
        code, constants = None, None
        if needs is not None:
            if _CONSTANTS in archive.namelist():
                constants = block_of(pieces(_CONSTANTS), member(_CONSTANTS).file_size)
            code = Code(needs, set_aside(lambda: pieces(_LIBRARY)), constants)
        return Source(program, weights.result(), shapes), code
