"""Random chains of stages on tensors that are large enough to be fused by regions.

Each step is written for NumPy and for TE. Values stay small integers, so answers are exact.
"""

import numpy as np
from tvm import te, tirx, topi

import tvm_ext
from tests.answers.running import guarded

SHAPES = [(300000,), (700, 530), (1100, 300), (3, 333, 401), (40, 50, 200), (8192, 160), (9, 17)]


def library(x):
    return np if isinstance(x, np.ndarray) else topi


def shifted(x, axis, gap):
    if isinstance(x, np.ndarray):
        x = np.moveaxis(x, axis, 0)
        return np.moveaxis(x[gap:] - x[:-gap], 0, axis)
    shape = [n - gap * (a == axis) for a, n in enumerate(x.shape)]
    return te.compute(shape, lambda *i: x(*i[:axis], i[axis] + gap, *i[axis + 1 :]) - x(*i))


def padded(x, axis, gap):
    if isinstance(x, np.ndarray):
        return x + shifted(np.pad(x, [(gap * (a == axis), 0) for a in range(x.ndim)]), axis, gap)

    def element(*i):
        before = x(*i[:axis], i[axis] - gap, *i[axis + 1 :])
        return 2 * x(*i) - tirx.if_then_else(i[axis] >= gap, before, 0.0)

    return te.compute(x.shape, element)


def pooled(x, axis, gap):
    """The maximum of three, at every `gap`th position."""
    if isinstance(x, np.ndarray):
        most = np.lib.stride_tricks.sliding_window_view(x, 3, axis).max(-1)
        return most.take(range(0, most.shape[axis], gap), axis)
    tap = te.reduce_axis((0, tirx.const(3, str(x.shape[axis].ty))))
    shape = [(n - 3) // gap + 1 if a == axis else n for a, n in enumerate(x.shape)]
    return te.compute(
        shape, lambda *i: te.max(x(*i[:axis], i[axis] * gap + tap, *i[axis + 1 :]), tap)
    )


def forked(x, axis, gap):
    y = shifted(x, axis, gap)
    return padded(y, axis, 1) - padded(y, x.ndim - 1 if axis else axis, 2)


def scanned(x, _, gap):
    """A recurrence along the first axis that looks `gap` rows back."""
    if isinstance(x, np.ndarray):
        y = x.copy()
        for t in range(gap, len(x)):
            y[t] = np.maximum(y[t - gap], x[t]) - x[t - 1]
        return y
    state = te.placeholder(x.shape, x.dtype)
    first = te.compute([gap, *x.shape[1:]], lambda *i: x(*i))
    step = te.compute(x.shape, lambda t, *i: te.max(state(t - gap, *i), x(t, *i)) - x(t - 1, *i))
    return te.scan(first, step, state)


def centred(x, axis, gap):
    reduce = library(x).max if gap > 1 else library(x).sum
    return x - reduce(x, axis, keepdims=True)


def multiplied(x, _, gap):
    """A product along the last axis, with a matrix that is made from its indices."""
    count = 48 * gap**2
    if isinstance(x, np.ndarray):
        k, j = np.ogrid[: x.shape[-1], :count]
        return x @ ((k + 2 * j) % 3 - 1).astype("float32")
    w = te.compute([x.shape[-1], count], lambda k, j: ((k + 2 * j) % 3 - 1).astype("float32"))
    k = te.reduce_axis((0, x.shape[-1]))
    return te.compute([*x.shape[:-1], count], lambda *i: te.sum(x(*i[:-1], k) * w[k, i[-1]], k))


def summed_up(x, axis, _):
    return library(x).cumsum(x, axis)


def ordered(x, axis, _):
    return library(x).sort(x, axis)


def turned(x, axis, _):
    return library(x).transpose(x, [*range(axis + 1, x.ndim), *range(axis + 1)])


def gathered(x, _, gap):
    """The rows that the signs of the first column choose: their own, or else row `gap`."""
    if isinstance(x, np.ndarray):
        return x[np.where(x.reshape(len(x), -1)[:, 0] > 0, np.arange(len(x)), gap)]
    zeros = [0] * (x.ndim - 1)
    rows = te.compute(x.shape[:1], lambda i: tirx.Select(x(i, *zeros) > 0, i, i * 0 + gap))
    return te.compute(x.shape, lambda i, *j: x(rows[i], *j))


STENCILS = [shifted, shifted, padded, pooled, forked]
OTHERS = [scanned, centred, centred, multiplied, summed_up, ordered, turned, gathered]


def check_chain(seed, target="llvm"):
    rng = np.random.default_rng(seed)
    x = rng.integers(-3, 4, SHAPES[rng.integers(len(SHAPES))]).astype("float32")
    kinds, is_symbolic = STENCILS + OTHERS * (seed % 3), rng.random() < 0.25
    sizes = [te.var(f"n{n}", "int64") for n in range(x.ndim)] if is_symbolic else x.shape
    given = te.placeholder(sizes)
    want, made, results, steps = x, given, [], []
    for _ in range(4):
        if not (axes := [axis for axis, extent in enumerate(want.shape) if extent > 4]):
            break
        kind, *arguments = rng.choice(kinds), int(rng.choice(axes)), int(rng.integers(1, 3))
        if kind in (scanned, multiplied, gathered) and (want.ndim < 2 or len(want) < 3):
            continue
        want, made = (kind(y, *arguments) for y in (want, made))
        if kind not in STENCILS:
            want, made = want.clip(-9, 9), topi.clip(made, -9, 9)
        steps.append((kind.__name__, *arguments))
        results += [(made, want)] if rng.random() < 0.2 else []
    results = [*(pair for pair in results if pair[1] is not want), (made + 1, want + 1)]
    kernel = tvm_ext.build([given, *(tensor for tensor, _ in results)], target).jit()["main"]
    arrays = [guarded(np.full(own.shape, np.nan, "float32")) for _, own in results]
    kernel(guarded(x), *arrays)
    for got, (_, own) in zip(arrays, results, strict=True):
        np.testing.assert_array_equal(got, own, f"{steps} on {x.shape}, symbolic: {is_symbolic}")
    return 1
