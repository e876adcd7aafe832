"""Compiled code, kept between runs under a digest of all that shapes it.

An entry is one file, written whole or not at all, so processes need no lock. Its time of change is
that of its last use.
"""

import contextlib
import hashlib
import json
import os
import re
import time
import warnings
from pathlib import Path
from typing import Any

import platformdirs
from tvm.ir.transform import PassContext
from tvm.target import Target

from .._files import as_path, release, replacing
from .._log import LOG
from .._machine import Machine
from .._tirkit import is_cpu
from ..errors import Error, InvalidTypeError, InvalidValueError
from ..pipeline import FLOAT32
from ..records import DatabaseLike, database_digest
from ._archive import Code, read_entry, write_entry
from ._compatibility import needs
from ._recipe import Recipe, replaced_legalizers
from ._source import Source

_DEFAULT_MIB = 4096
_ENTRY = re.compile(r"[0-9a-f]{64}\.code")
_DRAFT = re.compile(r"\.tvm-ext-[0-9a-f]{16}\.tmp")  # which a kill can leave, except on Linux
_ABANDONED_SECONDS = 3600


def cache_key(
    source: Source, target: Target, database: DatabaseLike | None, precision: str = FLOAT32
) -> str | None:
    """None if a part of the compile has no digest."""
    if replaced := replaced_legalizers():  # only running one says what it does
        LOG.info("the cache is not used, as %s has another legalizer", min(replaced))
        return None
    records = None if database is None else database_digest(database)
    if (database is not None and records is None) or (parts := source.identity()) is None:
        return None
    context = PassContext.current()
    settings = [
        needs(target),
        str(target),
        Machine.of(target) if is_cpu(target) else None,
        records,
        precision,
        list(source.signature.shapes.items()),
        [context.opt_level, *map(str, (context.required_pass, context.disabled_pass))],
        sorted(map(str, context.config.items())),
    ]
    # The order of a set differs from one process to the next.
    key = hashlib.sha256(json.dumps(settings, default=sorted).encode())
    for part in parts:
        key.update(hashlib.sha256(part).digest())
        release(part)
    return key.hexdigest()


def open_cache(cache: Any) -> "Cache | None":
    """The cache that the argument `cache` stands for."""
    if cache is False or cache is None:
        return None
    if cache is True:
        cache = os.environ.get("TVM_EXT_CACHE_DIR") or platformdirs.user_cache_path("tvm-ext")
    elif not isinstance(cache, str | os.PathLike):
        raise InvalidTypeError(f"cache must be a bool or a folder, not {type(cache).__name__}")
    elif not os.fspath(cache) or os.path.isfile(as_path("cache", cache)):
        raise InvalidValueError(f"cache must be a folder, and {os.fspath(cache)!r} is not")
    limit = os.environ.get("TVM_EXT_CACHE_MIB") or str(_DEFAULT_MIB)
    if not limit.isdecimal():
        raise InvalidValueError(f"TVM_EXT_CACHE_MIB must be a number of MiB, not {limit!r}")
    return Cache(as_path("cache", cache), int(limit) * 2**20)


def _is_private(status: os.stat_result) -> bool:
    """An entry is machine code, so one that another user could have written must not run."""
    return not hasattr(os, "geteuid") or (
        status.st_uid == os.geteuid() and not status.st_mode & 0o022
    )


class Cache:
    """A failure of the cache costs a compile, and never the model."""

    def __init__(self, folder: Path, limit: int) -> None:
        self._folder, self._limit = folder, limit

    def get(self, key: str) -> tuple[Code, Recipe | None] | None:
        path = self._folder / f"{key}.code"
        try:
            with path.open("rb") as file:
                if not _is_private(status := os.fstat(file.fileno())):
                    raise InvalidValueError("another user could have written it")
                entry = read_entry(file, status.st_size, key)
        except (Error, OSError) as error:
            LOG.info("the cache's entry %s is not used: %s", path, error)
            return None
        with contextlib.suppress(OSError):
            os.utime(path)
        LOG.info("the code comes from the cache's entry %s", path)
        return entry

    def put(self, key: str, code: Code, recipe: Recipe | None = None) -> None:
        size = len(code.library) + (0 if code.constants is None else code.constants.nbytes)
        if size > self._limit:
            LOG.info("the code is not cached: its %d bytes are over TVM_EXT_CACHE_MIB", size)
            return
        path = self._folder / f"{key}.code"
        try:
            self._folder.mkdir(0o700, parents=True, exist_ok=True)
            if path.is_symlink():  # `replacing` would write where it points
                path.unlink()
            with replacing(path, mode=0o600) as file:
                write_entry(file, code, recipe, key)
            self._evict()
        except (Error, OSError) as error:
            warnings.warn(f"the compiled model is not cached: {error}", RuntimeWarning, 2)

    def _evict(self) -> None:
        """Remove the entries that were used longest ago. Files of other names are not ours."""
        entries, abandoned = [], time.time() - _ABANDONED_SECONDS
        for path in self._folder.iterdir():
            with contextlib.suppress(FileNotFoundError):  # another process was first
                status = path.lstat()
                if _ENTRY.fullmatch(path.name):
                    entries.append((status.st_mtime_ns, status.st_size, path))
                elif _DRAFT.fullmatch(path.name) and status.st_mtime < abandoned:
                    path.unlink()
        total = 0
        for _, size, path in sorted(entries, reverse=True):
            if (total := total + size) > self._limit:
                path.unlink(missing_ok=True)
