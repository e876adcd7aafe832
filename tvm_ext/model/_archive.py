"""The file of a saved model: a ZIP archive, uncompressed. Every later release must read it.

We write format 2, which has these members:

- `tvm_ext.json`: `format`; `shapes`, each input's extents with -1 for a dynamic one; `code`, what
  the machine code needs of a machine, or null if there is no code; `source`, the source's `kind`
  and what its front end says of it; and `recipe`, with the fields of `Recipe`. A CUDA model also
  has `target`, "cuda". Files of earlier releases have no `recipe`, or no `precision` in it.
- The source, which a front end writes and reads.
- `model.so` and `model.bin`: the machine code, and the weights as it wants them. Only the tvm_ext
  that wrote them runs them, so they are free to change, as is the manifest's `kernels`.

Format 1 has no `source` in its manifest, and always holds a Paddle program.

An entry of the cache is such an archive with no source, and its `key` in the manifest.
"""

import contextlib
import json
import os
import zipfile
from collections.abc import Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

import numpy as np

from .._files import ZIP_DAMAGE, Contents, blame, check_not_impostor, release, set_aside
from ..errors import Error, InvalidValueError, MissingFileError, UnsupportedError
from ..pipeline import FLOAT32, PRECISIONS, weight_block
from ._recipe import Recipe
from ._source import Source, SourceReader

FORMAT = 2
_MANIFEST = "tvm_ext.json"
_MAX_MANIFEST_BYTES = 256 * 2**20
_LIBRARY, _CONSTANTS = "model.so", "model.bin"
_CHUNK_BYTES = 2**20


class Code(NamedTuple):
    needs: Mapping[str, Any]
    library: Contents
    constants: np.ndarray | None
    kernels: Mapping[str, int]  # as `Built` has them


class Saved(NamedTuple):
    source: Source
    code: Code | None
    is_for_gpu: bool
    recipe: Recipe | None  # None if the file does not say


def write_archive(file: BinaryIO, saved: Saved) -> None:
    source, code, is_for_gpu, recipe = saved
    manifest: dict[str, Any] = {"shapes": source.signature.shapes, "source": source.description()}
    manifest |= {"target": "cuda"} if is_for_gpu else {}
    _write(file, manifest, source.members(), code, recipe)


def write_entry(file: BinaryIO, code: Code, recipe: Recipe | None, key: str) -> None:
    _write(file, {"shapes": {}, "key": key}, {}, code, recipe)


def _write(
    file: BinaryIO,
    manifest: dict[str, Any],
    source: Mapping[str, Contents],
    code: Code | None,
    recipe: Recipe | None,
) -> None:
    manifest = {
        "format": FORMAT,
        **manifest,
        "code": code and code.needs,
        "kernels": code and code.kernels,
        "recipe": recipe and recipe._asdict(),
    }
    members: dict[str, Any] = {
        _MANIFEST: json.dumps(manifest, indent=1).encode(),
        **source,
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
    except (OSError, *ZIP_DAMAGE):
        return False


def read_archive(path: Path, read_source: SourceReader) -> Saved:
    """The contents of the file, each checked against its checksum."""
    with blame(path):
        if not path.exists():
            raise MissingFileError("no such file")
        if not is_saved_model(path):
            if path.is_file():
                with path.open("rb") as file:
                    check_not_impostor(file.read(32))
            raise InvalidValueError(
                "is not a file that model.save wrote; give any other model to compile_model"
            )
        with path.open("rb") as file:
            return unpack_archive(file, path.stat().st_size, read_source)


def unpack_archive(file: BinaryIO, size: int, read_source: SourceReader) -> Saved:
    # Reading the two forms of the weights is most of a load, and needs no interpreter lock.
    with _opened(file, size) as archive, ThreadPoolExecutor(1) as pool:
        source = pool.submit(read_source, archive.pieces, archive.manifest)
        code = archive.code()
        is_for_gpu = archive.manifest.get("target") == "cuda" or bool(code and "gpu" in code.needs)
        return Saved(source.result(), code, is_for_gpu, archive.recipe())


def read_entry(file: BinaryIO, size: int, key: str) -> tuple[Code, Recipe | None]:
    with _opened(file, size) as archive:
        if archive.manifest.get("key") != key or (code := archive.code()) is None:
            raise InvalidValueError("it is another model's")
        return code, archive.recipe()


@contextlib.contextmanager
def _opened(file: BinaryIO, size: int) -> Iterator["_Reader"]:
    try:
        with zipfile.ZipFile(file) as archive:
            yield _Reader(archive, size)
    except Error:
        raise
    except ZIP_DAMAGE as error:
        raise InvalidValueError(f"is truncated or damaged: {error}") from None


class _Reader:
    def __init__(self, archive: zipfile.ZipFile, size: int) -> None:
        self._archive, self._size = archive, size
        self.manifest = manifest = json.loads(b"".join(self.pieces(_MANIFEST, _MAX_MANIFEST_BYTES)))
        version = manifest.get("format") if isinstance(manifest, dict) else None
        if type(version) is not int or version < 1:
            raise InvalidValueError(f"is damaged: {_MANIFEST} gives no format version")
        if version > FORMAT:
            raise UnsupportedError(
                f"has format version {version}, and this tvm_ext reads up to {FORMAT}; upgrade it"
            )
        optional = (manifest.get(name) for name in ("code", "kernels", "source", "recipe"))
        if not isinstance(manifest.get("shapes"), dict) or not all(
            isinstance(value, dict | None) for value in optional
        ):
            raise InvalidValueError(f"is damaged: {_MANIFEST} is malformed")

    def _member(self, name: str, limit: int | None = None) -> zipfile.ZipInfo:
        if name not in self._archive.namelist():
            raise InvalidValueError(f"is damaged: it has no {name}")
        info = self._archive.getinfo(name)
        if info.compress_type != zipfile.ZIP_STORED or info.file_size > (limit or self._size):
            raise InvalidValueError(f"is damaged: {name} is compressed, or is too large")
        return info

    def pieces(self, name: str, limit: int | None = None) -> Iterator[bytes]:
        with self._archive.open(self._member(name, limit)) as file:
            yield from iter(lambda: file.read(_CHUNK_BYTES), b"")

    def recipe(self) -> Recipe | None:
        if (stored := self.manifest.get("recipe")) is None:
            return None
        tuning, legalizers, precision = map({"precision": FLOAT32, **stored}.get, Recipe._fields)
        is_known = precision in PRECISIONS
        if not (isinstance(tuning, list) and isinstance(legalizers, list) and is_known):
            raise InvalidValueError(f"is damaged: the recipe in {_MANIFEST} is malformed")
        return Recipe(tuning, list(map(str, legalizers)), str(precision))

    def code(self) -> Code | None:
        if (needs := self.manifest.get("code")) is None:
            return None
        constants = None
        if _CONSTANTS in self._archive.namelist():
            constants = weight_block(self.pieces(_CONSTANTS), self._member(_CONSTANTS).file_size)
        library = set_aside(lambda: self.pieces(_LIBRARY))
        return Code(needs, library, constants, self.manifest.get("kernels") or {})
