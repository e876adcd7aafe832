"""Loop nests that are no stages, such as a sum over the rows of a sparse matrix."""

import tvm
import tvm_ffi
from tvm import s_tir

from ..._tirkit import T, accesses, find, is_constant, substitute, tir, uses
from .._stages import Axis
from .._starts import with_starts_apart
from ._combining import with_our_argmax
from ._launch import each_thread
from ._spatial import iterations, position


def _without_blocks(body: tir.Stmt) -> tir.Stmt:
    """What `body` does, in terms of its loops' variables alone."""

    def opened(realize: s_tir.SBlockRealize) -> tir.Stmt:
        block = realize.block
        values = dict(zip((x.var for x in block.iter_vars), realize.iter_values, strict=True))
        return tir.IfThenElse(realize.predicate, *substitute([block.body, block.init], values))

    return tvm_ffi.structural_map(body, (s_tir.SBlockRealize, opened))


def _is_independent(loop: tir.For) -> bool:
    """Whether each iteration has a slice of its own of every buffer that the loop writes."""
    blocks = find(loop, s_tir.SBlock)
    if find(loop, (tir.Evaluate, tir.DeclBuffer)) or any(x.match_buffers for x in blocks):
        return False  # a buffer may be used by its address
    private = {x.buffer for x in find(loop, tir.AllocBuffer)}
    private.update(buffer for block in blocks for buffer in block.alloc_buffers)
    body = _without_blocks(loop.body)
    every = accesses(body)
    return all(
        any(
            all(at[axis].same_as(loop.loop_var) for own, at in every if own.same_as(buffer))
            for axis in range(len(buffer.shape))
        )
        for buffer in {store.buffer for store in find(body, tir.BufferStore)} - private
    )


def outer_axes(nest: tir.Stmt) -> tuple[list[Axis], tir.Stmt]:
    """The outer loops, as far as their iterations are independent, and what is inside them."""
    axes: list[Axis] = []
    while (
        isinstance(nest, tir.For)
        and nest.step is None
        and not find([nest.min, nest.extent], tvm.ir.TensorLoad)
        and not any(uses(nest.extent, axis.var) for axis in axes)
        and (is_constant(nest.extent, 1) or _is_independent(nest))
    ):
        axes.append(Axis(nest.loop_var, nest.extent))
        var, first = nest.loop_var, nest.min
        nest = nest.body if is_constant(first, 0) else substitute(nest.body, {var: var + first})
    return axes, nest


def emit_nest(nest: tir.Stmt) -> None:
    """A thread for each iteration of the independent outer loops."""
    axes, nest = outer_axes(nest)
    with each_thread(iterations(axes)) as number:
        body = with_starts_apart(with_our_argmax(nest))
        T.add_to_parent(substitute(body, position(number, axes)))
