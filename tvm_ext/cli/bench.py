"""`tvm-ext bench`."""

import argparse
import contextlib
import importlib.util
import os
import sys
from pathlib import Path

import numpy as np
import tvm

from .._files import check_destination
from .._threads import configure_threads
from .._tirkit import resolve_target
from ..errors import InvalidValueError, SetupError
from ..pipeline import FLOAT32
from ._arrays import add_input_option, read_inputs
from ._options import (
    add_precision_option,
    add_shape_option,
    add_threads_option,
    path,
    positive,
    shapes_for,
)
from ._results import Results

HELP = "compile operators, TE programs or models, check them, and time them beside their peers"
_MAX_SCALE = 100  # about 10 GB at the peak, with the references


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "names",
        nargs="*",
        metavar="NAME",
        help="operators, TE programs or models (default: all but models)",
    )
    parser.add_argument(
        "--peer-python", metavar="PATH", help="an interpreter that has Paddle 2.6.2"
    )
    parser.add_argument(
        "--rounds", type=positive, help="turns for each contender (default: 5, or 2 with no NAME)"
    )
    parser.add_argument("--json", type=path, metavar="FILE", help="also write the times there")
    parser.add_argument("--scale", type=positive, default=1, help="multiply the size of the inputs")
    add_shape_option(parser)
    add_input_option(parser, " (default: random numbers)")
    parser.add_argument(
        "--open",
        action="store_true",
        help="also time a model with its dynamic dimensions not fixed",
    )
    parser.add_argument("--database", metavar="DIR", help="also time a model as tuned there")
    parser.add_argument("--profile", action="store_true", help="also time each kernel of a model")
    parser.add_argument(
        "--load",
        action="store_true",
        help="also time a model beside a busy process, with many callers, and with few",
    )
    add_threads_option(parser)
    add_precision_option(parser)


def _machine() -> str:
    configure_threads()
    cpu = resolve_target("llvm").attrs["mcpu"]
    return f"TVM {tvm.__version__} on {cpu} with {tvm.runtime.num_threads()} threads"


def _header(paddle: str) -> None:
    print(f"{_machine()}, NumPy {np.__version__}{paddle}")
    print("Median time of a call, result allocation included; in brackets, peer / tvm_ext.")


def _row(name: str, seconds: float | str, ours: float | None = None, note: str = "") -> None:
    if not isinstance(seconds, str):
        ratio = "" if ours is None else f"  ({seconds / ours:.2f}x)"
        seconds = f"{seconds * 1e3:10.4f} ms{ratio}"
    print(f"  {name:18}{seconds}  {note}".rstrip(), flush=True)


def _operators(
    names: list[str], python: str | None, args: argparse.Namespace, results: Results
) -> None:
    from ..bench import WORKLOADS, measure, start_paddle

    with contextlib.ExitStack() as stack:
        paddle = None
        try:
            paddle = stack.enter_context(start_paddle(python)) if python else None
        except SetupError as error:
            print(f"Paddle does not start in {python}: {error}", file=sys.stderr)
        _header(f", Paddle {paddle.version if paddle else 'not installed'}")
        if paddle is None:
            print("To time Paddle too: pip install paddlepaddle==2.6.2, and see --peer-python.")
        for workload in (workload for workload in WORKLOADS if workload.operator in names):
            scaled = f", times {args.scale}" if args.scale > 1 else ""
            print(f"\n{workload.operator}: {workload.title}{scaled}", flush=True)
            seconds, peak, peers = measure(workload, paddle, args.scale, args.rounds)
            _row("tvm_ext", seconds, note="" if peak is None else f"{peak / 2**20:.1f} MiB")
            for name, theirs in peers.items():
                _row(name, theirs, seconds)
            results.add(f"{workload.operator}: {workload.title}", seconds, peers)


