"""Keeping large contents out of memory until they are read."""

import mmap
import tempfile
from collections.abc import Callable, Iterable
from typing import TypeAlias

Contents: TypeAlias = bytes | mmap.mmap


def set_aside(pieces: Callable[[], Iterable[bytes]]) -> Contents:
    """`pieces()` end to end, mapped from a nameless file so that they take no memory until read."""
    try:
        with tempfile.TemporaryFile() as file:
            file.writelines(pieces())
            file.flush()
            return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) if file.tell() else b""
    except OSError:  # no room, or nowhere to write
        return b"".join(pieces())


def release(contents: Contents) -> None:
    """Give back the memory that reading `contents` took. They can still be read."""
    if isinstance(contents, mmap.mmap) and hasattr(mmap, "MADV_DONTNEED"):
        contents.madvise(mmap.MADV_DONTNEED)
