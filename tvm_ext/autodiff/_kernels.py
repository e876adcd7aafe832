"""The gradients of externs whose meaning we know, and of operators that bring their own."""

import inspect
import operator
from collections.abc import Callable, Sequence

from tvm import te, tirx

from .._tirkit import OPERATOR, dtype_of, outputs_of
from .._vmath import real
from ..ops import CHECK, Call, scan
from ._derivatives import Chain, Flow
from ._folds import scanned
from ._scatter import SCATTER, Scatter
from ._stages import NoGradient, stage
from ._transpose import Share, shares


def operands_of(call: Call) -> dict[str, te.Tensor]:
    """The tensors that a call of an operator was given, by the names of its parameters."""
    args, kwargs = call.arguments
    given = inspect.signature(call.operator.compute).bind(*args, **kwargs).arguments
    return {name: x for name, x in given.items() if isinstance(x, te.Tensor)}


def through_call(
    call: Call, heads: Sequence[te.Tensor | None], is_active: Callable[[te.Tensor], bool]
) -> list[Share]:
    entry, operands, (args, kwargs) = call.operator, operands_of(call), call.arguments
    signature = inspect.signature(entry.compute)
    given = signature.bind(*args, **kwargs).arguments
    filled = [
        zeros_like(y) if dy is None else dy for y, dy in zip(call.results, heads, strict=True)
    ]
    if entry.gradient is None:
        return [Share(operands["x"], entry.compute(**given | {"x": filled[0]}), False)]
    first = (
        (filled[0], call.results[0]) if len(filled) == 1 else (tuple(filled), tuple(call.results))
    )
    made = entry.gradient(*first, *args, **kwargs)
    names = [name for name in entry.differentiable if name in operands]
    found = dict(zip(names, made if isinstance(made, tuple | list) else [made], strict=False))
    for name, x in operands.items():
        if is_active(x) and found.get(name) is None:
            raise NoGradient(f"{call.name} has none by its argument {name!r}")
    return [Share(operands[name], dx, True) for name, dx in found.items() if dx is not None]


def zeros_like(x: te.Tensor) -> te.Tensor:
    return stage(x.shape, lambda *_: tirx.const(0, dtype_of(x)), f"d_{x.op.name}")


def through_kernel(
    op: te.ExternOp, head: te.Tensor | None, is_active: Callable[[te.Tensor], bool]
) -> list[Share]:
    """`head` is the gradient of the first result, which is all that our kernels hand on."""
    name = op.attrs.get(OPERATOR)
    if head is not None and SCATTER in op.attrs:
        box, indices, needs, value = Scatter.of(op)
        return shares(box, Chain(is_active).flows(value, Flow(head(*indices), True, needs)), True)
    if head is not None and name == CHECK:
        return [Share(op.inputs[0], head, True)]
    if head is not None and name == "scan" and op.attrs.get("combine") == "add":
        settings = bool(op.attrs["exclusive"]), not op.attrs["reverse"], int(op.attrs["axis"])
        return [Share(op.inputs[0], scan(head, operator.add, 0, *settings), True)]
    raise NoGradient("it is a te.extern, so give its operator a gradient, or write it as computes")


def as_running_product(op: te.ExternOp) -> list[te.Tensor] | None:
    """The results of our kernel for a running product, by a `te.scan`."""
    if op.attrs.get(OPERATOR) != "scan" or op.attrs.get("combine") != "mul":
        return None
    [x], axis = op.inputs, int(op.attrs["axis"])
    length, others = x.shape[axis], [*x.shape[:axis], *x.shape[axis + 1 :]]
    state = te.placeholder([length + 1, *others], dtype_of(x), op.name)

    def place(step: tirx.Expr) -> tirx.Expr:
        return length - 1 - step if op.attrs["reverse"] else step

    def step(time: tirx.Var, *at: tirx.Var) -> tirx.Expr:
        return state(time - 1, *at) * x(*at[:axis], place(time - 1), *at[axis:])

    one = tirx.const(1, dtype_of(length))
    first = stage([one, *others], lambda *at: real(1, state(*at)), op.name)
    [rows] = scanned(op.name, [first], [stage(state.shape, step, op.name)], [state])

    def element(*at: tirx.Var) -> tirx.Expr:
        return rows(place(at[axis]) + int(not op.attrs["exclusive"]), *at[:axis], *at[axis + 1 :])

    return [stage(x.shape, element, op.name), *outputs_of(op)[1:]]
