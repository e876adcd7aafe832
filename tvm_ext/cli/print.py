"""`tvm-ext print`."""

import argparse

from ..errors import MissingFileError

HELP = "print a Paddle program"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help="a folder, a prefix, a .json or a .pdmodel")
    parser.add_argument(
        "--summary",
        action="store_true",
        help="print only inputs, outputs, operator counts and what cannot be converted",
    )


def run(args: argparse.Namespace) -> int:
    from ..paddle import load
    from ..paddle.summary import summarize

    try:
        program = load(args.model)
    except MissingFileError:
        # Damaged weights are worth reporting, but printing needs none.
        program = load(args.model, weights=False)
    print(summarize(program) if args.summary else program)
    return 0
