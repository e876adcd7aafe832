"""`tvm-ext export`."""

import argparse

from ._models import names_of
from ._options import (
    add_database_option,
    add_model_argument,
    add_precision_option,
    add_shape_option,
    add_target_option,
    by_name,
    named_shape,
    path,
    shapes_for,
)
from ._progress import progress

HELP = "write a model as a C library that needs neither Python nor TVM"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser, or_saved=True)
    add_shape_option(parser)
    parser.add_argument(
        "--bound",
        type=named_shape,
        action="append",
        default=[],
        metavar="NAME=N,N,...",
        help="the largest shape of a result whose shape depends on the data",
    )
    add_target_option(parser)
    add_database_option(parser)
    add_precision_option(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=path,
        required=True,
        metavar="FOLDER",
        help="its name is the C function's",
    )


def run(args: argparse.Namespace) -> int:
    from ..exporting import export
    from ..frontends import load_model, open_source
    from ..model import is_saved_model

    with progress("loading"):
        saved = load_model(args.model) if is_saved_model(args.model) else None
        names = names_of(saved or open_source(args.model))[0] if args.shape else []
    with progress("exporting"):
        export(
            saved or args.model,
            args.output,
            args.target,
            shapes=shapes_for(args, names) or None,
            bounds=by_name("--bound", args.bound),
            database=args.database,
            precision=args.precision,
        )
    return 0
