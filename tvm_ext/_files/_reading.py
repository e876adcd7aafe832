"""Refusing a file by its name, with the cause."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from .._log import escape
from ..errors import Error, InvalidValueError

CHECKPOINT = (
    "is a training checkpoint, which holds weights but no program; "
    "export the model with paddle.jit.save"
)
_IMPOSTORS = {
    (b"version https://git-lfs",): "is a Git LFS pointer, not the file itself; run `git lfs pull`",
    (b"\x80\x02", b"\x80\x03", b"\x80\x04", b"\x80\x05"): f"is a pickle, so it {CHECKPOINT}",
    (b"<!DOCTYPE", b"<!doctype", b"<html"): "is a web page; download the file itself",
}


class OutOfMemoryError(Error, MemoryError):
    """A file within our limits takes more memory to read than the process may have."""


@contextlib.contextmanager
def blame(path: Path) -> Iterator[None]:
    """Put `path` in front of any refusal, and make a refusal of any failure to read."""
    try:
        yield
    except Error as error:
        raise type(error)(escape(f"{path}: {error}")) from None
    except OSError as error:
        raise InvalidValueError(f"{path}: cannot be read: {error.strerror}") from error
    except MemoryError as error:
        raise OutOfMemoryError(f"{path}: there is not enough memory to read it") from error


def check_not_impostor(head: bytes) -> None:
    """Refuse a file that starts with `head`, if that shows it to hold no model."""
    for starts, what in _IMPOSTORS.items():
        if head.startswith(starts):
            raise InvalidValueError(what)
    if not head:
        raise InvalidValueError("is empty")
