"""What a call changes: the inputs that it writes to, and the state that the model keeps."""

import contextlib
import threading
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from ..errors import InvalidValueError, UnsupportedError


class Effects(NamedTuple):
    """`main` takes the state after the inputs. After its results, it gives the new values of the
    inputs that are `written`, and then those of the state.
    """

    written: Sequence[str] = ()
    state: Mapping[str, np.ndarray] = {}  # as it is before the first call


def _writable(name: str, value: Any) -> np.ndarray:
    """The caller's own memory."""
    try:
        array = value if isinstance(value, np.ndarray) else np.from_dlpack(value)
    except (AttributeError, BufferError, RuntimeError, TypeError):
        array = None
    if array is None or not array.flags.writeable:
        raise InvalidValueError(
            f"the model writes to input {name!r}, so that must be a writable array in CPU memory"
        )
    return array


class Keeper:
    """Carries out the effects of one model. Calls that share a state take turns."""

    def __init__(self, effects: Effects) -> None:
        self._written, self.state = effects.written, list(effects.state.values())
        self._turn = threading.Lock() if self.state else contextlib.nullcontext()

    def call(
        self, run: Callable[[list[Any]], Any], arrays: Mapping[str, Any], given: Mapping[str, Any]
    ) -> Any:
        """The results of `run`. `arrays` were made of the caller's own objects, `given`."""
        if not all(isinstance(x, np.ndarray) for x in arrays.values()):
            raise UnsupportedError(
                "a model that writes to inputs or buffers takes no array on a GPU"
            )
        targets = [_writable(name, given[name]) for name in self._written]
        with self._turn:
            made = run([*arrays.values(), *self.state])
            count = len(made) - len(targets) - len(self.state)
            for target, new in zip(targets, made[count:], strict=False):
                target[...] = new
            # A result may be the very same array, and is the caller's to change.
            self.state = [
                new.copy() if any(np.may_share_memory(new, x) for x in made[:count]) else new
                for new in made[count + len(targets) :]
            ]
        return made[0] if count == 1 else made[:count]
