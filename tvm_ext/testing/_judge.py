"""Whether a kernel's results are the reference's, element by element.

A float may be off by `rtol` of itself. Beyond that, an error is excused only in three cases:

- The reference rounds too, and the result is right by the reference in more precision.
- The function is ill-conditioned: the reference moves as far when its inputs are off by `rtol`.
- The formula cancels, but only in a tail where the function has died away, as `1 + erf(x)` in a
  GELU does. `exp(x) - 1` near 0, and a variance as a difference of squares, are not of this kind.
"""

import contextlib
import functools
from collections.abc import Callable, Mapping
from typing import Any

import ml_dtypes
import numpy as np

from ._compare import TOLERANCES, Mismatch, close, row_scale, type_difference, wrong_elements
from ._reference import answer
from ._rounding import NOISE, moved_apart, spreads, term_sizes, wider_answer, with_moved_inputs
from ._samples import Arrays, Sample, is_float
from ._spec import OpSpec
from ._values import HALVES, LARGE, ZEROS, Variant

# A formula such as `x * (x + 3) / 6` overflows a little before its result does.
NEAR_OVERFLOW = 64
_INWARDS = (1 / 2, 1 / 8, 1 / 64)  # factors that lead out of an exponential tail
_ULPS = 8  # by which an operand moves, to see whether rounding decides an integer


def _for_dtype(bound: float | Mapping[str, float] | None, dtype: np.dtype) -> float | None:
    return bound.get(dtype.name) if isinstance(bound, Mapping) else bound


def rtol_of(spec: OpSpec, dtype: np.dtype) -> float:
    rtol = _for_dtype(spec.rtol, dtype)
    return TOLERANCES[dtype.name] if rtol is None else rtol


def _scaled(sample: Sample, factor: float) -> Sample:
    return sample.map(lambda x: np.asarray(x * factor).astype(x.dtype) if is_float(x) else x)


