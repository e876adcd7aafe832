"""What the checks need to know about an operator."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Any

from ..ops import Arguments

_check = Arguments("OpSpec")


@dataclass(frozen=True)
class OpSpec:
    """One row of a table of operators.

    `compute` is a function of `te.Tensor`s and constants, as `jit` takes. `reference` takes the
    same arguments with arrays for tensors. It may answer in float64 for any float result.

    A sample holds the arguments of one call: an array, a tuple of positional arguments or a dict
    of keywords. `samples` is one of:

    - None, for an elementwise operator of any rank;
    - a list of samples, whose float arrays are cast to each float dtype. A shape, which is a tuple
      of integers, stands for random arrays of that shape;
    - a function that returns a sample, or a list or generator of samples. It is given those of
      `rng`, `dtype` and `size` that it names; `size` takes the values 0, 1 and a few odd ones.

    A float may be off by `tolerance` (one number, or one for each dtype) times the larger of 1 and
    the largest magnitude along its last axis. If `ulps` is given, that is the bound instead.

    `schedule(func, target)` replaces our rules, and returns a PrimFunc, a module or a Schedule.
    `symbolic` and `nonfinite` turn off the checks with symbolic shapes and with NaN and infinities.
    """

    compute: Callable[..., Any]
    reference: Callable[..., Any]
    samples: Callable[..., Any] | Sequence[Any] | None = None
    dtypes: Sequence[Any] = ("float32",)
    _: KW_ONLY
    tolerance: float | Mapping[str, float] | None = None
    ulps: int | None = None
    schedule: Callable[..., Any] | None = None
    symbolic: bool = True
    nonfinite: bool = True

    def __post_init__(self) -> None:
        for name in ("compute", "reference"):
            if not callable(getattr(self, name)):
                raise _check.bad_type(name, "must be callable")
        dtypes = tuple(_check.dtype("dtypes", d) for d in _check.sequence("dtypes", self.dtypes))
        if not dtypes:
            raise _check.bad_value("dtypes", "must not be empty")
        object.__setattr__(self, "dtypes", dtypes)
        if self.samples is not None and not callable(self.samples):
            _check.sequence("samples", self.samples)

    @property
    def name(self) -> str:
        return getattr(self.compute, "__name__", "operator")
