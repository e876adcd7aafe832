"""The calls that an operator is checked on."""

import contextlib
import inspect
import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..errors import InvalidValueError
from ..runtime import (
    Pattern,
    Trace,
    describe,
    is_lod,
    lod_array,
    replace_arrays,
    signature_of,
    trace,
)
from ._spec import OpSpec, domain_of

Arrays = Sequence[np.ndarray]

# No elements, one, fewer than a vector, and several vectors with a tail.
_SIZES = (0, 1, 7, 67)
# The last is large enough for our schedules to use threads.
_SHAPES = ((), (0,), (1,), (67,), (3, 0, 2), (5, 3, 7), (257, 521))
_DEVIATION = 3  # of random floats
_REACH = 100  # of random integers


class Sample(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    optional: bool = False  # made up by us, and dropped if the operator is not defined for it
    drawn: bool = False  # its values are ours, so the operator can need nothing special of them

    def arrays(self) -> list[np.ndarray]:
        return _arrays_in((self.args, self.kwargs))

    def shapes(self) -> tuple[tuple[int, ...], ...]:
        return tuple(array.shape for array in self.arrays())

    def names(self, function: Callable[..., Any]) -> list[str]:
        """For each array, the parameter of `function` that takes it."""
        parameters = list(getattr(signature_of(function), "parameters", ())) or ["x"]
        names = [parameters[min(i, len(parameters) - 1)] for i in range(len(self.args))]
        given = [*zip(names, self.args, strict=True), *self.kwargs.items()]
        return [name for name, value in given for _ in _arrays_in(value)]

    def kinds(self) -> Any:
        """A key that is equal for samples which differ in nothing but extents and values."""
        return describe("sample", (self.args, self.kwargs), [])

    def call(self, function: Callable[..., Any], values: Sequence[Any]) -> Any:
        """Call `function` with `values` in place of the arrays."""
        args, kwargs = replace_arrays((self.args, self.kwargs), iter(values))
        return function(*args, **kwargs)

    def traced(self, compute: Callable[..., Any], pattern: Pattern | None = None) -> Trace:
        dtypes = [array.dtype.name for array in self.arrays()]
        pattern = pattern or Pattern(self.shapes(), set())
        return trace(compute, self.args, self.kwargs, pattern, dtypes)

    def with_arrays(self, arrays: Sequence[np.ndarray]) -> "Sample":
        args, kwargs = replace_arrays((self.args, self.kwargs), map(np.asarray, arrays))
        return self._replace(args=args, kwargs=kwargs)

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Sample":
        return self.with_arrays([change(array) for array in self.arrays()])


def _arrays_in(value: Any) -> list[np.ndarray]:
    found: list[np.ndarray] = []
    describe("sample", value, found)
    return found


def is_float(array: np.ndarray) -> bool:
    return "float" in array.dtype.name


def samples(spec: OpSpec, dtype: str, rng: np.random.Generator) -> list[Sample]:
    """The spec's own samples, and those that follow from them."""
    if callable(spec.samples):
        made = [as_sample(spec, raw, dtype, rng) for raw in _generate(spec.samples, dtype, rng)]
    else:
        listed = _SHAPES if spec.samples is None else spec.samples
        made = [as_sample(spec, raw, dtype, rng) for raw in listed]
        if "float" in dtype:
            made = [s.map(lambda a: a.astype(dtype) if is_float(a) else a) for s in made]
    if not made:
        raise InvalidValueError(f"OpSpec: samples gave no sample for {dtype}")
    return made + list(_reshaped(made))


def is_defined(spec: OpSpec, sample: Sample) -> bool:
    """Whether the compute takes the sample's shapes and dtypes."""
    with contextlib.suppress(Exception):  # whatever the user's compute raises
        return bool(sample.traced(spec.compute))
    return False


def _generate(make: Callable[..., Any], dtype: str, rng: np.random.Generator) -> Iterator[Any]:
    names = list(inspect.signature(make).parameters)
    for size in _SIZES if "size" in names else [None]:
        available = {"rng": rng, "dtype": dtype, "size": size}
        if not set(names) <= available.keys():
            raise InvalidValueError(f"OpSpec: samples may take rng, dtype and size, not {names}")
        made = make(**{name: available[name] for name in names})
        yield from made if isinstance(made, list | Iterator) else [made]


def _is_shape(value: Any) -> bool:
    return isinstance(value, tuple) and all(type(item) is int for item in value)


def as_sample(spec: OpSpec, raw: Any, dtype: str, rng: np.random.Generator) -> Sample:
    if isinstance(raw, dict):
        listed = {k: lod_array(k, v) for k, v in raw.items() if is_lod(k) and isinstance(v, list)}
        return Sample((), raw | listed)
    if _is_shape(raw):
        parameters = inspect.signature(spec.compute).parameters.values()
        count = sum(p.default is p.empty and p.kind is not p.VAR_KEYWORD for p in parameters)
        return _drawn(spec, [raw] * count, dtype, rng)
    if not isinstance(raw, tuple | list):
        return Sample((np.asarray(raw),), {})
    given = Sample(tuple(raw), {})
    # An operator such as `zeros(shape)` takes a shape as a constant.
    if raw and all(map(_is_shape, raw)) and not is_defined(spec, given):
        return _drawn(spec, raw, dtype, rng)
    return given


def _drawn(spec: OpSpec, shapes: Sequence[Any], dtype: str, rng: np.random.Generator) -> Sample:
    sample = Sample(tuple(np.empty(shape, dtype) for shape in shapes), {}, drawn=True)
    domains = [
        domain_of(spec, name) or (-math.inf, math.inf) for name in sample.names(spec.compute)
    ]
    draw = _random_floats if "float" in dtype else _random_integers
    pairs = zip(shapes, domains, strict=True)
    return sample.with_arrays([draw(rng, shape, dtype, *domain) for shape, domain in pairs])


def _random_floats(
    rng: np.random.Generator, shape: tuple[int, ...], dtype: str, low: float, high: float
) -> np.ndarray:
    values = np.asarray(rng.normal(0, _DEVIATION, shape))
    if high - low < math.inf:
        values = np.asarray(rng.uniform(low, high, shape))
    elif low > -math.inf or high < math.inf:
        values = low + np.abs(values) if low > -math.inf else high - np.abs(values)
    rounded = np.asarray(values).astype(dtype)
    exact = rounded.astype(np.float64)
    inward = np.where(exact < low, np.inf, np.where(exact > high, -np.inf, exact))
    return np.asarray(np.nextafter(rounded, inward.astype(dtype)))


def _random_integers(
    rng: np.random.Generator, shape: tuple[int, ...], dtype: str, low: float, high: float
) -> np.ndarray:
    ends = (0, 1) if dtype == "bool" else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    least, greatest = math.ceil(max(low, ends[0])), math.floor(min(high, ends[1]))
    if least > greatest:
        raise InvalidValueError(f"OpSpec: domain holds no value of {dtype}")
    centre = min(max(least, 0), greatest)
    least, greatest = max(least, centre - _REACH), min(greatest, centre + _REACH - 1)
    wide = np.uint64 if dtype == "uint64" else np.int64
    return np.asarray(rng.integers(least, greatest, shape, wide, endpoint=True)).astype(dtype)


def _reshaped(given: list[Sample]) -> Iterator[Sample]:
    """If a sample's arrays are of one shape: their values at 0-D, and at other first extents."""
    shapes = [set(sample.shapes()) for sample in given]
    if any(len(own) != 1 for own in shapes):
        return
    seen = set().union(*shapes)
    sample = max(given, key=lambda sample: sample.arrays()[0].size)
    first = sample.arrays()[0]
    missing = [n for n in (0, 1, 67) if all(shape[:1] != (n,) for shape in seen)]
    for shape in [(), *((n, *first.shape[1:]) for n in missing)]:
        if first.size and shape not in seen:
            yield sample.map(partial(np.resize, new_shape=shape))._replace(optional=True)
