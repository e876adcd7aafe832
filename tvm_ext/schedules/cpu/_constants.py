"""What depends only on a function's constant arguments, as a function of its own.

A pipeline marks the arguments that it knows, and runs that prologue once, when it compiles. So a
rule packs constant weights whole, in a stage outside all other loops.
"""

import math
from collections.abc import Sequence
from typing import Any, TypeVar

import tvm
from tvm import tirx

from ..._tirkit import Buffer, find, renewed, sequence, static, tir, top_level, with_fields
from ...records import CONSTANTS
from .._stages import as_stage
from ..checks import checked_parts
from .finish import is_marked

# Of a scheduled function: the one from the constant inputs to what it takes in their place.
PROLOGUE = "tvm_ext.prologue"
# Of a prologue: the inputs that the function still takes. The prologue's results come after them.
_KEPT = "tvm_ext.kept"
_MAX_GROWTH, _SMALL = 16, 2**14  # a larger result is cheaper to compute than to keep
_T = TypeVar("_T")


def constant_arguments(func: tir.PrimFunc) -> list[Buffer]:
    flags = func.attrs.get(CONSTANTS, ())
    return [param for param, flag in zip(func.params, flags, strict=False) if flag]


def _elements(buffer: Buffer) -> float:
    return math.prod(static(extent) or math.inf for extent in buffer.shape)


def constant_stages(func: tir.PrimFunc) -> tuple[list[tir.Stmt], set[Buffer]]:
    """The unscheduled stages that read nothing but constants, and all the constant buffers."""
    constants, stmts = set(constant_arguments(func)), []
    stores = [store.buffer for store in find(func.body, tir.BufferStore)] if constants else []
    temporary = set(func.body.block.alloc_buffers)
    for stmt in top_level(func) if constants else ():
        own = [store.buffer for store in find(stmt, tir.BufferStore)]
        read = {load.source for load in find(stmt, tvm.ir.TensorLoad)}.difference(own)
        if not read or not read <= constants or not temporary.issuperset(own):
            continue
        room = max(_MAX_GROWTH * sum(map(_elements, read)), _SMALL)
        is_alone = sum(buffer in {*own} for buffer in stores) == len(own)
        is_plain = not is_marked(stmt) and not checked_parts(stmt) and as_stage(stmt) is not None
        if is_alone and is_plain and _is_static(stmt) and sum(map(_elements, {*own})) <= room:
            stmts.append(stmt)
            constants.update(own)
    return stmts, constants


def _is_static(stmt: tir.Stmt) -> bool:
    defined = {loop.loop_var for loop in find(stmt, tir.For)}
    defined |= {axis.var for axis in find(stmt, tirx.IterVar)}
    return all(var in defined or tirx.is_buffer_var(var) for var in find(stmt, tirx.Var))


def with_prologue(func: tir.PrimFunc) -> tir.PrimFunc:
    """`func` without its constant stages. It takes their results as arguments instead."""
    lifted, constants = constant_stages(func)
    if not lifted:
        return func
    left = sequence([stmt for stmt in top_level(func) if not any(map(stmt.same_as, lifted))])
    used, buffers = set(find(left, tirx.Var)), func.body.block.alloc_buffers
    count, results = len(func.attrs[CONSTANTS]), [x for x in buffers if x in constants & used]
    kept = [n for n, x in enumerate(func.params[:count]) if x in used or x not in constants]
    private = [x for x in buffers if x in constants - used]
    first = with_fields(func.body, body=sequence(lifted), alloc_buffers=private)
    prologue = tir.PrimFunc([*constant_arguments(func), *results], renewed(first))
    prologue = prologue.with_attr({_KEPT: kept, CONSTANTS: func.attrs[CONSTANTS]})
    body = with_fields(
        func.body, body=left, alloc_buffers=[x for x in buffers if x not in constants]
    )
    params = [*(func.params[n] for n in kept), *results, *func.params[count:]]
    return tir.PrimFunc(params, body, attrs=func.attrs).with_attr(PROLOGUE, prologue)


def prologue_inputs(prologue: tir.PrimFunc, arguments: Sequence[_T]) -> list[_T]:
    """Of the arguments that a function took before it was scheduled, those of its prologue."""
    return [x for x, flag in zip(arguments, prologue.attrs[CONSTANTS], strict=False) if flag]


def after_prologue(
    prologue: tir.PrimFunc, arguments: Sequence[Any], results: Sequence[Any]
) -> list[Any]:
    """The arguments of the scheduled function, from those and the prologue's results."""
    kept = [arguments[int(number)] for number in prologue.attrs[_KEPT]]
    return [*kept, *results, *arguments[len(prologue.attrs[CONSTANTS]) :]]
