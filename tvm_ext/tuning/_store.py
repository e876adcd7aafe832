"""Writing to a database. Each write replaces a whole file or leaves it as it was."""

import contextlib
import dataclasses
import json
import tempfile
from collections.abc import Hashable, Iterator, Sequence
from pathlib import Path
from typing import Any

import tvm
from tvm.s_tir import meta_schedule as ms
from tvm.s_tir.schedule import Trace
from tvm.target import Target

from .._files import replacing
from .._log import first_line
from ..errors import InvalidValueError, SetupError, WriteError
from ..records import (
    FORMAT,
    MANIFEST,
    RECORDS,
    UNREADABLE,
    WORKLOADS,
    DatabaseLike,
    Entry,
    Record,
    Tables,
    as_folder,
    digest,
    fingerprint,
    is_database_object,
    read_lines,
    stored_trace,
    target_key,
)

# A line for each trial of a search in a space of the user's: the space's digest, and the record's.
_SPACES = "tvm_ext_spaces.txt"


def write_whole(path: Path, content: bytes) -> None:
    with replacing(path) as file:
        file.write(content)


def open_store(database: DatabaseLike) -> contextlib.AbstractContextManager["Store"]:
    """The database, made if need be, for this process alone to write."""
    return _mirrored(database) if is_database_object(database) else _locked(as_folder(database))


@contextlib.contextmanager
def _locked(folder: Path) -> Iterator["Store"]:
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


@contextlib.contextmanager
def _mirrored(database: ms.Database) -> Iterator["Store"]:
    """A temporary copy of `database`, which gets each new record too. It has no verdicts."""
    try:
        records = database.get_all_tuning_records()
    except RuntimeError as error:
        raise InvalidValueError(f"database cannot be tuned into: {first_line(error)}") from None
    with tempfile.TemporaryDirectory() as folder:
        copy = ms.database.JSONDatabase(work_dir=folder)
        for old in records:
            workload = copy.commit_workload(old.workload.mod)
            copy.commit_tuning_record(
                ms.database.TuningRecord(
                    old.trace, workload, old.run_secs, old.target, old.args_info
                )
            )
        yield Store(Path(folder), database)


class Store:
    """Lines that cannot be read are carried over as they are, and listed in `unreadable`."""

    def __init__(self, folder: Path, mirror: ms.Database | None = None) -> None:
        self.folder, self._tables, self._mirror = folder, Tables(folder), mirror
        self._records = self._tables.records
        self.unreadable = self._tables.unreadable
        self._workloads: dict[str, tuple[int, tvm.IRModule]] = {}
        self._digests: dict[Hashable, str] = {}  # by fingerprint
        judged = {entry.workload: entry.name for entry in self._tables.entries}
        numbered = enumerate(self._tables.workload_digests())
        # Of two lines for one kernel, the one that has a verdict counts.
        for number, key in sorted(numbered, key=lambda pair: pair[1] in judged):
            with contextlib.suppress(*UNREADABLE):
                self._know(key, number, self._tables.workload(number))
        lost = [name for key, name in judged.items() if key not in self._workloads]
        self.unreadable += [f"the workload of {name!r}" for name in lost]
        self.save()

    def _know(self, key: str, number: int, workload: tvm.IRModule) -> None:
        self._digests[fingerprint(workload)] = key
        self._workloads[key] = number, workload

    def entry(
        self, name: str, forms: Sequence[tvm.IRModule], target: Target
    ) -> tuple[Entry, tvm.IRModule]:
        """The manifest's entry for a kernel and target, and the form that it knows the kernel as.

        If there is none, it is added.
        """
        form = next((form for form in forms if fingerprint(form) in self._digests), forms[0])
        key = self._digests.get(fingerprint(form))
        if key is None:
            line = json.dumps(ms.database.Workload(form).as_json()).encode()
            key = digest(line)
            self._know(key, len(self._tables.lines[WORKLOADS]), form)
            self._append(WORKLOADS, line)
        entries, config = self._tables.entries, target_key(target)
        for entry in entries:
            if (entry.workload, target_key(entry.target)) == (key, config):
                return entry, form
        entries.append(Entry(name, key, config, tvm.__version__))
        self.save()
        return entries[-1], form

    def workload(self, entry: Entry) -> tvm.IRModule:
        """The stored module, whose block names the entry's traces use."""
        return self._workloads[entry.workload][1]

    def records(self, entry: Entry) -> list[Record]:
        """The entry's trials, oldest first."""
        number = self._workloads[entry.workload][0]
        return [r for r in self._records if r.workload == number and r.is_for(entry.target)]

    def add(self, entry: Entry, trace: Trace, seconds: float, arguments: Any = None) -> Record:
        number, module = self._workloads[entry.workload]
        commit = ms.database.Workload if self._mirror is None else self._mirror.commit_workload
        fields = commit(module), [seconds], Target(entry.target), arguments
        _, *measured = ms.database.TuningRecord(Trace([], {}), *fields).as_json()
        line = json.dumps([number, [stored_trace(trace), *measured]]).encode()
        self._append(RECORDS, line)
        self._records.append(Record.parse(line))
        if self._mirror is not None:
            self._mirror.commit_tuning_record(ms.database.TuningRecord(trace, *fields))
        return self._records[-1]

    def charge(self, space: str, record: Record) -> None:
        """Count a trial as one of the search in the space with that digest."""
        lines = [*read_lines(self.folder / _SPACES), f"{space} {record.digest}".encode(), b""]
        write_whole(self.folder / _SPACES, b"\n".join(lines))

    def spent_in(self, space: str, records: Sequence[Record]) -> int:
        charged = set(read_lines(self.folder / _SPACES))
        return sum(f"{space} {record.digest}".encode() in charged for record in records)

    def _append(self, name: str, line: bytes) -> None:
        lines = self._tables.lines[name]
        write_whole(self.folder / name, b"\n".join([*lines, line, b""]))
        lines.append(line)

    def save(self) -> None:
        """Write the manifest, with whatever was changed in its entries."""
        manifest = {
            "format": FORMAT,
            "tvm_version": tvm.__version__,
            "kernels": [dataclasses.asdict(entry) for entry in self._tables.entries],
        }
        write_whole(self.folder / MANIFEST, json.dumps(manifest, indent=1).encode() + b"\n")
