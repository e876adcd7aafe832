"""What `explain` reads from a function's loops."""

from collections.abc import Collection, Sequence

from ..._tirkit import find, static, tir, top_level
from .._notes import is_noting, note_of, note_rule, note_together, note_unscheduled, stage_blocks
from .._stages import is_kernel
from .finish import LANES, PIECES, THREADS, is_marked


def note_nests(
    func: tir.PrimFunc, taken: Collection[int] = (), lifted: Sequence[tir.Stmt] = ()
) -> None:
    """Say what becomes of the loop nests that no rule gets. `taken` are the others' positions."""
    for position, nest in enumerate(top_level(func)):
        if any(map(nest.same_as, lifted)):
            note_rule(nest, "run once, on constants")
        elif position in taken:
            continue
        elif any(map(is_kernel, find(nest, tir.Stmt))):
            note_rule(nest, "a sequential kernel")
        elif is_marked(nest) or any(map(_is_scheduled, find(nest, tir.For))):
            note_rule(nest, "its own loops")
        else:
            note_unscheduled(nest)


def _is_scheduled(loop: tir.For) -> bool:
    return loop.kind != tir.ForKind.SERIAL or bool({LANES, THREADS} & {*loop.annotations})


def _side(loop: tir.For) -> str:
    """The loop's part in a tile, if it has one."""
    extent = loop.annotations.get(PIECES, static(loop.extent) or loop.extent)
    if loop.kind == tir.ForKind.VECTORIZED or {LANES, PIECES} & {*loop.annotations}:
        return f"{extent} lanes"
    return str(extent) if loop.kind == tir.ForKind.UNROLLED else ""


def note_loops(func: tir.PrimFunc) -> None:
    """Say which tile each stage of a scheduled function has, and which loops it shares."""
    for nest in top_level(func) if is_noting() else ():
        blocks, loops = stage_blocks(nest), find(nest, tir.For)[::-1]
        if len(blocks) > 1:
            note_together(blocks)
        for block in blocks:
            own = [x for x in loops if block in {*stage_blocks(x)} or x in {*find(block, tir.For)}]
            note = note_of(block.name_hint)
            around = [x for x in own if own[-1] in {*find(x, tir.For)}]  # an extern may have others
            note.tile = " x ".join(filter(None, map(_side, around)))
            if any(loop.kind == tir.ForKind.PARALLEL for loop in own):
                note.threads = "yes"
            elif any(THREADS in loop.annotations for loop in own):
                note.threads = "by size"
