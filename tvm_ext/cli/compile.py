"""`tvm-ext compile`."""

import argparse

from .._files import check_destination
from .._tirkit import resolve_target
from ._options import (
    add_cache_option,
    add_database_option,
    add_model_argument,
    add_precision_option,
    add_shape_option,
    add_target_option,
    database_files,
    path,
    shapes_for,
)
from ._progress import progress

HELP = "compile a model and save it as one file"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    add_shape_option(parser)
    add_target_option(parser)
    add_database_option(parser)
    add_precision_option(parser)
    parser.add_argument("-o", "--output", type=path, required=True, metavar="FILE.tvm")
    add_cache_option(parser)


def run(args: argparse.Namespace) -> int:
    from ..frontends import open_source, source_files
    from ..model import compile_source, open_cache

    check_destination(args.output, [*source_files(args.model), *database_files(args)])
    target, cache = resolve_target(args.target), open_cache(args.cache)
    with progress("compiling"):
        source = open_source(args.model)
        source = source.with_shapes(shapes_for(args, source.signature.required))
        model = compile_source(source, target, args.database, cache=cache, precision=args.precision)
    with progress("saving"):
        model.save(args.output)
    return 0
