"""Unpacking a `.tar` or a `.zip`, into one folder and within limits."""

import contextlib
import functools
import lzma
import shutil
import stat
import struct
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Callable, Iterator
from pathlib import Path, PureWindowsPath
from typing import IO, Any, NamedTuple

from .._log import escape
from ..errors import Error, InvalidValueError
from ._reading import blame, check_not_impostor

MAX_UNPACKED_BYTES = 4 * 2**30
_MAX_MEMBERS = 10_000
_MAX_DEPTH = 32  # of folders, which the standard library makes and removes by recursion
_MAX_HEADER_BYTES = 2**16
_SUFFIXES = (".tar", ".tar.gz", ".tgz", ".tar.bz2", ".tar.xz", ".zip")
# What zipfile raises for a damaged archive.
ZIP_DAMAGE = (zipfile.BadZipFile, EOFError, RuntimeError, ValueError, struct.error, zlib.error)


class _Member(NamedTuple):
    name: str
    size: int
    open: Callable[[], Any] | None  # None for a folder, a link or a device


def is_archive(path: Path) -> bool:
    return path.name.lower().endswith(_SUFFIXES) and path.is_file()


def _check_size(size: int) -> None:
    if size > MAX_UNPACKED_BYTES:
        raise InvalidValueError(
            f"unpacks to more than the limit of {MAX_UNPACKED_BYTES >> 30} GiB; unpack it yourself"
        )


def check_zip(archive: zipfile.ZipFile) -> None:
    """Refuse an archive whose members could unpack past the limit."""
    _check_size(sum(info.file_size for info in archive.infolist()))
    for info in archive.infolist():
        # Only for these does zipfile stop at the size that a member declares.
        if info.compress_type not in (zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED):
            raise InvalidValueError(
                f"its member {info.filename!r} is compressed by another method than Deflate; "
                "unpack it yourself"
            )


class _TarEntry(tarfile.TarInfo):
    """tarfile reads a long name or an extended header whole, at whatever size it declares."""

    def _proc_member(self, tar: tarfile.TarFile) -> Any:  # which tarfile means to be overridden
        if self.size < 0 or (self.size > _MAX_HEADER_BYTES and not (self.isfile() or self.isdir())):
            raise InvalidValueError(f"is damaged: a header declares {self.size} bytes")
        return super()._proc_member(tar)  # type: ignore[misc]


def _members(file: IO[bytes]) -> Iterator[_Member]:
    """By the contents, since a browser may unzip a `.tar.gz` and keep its name."""
    head = file.read(32)
    check_not_impostor(head)
    file.seek(0)
    if head.startswith((b"PK\x03\x04", b"PK\x05\x06")):
        with zipfile.ZipFile(file) as zipped:
            check_zip(zipped)
            for info in zipped.infolist():
                is_folder = info.filename.endswith("/")  # `is_dir` fails on an empty name
                plain = not (is_folder or stat.S_ISLNK(info.external_attr >> 16))
                opener = functools.partial(zipped.open, info)
                yield _Member(info.filename, info.file_size, opener if plain else None)
        return
    with tarfile.open(fileobj=file, tarinfo=_TarEntry) as tar:
        for entry in tar:
            _check_size(tar.offset)  # headers and padding count too
            extract = functools.partial(tar.extractfile, entry)
            yield _Member(entry.name, entry.size, extract if entry.isfile() else None)
        # A gzip stream's checksum is at its end, past the last member.
        tar.fileobj.read(2**20)


def _unpack(file: IO[bytes], folder: Path) -> None:
    total = 0
    for count, member in enumerate(_members(file), 1):
        _check_size(total := total + max(member.size, 0))
        if count > _MAX_MEMBERS:
            raise InvalidValueError(f"has more than the limit of {_MAX_MEMBERS} members")
        name = PureWindowsPath(member.name)  # which takes both kinds of slash
        if name.anchor or ".." in name.parts:
            raise InvalidValueError(f"its member {member.name!r} would be outside its folder")
        if len(name.parts) > _MAX_DEPTH:
            raise InvalidValueError(f"has folders nested deeper than the limit of {_MAX_DEPTH}")
        if member.open is not None:
            path = folder.joinpath(*name.parts)
            path.parent.mkdir(parents=True, exist_ok=True)
            with member.open() as source, path.open("wb") as copy:
                shutil.copyfileobj(source, copy)


@contextlib.contextmanager
def unpacked(archive: Path) -> Iterator[Path]:
    """A temporary folder with the archive's plain files. A refusal names the archive, not it."""
    with tempfile.TemporaryDirectory(prefix="tvm-ext-") as folder:
        with blame(archive), archive.open("rb") as file:
            try:
                _unpack(file, Path(folder))
            except Error:
                raise
            except (tarfile.TarError, lzma.LZMAError, *ZIP_DAMAGE) as error:
                cause = str(error).partition("\n")[0].rstrip(":")
                raise InvalidValueError(f"is truncated, or is no archive: {cause}") from None
            except OSError as error:  # of gzip's checksum, or of a full disk
                raise InvalidValueError(f"cannot be unpacked: {error.strerror or error}") from None
        try:
            yield Path(folder)
        except Error as error:
            if folder not in str(error):
                raise
            # A member's name may hold anything, and the message must stay one printable line.
            raise type(error)(escape(str(error).replace(folder, str(archive)))) from None
