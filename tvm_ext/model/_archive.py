"""The file of a saved model: a ZIP archive, uncompressed. Every later release must read it.

Format 1 has these members:

- `tvm_ext.json`: `format`, the number 1; `shapes`, each input's extents with -1 for a dynamic one;
  and `code`, what the machine code needs of a machine, or null if there is no code.
- The source, which a front end writes and reads. For Paddle it is `inference.json` and
  `inference.pdiparams`: the program and its weights, in Paddle's formats.
- `model.so` and `model.bin`: the machine code, and the weights as it wants them. Only the tvm_ext
  that wrote them runs them, so they are free to change.
"""

import json
import os
import struct
import zipfile
import zlib
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .._files import Contents, blame, check_not_impostor, release, set_aside
from ..errors import Error, InvalidValueError, MissingFileError, UnsupportedError
from ..pipeline import weight_block
from ._source import Source, SourceReader

FORMAT = 1
_MANIFEST = "tvm_ext.json"
_MAX_MANIFEST_BYTES = 256 * 2**20
_LIBRARY, _CONSTANTS = "model.so", "model.bin"
_CHUNK_BYTES = 2**20
# What zipfile raises for a damaged archive.
_DAMAGE = (zipfile.BadZipFile, EOFError, RuntimeError, ValueError, struct.error, zlib.error)


class Code(NamedTuple):
    needs: Mapping[str, Any]
    library: Contents
    constants: np.ndarray | None


def write_archive(file: BinaryIO, source: Source, code: Code | None) -> None:
    manifest = {"format": FORMAT, "shapes": source.signature.shapes, "code": code and code.needs}
    members: dict[str, Any] = {
        _MANIFEST: json.dumps(manifest, indent=1).encode(),
        **source.members(),
        **({_LIBRARY: code.library} if code else {}),
        **({_CONSTANTS: code.constants.data} if code and code.constants is not None else {}),
    }
    with zipfile.ZipFile(file, "w") as archive:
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


def read_archive(path: Path, read_source: SourceReader) -> tuple[Source, Code | None]:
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
        with path.open("rb") as file:
            return unpack_archive(file, path.stat().st_size, read_source)


def unpack_archive(
    file: BinaryIO, size: int, read_source: SourceReader
) -> tuple[Source, Code | None]:
    try:
        with zipfile.ZipFile(file) as archive:
            return _read_members(archive, size, read_source)
    except Error:
        raise
    except _DAMAGE as error:
        raise InvalidValueError(f"is truncated or damaged: {error}") from None


def _read_members(
    archive: zipfile.ZipFile, size: int, read_source: SourceReader
) -> tuple[Source, Code | None]:
    def member(name: str, limit: int = size) -> zipfile.ZipInfo:
        if name not in archive.namelist():
            raise InvalidValueError(f"is damaged: it has no {name}")
        info = archive.getinfo(name)
        if info.compress_type != zipfile.ZIP_STORED or info.file_size > limit:
            raise InvalidValueError(f"is damaged: {name} is compressed, or is too large")
        return info

    def pieces(name: str, limit: int | None = None) -> Iterator[bytes]:
        with archive.open(member(name, limit or size)) as file:
            yield from iter(lambda: file.read(_CHUNK_BYTES), b"")

    manifest = json.loads(b"".join(pieces(_MANIFEST, _MAX_MANIFEST_BYTES)))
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
    # Reading the two forms of the weights is most of a load, and needs no interpreter lock.
    with ThreadPoolExecutor(1) as pool:
        source = pool.submit(read_source, pieces, shapes)
        code, constants = None, None
        if needs is not None:
            if _CONSTANTS in archive.namelist():
                constants = weight_block(pieces(_CONSTANTS), member(_CONSTANTS).file_size)
            code = Code(needs, set_aside(lambda: pieces(_LIBRARY)), constants)
        return source.result(), code
