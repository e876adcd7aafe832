"""What the schedule makes of each stage of a program."""

import dataclasses

import tvm

from ._lock import COMPILING
from ._log import as_table, escape
from ._tirkit import TargetLike, resolve_target, tir
from .pipeline import fused_kernels, has_relax
from .records import DatabaseLike, open_winners
from .schedules import Buildable, as_program, noting, schedule_module

_HEADER = ["kernel", "stage", "rule", "tile", "threads", "fused with", "why"]


def explain(
    what: Buildable, target: TargetLike = "llvm", *, database: DatabaseLike | None = None
) -> str:
    """A table of what `build` does with each stage of `what`. It generates no code.

    A row gives the stage's rule, its tile, whether it runs on threads and what it is fused with, or
    why it has no schedule. The arguments are `build`'s. A column with nothing to say is left out.
    """
    resolved, winners = resolve_target(target), open_winners(database)
    rows: list[list[str]] = []
    with COMPILING:
        program = as_program(what)
        mod = program if isinstance(program, tvm.IRModule) else tvm.IRModule.from_expr(program)
        mod = fused_kernels(mod, resolved) if has_relax(mod) else mod
        with noting() as notes:

            def take_notes(kernel: str, _: tir.PrimFunc) -> None:
                shown = kernel if len(mod.functions) > 1 else ""
                rows.extend([shown, name, *dataclasses.astuple(x)] for name, x in notes.items())
                notes.clear()

            schedule_module(mod, resolved, winners, take_notes)
    kept = [n for n in range(len(_HEADER)) if not rows or any(row[n] for row in rows)]
    return as_table([[escape(row[n]) for n in kept] for row in [_HEADER, *rows]])
