"""`tvm-ext compile`."""

import argparse
import contextlib
import sys
import threading
import time
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import TypeVar

from ..errors import InvalidValueError
from ..runtime._saved_files import check_destination

HELP = "compile a Paddle model and save it as one file"

_REPORT_SECONDS = 5.0
_T = TypeVar("_T")


def _shape(text: str) -> tuple[str, list[int]]:
    name, _, extents = text.rpartition("=")
    with contextlib.suppress(ValueError):
        if name:
            return name, [int(n) for n in extents.split(",")] if extents else []
    raise argparse.ArgumentTypeError(f"must be like x=1,3,224,224, not {text!r}")


def add_shape_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shape",
        type=_shape,
        action="append",
        default=[],
        metavar="NAME=N,N,...",
        help="fix an input's open dimensions; -1 leaves one open",
    )


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a folder, a prefix, a .json or a .pdmodel")
    add_shape_option(parser)
    parser.add_argument("--target", default="llvm", help="a TVM target (default: this CPU)")
    parser.add_argument("--database", metavar="DIR", help="a folder that `tvm-ext tune` wrote")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE")


def by_name(option: str, pairs: Iterable[tuple[str, _T]]) -> dict[str, _T]:
    """The values of a repeated NAME=VALUE option."""
    values: dict[str, _T] = {}
    for name, value in pairs:
        if name in values:
            raise InvalidValueError(f"{option} names {name!r} twice")
        values[name] = value
    return values


@contextlib.contextmanager
def progress(activity: str) -> Iterator[None]:
    """Report on stderr every few seconds while the block runs, and give its warnings one line."""
    start, done = time.monotonic(), threading.Event()

    def say(message: object, *_: object) -> None:
        print(f"tvm-ext: {message}", file=sys.stderr, flush=True)

    def report() -> None:
        while not done.wait(_REPORT_SECONDS):
            say(f"{activity}, {time.monotonic() - start:.0f} s so far")

    reporter = threading.Thread(target=report, daemon=True)
    reporter.start()
    try:
        with warnings.catch_warnings():
            warnings.showwarning = say  # type: ignore[assignment]
            yield
    finally:
        done.set()
        reporter.join()


def run(args: argparse.Namespace) -> int:
    from ..paddle import compile_model

    check_destination(args.output)
    with progress("compiling"):
        shapes = by_name("--shape", args.shape)
        model = compile_model(args.model, shapes, args.target, database=args.database)
    with progress("saving"):
        model.save(args.output)
    return 0
