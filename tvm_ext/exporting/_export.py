"""`export`, and the folder that it writes."""

import contextlib
import os
import re
import shutil
import tempfile
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import tvm
from tvm.target import Target

from .._files import PathLike, as_path, check_destination, replacing
from .._interrupts import interruptible
from .._lock import COMPILING
from .._machine import cpu_features
from .._threads import configure_threads
from .._tirkit import TargetLike, is_cpu, resolve_target
from ..errors import Error, InvalidValueError, MissingFileError, UnsupportedError, WriteError
from ..frontends import ModelSource, Shapes, is_model, open_source
from ..model import Model, Recipe, origin_of
from ..pipeline import FLOAT32, checked_precision, has_relax, with_precision
from ..records import DatabaseLike
from ..schedules import as_program
from ._interface import Program, header, source
from ._kernel import kernel_program
from ._model import Bounds, check_signature, model_program
from ._names import check_function_name
from ._objects import write_kernels, write_weights
from ._writer import Writer


@interruptible()
def export(
    what: Any,
    folder: PathLike,
    target: TargetLike = "llvm",
    *,
    shapes: Shapes | None = None,
    bounds: Bounds | None = None,
    database: DatabaseLike | None = None,
    precision: str = FLOAT32,
) -> None:
    """Write a kernel or a model as a C library that needs only libc, libm and pthreads.

    `what` is anything that `build` or `compile_model` takes, or a `Model`, which is compiled again
    with its own tuning and precision. A kernel may have symbolic sizes. A model's must be fixed,
    and `shapes` fixes them as in `compile_model`.

    `folder` is made if need be. Its name, say `rows`, is the C function's, and it gets `rows.h`,
    `rows.c` and object files, which replace those of an earlier export. `target` is a CPU that runs
    Linux, x86-64 or 64-bit Arm, and a bare "llvm" means this host's. No compiler is needed.

    A result whose shape depends on the data is padded to a bound, and followed by its count.
    `bounds` gives the largest shape of a result, by name, where the model sets no limit or too high
    a one. `database` and `precision` are as in `compile_model`.
    """
    resolved, path = resolve_target(target), Path(os.path.abspath(as_path("folder", folder)))
    check_function_name(name := path.name)
    checked_precision(precision)
    _check_folder(path)
    writer = Writer(name)
    with COMPILING, _refusing():
        _check_target(resolved)
        configure_threads()
        program = _program(what, resolved, shapes, bounds, database, precision, writer)
        with _writing("the temporary folder"), tempfile.TemporaryDirectory() as scratch:
            _install(_files(program, writer, resolved, Path(scratch)), path)


def _program(
    what: Any,
    target: Target,
    shapes: Shapes | None,
    bounds: Bounds | None,
    database: DatabaseLike | None,
    precision: str,
    writer: Writer,
) -> Program:
    is_kernels = isinstance(what, tvm.IRModule) and not has_relax(what)
    if isinstance(what, Model):
        origin, recipe = origin_of(what)
    elif is_model(what) and not is_kernels:
        origin, recipe = open_source(what), Recipe()
    else:
        program = as_program(what)
        if shapes is not None or bounds is not None or precision != FLOAT32:
            raise InvalidValueError("shapes, bounds and precision are for a model, not a kernel")
        mod = program if is_kernels else tvm.IRModule({"main": program})
        return kernel_program(mod, target, database, writer)
    origin = origin if shapes is None else _narrowed(origin, shapes)
    if defaults := origin.signature.defaults:
        origin = _narrowed(origin, {name: x.shape for name, x in defaults.items()})
    check_signature(origin.signature)
    mod = with_precision(origin.to_relax(), recipe.precision if precision == FLOAT32 else precision)
    database = recipe.database("the model") if database is None else database
    bounds = {} if bounds is None else bounds
    return model_program(mod, origin.signature, defaults, bounds, target, database, writer)


def _files(program: Program, writer: Writer, target: Target, scratch: Path) -> list[Path]:
    name, cpu = writer.name, str(target.attrs.get("mcpu") or target.attrs["mtriple"])
    files = [scratch / f"{name}.c", scratch / f"{name}.h"]
    files[0].write_text(source(program.arguments, writer, cpu_features(target)), encoding="utf-8")
    files[1].write_text(header(name, program.arguments, cpu), encoding="utf-8")
    objects = write_kernels(program.module, target, name, writer.symbols, scratch)
    files += [x.rename(scratch / f"{name}_kernels_{n}.o") for n, x in enumerate(objects)]
    if program.weights is not None:
        files.append(write_weights(program.weights, target, name, scratch))
    return files


def _narrowed(origin: ModelSource, shapes: Shapes) -> ModelSource:
    """A Paddle source forgets what was fixed before."""
    is_mapping = isinstance(shapes, Mapping)
    return origin.with_shapes({**origin.signature.shapes, **shapes} if is_mapping else shapes)


def _check_target(target: Target) -> None:
    triple = str(target.attrs["mtriple"]) if is_cpu(target) else target.kind.name
    if not re.fullmatch(r"(x86_64|aarch64|arm64)(-\w+)?-linux(-(gnu|musl))?", triple, re.ASCII):
        raise UnsupportedError(f"the target is {triple!r}, and not Linux on x86-64 or 64-bit Arm")


def _check_folder(path: Path) -> None:
    if not os.path.isdir(path.parent):
        raise MissingFileError(f"{path}: the folder {path.parent} does not exist")
    if os.path.lexists(path) and not os.path.isdir(path):
        raise InvalidValueError(f"{path}: is a file, and not a folder")
    for own in (path / f"{path.name}{suffix}" for suffix in (".c", ".h")):
        if os.path.lexists(own):
            check_destination(own)
            with _writing(own), own.open("rb") as file:
                if not file.readline().startswith(b"/* Written by tvm_ext"):
                    raise InvalidValueError(f"{own}: is not an export's, so it is not replaced")


@contextlib.contextmanager
def _refusing() -> Iterator[None]:
    try:
        yield
    except UnsupportedError as error:
        raise UnsupportedError(f"cannot export this to C: {error}") from error


@contextlib.contextmanager
def _writing(place: object) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if isinstance(error, Error):
            raise
        raise WriteError(f"{place}: cannot be written: {error.strerror or error}") from error


def _install(files: Sequence[Path], folder: Path) -> None:
    """No file takes its place until all are written."""
    with _writing(folder), contextlib.ExitStack() as stack:
        folder.mkdir(exist_ok=True)
        for file in files:
            with file.open("rb") as contents:
                shutil.copyfileobj(
                    contents, copy := stack.enter_context(replacing(folder / file.name))
                )
                copy.flush()
    ours, kept = re.compile(rf"{folder.name}_(kernels_\d+|weights)\.o"), {x.name for x in files}
    with _writing(folder):
        for old in list(folder.iterdir()):
            if ours.fullmatch(old.name) and old.name not in kept:
                old.unlink()
