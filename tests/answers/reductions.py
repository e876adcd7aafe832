"""Random TE programs of reductions written by hand, each with its answer in NumPy.

Their bounds start anywhere, and may depend on the row or on data. Their sizes reach those of tiles,
threads and fused rows. Each step takes a matrix and gives another.
"""

import functools
from typing import NamedTuple

import numpy as np
from tvm import te, tirx

import tvm_ext
from tests.answers.running import assert_right, draw, guarded, is_float, wide

_SIZES = [1, 2, 3, 7, 16, 33, 64, 100, 257, 640]
_FOLDS = {"sum": (te.sum, np.add), "max": (te.max, np.maximum), "min": (te.min, np.minimum)}


class Given(NamedTuple):
    """The inputs, as tensors or as arrays."""

    x: object  # [rows, columns]
    weights: object  # [columns, columns]
    starts: object  # [rows + 1], rising, and at most `columns`
    picks: object  # [rows], each below `rows`


def _identity(kind, dtype):
    if kind == "sum":
        return 0
    low, high = (-np.inf, np.inf) if is_float(dtype) else (np.iinfo(dtype).min, np.iinfo(dtype).max)
    return low if kind == "max" else high


def _spans(rng):
    """A name, and a row's first and last column from `min`, `max`, the inputs and its length."""
    a, b, width = (int(n) for n in rng.integers(0, 4, 3))
    spans = {
        "whole": lambda least, most, g, i, n: (0, n),
        f"{a}:-{b}": lambda least, most, g, i, n: (a, n - b),
        "triangle": lambda least, most, g, i, n: (0, least(i + a, n)),
        f"band {width}": lambda least, most, g, i, n: (most(i - width, 0), least(i + width, n)),
        "segment": lambda least, most, g, i, n: (g.starts[i], g.starts[i + 1]),
        "prefix": lambda least, most, g, i, n: (0, g.starts[i]),
    }
    name = str(rng.choice([*spans, "whole", f"{a}:-{b}", f"{a}:-{b}"]))
    shift = int(rng.choice([0, 0, 5, -32]))

    def axis(g, i):
        """The axis of the reduction, and the column at it."""
        first, end = spans[name](tirx.min, tirx.max, g, i, g.x.shape[1])
        first, end = (tirx.const(x, i.ty.dtype) if isinstance(x, int) else x for x in (first, end))
        k = te.reduce_axis((first.astype(i.ty.dtype) + shift, end.astype(i.ty.dtype) + shift))
        return k, k - shift

    def mask(g):
        rows, columns = g.x.shape
        ends = np.array([spans[name](min, max, g, i, columns) for i in range(rows)])
        return (ends[:, :1] <= np.arange(columns)) & (np.arange(columns) < ends[:, 1:])

    return f"{name} from {shift}", axis, mask


def _by_row(rng, dtype):
    """A fold of each row, which then meets that row again."""
    (span, axis, mask), kind = _spans(rng), str(rng.choice(list(_FOLDS)))
    is_picky, has_start = rng.random(2) < 0.25
    is_extreme = kind != "sum"

    def in_te(x, g):
        def total(i):
            k, j = axis(g, i)
            extras = {"where": x[i, j] > 0} if is_picky else {}
            extras |= {"init": x[i, 0]} if has_start else {}
            return _FOLDS[kind][0](x[i, j], k, **extras)

        totals = te.compute(x.shape[:1], total, name=kind)
        join = {"sum": lambda a, b: a - b, "max": tirx.min, "min": tirx.max}[kind]
        return te.compute(x.shape, lambda i, j: join(totals[i], x[i, j]), name="joined")

    def in_numpy(x, g):
        fold, taken = _FOLDS[kind][1], mask(g) & (x > 0 if is_picky else True)
        totals = fold.reduce(x, 1, x.dtype, None, True, _identity(kind, dtype), taken)
        totals = fold(totals, x[:, :1]) if has_start else totals
        return {"sum": np.subtract, "max": np.minimum, "min": np.maximum}[kind](totals, x)

    return f"{kind} of {span} {is_picky} {has_start}", in_te, in_numpy, not is_extreme


def _pair(rng, dtype):
    """A sum and a count in one reduction."""
    span, axis, mask = _spans(rng)
    both = te.comm_reducer(
        lambda a, b: (a[0] + b[0], a[1] + b[1]), lambda *types: [tirx.const(0, t) for t in types]
    )

    def in_te(x, g):
        def totals(i):
            k, j = axis(g, i)
            return both((x[i, j], tirx.const(1, "int32")), k, where=x[i, j] > 0)

        total, count = te.compute(x.shape[:1], totals, name="pair")
        return te.compute(x.shape, lambda i, j: tirx.Select(j < count[i], total[i], x[i, j]))

    def in_numpy(x, g):
        taken = mask(g) & (x > 0)
        total = x.sum(1, x.dtype, keepdims=True, where=taken)
        return np.where(np.arange(x.shape[1]) < taken.sum(1, keepdims=True), total, x)

    return f"sum and count of {span}", in_te, in_numpy, True


