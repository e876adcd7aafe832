"""TVM's failures, as errors of ours that say what it failed on."""

import contextlib
import traceback
from collections.abc import Iterator, Sequence
from typing import Any

from ._interrupts import interruptible
from .errors import Error, InvalidTypeError, InvalidValueError, UnsupportedError


def is_from_tvm(error: Exception) -> bool:
    """Whether TVM raised `error`, and not the user's code or ours."""
    frames = [frame for frame, _ in traceback.walk_tb(error.__traceback__)]
    package = frames[-1].f_globals.get("__name__", "tvm").partition(".")[0]  # C++ frames have none
    return package in ("tvm", "tvm_ffi") and not isinstance(error, Error | MemoryError | OSError)


def refusal(subject: str, error: Exception) -> Error:
    """Our error for TVM's, and of the same built-in class if that is one of ours."""
    kinds = {ValueError: InvalidValueError, TypeError: InvalidTypeError}
    kind = next((ours for base, ours in kinds.items() if isinstance(error, base)), UnsupportedError)
    cause = " ".join(str(error).split())[:300] or type(error).__name__
    return kind(f"TVM fails on {subject}: {cause}")


@contextlib.contextmanager
def refusing(name: str, operands: Sequence[Any] = ()) -> Iterator[None]:
    """Blame a failure of TVM on the operator `name`. Each operand has a dtype and a shape."""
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
