"""`tvm-ext check`."""

import argparse
import math
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING

import ml_dtypes
import numpy as np

from .._lock import COMPILING
from .._tirkit import resolve_target
from ..errors import Error, InvalidValueError, SetupError, UnsupportedError
from ..pipeline import FLOAT32, run_pipeline
from ._arrays import (
    INPUT_PREFIX,
    OUTPUT_PREFIX,
    add_input_option,
    answer_inputs,
    as_stored,
    read_arrays,
    read_inputs,
)
from ._models import names_of, open_argument, outputs_for
from ._options import (
    add_cache_option,
    add_database_option,
    add_model_argument,
    add_precision_option,
    add_shape_option,
    add_threads_option,
    path,
    shapes_for,
)
from ._progress import progress

if TYPE_CHECKING:
    from ..frontends import ModelSource

HELP = "check that a model converts or gives a known answer, or see how far a precision moves it"
_RTOL, _ATOL_OF_LARGEST = 1e-3, 1e-4


def _tolerance(text: str) -> float:
    if not 0 <= float(text) < math.inf:
        raise argparse.ArgumentTypeError(f"must be finite and at least 0, not {text!r}")
    return float(text)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add_model_argument(parser, or_saved=True)
    parser.add_argument(
        "answer",
        nargs="?",
        type=path,
        metavar="ANSWER.npz",
        help=f"the inputs as {INPUT_PREFIX}<name>, and the outputs as {OUTPUT_PREFIX}0 and so on",
    )
    parser.add_argument("--rtol", type=_tolerance, help=f"as in numpy.isclose (default: {_RTOL})")
    parser.add_argument(
        "--atol",
        type=_tolerance,
        help=f"as in numpy.isclose (default: {_ATOL_OF_LARGEST} of an output's largest magnitude)",
    )
    add_shape_option(parser)
    add_input_option(parser, ", to compare two precisions on (default: random numbers)")
    add_database_option(parser)
    add_precision_option(parser)
    add_threads_option(parser)
    add_cache_option(parser)


def _read_answer(file: Path) -> tuple[dict[str, np.ndarray], list[np.ndarray]]:
    arrays = read_arrays(file)
    arrays = arrays if isinstance(arrays, dict) else {}
    others = [key for key in arrays if not key.startswith(INPUT_PREFIX)]
    outputs = [f"{OUTPUT_PREFIX}{number}" for number in range(len(others))]
    if not others or {*others} != {*outputs}:
        raise InvalidValueError(
            f"{file}: an answer is an .npz of {INPUT_PREFIX}<name> and of {OUTPUT_PREFIX}0, "
            f"{OUTPUT_PREFIX}1 and so on, but this has {list(arrays) or 'no named array'}"
        )
    return answer_inputs(arrays), [arrays[key] for key in outputs]


def _compare(
    got: np.ndarray, want: np.ndarray, rtol: float | None, atol: float | None, precision: str
) -> tuple[bool, str]:
    """Whether one output agrees, and how well."""
    # A narrow float is allowed a few of its last places.
    dtypes = [got.dtype, *([precision] if precision != FLOAT32 else [])]
    floor = (
        4 * max(float(ml_dtypes.finfo(x).eps) for x in dtypes) if "float" in got.dtype.name else 0
    )
    got = as_stored(got)
    if got.shape != want.shape or got.dtype.name != want.dtype.name:
        return False, f"is {got.dtype}{list(got.shape)}, and not {want.dtype}{list(want.shape)}"
    if got.dtype.kind == "f":
        got, want = got.astype(float), want.astype(float)
        finite = np.isfinite(got) & np.isfinite(want)
        largest = np.abs(want[np.isfinite(want)]).max(initial=0)
        atol = max(_ATOL_OF_LARGEST, floor) * largest if atol is None else atol
        close = np.isclose(got, want, max(_RTOL, floor) if rtol is None else rtol, atol, True)
        error = np.abs(got[finite] - want[finite]).max(initial=0)
        figures = f"the largest difference is {error:.2g}, and the largest value {largest:.3g}"
    else:
        close, figures = np.asarray(got == want), "integers must be equal"
    if close.all():
        return True, f"agrees: {figures}" if got.dtype.kind == "f" else "agrees exactly"
    at = tuple(map(int, np.unravel_index(np.argmin(close), np.shape(close))))
    first = f"the first, at {list(at)}, is {got[at]:.7g} and not {want[at]:.7g}"
    return False, f"differs in {close.size - close.sum()} of {close.size}: {first}; {figures}"


