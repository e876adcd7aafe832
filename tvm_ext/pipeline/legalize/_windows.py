"""Convolutions and pools that TOPI lacks, or computes with needless work."""

import re
from collections.abc import Sequence
from typing import Any

from tvm import relax, te, tirx

from ..._tirkit import int64, simplified
from ...graph import operator_of, with_attributes

_WINDOWED = re.compile(r"nn\.(conv[123]d(_transpose)?|(adaptive_)?(max|avg)_pool[123]d)")


def _permuted(x: relax.Expr, old: str, new: str) -> relax.Expr:
    return x if old == new else relax.op.permute_dims(x, [old.index(axis) for axis in new])


def in_standard_layout(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    """TOPI keeps a result in its input's layout, and a transposed convolution in one alone."""
    name, attrs = operator_of(call) or "", call.attrs
    if not _WINDOWED.fullmatch(name):
        return None
    key = "data_layout" if "conv" in name else "layout"
    given = {key: str(getattr(attrs, key)), "out_layout": str(attrs.out_layout)}
    wanted = dict.fromkeys(given, given[key])
    if name.endswith("transpose"):
        pixels = "DHW"[5 - len(given[key]) :]
        given["kernel_layout"] = str(attrs.kernel_layout)
        wanted = dict(zip(given, [f"NC{pixels}", f"NC{pixels}", f"IO{pixels}"], strict=True))
    if given == wanted or any(sorted(given[k]) != sorted(wanted[k]) for k in given):
        return None
    arguments = [_permuted(call.args[0], given[key], wanted[key]), *call.args[1:]]
    if "kernel_layout" in given:
        arguments[1] = _permuted(arguments[1], given["kernel_layout"], wanted["kernel_layout"])
    made = relax.Call(call.op, arguments, with_attributes(call, **wanted))
    return _permuted(made, wanted["out_layout"], given["out_layout"])


def _by_phases(attrs: Any, dtype: str, x: te.Tensor, weight: te.Tensor) -> te.Tensor:
    """For each position within a stride, a plain convolution with the taps that reach it."""
    batch, channels, *pixels = x.shape
    inputs, outputs = channels // attrs.groups, weight.shape[1]
    rank = len(pixels)
    strides, dilations, padding, extra = (
        [int(n) for n in values]
        for values in (attrs.strides, attrs.dilation, attrs.padding, attrs.output_padding)
    )
    spans = [(k - 1) * d + 1 for k, d in zip(weight.shape[2:], dilations, strict=True)]
    taps = [tirx.ceildiv(span, s) for span, s in zip(spans, strides, strict=True)]
    sizes = [
        (pixels[a] - 1) * strides[a] + spans[a] - padding[a] - padding[rank + a] + extra[a]
        for a in range(rank)
    ]
    grid = [tirx.ceildiv(sizes[a] + padding[a], strides[a]) for a in range(rank)]

    def pad(n: tirx.Var, c: tirx.Var, *at: tirx.Var) -> tirx.Expr:
        own = [index - (count - 1) for index, count in zip(at, taps, strict=True)]
        inside = [tirx.all(i >= 0, i < extent) for i, extent in zip(own, pixels, strict=True)]
        return tirx.if_then_else(tirx.all(*inside), x(n, c, *own), tirx.const(0, x.dtype))

    wider = [extent + count - 1 for extent, count in zip(grid, taps, strict=True)]
    padded = te.compute([batch, channels, *wider], pad, name="padded")

    def phase(n: tirx.Var, g: tirx.Var, o: tirx.Var, *rest: tirx.Var) -> tirx.Expr:
        i, *steps = axes = [te.reduce_axis((0, int64(count))) for count in (inputs, *taps)]
        at = [rest[rank + a] + taps[a] - 1 - steps[a] for a in range(rank)]
        reach = [rest[a] + steps[a] * strides[a] for a in range(rank)]
        tap = [reach[a] // dilations[a] for a in range(rank)]
        term = padded(n, g * inputs + i, *at).astype(dtype)
        term *= weight(g * inputs + i, o, *tap).astype(dtype)
        # A tap that does not exist must not be a weight of 0, which would spread an infinity.
        exists = [reach[a] < spans[a] for a in range(rank)]
        exists += [reach[a] % dilations[a] < 1 for a in range(rank) if dilations[a] > 1]
        return te.sum(tirx.if_then_else(tirx.all(*exists), term, tirx.const(0, dtype)), axis=axes)

    shape: Sequence[Any] = [batch, attrs.groups, outputs, *strides, *grid]
    phases = te.compute(list(map(int64, shape)), phase, name="phases")

    def interleave(n: tirx.Var, c: tirx.Var, *at: tirx.Var) -> tirx.Expr:
        moved = [(at[a] + padding[a], strides[a]) for a in range(rank)]
        places = [i % s for i, s in moved] + [i // s for i, s in moved]
        return phases(n, c // outputs, c % outputs, *places)

    # TVM fails to fuse it with a reader that spells an extent in another way.
    sizes = [int64(simplified(n)) for n in sizes]
    return te.compute([batch, outputs * attrs.groups, *sizes], interleave, name="interleaved")


def transposed_convolution(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr | None:
    """TOPI's multiplies the zeros that it puts between the input's pixels, and between taps."""
    name, attrs = operator_of(call) or "", call.attrs
    if not (_WINDOWED.fullmatch(name) and name.endswith("transpose")):
        return None
    if not str(attrs.data_layout).isupper() or min(attrs.padding) < 0:
        return None

    def compute(x: te.Tensor, weight: te.Tensor) -> te.Tensor:
        return _by_phases(attrs, str(call.ty.dtype), x, weight)

    return builder.call_te(compute, *call.args, primfunc_name_hint=name.removeprefix("nn."))
