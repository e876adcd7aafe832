"""How wide a stage's vectors are, and when threads pay."""

from collections.abc import Callable
from typing import Any

import tvm
from tvm import tirx

from ...._machine import Machine
from ...._tirkit import Index, T, accesses, callee_of, ceil_div, find, int64
from ...._vmath import formula_of
from ...checks import is_checked

# Work is counted in steps: one vectorized load, store or arithmetic operation on one element,
# about 0.03 ns. Handing a loop to the pool costs 3-13 us, so threads pay from about 15 us.
_THREADED_STEPS = 2**19
_ACCESS_STEPS = 2
_FORMULA_STEPS = 20  # one of our vectorized intrinsics
_LIBRARY_STEPS = 150  # a call to libm, which is made lane by lane
_INSTRUCTIONS = {"fabs", "floor", "ceil", "trunc", "sqrt", "isnan", "reinterpret", "if_then_else"}
_ARITHMETIC = (tirx.Add, tirx.Sub, tirx.Mul, tirx.Div, tirx.Min, tirx.Max, tirx.Select, tirx.Cast)


def _call_steps(call: tvm.ir.Call) -> int:
    if formula_of(call):
        return _FORMULA_STEPS
    name = callee_of(call)
    return 1 if name.rpartition(".")[2] in _INSTRUCTIONS or is_checked(call) else _LIBRARY_STEPS


def has_calls(root: Any) -> bool:
    """Whether it calls a function or makes a choice. Reading bits as another type is neither."""
    return any(callee_of(call) != "tirx.reinterpret" for call in find(root, tvm.ir.Call))


def steps(body: Any) -> int:
    """A rough cost of one run of `body`."""
    calls = sum(map(_call_steps, find(body, tvm.ir.Call)))
    return _ACCESS_STEPS * len(accesses(body)) + len(find(body, _ARITHMETIC)) + calls


def threads_pay(iterations: Index, steps_each: int) -> tirx.Expr:
    return int64(iterations) >= ceil_div(_THREADED_STEPS, max(steps_each, 1))


def lanes_for(body: Any, machine: Machine) -> int:
    """How many elements of the widest buffer that `body` walks fill a vector register."""
    bits = [8]
    for buffer, indices in accesses(body):
        if find(indices, tirx.Var):
            dtype = tvm.DataType(str(buffer.dtype))
            if dtype.lanes > 1:
                return 1
            bits.append(max(dtype.bits, 32) if "float" in dtype else dtype.bits)
    return max(machine.vector_bits // max(bits), 1)


def either(pays: tirx.Expr, write: Callable[[Any], None]) -> None:
    """`write` a loop with the frame `T.parallel` or `T.serial`, or both if sizes decide."""
    if isinstance(pays, tirx.IntImm):
        write(T.parallel if pays.value else T.serial)
        return
    with T.If(pays):
        with T.Then():
            write(T.parallel)
        with T.Else():
            write(T.serial)
