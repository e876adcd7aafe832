"""`tvm.compile`, with our schedules."""

from typing import NamedTuple

import numpy as np
import tvm
from tvm.target import Target

from .._files import PathLike
from .._interrupts import interruptible
from .._lock import COMPILING
from .._threads import configure_threads
from .._tirkit import TargetLike, is_cpu, resolve_target, tir
from ..pipeline import DEPTH, Compiler, Finish, SeparateWeights, run_pipeline
from ..records import DatabaseLike
from ..schedules import Buildable, as_program
from ._compile import compile_scheduled
from ._cuda import require_valid_source


def build(
    what: Buildable, target: TargetLike = "llvm", *, database: DatabaseLike | None = None
) -> tvm.runtime.Executable:
    """Schedule and compile `what`, and return what `tvm.compile` returns.

    `what` is a list of tensors (the kernel's arguments: inputs and outputs), a PrimFunc, or a
    module of PrimFuncs or Relax functions. A bare "llvm" means this host's CPU. `database` is
    as for `schedule`.
    """
    resolved = resolve_target(target)
    with COMPILING, interruptible():
        program = as_program(what)
        configure_threads()
        mod = program if isinstance(program, tvm.IRModule) else tvm.IRModule.from_expr(program)
        lowered = run_pipeline(mod, resolved, database)
        executable = compile_scheduled(lowered, resolved, relax_pipeline=None)
        require_valid_source(executable.mod, resolved)
        return executable


class Built(NamedTuple):
    executable: tvm.runtime.Executable
    constants: np.ndarray | None  # `main` takes them as its last argument
    kernels: dict[str, int]  # for each, the multiply-adds for one output, or 0 if not known


def build_model(
    mod: tvm.IRModule,
    target: Target,
    database: DatabaseLike | None,
    dump: PathLike | None,
    finish: Finish,
) -> Built:
    """`build` for a model: its constants are apart, and for a CPU it compiles on every core."""
    weights = SeparateWeights()
    with COMPILING, interruptible(), Compiler(target, finish) as compiler:
        configure_threads()
        lowered = run_pipeline(mod, target, database, dump, weights, compiler.begin)
        kernels = {
            str(func.attrs["global_symbol"]): int(func.attrs.get(DEPTH, 0))
            for func in lowered.functions.values()
            if isinstance(func, tir.PrimFunc) and not func.attrs.get("tirx.is_host_func")
        }
        if is_cpu(target):
            lowered = compiler.with_kernels_compiled(lowered)
        executable = compile_scheduled(lowered, target, relax_pipeline=None)
        require_valid_source(executable.mod, target)
    return Built(executable, weights.block, kernels)
