"""The `tvm-ext` command. Each subcommand is a module with `HELP`, `add_arguments` and `run`."""

import argparse
import gc
import os
import sys
from collections.abc import Sequence
from typing import NoReturn

from ..errors import Error, InvalidValueError
from . import bench, bundle, check, compare, export, ops, run, tune
from . import compile as compile_
from . import print as print_
from ._options import add_converters_option, import_converters

_COMMANDS = {
    "ops": ops,
    "bench": bench,
    "print": print_,
    "run": run,
    "compile": compile_,
    "export": export,
    "check": check,
    "tune": tune,
    "compare": compare,
    "bundle": bundle,
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise InvalidValueError(f"{message} (see {self.prog} --help)")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. A refusal is one line on stderr, and status 2."""
    if argv is None:  # the process is ours
        gc.freeze()  # or each full collection, and the exit, walks all that TVM has imported
    parser = _Parser(prog="tvm-ext", description="Operators, schedules and models for Apache TVM.")
    commands = parser.add_subparsers(dest="command", required=True)
    for name, command in _COMMANDS.items():
        own = commands.add_parser(name, help=command.HELP, description=command.HELP)
        command.add_arguments(own)
        if command in (bench, print_, run, compile_, export, check, tune):
            add_converters_option(own)
    try:
        args = parser.parse_args(argv)
        for module in getattr(args, "converters", ()):
            import_converters(module)
        status = _COMMANDS[args.command].run(args)
        sys.stdout.flush()
        return int(status)
    except Error as error:
        sys.stderr.write(f"tvm-ext: {' '.join(str(error).splitlines())}\n")
        return 2
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 141
    except KeyboardInterrupt:
        return 130
