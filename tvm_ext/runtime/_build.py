"""`tvm.compile`, with our schedules."""

import math
from collections.abc import Sequence
from typing import TypeAlias

import tvm
from tvm import relax, te, tirx

from ..errors import InvalidTypeError, InvalidValueError
from ..ops._arguments import dtype_of, static
from ..pipeline import get_pipeline
from ..schedules import schedule
from ..schedules._database import DatabaseLike
from ..schedules._targets import TargetLike, resolve_target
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
    resolved = resolve_target(target)
    with COMPILING:
        program = as_program(what)
        configure_threads()
        if has_relax(program):
            pipeline = get_pipeline(resolved, database=database)
            return compile_scheduled(program, resolved, relax_pipeline=pipeline)
        return compile_scheduled(schedule(program, resolved, database=database), resolved)


def has_relax(program: tirx.PrimFunc | tvm.IRModule) -> bool:
    functions = program.functions.values() if isinstance(program, tvm.IRModule) else ()
    return any(isinstance(function, relax.Function) for function in functions)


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
