"""What a model takes, and the checks on a call's arguments."""

from collections.abc import Collection, Mapping, Sequence
from typing import Any, Protocol

import numpy as np

from ..errors import InvalidTypeError, InvalidValueError
from ..runtime import DTYPE_NAMES, DeviceArray, accept, is_array, lod_array, to_numpy
from ._conditions import Term, check_conditions
from ._effects import Effects


class InputNameError(InvalidTypeError, InvalidValueError):
    """A wrong input name: a `TypeError` as in any call, and a `ValueError` as in `shapes`."""


class InputType(Protocol):
    """What a front end says of an input. A dynamic dimension is -1."""

    @property
    def shape(self) -> tuple[int, ...]: ...

    @property
    def dtype(self) -> str: ...

    def admits(self, shape: Sequence[int]) -> bool: ...


def _default_lod(shape: Sequence[int]) -> np.ndarray:
    """As the operators have it: one image, or one for each row of [batch, n, 4]."""
    return np.arange(shape[0] + 1) if len(shape) > 2 else np.array([0, shape[0]])


class Signature:
    """A model's inputs by name, in calling order, and the names of its results.

    `lods` names the inputs that hold row offsets. `optional` maps each of those that a caller may
    leave out to the input whose rows it splits. `conditions` must hold of the inputs' sizes.
    """

    keywords: Collection[str] = ()  # the inputs that can be given only by name
    effects = Effects()

    def __init__(
        self,
        types: Mapping[str, InputType],
        output_names: Sequence[str],
        lods: Collection[str] = (),
        optional: Mapping[str, str] | None = None,
        conditions: Sequence[Term] = (),
    ) -> None:
        self.types, self.output_names = types, output_names
        self._lods, self._optional, self._conditions = lods, optional or {}, conditions
        check_conditions(conditions, self.shapes)
        self._accepted: list[Any] | None = None  # the last arrays that needed no conversion

    @property
    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: declared.shape for name, declared in self.types.items()}

    @property
    def required(self) -> list[str]:
        return [name for name in self.types if name not in self._optional]

    @property
    def defaults(self) -> dict[str, np.ndarray]:
        """The value of each optional input whose own size is open, if the others' settle it."""
        return {
            name: _default_lod(self.shapes[rows]).astype(self.types[name].dtype)
            for name, rows in self._optional.items()
            if -1 in self.shapes[name] and -1 not in self.shapes[rows]
        }

    def bind(
        self, args: Sequence[Any], kwargs: Mapping[str, Any], gpu: Any = None
    ) -> dict[str, Any]:
        """A checked array for every input, in order. One that is on `gpu` stays there."""
        is_plain = not kwargs and gpu is None and all(type(x) is np.ndarray for x in args)
        kinds = [(x.shape, x.dtype, x.flags.num) for x in args] if is_plain else None
        if is_plain and kinds == self._accepted:
            return dict(zip(self.types, args, strict=True))
        arrays = self._bound(args, kwargs, gpu)
        if is_plain and list(map(id, args)) == list(map(id, arrays.values())):
            self._accepted = kinds
        return arrays

    def _bound(self, args: Sequence[Any], kwargs: Mapping[str, Any], gpu: Any) -> dict[str, Any]:
        names, required = list(self.types), self.required
        if len(args) > len(names):
            raise InvalidTypeError(f"{len(args)} inputs were given, but the model takes {names}")
        given = dict(zip(required if len(args) <= len(required) else names, args, strict=False))
        if self.keywords and (named := [name for name in given if name in self.keywords]):
            raise InvalidTypeError(
                f"input {named[0]!r} must be given by name, as it was when the model was exported"
            )
        for name, value in kwargs.items():
            if name not in self.types:
                raise InputNameError(f"there is no input {name!r}; the model takes {names}")
            if name in given:
                raise InputNameError(f"input {name!r} is given both by position and by name")
            given[name] = value
        if missing := [name for name in required if name not in given]:
            raise InputNameError(f"input {missing[0]!r} is missing; the model takes {names}")
        arrays: dict[str, Any] = {}
        for name in names:
            value = given.get(name)
            if value is None and name in self._optional:
                value = _default_lod(arrays[self._optional[name]].shape)
            arrays[name] = self._array(name, value, gpu)
        if self._conditions:
            check_conditions(self._conditions, {name: x.shape for name, x in arrays.items()})
        return arrays

    def _array(self, name: str, value: Any, gpu: Any) -> np.ndarray | DeviceArray:
        label, declared = f"input {name!r}", self.types[name]
        if name in self._lods and isinstance(value, list | tuple):
            value = lod_array(label, value)
        if not (is_array(value) or isinstance(value, np.generic)):
            raise InvalidTypeError(f"{label} must be an array, not {type(value).__name__}")
        array = to_numpy(label, value) if gpu is None else accept(gpu, label, value)
        if name in self._lods and isinstance(array, np.ndarray) and array.dtype.kind in "iu":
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
