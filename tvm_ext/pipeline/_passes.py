"""What happens to a module, listed once, in order."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import TypeAlias

import tvm
from tvm import relax, tirx
from tvm.ir.transform import Pass, PassContext, Sequential, module_pass
from tvm.target import Target

from .._files import PathLike
from .._lock import COMPILING
from .._log import LOG
from .._machine import Machine, multiplies_bfloat16
from .._refusals import refusing
from .._threads import configure_threads
from .._tirkit import TargetLike, is_bare_cpu, is_cpu, resolve_target, tir
from ..graph import across_branches, allocate_in_branches, release_old_states
from ..records import DatabaseLike, Winners, open_winners
from ..relax import IsolateCollectives
from ..schedules import Noting, schedule_module
from ._dumps import dump_folder, dump_module
from .codegen import (
    Compiler,
    collectives_raise_apart,
    drop_settled_checks,
    ensure_code,
    finish_host_functions,
    free_before_raising,
    keep_tuple_fields,
    repair_kernels,
    settle_arguments,
    small_buffers_on_stack,
)
from .fuse import fuse_across_reductions, keep_kernel_blocks, release_unfusable_groups, sizes_first
from .layout import (
    attention_on_chip,
    channels_last,
    convolve_before_enlarging,
    hoist_epilogues,
    integer_layers,
    keep_rows_as_images,
    merge_projections,
)
from .legalize import dispatch_sorts, legalize_ops, widen_scans
from .memory import (
    SeparateWeights,
    mark_constants,
    round_allocations,
    run_prologues,
    update_in_place,
)
from .precision import (
    FLOAT32,
    checked_precision,
    narrow_products,
    narrow_tensors,
    precision_of,
    with_precision,
)
from .simplify import (
    absorb_views,
    fold_constant_kernels,
    fold_weights,
    name_idioms,
    spell_out_attention,
)

Phases: TypeAlias = dict[str, list[Pass]]


def _layer_forms(target: Target, tidy: list[Pass]) -> list[Pass]:
    """From what importers give to the forms that our layers take."""
    common = [
        relax.transform.ConvertToDataflow(1),
        fold_weights,
        *tidy,
        name_idioms,
        spell_out_attention,
    ]
    if not is_cpu(target):
        return common
    integers = integer_layers(Machine.of(target))
    images = [keep_rows_as_images, convolve_before_enlarging, hoist_epilogues]
    return [*common, integers, merge_projections, *images]


def _layers(target: Target, precision: str, tidy: list[Pass]) -> list[Pass]:
    """A network's layers become TE of our own, and all that is left is legalized by TVM."""
    is_narrow = precision != FLOAT32
    if not is_cpu(target):
        narrowing = [narrow_products(True)] if is_narrow else []
        return [attention_on_chip, *narrowing, absorb_views, *tidy]
    machine = Machine.of(target)
    is_fast = multiplies_bfloat16(machine)
    return [
        channels_last(machine, is_narrow),
        *([*tidy, narrow_products(is_fast)] if is_narrow else []),
        *([narrow_tensors] if is_narrow and is_fast else []),
        absorb_views,
        *tidy,
    ]


def _graph_phases(target: Target, precision: str) -> Phases:
    """From a Relax module's operators to fused kernels."""
    tidy = [relax.transform.CanonicalizeBindings(), relax.transform.DeadCodeElimination()]
    on_cpu = is_cpu(target)
    return {
        "fold": [IsolateCollectives(), *_layer_forms(target, tidy)],
        "layers": _layers(target, precision, tidy),
        "legalize": [
            relax.backend.DispatchSampling(),
            widen_scans,
            dispatch_sorts,
            legalize_ops,
            relax.transform.AnnotateTIROpPattern(),
            fold_constant_kernels,
        ],
        "fuse": [
            fuse_across_reductions,
            keep_kernel_blocks,
            across_branches(relax.transform.FuseOps()),
            release_unfusable_groups,
            relax.transform.FuseTIR(),
            sizes_first,
            # A reshape becomes a view. TVM recognises one only while it has no schedule.
            relax.transform.RewriteDataflowReshape(),
            update_in_place,
            relax.transform.DeadCodeElimination(),
            *([mark_constants] if on_cpu else []),
        ],
    }


