"""The Relax module that a conversion ends in."""

import contextlib
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import tvm
from tvm import relax, tirx

from .._tirkit import find, is_unwieldy
from ..relax import IsolateCollectives
from ._bounds import upper_bounds
from ._checks import check_size
from ._context import Context, with_shape
from ._terms import Term

# On `main`, if data decide some size: for each result, the most that each extent can be, or -1.
RESULT_BOUNDS = "tvm_ext.result_bounds"


def build_module(
    ctx: Context,
    convert: Callable[[], Sequence[Term]],
    attributes: Mapping[str, Any],
    has_regions: bool = False,
) -> tvm.IRModule:
    """A module whose `main` takes `ctx.parameters` and gives the results of `convert()`.

    One result is returned as it is, and several as a tuple. `has_regions` says whether `convert`
    may make a branch, a loop or a list, none of which can stand in a dataflow block.
    """
    builder = ctx.builder
    with builder.function("main", ctx.parameters, dict(attributes)):
        result = relax.Tuple([])
        try:
            with contextlib.nullcontext() if has_regions else builder.dataflow():
                items = [x.expr for x in convert()]
                emit = builder.emit if has_regions else builder.emit_output
                result = emit(items[0] if len(items) == 1 else relax.Tuple(items))
        finally:
            # After a refusal too, or TVM logs a warning about the unfinished function.
            builder.emit_func_output(result)
    mod = builder.finalize()
    if ctx.limits and not find([var.ty for var in ctx.parameters], tirx.Var):
        shapes = [list(getattr(x.ty.shape, "values", ())) for x in items]
        mod["main"] = mod["main"].with_attr(RESULT_BOUNDS, upper_bounds(shapes, ctx.limits))
    if has_regions:
        # Its lists are its own, so a caller sees no effect.
        mod["main"] = mod["main"].with_attr("relax.force_pure", True)
        mod = relax.transform.ConvertToDataflow(1)(mod)
    # Most arithmetic on shapes has been folded, and nothing reads its tensors.
    return relax.transform.DeadCodeElimination()(IsolateCollectives()(mod))


def within_limits(x: Term) -> Term:
    """An operation's result, refused if too large, and with a variable for each unwieldy extent."""
    if not isinstance(getattr(x.expr.ty, "shape", None), relax.ShapeExpr):
        return x
    check_size(x.shape)
    if not any(map(is_unwieldy, x.shape)):
        return x
    return Term(x.ctx, with_shape(x.ctx, x.expr, x.ctx.new_shape(x.shape, "the result")))