class Judge:
    """For one call. `noisy(noise)` runs the compute as `with_noise` makes it, if that can be."""

    def __init__(
        self,
        spec: OpSpec,
        variant: Variant,
        noisy: Callable[[np.ndarray], Arrays],
        is_elementwise: bool,
    ) -> None:
        self._spec, self._variant, self._noisy = spec, variant, noisy
        self._is_elementwise = is_elementwise
        self._floats = [array for array in variant.sample.arrays() if is_float(array)]
        self._want, self.signals = answer(spec.reference, variant.sample)
        self._sizes: dict[str, list[np.ndarray]] = {}

    def check(self, results: Arrays) -> None:
        """Raise `Mismatch` at the first result that is wrong."""
        if len(results) != len(self._want):
            raise Mismatch(f"there are {len(results)} results, and should be {len(self._want)}")
        with np.errstate(all="ignore"):
            for number, (got, want) in enumerate(zip(results, self._want, strict=True)):
                if is_float(got) and want.dtype == np.float64:
                    want = want.astype(got.dtype)
                if (fault := type_difference(got, want)) is not None:
                    raise Mismatch(f"result {number} {fault}")
                wrong = np.asarray(self._wrong(number, got, want, results))
                if wrong.any():
                    words, worst = wrong_elements(got, want, wrong)
                    place = dict(zip(got.shape, worst, strict=True))
                    raise Mismatch(f"result {number} {words}", place)

    @functools.cached_property
    def _wider(self) -> Arrays | None:
        return wider_answer(self._spec.reference, self._variant.sample, self._want)

    def _wrong(self, number: int, got: np.ndarray, want: np.ndarray, results: Arrays) -> Any:
        if not is_float(got):
            wrong = got != want
            wrong = wrong & self._is_defined(number) if wrong.any() else wrong
            if wrong.any() and self._variant.has_hard_rows:  # rounding may decide a near tie
                wrong &= (self._spreads[number] == 0) & (self._noisy_spreads[number] == 0)
            return wrong
        spec, is_hard = self._spec, self._variant.is_hard
        a, b = got.astype(np.float64), want.astype(np.float64)
        rtol, atol = rtol_of(spec, got.dtype), _for_dtype(spec.atol, got.dtype)
        least = 2 * float(ml_dtypes.finfo(got.dtype).smallest_subnormal)
        if spec.ulps is None and spec.tolerance is None:
            near = np.abs(a - b) <= (least if atol is None else atol) + rtol * np.abs(b)
            wrong = ~np.where(np.isfinite(a) & np.isfinite(b), near, close(got, want, ulps=0))
        else:
            wrong = ~close(got, want, spec.tolerance, spec.ulps)
        if is_hard and wrong.any():
            wrong &= ~self._overflows(a, b, got.dtype)
        is_exact = spec.ulps is not None or (not is_hard and (atol, spec.tolerance) != (None, None))
        if is_exact or not wrong.any():
            return wrong
        # On the spec's own values, no cancellation excuses an error that is large for its row.
        most = np.inf if is_hard else rtol * row_scale(b)
        wider = b if self._wider is None else self._wider[number].astype(np.float64)
        wrong &= ~(np.abs(a - wider) <= np.minimum(rtol * np.abs(wider), most))
        if not wrong.any():
            return wrong
        if self._variant.has_hard_rows:
            allowed = rtol * np.abs(b) + self._spreads[number]
        else:
            allowed = rtol * self._term_sizes("inputs", results)[number]
        wrong &= ~(np.abs(a - b) <= np.minimum(allowed, most))
        if not wrong.any() or atol == 0:
            return wrong
        sizes = self._term_sizes("operands", results)[number]
        # A reference that cancels as well cannot ask for more.
        is_rough = (np.abs(b - wider) > allowed + rtol * np.abs(wider) + least).any()
        # Nor can our zeros, which no relative move shifts, and which so hide a sum that cancels.
        if not is_rough and self._variant.kind not in (ZEROS, HALVES):
            info = ml_dtypes.finfo(got.dtype)
            underflow = (
                float(info.smallest_normal) / float(info.eps) ** 0.5
            )  # a factor magnifies it
            sizes = np.minimum(sizes, np.maximum(self._size_before_the_tail(number), underflow))
        return wrong & ~(np.abs(a - b) <= np.minimum(rtol * sizes, most))

    def _answer(self, sample: Sample) -> Arrays:
        return answer(self._spec.reference, sample).results

    def _size_before_the_tail(self, number: int) -> Any:
        """How large each result is for smaller inputs, or else its inputs are, up to 1."""
        size: Any = 1.0
        for x in (np.abs(array.astype(np.float64)) for array in self._floats):
            size = np.fmin(size, x if self._is_elementwise else x.max(initial=0))
        for factor in _INWARDS:
            with contextlib.suppress(Exception):  # the reference may refuse such values
                inner = self._answer(_scaled(self._variant.sample, factor))[number]
                size = np.fmax(size, np.where(np.isfinite(inner), np.abs(inner), 0))
        return size

    @functools.cached_property
    def _spreads(self) -> list[np.ndarray]:
        rtol = min(rtol_of(self._spec, array.dtype) for array in self._floats)
        sample = self._variant.sample
        return spreads(lambda rng: self._answer(moved_apart(sample, rtol, rng)), self._want)

    @functools.cached_property
    def _noisy_spreads(self) -> list[np.ndarray]:
        with contextlib.suppress(Exception):  # not every compute takes noise
            plain = self._noisy(np.zeros(NOISE))
            return spreads(lambda rng: self._noisy(rng.uniform(-_ULPS, _ULPS, NOISE)), plain)
        return [np.zeros(result.shape) for result in self._want]

    def _is_defined(self, number: int) -> Any:
        """For integers: not where a value of ours has made the reference itself overflow."""
        if not self._variant.is_hard:
            return True
        if self.signals - {"underflow"}:
            return False
        return self._wider is None or np.isclose(self._wider[number], self._want[number], 1e-9, 0)

    def _overflows(self, got: np.ndarray, want: np.ndarray, dtype: np.dtype) -> Any:
        """Where a value of ours has led out of the range that the results are judged in."""
        is_large = self._variant.kind == LARGE or self._variant.has_hard_rows
        unjudged = is_large or not self._spec.nonfinite or bool(self.signals - {"divide by zero"})
        at_the_edge = np.abs(want) > float(ml_dtypes.finfo(dtype).max) / NEAR_OVERFLOW
        return (~np.isfinite(want) & unjudged) | (np.isinf(got) & at_the_edge & is_large)

    def _term_sizes(self, experiment: str, like: Arrays) -> list[np.ndarray]:
        def by_reference(noise: np.ndarray) -> Arrays:
            return self._answer(with_moved_inputs(self._variant.sample, noise))

        if experiment not in self._sizes:
            self._sizes[experiment] = [np.zeros(result.shape) for result in like]
            # An operator may refuse the moved values, and then nothing is excused.
            with contextlib.suppress(Exception):
                evaluate = by_reference if experiment == "inputs" else self._noisy
                self._sizes[experiment] = term_sizes(evaluate, like)
        return self._sizes[experiment]
