"""Which files make up a saved model, and what is often found in their place."""

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import BinaryIO

from ..._files import CHECKPOINT, blame, check_not_impostor
from ...errors import InvalidValueError, MissingFileError

_PROGRAM_SUFFIXES = (".json", ".pdmodel")
# Paddle 1 gave its files no suffix.
_BARE_NAMES = {"__model__": ("__params__", "params"), "model": ("params", "__params__")}
_CHECKPOINT_SUFFIXES = (".pdparams", ".pdopt")


@contextlib.contextmanager
def open_saved(path: Path) -> Iterator[tuple[BinaryIO, int]]:
    """Open a file that Paddle should have written, and give its size. Refusals name `path`."""
    with blame(path), path.open("rb") as file:
        head = file.read(32)
        check_not_impostor(head)
        if head.startswith((b"PK\x03\x04", b"\x1f\x8b")):
            raise InvalidValueError(
                "is an archive; unpack it first, or use load_model if it is a compiled model"
            )
        file.seek(0)
        yield file, os.fstat(file.fileno()).st_size


def find_program(path: Path) -> Path:
    """The program file that a folder, a prefix or one of a model's files stands for."""
    with blame(path):
        if path.is_file() and path.suffix != ".pdiparams":
            if path.suffix in _CHECKPOINT_SUFFIXES:
                raise InvalidValueError(CHECKPOINT)
            return path
        prefix = path.with_suffix("") if path.suffix == ".pdiparams" else path
        for suffix in _PROGRAM_SUFFIXES:
            if (program := Path(f"{prefix}{suffix}")).is_file():
                return program
        if path.is_dir():
            return _search_folder(path)
        if Path(f"{prefix}.pdparams").is_file():
            raise InvalidValueError(f"{prefix.name}.pdparams {CHECKPOINT}")
        if path.is_file():
            raise MissingFileError("holds only weights, and no .json or .pdmodel is beside it")
        raise MissingFileError("no such file or folder, nor a .json or .pdmodel with this prefix")


def _search_folder(folder: Path) -> Path:
    files = sorted(file for file in folder.iterdir() if file.is_file())
    # macOS leaves a "._" twin of each file in the archives that it makes.
    files = [file for file in files if not file.name.startswith(".")]
    programs = [f for f in files if f.suffix in _PROGRAM_SUFFIXES or f.name in _BARE_NAMES]
    # Configuration files are .json too, so prefer what has weights or cannot be anything else.
    programs = (
        [f for f in programs if any(name.is_file() for name in _weight_candidates(f))]
        or [f for f in programs if f.suffix != ".json" or f.stem in ("inference", "model")]
        or programs
    )
    if len({program.stem for program in programs}) > 1:
        names = ", ".join(repr(program.name) for program in programs)
        raise InvalidValueError(f"holds several programs ({names}); name one of them")
    if programs:
        return min(programs, key=lambda program: program.suffix != ".json")
    for file in files:
        if file.suffix in _CHECKPOINT_SUFFIXES:
            raise InvalidValueError(f"{file.name!r} {CHECKPOINT}")
    raise MissingFileError("holds no .json, .pdmodel or __model__ file")


def _weight_candidates(program: Path) -> list[Path]:
    bare = [program.with_name(name) for name in _BARE_NAMES.get(program.name, ())]
    return [*bare, program.with_suffix(".pdiparams")]


def find_weights(program: Path) -> Path:
    """The file of weights that belongs to `program`."""
    candidates = _weight_candidates(program)
    with blame(program):
        for candidate in candidates:
            if candidate.is_file():
                return candidate
        if (checkpoint := program.with_suffix(".pdparams")).is_file():
            raise MissingFileError(f"has no {candidates[0].name}; {checkpoint.name} {CHECKPOINT}")
        raise MissingFileError(f"has weights, but {candidates[0].name} is not beside it")


def model_files(path: Path) -> list[Path]:
    """Every name under which the model at `path` may have a file, in either format."""
    program = find_program(path)
    suffixes = (*_PROGRAM_SUFFIXES, ".pdiparams.info")
    return [program, *_weight_candidates(program), *map(program.with_suffix, suffixes)]
