"""A 1 x 1 convolution moved before an enlargement, where it has fewer pixels to do.

It mixes channels and a resize mixes pixels, so the two commute. Over joined channels it is a sum of
one for each part. Where it then meets another, the two become one if that is less work.
"""

import functools
import operator
from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import relax, tirx

from ..._tirkit import find, int64, same_extent, simplified, size, static, substitute
from ...graph import Block, Dataflow, Views, array_of, block_pass, dims, operator_of, shape_of
from ._layout import TO_FIRST, TO_LAST
from ._projections import projection_of
from ._resizes import RESIZES, sampling_of

_TYPICAL_EXTENT = 512  # stands for a dynamic one, in judging what is less work
_MIN_CHANNELS = 16  # with fewer, the convolution costs less than resizing its result


def _matrix(call: Any) -> np.ndarray | None:
    """The weights `[O, I]` of a plain 1 x 1 convolution."""
    weight = array_of(call.args[1]) if operator_of(call) == "nn.conv2d" else None
    if weight is None or weight.shape[2:] != (1, 1) or not all(map(shape_of, (call, *call.args))):
        return None
    attrs = call.attrs
    layouts = attrs.data_layout, attrs.kernel_layout, attrs.out_layout
    is_plain = attrs.groups == 1 and set(map(int, attrs.strides)) == {1} and not any(attrs.padding)
    return weight[..., 0, 0] if is_plain and layouts == ("NCHW", "OIHW", "NCHW") else None


def _pixels(x: relax.Expr) -> int:
    count = size(dims(x)[2:])
    typical = {var: int64(_TYPICAL_EXTENT) for var in find(count, tirx.Var)}
    return static(simplified(substitute(count, typical))) or 0


class _Mover:
    def __init__(self, flow: Dataflow, block: Block) -> None:
        self.flow, self.block, self.views = flow, block, Views(flow.values)

    def is_enlarged(self, x: relax.Expr) -> bool:
        call: Any = self.flow.values.get(x)
        if self.flow.uses[x] != 1 or not sampling_of(call):
            return False
        channels = static(dims(x)[1]) or 0
        return 2 * _pixels(call.args[0]) <= _pixels(x) and channels >= _MIN_CHANNELS

    def parts(self, x: relax.Expr) -> list[relax.Expr]:
        """The images whose channels `x` joins."""
        call: Any = self.flow.values.get(x)
        if (
            operator_of(call) != "concat"
            or call.attrs.axis not in (1, -3)
            or self.flow.uses[x] != 1
        ):
            return [x]
        parts = list(getattr(call.args[0], "fields", [x]))
        shapes = [shape_of(part) or [] for part in parts]
        fit = all(
            s and static(s[1]) and all(same_extent(s[i], dims(x)[i]) for i in (0, 2, 3))
            for s in shapes
        )
        return parts if fit else [x]

    def applied(self, x: relax.Expr, matrix: np.ndarray) -> tuple[relax.Expr, np.ndarray]:
        """`matrix` times each pixel of `x`, as a tensor and a bias that is yet to be added."""
        if self.is_enlarged(x):
            call = self.flow.values[x]
            y, bias = self.applied(call.args[0], matrix)
            return self.block.emit(relax.Call(call.op, [y, *call.args[1:]], call.attrs)), bias
        (outputs, middle), bias = matrix.shape, np.zeros(len(matrix), "float32")
        view = self.views.of(x).permuted(TO_LAST)
        first = projection_of(self.flow, view.base) if self.views.is_reshape(view) else None
        if first and first.matrix.shape[1] == middle and self.flow.uses[view.base] == 1:
            inputs = len(first.matrix)
            if inputs * outputs < middle * (inputs + outputs):
                images, _, *sizes = dims(x)
                x = relax.op.permute_dims(
                    relax.op.reshape(first.x, [images, *sizes, inputs]), TO_FIRST
                )
                matrix, bias = matrix @ first.matrix.T, matrix @ first.bias
        weight = relax.const(np.ascontiguousarray(matrix[..., None, None]))
        return self.block.emit(relax.op.nn.conv2d(x, weight)), bias

    def moved(self, call: Any) -> relax.Expr | None:
        if (matrix := _matrix(call)) is None:
            return None
        parts = self.parts(call.args[0])
        if not any(map(self.is_enlarged, parts)):
            return None
        ends = np.cumsum([int(dims(part)[1]) for part in parts])
        pairs = list(zip(parts, np.split(matrix, ends[:-1], axis=1), strict=True))
        kept = [pair for pair in pairs if not self.is_enlarged(pair[0])]
        if len(kept) > 1:
            images, matrices = zip(*kept, strict=True)
            kept = [(self.block.emit(relax.op.concat(images, axis=1)), np.hstack(matrices))]
        ordered = [*(pair for pair in pairs if self.is_enlarged(pair[0])), *kept]
        terms, biases = zip(*(self.applied(*pair) for pair in ordered), strict=True)
        bias = relax.const(np.sum(biases, axis=0).reshape(-1, 1, 1))
        return functools.reduce(operator.add, terms[-2::-1], terms[-1] + bias)


@block_pass(*RESIZES)
def convolve_before_enlarging(bindings: Sequence[relax.Binding], block: Block) -> None:
    mover = _Mover(Dataflow(bindings), block)
    for binding in bindings:
        block.replace(binding, mover.moved(binding.value))
