"""Products that read an operand where it lies, through transposes, reshapes and broadcasts.

Relax does not fuse those into the product after them. For one row, a copy of the weights, or of a
decoder's cache for each head that shares it, would take many times as long as the product.
"""

import functools
import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import tvm
from tvm import relax, te, tirx
from tvm.ir.transform import PassContext, module_pass

from ..._tirkit import Poly, int64, static, unravel
from ...graph import Block, Run, Views, dims, is_shaped, operator_of, rewrite_blocks

# An axis of an operand counts through these: an axis of its base, or else so many repetitions.
_Parts = Sequence[int | tuple[int]]
_SCALES = 2**-10, 2**10  # between which a factor cannot make a likely sum overflow


class _Operand(NamedTuple):
    base: relax.Expr
    axes: Sequence[_Parts]
    scale: float

    @property
    def is_moved(self) -> bool:
        """Whether it has another order than its base, or repeats it."""
        parts = [part for own in self.axes for part in own]
        return any(isinstance(part, tuple) for part in parts) or parts != sorted(parts)


def _extents(x: te.Tensor, parts: _Parts) -> list[tirx.Expr]:
    return [int64(part[0] if isinstance(part, tuple) else x.shape[part]) for part in parts]


def _shape(x: te.Tensor, axes: Sequence[_Parts]) -> list[tirx.Expr]:
    each = (_extents(x, parts) or [int64(1)] for parts in axes)
    return [math.prod(others, start=first) for first, *others in each]


def _element(x: te.Tensor, axes: Sequence[_Parts], indices: Sequence[tirx.Expr]) -> tirx.Expr:
    at: dict[Any, tirx.Expr] = {}
    for parts, index in zip(axes[::-1], indices[::-1], strict=False):
        at |= zip(parts, unravel(index, _extents(x, parts)), strict=True) if parts else ()
    return x(*(at.get(axis, int64(0)) for axis in range(x.ndim)))


def _matmul(a: te.Tensor, b: te.Tensor, operands: Sequence[_Operand], dtype: str) -> te.Tensor:
    first, second = (operand.axes for operand in operands)
    left, right = _shape(a, first), _shape(b, second)
    pairs = itertools.zip_longest(left[-3::-1], right[-3::-1], fillvalue=int64(1))
    batch = [theirs if static(ours) == 1 else ours for ours, theirs in pairs]
    k = te.reduce_axis((0, left[-1]), "k")

    def total(*i: tirx.Var) -> tirx.Expr:
        factors = _element(a, first, [*i[:-1], k.var]), _element(b, second, [*i[:-2], k.var, i[-1]])
        return te.sum(factors[0].astype(dtype) * factors[1].astype(dtype), axis=k)

    y = te.compute([*batch[::-1], left[-2], right[-1]], total, name="matmul")
    if (scale := math.prod(operand.scale for operand in operands)) == 1:
        return y
    return te.compute(y.shape, lambda *i: y(*i) * tirx.const(scale, dtype), name="scaled")


def _parts(run: Run, whole: Sequence[Sequence[Run]]) -> list[Any] | None:
    """The neighbouring axes of the base that a run walks through, if it takes all of them."""
    if not run.stride:
        return None if run.extent.constant is None else [(run.extent.constant,)]
    found, span = list[int](), Poly.of(1)
    for axis, own in reversed(list(enumerate(whole))):
        if own and span != run.extent and own[0].stride == run.stride * span:
            found, span = [axis, *found], span * own[0].extent
    return found if span == run.extent else None


def _operand(x: relax.Expr, views: Views, scaled: bool) -> _Operand:
    """`x` as a view whose matrices have an axis of its base for each side, or else as it is."""
    view = views.of(x, scaled)
    whole = views.whole(view.base).axes
    found: Any = [[_parts(run, whole) for run in runs] for runs in view.axes]
    if not view.start and not any(None in own for own in found):
        axes = [[part for parts in own for part in parts] for own in found]
        is_plain = all(len(own) < 2 and tuple not in map(type, own) for own in axes[-2:])
        made = _Operand(view.base, axes, view.scale)
        if is_plain and made.is_moved and _SCALES[0] < abs(view.scale) < _SCALES[1]:
            return made
    if scaled:
        return _operand(x, views, scaled=False)
    return _Operand(x, [[] if static(n) == 1 else [axis] for axis, n in enumerate(dims(x))], 1)


def _absorb(bindings: Sequence[relax.Binding], block: Block) -> None:
    values = {b.var: b.value for b in bindings if isinstance(b, relax.VarBinding)}
    views = Views(values)
    for binding in bindings:
        call: Any = values.get(binding.var)
        is_product = operator_of(call) == "matmul" and is_shaped(binding.var)
        if not is_product or not all(is_shaped(x) and x.ty.ndim > 1 for x in call.args):
            block.bindings.append(binding)
            continue
        dtype = str(binding.var.ty.dtype)
        # A factor may move to the result, if rounding it there changes only the last place.
        operands = [_operand(x, views, str(x.ty.dtype) == dtype == "float32") for x in call.args]
        if not any(operand.is_moved for operand in operands):
            block.bindings.append(binding)
            continue
        compute = functools.partial(_matmul, operands=operands, dtype=dtype)
        bases = (operand.base for operand in operands)
        made = block.builder.call_te(compute, *bases, primfunc_name_hint="matmul")
        block.emit(made, binding.var)


@module_pass(opt_level=0, name="tvm_ext.AbsorbViews")
def absorb_views(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    return rewrite_blocks(mod, _absorb)
