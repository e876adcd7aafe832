"""Random numbers. With a `seed` other than 0, a call of the model repeats the last one's."""

import math
from collections.abc import Sequence

from tvm import relax

from .. import ops
from .._tirkit import Extent
from ._context import Context
from ._reductions import running
from ._sorting import ranked, searchsorted
from ._terms import Term, floor, kernel, log, sqrt, widened


def random_uniform(ctx: Context, shape: Sequence[Extent], dtype: str, seed: int = 0) -> Term:
    """Uniform on `[0, 1)`, in float64 if `dtype` is, and otherwise in float32."""
    key: Extent = seed % 2**ops.KEY_BITS
    if not seed:
        site = relax.ShapeExpr([ctx.unique_number()])
        drawn = relax.op.call_pure_packed(ops.NEXT_KEY, site, ty_args=relax.ShapeType(ndim=1))
        [key] = ctx.variables_of(drawn, 1)
    shape, dtype = ctx.new_shape(shape, "shape"), dtype if dtype == "float64" else "float32"
    words = kernel(ctx, ops.random_words, key)
    return words.compute(ops.random_fractions, math.prod(shape), dtype).reshape(shape)


def gumbel_like(x: Term) -> Term:
    """Gumbel noise of the shape of `x`."""
    return -log(-log(random_uniform(x.ctx, x.shape, x.dtype).at_least(1e-30)))


def random_normal(ctx: Context, shape: Sequence[Extent], dtype: str, seed: int = 0) -> Term:
    """Standard normal numbers, by Box and Muller's method, in the dtype of `random_uniform`."""
    pairs = random_uniform(ctx, [2, *shape], dtype, seed)
    radius, angle = sqrt(-2 * log(1 - pairs.pick(0, 0))), pairs.pick(0, 1) * (2 * math.pi)
    return radius * angle.apply(relax.op.cos)


def random_integers(
    ctx: Context, shape: Sequence[Extent], low: Extent, high: Extent, seed: int = 0
) -> Term:
    """int64 numbers from `low` to under `high`."""
    ctx.require(low < high, f"low, {low}, must be below high, {high}")
    return floor(random_uniform(ctx, shape, "float64", seed) * (high - low)).astype("int64") + low


def random_permutation(ctx: Context, count: Extent) -> Term:
    return ranked(random_uniform(ctx, [count], "float64"), 0, None, False)[1]


def bernoulli(x: Term, seed: int = 0) -> Term:
    """Bools, each true with the probability that `x` gives."""
    return random_uniform(x.ctx, x.shape, x.dtype, seed) < widened(x)


def multinomial(x: Term, count: Extent, replacement: bool, seed: int = 0) -> Term:
    """`count` indices along the last axis of `x`, each drawn in proportion to its element."""
    if not replacement:
        return ranked(log(x) + gumbel_like(x), -1, count, True)[1]
    totals = running(x.astype("float64"), "sum", -1)
    x.ctx.require(x.shape[-1] > 0, "x has no category")
    fractions = random_uniform(x.ctx, [*x.shape[:-1], count], "float64", seed)
    points = fractions * totals.part(-1, x.shape[-1] - 1, 1)
    return searchsorted(totals, points, right=True).at_most(x.shape[-1] - 1)
