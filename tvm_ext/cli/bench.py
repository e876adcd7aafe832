"""`tvm-ext bench`."""

import argparse
import contextlib
import importlib.util
import sys

import numpy as np
import tvm

from ..errors import InvalidValueError, SetupError
from ..runtime._threads import configure_threads
from ..schedules._targets import resolve_target
from ._options import positive

HELP = "compile operators, check their answers, and time them beside every installed peer"
_MAX_SCALE = 100  # about 10 GB at the peak, with the references


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("names", nargs="*", metavar="NAME", help="operators (default: all)")
    parser.add_argument(
        "--peer-python", metavar="PATH", help="an interpreter that has Paddle 2.6.2"
    )
    parser.add_argument("--scale", type=positive, default=1, help="multiply each input's size")
    parser.add_argument("--rounds", type=positive, default=5, help="turns for each contender")


def run(args: argparse.Namespace) -> int:
    from ..bench._operators import measure
    from ..bench._paddle import start_paddle
    from ..bench._workloads import WORKLOADS

    known = list(dict.fromkeys(workload.operator for workload in WORKLOADS))
    for name in args.names:
        if name not in known:
            raise InvalidValueError(f"no benchmark is named {name!r}; there are {', '.join(known)}")
    if args.scale > _MAX_SCALE:
        raise InvalidValueError(f"--scale must be at most {_MAX_SCALE}, not {args.scale}")

    with contextlib.ExitStack() as stack:
        paddle = None
        python = args.peer_python or (importlib.util.find_spec("paddle") and sys.executable)
        try:
            paddle = stack.enter_context(start_paddle(python)) if python else None
        except SetupError as error:
            print(f"Paddle does not start in {python}: {error}", file=sys.stderr)
        configure_threads()
        print(
            f"TVM {tvm.__version__} on {resolve_target('llvm').attrs['mcpu']} with "
            f"{tvm.runtime.num_threads()} threads, NumPy {np.__version__}, "
            f"Paddle {paddle.version if paddle else 'not installed'}"
        )
        print("Median time of a call, result allocation included; in brackets, peer / tvm_ext.")
        for workload in WORKLOADS:
            if workload.operator in (args.names or known):
                scaled = f", times {args.scale}" if args.scale > 1 else ""
                print(f"\n{workload.operator}: {workload.title}{scaled}", flush=True)
                seconds, peak, peers = measure(workload, paddle, args.scale, args.rounds)
                memory = "" if peak is None else f"  {peak / 2**20:.1f} MiB"
                print(f"  {'tvm_ext':16}{seconds * 1e3:10.4f} ms{memory}")
                for name, theirs in peers.items():
                    if not isinstance(theirs, str):
                        theirs = f"{theirs * 1e3:10.4f} ms  ({theirs / seconds:.2f}x)"
                    print(f"  {name:16}{theirs}", flush=True)
    return 0
