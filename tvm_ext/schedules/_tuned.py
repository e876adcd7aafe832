"""From a kernel to its tuned form. Nothing here needs MetaSchedule or the `tune` extra."""

import base64
import json
import warnings
from collections.abc import Callable, Hashable, Sequence
from typing import Any, TypeVar

import tvm
from tvm import s_tir, tirx
from tvm.target import Target

from ..errors import InvalidValueError
from ._database import (
    RECORDS,
    WORKLOADS,
    DatabaseLike,
    Entry,
    as_folder,
    digest,
    read_lines,
    read_manifest,
)
from ._stages import is_kernel, top_level
from ._targets import is_cpu, vector_bits
from ._tir import sequence, with_body
from ._workloads import choices_of, fingerprint, is_open, layer_workload, named_like, workload_of
from .cpu._kernels import schedule_kernel
from .cpu.layers._windowed import Choices, Windowed
from .inline import replay_trace

# What a line that does not parse or replay raises, from Python or from inside TVM.
UNREADABLE = (AttributeError, LookupError, RuntimeError, TypeError, ValueError)
# An annotation such as `pragma_import_llvm` would make the compiler take a record's text for code.
_PRAGMAS = ("pragma_auto_unroll_max_step", "pragma_unroll_explicit")
_MARKS = ("meta_schedule.", "tvm_ext.")
_T = TypeVar("_T")


class StaleRecordWarning(UserWarning):
    """A tuning record no longer applies. It is kept, and the default schedule is used."""


def target_key(target: Target | dict[str, Any]) -> dict[str, Any]:
    """All of a target that decides which code is generated."""
    config = target if isinstance(target, dict) else json.loads(str(target))
    return {key: value for key, value in config.items() if key not in ("host", "num-cores", "tag")}


def parse_workload(line: bytes) -> tvm.IRModule:
    _, encoded = json.loads(line)
    # TVM writes a string's length, in eight bytes, before its text.
    return tvm.ir.load_json(base64.b64decode(encoded)[8:].decode())


def replay(workload: tvm.IRModule, trace: Any) -> s_tir.Schedule:
    """The schedule that a record's trace, in its JSON form, makes of its workload."""
    for kind, _, attrs, _ in trace[0]:
        if kind == "Annotate" and attrs[0] not in _PRAGMAS and not attrs[0].startswith(_MARKS):
            raise InvalidValueError(f"its annotation {attrs[0]!r} is not one that tune writes")
        if kind in ("ReverseComputeInline", "FuseReductionEpilogue"):
            raise InvalidValueError(f"it uses TVM's unchecked {kind}")
    sch = s_tir.Schedule(workload, error_render_level="fast")
    replay_trace(trace, sch)
    return sch


def finished(sch: s_tir.Schedule, target: Target) -> tirx.PrimFunc:
    """A searched function. Its sequential kernels, which no trace reaches, get their default."""
    func, bits = sch.mod["main"], vector_bits(target)
    stmts = [schedule_kernel(s, bits) if is_kernel(s) else s for s in top_level(func)]
    return func.with_body(with_body(func.body, sequence(stmts))).with_attr(
        "tirx.is_scheduled", True
    )


def chosen(sch: s_tir.Schedule, layer: Windowed) -> Choices:
    """A searched layer's choices."""
    choices = choices_of(sch)
    if not layer.allows(choices):
        raise InvalidValueError(f"its choices {choices} are not ones that tune offers")
    return choices


def first_line(error: BaseException) -> str:
    return str(error).strip().partition("\n")[0] or type(error).__name__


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

    def tuned(self, func: Any, target: Target) -> tirx.PrimFunc | None:
        """`func` with its winning schedule, or None if it has none for `target`."""
        if not self._workloads or not is_cpu(target) or not is_open(func):
            return None
        tuned = self._winner(workload_of(func), target, lambda sch: finished(sch, target))
        if tuned is None:
            return None
        tuned = tuned.without_attr("global_symbol").without_attr("tirx.noalias")
        return tuned.with_attr({**dict(func.attrs.items()), "tirx.is_scheduled": True})

    def choices(self, layer: Windowed, target: Target) -> Choices:
        """The layer's winning choices, which are none if it has no winner for `target`."""
        if (key := layer.key) is None:
            return {}
        return self._winner(layer_workload(key), target, lambda sch: chosen(sch, layer)) or {}

    def _winner(
        self, wanted: tvm.IRModule, target: Target, finish: Callable[[s_tir.Schedule], _T]
    ) -> _T | None:
        found = self._workloads.get(fingerprint(wanted), [])
        for entry, stored in found:
            if entry.target == target_key(target):
                try:
                    _, (trace, *_) = json.loads(self._lines[str(entry.winner)])
                    return finish(replay(named_like(wanted, stored), trace))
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
