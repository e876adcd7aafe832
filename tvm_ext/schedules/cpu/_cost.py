"""How wide a stage's vectors are, and when threads pay."""

from typing import Any

import tvm
from tvm import tirx

from ..._tirkit import accesses, find, simplify
from ..._vmath import is_formula

# Work is counted in steps: one vectorized load, store or arithmetic operation on one element,
# about 0.03 ns. Handing a loop to the pool costs 3-13 us, so threads pay from about 15 us.
_THREADED_STEPS = 2**19
_ACCESS_STEPS = 2
_FORMULA_STEPS = 20  # one of our vectorized intrinsics
_LIBRARY_STEPS = 150  # a call to libm, which is made lane by lane
_INSTRUCTIONS = {"fabs", "floor", "ceil", "trunc", "sqrt", "isnan", "reinterpret", "if_then_else"}
_ARITHMETIC = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Min, tirx.Max, tirx.Select, tirx.Cast)


def _call_steps(call: tvm.ir.Call) -> int:
    if is_formula(call):
        return _FORMULA_STEPS
    name = getattr(call.op, "name", "")
    return 1 if name.rpartition(".")[2] in _INSTRUCTIONS else _LIBRARY_STEPS


def steps(body: tirx.Stmt) -> int:
    """A rough cost of one run of `body`."""
    calls = sum(map(_call_steps, find(body, tvm.ir.Call)))
    return _ACCESS_STEPS * len(accesses(body)) + len(find(body, _ARITHMETIC)) + calls


def threads_pay(iterations: tirx.Expr, steps_each: int) -> tirx.Expr:
    return simplify(iterations >= -(-_THREADED_STEPS // max(steps_each, 1)))


def lanes(body: Any, vector_bits: int) -> int:
    """How many elements of the widest buffer that `body` walks fill a vector register."""
    bits = [8]
    for buffer, indices in accesses(body):
        if find(indices, tirx.Var):
            dtype = tvm.DataType(str(buffer.dtype))
            if dtype.lanes > 1:
                return 1
            bits.append(max(dtype.bits, 32) if "float" in dtype else dtype.bits)
    return max(vector_bits // max(bits), 1)
