"""What we need of TVM that has no public name. A new release may change any of it."""

import contextlib
from collections.abc import Iterator, Sequence
from typing import Any

import tvm
from tvm import relax, s_tir, te
from tvm.target import Target

TE_FUNCTIONS = te._ffi_api  # where `te.create_prim_func` looks up the function behind it
RELAX_PASSES = relax.transform._ffi_api  # and `relax.transform.Gradient`


def with_type(expr: relax.Expr, kind: tvm.ir.Type) -> relax.Expr:
    """`expr` itself, which has no type yet. The builder would infer one that says less."""
    relax.expr._update_type(expr, kind)
    return expr


@contextlib.contextmanager
def own_block(builder: relax.BlockBuilder, is_dataflow: bool = False) -> Iterator[list[Any]]:
    """A scope whose bindings form a block, outside any function. The list holds it afterwards."""
    made: list[relax.BindingBlock] = []
    (builder._begin_dataflow_block if is_dataflow else builder._begin_binding_block)()
    try:
        yield made
    finally:
        made.append(builder._end_block())


def expression_of(tensor: Any) -> relax.Expr:
    """Of a tensor of `relax.frontend.nn`."""
    return tensor._expr


def has_region_cover(sch: s_tir.Schedule, block: s_tir.StmtSRef) -> bool:
    """Whether the schedule has found that a block's producers write all that it reads."""
    return bool(sch.state._get_cached_flags(block).region_cover)


def viewed_as(tensor: Any, shape: Sequence[int], dtype: str) -> Any:
    return tensor._create_view(shape, dtype)


def complete_rpc_config(config: Any) -> Any:
    """An `RPCConfig`, or for None the environment's, once MetaSchedule has checked it."""
    from tvm.s_tir.meta_schedule.runner import RPCConfig

    return RPCConfig._normalized(config)


def tune_context(mod: tvm.IRModule, target: Target, space: Any, strategy: Any, seed: int) -> Any:
    """A `TuneContext` of one thread. Its constructor spends 40 s importing tensor intrinsics."""
    from tvm.s_tir.meta_schedule import _ffi_api

    context = _ffi_api.TuneContext(
        mod, target, space, strategy, "main", 1, seed, lambda *_log: None
    )
    _ffi_api.TuneContextInitialize(context)
    return context
