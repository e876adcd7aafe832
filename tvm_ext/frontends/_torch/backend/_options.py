"""What `torch.compile` is given as `options`."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ....errors import InvalidTypeError, InvalidValueError
from ....model import open_cache
from ....pipeline import FLOAT32, checked_precision


class Options(NamedTuple):
    freezing: bool = False  # the weights will not change, so they are packed once
    precision: str = FLOAT32  # these three are as for `compile_model`
    cache: Any = True
    database: Any = None

    @classmethod
    def of(cls, given: Mapping[str, Any]) -> "Options":
        if unknown := [name for name in given if name not in cls._fields]:
            raise InvalidValueError(f"options has {unknown[0]!r}, and takes only {cls._fields}")
        made = cls(**given)
        if not isinstance(made.freezing, bool):
            kind = type(made.freezing).__name__
            raise InvalidTypeError(f"options['freezing'] must be a bool, not {kind}")
        return made._replace(
            precision=checked_precision(made.precision), cache=open_cache(made.cache)
        )
