"""Options that several commands share."""

import argparse
import contextlib
import importlib
import re
import runpy
import sys
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import TypeVar

from .._files import as_path
from ..errors import InvalidValueError
from ..pipeline import FLOAT32, PRECISIONS

_T = TypeVar("_T")


def positive(text: str) -> int:
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a positive integer, not {text!r}")
    return int(text)


def path(text: str) -> Path:
    """A shell leaves the `~` of `--output=~/y.npz` as it is."""
    return as_path("a path", text)


def named_shape(text: str) -> tuple[str, list[int]]:
    name, _, extents = text.rpartition("=")
    extents = extents.strip()
    if extents[:1] + extents[-1:] in ("[]", "()"):
        extents = extents[1:-1].strip().removesuffix(",")
    items = re.split(r"\s*[,xX\N{MULTIPLICATION SIGN}]\s*", extents) if extents else []
    with contextlib.suppress(ValueError):
        if name or "=" not in text:
            return name, [-1 if item in ("?", "None") else int(item) for item in items]
    raise argparse.ArgumentTypeError(
        f"must be like x=1,3,224,224, x=1x3x224x224 or x=[1,3,224,224], not {text!r}"
    )


def shapes_for(args: argparse.Namespace, names: Sequence[str]) -> dict[str, list[int]]:
    """What `--shape` says of the inputs called `names`. It need not name the only one."""
    if len(names) != 1 and any(not name for name, _ in args.shape):
        raise InvalidValueError(f"--shape must say which of {names} it is for, as NAME=1,3,224,224")
    return by_name("--shape", ((name or names[0], shape) for name, shape in args.shape))


def add_model_argument(parser: argparse.ArgumentParser, or_saved: bool = False) -> None:
    kinds = "a Paddle model (a folder, a prefix, a file or an archive), .onnx, .pt2 or .relax.json"
    saved = ", or a saved .tvm" if or_saved else ""
    parser.add_argument("model", metavar="MODEL", type=path, help=kinds + saved)


def add_target_option(parser: argparse.ArgumentParser) -> None:
    example = '{"kind": "llvm", "mcpu": "haswell"}'
    parser.add_argument(
        "--target", default="llvm", help=f"a name, or JSON such as {example} (default: this CPU)"
    )


def add_database_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("--database", metavar="DIR", help="a folder that `tvm-ext tune` wrote")


def database_files(args: argparse.Namespace) -> list[Path]:
    return list(path(args.database).glob("*")) if args.database else []


def add_precision_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--precision",
        choices=PRECISIONS,
        default=FLOAT32,
        help="of a model's products and convolutions (default: the model's own dtypes)",
    )


def add_cache_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--no-cache",
        dest="cache",
        action="store_false",
        help="neither use nor keep compiled code in the user's cache folder",
    )


def add_shape_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--shape",
        type=named_shape,
        action="append",
        default=[],
        metavar="[NAME=]N,N,...",
        help="fix an input's dynamic dimensions; -1 leaves one dynamic",
    )


def add_threads_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--threads",
        type=positive,
        metavar="N",
        help="the most threads that a model uses (default: the physical cores)",
    )


def add_converters_option(parser: argparse.ArgumentParser) -> None:
    parser.add_argument(
        "--converters",
        action="append",
        default=[],
        metavar="MODULE",
        help="a module, or a .py file, that registers converters of your own; it is run",
    )


def import_converters(module: str) -> None:
    """A module may also lie in the current folder, as for `python -m`."""
    sys.path.append("")
    try:
        if module.lower().endswith(".py"):
            runpy.run_path(str(path(module)))
        else:
            importlib.import_module(module)
    except Exception as error:  # whatever the user's code raises
        cause = f"{type(error).__name__}: {error}"
        raise InvalidValueError(f"--converters {module}: {cause}") from error


def by_name(option: str, pairs: Iterable[tuple[str, _T]]) -> dict[str, _T]:
    """The values of a repeated NAME=VALUE option."""
    values: dict[str, _T] = {}
    for name, value in pairs:
        if name in values:
            raise InvalidValueError(f"{option} names {name!r} twice")
        values[name] = value
    return values
