"""A lowered Relax module as C, which makes the calls that the virtual machine would make.

Every Relax function is inlined, so a tuple needs no memory, and each allocation has one place in
the plan. A loop's recursive driver becomes a C loop.
"""

import math
from collections.abc import Iterable, Sequence
from typing import Any

import tvm
from tvm import relax, tirx

from .._tirkit import dtype_of, tir
from ..errors import UnsupportedError
from ..graph import TURN, operator_of, turn_call
from ._builtins import BUILTINS, CASTS
from ._objects import needs_runtime
from ._values import (
    Scalar,
    Shape,
    Tensor,
    leaves,
    literal,
    lying_in,
    tensors_in,
    type_of,
)
from ._writer import Writer


def _bindings(body: relax.SeqExpr) -> list[relax.Binding]:
    return [binding for block in body.blocks for binding in block.bindings]


def _float(number: float) -> str:
    if math.isfinite(number):
        return number.hex()
    return '__builtin_nan("")' if math.isnan(number) else "-" * (number < 0) + "__builtin_inf()"


def _require_alike(a: Any, b: Any) -> None:
    if type_of(a) != type_of(b):
        raise UnsupportedError("a branch or a loop gives values of different ranks or dtypes")


class Translation:
    def __init__(self, mod: tvm.IRModule, writer: Writer) -> None:
        self._mod, self._c = mod, writer
        self._values: dict[relax.Var, Any] = {}
        self._callers: list[str] = []

    def call(self, name: str, arguments: Sequence[Any]) -> Any:
        """Write the Relax function `name`, and return its value."""
        if name in self._callers:
            raise UnsupportedError(f"its function {name!r} is recursive")
        func = self._mod[name]
        self._callers.append(name)
        self._values.update(zip(func.params, arguments, strict=True))
        result = self._loop(func) if TURN in func.attrs else self._value(func.body)
        self._callers.pop()
        return result

    def _bind(self, bindings: Iterable[relax.Binding]) -> None:
        for binding in bindings:
            self._values[binding.var] = self._value(binding.value)

    def _value(self, x: Any) -> Any:
        if isinstance(x, tirx.IntImm):
            return Scalar(literal(x.value), dtype_of(x))
        if isinstance(x, tirx.FloatImm):
            return Scalar(_float(x.value), dtype_of(x))
        if isinstance(x, relax.Var):
            return self._values[x]
        if isinstance(x, relax.Call):
            return self._call(x)
        if isinstance(x, relax.ShapeExpr):
            return Shape(tuple(self._value(n).code for n in x.values))
        if isinstance(x, relax.Tuple):
            return tuple(map(self._value, x.fields))
        if isinstance(x, relax.TupleGetItem):
            return self._value(x.tuple_value)[x.index]
        if isinstance(x, relax.SeqExpr):
            outer = self._values.copy()  # what a cast finds out holds only within its branch
            self._bind(_bindings(x))
            result, self._values = self._value(x.body), outer
            return result
        if isinstance(x, relax.If):
            return self._branch(x)
        constant = getattr(x, "value", None)  # a dtype or a message
        if constant is None or isinstance(constant, tvm.runtime.Tensor):
            raise UnsupportedError("it uses a function as a value")
        return constant

    def _call(self, call: relax.Call) -> Any:
        callee, operands = call.op, call.args
        if operator_of(call) == "call_builtin_with_ctx":
            callee, operands = call.args[0], call.args[1].fields
        if isinstance(callee, tvm.ir.GlobalVar) and not self._is_extern(callee):
            arguments = list(map(self._value, operands))
            if isinstance(self._mod[callee], relax.Function):
                return self.call(callee.name_hint, arguments)
            self._c.run(callee.name_hint, arguments)
            if not isinstance(call.ty, tvm.ir.PrimType):
                return None
            result = Scalar("", str(call.ty.dtype))
            return self._c.copy(Scalar(f"call->result.value.{result.member}", result.dtype))
        callee = self._mod[callee] if isinstance(callee, tvm.ir.GlobalVar) else callee
        name = str(getattr(callee, "global_symbol", None) or operator_of(call) or "a closure")
        if name not in BUILTINS:
            raise needs_runtime(name)
        result = BUILTINS[name](self._c, *map(self._value, operands))
        if name in CASTS:
            self._values[operands[0]] = result
        return result

    def _is_extern(self, name: tvm.ir.GlobalVar) -> bool:
        return not isinstance(self._mod[name], relax.Function | tir.PrimFunc)

    def _condition(self, x: relax.Expr) -> str:
        value = self._value(x)
        self._c.use(value)
        if isinstance(value, Tensor):
            return f"*(const int{8 * value.item_bytes}_t *)({value.data})"
        return value.code

    def _branch(self, choice: relax.If) -> Any:
        with self._c.block(f"if ({self._condition(choice.cond)})"):
            result = self._c.copy(self._value(choice.true_branch))
        with self._c.block("else"):
            other = self._value(choice.false_branch)
            _require_alike(result, other)
            self._c.assign(result, other)
        return lying_in(result, (x.storages for x in tensors_in(other)))

    def _loop(self, driver: relax.Function) -> Any:
        """`while (state[0]) state = turn(state)`, from the parts of a driver that say so."""
        c, name = self._c, driver.params[1]
        state = c.copy(self._values[name])
        pairs = [(c.storage(), c.storage()) for _ in tensors_in(state)]
        state = self._values[name] = lying_in(state, map(frozenset, pairs))
        head, turn = _bindings(driver.body), turn_call(driver)
        end = next(n for n, binding in enumerate(head) if isinstance(binding.value, relax.If))
        body = _bindings(head[end].value.true_branch)
        with c.loop():
            self._bind(head[:end])
            c.line(f"if (!{self._condition(head[end].value.cond)}) break;")
            self._bind(body[: 1 + next(n for n, x in enumerate(body) if x.same_as(turn))])
            # In new variables first, as one field's next value may be another's current one.
            after = c.copy(self._values[turn.var])
            _require_alike(state, after)
            blocks = iter(pairs)
            for old, new in zip(leaves(state), leaves(after), strict=True):
                if isinstance(new, Tensor):
                    places = ", ".join(map(c.block_of, next(blocks)))
                    c.use((old, new))
                    c.line(f"TVM_TRY(tvm_carry(&{old.data}, {new.data}, {new.bytes}, {places}));")
                    old, new = Shape(old.extents), Shape(new.extents)
                c.assign(old, new)
        return state
