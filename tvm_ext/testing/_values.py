"""A sample again, with the values that find faults. Its shapes stay, so nothing is compiled."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ._rows import ROW_KINDS, Bounds
from ._samples import Sample, is_float
from ._spec import OpSpec, domain_of, nonfinite_of
from ._traits import Traits

NONFINITE, LARGE = "non-finite values", "large values"
ZEROS, HALVES = "zeros", "halves and ties"
_DRAWS = 96  # elements of each kind that a small sample gets, over several variants
_MOST_VARIANTS = 6  # of one kind
_IN_A_SUM = 3  # extreme elements in an array that is reduced: a product of more would overflow

_Ranges = Sequence[tuple[float, float] | None]


class Variant(NamedTuple):
    sample: Sample
    kind: str = ""

    @property
    def is_hard(self) -> bool:
        return self.kind not in ("", NONFINITE)

    @property
    def has_hard_rows(self) -> bool:
        return any(self.kind == kind.name for kind in ROW_KINDS)


def limits(spec: OpSpec, sample: Sample) -> list[tuple[float, float] | None]:
    """For each array, the range of the values that we may put in it, or None for none.

    A user's array may be sorted, or hold indices. We take one as free of such conditions only if
    it has a domain or takes non-finite values, and without a domain we keep to its own range.
    """
    found: list[tuple[float, float] | None] = []
    for name, array in zip(sample.names(spec.compute), sample.arrays(), strict=True):
        domain = domain_of(spec, name)
        if sample.drawn:
            found.append(domain or (-math.inf, math.inf))
        elif not is_float(array):
            found.append(domain if isinstance(spec.domain, Mapping) else None)
        elif domain is None and nonfinite_of(spec, name) and np.isfinite(array).any():
            finite = array[np.isfinite(array)].astype(np.float64)
            found.append((float(finite.min()), float(finite.max())))
        else:
            found.append(domain)
    return found


def with_nonfinite(spec: OpSpec, sample: Sample, rng: np.random.Generator) -> Sample | None:
    """`sample` with one of each of an argument's non-finite values, as far as there is room."""
    arrays, changed = [array.copy() for array in sample.arrays()], False
    for name, array in zip(sample.names(spec.compute), arrays, strict=True):
        values = nonfinite_of(spec, name)
        if values and is_float(array) and array.size:
            places = rng.choice(array.size, min(array.size, len(values)), replace=False)
            array.flat[places], changed = rng.permutation(values)[: len(places)], True
    return sample.with_arrays(arrays) if changed else None


def _both_signs(values: Sequence[Any]) -> list[Any]:
    return [*values, *(-value for value in values)]


def _zeros(array: np.ndarray, reduces: bool) -> list[Any]:
    return [0.0, -0.0] if is_float(array) else [0]


def _halves(array: np.ndarray, reduces: bool) -> list[Any]:
    """So few that they tie, and among them the usual thresholds."""
    if is_float(array):
        return _both_signs([0.0, 0.5, 1.0, 1.5, 2.0, 2.5, 3.0, 3.5, 6.0])
    return _both_signs([0, 1, 2, 3])


def _small(array: np.ndarray, reduces: bool) -> list[Any]:
    if not is_float(array):
        return []
    info = ml_dtypes.finfo(array.dtype)
    normal, least = float(info.smallest_normal), float(info.smallest_subnormal)
    mild = [normal**0.25, max(float(info.eps) / 4, normal**0.25)]
    return _both_signs(mild if reduces else [*mild, normal**0.5 / 4, normal, normal / 2, least])


def _large(array: np.ndarray, reduces: bool) -> list[Any]:
    """Those at which `exp`, a square or a cast overflows. A sum of squares must not."""
    if not is_float(array):
        return []
    info = ml_dtypes.finfo(array.dtype)
    most = float(info.max)
    edge, whole = math.log(most), 2.0**info.nmant + 1
    values = [edge / 2 + 1, edge - 1, edge + 1, 2 * edge, most**0.25, whole, 2.0**33]
    values += [1.5 * most**0.5, 0.75 * most]
    return _both_signs([value for value in values if value <= (most**0.25 if reduces else most)])


