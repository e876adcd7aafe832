"""Writing to a database. Each write replaces a whole file or leaves it as it was."""

import contextlib
import dataclasses
import json
from collections.abc import Hashable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

import tvm
from tvm.s_tir import meta_schedule as ms
from tvm.target import Target

from .._files import replacing
from ..errors import SetupError, WriteError
from ..records import (
    FORMAT,
    MANIFEST,
    RECORDS,
    UNREADABLE,
    WORKLOADS,
    Entry,
    digest,
    fingerprint,
    parse_workload,
    read_lines,
    read_manifest,
    target_key,
)

FAILED = 1e10  # the seconds that MetaSchedule records for a trial that failed


class Record(NamedTuple):
    digest: str
    trace: Any  # in its JSON form
    seconds: float


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


@contextlib.contextmanager
def open_store(folder: Path) -> Iterator["Store"]:
    """The database in `folder`, made if need be, for this process alone to write."""
    import filelock

    lock = filelock.FileLock(folder / ".lock", timeout=0)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        lock.acquire()
    except filelock.Timeout:
        raise SetupError(f"database {folder} is being written by another tune") from None
    except OSError as error:
        raise WriteError(f"database {folder} cannot be written: {error.strerror}") from None
    try:
        yield Store(folder)
    finally:
        lock.release()


class Store:
    """Lines that cannot be read are carried over byte for byte, and listed in `unreadable`."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self._entries = read_manifest(folder) if (folder / MANIFEST).exists() else []
        self._lines = {name: read_lines(folder / name) for name in (WORKLOADS, RECORDS)}
        self.unreadable: list[str] = []
        self._workloads: dict[str, tuple[int, tvm.IRModule]] = {}
        self._digests: dict[Hashable, str] = {}  # by fingerprint
        self._records: list[tuple[int, dict[str, Any], Record]] = []
        self._read_workloads()
        for number, line in enumerate(self._lines[RECORDS], 1):
            try:
                self._read_record(line)
            except (*UNREADABLE, ArithmeticError):
                self.unreadable.append(f"line {number} of {RECORDS}")
        self.save()

    def _read_workloads(self) -> None:
        numbers = {digest(line): number for number, line in enumerate(self._lines[WORKLOADS])}
        for key, name in {entry.workload: entry.name for entry in self._entries}.items():
            try:
                line = self._lines[WORKLOADS][numbers[key]]
                self._know(key, numbers[key], parse_workload(line))
            except UNREADABLE:
                self.unreadable.append(f"the workload of {name!r}")

    def _know(self, key: str, number: int, workload: tvm.IRModule) -> None:
        self._digests[fingerprint(workload)] = key
        self._workloads[key] = number, workload

    def _read_record(self, line: bytes) -> Record:
        workload, (trace, seconds, target, _) = json.loads(line)
        record = Record(digest(line), trace, sum(seconds) / len(seconds))
        if not 0 < record.seconds <= FAILED:
            raise ValueError(seconds)
        self._records.append((workload, target_key(target), record))
        return record

    def entry(self, name: str, workload: tvm.IRModule, target: Target) -> Entry:
        """The manifest's entry for this workload and target, added if there is none."""
        key = self._digests.get(fingerprint(workload))
        if key is None:
            line = json.dumps(ms.database.Workload(workload).as_json()).encode()
            key = digest(line)
            self._know(key, len(self._lines[WORKLOADS]), workload)
            self._append(WORKLOADS, line)
        config = target_key(target)
        for entry in self._entries:
            if (entry.workload, target_key(entry.target)) == (key, config):
                return entry
        self._entries.append(Entry(name, key, config, tvm.__version__))
        self.save()
        return self._entries[-1]

    def workload(self, entry: Entry) -> tvm.IRModule:
        """The stored module, whose block names the entry's traces use."""
        return self._workloads[entry.workload][1]

    def records(self, entry: Entry) -> list[Record]:
        """The entry's trials, oldest first."""
        key = self._workloads[entry.workload][0], target_key(entry.target)
        return [record for workload, target, record in self._records if (workload, target) == key]

    def add(self, entry: Entry, record: ms.database.TuningRecord) -> Record:
        line = json.dumps([self._workloads[entry.workload][0], record.as_json()]).encode()
        self._append(RECORDS, line)
        return self._read_record(line)

    def _append(self, name: str, line: bytes) -> None:
        write_whole(self._folder / name, b"\n".join([*self._lines[name], line, b""]))
        self._lines[name].append(line)

    def save(self) -> None:
        """Write the manifest, with whatever was changed in its entries."""
        manifest = {
            "format": FORMAT,
            "tvm_version": tvm.__version__,
            "kernels": [dataclasses.asdict(entry) for entry in self._entries],
        }
        write_whole(self._folder / MANIFEST, json.dumps(manifest, indent=1).encode() + b"\n")
