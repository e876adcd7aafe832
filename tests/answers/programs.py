"""Random programs, each as TOPI's calls, as Relax's and as NumPy's in float64.

The inputs are small multiples of 1/4, so the first steps are exact in every dtype. A step that
jumps, such as a comparison, follows only exact ones. Every program suits every size of its inputs.
"""

import dataclasses
from collections.abc import Callable
from typing import NamedTuple

import ml_dtypes
import numpy as np
import scipy.special
from numpy.lib.stride_tricks import sliding_window_view
from tvm import relax, te, tirx, topi

from tests.answers.running import DTYPES, assert_right, draw, is_float, wide

R = relax.op


class Step(NamedTuple):
    """Each form is a function of the current value, and of another one of the same shape."""

    name: str
    te: Callable | None
    relax: Callable | None
    numpy: Callable
    changes: dict = {}  # noqa: RUF012


@dataclasses.dataclass
class State:
    dtype: str
    rank: int
    is_exact: bool = True
    is_small: bool = True  # so a product of two values is still exact
    sums: int = 0
    needs_elements: bool = False
    reshaped: bool = False


def _same(name, numpy, theirs=None, **changes):
    ours = getattr(topi, name), getattr(R, theirs or name)
    return Step(name, *(lambda x, _, f=f: f(x) for f in ours), lambda x, _: numpy(x), changes)


def _binary(name, numpy, **changes):
    return Step(name, getattr(topi, name), getattr(R, name), numpy, changes)


def _elementwise(rng, s):
    yield _binary("maximum", np.maximum)
    yield _binary("minimum", np.minimum)
    if s.is_exact:
        name = str(rng.choice(["less", "equal", "not_equal", "greater_equal"]))
        test = _binary(name, getattr(np, name))
        yield test._replace(changes={"dtype": "bool", "is_small": True})
        forms = zip((topi.where, R.where, np.where), test[1:4], strict=True)
        yield Step("where", *(lambda x, y, w=w, t=t: w(t(x, y), y, x) for w, t in forms))
    floats = [d for d in DTYPES if is_float(d)]
    if s.is_exact and s.is_small:
        to = str(rng.choice([*floats, "bool"] if is_float(s.dtype) else DTYPES))
        if s.dtype[0] != "u" or not is_float(to):
            small = to[0] != "u" or s.dtype == "bool"
            yield Step(
                f"cast to {to}",
                lambda x, _: topi.cast(x, to),
                lambda x, _: R.astype(x, to),
                lambda x, _: wide(x.astype(to)),
                {"dtype": to, "is_small": small},
            )
    if s.dtype == "bool":
        yield _binary("logical_xor", np.logical_xor)
        return
    grown = {"is_small": False, "is_exact": s.is_exact and (s.is_small or not is_float(s.dtype))}
    yield _binary("add", np.add, **grown)
    if s.dtype[0] != "u":
        yield _binary("subtract", np.subtract, **grown)
        yield _same("abs", np.abs)
    if s.is_small:
        yield _binary("multiply", np.multiply, **grown)
    if not is_float(s.dtype):
        yield _binary("floor_divide", np.floor_divide)
        yield _binary("floor_mod", np.mod)
        return
    yield Step(
        "relu",
        lambda x, _: topi.nn.relu(x),
        lambda x, _: R.nn.relu(x),
        lambda x, _: np.maximum(x, 0),
    )
    yield Step("clip", *(lambda x, _, f=f: f(x, -1.0, 1.5) for f in (topi.clip, R.clip, np.clip)))
    smooth = [("tanh", np.tanh), ("sigmoid", scipy.special.expit), ("erf", scipy.special.erf)]
    smooth += [("sin", np.sin), *([("exp", np.exp)] if s.is_small else [])]
    yield _same(*smooth[rng.integers(len(smooth))], is_exact=False, is_small=False)
    if s.is_exact:
        yield _same("floor", np.floor)


