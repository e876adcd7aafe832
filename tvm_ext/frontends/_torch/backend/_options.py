"""What `torch.compile` is given as `options`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ....errors import InvalidTypeError, InvalidValueError
from ....model import open_cache


class Options(NamedTuple):
    freezing: bool = False  # the weights will not change, so they are packed once
    cache: Any = True  # as for `compile_model`
    database: Any = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        if unknown := [name for name in given if name not in cls._fields]:
            raise InvalidValueError(f"options has {unknown[0]!r}, and takes only {cls._fields}")
        made = cls(**given)
        if not isinstance(made.freezing, bool):
            kind = type(made.freezing).__name__
            raise InvalidTypeError(f"options['freezing'] must be a bool, not {kind}")
        return made._replace(cache=open_cache(made.cache))
