"""Spreading iterations over a grid of threads."""

from tvm import tirx
from tvm.target import Target

from ...ops._serial import int64
from .._loops import Body
from .._stages import is_constant, sequence, simplify

# Enough warps to hide memory latency, and few enough that several blocks share a multiprocessor.
_THREADS_PER_BLOCK = 256


def threads_per_block(target: Target) -> int:
    return min(_THREADS_PER_BLOCK, int(target.attrs.get("max_num_threads", _THREADS_PER_BLOCK)))


def bind(tag: str, count: tirx.Expr, body: Body) -> tirx.Stmt:
    """A loop whose iterations are the threads or the blocks along `tag`."""
    var = tirx.Var(tag.partition("Idx")[0], count.ty)
    axis = tirx.IterVar(None, tirx.Var(tag, count.ty), tirx.IterVar.ThreadIndex, tag)
    return tirx.For(
        var, tirx.const(0, str(count.ty)), count, tirx.ForKind.THREAD_BINDING, body(var), axis
    )


def only_if(condition: tirx.Expr, stmt: tirx.Stmt) -> tirx.Stmt:
    condition = simplify(condition)
    if isinstance(condition, tirx.IntImm):
        return stmt if condition.value else sequence([])
    return tirx.IfThenElse(condition, stmt, None)


def launch(count: tirx.Expr, target: Target, body: Body) -> tirx.Stmt:
    """One kernel that runs `body(i)` in a thread of its own for each i below `count`."""
    count = simplify(int64(count))
    threads = threads_per_block(target)
    if isinstance(count, tirx.IntImm):
        threads = max(min(threads, count.value), 1)

    def thread(i: tirx.Expr) -> tirx.Stmt:
        return body(i) if is_constant(simplify(count % threads), 0) else only_if(i < count, body(i))

    grid = bind(
        "blockIdx.x",
        tirx.ceildiv(count, threads),
        lambda block: bind("threadIdx.x", int64(threads), lambda t: thread(block * threads + t)),
    )
    return only_if(count > 0, grid)  # a grid of no blocks is an error
