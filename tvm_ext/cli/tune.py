"""`tvm-ext tune`."""

import argparse
import os
from typing import TYPE_CHECKING

import numpy as np
from tvm.target import Target

from .. import ops
from ..errors import InvalidValueError
from ..pipeline import FLOAT32, with_precision
from ..runtime import Pattern, as_program, describe, trace
from ._options import (
    add_precision_option,
    add_shape_option,
    add_target_option,
    positive,
    shapes_for,
)

if TYPE_CHECKING:
    from ..tuning import Kernel

HELP = "search for better schedules of an operator's benchmarks, or of a model"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("what", metavar="NAME_OR_MODEL", help="an operator, or a model's path")
    parser.add_argument(
        "--trials", type=positive, required=True, help="in all, with those in the database"
    )
    parser.add_argument("--database", metavar="DIR", required=True, help="made if need be")
    parser.add_argument("--seed", type=int, default=0)
    add_target_option(parser)
    parser.add_argument("--strategy", help="MetaSchedule's name for one, such as replay-trace")
    parser.add_argument("--cost-model", help="MetaSchedule's name for one, such as random")
    parser.add_argument(
        "--runner", help="rpc: use the tracker in TVM_TRACKER_HOST, _PORT and _KEY; or local"
    )
    parser.add_argument("--quiet", action="store_true", help="show no progress")
    add_shape_option(parser)
    add_precision_option(parser)


def _operator_kernels(name: str, target: Target) -> list["Kernel"]:
    """The functions that `jit` builds for the operator's benchmarks."""
    from ..bench import WORKLOADS
    from ..tuning import kernel

    kernels = []
    for workload in (workload for workload in WORKLOADS if workload.operator == name):
        arguments = workload.arguments(np.random.default_rng(0), 1)
        arrays: list[np.ndarray] = []
        describe("arguments", arguments, arrays)
        pattern = Pattern(tuple(array.shape for array in arrays), set())
        traced = trace(getattr(ops, name), (), arguments, pattern, [a.dtype.name for a in arrays])
        func = as_program(traced.inputs + traced.outputs)
        kernels.append(kernel(f"{name}: {workload.title}", func, target, {}))
    return kernels


def _kernels(args: argparse.Namespace, target: Target) -> list["Kernel"]:
    from ..frontends import open_source
    from ..tuning import kernels_of

    if args.what not in ops.__all__:
        source = open_source(args.what)
        module = source.with_shapes(shapes_for(args, source.signature.required)).to_relax()
        return kernels_of(with_precision(module, args.precision), target, {})
    if args.shape or args.precision != FLOAT32:
        option = "--shape" if args.shape else "--precision"
        raise InvalidValueError(f"{option} is for a model, and {args.what} is an operator")
    if kernels := _operator_kernels(args.what, target):
        return kernels
    raise InvalidValueError(f"{args.what} has no benchmark: give your shapes to tvm_ext.tune")


def run(args: argparse.Namespace) -> int:
    from ..tuning import as_parts, require_packages, tunable_target, tune_kernels

    if args.seed < 0:
        raise InvalidValueError(f"--seed must be at least 0, not {args.seed}")
    require_packages()
    target = tunable_target(args.target)
    parts = as_parts((), None, args.cost_model, args.strategy, None, args.runner)
    kernels = _kernels(args, target)
    options = args.trials, args.database, args.seed, not args.quiet
    print(tune_kernels(kernels, target, *options, parts))
    table, plot = (os.path.join(args.database, f"results.{kind}") for kind in ("csv", "png"))
    print(f"\nWrote {table} and {plot}")
    return 0
