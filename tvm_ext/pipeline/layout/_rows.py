"""What follows a 1-D convolution, done on its image of one row.

Such a convolution is `squeeze(conv2d(expand_dims(x)))`. With the squeeze moved past the bias, the
activation and the residual, those join its epilogue, and the next layer needs no transpose.
"""

from collections.abc import Sequence
from typing import Any

import numpy as np
from tvm import relax

from ..._tirkit import int64
from ...graph import Block, array_of, block_pass, dims, operator_of, same_shape, shape_of
from ._epilogue_fusion import STEP_OPERATORS

_ROW = 2  # the axis of extent 1 in `[N, C, 1, W]`


class _Lifter:
    def __init__(self, block: Block) -> None:
        self.block = block
        self.images: dict[relax.Expr, relax.Expr] = {}  # of the `[N, C, W]` tensors that have one
        self.convolved: set[relax.Expr] = set()

    def _operand(self, x: Any) -> Any:
        if x in self.images or len(shape_of(x) or ()) < 2:
            return self.images.get(x, x)
        array = array_of(x)
        return (
            relax.op.expand_dims(x, -2) if array is None else relax.const(np.expand_dims(array, -2))
        )

    def _image(self, binding: relax.Binding) -> relax.Expr | None:
        """The call that gives the value of `binding` as an image."""
        call: Any = binding.value
        name, x = operator_of(call), call.args[0]
        if name == "mean" and x in self.images:
            is_along = call.attrs.keepdims and [int(a) % 3 for a in call.attrs.axis or ()] == [2]
            return relax.op.mean(self.images[x], [2, 3], keepdims=True) if is_along else None
        if name == "strided_slice" and x in self.images and isinstance(call.args[1], relax.Tuple):
            axes = [int64((0, 1, 3)[int(axis)]) for axis in call.args[1].fields]
            return relax.Call(
                call.op, [self.images[x], relax.Tuple(axes), *call.args[2:]], call.attrs
            )
        is_of_image = any(y in self.images and same_shape(dims(y), dims(call)) for y in call.args)
        if name not in STEP_OPERATORS or not is_of_image:
            return None
        return relax.Call(call.op, list(map(self._operand, call.args)), call.attrs)

    def rewritten(self, binding: relax.Binding) -> relax.Expr | None:
        var, call, name = binding.var, binding.value, operator_of(binding.value)
        if name is None or not isinstance(binding, relax.VarBinding) or not shape_of(var):
            return None
        if name == "nn.conv2d" and call.attrs.out_layout == "NCHW":
            self.convolved.add(var)
        elif name in ("squeeze", "expand_dims") and list(map(int, call.attrs.axis or ())) == [_ROW]:
            if name == "expand_dims":
                return self.images.get(call.args[0])
            if call.args[0] in self.convolved:
                self.images[var] = call.args[0]
        elif var.ty.ndim == 3 and call.args and (image := self._image(binding)) is not None:
            self.images[var] = self.block.emit(image)
            return relax.op.squeeze(self.images[var], _ROW)
        return None


@block_pass("squeeze")
def keep_rows_as_images(bindings: Sequence[relax.Binding], block: Block) -> None:
    lifter = _Lifter(block)
    for binding in bindings:
        block.replace(binding, lifter.rewritten(binding))
