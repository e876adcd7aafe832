"""How a GPU starts and combines the parts of a reduction whose terms may be taken in any order."""

from collections.abc import Sequence
from typing import NamedTuple

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from ..._tirkit import FLOATS, cast, dtype_of, find, sequence, tir, with_fields, working_dtype
from .._folds import Fold, as_fold, plain_stores
from .._stages import bound_to
from ._arithmetic import c_cast

_NO_INDEX = -1  # where TOPI starts an argmax


class Folding(NamedTuple):
    """A block's reduction, in terms of the block's variables."""

    fold: Fold
    stores: list[tir.BufferStore]
    starts: list[tirx.Expr]

    def combine(self, old: Sequence[tirx.Expr], new: Sequence[tirx.Expr]) -> list[tirx.Expr]:
        fold, number = self.fold, self.fold.argument
        if number is None:
            return [kind(a, b) for kind, a, b in zip(fold.operations, old, new, strict=True)]
        # TVM cannot test a bfloat16 for NaN. Without its sign, the start loses every tie.
        dtypes = list(map(dtype_of, old))
        sides = [[cast(x, working_dtype(dtype_of(x))) for x in side] for side in (old, new)]
        is_first = fold.operations[number] is tirx.Min
        for side in sides if is_first else ():
            side[number] = c_cast(side[number], f"u{dtypes[number]}")
        made = fold.combine(sides[0], sides[1])
        made[number] = c_cast(made[number], dtypes[number]) if is_first else made[number]
        return list(map(cast, made, dtypes))

    @property
    def may_restart(self) -> bool:
        """Whether each of many threads may begin from `starts`."""
        for number, (kind, start) in enumerate(zip(self.fold.operations, self.starts, strict=True)):
            if not isinstance(start, tirx.IntImm | tirx.FloatImm):
                return False
            if number == self.fold.argument:
                if start.value != _NO_INDEX or find(self.fold.terms[number], tvm.ir.TensorLoad):
                    return False
            elif kind in (tirx.Add, tirx.Mul) and start.value != int(kind is tirx.Mul):
                return False
        return True


def as_folding(block: s_tir.SBlock) -> Folding | None:
    stores = plain_stores(block.body) if block.init is not None else None
    if not stores or (fold := as_fold(stores)) is None:
        return None
    starts = {store.buffer: store.value for store in plain_stores(block.init) or ()}
    if len(starts) != len(stores) or any(store.buffer not in starts for store in stores):
        return None
    return Folding(fold, stores, [starts[store.buffer] for store in stores])


def from_infinity(func: tir.PrimFunc) -> tir.PrimFunc:
    """TE starts a maximum from the lowest finite float, which would be the result for all -inf.

    One whose terms are already shared among threads keeps that start, by which TVM recognises it.
    """
    threads = {x.loop_var for x in find(func.body, tir.For) if x.thread_binding is not None}

    def restarted(realize: s_tir.SBlockRealize) -> s_tir.SBlockRealize:
        terms = bound_to(realize, tirx.IterVar.CommReduce)
        if (folding := as_folding(realize.block)) is None or threads & {*find(terms, tirx.Var)}:
            return realize
        better = {}
        for number, (kind, start) in enumerate(
            zip(folding.fold.operations, folding.starts, strict=True)
        ):
            if kind in (tirx.Min, tirx.Max) and (dtype := dtype_of(start)) in FLOATS:
                stock = tirx.max_value(dtype) if kind is tirx.Min else tirx.min_value(dtype)
                if tvm_ffi.structural_equal(start, stock):
                    better[folding.stores[number].buffer] = folding.fold.identity(number, dtype)
        if not better:
            return realize
        firsts = plain_stores(realize.block.init) or []
        init = [tir.store(x.buffer, better.get(x.buffer, x.value), x.indices) for x in firsts]
        return with_fields(realize, init=sequence(init))

    return tvm_ffi.structural_map(func, (s_tir.SBlockRealize, restarted))


def with_our_argmax(nest: tir.Stmt) -> tir.Stmt:
    """`nest`, in whose loops an argmax takes NaN as the extreme, and a row of -inf has an index."""

    def stepped(realize: s_tir.SBlockRealize) -> s_tir.SBlockRealize:
        folding = as_folding(realize.block)
        if folding is None or folding.fold.argument is None or not folding.may_restart:
            return realize
        old = [tirx.BufferLoad(x.buffer, x.indices) for x in folding.stores]
        new = [tirx.Var("best", x.ty) for x in old]
        steps = map(tir.Bind, new, folding.combine(old, folding.fold.terms))
        stores = [tir.store(x.source, var, x.indices) for x, var in zip(old, new, strict=True)]
        return with_fields(realize, body=sequence([*steps, *stores]))

    return tvm_ffi.structural_map(nest, (s_tir.SBlockRealize, stepped))
