"""Quantized programs. Paddle holds the integers in floats, and a scale is the largest magnitude.

Where there are 8 bits and the scale is known, these become Relax's `quantize` and `dequantize`,
around which the pipeline runs layers in integers.
"""

from collections.abc import Sequence

import numpy as np
from tvm import relax

from ...lowering import Term, number, where
from .dialect import formula

_BYTE = 127

# Relax rounds halves to even. A step that is smaller by this factor pushes them away from zero, and
# moves any other value by only two ulps.
_PAST_HALVES = 1 - 2**-22


def _largest(x: Term, bit_length: int) -> int:
    x.ctx.require(2 <= bit_length <= 16, "bit_length must be from 2 to 16")
    return int(2 ** (bit_length - 1) - 1)


def _scale_for(scale: Term, x: Term, axis: int) -> Term:
    """One scale, or with an `axis` of 0 or more one for each of its items, to go with `x`."""
    if axis < 0:
        return scale.flat().pick(0, 0).astype(x.dtype)
    scales = scale.flat().require([x.shape[x.axis(axis, "quant_axis")]], "scale")
    return scales.astype(x.dtype).along(axis, x.rank)


def _known(x: Term, scale: Term, largest: int) -> np.ndarray | None:
    """The values of `scale`, if Relax's operators can take them."""
    return scale.value if (x.dtype, largest) == ("float32", _BYTE) else None


def _quantized(x: Term, scale: Term, largest: int, round_type: int) -> Term:
    """Type 0 rounds halves to even, and reaches `-largest - 1`. Type 1 rounds them away from 0."""
    x.ctx.require(round_type in (0, 1), "round_type must be 0 or 1")
    known = _known(x, scale, largest)
    limit = 0 if known is None or known.size != 1 else known.item()
    if 1e-20 < limit < 1e20 and x.value is None:
        x = x.apply(relax.op.clip, -limit, limit) if round_type else x
        step = number(x.ctx, limit / _BYTE * _PAST_HALVES**round_type, "float32")
        return x.apply(relax.op.quantize, step, number(x.ctx, 0, "int8")).astype("float32")
    factor = 1 / where(scale <= 1e-30, scale + 1e-6, scale) * largest
    if round_type == 0:
        rounded = (factor * x).apply(relax.op.round)
        return rounded.at_least(-largest - 1).at_most(largest)
    size = abs(x).at_most(scale) * factor
    whole = size.apply(relax.op.floor)
    whole = where(size - whole >= 0.5, whole + 1, whole)
    return where(x < 0, -whole, whole)


def _dequantized(x: Term, scale: Term, largest: float) -> Term:
    codes, known = x.value, _known(x, scale, int(largest))
    if codes is None or known is None or (codes != codes.clip(-128, 127).round()).any():
        return x * (scale / largest)
    axis = x.rank - known.ndim if known.size > 1 else -1
    step = (scale / largest).reshape([known.size] if known.size > 1 else [])
    zero = number(x.ctx, 0, "int8").expand(step.shape, "scale")
    return x.astype("int8").apply(relax.op.dequantize, step, zero, axis)


def _register_linear(name: str) -> None:
    @formula(name)
    def linear(
        x: Term,
        scale: Term,
        zero_point: Term | None,
        in_accum: Term | None = None,
        in_state: Term | None = None,
        *,
        quant_axis: int = 0,
        bit_length: int = 8,
        qmin: int | None = None,
        qmax: int | None = None,
        round_type: int = 0,
        is_test: bool = True,
        only_observer: bool = False,
        moving_rate: float = 0.9,
    ) -> Term:
        """Paddle's kernels ignore `zero_point`."""
        if only_observer:
            return x
        largest = _largest(x, bit_length)
        x.ctx.require(qmax in (None, largest), f"qmax must be {largest}, as bit_length says")
        x.ctx.require(qmin in (None, -largest - 1, -largest), "qmin must be as bit_length says")
        if name == "dequantize_linear":
            return _dequantized(x, _scale_for(scale, x, quant_axis), largest)
        x.ctx.require(is_test, "is_test is false; convert the model for inference first")
        return _quantized(x, _scale_for(scale, x, quant_axis), largest, round_type)


def _fake(
    x: Term, scale: Term, axis: int, bit_length: int, round_type: int, and_back: bool
) -> tuple[Term, Term]:
    """The result, and the scale."""
    largest, scales = _largest(x, bit_length), _scale_for(scale, x, axis)
    y = _quantized(x, scales, largest, round_type)
    return _dequantized(y, scales, largest) if and_back else y, scale.flat()


@formula("fake_channel_wise_quantize_dequantize_abs_max")
def fake_by_channel(
    x: Term, *, bit_length: int = 8, round_type: int = 1, quant_axis: int = 0
) -> tuple[Term, Term]:
    axis = x.axis(quant_axis, "quant_axis")
    others = [other for other in range(x.rank) if other != axis]
    scale = abs(x).reduce("max", others) if others else abs(x)
    return _fake(x, scale, axis, bit_length, round_type, and_back=True)


def _register_fake(and_back: bool) -> None:
    infix = "_dequantize" if and_back else ""

    @formula(f"fake_quantize{infix}_abs_max")
    def by_largest(x: Term, *, bit_length: int = 8, round_type: int = 1) -> tuple[Term, Term]:
        return _fake(x, abs(x).reduce("max"), -1, bit_length, round_type, and_back)

    @formula(
        f"fake_quantize{infix}_moving_average_abs_max",
        *["fake_quantize_range_abs_max"] * (not and_back),
    )
    def by_trained_scale(
        x: Term,
        in_scale: Term,
        state: Term | None = None,
        more_state: Term | None = None,
        *,
        bit_length: int = 8,
        round_type: int = 1,
        is_test: bool = False,
        moving_rate: float = 0.9,
        window_size: int = 10000,
    ) -> tuple[Term, Term]:
        x.ctx.require(is_test, "is_test is false; call model.eval() before exporting")
        return _fake(x, in_scale, -1, bit_length, round_type, and_back)


for _name in ("quantize_linear", "dequantize_linear"):
    _register_linear(_name)

_register_fake(and_back=False)

_register_fake(and_back=True)


@formula("fake_dequantize_max_abs")
def fake_dequantize(x: Term, scale: Term, *, max_range: float) -> Term:
    return _dequantized(x, _scale_for(scale, x, -1), max_range)


@formula("fake_channel_wise_dequantize_max_abs")
def fake_dequantize_by_channel(
    x: Term,
    scales: list[Term],
    *,
    quant_bits: Sequence[int] = (8,),
    quant_axis: int = 0,
    x_num_col_dims: int = 1,
) -> Term:
    """With two scales, `x` is a layer's result: they are its weights' and its input's."""
    x.ctx.require(
        len(scales) in (1, 2) and len(quant_bits) >= len(scales),
        "it takes 1 or 2 scales, with their quant_bits",
    )
    if len(scales) == 2:
        x = x * (_scale_for(scales[1], x, -1) / _largest(x, quant_bits[1]))
        quant_axis = 2 if x_num_col_dims > 1 else 1
    return _dequantized(x, _scale_for(scales[0], x, quant_axis), _largest(x, quant_bits[0]))


@formula("moving_average_abs_max_scale")
def observe(
    x: Term,
    in_accum: Term | None,
    in_state: Term | None,
    *,
    moving_rate: float = 0.9,
    is_test: bool = False,
) -> Term:
    """It only gathers statistics for training."""
    return x
