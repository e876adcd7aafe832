"""`tvm-ext run`."""

import argparse
from collections.abc import Sequence

import numpy as np

from .._files import check_destination
from ..errors import InvalidValueError
from ._arrays import add_input_option, is_npy, read_inputs, write_arrays
from ._models import names_of, open_argument, outputs_for
from ._options import (
    add_cache_option,
    add_database_option,
    add_model_argument,
    add_precision_option,
    add_threads_option,
    database_files,
    path,
)

HELP = "run a model, or one that `tvm-ext compile` saved"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser, or_saved=True)
    add_input_option(parser)
    parser.add_argument(
        "-o",
        "--output",
        type=path,
        metavar="FILE",
        help="save the outputs by name in an .npz, or the only one in a .npy (default: list them)",
    )
    add_database_option(parser)
    add_precision_option(parser)
    add_threads_option(parser)
    add_cache_option(parser)


def _named(names: Sequence[str], arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """A program may return two results under one name, and neither must be lost."""
    named: dict[str, np.ndarray] = {}
    for name, array in zip(names, arrays, strict=True):
        while name in named:
            name += "_"
        named[name] = array
    return named


def run(args: argparse.Namespace) -> int:
    from .._log import escape
    from ..frontends import source_files

    if args.output is not None:
        read = [*source_files(args.model), *(file.path for file in args.input)]
        check_destination(args.output, [*read, *database_files(args)])
    opened = open_argument(args)
    input_names, output_names = names_of(opened)
    if args.output is not None and is_npy(args.output) and len(output_names) != 1:
        raise InvalidValueError(
            f"{args.output}: a .npy file holds one array, and the model gives {output_names}; "
            "name an .npz file"
        )
    results = outputs_for(opened, read_inputs(args.input, input_names), args)
    outputs = _named([escape(name) for name in output_names], results)
    if args.output is not None:
        write_arrays(args.output, outputs)
    for name, array in outputs.items():
        print(f"{name}: {array.dtype}{list(array.shape)}")
    return 0
