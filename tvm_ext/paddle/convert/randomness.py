"""Random operators. One with a `seed` repeats itself, as in Paddle, though with other numbers."""

from tvm import relax

from ... import lowering
from ...lowering import Term, Terms, arange, check_dtype, extent, extents
from .context import Context
from .dialect import formula, movement


@movement("uniform")
def uniform(
    ctx: Context, shape: Terms, min: Term, max: Term, *, dtype: str, seed: int = 0, place: str = ""
) -> Term:
    x = lowering.random_uniform(ctx, extents(shape, "shape"), check_dtype(dtype), seed)
    return (x * (max.item(x.dtype) - min.item(x.dtype)) + min.item(x.dtype)).astype(dtype)


@movement("gaussian")
def gaussian(
    ctx: Context,
    shape: Terms,
    *,
    mean: float,
    std: float,
    seed: int = 0,
    dtype: str,
    place: str = "",
) -> Term:
    x = lowering.random_normal(ctx, extents(shape, "shape"), check_dtype(dtype), seed)
    return (x * std + mean).astype(dtype)


@movement("randint")
def randint(
    ctx: Context, shape: Terms, *, low: int, high: int, dtype: str, seed: int = 0, place: str = ""
) -> Term:
    return lowering.random_integers(ctx, extents(shape, "shape"), low, high, seed).astype(dtype)


@movement("randperm")
def randperm(ctx: Context, *, n: int, dtype: str, place: str = "") -> Term:
    return lowering.random_permutation(ctx, n).astype(dtype)


@formula("bernoulli")
def bernoulli(x: Term) -> Term:
    return lowering.bernoulli(x).astype(x.dtype)


@formula("multinomial")
def multinomial(x: Term, num_samples: Term, *, replacement: bool = False) -> Term:
    x.require_rank("x", 1, 2)
    return lowering.multinomial(x, extent(num_samples, "num_samples"), replacement)


@formula("gumbel_softmax")
def gumbel_softmax(
    x: Term, *, temperature: float = 1.0, hard: bool = False, axis: int = -1
) -> Term:
    x.require_rank("x", *range(1, 10))
    noisy, axis = (x + lowering.gumbel_like(x)) / temperature, x.axis(axis)
    if not hard:
        return noisy.apply(relax.op.nn.softmax, axis)
    best = noisy.apply(relax.op.argmax, axis, True)
    return arange(x.ctx, x.shape[axis]).along(axis, x.rank).equals(best).astype(x.dtype)
