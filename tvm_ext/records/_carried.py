"""The winners that a compile used, in the form in which a saved model carries them."""

import json
from collections.abc import Sequence
from typing import Any

import tvm
from tvm.target import Target

from .._log import first_line
from ._tables import UNREADABLE, machine_key, target_key
from ._winners import Listed, Winner, Winners


class Recorder(Winners):
    """Passes on a database's winners, and lists those of the kernels that were asked for."""

    def __init__(self, winners: Winners) -> None:
        self.source, self._winners = winners.source, winners
        self._seen: dict[str, dict[str, Any]] = {}

    @property
    def records(self) -> list[dict[str, Any]]:
        """As plain JSON values. Those for other targets are there too, for a recompile on one."""
        return list(self._seen.values())

    def known_as(self, workload: tvm.IRModule, target: Target) -> list[Winner]:
        found = self._winners.known_as(workload, target)
        for winner in found:
            record = {
                "name": winner.name,
                "workload": json.dumps(json.loads(tvm.ir.save_json(winner.workload))),  # no indent
                "trace": winner.trace,
                "target": winner.target,
                "checked_with": tvm.__version__ if winner.key is target_key else None,
            }
            self._seen[json.dumps(record)] = record
        return found

    def takes(self, shapes: Sequence[tuple[int, ...]]) -> bool:
        return self._winners.takes(shapes)

    def __bool__(self) -> bool:
        return bool(self._winners)


class Carried(Listed):
    """The winners that a `Recorder` listed. `source` names where they come from, in a warning."""

    def __init__(self, records: Sequence[Any], source: str) -> None:
        super().__init__(source)
        for number, record in enumerate(records, 1):
            try:
                name, version = str(record["name"]), record["checked_with"]
                if version not in (None, tvm.__version__):
                    self._report(name, f"it was checked with TVM {version}")
                    continue
                key = machine_key if version is None else target_key
                if record["target"] is not None:
                    machine_key(record["target"])
                workload = tvm.ir.load_json(record["workload"])
                self._enter(Winner(name, workload, record["trace"], record["target"], key))
            except UNREADABLE as error:
                self._report(f"kernel {number}", f"it is damaged ({first_line(error)})")
