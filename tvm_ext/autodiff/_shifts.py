"""Finding a maximum that only keeps `exp` in range, as a softmax's does.

Add `c` to each element of such a tensor. What follows changes by a multiple of `c`, or by a factor
of `exp(c)` to some power, and the results not at all. So its gradient is exactly 0, and is not
worth the passes that it would take to compute its rounding errors.
"""

from collections.abc import Collection, Sequence
from typing import Any, NamedTuple

from tvm import te, tirx
from tvm.ir.prim import expr_deep_equal

from .._tirkit import TensorKey, is_constant, key_of, substitute, tensor_read
from .._tirkit.solver import mentions
from ._derivatives import function_of
from ._stages import box_of, reads
from ._transpose import combines_by


class _Change(NamedTuple):
    """A value becomes `value * exp(power * c) + times * c`, with the `c` of the element `row`."""

    row: Sequence[tirx.Expr]
    times: int = 0
    power: int = 0


class _Unknown(Exception):
    """A value changes in some other way."""


def is_only_a_shift(op: Any, later: Sequence[Any], needed: Collection[TensorKey]) -> bool:
    """Whether `op` is a maximum on which none of `needed` depends. `later` is in their order."""
    given = op.body[0] if isinstance(op, te.ComputeOp) and op.num_outputs == 1 else None
    if not (isinstance(given, tirx.Reduce) and combines_by(given, tirx.Max)):
        return False
    row = [tirx.const(0) if is_constant(x.dom.extent, 1) else x.var for x in op.axis]
    changes = {key_of(op.output(0)): _Change(row, times=1)}
    try:
        for reader in later:
            is_reached = any(key_of(x) in changes for x in reader.input_tensors)
            if is_reached and (change := _of_stage(reader, changes)) is not None:
                changes[key_of(reader.output(0))] = change
    except _Unknown:
        return False
    return changes.keys().isdisjoint(needed)


def _of_stage(op: Any, changes: dict[TensorKey, _Change]) -> _Change | None:
    if not isinstance(op, te.ComputeOp) or op.num_outputs > 1:
        raise _Unknown
    if not isinstance(given := op.body[0], tirx.Reduce):
        return _of(given, changes)
    around = [given.condition, given.init, [axis.dom for axis in given.axis]]
    if any(key_of(x) in changes for x in reads(around)):
        raise _Unknown
    if (change := _of(given.source[0], changes)) is None:
        return None
    is_within_row = not any(mentions(index, box_of(given.axis)) for index in change.row)
    if change.times or given.init or not (is_within_row and combines_by(given, tirx.Add)):
        raise _Unknown
    return change


def _of(x: tirx.Expr, changes: dict[TensorKey, _Change]) -> _Change | None:
    """How `x` changes, or None if it does not."""
    if not any(key_of(tensor) in changes for tensor in reads(x)):
        return None
    if (tensor := tensor_read(x)) is not None:
        if any(key_of(other) in changes for other in reads(x.args[1:])):
            raise _Unknown
        own, here = changes[key_of(tensor)], zip(box_of(tensor.op.axis), x.args[1:], strict=True)
        return own._replace(row=substitute(list(own.row), dict(here)))
    if isinstance(x, tirx.Cast) and "float" in str(x.ty.dtype):
        return _of(x.value, changes)
    if isinstance(x, tirx.Add | tirx.Sub | tirx.Mul | tirx.Div):
        return _of_pair(x, _of(x.a, changes), _of(x.b, changes))
    name, arguments = function_of(x)
    if name not in ("exp", "log"):
        raise _Unknown
    if (change := _of(arguments[0], changes)) is None:
        return None
    if change.power if name == "exp" else change.times:
        raise _Unknown
    return _Change(change.row, change.power, change.times)


def _of_pair(x: tirx.Expr, a: _Change | None, b: _Change | None) -> _Change | None:
    if (known := a or b) is None:
        return None
    a, b = a or _Change(known.row), b or _Change(known.row)
    sign, is_sum = (
        -1 if isinstance(x, tirx.Sub | tirx.Div) else 1,
        isinstance(x, tirx.Add | tirx.Sub),
    )
    if not all(map(expr_deep_equal, a.row, b.row)):
        raise _Unknown
    if isinstance(x, tirx.Mul) and getattr(x.b, "value", None) == -1:  # a negation
        return a._replace(times=-a.times)
    if (a.power or b.power) if is_sum else (a.times or b.times):
        raise _Unknown
    made = _Change(known.row, a.times + sign * b.times, a.power + sign * b.power)
    return made if made.times or made.power else None