def _phases(
    mod: tvm.IRModule,
    target: Target,
    winners: Winners | None,
    weights: SeparateWeights | None,
    note: Noting,
) -> Phases:
    def schedule(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
        return schedule_module(mod, target, winners, note)

    kernels = {"schedule": [module_pass(schedule, opt_level=0, name="tvm_ext.Schedule")]}
    if not has_relax(mod):
        return kernels
    return {
        **_graph_phases(target, precision_of(mod)),
        "schedule": [
            *([settle_arguments] if weights is not None and is_cpu(target) else []),
            *kernels["schedule"],
            run_prologues,
        ],
        # Memory planning, and lowering for the virtual machine.
        "lower": [
            relax.transform.ToNonDataflow(),
            release_old_states,
            relax.transform.RemovePurityChecking(),
            relax.transform.CallTIRRewrite(),
            relax.transform.StaticPlanBlockMemory(),
            allocate_in_branches,
            relax.transform.RewriteCUDAGraph(),
            relax.transform.LowerAllocTensor(),
            round_allocations,
            across_branches(relax.transform.KillAfterLastUse()),
            relax.transform.LowerRuntimeBuiltin(),
            relax.transform.ComputePrimValue(),
            relax.transform.VMShapeLower(),
            relax.transform.AttachGlobalSymbol(),
            keep_tuple_fields,
            ensure_code,
            finish_host_functions,
            *([weights.as_pass()] if weights is not None else []),
        ],
    }


def tir_pipeline() -> tuple[Pass, Callable[[], Pass], Callable[[], Pass]]:
    """The passes for scheduled kernels, and the makers of those for their host and device parts."""
    lower, _, finish_device = tirx.get_tir_pipeline("default")
    finish_host = [
        drop_settled_checks,
        small_buffers_on_stack,
        collectives_raise_apart,
        tirx.transform.LowerTVMBuiltin(),
        free_before_raising,
        tirx.transform.LowerIntrin(),
    ]
    return (
        lower,
        lambda: Sequential(finish_host),
        lambda: Sequential([repair_kernels, finish_device()]),
    )


def has_relax(program: tir.PrimFunc | tvm.IRModule) -> bool:
    functions = program.functions.values() if isinstance(program, tvm.IRModule) else ()
    return any(isinstance(function, relax.Function) for function in functions)


def _run(phases: Phases, mod: tvm.IRModule, target: Target, dump: Path | None) -> tvm.IRModule:
    dump_module(dump, "0-input", mod)
    for number, (name, passes) in enumerate(phases.items(), 1):
        start = time.perf_counter()
        with target, refusing(f"the module, in the phase {name!r}"):
            mod = Sequential(passes)(mod)
        LOG.debug("the phase %r took %.3f s", name, time.perf_counter() - start)
        dump_module(dump, f"{number}-{name}", mod)
    return mod


def fused_kernels(mod: tvm.IRModule, target: Target) -> tvm.IRModule:
    """`mod` as it stands just before its kernels are scheduled, which is what `tune` searches."""
    return _run(_graph_phases(target, precision_of(mod)), mod, target, None)


def run_pipeline(
    mod: tvm.IRModule,
    target: Target,
    database: DatabaseLike | None = None,
    dump: PathLike | None = None,
    weights: SeparateWeights | None = None,
    note: Noting = None,
) -> tvm.IRModule:
    """`mod`, ready for TVM's code generators. `note` is told of each kernel that is scheduled."""
    winners = open_winners(database)
    return _run(_phases(mod, target, winners, weights, note), mod, target, dump_folder(dump))


def get_pipeline(
    target: TargetLike = "llvm",
    *,
    database: DatabaseLike | None = None,
    dump: PathLike | None = None,
    precision: str = FLOAT32,
) -> Pass:
    """Our passes for any Relax module: legalize, fuse, schedule for `target`, and lower.

    Give it to `tvm.compile` as `relax_pipeline`, or compile the module that it returns.
    `database` is as for `schedule`. `dump` is a folder, made if need be, that gets the
    module as TVMScript after each phase. `precision` is as for `compile_model`.
    """
    return named_pipeline(resolve_target(target), database=database, dump=dump, precision=precision)


def named_pipeline(
    target: TargetLike | None = None,
    *,
    database: DatabaseLike | None = None,
    dump: PathLike | None = None,
    precision: str = FLOAT32,
) -> Pass:
    """What `relax_pipeline="tvm_ext"` stands for. With no `target`, it takes `tvm.compile`'s."""
    checked_precision(precision)

    def run(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
        given = Target.current()
        resolved = resolve_target(target or given or "llvm")
        with COMPILING:
            configure_threads()
            mod = run_pipeline(with_precision(mod, precision), resolved, database, dump)
            is_generic = given is not None and is_cpu(resolved) and is_bare_cpu(given)
            if not (is_generic and has_relax(mod)):
                return mod
            with Compiler(resolved) as compiler:
                return compiler.with_kernels_compiled(mod)

    return module_pass(run, opt_level=0, name="tvm_ext.Pipeline")
