"""What a model takes, and the checks on a call's arguments."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from ...errors import InvalidTypeError, InvalidValueError
from ...runtime._arguments import lod_array
from ...runtime._arrays import DTYPE_NAMES, is_array, to_numpy
from ..convert.inputs import Shapes, input_types, lod_name, undeclared_lods
from ..ir import Program


class InputNameError(InvalidTypeError, InvalidValueError):
    """A wrong input name: a `TypeError` as in any call, and a `ValueError` as in `shapes`."""


class Signature:
    """The inputs of `program` under `shapes`. A LoD that it does not declare may be left out."""

    def __init__(self, program: Program, shapes: Shapes) -> None:
        self._optional = {lod_name(name): name for name in undeclared_lods(program).values()}
        if isinstance(shapes, Mapping):
            shapes = {**dict.fromkeys(self._optional, (-1,)), **shapes}
        self.types = input_types(program, shapes)
        self._lods = self.types.keys() - program.inputs.keys()

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: declared.shape for name, declared in self.types.items()}

    def bind(self, args: Sequence[Any], kwargs: Mapping[str, Any]) -> dict[str, np.ndarray]:
        """A checked array for every input, in order."""
        names = list(self.types)
        required = [name for name in names if name not in self._optional]
        if len(args) > len(names):
            raise InvalidTypeError(f"{len(args)} inputs were given, but the model takes {names}")
        given = dict(zip(required if len(args) <= len(required) else names, args, strict=False))
        for name, value in kwargs.items():
            if name not in self.types:
                raise InputNameError(f"there is no input {name!r}; the model takes {names}")
            if name in given:
                raise InputNameError(f"input {name!r} is given both by position and by name")
            given[name] = value
        if missing := [name for name in required if name not in given]:
            raise InputNameError(f"input {missing[0]!r} is missing; the model takes {names}")
        arrays: dict[str, np.ndarray] = {}
        for name in names:
            value = given.get(name)
            if value is None and name in self._optional:
                # As the operators have it: one image, or one for each row of [batch, n, 4].
                rows = arrays[self._optional[name]]
                value = np.arange(len(rows) + 1) if rows.ndim > 2 else [0, len(rows)]
            arrays[name] = self._array(name, value)
        return arrays

    def _array(self, name: str, value: Any) -> np.ndarray:
        label, declared = f"input {name!r}", self.types[name]
        if name in self._lods and isinstance(value, list | tuple):
            value = lod_array(label, value)
        if not (is_array(value) or isinstance(value, np.generic)):
            raise InvalidTypeError(f"{label} must be an array, not {type(value).__name__}")
        array = to_numpy(label, value)
        if name in self._lods and array.dtype.kind in "iu":
            array = array.astype(declared.dtype)
        if DTYPE_NAMES[array.dtype] != declared.dtype:
            raise InvalidTypeError(
                f"{label} has dtype {array.dtype}, but the model takes {declared.dtype}"
            )
        if not declared.admits(array.shape):
            raise InvalidValueError(
                f"{label} has shape {array.shape}, but the model takes {declared.shape}"
            )
        return array
