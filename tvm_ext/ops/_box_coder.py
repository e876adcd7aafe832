"""Boxes to and from offsets against prior boxes."""

from collections.abc import Callable, Sequence

from tvm import te, tirx

from .._tirkit import WIDE_FLOATS, dtype_of, equal
from .._vmath import exp, log
from ._arguments import Arguments
from ._boxes import constants, decoded_corner, side
from ._guards import Requirement, guarded
from ._table import operator

_check = Arguments("box_coder")
Variance = Callable[[tirx.Expr, tirx.Expr], tirx.Expr]  # of a prior box's row and an element


@operator(WIDE_FLOATS, vision=True)
def box_coder(
    prior_box: te.Tensor,
    prior_box_var: te.Tensor | Sequence[float] | None,
    target_box: te.Tensor,
    code_type: str = "encode_center_size",
    box_normalized: bool = True,
    axis: int = 0,
) -> te.Tensor:
    """Encode boxes as offsets of centre and size from `prior_box` (`[M, 4]`), or decode them.

    `prior_box_var` is `[M, 4]`, a list of four numbers, or None for ones. "encode_center_size"
    takes `[N, 4]` and gives `[N, M, 4]`. "decode_center_size" takes and gives `[N, M, 4]` if
    `axis` is 0, and `[M, N, 4]` if it is 1. Unless `box_normalized`, a side is `x2 - x1 + 1`.
    """
    _check.tensor("prior_box", prior_box, WIDE_FLOATS, ("M", 4))
    _check.choice("code_type", code_type, ("encode_center_size", "decode_center_size"))
    pixel = int(not _check.flag("box_normalized", box_normalized))
    axis = _check.integer("axis", axis, 0, 1)
    dtype, priors = dtype_of(prior_box), prior_box.shape[0]
    variance, requirements = _variance(prior_box_var, priors, dtype)
    if code_type == "encode_center_size":
        _check.tensor("target_box", target_box, [dtype], ("N", 4))
        return _encode(guarded(_check, prior_box, requirements), variance, target_box, pixel)

    _check.tensor("target_box", target_box, [dtype], ("M", "N", 4) if axis else ("N", "M", 4))
    cause = f"must have an entry for each prior box along axis {1 - axis}"
    requirements.append(Requirement(equal(target_box.shape[1 - axis], priors), "target_box", cause))
    prior = guarded(_check, prior_box, requirements)

    def decode(i: tirx.Var, j: tirx.Var, k: tirx.Var) -> tirx.Expr:
        row = i if axis else j
        shift, growth = (variance(row, e) * target_box[i, j, e] for e in (k % 2, k % 2 + 2))
        return decoded_corner(prior, row, k, shift, exp(growth), pixel)

    return te.compute(target_box.shape, decode, name="box_coder")


def _variance(
    given: te.Tensor | Sequence[float] | None, priors: tirx.Expr, dtype: str
) -> tuple[Variance, list[Requirement]]:
    if isinstance(given, te.Tensor):
        _check.tensor("prior_box_var", given, [dtype], ("M", 4))
        cause = "must have a row for each prior box"
        return given, [Requirement(equal(given.shape[0], priors), "prior_box_var", cause)]
    values = [1.0] * 4 if given is None else _check.reals("prior_box_var", given, count=4)
    return lambda _, k: constants(k, values, dtype), []


def _encode(prior: te.Tensor, variance: Variance, target: te.Tensor, pixel: int) -> te.Tensor:
    def encode(i: tirx.Var, j: tirx.Var, k: tirx.Var) -> tirx.Expr:
        axis = k % 2
        length = side(prior, j, axis, pixel)
        # As in Paddle, the target's centre takes no account of `pixel`.
        centre = (target[i, axis] + target[i, axis + 2]) * 0.5
        shift = (centre - (length * 0.5 + prior[j, axis])) / length
        growth = log(tirx.abs(side(target, i, axis, pixel) / length))
        return tirx.Select(k < 2, shift, growth) / variance(j, k)

    return te.compute((target.shape[0], *prior.shape), encode, name="box_coder")