def _program(name: str, args: argparse.Namespace, results: Results) -> None:
    from ..bench import PROGRAMS, measure_program

    program = PROGRAMS[name]
    shapes = ", ".join(map(str, program.scaled(args.scale)))
    print(f"\n{name}: {program.dtype} {shapes}", flush=True)
    seconds, _, peers = measure_program(name, args.scale, args.rounds)
    _row("tvm_ext", seconds)
    for peer, theirs in peers.items():
        _row(peer, theirs, seconds)
    results.add(name, seconds, peers)


def _model(file: Path, python: str | None, args: argparse.Namespace, results: Results) -> None:
    from ..bench import complete_inputs, measure_model, peak_rate
    from ..frontends import open_source

    source = open_source(file)
    names = source.signature.required
    given = read_inputs(args.input, names)
    inputs = complete_inputs(source.with_shapes(shapes_for(args, names)), given)
    shapes = {name: array.shape for name, array in inputs.items()}
    print(
        f"\n{file}: {', '.join(f'{name} {list(shape)}' for name, shape in shapes.items())}",
        flush=True,
    )
    with measure_model(
        file,
        inputs,
        python,
        args.rounds,
        args.open,
        args.database,
        args.threads,
        args.load,
        args.precision,
    ) as (model, compile_seconds, seconds, checked, peers, under_load):
        caveat = "" if checked else ", answer not checked"
        _row("tvm_ext", seconds, note=f"compiled in {compile_seconds:.1f} s{caveat}")
        for name, peer in peers.items():
            if isinstance(peer, str):
                _row(name, peer)
            else:
                _row(name, peer[0], seconds, f"relative difference {peer[1]:.1e}")
        results.add(
            file.name, seconds, {n: x if isinstance(x, str) else x[0] for n, x in peers.items()}
        )
        for condition, engines in under_load:
            print(f"\n  {condition}")
            for name, figures in engines.items():
                _row(name, figures)
    if args.profile:
        kernels, peak = model.profile(**inputs), peak_rate(args.threads)
        print(f"\n  {'ms':>8} calls  of {peak / 1e9:.0f} GFLOP/s")
        for name, types, calls, spent, operations in kernels:
            share = f"{operations / spent / peak:.0%}" if operations else "-"
            print(f"  {spent * 1e3:8.3f} {calls:5} {share:>7}  {name} {types}")


def _is_model(name: str) -> bool:
    return any(os.path.exists(f"{path(name)}{suffix}") for suffix in ("", ".json", ".pdmodel"))


def run(args: argparse.Namespace) -> int:
    from ..bench import PROGRAMS, WORKLOADS

    known = list(dict.fromkeys(workload.operator for workload in WORKLOADS))
    operators = [name for name in args.names or known if name in known]
    programs = [name for name in args.names or PROGRAMS if name in PROGRAMS and not _is_model(name)]
    models = [name for name in args.names if name not in known + programs]
    known += PROGRAMS
    for name in models:
        if not _is_model(name):
            raise InvalidValueError(f"{name!r} is no model's path, and none of {', '.join(known)}")
    if args.scale > _MAX_SCALE:
        raise InvalidValueError(f"--scale must be at most {_MAX_SCALE}, not {args.scale}")
    if not models and (args.shape or args.open or args.database or args.profile):
        raise InvalidValueError("--shape, --open, --database and --profile need a model")
    if not models and (args.input or args.load or args.threads or args.precision != FLOAT32):
        raise InvalidValueError("--input, --load, --precision and --threads need a model")

    if args.json:
        check_destination(args.json)
    args.rounds, results = args.rounds or (5 if args.names else 2), Results()
    python = sys.executable if importlib.util.find_spec("paddle") else None
    python = os.path.expanduser(args.peer_python) if args.peer_python else python
    if operators:
        _operators(operators, python, args, results)
    else:
        _header("")
    for name in programs:
        _program(name, args, results)
    for name in models:
        _model(path(name), python, args, results)
    if len(results) > 1:
        print(f"\n{results.table()}")
    if args.json:
        results.write(args.json, _machine())
    return 0
