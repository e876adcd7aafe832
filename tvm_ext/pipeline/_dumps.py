"""Writing the module between phases, for a reader."""

from pathlib import Path

import tvm

from .._files import PathLike, as_path, replacing
from ..errors import WriteError


def dump_folder(dump: PathLike | None) -> Path | None:
    """The folder that the argument `dump` names, made if need be."""
    if dump is None:
        return None
    folder = as_path("dump", dump)
    try:
        folder.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise WriteError(f"dump {folder} cannot be made a folder: {error.strerror}") from None
    return folder


def dump_module(folder: Path | None, name: str, mod: tvm.IRModule) -> None:
    if folder is not None:
        with replacing(folder / f"{name}.py") as file:
            file.write(mod.script().encode())
