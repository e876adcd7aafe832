"""Comparing results, and saying where they differ."""

from collections.abc import Mapping

import numpy as np

from ..errors import Error
from ._samples import is_float

_TOLERANCES = {"float16": 4e-3, "bfloat16": 3e-2, "float32": 1e-5, "float64": 1e-11}


class CheckError(Error, AssertionError):
    """An operator failed one of `check_op`'s checks."""


def ulp_distance(a: np.ndarray, b: np.ndarray) -> np.ndarray:
    """How many steps of their float type lie between `a` and `b`."""
    bits = [np.ascontiguousarray(x).view(f"uint{8 * x.itemsize}").astype(np.uint64) for x in (a, b)]
    sign = np.uint64(1 << (8 * a.itemsize - 1))
    first, second = (np.where(x >= sign, sign - (x - sign), sign + x) for x in bits)
    return (np.maximum(first, second) - np.minimum(first, second)).reshape(a.shape)


def difference(
    got: np.ndarray,
    want: np.ndarray,
    tolerance: float | Mapping[str, float] | None = None,
    ulps: int | None = None,
) -> str | None:
    """The first way in which `got` is not `want`, or None. The bounds are those of `OpSpec`."""
    if is_float(got) and want.dtype == np.float64:
        with np.errstate(over="ignore"):
            want = want.astype(got.dtype)
    if (got.shape, got.dtype) != (want.shape, want.dtype):
        return f"is {got.dtype}{list(got.shape)}, and should be {want.dtype}{list(want.shape)}"
    wrong = np.asarray(~_close(got, want, tolerance, ulps) if is_float(got) else got != want)
    if not wrong.any():
        return None
    index = tuple(map(int, np.unravel_index(wrong.argmax(), wrong.shape)))
    ours, theirs = np.asarray(got[index]), np.asarray(want[index])
    if not is_float(got):
        distance: object = abs(int(ours) - int(theirs))
    else:
        distance = "infinite" if np.isnan(ours) or np.isnan(theirs) else ulp_distance(ours, theirs)
    return (
        f"is wrong in {wrong.sum()} of {wrong.size} elements. First wrong index {index}: "
        f"got {ours.item()!r}, expected {theirs.item()!r}, ulp distance {distance}"
    )


def _slack(
    want: np.ndarray, dtype: str, tolerance: float | Mapping[str, float] | None
) -> np.ndarray:
    if tolerance is None or isinstance(tolerance, Mapping):
        tolerance = {**_TOLERANCES, **(tolerance or {})}[dtype]
    scale = np.abs(np.where(np.isfinite(want), want, 0))
    scale = scale.max(axis=-1, keepdims=True, initial=1) if want.ndim else np.maximum(scale, 1)
    return tolerance * scale


def bounds(
    want: np.ndarray, tolerance: float | Mapping[str, float] | None = None, ulps: int | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """The least and the greatest right value of each element. Floats come as float64."""
    if not is_float(want):
        return want, want
    with np.errstate(invalid="ignore", over="ignore"):
        exact = want.astype(np.float64)
        if ulps is None:
            slack = _slack(exact, want.dtype.name, tolerance)
            low, high = exact - slack, exact + slack
        else:
            low = high = want
            for _ in range(ulps):
                low = np.nextafter(low, np.array(-np.inf, want.dtype))
                high = np.nextafter(high, np.array(np.inf, want.dtype))
        finite = np.isfinite(exact)
        low, high = (np.where(finite, np.asarray(x, np.float64), exact) for x in (low, high))
    return low, high


def _close(
    got: np.ndarray,
    want: np.ndarray,
    tolerance: float | Mapping[str, float] | None,
    ulps: int | None,
) -> np.ndarray:
    with np.errstate(invalid="ignore", over="ignore"):
        a, b = got.astype(np.float64), want.astype(np.float64)
        finite = np.isfinite(a) & np.isfinite(b)
        if ulps is not None:
            near = ulp_distance(got, want) <= ulps
        else:
            near = np.abs(a - b) <= _slack(b, got.dtype.name, tolerance)
    return np.where(finite, near, (a == b) | (np.isnan(a) & np.isnan(b)))
