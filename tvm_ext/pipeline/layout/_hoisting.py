"""Elementwise work that follows a layer behind a reshape, moved up to where it can be fused."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from tvm import relax

from ..._tirkit import static
from ...graph import (
    MOVEMENTS,
    Block,
    Dataflow,
    Views,
    array_of,
    block_pass,
    dims,
    operator_of,
    same_shape,
    shape_of,
)
from ._epilogue_fusion import as_step
from ._layout import TO_FIRST, TO_LAST


class _Origin(NamedTuple):
    """A tensor that has the elements of `var`, in the order in which a layer stores them."""

    var: relax.Expr
    is_image: bool  # `var` is NCHW
    layer: int  # the number of its binding


def _layer_origin(binding: relax.Binding, number: int) -> _Origin | None:
    call, name = binding.value, operator_of(binding.value)
    if name == "nn.conv2d" or (name == "matmul" and array_of(call.args[1]) is not None):
        return _Origin(binding.var, name != "matmul" and call.attrs.out_layout == "NCHW", number)
    return None


class _Hoister:
    def __init__(self, bindings: Sequence[relax.Binding], block: Block) -> None:
        self.flow, self.block = Dataflow(bindings), block
        self.values: dict[relax.Expr, Any] = {}  # of the movements in the new block
        self.views = Views(self.values)
        self.origins: dict[relax.Expr, _Origin] = {}

    def _as_rows(self, x: relax.Expr) -> _Origin | None:
        """The origin of `x`, if `x` is made from it by a movement and has its channels last."""
        view = self.views.of(x)
        if view.base.same_as(x) or (origin := self.origins.get(view.base)) is None:
            return None
        stored = self.views.whole(view.base)
        stored = stored.permuted(TO_LAST) if origin.is_image else stored
        channels = dims(view.base)[1 if origin.is_image else -1]
        is_same = view.runs() == stored.runs() and static(channels) == static(dims(x)[-1])
        return origin if is_same and static(channels) else None

    def _like(self, x: Any, origin: _Origin, result: relax.Var) -> Any:
        """An argument of the call that gives `result`, for the same call in the origin's shape."""
        if not isinstance(x.ty, relax.TensorType):
            return x
        if (own := self._as_rows(x)) and own.layer == origin.layer:
            return own.var
        array, shape = array_of(x), dims(origin.var)
        if array is not None and array.size == (array.shape or [1])[-1]:
            flat = [-1, 1, 1] if origin.is_image else [-1]
            return relax.const(array.reshape(flat if array.ndim else []))
        is_ready = self.flow.order.get(x, -1) < origin.layer
        if not (is_ready and same_shape(dims(x), dims(result))):
            return None
        if not origin.is_image:
            return relax.op.reshape(x, shape)
        return relax.op.permute_dims(relax.op.reshape(x, [shape[i] for i in TO_LAST]), TO_FIRST)

    def _moved(self, value: relax.Expr, var: relax.Var | None = None) -> relax.Var:
        var = self.block.emit(value, var)
        self.values[var] = self.block.bindings[-1].value
        return var

    def _hoisted(self, binding: relax.Binding) -> bool:
        call, var = binding.value, binding.var
        whole = [x for x in call.args if x in self.values and same_shape(dims(x), dims(var))]
        origin = max(filter(None, map(self._as_rows, whole)), key=lambda o: o.layer, default=None)
        arguments = [self._like(x, origin, var) for x in call.args] if origin else []
        if origin is None or any(x is None for x in arguments):
            return False
        y = self.block.emit(relax.Call(call.op, arguments, call.attrs))
        self.origins[y] = origin._replace(var=y)
        y = self._moved(relax.op.permute_dims(y, TO_LAST)) if origin.is_image else y
        self._moved(relax.op.reshape(y, dims(var)), var)
        return True

    def take(self, binding: relax.Binding) -> None:
        call, var = binding.value, binding.var
        is_step = as_step(binding) is not None and shape_of(var) is not None
        if is_step and self._hoisted(binding):
            return
        self.block.bindings.append(binding)
        if not shape_of(var) or var not in self.flow.values:
            return
        if operator_of(call) in MOVEMENTS:
            self.values[var] = call
        elif origin := _layer_origin(binding, self.flow.order[var]):
            self.origins[var] = origin
        elif is_step:
            found = [self.origins[x] for x in call.args if x in self.origins]
            origin = max(found, key=lambda o: o.layer, default=None)
            if origin and same_shape(dims(origin.var), dims(var)):
                self.origins[var] = origin._replace(var=var)


@block_pass("reshape")
def hoist_epilogues(bindings: Sequence[relax.Binding], block: Block) -> None:
    hoister = _Hoister(bindings, block)
    for binding in bindings:
        hoister.take(binding)
