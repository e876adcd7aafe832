"""The two ways to get a model."""

import os
from typing import Any

from .._files import PathLike, as_path
from .._interrupts import interruptible
from .._limits import Shapes
from .._tirkit import TargetLike, resolve_target
from ..model import Model, checked_threads, compile_source, open_cache, open_model
from ..pipeline import FLOAT32, checked_precision
from ..records import DatabaseLike
from ._open import open_source, read_source


@interruptible()
def compile_model(
    model: Any,
    shapes: Shapes | None = None,
    target: TargetLike = "llvm",
    *,
    database: DatabaseLike | None = None,
    dump: PathLike | None = None,
    threads: int | None = None,
    cache: bool | PathLike = False,
    precision: str = FLOAT32,
) -> Model:
    """Compile a model from Paddle, ONNX, PyTorch or Relax.

    `model` is a Paddle `Program` or the path of a saved one, which may be in a `.tar`, `.tar.gz` or
    `.zip`; an `onnx.ModelProto` or an `.onnx` file; a `torch.export.ExportedProgram` or a `.pt2`
    file; or a Relax `IRModule`, or a `.relax.json` file that `tvm.ir.save_json` wrote. A Relax
    module is a program that can call any function, so compile only one that you trust.

    `shapes` fixes dynamic dimensions, by input name. Those that it omits, or gives as `None` or -1,
    stay dynamic, and the one compile serves every size. A bare "llvm" means this host's CPU.
    `database` is a folder that `tune` wrote, for the same shapes. `dump` is a folder that gets the
    module after each phase of the pipeline. `threads` is the most that a call uses, in place of the
    process's default. With `cache`, which is `True` for the user's cache folder or else a folder,
    the machine code is kept, and a later compile of the same thing only loads it.

    With `precision="bfloat16"`, products and convolutions of float32 take their weights and inputs
    in bfloat16, and still sum in float32. Inputs and outputs keep their dtypes.
    """
    resolved, threads = resolve_target(target), checked_threads(threads)
    kept, precision = open_cache(cache), checked_precision(precision)
    source = open_source(model).with_shapes({} if shapes is None else shapes)
    return compile_source(source, resolved, database, dump, threads, kept, precision)


def load_model(file: str | os.PathLike[str], *, threads: int | None = None) -> Model:
    """Open a file that `Model.save` wrote. It holds machine code, so open only what you trust.

    If the code is incompatible with this CPU, this TVM or this tvm_ext, the stored program is
    compiled for this host, with a `RuntimeWarning` that says why. That uses the tuning records in
    the file, and is refused while a converter or a legalizer of yours that it names is not
    registered. The file is never changed.
    `threads` is as in `compile_model`: a file does not keep it.
    """
    return open_model(as_path("file", file), read_source, checked_threads(threads))
