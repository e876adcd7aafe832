"""`tvm-ext run`."""

import argparse
import zipfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from .._files import check_destination, replacing
from ..errors import InvalidValueError, MissingFileError
from ._options import add_threads_option, by_name
from ._progress import progress

HELP = "run a Paddle model, or one that `tvm-ext compile` saved"


def _input(text: str) -> tuple[str, Path]:
    name, _, file = text.partition("=")
    if not (name and file):
        raise argparse.ArgumentTypeError(f"must be like x=in.npy, not {text!r}")
    return name, Path(file)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", type=Path, help="a Paddle or a compiled model")
    parser.add_argument(
        "--input",
        type=_input,
        action="append",
        default=[],
        metavar="NAME=FILE.npy",
        help="an input of the model; give one for each",
    )
    parser.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="FILE.npz",
        help="save the outputs, under Paddle's names; without it they are only listed",
    )
    add_threads_option(parser)


def _read_array(path: Path) -> np.ndarray:
    try:
        with path.open("rb") as file:
            return np.lib.format.read_array(file, allow_pickle=False)
    except FileNotFoundError:
        raise MissingFileError(f"{path}: no such file") from None
    except Exception as error:  # NumPy's header parser raises many classes
        raise InvalidValueError(f"{path}: cannot be read as a .npy file: {error}") from None


def _named(names: Sequence[str], arrays: Sequence[np.ndarray]) -> dict[str, np.ndarray]:
    """A program may return two results under one name, and neither must be lost."""
    named: dict[str, np.ndarray] = {}
    for name, array in zip(names, arrays, strict=True):
        while name in named:
            name += "_"
        named[name] = array
    return named


def _write_arrays(path: Path, arrays: Mapping[str, np.ndarray]) -> None:
    # np.savez would take an output called "file" for its own argument.
    with replacing(path) as file, zipfile.ZipFile(file, "w") as archive:
        for name, array in arrays.items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                # A .npy file cannot name bfloat16, and float32 holds it exactly.
                plain = array.astype("float32") if array.dtype.name == "bfloat16" else array
                np.lib.format.write_array(member, plain, allow_pickle=False)


def run(args: argparse.Namespace) -> int:
    from ..frontends import compile_model, load_model, paddle_signature
    from ..model import is_saved_model
    from ..paddle import load
    from ..paddle.formats.files import model_files
    from ..paddle.ir.printer import escape

    if args.output is not None:
        check_destination(args.output, [*model_files(args.model), *dict(args.input).values()])
    inputs = {name: _read_array(path) for name, path in by_name("--input", args.input).items()}
    with progress("compiling"):
        if is_saved_model(args.model):
            model = load_model(args.model, threads=args.threads)
        else:
            program = load(args.model)
            inputs = paddle_signature(program, {}).bind((), inputs)
            shapes = {name: x.shape for name, x in inputs.items()}
            model = compile_model(program, shapes, threads=args.threads)
    result = model(**inputs)
    names = [escape(name) for name in model.output_names]
    outputs = _named(names, result if isinstance(result, tuple) else [result])
    if args.output is not None:
        _write_arrays(args.output, outputs)
    for name, array in outputs.items():
        print(f"{name}: {array.dtype}{list(array.shape)}")
    return 0
