"""`tvm-ext ops`."""

import argparse

from ..ops import OPERATORS

HELP = "list the operators, with their dtypes and targets"


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """The command takes none."""


def run(args: argparse.Namespace) -> int:
    width = max(map(len, OPERATORS))
    print(f"{'operator':{width}}  {'targets':10}  dtypes")
    for name, operator in sorted(OPERATORS.items()):
        print(f"{name:{width}}  llvm, cuda  {', '.join(operator.dtypes)}")
    return 0
