"""TVM's failures, as errors of ours that say what it failed on."""

import contextlib
import traceback
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from ._interrupts import interruptible
from .errors import Error, InvalidTypeError, InvalidValueError, UnsupportedError

# They take only code that TVM has accepted, so it is their mistake if TVM refuses what they write.
_WRITERS = [Path(__file__).with_name(name) for name in ("schedules", "kernels", "_vmath")]


def is_from_tvm(error: Exception) -> bool:
    """Whether TVM raised `error`, and not the user's code or ours."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    package = frames[-1].f_globals.get("__name__", "tvm").partition(".")[0]  # C++ frames have none
    return package in ("tvm", "tvm_ffi") and not isinstance(error, Error | MemoryError | OSError)


def _is_our_mistake(error: Exception) -> bool:
    # By its file, which is all that is left of a frame once the error has crossed TVM's C++.
    files = (frame.f_code.co_filename for frame, _ in traceback.walk_tb(error.__traceback__))
    return any(Path(file).is_relative_to(folder) for file in files for folder in _WRITERS)


def refusal(subject: str, error: Exception) -> Error:
    """Our error for TVM's, and of the same built-in class if that is one of ours."""
    kinds = {ValueError: InvalidValueError, TypeError: InvalidTypeError}
    kind = next((ours for base, ours in kinds.items() if isinstance(error, base)), UnsupportedError)
    cause = " ".join(str(error).split())[:300] or type(error).__name__
    if _is_our_mistake(error):
        return kind(f"tvm_ext fails on {subject}, which is a bug of ours: {cause}")
    return kind(f"TVM fails on {subject}: {cause}")


@contextlib.contextmanager
def refusing(name: str, operands: Sequence[Any] = ()) -> Iterator[None]:
    """Name the operator `name` in an error of TVM's. Each operand has a dtype and a shape."""
    try:
        with interruptible():
            yield
    except Exception as error:
        if not is_from_tvm(error):
            raise
        shapes = [getattr(x.shape, "values", x.shape) or () for x in operands]
        extents = [", ".join(str(getattr(n, "value", n)) for n in shape) for shape in shapes]
        types = [f"{x.dtype}[{shown}]" for x, shown in zip(operands, extents, strict=True)]
        raise refusal(f"{name}({', '.join(types)})" if operands else name, error) from error
