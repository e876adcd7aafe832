"""Looking up the record that won for a workload."""

import warnings
from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Iterable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import tvm
from tvm.target import Target

from .._log import first_line
from ._files import RECORDS, WORKLOADS, DatabaseLike, as_folder, digest, is_database_object
from ._tables import FAILED, UNREADABLE, Record, Tables, machine_key, stored_trace, target_key
from ._workloads import fingerprint, named_like

_T = TypeVar("_T")


class StaleRecordWarning(UserWarning):
    """A tuning record no longer applies. It is kept, and the default schedule is used."""


class Winner(NamedTuple):
    name: str
    workload: tvm.IRModule
    trace: Any  # in its JSON form
    target: dict[str, Any] | None
    # What must be equal. A verdict of ours holds only for the very code that was timed.
    key: Callable[[Any], Any]


class Winners(ABC):
    """The best record of a database for each kernel."""

    source: DatabaseLike

    @abstractmethod
    def known_as(self, workload: tvm.IRModule, target: Target) -> list[Winner]:
        """The winners for a workload, on any target."""

    @abstractmethod
    def takes(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        """Whether there may be a winner whose first arguments have these shapes."""

    def apply(
        self, forms: Iterable[tvm.IRModule], target: Target, use: Callable[[tvm.IRModule, Any], _T]
    ) -> _T | None:
        """`use(workload, trace)` for the winner on `target`, or None if there is none that works.

        `forms` are the workloads that a kernel may be known as. The trace is in its JSON form, and
        the workload is one of them, with the names that the trace uses.
        """
        elsewhere = []
        for form in forms:
            for winner in self.known_as(form, target):
                if winner.target is not None and winner.key(winner.target) != winner.key(target):
                    elsewhere.append(winner)
                    continue
                try:
                    return use(named_like(form, winner.workload), winner.trace)
                except UNREADABLE as error:
                    self._report(winner.name, first_line(error))
                    return None
        if elsewhere:
            self._report(elsewhere[0].name, f"it was tuned for the target {elsewhere[0].target}")
        return None

    def _report(self, name: str, cause: str) -> None:
        warnings.warn(
            f"database {self.source}: the record for {name!r} no longer applies, as "
            f"{cause}. It is kept, and the default schedule is used until you tune again.",
            StaleRecordWarning,
            stacklevel=2,
        )


def open_winners(database: DatabaseLike | None) -> Winners | None:
    if database is None or isinstance(database, Winners):
        return database
    return _Queried(database) if is_database_object(database) else _Stored(as_folder(database))


class Listed(Winners):
    """Winners that are all known beforehand."""

    def __init__(self, source: DatabaseLike) -> None:
        self.source = source
        self._winners: dict[Hashable, list[Winner]] = {}

    def _enter(self, winner: Winner) -> None:
        self._winners.setdefault(fingerprint(winner.workload), []).append(winner)

    def known_as(self, workload: tvm.IRModule, target: Target) -> list[Winner]:
        return self._winners.get(fingerprint(workload), [])

    def takes(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        def shape(param: Any) -> tuple[int | None, ...]:
            return tuple(getattr(dim, "value", None) for dim in getattr(param, "shape", ()))

        return any(
            list(map(shape, winner.workload["main"].params))[: len(shapes)] == list(shapes)
            for winner, *_ in self._winners.values()
        )

    def __bool__(self) -> bool:
        return bool(self._winners)


class _Stored(Listed):
    """A folder's winners: by our verdict where the manifest has one, and else by their times."""

    def __init__(self, folder: Path) -> None:
        super().__init__(folder)
        self._tables = Tables.existing(folder)
        numbers = {key: number for number, key in enumerate(self._tables.workload_digests())}
        lines = {digest(line): line for line in self._tables.lines[RECORDS]}
        for entry in self._tables.entries:
            if entry.winner is None:
                continue
            if entry.tvm_version != tvm.__version__:
                self._report(entry.name, f"it was checked with TVM {entry.tvm_version}")
            elif entry.workload not in numbers or entry.winner not in lines:
                self._report(entry.name, "its line is damaged or missing")
            else:
                line = lines[entry.winner]
                self._add(entry.name, numbers[entry.workload], line, entry.target, target_key)
        judged = {entry.workload for entry in self._tables.entries}
        if others := {number for key, number in numbers.items() if key not in judged}:
            for record in _fastest(r for r in self._tables.records if r.workload in others):
                name = f"line {record.workload + 1} of {WORKLOADS}"
                self._add(name, record.workload, lines[record.digest], record.target, machine_key)
            for name in self._tables.unreadable:
                self._report(name, "it is damaged")

    def _add(self, name: str, number: int, line: bytes, target: Any, key: Any) -> None:
        try:
            workload = self._tables.workload(number)
            self._enter(Winner(name, workload, Record.parse(line).trace, target, key))
        except UNREADABLE as error:
            self._report(name, f"its line is damaged or missing ({first_line(error)})")


def _fastest(records: Iterable[Record]) -> list[Record]:
    """The best that did not fail, for each workload and kind of machine."""
    best: dict[Hashable, Record] = {}
    for record in sorted(records, key=lambda record: record.seconds):
        if record.seconds < FAILED:
            best.setdefault((record.workload, record.machine), record)
    return list(best.values())


class _Queried(Winners):
    """A `meta_schedule.Database`. Not every kind can list its records, so it is asked each time."""

    def __init__(self, database: Any) -> None:
        self.source = self._database = database

    def known_as(self, workload: tvm.IRModule, target: Target) -> list[Winner]:
        record = self._database.query_tuning_record(workload, target, "main")
        if record is None:
            return []
        trace = stored_trace(record.trace)
        tuned_for = None if record.target is None else target_key(record.target)
        return [Winner("main", record.workload.mod, trace, tuned_for, machine_key)]

    def takes(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        return True
