"""`tvm.compile`, with our schedules."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import tvm
from tvm import te, tirx
from tvm.target import Target

from .._files import PathLike
from .._tirkit import TargetLike, dtype_of, resolve_target, static
from ..errors import InvalidTypeError, InvalidValueError
from ..pipeline import SeparateWeights, run_pipeline
from ..records import DatabaseLike
from ._compile import compile_scheduled
from ._lock import COMPILING
from ._threads import configure_threads

Buildable: TypeAlias = Sequence[te.Tensor] | tirx.PrimFunc | tvm.IRModule


def build(
    what: Buildable, target: TargetLike = "llvm", *, database: DatabaseLike | None = None
) -> tvm.runtime.Executable:
    """Schedule and compile `what`, and return what `tvm.compile` returns.

    `what` is a list of tensors (the kernel's arguments: inputs and outputs), a PrimFunc, or a
    module of PrimFuncs or Relax functions. A bare "llvm" means this host's CPU. `database` is a
    folder that `tune` wrote.
    """
    return build_program(what, resolve_target(target), database)


def build_program(
    what: Buildable,
    target: Target,
    database: DatabaseLike | None = None,
    dump: PathLike | None = None,
    weights: SeparateWeights | None = None,
) -> tvm.runtime.Executable:
    """`build`, with the options that only a model has."""
    with COMPILING:
        program = as_program(what)
        configure_threads()
        mod = program if isinstance(program, tvm.IRModule) else tvm.IRModule.from_expr(program)
        lowered = run_pipeline(mod, target, database, dump, weights)
        return compile_scheduled(lowered, target, relax_pipeline=None)


def as_program(what: Buildable) -> tirx.PrimFunc | tvm.IRModule:
    if isinstance(what, tirx.PrimFunc | tvm.IRModule):
        return what
    wanted = "what must be a list of te.Tensor, a PrimFunc or an IRModule"
    if not isinstance(what, Sequence):
        raise InvalidTypeError(f"{wanted}, not {type(what).__name__}")
    for item in what:
        if not isinstance(item, te.Tensor | tirx.Var):
            raise InvalidTypeError(f"{wanted}, but it holds a {type(item).__name__}")
    listed = [item for item in what if isinstance(item, te.Tensor)]
    if all(_is_input(tensor) for tensor in listed):
        raise InvalidValueError("what must list at least one computed tensor")
    tensors = _upstream(listed)
    for tensor in tensors:
        if _is_input(tensor) and not any(tensor.op.same_as(other.op) for other in listed):
            raise InvalidValueError(f"what must list every input, and lacks {tensor.op.name!r}")
    # TE's default indices are int32. They would wrap around in a large tensor, and beside int64
    # ones they need casts, which hide from TVM that an access is contiguous.
    largest = max(math.prod(static(dim) or 1 for dim in tensor.shape) for tensor in tensors)
    wide = largest >= 2**31 or any(dtype_of(dim) == "int64" for x in tensors for dim in x.shape)
    return te.create_prim_func(list(what), "int64" if wide else None)


def _is_input(tensor: te.Tensor) -> bool:
    return isinstance(tensor.op, te.PlaceholderOp)


def _upstream(tensors: Sequence[te.Tensor]) -> list[te.Tensor]:
    """`tensors` and all that they are computed from, one for each operation."""
    found: dict[object, te.Tensor] = {}
    waiting = list(tensors)
    while waiting:
        tensor = waiting.pop()
        if tensor.op not in found:
            found[tensor.op] = tensor
            waiting.extend(tensor.op.input_tensors)
    return list(found.values())
