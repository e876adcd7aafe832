"""A layer's trial, in the worker process: write its kernel, check its answers, and time it."""

import itertools
import math
from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np
import tvm

from .._tirkit import Index
from ..errors import InvalidValueError
from ..kernels import Choices, Layer, generate_layer, layer_key
from ._trial import DIFFERS, compile_kernel, in_turns

# Of the largest output. Winograd's transforms round differently from a direct sum.
_MAX_ERROR = 5e-5
_BEYOND_CACHES = 64 * 2**20
_LINE = 16  # floats in a cache line


class LayerCandidate(NamedTuple):
    layer: Layer
    choices: Choices
    # Between two calls of a layer, the program's other weights push its own out of the caches. So
    # a trial goes round copies of them that fill as many bytes.
    weight_bytes: int


def _copies(array: np.ndarray, count: int = 1) -> np.ndarray:
    """`count` copies along a new axis, each aligned as in a compiled model."""
    stride = -(-array.size // _LINE) * _LINE
    memory = np.from_dlpack(tvm.runtime.empty((count, stride), "float32"))
    memory[:, : array.size] = array.ravel()
    return memory[:, : array.size].reshape(count, *array.shape)


def _prepared(
    candidate: LayerCandidate, target: str, timed: bool
) -> tuple[Callable[[], None], np.ndarray]:
    """A call on seeded arguments, and the array that it writes."""
    layer, rng = candidate.layer, np.random.default_rng(0)

    def random(shape: Sequence[Index], least: float = -0.5) -> np.ndarray:
        return rng.random([int(dim) for dim in shape], np.float32) + least

    weight = bias = None
    if layer.weight:
        weight = random(layer.weight) * (12 / math.sqrt(math.prod(layer.weight[1:])))
        bias = random(layer.weight[:1])
    func, packed = generate_layer(layer, weight, bias, candidate.choices)
    constants = [np.asarray(array) for array in packed]
    kernel = compile_kernel(func.with_attr("global_symbol", "main"), target)
    # An operand may be a divisor.
    others = [*constants[1:], *(random(shape, 0.5) for shape in layer.epilogue.operands)]
    x, *rest = (_copies(a)[0] for a in (random(layer.shape), *others, random(layer.output)))
    weights: list[Sequence[np.ndarray]] = [()]
    if constants:
        count = timed * min(candidate.weight_bytes, _BEYOND_CACHES) // constants[0].nbytes
        weights = [[copy] for copy in _copies(constants[0], max(count, 1))]
    turns = itertools.cycle(weights)
    return lambda: kernel(x, *next(turns), *rest), rest[-1]


_answers: dict[str | None, np.ndarray] = {}  # of the last layer's default kernel


def _answer(default: LayerCandidate, target: str) -> np.ndarray:
    key = layer_key(default.layer)
    if key not in _answers:
        call, out = _prepared(default, target, timed=False)
        call()
        _answers.clear()
        _answers[key] = out
    return _answers[key]


def measure(
    default: LayerCandidate, candidates: Sequence[LayerCandidate], target: str, rounds: int
) -> list[float]:
    """The seconds of each of `candidates`, which must give the answers of `default`."""
    want = _answer(default, target)
    tolerance = _MAX_ERROR * np.abs(want[np.isfinite(want)]).max(initial=0)
    prepared = [_prepared(candidate, target, timed=True) for candidate in candidates]
    for call, got in prepared:
        call()
        if not np.allclose(got, want, 0, tolerance, equal_nan=True):
            raise InvalidValueError(DIFFERS)
    return in_turns([call for call, _ in prepared], rounds)
