"""The compiled model, and the two ways to get one."""

import os
import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np
import tvm

from ...errors import Error, InvalidValueError, SetupError
from ...runtime._constants import build, trim_heap
from ...runtime._fit import misfit, needs
from ...runtime._library import link, load_library
from ...runtime._lock import COMPILING
from ...runtime._machines import Machines
from ...runtime._saved_files import as_path, check_destination
from ...schedules._database import DatabaseLike
from ...schedules._targets import TargetLike, resolve_target
from ..convert import from_paddle
from ..convert.inputs import Shapes
from ..formats import load
from ..formats.files import blame
from ..ir import Program, TensorType
from . import archive
from .signature import Signature


class Model:
    """A compiled Paddle program. Get one from `compile_model` or `load_model`.

    Call it with arrays (NumPy's, or any DLPack producer's), by position or by name. A
    `<name>_lod` may be a list. The result is a new NumPy array, or a tuple of several. Any number
    of threads may call it at once.
    """

    def __init__(
        self,
        source: archive.Source,
        needed: Mapping[str, Any],
        code: tvm.runtime.Executable | archive.Code,
        constants: np.ndarray | None,
    ) -> None:
        self._constants = constants
        self._source, self._needs, self._code = source, needed, code
        self._signature = Signature(source.program, source.shapes)
        self._misfit = misfit(needed)
        if self._misfit is None:
            module = load_library(code.library) if isinstance(code, archive.Code) else code.jit()
            fixed = all(-1 not in shape for shape in self._signature.shapes.values())
            self._run = Machines(module, fixed)

    @property
    def inputs(self) -> dict[str, TensorType]:
        """The inputs' types by name, in calling order. An open dimension is -1."""
        return dict(self._signature.types)

    @property
    def output_names(self) -> list[str]:
        """Paddle's names for the results, in order."""
        return [name for name, _ in self._source.program.outputs]

    def __repr__(self) -> str:
        inputs = ", ".join(f"{name!r}: {declared}" for name, declared in self.inputs.items())
        return f"<Model ({inputs}) -> {self.output_names}>"

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if self._misfit is not None:
            raise SetupError(f"this machine cannot run the model's code: {self._misfit}")
        arrays = self._signature.bind(args, kwargs)
        try:
            constants = [] if self._constants is None else [self._constants]
            return self._run([*arrays.values(), *constants])
        except (RuntimeError, ValueError, MemoryError) as error:
            shapes = ", ".join(f"{name!r} of shape {array.shape}" for name, array in arrays.items())
            cause = " ".join(str(error).split()) or type(error).__name__
            kind = type(error) if isinstance(error, Error) else InvalidValueError
            raise kind(f"the model cannot run on {shapes}: {cause}") from error

    def save(self, file: str | os.PathLike[str]) -> None:
        """Write the machine code, the program and the weights to one file, for `load_model`.

        The file is replaced whole or not at all. Without a C compiler to link the machine code,
        this warns and leaves the code out, and `load_model` then recompiles.
        """
        path = as_path("file", file)
        check_destination(path)
        code: archive.Code | None
        if isinstance(self._code, archive.Code):
            code = self._code
        elif (library := link(self._code, len(self._source.weights))) is not None:
            code = archive.Code(self._needs, library, self._constants)
        else:
            code = None
            warnings.warn(
                f"{path}: saving without machine code, so every load will recompile: linking "
                "needs a C compiler, and neither gcc nor clang is on PATH",
                RuntimeWarning,
                stacklevel=2,
            )
        archive.write(path, self._source, code)


def compile_model(
    model: str | os.PathLike[str] | Program,
    shapes: Shapes | None = None,
    target: TargetLike = "llvm",
    *,
    database: DatabaseLike | None = None,
) -> Model:
    """Compile a Paddle program, or the saved Paddle model at a path.

    `shapes` fixes open dimensions, by input name. Those that it omits, or gives as `None` or -1,
    stay open, and the one compile serves every size. A bare "llvm" means this host's CPU.
    `database` is a folder that `tune` wrote, for the same shapes.
    """
    resolved = resolve_target(target)
    program = model if isinstance(model, Program) else load(model)
    shapes = Signature(program, {} if shapes is None else shapes).shapes
    with COMPILING:
        executable, constants = build(from_paddle(program, shapes), resolved, database)
    trim_heap()
    return Model(archive.Source.of(program, shapes), needs(resolved), executable, constants)


def load_model(file: str | os.PathLike[str]) -> Model:
    """Open a file that `Model.save` wrote. It holds machine code, so open only what you trust.

    If the code does not fit this CPU, this TVM or this tvm_ext, the stored program is compiled
    for this host, with a `RuntimeWarning` that says why. The file is never changed.
    """
    path = as_path("file", file)
    source, code = archive.read(path)
    with blame(path):
        reason = "it is absent" if code is None else misfit(code.needs)
        if code is not None and code.constants is None and "gpu" not in code.needs:
            reason = reason or "its weights are absent"
        if code is not None and reason is None:
            try:
                return Model(source, code.needs, code, code.constants)
            except SetupError as error:
                reason = str(error)
        warnings.warn(
            f"{path}: recompiling, because the machine code does not fit: {reason}. "
            "Save the model again to keep the new code.",
            RuntimeWarning,
            stacklevel=2,
        )
        return compile_model(source.whole_program(), source.shapes)
