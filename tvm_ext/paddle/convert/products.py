"""Matrix products, and those that come down to them."""

from ... import lowering
from ..._tirkit import same_extent
from ...lowering import Term, stack
from .dialect import formula, movement


@movement("matmul")
def matmul(x: Term, y: Term, *, transpose_x: bool = False, transpose_y: bool = False) -> Term:
    x = x.moved(-1, -2) if transpose_x and x.rank > 1 else x
    return x @ (y.moved(-1, -2) if transpose_y and y.rank > 1 else y)


@movement("bmm")
def bmm(x: Term, y: Term) -> Term:
    return x @ y


@movement("mv")
def mv(x: Term, vec: Term) -> Term:
    return x @ vec


@formula("dot")
def dot(x: Term, y: Term) -> Term:
    return (x * y.require(x.shape, "y")).sum([-1])


@movement("addmm", "baddbmm")
def addmm(input: Term, x: Term, y: Term, *, beta: float = 1.0, alpha: float = 1.0) -> Term:
    product = x @ y if alpha == 1 else (x @ y) * alpha
    return product + (input if beta == 1 else input * beta)


@movement("linear_v2")
def linear(x: Term, weight: Term, bias: Term, *, transpose_weight: bool = False) -> Term:
    return x @ (weight.moved(0, 1) if transpose_weight else weight) + bias


@formula("bilinear")
def bilinear(x: Term, y: Term, weight: Term, bias: Term | None) -> Term:
    product = einsum([x, weight, y], equation="bi,oij,bj->bo")
    return product if bias is None else product + bias


@formula("kron")
def kron(x: Term, y: Term) -> Term:
    rank = max(x.rank, y.rank)
    left, right = ([1] * (rank - z.rank) + z.shape for z in (x, y))
    outer = x.reshape([m for n in left for m in (n, 1)]) * y.reshape(
        [m for n in right for m in (1, n)]
    )
    return outer.reshape([a * b for a, b in zip(left, right, strict=True)])


@formula("cross")
def cross(x: Term, y: Term, *, axis: int = 9) -> Term:
    """An `axis` of 9 stands for the first of extent 3."""
    if axis == 9:
        axis = next((a for a, n in enumerate(x.shape) if same_extent(n, 3)), 0)
    shape = x.shape
    shape[x.axis(axis)] = 3
    a, b = ([z.require(shape, "x").pick(axis, i) for i in range(3)] for z in (x, y))
    return stack([a[i - 2] * b[i - 1] - a[i - 1] * b[i - 2] for i in range(3)], x.axis(axis))


@movement("einsum")
def einsum(operands: list[Term], *, equation: str) -> Term:
    return lowering.einsum(operands, equation)
