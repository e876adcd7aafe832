"""The files of a tuning database: MetaSchedule's two tables, and our manifest beside them.

The tables only grow. The manifest says which record won for each kernel and target, and names
lines by their digests, so that a line which was damaged or moved is never taken for another.
"""

import codecs
import hashlib
import json
import os
from dataclasses import dataclass, fields
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeAlias, Union

from tvm import s_tir

from ..errors import InvalidTypeError, InvalidValueError, UnsupportedError

if TYPE_CHECKING:
    from tvm.s_tir.meta_schedule import Database

    from ._winners import Winners

DatabaseLike: TypeAlias = Union[str, os.PathLike[str], "Database", "Winners"]

FORMAT = 1
MANIFEST = "tvm_ext_manifest.json"
WORKLOADS = "database_workload.json"
RECORDS = "database_tuning_record.json"


@dataclass
class Entry:
    """What is known of one kernel on one target."""

    name: str
    workload: str  # the digest of its line
    target: dict[str, Any]
    tvm_version: str  # under which the verdict was reached
    judged: int = 0  # how many of its records the verdict covers
    winner: str | None = None  # the digest of a record, or None where the default schedule won
    default_seconds: float | None = None
    winner_seconds: float | None = None


def digest(line: bytes) -> str:
    return hashlib.sha256(line).hexdigest()


def is_database_object(database: object) -> bool:
    return isinstance(database, s_tir.meta_schedule.Database)


def as_folder(database: DatabaseLike) -> Path:
    if not isinstance(database, str | os.PathLike):
        raise InvalidTypeError(
            "database must be a folder's path or a meta_schedule.Database, "
            f"not {type(database).__name__}"
        )
    if not os.fspath(database) or "\0" in str(database):
        raise InvalidValueError(f"database must be a folder's path, not {database!r}")
    folder = Path(database).expanduser().absolute()
    if os.path.exists(folder) and not os.path.isdir(folder):
        raise InvalidValueError(f"database {folder} is a file, not a folder")
    return folder


def read_lines(path: Path) -> list[bytes]:
    """A file's lines that are not blank. A file that is absent has none."""
    try:
        content = path.read_bytes()
    except FileNotFoundError:
        return []
    except OSError as error:
        raise InvalidValueError(f"{path} cannot be read: {error.strerror}") from None
    # An editor or Git may have changed the white space, which must not change a line's digest.
    lines = (line.strip() for line in content.removeprefix(codecs.BOM_UTF8).splitlines())
    return [line for line in lines if line]


def database_digest(database: DatabaseLike) -> str | None:
    """Of all that a folder's winners depend on. None if `database` is no such folder."""
    if is_database_object(database):
        return None
    files = [read_lines(as_folder(database) / name) for name in (MANIFEST, WORKLOADS, RECORDS)]
    return digest(b"\0".join(b"\n".join(lines) for lines in files)) if any(files) else None


def read_manifest(folder: Path) -> list[Entry]:
    path = folder / MANIFEST
    text = b"\n".join(read_lines(path))
    try:
        manifest = json.loads(text)
        version = manifest["format"]
        if type(version) is not int or version < 1:
            raise ValueError(f"its format is {version!r}")
        if version > FORMAT:
            raise UnsupportedError(
                f"{path} has format {version}, and this tvm_ext reads up to {FORMAT}: upgrade it"
            )
        return [_entry(item) for item in manifest["kernels"]]
    except (KeyError, RecursionError, TypeError, ValueError) as error:
        raise InvalidValueError(f"{path} is damaged: {type(error).__name__}: {error}") from None


def _entry(item: Any) -> Entry:
    entry = Entry(**item)
    for field in fields(Entry):
        kind: Any = dict if field.name == "target" else field.type
        if not isinstance(getattr(entry, field.name), kind):
            raise ValueError(f"a kernel's {field.name} is {getattr(entry, field.name)!r}")
    return entry
