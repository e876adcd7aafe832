"""The calls that an operator is checked on."""

import inspect
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from ..errors import InvalidValueError
from ..runtime import describe, is_lod, lod_array, replace_arrays
from ._spec import OpSpec

# No elements, one, fewer than a vector, and several vectors with a tail.
_SIZES = (0, 1, 7, 67)
# The last is large enough for our schedules to use threads.
_SHAPES = ((), (0,), (1,), (67,), (3, 0, 2), (5, 3, 7), (257, 521))


class Sample(NamedTuple):
    args: tuple[Any, ...]
    kwargs: dict[str, Any]
    optional: bool = False  # made up by us, and dropped if the operator is not defined for it

    def arrays(self) -> list[np.ndarray]:
        found: list[np.ndarray] = []
        describe("sample", (self.args, self.kwargs), found)
        return found

    def kinds(self) -> Any:
        """A key that is equal for samples which differ in nothing but extents and values."""
        return describe("sample", (self.args, self.kwargs), [])

    def call(self, function: Callable[..., Any], values: list[Any]) -> Any:
        """Call `function` with `values` in place of the arrays."""
        args, kwargs = replace_arrays((self.args, self.kwargs), iter(values))
        return function(*args, **kwargs)

    def map(self, change: Callable[[np.ndarray], np.ndarray]) -> "Sample":
        args, kwargs = replace_arrays((self.args, self.kwargs), map(change, self.arrays()))
        return self._replace(args=args, kwargs=kwargs)


def is_float(array: np.ndarray) -> bool:
    return "float" in array.dtype.name


def random_array(rng: np.random.Generator, shape: tuple[int, ...], dtype: str) -> np.ndarray:
    if "float" in dtype:
        return np.asarray(rng.normal(0, 3, shape)).astype(dtype)
    low, high = (0, 2) if dtype == "bool" else (0, 100) if dtype.startswith("u") else (-100, 100)
    return np.asarray(rng.integers(low, high, shape)).astype(dtype)


def with_nonfinite(sample: Sample, rng: np.random.Generator) -> Sample:
    """`sample` with a NaN and both infinities in each float array, as far as it has room."""

    def spoil(array: np.ndarray) -> np.ndarray:
        if not is_float(array):
            return array
        array = array.copy()
        places = rng.choice(array.size, min(array.size, 3), replace=False)
        array.flat[places] = rng.permutation([np.nan, np.inf, -np.inf])[: len(places)]
        return array

    return sample.map(spoil)


def samples(spec: OpSpec, dtype: str, rng: np.random.Generator) -> list[Sample]:
    """The spec's own samples, and those that follow from them."""
    if callable(spec.samples):
        made = [_as_sample(spec, raw, dtype, rng) for raw in _generate(spec.samples, dtype, rng)]
    else:
        listed = _SHAPES if spec.samples is None else spec.samples
        made = [_as_sample(spec, raw, dtype, rng) for raw in listed]
        if "float" in dtype:
            made = [s.map(lambda a: a.astype(dtype) if is_float(a) else a) for s in made]
    if not made:
        raise InvalidValueError(f"OpSpec: samples gave no sample for {dtype}")
    return made + list(_reshaped(made))


def _generate(make: Callable[..., Any], dtype: str, rng: np.random.Generator) -> Iterator[Any]:
    names = list(inspect.signature(make).parameters)
    for size in _SIZES if "size" in names else [None]:
        offered = {"rng": rng, "dtype": dtype, "size": size}
        if not set(names) <= offered.keys():
            raise InvalidValueError(f"OpSpec: samples may take rng, dtype and size, not {names}")
        made = make(**{name: offered[name] for name in names})
        yield from made if isinstance(made, list | Iterator) else [made]


def _as_sample(spec: OpSpec, raw: Any, dtype: str, rng: np.random.Generator) -> Sample:
    if isinstance(raw, dict):
        listed = {k: lod_array(k, v) for k, v in raw.items() if is_lod(k) and isinstance(v, list)}
        return Sample((), raw | listed)
    if isinstance(raw, tuple) and all(type(item) is int for item in raw):
        parameters = inspect.signature(spec.compute).parameters.values()
        count = sum(p.default is p.empty and p.kind is not p.VAR_KEYWORD for p in parameters)
        return Sample(tuple(random_array(rng, raw, dtype) for _ in range(count)), {})
    return Sample(tuple(raw) if isinstance(raw, tuple | list) else (np.asarray(raw),), {})


def _reshaped(given: list[Sample]) -> Iterator[Sample]:
    """If a sample's arrays are of one shape: their values at 0-D, and at other first extents."""
    shapes = [{array.shape for array in sample.arrays()} for sample in given]
    if any(len(own) != 1 for own in shapes):
        return
    seen = set().union(*shapes)
    sample = max(given, key=lambda sample: sample.arrays()[0].size)
    first = sample.arrays()[0]
    missing = [n for n in (0, 1, 67) if all(shape[:1] != (n,) for shape in seen)]
    for shape in [(), *((n, *first.shape[1:]) for n in missing)]:
        if first.size and shape not in seen:
            yield sample.map(partial(np.resize, new_shape=shape))._replace(optional=True)
