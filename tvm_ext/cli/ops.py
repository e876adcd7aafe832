"""`tvm-ext ops`."""

import argparse

from ..ops import OPERATORS

HELP = "list the operators, with their dtypes and targets"

_OURS = {"centre_single", "old_bounds"}  # attributes that only our reading of a .pdmodel sets


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--paddle",
        action="store_true",
        help="list Paddle's operators that convert, with their operands and attributes",
    )


def run(args: argparse.Namespace) -> int:
    if args.paddle:
        _print_converters()
    else:
        _print_operators()
    return 0


def _print_operators() -> None:
    width = max(map(len, OPERATORS))
    print(f"{'operator':{width}}  {'targets':10}  dtypes")
    for name, operator in sorted(OPERATORS.items()):
        print(f"{name:{width}}  llvm, cuda  {', '.join(operator.dtypes)}")


def _print_converters() -> None:
    from ..paddle import CONVERTERS

    for name, converter in sorted(CONVERTERS.items()):
        parameters = list(converter.signature.parameters.values())[1:]
        operands = ", ".join(p.name for p in parameters if p.kind < p.KEYWORD_ONLY)
        attributes = ", ".join(sorted(converter.attributes.keys() - _OURS))
        print(f"{name} ({operands}) {{{attributes}}}")
