"""What the rules say of each stage, for `explain` and for the log.

A rule explains itself by one call of `note_rule`. The rest is read from the loops that it leaves.
"""

import contextlib
import logging
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextvars import ContextVar
from dataclasses import dataclass

from tvm import s_tir, tirx

from .._log import LOG
from .._tirkit import Buffer, find, tir
from ._obstacles import has_real_work, obstacle_of
from ._stages import Stage


@dataclass
class Note:
    """Of one stage."""

    rule: str = ""
    tile: str = ""
    threads: str = ""
    fused_with: str = ""
    remark: str = ""  # why it has no schedule, or only a part of one


_NOTES: ContextVar[dict[str, Note]] = ContextVar("notes")


@contextlib.contextmanager
def noting() -> Iterator[dict[str, Note]]:
    """Collect the notes on what is scheduled meanwhile, by the stages' names."""
    token = _NOTES.set(defaultdict(Note))
    try:
        yield _NOTES.get()
    finally:
        _NOTES.reset(token)


def is_noting() -> bool:
    return _NOTES.get(None) is not None


def note_of(name: str) -> Note:
    """The note to write on, which is thrown away unless they are being collected."""
    return _NOTES.get()[name] if is_noting() else Note()


def stage_blocks(stmt: tir.Stmt) -> list[s_tir.SBlock]:
    """The blocks that a user knows by name: the innermost that have axes, and whole externs."""
    blocks = [block for block in find(stmt, s_tir.SBlock) if block.name_hint not in ("root", "")]
    inner = {block: find(block.body, s_tir.SBlock) for block in blocks}
    leaves = [block for block in blocks if not any(part.iter_vars for part in inner[block])]
    parts = {part for block in leaves for part in inner[block]}
    return [block for block in leaves if block not in parts]


def _names(what: Stage | tir.Stmt) -> list[str]:
    blocks = [what.block] if isinstance(what, Stage) else stage_blocks(what)
    stored = (store.buffer.name for store in find(what, tir.BufferStore)) if not blocks else ()
    return list(dict.fromkeys([*(block.name_hint for block in blocks), *stored]))


def note_rule(what: Stage | tir.Stmt, rule: str, detail: object = "", log: bool = True) -> None:
    """Say that `rule` takes a stage, or all those in a statement. A later call overrules it."""
    if not is_noting() and not (log and LOG.isEnabledFor(logging.INFO)):
        return
    for name in _names(what):
        note_of(name).rule = rule
        if log:
            LOG.info("%s: %s%s", name, rule, detail and f", with {detail}")


def note_together(blocks: Sequence[s_tir.SBlock]) -> None:
    """Say that these stages share their outer loops."""
    names = dict.fromkeys(block.name_hint for block in blocks)
    for name in names:
        note_of(name).fused_with = ", ".join(other for other in names if other != name)


def note_unscheduled(nest: tir.Stmt, cause: str | None = None) -> None:
    """Say that no rule takes a loop nest, and why. It is a warning if that will cost time."""
    cause, names = cause or obstacle_of(nest), _names(nest)
    for name in names:
        note_of(name).rule, note_of(name).remark = "no schedule", cause
    if names:
        level = logging.WARNING if has_real_work(nest) else logging.INFO
        LOG.log(level, "%s has no schedule, as %s", ", ".join(names), cause)


def note_fault(stage: Stage, cause: str, is_harmless: bool) -> None:
    """Say that TVM has refused a step of the stage's rule."""
    name = stage.block.name_hint
    note_of(name).remark = "" if is_harmless else f"only partly scheduled: {cause}"
    level = logging.DEBUG if is_harmless else logging.WARNING
    LOG.log(level, "%s is only partly scheduled: %s", name, cause)


def note_inlining(before: tir.PrimFunc, after: tir.PrimFunc) -> None:
    """Say where the stages of `before` that `after` lacks have gone."""
    if not is_noting():
        return
    old, new = stage_blocks(before.body), stage_blocks(after.body)
    hosts: dict[str, list[str]] = {block.name_hint: [block.name_hint] for block in new}
    for block in reversed(old):
        if block.name_hint not in hosts:
            results = {store.buffer for store in find(block, tir.BufferStore)}
            # Its producer now writes its result, or else it is a part of its readers.
            found = [other.name_hint for other in new if _uses(other.writes, results)]
            readers = [other.name_hint for other in old if _uses(other.reads, results)]
            hosts[block.name_hint] = found or [x for own in readers for x in hosts.get(own, ())]
    for name in (block.name_hint for block in old):
        note = note_of(name)  # so that the rows are in the program's order
        if hosts[name] != [name]:
            note.rule, note.fused_with = "inlined", ", ".join(dict.fromkeys(hosts[name]))


def _uses(regions: Sequence[tirx.BufferRegion], buffers: set[Buffer]) -> bool:
    return any(region.source in buffers for region in regions)
