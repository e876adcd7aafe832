"""Looking up the record that won for a workload. Nothing here needs MetaSchedule."""

import base64
import json
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import tvm
from tvm.target import Target, codegen

from .._log import first_line
from ._files import (
    RECORDS,
    WORKLOADS,
    DatabaseLike,
    Entry,
    as_folder,
    digest,
    read_lines,
    read_manifest,
)
from ._workloads import fingerprint, named_like

# What a line that does not parse or replay raises, from Python or from inside TVM.
UNREADABLE = (AttributeError, LookupError, RuntimeError, TypeError, ValueError)
_T = TypeVar("_T")


class StaleRecordWarning(UserWarning):
    """A tuning record no longer applies. It is kept, and the default schedule is used."""


def target_key(target: Target | dict[str, Any]) -> dict[str, Any]:
    """All of a target that decides which code is generated."""
    config = target if isinstance(target, dict) else json.loads(str(target))
    config = {"mtriple": codegen.llvm_get_system_triple(), **config}  # TVM's default
    return {key: value for key, value in config.items() if key not in ("host", "num-cores", "tag")}


def parse_workload(line: bytes) -> tvm.IRModule:
    _, encoded = json.loads(line)
    # TVM writes a string's length, in eight bytes, before its text.
    return tvm.ir.load_json(base64.b64decode(encoded)[8:].decode())


class Winners:
    """The records of a database that beat the default schedule, as they stand now."""

    def __init__(self, database: DatabaseLike) -> None:
        self.folder = as_folder(database)
        entries = [entry for entry in read_manifest(self.folder) if entry.winner]
        self._lines = {
            digest(line): line
            for name in (WORKLOADS, RECORDS)
            for line in read_lines(self.folder / name)
        }
        self._workloads: dict[Hashable, list[tuple[Entry, tvm.IRModule]]] = {}
        for entry in entries:
            if entry.tvm_version != tvm.__version__:
                self._report(entry, f"it was checked with TVM {entry.tvm_version}")
            elif entry.workload not in self._lines or entry.winner not in self._lines:
                self._report(entry, "its line is damaged or missing")
            else:
                try:
                    stored = parse_workload(self._lines[entry.workload])
                    self._workloads.setdefault(fingerprint(stored), []).append((entry, stored))
                except UNREADABLE as error:
                    self._report(entry, first_line(error))

    def takes(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        """Whether some winner's first arguments have these shapes."""
        return any(
            [tuple(map(int, param.shape)) for param in workload["main"].params][: len(shapes)]
            == list(shapes)
            for (_, workload), *_ in self._workloads.values()
        )

    def __bool__(self) -> bool:
        return bool(self._workloads)

    def apply(
        self, wanted: tvm.IRModule, target: Target, use: Callable[[tvm.IRModule, Any], _T]
    ) -> _T | None:
        """`use(workload, trace)` for the winner on `target`, or None if there is none that works.

        The trace is in its JSON form, and the workload is `wanted` with the names that it uses.
        """
        found = self._workloads.get(fingerprint(wanted), [])
        for entry, stored in found:
            if target_key(entry.target) == target_key(target):
                try:
                    _, (trace, *_) = json.loads(self._lines[str(entry.winner)])
                    return use(named_like(wanted, stored), trace)
                except UNREADABLE as error:
                    self._report(entry, first_line(error))
                    return None
        if found:
            self._report(found[0][0], f"it was tuned for the target {found[0][0].target}")
        return None

    def _report(self, entry: Entry, cause: str) -> None:
        warnings.warn(
            f"database {self.folder}: the record for {entry.name!r} no longer applies, as "
            f"{cause}. It is kept, and the default schedule is used until you tune again.",
            StaleRecordWarning,
            stacklevel=2,
        )