def _product(rng, dtype):
    (span, axis, mask), is_turned = _spans(rng), rng.random() < 0.5

    def in_te(x, g):
        def total(i, o):
            k, j = axis(g, i)
            return te.sum(x[i, j] * (g.weights[o, j] if is_turned else g.weights[j, o]), k)

        return te.compute(x.shape, total, name="product")

    def in_numpy(x, g):
        return np.where(mask(g), x, 0) @ (g.weights.T if is_turned else g.weights)

    return f"product over {span} {is_turned}", in_te, in_numpy, True


def _rows(rng, dtype):
    def in_te(x, g):
        return te.compute(x.shape, lambda i, j: x[g.picks[i], j], name="picked")

    return "gather", in_te, lambda x, g: x[g.picks], False


def _neighbours(rng, dtype):
    """Only its condition keeps the `Select` within the array."""

    def in_te(x, g):
        return te.compute(x.shape, lambda i, j: tirx.Select(j > 0, x[i, j - 1], g.x[i, j]))

    return "shift", in_te, lambda x, g: np.hstack([g.x[:, :1], x[:, :-1]]), False


def _relu(rng, dtype):
    def in_te(x, g):
        return te.compute(x.shape, lambda i, j: tirx.max(x[i, j], g.x[i, j]))

    return "maximum", in_te, lambda x, g: np.maximum(x, g.x), False


def _inputs(rng, rows, columns, dtype, has_nan):
    x, weights = draw(rng, (rows, columns), dtype), draw(rng, (columns, columns), dtype)
    if has_nan:
        x.flat[rng.integers(x.size)] = np.nan
    starts = np.sort(rng.integers(0, columns + 1, rows + 1)).astype("int32")
    return Given(x, weights, starts, rng.integers(rows, size=rows))


def check_reductions(seed, target="llvm"):
    rng = np.random.default_rng(seed)
    dtype = str(rng.choice(["float32"] * 4 + ["float16", "float64", "int32", "int64"]))
    makers = [_by_row, _by_row, _by_row, _pair, _product, _product, _rows, _neighbours, _relu]
    steps = [makers[rng.integers(len(makers))](rng, dtype) for _ in range(rng.integers(1, 4))]
    while dtype == "float16" and sum(is_sum for *_, is_sum in steps) > 1:
        steps.pop()
    # A NaN times a weight of 0 is NaN in a kernel, whatever BLAS makes of it.
    has_nan = is_float(dtype) and not any("product" in name for name, *_ in steps)
    index, is_open = str(rng.choice(["int32", "int64"])), rng.random(2) < 0.25
    sizes = rng.choice(_SIZES, 2).tolist()
    rows, columns = (
        te.var(f"n{axis}", index) if is_open[axis] else tirx.const(sizes[axis], index)
        for axis in range(2)
    )
    shapes = [(rows, columns), (columns, columns), (rows + 1,), (rows,)]
    tensors = Given(*map(te.placeholder, shapes, [dtype, dtype, "int32", "int64"], Given._fields))
    result = functools.reduce(lambda x, step: step[1](x, tensors), steps, tensors.x)
    route = str(rng.choice(["tensors", "tensors", "PrimFunc", "default_schedule"]))
    told = f"{dtype} {index} {is_open} by {route}: {[name for name, *_ in steps]}"
    try:
        what = [*tensors, result] if route == "tensors" else te.create_prim_func([*tensors, result])
        what = tvm_ext.default_schedule(what, target).mod if route == "default_schedule" else what
        kernel = tvm_ext.build(what, target)
        for at_end in (True, False):
            given = _inputs(rng, *sizes, dtype, has_nan and at_end)
            exact = Given(*map(wide, given))
            with np.errstate(all="ignore"):
                want = functools.reduce(lambda x, step: step[2](x, exact), steps, exact.x)
            got = guarded(np.full(sizes, 77, dtype), at_end)
            kernel(*(guarded(x, at_end) for x in given), got)
            assert_right(got, want, scale=np.abs(want[np.isfinite(want)]).max(initial=1), ulps=16)
            sizes = np.where(is_open, rng.choice(_SIZES, 2), sizes).tolist()
    except Exception as error:
        raise AssertionError(f"{error!r} from {told} at {sizes}") from error
    return 2
