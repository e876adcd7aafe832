"""What an attention computes, and where its tensors lie."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tvm import te, tirx

from .._tirkit import Index, ceil_div, divide, int64, serial_kernel, snapshot, static, tir


class Matrices(NamedTuple):
    """A batch of matrices inside a tensor. A row's elements are neighbours."""

    shape: Sequence[Index]  # of the tensor
    start: Index
    batch: Sequence[tuple[Index, Index]]  # extents and strides, the outermost first
    row_stride: Index

    def first(self, number: tirx.Expr) -> tirx.Expr:
        """Where one of the matrices begins."""
        offset = int64(self.start)
        for extent, stride in reversed(self.batch):
            number, position = divide(number, extent)
            offset += position * stride
        return snapshot(offset)


class Attention(NamedTuple):
    batch: Index
    queries: Index
    keys: Index
    key_width: int
    value_width: int
    tensors: Sequence[Matrices]  # Q, K, V and the result
    scale: float  # of Q
    score: tirx.Expr  # what becomes of each score
    variables: Sequence[tirx.Var]  # that stand in it for the score, and for each operand
    zeroes_masked_rows: bool  # a query whose scores are all -inf gives 0, and not NaN
    # Each has one row for all queries, or else is as `in_query_blocks` gives it.
    operands: Sequence[Matrices]
    by_query: Sequence[bool]
    zeroes_nan_rows: bool = False  # a query whose weights are NaN gives 0
    ahead: Index | None = None  # if it is causal, query `i` sees the keys up to `i + ahead`


def in_query_blocks(x: te.Tensor, block: int, keys: Index) -> te.Tensor:
    """`[..., queries, keys or 1]` as float32 `[..., blocks, keys, block]`."""
    *batch, queries, columns = x.shape

    def element(*index: tirx.Expr) -> tirx.Expr:
        *outer, number, key, lane = index
        query = tirx.min(number * block + lane, queries - 1)
        return x(*outer, query, 0 if static(columns) == 1 else key).astype("float32")

    shape = [*batch, ceil_div(queries, block), int64(keys), int64(block)]
    return te.compute(shape, element, name="by_query")


def as_function(
    spec: Attention, scalars: Sequence[tirx.Var], body: Callable[..., None]
) -> tir.PrimFunc:
    """It takes Q, K, V and the operands, and then the `scalars` that no shape gives."""
    *inputs, output = (list(map(int64, x.shape)) for x in spec.tensors)
    inputs += [list(map(int64, x.shape)) for x in spec.operands]
    tensors = {f"input{n}": te.placeholder(x, name=f"input{n}") for n, x in enumerate(inputs)}
    made = serial_kernel("attention", body, tensors, {"output": (output, "float32")})
    func = te.create_prim_func([*tensors.values(), *scalars, *made])
    return func.with_attr("tirx.is_scheduled", True)
