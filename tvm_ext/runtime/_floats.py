"""Floats that change from call to call, as arguments of the kernel.

The function gets a stand-in for such a float. Python's arithmetic on it is recorded as a formula,
and a comparison as a condition on the call. Where it meets a tensor it becomes a 0-D input.
"""

import operator
from collections.abc import Callable, Sequence
from typing import Any, NoReturn, TypeAlias

import numpy as np
import tvm
import tvm_ffi
from tvm import te, tirx

from .._tirkit import (
    dtype_of,
    find,
    key_of,
    outputs_of,
    rewritten,
    tensor_read,
    upstream,
    with_values,
)
from ._state import float_bits

FLOATS = frozenset({float, np.float64, np.float32})
# A constant gives the best code, so the first few values get a kernel each, as shapes do.
_EXACT_COMPILES = 3

_Formula: TypeAlias = Callable[[Sequence[float]], Any]  # of a call's floats


class Floats:
    """What one trace did with a call's floats, of which those at `varying` may change."""

    def __init__(self, values: Sequence[float], varying: frozenset[int], dtype: str) -> None:
        self.values, self._dtype = values, dtype
        self.inputs: list[te.Tensor] = []
        self._formulas: list[_Formula] = []
        self._conditions: list[tuple[_Formula, bool]] = []
        self._fixed = [(n, float_bits(x)) for n, x in enumerate(values) if n not in varying]
        self.stand_ins = [
            _Varying(self, operator.itemgetter(n)) if n in varying else x
            for n, x in enumerate(values)
        ]

    def new_input(self, formula: _Formula) -> tirx.Expr:
        self._formulas.append(formula)
        self.inputs.append(te.placeholder((), self._dtype, f"float{len(self.inputs)}"))
        return self.inputs[-1]()

    def outcome(self, condition: _Formula) -> bool:
        self._conditions.append((condition, bool(condition(self.values))))
        return self._conditions[-1][1]

    def arrays(self, values: Sequence[float]) -> list[np.ndarray] | None:
        """The arrays for `inputs`, or None if the function would go another way at `values`."""
        if any(float_bits(values[n]) != bits for n, bits in self._fixed):
            return None
        if any(bool(condition(values)) != outcome for condition, outcome in self._conditions):
            return None
        return [np.array(formula(values), self._dtype) for formula in self._formulas]

    def as_constants(self, tensors: Sequence[te.Tensor]) -> list[te.Tensor] | None:
        """`tensors`, with a constant for each of `inputs`. None if that would have more digits."""
        pairs = zip(self.inputs, self._formulas, strict=True)
        known = {key_of(x): tirx.const(float(f(self.values)), self._dtype) for x, f in pairs}

        def constant(call: tvm.ir.Call) -> tirx.Expr:
            return call if (x := tensor_read(call)) is None else known.get(key_of(x), call)

        def replaced(body: Any) -> Any:
            return tvm_ffi.structural_map(body, (tvm.ir.Call, constant))

        bodies = [op.body for op in upstream(tensors) if isinstance(op, te.ComputeOp)]
        widened = [x.value for x in find(bodies, tirx.Cast) if dtype_of(x) == "float64"]
        if any(constant(x) is not x for x in find(widened, tvm.ir.Call)):
            return None
        return rewritten(
            tensors,
            lambda op: outputs_of(
                with_values(op, replaced) if isinstance(op, te.ComputeOp) else op
            ),
        )


def _binary(function: Callable[[Any, Any], Any], mirror: Any = None) -> Callable[..., Any]:
    """A comparison has a `mirror`, which Python would call on a tensor's element instead."""

    def method(self: "_Varying", other: Any) -> Any:
        if other is None or isinstance(other, str):
            return NotImplemented
        if not isinstance(other, _Varying | int | float | np.number):
            return mirror(other, self.asobject()) if mirror else function(self.asobject(), other)
        ours, theirs = (
            self.formula,
            other.formula if isinstance(other, _Varying) else lambda _: other,
        )

        def formula(values: Sequence[float]) -> Any:
            return function(ours(values), theirs(values))

        return self.floats.outcome(formula) if mirror else _Varying(self.floats, formula)

    return method


def _both_ways(function: Callable[[Any, Any], Any]) -> tuple[Callable[..., Any], ...]:
    return _binary(function), _binary(lambda a, b: function(b, a))


class _Varying(tvm_ffi.ObjectConvertible):
    """It is no `float`, so that whatever would read its value unseen, as `math` does, fails."""

    __array_ufunc__ = None

    def __init__(self, floats: Floats, formula: _Formula) -> None:
        self.floats, self.formula = floats, formula
        self._read: tirx.Expr | None = None

    def asobject(self) -> tirx.Expr:
        if self._read is None:
            self._read = self.floats.new_input(self.formula)
        return self._read

    __add__, __radd__ = _both_ways(operator.add)
    __sub__, __rsub__ = _both_ways(operator.sub)
    __mul__, __rmul__ = _both_ways(operator.mul)
    __truediv__, __rtruediv__ = _both_ways(operator.truediv)
    __pow__, __rpow__ = _both_ways(operator.pow)
    __lt__, __le__ = _binary(operator.lt, operator.gt), _binary(operator.le, operator.ge)
    __gt__, __ge__ = _binary(operator.gt, operator.lt), _binary(operator.ge, operator.le)
    __eq__, __ne__ = _binary(operator.eq, operator.eq), _binary(operator.ne, operator.ne)

    def __neg__(self) -> "_Varying":
        return _Varying(self.floats, lambda values: -self.formula(values))

    def __abs__(self) -> "_Varying":
        return _Varying(self.floats, lambda values: abs(self.formula(values)))

    def __bool__(self) -> bool:
        return self.floats.outcome(self.formula)

    def __str__(self) -> NoReturn:
        raise TypeError("a float that changes has no text")


class FloatHistory:
    """The floats that one function has been compiled for."""

    def __init__(self) -> None:
        self._seen: list[tuple[bytes, ...]] = []
        self._varied: frozenset[int] = frozenset()

    def varying(self, values: Sequence[float]) -> frozenset[int]:
        """Take note of a call's floats, and give the places of those that should be inputs."""
        bits = tuple(map(float_bits, values))
        if bits not in self._seen and len(self._seen) <= _EXACT_COMPILES:
            self._seen.append(bits)
        self._varied |= {n for n, first in enumerate(self._seen[0]) if bits[n] != first}
        return self._varied if len(self._seen) > _EXACT_COMPILES else frozenset()
