"""Checking a gradient against finite differences, in float64 and in the operator's own dtypes."""

import contextlib
import functools
from collections.abc import Iterator, Sequence

import ml_dtypes
import numpy as np

from .._tirkit import TargetLike
from ..errors import InvalidValueError
from ._cases import Case, check_cases, labelled_samples, require_spec
from ._check import Failure, step
from ._compare import Mismatch, type_difference, wrong_elements
from ._gradient_kernels import GradientKernel, gradient_kernel
from ._judge import NEAR_OVERFLOW, rtol_of
from ._reference import answer
from ._rounding import moved_apart, spreads
from ._samples import Arrays, Sample, is_defined, is_float
from ._slopes import Differences, Slopes, in_float64, step_at
from ._spec import OpSpec
from ._traits import Traits, traits_of
from ._values import NONFINITE, Variant, variants

_ELEMENTS = 512  # of one array, as each costs two calls of the reference
_WORK = 2**23  # elements that those calls may take together
_HARD_ELEMENTS, _HARD_WORK = 8, 2**17  # the same for each of the many variants
_CLOSE = 4  # steps, within which two elements count as tied
_ULPS_OF_ONE = 8


def check_grad(
    spec: OpSpec,
    target: TargetLike = "llvm",
    *,
    seed: int = 0,
    only: str | None = None,
    shrink: bool = True,
) -> None:
    """Raise `CheckError` unless the operator's gradient is the reference's.

    The gradient is `spec.gradient`, or else what `relax.transform.Gradient` makes of `spec.relax`.
    Without either, it is that of `spec.compute`, which takes tensors or Relax expressions.
    It runs in float64, and in each float dtype of the spec, where it also gets `check_op`'s hard
    values. `only` and `shrink` are as for `check_op`.

    Each element must lie between the reference's slopes to its left and to its right, so any
    subgradient passes at a kink. Of a large array, the ends and a random part are checked.
    """
    __tracebackhide__ = True
    require_spec(spec)
    counts: list[int] = []
    check_cases(gradient_cases(spec, target, seed, counts), only, shrink)
    if only is None and not any(counts):
        raise InvalidValueError(f"{spec.name}: no sample has a float with a finite slope to check")


def gradient_cases(
    spec: OpSpec, target: TargetLike, seed: int, counts: list[int] | None = None
) -> Iterator[Case]:
    """`counts` gets the number of elements that each has checked."""
    own = [dtype for dtype in spec.dtypes if "float" in dtype]
    own = [dtype for dtype in own if spec.gradient or dtype != "bfloat16"]  # Relax refuses it
    make = functools.partial(_Differentiated, spec, target, seed)

    def check(sample: Sample, is_own: bool, own_seed: Sequence[int]) -> None:
        built, rng = make(sample), np.random.default_rng(own_seed)
        every = variants(spec, sample, built.traits, rng) if is_own else [Variant(sample)]
        for variant in (variant for variant in every if variant.kind != NONFINITE):
            count = built.check(variant)
            if counts is not None:
                counts.append(count)

    for dtype in dict.fromkeys(["float64", *own]):
        for sample, label, own_seed in labelled_samples(spec, dtype, seed):
            sample = in_float64(sample) if dtype == "float64" else sample
            # A compute may be written for its own dtypes alone.
            is_wanted = dtype in own or not spec.gradient or not own or is_defined(spec, sample)
            if is_wanted and any(is_float(array) and array.size for array in sample.arrays()):
                run = functools.partial(check, sample, dtype in own, own_seed)
                name = f"gradient-{dtype}-{label}"
                yield Case(spec, target, dtype, seed, name, run, make, "check_grad")


def _shaken(rng: np.random.Generator, x: np.ndarray) -> np.ndarray:
    """`x`, moved by a few ulps of 1. Its zeros stay, as they are exact in every dtype."""
    if not is_float(x):
        return x
    reach, exact = _ULPS_OF_ONE * float(ml_dtypes.finfo(x.dtype).eps), x.astype(np.float64)
    return np.asarray(exact + rng.uniform(-reach, reach, x.shape) * (exact != 0)).astype(x.dtype)