def _lists_missing(source: "ModelSource") -> bool:
    if missing := source.unsupported():
        print("cannot convert:")
        print(*(f"  {name}: {count}" for name, count in missing.most_common()), sep="\n")
    return bool(missing)


def _converts(source: "ModelSource") -> bool:
    """Through every pass, but not to machine code."""
    with progress("converting"):
        if _lists_missing(source):
            return False
        try:
            with COMPILING:
                run_pipeline(source.to_relax(), resolve_target("llvm"))
        except SetupError:
            raise
        except Error as error:
            print(f"cannot convert:\n  {error}")
            return False
    print("everything can be converted")
    return True


def _agrees(
    outputs: Mapping[str, np.ndarray], wanted: list[np.ndarray], args: argparse.Namespace
) -> bool:
    if len(outputs) != len(wanted):
        print(f"the model gives {len(outputs)} outputs, and the answer has {len(wanted)}")
        return False
    verdicts = []
    for (name, got), want in zip(outputs.items(), wanted, strict=True):
        verdict, words = _compare(got, want, args.rtol, args.atol, args.precision)
        print(name, words)
        verdicts.append(verdict)
    return all(verdicts)


def _distance(got: np.ndarray, exact: np.ndarray) -> str:
    if got.shape != exact.shape:
        return f"has the shape {list(got.shape)}, and in float32 {list(exact.shape)}"
    if "float" not in got.dtype.name:
        return f"differs from float32 in {np.count_nonzero(got != exact)} of {got.size}"
    got, exact = got.astype(float), exact.astype(float)
    finite = np.isfinite(got) & np.isfinite(exact)
    lost = np.count_nonzero(~finite & ~np.isclose(got, exact, equal_nan=True))
    gaps, exact = got[finite] - exact[finite], exact[finite]
    share = np.linalg.norm(gaps) / (np.linalg.norm(exact) or 1)
    error, largest = (np.abs(x).max(initial=0) for x in (gaps, exact))
    return (
        f"moves from float32 by {share:.2g} of its norm: the largest difference is {error:.2g}, "
        f"and the largest value {largest:.3g}"
    ) + (f"; {lost} differ in not being finite" if lost else "")


def _show_distances(source: "ModelSource", args: argparse.Namespace) -> None:
    from ..bench import complete_inputs

    names, output_names = names_of(source)
    shaped = source.with_shapes(shapes_for(args, names))
    inputs = complete_inputs(shaped, read_inputs(args.input, names))
    exactly = argparse.Namespace(**{**vars(args), "precision": FLOAT32})
    results = (outputs_for(source, inputs, own) for own in (args, exactly))
    for number, (name, *pair) in enumerate(zip(output_names, *results, strict=True)):
        print(f"{OUTPUT_PREFIX}{number} ({name!r})", _distance(*pair))


def run(args: argparse.Namespace) -> int:
    from ..model import Model

    if args.answer is None and (args.rtol, args.atol, args.database) != (None, None, None):
        raise InvalidValueError("--rtol, --atol and --database need an answer to compare with")
    if args.answer is not None and args.shape:
        raise InvalidValueError("--shape is not needed: the answer's inputs give the shapes")
    is_comparing = args.answer is None and args.precision != FLOAT32
    if args.input and not is_comparing:
        raise InvalidValueError("--input needs --precision bfloat16, and no answer")
    answer = None if args.answer is None else _read_answer(args.answer)
    opened = open_argument(args)
    if answer is None:
        if isinstance(opened, Model):
            print("the saved model loads")
            return 0
        if is_comparing and not opened.unsupported():
            _show_distances(opened, args)
            return 0
        return int(not _converts(opened.with_shapes(shapes_for(args, names_of(opened)[0]))))
    inputs, wanted = answer
    try:
        results = outputs_for(opened, inputs, args)
    except UnsupportedError as error:
        if isinstance(opened, Model) or not _lists_missing(opened):
            print(f"cannot convert:\n  {error}")
        return 1
    pairs = enumerate(zip(names_of(opened)[1], results, strict=True))
    outputs = {f"{OUTPUT_PREFIX}{number} ({name!r})": x for number, (name, x) in pairs}
    return int(not _agrees(outputs, wanted, args))
