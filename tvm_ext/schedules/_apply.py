"""The list of rules, and applying it."""

from typing import TypeVar

import tvm
from tvm import tirx
from tvm.s_tir.dlight import ApplyDefaultSchedule, ScheduleRule
from tvm.target import Target

from ..errors import InvalidTypeError, UnsupportedError
from . import cpu, gpu
from ._alignment import any_alignment
from ._database import DatabaseLike
from ._targets import TargetLike, is_cpu, is_gpu, resolve_target
from ._tuned import Winners

Schedulable = TypeVar("Schedulable", tirx.PrimFunc, tvm.IRModule)


def rules(target: TargetLike) -> list[ScheduleRule]:
    """Our rules for `target`, in the order to try them, for dlight's `ApplyDefaultSchedule`."""
    target = resolve_target(target)
    if is_cpu(target):
        return [cpu.Stages()]
    if is_gpu(target):
        return [gpu.Dlight(), gpu.Stages()]
    raise UnsupportedError(f"target must be llvm or a GPU, not {target.kind.name}")


def schedule(
    func_or_module: Schedulable,
    target: TargetLike = "llvm",
    *,
    database: DatabaseLike | None = None,
) -> Schedulable:
    """A copy of a PrimFunc, or of a module's PrimFuncs, scheduled for `target`.

    A function marked `tirx.is_scheduled` keeps its loops. On the CPU, every function is made to
    accept arrays of any alignment. With `database`, a folder that `tune` wrote, a function for
    which the search beat our default gets that schedule.
    """
    if isinstance(func_or_module, tirx.PrimFunc):
        return schedule(tvm.IRModule({"main": func_or_module}), target, database=database)["main"]
    if not isinstance(func_or_module, tvm.IRModule):
        kind = type(func_or_module).__name__
        raise InvalidTypeError(f"func_or_module must be a PrimFunc or an IRModule, not {kind}")
    target = resolve_target(target)
    return schedule_module(func_or_module, target, None if database is None else Winners(database))


def schedule_module(mod: tvm.IRModule, target: Target, winners: Winners | None) -> tvm.IRModule:
    mod = mod.clone()
    if winners is not None:
        for name, func in list(mod.functions_items()):
            if (tuned := winners.tuned(func, target)) is not None:
                mod[name] = tuned
    with target:
        mod = ApplyDefaultSchedule(*rules(target))(mod)
    if is_cpu(target):
        for name, func in list(mod.functions_items()):
            if isinstance(func, tirx.PrimFunc):
                mod[name] = any_alignment(func)
    return mod