class _Differentiated:
    """An operator's gradient at one sample's shapes."""

    def __init__(self, spec: OpSpec, target: TargetLike, seed: int, sample: Sample) -> None:
        self._spec, self._seed, self._sample = spec, seed, sample
        with step("calling the reference", Variant(sample)):
            ys = answer(spec.reference, in_float64(sample)).results
            if any(is_float(y) and y.dtype != np.float64 for y in ys):
                raise Mismatch("it must answer in float64 to arguments in float64")
        with step("computing the gradient", Variant(sample)):
            self._kernel: GradientKernel = gradient_kernel(spec, target, sample, ys)
            rng = np.random.default_rng(seed)
            self._dys = [
                np.asarray(rng.normal(size=y.shape) * is_float(y)).astype(dtype)
                for y, dtype in zip(ys, self._kernel.dtypes, strict=True)
            ]
        self.traits = Traits(reduces=True, multiplies=True, is_elementwise=False)
        with contextlib.suppress(Exception):  # a function of Relax expressions cannot be traced
            # A gradient multiplies what its operator does not, so it is spared the extremes.
            is_elementwise = traits_of(sample.traced(spec.compute)).is_elementwise
            self.traits = self.traits._replace(is_elementwise=is_elementwise)

    def check(self, variant: Variant, scheduled: bool = True) -> int:
        """Raise `Failure` at a wrong gradient, and else give the number of elements checked."""
        spec, sample, count = self._spec, variant.sample, 0
        with step("computing the gradient", variant):
            ways = self._kernel.run(sample.arrays(), self._dys)
        for number in (number for number in ways[0] if sample.arrays()[number].size):
            name = sample.names(spec.compute)[number]
            try:
                with step("calling the reference", variant):
                    slopes = self._slopes(variant, number, ways[0][number])
            except Failure:
                if variant.is_hard:  # the reference is not defined for these values of ours
                    return count
                raise
            count += int(np.isfinite(slopes.central).sum())
            with step(f"the gradient of {name} against finite differences", variant):
                for gradients in ways:
                    self._judge(variant, number, gradients[number], slopes)
        return count

    def _positions(self, variant: Variant, number: int, got: np.ndarray, size: int) -> set[int]:
        """Which elements to check. `size` is what one call of the reference handles."""
        x, rng = variant.sample.arrays()[number], np.random.default_rng(self._seed)
        most, work = (_HARD_ELEMENTS, _HARD_WORK) if variant.is_hard else (_ELEMENTS, _WORK)
        count, order = max(min(most, work // size), 1), rng.permutation(x.size)
        if not variant.is_hard:
            return {0, x.size - 1, *order[:count]}
        # Values that we put in, each once, and first of all those that give no finite gradient.
        values, given = x.astype(np.float64).ravel(), self._sample.arrays()[number]
        changed = order[(x != given).ravel()[order]]
        _, firsts = np.unique(values[changed], return_index=True)
        suspects = order[~np.isfinite(got.ravel()[order])] if got.size == x.size else order[:0]
        ranked = [*suspects[: count // 2 + 1], *changed[np.sort(firsts)[:count]], *order[:count]]
        return set(list(dict.fromkeys(ranked))[:count])

    def _slopes(self, variant: Variant, number: int, got: np.ndarray) -> Slopes:
        x, wide = variant.sample.arrays()[number], in_float64(variant.sample)
        ys = answer(self._spec.reference, wide).results
        positions = self._positions(variant, number, got, max(x.size, *(y.size for y in ys)))
        edge = float(ml_dtypes.finfo(x.dtype).max) / NEAR_OVERFLOW
        if variant.is_hard:  # nothing is judged behind a result that is out of range
            lost = [~(np.abs(y) < edge) for y in ys if is_float(y)]
            is_local = self.traits.is_elementwise
            positions = {
                n for n in positions if not any(y.flat[n] if is_local else y.any() for y in lost)
            }
        differences = Differences(self._spec, wide, ys, self._dys, variant.is_hard)
        slopes = differences.slopes(number, positions, self.traits.is_elementwise)
        slopes.central[np.abs(slopes.central) > edge] = np.nan
        if variant.is_hard and not self.traits.is_elementwise:
            # Of three that tie, one may take a gradient that no move of one alone shows.
            values = wide.arrays()[number]
            for n in positions:
                near = np.abs(values - values.flat[n]) <= _CLOSE * step_at(values, values.flat[n])
                if near.sum() > 2:
                    slopes.low.flat[n], slopes.high.flat[n] = -edge, edge
        return slopes

    def _judge(self, variant: Variant, number: int, got: np.ndarray, slopes: Slopes) -> None:
        x = variant.sample.arrays()[number]
        if (fault := type_difference(got, x)) is not None:
            raise Mismatch(f"it {fault}")
        with np.errstate(all="ignore"):
            exact = got.astype(np.float64)
            excess = np.maximum(slopes.low - exact, exact - slopes.high)
            wrong = np.asarray(np.isfinite(slopes.central) & ~(excess <= 0))
            if wrong.any() and (variant.is_hard or x.dtype != np.float64):
                wrong &= ~(excess <= self._rounding(variant, number, exact, slopes))
            if wrong.any():
                words, worst = wrong_elements(got, slopes.central.astype(got.dtype), wrong)
                raise Mismatch(f"it {words}", dict(zip(got.shape, worst, strict=True)))

    def _rounding(
        self, variant: Variant, number: int, got: np.ndarray, slopes: Slopes
    ) -> np.ndarray:
        """How far off a sound gradient may be in its own dtype.

        Its terms cancel, as in `dy * (1 - y * y)`, so they are taken to be as large as `dy` at
        least. It may also be off by as much as it moves when its operands are off by `rtol`, or by
        a few ulps of 1, as a tiny `x` rounds onto a kink or across a step in `floor(x + 1)`.
        """
        call = Sample((variant.sample.arrays(), self._dys), {})
        rtol = rtol_of(self._spec, variant.sample.arrays()[number].dtype)

        def moved(rng: np.random.Generator) -> Arrays:
            shaken = moved_apart(call, rtol, rng).map(functools.partial(_shaken, rng))
            return [self._kernel.run(*shaken.args)[0][number]]

        heads = max(float(np.abs(dy.astype(np.float64)).max(initial=0)) for dy in self._dys)
        return rtol * np.fmax(np.abs(slopes.central), heads) + spreads(moved, [got])[0]