def _moves(rng, s):
    axis, order = int(rng.integers(s.rank)), rng.permutation(s.rank).tolist()
    start, stop = int(rng.integers(-3, 3)), int(rng.choice([-1, 2, 5, 10]))
    widths = rng.integers(0, 3, (s.rank, 2)).tolist()
    moved = {"reshaped": True}
    yield Step(
        f"transpose {order}",
        *(lambda x, _, f=f: f(x, order) for f in (topi.transpose, R.permute_dims, np.transpose)),
        moved,
    )
    yield Step(
        f"flip {axis}", *(lambda x, _, f=f: f(x, axis) for f in (topi.flip, R.flip, np.flip))
    )
    joins = topi.concatenate, R.concat, np.concatenate
    yield Step(f"concat {axis}", *(lambda x, y, f=f: f([x, y], axis) for f in joins), moved)
    yield Step(
        f"slice {start}:{stop} of {axis}",
        lambda x, _: topi.strided_slice(x, [start], [stop], [1], axes=[axis]),
        lambda x, _: R.strided_slice(x, [axis], [start], [stop]),
        lambda x, _: x[(slice(None),) * axis + (slice(start, stop),)],
        {**moved, "needs_elements": True},
    )
    if s.dtype != "bool":
        yield Step(
            f"pad {widths}",
            lambda x, _: topi.nn.pad(x, *zip(*widths, strict=True), tirx.const(0, x.dtype)),
            lambda x, _: R.nn.pad(x, np.ravel(widths).tolist()),
            lambda x, _: np.pad(x, widths),
            moved,
        )
    yield Step(
        "flatten",
        lambda x, _: topi.reshape(x, [np.prod(list(x.shape))]),
        lambda x, _: R.flatten(x),
        lambda x, _: x.ravel(),
        {**moved, "rank": 1},
    )


def _running_sum(x, _):
    k = te.reduce_axis((0, x.shape[-1]))
    return te.compute(x.shape, lambda *i: te.sum(x(*i[:-1], k), axis=k, where=k <= i[-1]))


def _products(x, y):
    k = te.reduce_axis((0, x.shape[-1]))
    shape = [*x.shape[:-1], x.shape[-2]]
    return te.compute(shape, lambda *i: te.sum(x(*i[:-1], k) * y(*i[:-2], i[-1], k), axis=k))


def _reductions(rng, s):
    axis, keep = int(rng.integers(s.rank)), bool(rng.integers(2))
    shrunk = {"reshaped": True, "rank": s.rank - (not keep)}

    def along(name, numpy, te_form=True, **changes):
        forms = getattr(topi, name) if te_form else None, getattr(R, name), numpy
        calls = (f and (lambda x, _, f=f: f(x, axis=axis, keepdims=keep)) for f in forms)
        return Step(f"{name} {axis} {keep}", *calls, shrunk | changes)

    if s.dtype == "bool":
        return
    name = str(rng.choice(["max", "min"]))
    yield along(name, getattr(np, name), needs_elements=True)
    if s.is_exact:
        index = {"dtype": "int32", "is_small": False, "needs_elements": True}
        step = along(f"arg{name}", getattr(np, f"arg{name}"), **index)
        yield step._replace(
            te=lambda x, y: topi.cast(step.te(x, y), "int32"),
            relax=lambda x, y: R.astype(step.relax(x, y), "int32"),
            numpy=lambda x, y: step.numpy(x, y).astype("int32"),
        )
    if s.sums > 1:
        return
    summed = {"sums": s.sums + 1, "is_small": False, "is_exact": not is_float(s.dtype)}
    yield along("sum", lambda x, **how: x.sum(**how, dtype=x.dtype), **summed)
    yield Step(
        "running sum",
        _running_sum,
        lambda x, _: R.cumsum(x, -1),
        lambda x, _: x.cumsum(-1, x.dtype),
        summed | {"needs_elements": True},
    )
    if s.rank > 1 and s.is_small:
        order = [*range(s.rank - 2), s.rank - 1, s.rank - 2]
        yield Step(
            "x @ y.T",
            _products,
            lambda x, y: R.matmul(x, R.permute_dims(y, order)),
            lambda x, y: (x[..., None, :] * y[..., None, :, :]).sum(-1, x.dtype),
            summed | {"reshaped": True},
        )
    if is_float(s.dtype):
        yield along("mean", np.mean, False, **summed, needs_elements=True)
        yield Step(
            f"softmax {axis}",
            *(lambda x, _, f=f: f(x, axis) for f in (topi.nn.softmax, R.nn.softmax, _softmax)),
            summed | {"needs_elements": True},
        )


def _softmax(x, axis):
    e = np.exp(x - x.max(axis, keepdims=True))
    return e / e.sum(axis, keepdims=True)


