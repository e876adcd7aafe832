"""Values that are known while converting: constants, and arithmetic on shapes."""

from collections.abc import Hashable

import numpy as np
import tvm
from tvm import relax

from .._tirkit import is_unwieldy, simplified, structural_key
from ..graph import array_of, constant, evaluate_call, evaluate_kernel, extents_array

_INDEX_ARITHMETIC = {
    f"relax.{name}" for name in ("add", "subtract", "multiply", "astype", "reshape", "concat")
}


class Folder:
    """Binds expressions, and keeps track of the values that are known."""

    def __init__(self, builder: relax.BlockBuilder) -> None:
        self._builder = builder
        self._symbolic: dict[relax.Var, np.ndarray] = {}
        self._integers: dict[Hashable, relax.Var] = {}

    def nested(self) -> "Folder":
        """A folder for a region, of whose variables this one learns nothing."""
        inner = Folder(self._builder)
        inner._symbolic, inner._integers = self._symbolic.copy(), self._integers.copy()
        return inner

    def value(self, x: relax.Expr) -> np.ndarray | None:
        return array_of(x) if isinstance(x, tvm.ir.GenericConst) else self._symbolic.get(x)

    def emit(self, expr: relax.Expr) -> relax.Expr:
        """A constant if `expr` has a fixed value, and otherwise a variable bound to it."""
        if isinstance(expr, relax.Var | tvm.ir.GenericConst):
            return expr
        if not (isinstance(expr, relax.Call) and isinstance(expr.op, tvm.ir.Op)):
            return self._builder.emit(expr)
        arguments = [self._argument(argument) for argument in expr.args]
        call = self._builder.normalize(relax.Call(expr.op, arguments, expr.attrs, expr.ty_args))
        if call.op.name == "relax.call_tir":
            value = evaluate_kernel(call, self._builder.get()[call.args[0]])
        else:
            value = evaluate_call(call, self.value)
        if value is not None and value.dtype == object:
            if any(map(is_unwieldy, value.flat)):
                return self._builder.emit(call)
            value = extents_array([simplified(n) for n in value.flat]).reshape(value.shape)
            if not all(isinstance(n, int) for n in value.flat):
                # Unless a kernel reads this variable, it is removed at the end.
                variable = self._builder.emit(call)
                self._symbolic[variable] = value
                return variable
        return self._bound(call) if value is None else constant(value, str(call.ty.dtype))

    def _bound(self, call: relax.Call) -> relax.Var:
        """A program may compute an index anew for each use. With one variable, it is read once."""
        rank, dtype = getattr(call.ty, "ndim", None), str(getattr(call.ty, "dtype", ""))
        if not (rank in (0, 1) and "int" in dtype and call.op.name in _INDEX_ARITHMETIC):
            return self._builder.emit(call)
        if (key := structural_key(call)) not in self._integers:
            self._integers[key] = self._builder.emit(call)
        return self._integers[key]

    def _argument(self, x: relax.Expr) -> relax.Expr:
        if isinstance(x, relax.Tuple):
            return relax.Tuple([self._argument(field) for field in x.fields])
        return self.emit(x) if isinstance(x, relax.Call) and not tvm.ir.is_prim_expr(x) else x
