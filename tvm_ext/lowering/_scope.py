"""What the conversion of a block keeps from one operation to the next."""

from __future__ import annotations

import dataclasses
from collections.abc import Hashable
from dataclasses import dataclass, field

from tvm import relax, tirx

from .._tirkit import Condition, Extent
from ._folding import Folder


@dataclass(frozen=True)
class Kind:
    """The type of a tensor that may be one of several. `None` is an extent that varies."""

    dtype: str
    shape: tuple[Extent | None, ...]


@dataclass
class Scope:
    """What is known at one place in a function. A front end may add tables in a subclass."""

    folder: Folder
    sizes: set[tirx.Var]  # the symbolic variables that are defined
    is_repeated: bool = False  # whether it is within a loop
    # The conditions that are checked when the model runs, by their hash.
    required: dict[int, Condition] = field(default_factory=dict)
    # The least value that those leave each of some variables.
    least: dict[tirx.Var, int] = field(default_factory=dict)
    # The variable that stands for each extent that TVM cannot reason about, by its structure.
    named: dict[Hashable, Extent] = field(default_factory=dict)
    # Each extent that broadcasting has made, with those that it was made of.
    stretched: list[tuple[Extent, list[Extent]]] = field(default_factory=list)
    # The integers that have been read from tensors.
    read: dict[relax.Expr, list[Extent]] = field(default_factory=dict)
    # What each family of run-time lists has been given so far.
    elements: dict[Hashable, Kind] = field(default_factory=dict)

    def nested(self) -> Scope:
        """A scope that knows all that this one does, and of which this one learns nothing."""
        tables = {k: v.copy() for k, v in vars(self).items() if isinstance(v, dict | list | set)}
        return dataclasses.replace(self, folder=self.folder.nested(), **tables)  # type: ignore[arg-type]