def _layers(rng, s, channels):
    """For images whose channels are still those of the input."""
    size, stride = int(rng.choice([1, 3])), int(rng.integers(1, 3))
    weight, edge = draw(rng, (5, channels, size, size), s.dtype), size // 2

    def windows(x, fill):
        x = np.pad(x, [(0, 0), (0, 0), (edge, edge), (edge, edge)], constant_values=fill)
        return sliding_window_view(x, (size, size), (2, 3))[:, :, ::stride, ::stride]

    made = {"reshaped": True, "needs_elements": True}
    summed = made | {"sums": s.sums + 1, "is_small": False, "is_exact": False}
    yield Step(
        f"conv {size} {stride}",
        None,
        lambda x, _: R.nn.conv2d(x, relax.const(weight, s.dtype), stride, edge),
        lambda x, _: np.einsum("nchwij,ocij->nohw", windows(x, 0), wide(weight)),
        summed,
    )
    yield Step(
        f"max pool {size} {stride}",
        None,
        lambda x, _: R.nn.max_pool2d(x, size, stride, edge),
        lambda x, _: windows(x, -np.inf).max((4, 5)),
        made,
    )
    yield Step(
        f"average pool {size} {stride}",
        None,
        lambda x, _: R.nn.avg_pool2d(x, size, stride, edge, count_include_pad=True),
        lambda x, _: windows(x, 0).mean((4, 5)),
        summed,
    )


class Program:
    """A function of two arrays of one shape, in the `form` "te" or "relax"."""

    def __init__(self, seed, form):
        self.rng = rng = np.random.default_rng(seed)
        self.dtype = str(rng.choice([*DTYPES, *["float32"] * 5, "float16", "bfloat16"]))
        state = State(self.dtype, int(rng.integers(1, 5)))
        self.first_shape = self._extents(state.rank).tolist()
        self.steps, self.dtypes, is_image = [], {self.dtype}, state.rank == 4
        for _ in range(rng.integers(1, 6)):
            options = [list(_elementwise(rng, state))]
            if state.rank:
                options += [list(_moves(rng, state)), list(_reductions(rng, state))]
            if is_image and is_float(state.dtype) and state.is_small:
                options += [list(_layers(rng, state, self.first_shape[1]))] * 2
            options = [[step for step in steps if getattr(step, form)] for steps in options]
            options = list(filter(None, options))
            steps = options[rng.integers(len(options))]
            step = steps[rng.integers(len(steps))]
            is_new = step.changes.get("reshaped") or "dtype" in step.changes
            self.steps.append((step, is_new))
            state = dataclasses.replace(state, **step.changes)
            is_image &= not step.changes.get("reshaped")
            self.dtypes.add(state.dtype)
        self.result_dtype, self._needs_elements = state.dtype, state.needs_elements
        self._form = form

    def __repr__(self):
        return f"{self.dtype}{self.first_shape}: {[step.name for step, _ in self.steps]}"

    def _extents(self, rank):
        return self.rng.choice([2, 3, 4, 5, 7, 9, 16, 17, 33][: 13 - 2 * rank], rank)

    def __call__(self, x, y, form=None, seen=None):
        for step, is_new in self.steps:
            result = getattr(step, form or self._form)(x, y)
            x, y = result, result if is_new else x
            if seen is not None:
                seen.append(x := np.asarray(x))
        return x

    def shapes(self, axes, count):
        """Shapes that differ in `axes`. The last may have an extent of 0 or 1."""
        for number in range(count):
            shape = np.array(self.first_shape)
            if number or self.rng.random() < 0.3:
                shape[axes] = self._extents(len(shape))[axes]
            if number == count - 1 and axes and self.rng.random() < 0.4:
                shape[self.rng.choice(axes)] = self.rng.integers(self._needs_elements, 2)
            yield tuple(shape.tolist())

    def case(self, shape):
        """Inputs and a judge of their result, or None if NumPy has no answer for `shape`."""
        special = self.rng.random() < 0.4
        inputs, seen = [draw(self.rng, shape, self.dtype, special) for _ in range(2)], []
        try:
            with np.errstate(all="ignore"):
                want = self(*map(wide, inputs), "numpy", seen)
        except ValueError:  # an extremum of nothing
            return None
        if self._needs_elements and not all(x.size for x in seen):
            return None
        floats = [x for x in seen if is_float(x.dtype)]
        scale = max((np.abs(x[np.isfinite(x)]).max(initial=1) for x in floats), default=1)
        coarsest = max(
            filter(is_float, self.dtypes), key=lambda d: ml_dtypes.finfo(d).eps, default=None
        )

        def judge(got):
            assert str(got.dtype) == self.result_dtype
            narrow = coarsest is not None and coarsest.endswith("16")
            assert_right(got, want, coarsest, scale, 3 if narrow else 32)

        return inputs, judge
