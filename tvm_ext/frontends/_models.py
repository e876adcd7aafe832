"""The two ways to get a model."""

import os

from .._files import PathLike, as_path
from .._interrupts import interruptible
from .._tirkit import TargetLike, resolve_target
from ..model import Model, checked_threads, compile_source, open_model
from ..paddle import Program, load
from ..paddle.convert.inputs import Shapes
from ..records import DatabaseLike
from ._paddle import PaddleSource


@interruptible()
def compile_model(
    model: str | os.PathLike[str] | Program,
    shapes: Shapes | None = None,
    target: TargetLike = "llvm",
    *,
    database: DatabaseLike | None = None,
    dump: PathLike | None = None,
    threads: int | None = None,
) -> Model:
    """Compile a Paddle program, or the saved Paddle model at a path.

    `shapes` fixes dynamic dimensions, by input name. Those that it omits, or gives as `None` or -1,
    stay dynamic, and the one compile serves every size. A bare "llvm" means this host's CPU.
    `database` is a folder that `tune` wrote, for the same shapes. `dump` is a folder that gets the
    module after each phase of the pipeline. `threads` is the most that a call uses, in place of the
    process's default.
    """
    resolved, threads = resolve_target(target), checked_threads(threads)
    program = model if isinstance(model, Program) else load(model)
    source = PaddleSource.of(program, {} if shapes is None else shapes)
    return compile_source(source, resolved, database, dump, threads)


def load_model(file: str | os.PathLike[str], *, threads: int | None = None) -> Model:
    """Open a file that `Model.save` wrote. It holds machine code, so open only what you trust.

    If the code does not fit this CPU, this TVM or this tvm_ext, the stored program is compiled
    for this host, with a `RuntimeWarning` that says why. The file is never changed. `threads` is
    as in `compile_model`: a file does not keep it.
    """
    return open_model(as_path("file", file), PaddleSource.read, checked_threads(threads))
