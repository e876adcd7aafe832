"""bfloat16 for the products and convolutions that are no layers, and for tables of embeddings."""

import math
from collections.abc import Sequence
from typing import Any

from tvm import relax
from tvm.ir.transform import Pass

from ..._tirkit import static
from ...graph import (
    Block,
    Dataflow,
    array_of,
    block_pass,
    constant,
    dims,
    operator_of,
    shape_of,
    with_attributes,
)
from ..layout import is_worth_narrowing

_CONVOLUTIONS = [f"nn.conv{n}d{kind}" for n in (1, 2, 3) for kind in ("", "_transpose")]
# A smaller table, or one of short rows, may hold coordinates or the angles of positions.
_LEAST_TABLE, _LEAST_ROW = 2**20, 256
_LEAST_ROWS = 16  # of a product that repays converting an operand at each call


def _rounded(x: relax.Expr, flow: Dataflow) -> relax.Expr:
    """A transpose stays next to the product, which can then read its operand where it lies."""
    if (array := array_of(x)) is not None:
        return constant(array, "bfloat16")
    call: Any = flow.values.get(x)
    if operator_of(call) == "permute_dims":
        return relax.op.permute_dims(_rounded(call.args[0], flow), call.attrs.axes)
    return relax.op.astype(x, "bfloat16")


def _sides(call: relax.Call) -> list[float] | None:
    """A product's rows, the terms of its sum, and its columns. A dynamic extent is infinite."""
    x, weight, result = ([static(n) or math.inf for n in dims(y)] for y in (*call.args, call))
    if operator_of(call) == "matmul":
        rows = math.prod(result[:-1]) if len(weight) == 2 else result[-2:][0]
        return [rows, x[-1], result[-1]] if len(weight) > 1 else None
    outputs = result[str(call.attrs.out_layout).index("C")]
    return [math.inf, math.prod(weight) / outputs, outputs] if call.attrs.groups == 1 else None


def _narrowed(call: Any, flow: Dataflow, has_fast_products: bool) -> relax.Expr | None:
    name = operator_of(call)
    if name == "take" and (table := array_of(call.args[0])) is not None and shape_of(call):
        if table.size < _LEAST_TABLE or table.shape[-1] < _LEAST_ROW or call.attrs.axis != 0:
            return None
        rows = relax.Call(call.op, [constant(table, "bfloat16"), call.args[1]], call.attrs)
        return relax.op.astype(rows, "float32")
    if name not in ("matmul", *_CONVOLUTIONS) or not all(map(shape_of, (call, *call.args))):
        return None
    if (sides := _sides(call)) is None or not is_worth_narrowing(*sides[1:]):
        return None
    has_weights = any(array_of(x) is not None for x in call.args)
    if not has_weights and not (has_fast_products and sides[0] >= _LEAST_ROWS):
        return None
    operands = [_rounded(x, flow) for x in call.args]
    return relax.Call(call.op, operands, with_attributes(call, out_dtype="float32"))


def narrow_products(has_fast_products: bool) -> Pass:
    """Without `has_fast_products`, only constants gain, by the memory that they no longer take."""

    @block_pass("matmul", "take", *_CONVOLUTIONS)
    def narrow_products(bindings: Sequence[relax.Binding], block: Block) -> None:
        flow = Dataflow(bindings)
        for binding in bindings:
            block.replace(binding, _narrowed(binding.value, flow, has_fast_products))

    return narrow_products
