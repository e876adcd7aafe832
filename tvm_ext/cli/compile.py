"""`tvm-ext compile`."""

import argparse
from pathlib import Path

from .._files import check_destination
from ._options import add_shape_option, by_name
from ._progress import progress

HELP = "compile a Paddle model and save it as one file"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a folder, a prefix, a .json or a .pdmodel")
    add_shape_option(parser)
    parser.add_argument("--target", default="llvm", help="a TVM target (default: this CPU)")
    parser.add_argument("--database", metavar="DIR", help="a folder that `tvm-ext tune` wrote")
    parser.add_argument("-o", "--output", type=Path, required=True, metavar="FILE")


def run(args: argparse.Namespace) -> int:
    from ..frontends import compile_model
    from ..paddle.formats.files import model_files

    records = Path(args.database).glob("*") if args.database else ()
    check_destination(args.output, [*model_files(Path(args.model)), *records])
    with progress("compiling"):
        shapes = by_name("--shape", args.shape)
        model = compile_model(args.model, shapes, args.target, database=args.database)
    with progress("saving"):
        model.save(args.output)
    return 0
