"""Why a loop nest is no stage, and whether that matters."""

import tvm
from tvm import s_tir

from .._tirkit import SCAN, find, static, tir, uses
from ._stages import as_accumulation, as_stage, read_stage

_REAL_WORK = 2**14  # iterations, which in scalars take about as long as it takes threads to pay
VARYING_EXTENT = 32  # a guess, for a loop whose length depends on the data or on another loop


def _varies(loop: tir.For, loops: list[tir.For]) -> bool:
    bounds = [loop.min, loop.extent]
    return bool(find(bounds, tvm.ir.TensorLoad)) or any(uses(bounds, x.loop_var) for x in loops)


def has_real_work(nest: tir.Stmt) -> bool:
    """Whether its loops may run long enough for a schedule to matter. Symbolic ones may."""
    loops, counts = find(nest, tir.For), dict[tir.Stmt, int]()
    for loop in find(nest, (tir.For, tir.While)):  # the inner ones first
        is_counted = isinstance(loop, tir.For) and not _varies(loop, loops)
        extent = static(loop.extent) if is_counted else VARYING_EXTENT
        inner = (counts[x] for x in find(loop.body, (tir.For, tir.While)))
        counts[loop] = (_REAL_WORK if extent is None else extent) * max(inner, default=1)
    inside = {x for loop in counts for x in find(loop.body, (tir.For, tir.While))}
    return sum(count for loop, count in counts.items() if loop not in inside) >= _REAL_WORK


def obstacle_of(nest: tir.Stmt) -> str:
    """Why the rules leave `nest` alone, as words to follow "as"."""
    blocks, loops = find(nest, s_tir.SBlock), find(nest, tir.For)
    if any(SCAN in block.annotations for block in blocks):
        return "it is a scan, whose steps only jit, build and schedule take apart, on the CPU"
    if not any(block.iter_vars for block in blocks):
        return "it is a te.extern or plain loops, and marks none as T.parallel or T.vectorized"
    if any(_varies(loop, loops) for loop in loops):
        return "the bounds of a loop depend on the data or on another loop"
    if read_stage(nest) is None:
        return "it is not one block in a perfect nest, with each loop bound to one of its axes"
    if as_stage(nest) is not None:
        return "it needs a rewrite first, as of a range that does not start at 0"
    if as_accumulation(nest) is not None:
        return "it adds to what its result holds, in a way that cannot start from zero"
    return "its iterations may depend on one another: stores may collide, or it reads its result"
