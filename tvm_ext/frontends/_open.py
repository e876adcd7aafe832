"""Which front end takes what."""

import os
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tvm

from .._files import as_path
from ..errors import InvalidTypeError, InvalidValueError, MissingFileError, UnsupportedError
from ..model import MemberReader, Source
from ..paddle import Program, load_apart, model_files
from . import _relax
from ._onnx import OnnxSource, external_files
from ._paddle import PaddleSource
from ._relax import RelaxSource
from ._source import ImportedSource, ModelSource
from ._torch import TorchSource

_BY_SUFFIX: dict[str, Any] = {".onnx": OnnxSource, ".pt2": TorchSource, _relax.SUFFIX: RelaxSource}
_EXPORT = "export the model with torch.export, and write it with torch.export.save as a .pt2"
_NOT_PROGRAMS = {
    (".pt", ".pth", ".ckpt"): f"is a pickle or TorchScript, which loading would run; {_EXPORT}",
    (".safetensors",): f"holds weights but no program; {_EXPORT}",
}


def _is_instance(what: Any, module: str, name: str) -> bool:
    """Without importing `module`: nothing is of its classes unless it has been imported."""
    return isinstance(what, getattr(sys.modules.get(module), name, ()))


def _front_end(what: Any) -> Any:
    """The subclass of `ImportedSource` for `what`, or None."""
    if isinstance(what, tvm.IRModule):
        return RelaxSource
    if _is_instance(what, "onnx", "ModelProto"):
        return OnnxSource
    if _is_instance(what, "torch.export", "ExportedProgram"):
        return TorchSource
    if not isinstance(what, str | os.PathLike) or os.path.isdir(as_path("model", what)):
        return None
    name = os.fspath(what).lower()
    return next((kind for suffix, kind in _BY_SUFFIX.items() if name.endswith(suffix)), None)


def kind_of(what: Any) -> str:
    """One of "paddle", "onnx", "torch" and "relax"."""
    return "paddle" if (front_end := _front_end(what)) is None else front_end.KIND


def is_model(what: Any) -> bool:
    """Whether `what` is of a type that `compile_model` takes."""
    return isinstance(what, str | os.PathLike | Program) or _front_end(what) is not None


def open_imported(what: Any) -> ImportedSource | None:
    """The source for `what`, or None if it can only be a Paddle model."""
    if not is_model(what):
        advice = f": {_EXPORT}" if _is_instance(what, "torch.nn", "Module") else ""
        raise InvalidTypeError(
            "model must be a path, a Paddle Program, an onnx.ModelProto, an ExportedProgram or a "
            f"Relax IRModule, not {type(what).__name__}{advice}"
        )
    front_end = _front_end(what)
    if isinstance(what, str | os.PathLike):
        what = as_path("model", what)
        if front_end is not None and not os.path.exists(what):
            raise MissingFileError(f"{what}: no such file")
        for suffixes, cause in _NOT_PROGRAMS.items():
            if what.suffix.lower() in suffixes and os.path.isfile(what):
                raise InvalidValueError(f"{what}: {cause}")
    return None if front_end is None else front_end.of(what)


def open_source(what: Any) -> ModelSource:
    """What `compile_model` takes, with its dimensions as it declares them."""
    if (imported := open_imported(what)) is not None:
        return imported
    if isinstance(what, Program):
        return PaddleSource.of(what)
    return PaddleSource(*load_apart(as_path("model", what)), {})


def source_files(path: Path) -> list[Path]:
    """The files that the model at `path` may be read from."""
    front_end = _front_end(path)
    if front_end is OnnxSource and path.is_file():
        return [path, *external_files(path)]
    return model_files(path) if front_end is None else [path]


def read_source(member: MemberReader, manifest: Mapping[str, Any]) -> Source:
    """The source that a saved model holds."""
    described = manifest.get("source")  # format 1 has none
    kind = PaddleSource.KIND if described is None else described.get("kind")
    for front_end in (PaddleSource, *_BY_SUFFIX.values()):
        if kind == front_end.KIND:
            return front_end.read(member, manifest)
    raise UnsupportedError(f"holds a model of the unknown kind {kind!r}; upgrade tvm_ext")
