"""The list of rules, and applying it."""

from collections.abc import Callable, Sequence
from typing import TypeAlias, TypeVar

import tvm
import tvm_ffi
from tvm import s_tir
from tvm.s_tir.dlight import ScheduleRule
from tvm.target import Target

from .._interrupts import interruptible
from .._log import LOG
from .._machine import Machine
from .._tirkit import TargetLike, find, is_cpu, resolve_target, tir
from ..errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ..records import DatabaseLike, Winners, open_winners
from . import cpu, gpu
from ._alignment import any_alignment
from ._notes import note_rule
from ._tensors import Buildable, as_program
from ._tuned import tuned_function, tuned_schedule

Schedulable = TypeVar("Schedulable", tir.PrimFunc, tvm.IRModule)
Noting: TypeAlias = Callable[[str, tir.PrimFunc], None] | None  # of a name and its function


def rules(target: TargetLike) -> list[ScheduleRule]:
    """Our rules for `target`, in the order to try them, for dlight's `ApplyDefaultSchedule`."""
    target = resolve_target(target)
    if is_cpu(target):
        return [cpu.Stages()]
    if target.kind.name == "cuda":
        return [gpu.Stages()]
    raise UnsupportedError(f"target must be llvm or cuda, not {target.kind.name}")


@interruptible()
def default_schedule(
    func: Buildable, target: TargetLike = "llvm", *, database: DatabaseLike | None = None
) -> s_tir.Schedule:
    """Our schedule for one function, with its trace, to read, replay or take further.

    `func` is a PrimFunc, a module of one, or a list of tensors. What no primitive can say is an
    annotation in the trace. The module is right as it stands, and `schedule` or `build` carries the
    annotations out, which gives it its speed. With `database`, as for `schedule`, it is the winning
    schedule if there is one.
    """
    target, program = resolve_target(target), as_program(func)
    if isinstance(program, tvm.IRModule):
        functions = list(program.functions.values())
        if len(functions) != 1 or not isinstance(functions[0], tir.PrimFunc):
            raise InvalidValueError(
                f"func must hold one PrimFunc alone, not {len(functions)} functions"
            )
        [program] = functions
    winners = open_winners(database)
    if winners and (tuned := tuned_schedule(winners, program, target)) is not None:
        return tuned
    if is_cpu(target):
        return cpu.traced_schedule(program, target)
    with target:
        made = (rule.apply(program, target, False) for rule in rules(target))
        return next((sch for sch in made if sch is not None), None) or s_tir.Schedule(program)


def schedule(
    func_or_module: Schedulable,
    target: TargetLike = "llvm",
    *,
    database: DatabaseLike | None = None,
) -> Schedulable:
    """A copy of a PrimFunc, or of a module's PrimFuncs, scheduled for `target`.

    A function marked `tirx.is_scheduled` keeps its loops. On the CPU, every function gets our
    arithmetic and checks, and takes arrays of any alignment. With `database`, a folder that `tune`
    or MetaSchedule wrote or a `meta_schedule.Database`, a function that has a winner there gets
    that schedule.
    """
    if isinstance(func_or_module, tir.PrimFunc):
        return schedule(tvm.IRModule({"main": func_or_module}), target, database=database)["main"]
    if not isinstance(func_or_module, tvm.IRModule):
        kind = type(func_or_module).__name__
        raise InvalidTypeError(f"func_or_module must be a PrimFunc or an IRModule, not {kind}")
    target = resolve_target(target)
    return schedule_module(func_or_module, target, open_winners(database))


def schedule_module(
    mod: tvm.IRModule, target: Target, winners: Winners | None, note: Noting = None
) -> tvm.IRModule:
    mod, in_order = mod.clone(), rules(target)
    for name, func in list(mod.functions_items()):
        if isinstance(func, tir.PrimFunc):
            with interruptible():
                func = _scheduled(name.name_hint, func, target, in_order, winners)
                mod[name] = func = any_alignment(_without_scopes(func)) if is_cpu(target) else func
            if note is not None:
                note(name.name_hint, func)
    return mod


def _without_scopes(func: tir.PrimFunc) -> tir.PrimFunc:
    """Drop the frames of `T.seq_scope`, which mean nothing, and of which TVM's LLVM code warns."""

    def opened(attr: tir.AttrStmt) -> tir.Stmt:
        return attr.body if attr.attr_key == "pragma_scope" else attr

    return tvm_ffi.structural_map(func, (tir.AttrStmt, opened))


def _scheduled(
    name: str,
    func: tir.PrimFunc,
    target: Target,
    in_order: Sequence[ScheduleRule],
    winners: Winners | None,
) -> tir.PrimFunc:
    if func.attrs.get("tirx.is_scheduled"):
        LOG.debug("%s: it is scheduled already", name)
        note_rule(func.body, "scheduled already", log=False)
        is_computed = any(block.iter_vars for block in find(func.body, s_tir.SBlock))
        on_cpu = is_cpu(func.attrs.get("target", target))
        return cpu.completed(func, Machine.of(target)) if on_cpu and is_computed else func
    if winners and (tuned := tuned_function(winners, func, target)) is not None:
        LOG.info("%s: the tuned schedule from %s", name, winners.source)
        return tuned
    for rule in in_order:
        with target:
            sch = rule.apply(func, func.attrs.get("target", target), False)
        if sch is not None:
            LOG.info("%s: the rule %s", name, type(rule).__name__)
            return sch.mod["main"].with_attr("tirx.is_scheduled", True)
    LOG.info("%s: no rule takes it, so it keeps its loops", name)
    return func