def _extreme(array: np.ndarray, reduces: bool) -> list[Any]:
    """The ends of an integer type, and the first integers that each float type lacks."""
    if array.dtype.kind not in "iu":
        return []
    least, most = int(np.iinfo(array.dtype).min), int(np.iinfo(array.dtype).max)
    inexact = _both_signs([2**bits + 1 for bits in (11, 24, 31, 53)])
    return [least, least + 1, most // 2 + 1, most - 1, most, *inexact]


class _Kind(NamedTuple):
    name: str
    pool: Callable[[np.ndarray, bool], list[Any]]
    share: float  # of an array's elements
    alone: bool = False  # in one argument at a time, as the product of two would leave the range
    at_the_ends: bool = False  # with the ends of the domain


_KINDS = (
    _Kind(ZEROS, _zeros, 0.5),
    _Kind(HALVES, _halves, 1, at_the_ends=True),
    _Kind("small values", _small, 0.5, alone=True),
    _Kind(LARGE, _large, 0.5, alone=True),
    _Kind("extreme integers", _extreme, 0.75),
)


def _pool(kind: _Kind, array: np.ndarray, within: tuple[float, float], reduces: bool) -> np.ndarray:
    low, high = within
    values = kind.pool(array, reduces)
    values += [end for end in within if kind.at_the_ends and math.isfinite(end)]
    if is_float(array):
        with np.errstate(over="ignore"):
            values = np.array(values).astype(array.dtype).astype(np.float64).tolist()
        values = [v for v in values if math.isfinite(v) and (low < 0 or math.copysign(1, v) > 0)]
    else:
        info = None if array.dtype == bool else np.iinfo(array.dtype)
        low, high = max(low, info.min if info else 0), min(high, info.max if info else 1)
        values = [int(value) for value in values]
    return np.array([value for value in values if low <= value <= high], array.dtype)


def variants(
    spec: OpSpec, sample: Sample, traits: Traits, rng: np.random.Generator
) -> Iterator[Variant]:
    """The sample itself, and then with other values."""
    yield Variant(sample)
    if (spoilt := with_nonfinite(spec, sample, rng)) is not None:
        yield Variant(spoilt, NONFINITE)
    ranges = limits(spec, sample)
    yield from _with_hard_elements(sample, ranges, traits.reduces, rng)
    yield from _with_hard_rows(sample, ranges, traits.multiplies, rng)


def _with_hard_rows(
    sample: Sample, ranges: _Ranges, multiplies: bool, rng: np.random.Generator
) -> Iterator[Variant]:
    arrays = sample.arrays()
    bounds = {
        number: Bounds.of(array.dtype, within, multiplies)
        for number, (array, within) in enumerate(zip(arrays, ranges, strict=True))
        if within and is_float(array) and array.size > 1
    }
    for kind in ROW_KINDS:
        groups = [(n,) for n in bounds if kind.alone] + [tuple(bounds)] * kind.together
        for chosen in dict.fromkeys(groups):
            made = {n: kind.values(arrays[n], bounds[n], rng) for n in chosen}
            if any(made[n] is not arrays[n] for n in chosen):
                changed = [made.get(n, array) for n, array in enumerate(arrays)]
                yield Variant(sample.with_arrays(changed), kind.name)


def _with_hard_elements(
    sample: Sample, ranges: _Ranges, reduces: bool, rng: np.random.Generator
) -> Iterator[Variant]:
    arrays = sample.arrays()
    for kind in _KINDS:
        pools = {
            number: pool
            for number, (array, within) in enumerate(zip(arrays, ranges, strict=True))
            if within and array.size and len(pool := _pool(kind, array, within, reduces))
        }
        for chosen in [[number] for number in pools] if kind.alone else [list(pools)] * bool(pools):
            most = _IN_A_SUM if reduces and kind.alone else math.inf
            counts = {n: int(min(math.ceil(kind.share * arrays[n].size), most)) for n in chosen}
            for _ in range(min(-(-_DRAWS // max(counts.values())), _MOST_VARIANTS)):
                changed = [array.copy() for array in arrays]
                for n, count in counts.items():
                    places = rng.choice(arrays[n].size, count, replace=False)
                    changed[n].flat[places] = np.resize(rng.permutation(pools[n]), count)
                yield Variant(sample.with_arrays(changed), kind.name)
