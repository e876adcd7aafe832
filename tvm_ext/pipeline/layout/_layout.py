"""A block's images, each known both in NCHW and with its channels last."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
from tvm import relax, te, tirx

from ..._tirkit import int64, same_extent, static, tir
from ...graph import Block, Shape, Views, array_of, dims, operator_of
from ...ops import Sampling, resize_axes
from ...schedules.cpu import IN_BOUNDS

TO_LAST, TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)
DEPTH = "tvm_ext.depth"  # of a layer's function: its multiply-adds for each output
IMAGES = "tvm_ext.images"  # of a layer's function: whether its operands are images
_OPAQUE = 8  # Relax's code for a kernel that must not be fused


class Extents:
    """A kernel's own variable for each symbolic extent, so that like layers share one kernel."""

    def __init__(self) -> None:
        self._known: list[tuple[tirx.Expr, tirx.Var]] = []

    def _of(self, dim: tirx.Expr) -> tirx.Expr:
        if static(dim) is not None:
            return int64(int(dim))
        if not any(same_extent(dim, known) for known, _ in self._known):
            self._known.append((dim, tirx.Var(f"n{len(self._known)}", "int64")))
        return next(var for known, var in self._known if same_extent(dim, known))

    def __call__(self, shape: Sequence[tirx.Expr]) -> Shape:
        return [self._of(dim) for dim in shape]

    def beyond(self, shapes: Sequence[Sequence[tirx.Expr]]) -> dict[tirx.Var, tirx.Expr]:
        """The variables that are in none of `shapes`, and what they stand for."""
        given = {dim for shape in shapes for dim in shape}
        return {var: dim for dim, var in self._known if var not in given}


class Layout:
    """Emits the new block, and transposes a value when the other form of it is first asked for."""

    def __init__(self, block: Block, outputs: dict[relax.Expr, relax.Expr]) -> None:
        """`outputs` has earlier blocks' images with their channels last, and gains this one's."""
        self.block, self._outputs = block, outputs
        self.values: dict[relax.Expr, Any] = {}  # of the new block's stock calls
        self.views = Views(self.values)
        self.last: dict[relax.Expr, relax.Expr] = dict(outputs)  # NCHW, to channels last
        self.native: set[relax.Expr] = set(outputs)  # the values that were made that way
        # Images that a kernel can resize as it reads them: the source, with its channels last.
        self.resized: dict[relax.Expr, tuple[relax.Expr, Sampling]] = {}
        self.shared: dict[Any, list[Any]] = defaultdict(list)  # what several kernels may take

    def keep(self, binding: relax.Binding) -> None:
        self.block.bindings.append(binding)
        if isinstance(binding, relax.VarBinding):
            self.values[binding.var] = binding.value

    def moved(self, var: relax.Var | None, call: relax.Call) -> relax.Var:
        """Emit a reshape or a transpose, as a view of memory if in the end no element moves."""
        call = self.block.builder.normalize(call)
        view = self.views.of_call(call, dims(call))
        if view is not None and self.views.is_reshape(view):
            shape = relax.ShapeExpr(dims(call))
            # A view would part the stock calls around it, which TVM can fuse with a reshape.
            is_stock = operator_of(self.values.get(view.base)) not in (None, "memory.view")
            is_stock = is_stock or array_of(view.base) is not None
            is_static = None not in map(static, shape.values)
            call = (relax.op.reshape if is_stock and is_static else relax.op.memory.view)(
                view.base, shape
            )
        var = self.block.emit(call, var)
        self.values[var] = self.block.bindings[-1].value
        return var

    def with_rank(self, x: relax.Expr, rank: int) -> relax.Expr:
        shape = [*[int64(1)] * (rank - len(dims(x))), *dims(x)]
        if (array := array_of(x)) is not None:
            return relax.const(array.reshape([int(dim) for dim in shape]))
        return x if len(dims(x)) == rank else self.moved(None, relax.op.reshape(x, shape))

    def channels_last(self, x: relax.Expr) -> relax.Expr:
        if x not in self.last and x in self.resized:
            source, sampling = self.resized[x]

            def resized(shape: Shape, image: te.Tensor) -> te.Tensor:
                return resize_axes(image, [1, 2], shape[1:3], *sampling)

            shape = [dims(x)[axis] for axis in TO_LAST]
            self.last[x] = self.call_te("resize", resized, [source], shape)
        elif x not in self.last:
            full = self.with_rank(x, 4)
            if (array := array_of(full)) is not None:
                self.last[x] = relax.const(np.ascontiguousarray(array.transpose(TO_LAST)))
            else:
                self.last[x] = self.moved(None, relax.op.permute_dims(full, TO_LAST))
        return self.last[x]

    def define(self, var: relax.Var, last: relax.Expr) -> None:
        self.last[var] = last
        self.native.add(var)
        if not isinstance(var, relax.DataflowVar):
            self._outputs[var] = self.block.emit(last, relax.Var(var.name, last.ty))
        self.moved(var, relax.op.permute_dims(last, TO_FIRST))

    def call_te(
        self,
        name: str,
        compute: Callable[..., te.Tensor],
        arguments: Sequence[relax.Expr],
        shape: Shape,
        attrs: Mapping[str, Any] | None = None,
    ) -> relax.Var:
        """A kernel of its own for `compute(shape, *arguments)`, whose sizes Relax has checked."""
        extents = Extents()
        tensors = [
            te.placeholder(extents(dims(x)), x.ty.dtype, f"input{n}")
            for n, x in enumerate(arguments)
        ]
        func = te.create_prim_func([*tensors, compute(extents(shape), *tensors)], "int64")
        return self.call(
            name, func.with_attr({IN_BOUNDS: True, IMAGES: True, **(attrs or {})}), arguments, shape
        )

    def call(
        self, name: str, func: tir.PrimFunc, arguments: Sequence[relax.Expr], shape: Shape
    ) -> relax.Var:
        func = func.without_attr("global_symbol").with_attr("op_pattern", _OPAQUE)
        # The builder numbers like names, so this one must not end in a digit.
        name += f"_{channels}ch" if (channels := static(shape[-1])) else ""
        function = self.block.builder.add_func(func, name)
        kind = relax.TensorType(shape, func.params[-1].dtype)
        return self.block.emit(relax.call_tir(function, list(arguments), kind))
