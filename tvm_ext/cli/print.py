"""`tvm-ext print`."""

import argparse

from ..errors import MissingFileError
from ._options import add_model_argument

HELP = "print a model's program"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser)
    parser.add_argument(
        "--summary",
        action="store_true",
        help="print only inputs, outputs, operator counts and what cannot be converted",
    )


def run(args: argparse.Namespace) -> int:
    from .._log import escape
    from ..frontends import open_imported
    from ..paddle import load, summarize

    if (source := open_imported(args.model)) is not None:
        text = source.summary() if args.summary else source.text()
        print(*map(escape, text.splitlines()), sep="\n")
        return 0
    try:
        program = load(args.model)
    except MissingFileError:
        # Damaged weights are worth reporting, but printing needs none.
        program = load(args.model, weights=False)
    print(summarize(program) if args.summary else program)
    return 0
