"""Lists of tensors that grow and shrink while the model runs."""

from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

from tvm import relax

from .._tirkit import Extent, equal, int64
from ..errors import InvalidValueError
from ..graph import call_impure
from . import _kinds as kinds
from ._checks import normalize_axis
from ._context import Context
from ._control_flow import for_each
from ._indexing import with_part
from ._scope import Kind
from ._terms import Term, extent, full, unwrapped


class TensorList(NamedTuple):
    """A run-time list. A region changes it in place, so it need not be carried.

    Its tensors have one dtype and rank. `family` is any key that all the lists share among which
    tensors pass. `None` in a list is a place that has not been written.
    """

    ctx: Context
    handle: relax.Expr
    family: Hashable

    @classmethod
    def of(cls, ctx: Context, items: Sequence[Term], family: Hashable) -> "TensorList":
        made = cls(ctx, ctx.builder.emit(call_impure("ffi.List", *unwrapped(items))), family)
        for item in items:
            made.admit(item)
        return made

    def call(self, method: str, *arguments: Any) -> relax.Var:
        """A method of TVM's `ffi.List`. It is impure, so that the calls keep their order."""
        return self.ctx.builder.emit(call_impure(f"ffi.List{method}", self.handle, *arguments))

    def _number(self, method: str, *arguments: Any) -> Extent:
        shape = call_impure(
            "ffi.Shape", self.call(method, *arguments), kind=relax.ShapeType(ndim=1)
        )
        return self.ctx.variables_of(shape, 1)[0]

    def admit(self, x: Term) -> None:
        """Take note that the list may hold a tensor such as `x`."""
        elements, kind = self.ctx.scope.elements, Kind(x.dtype, tuple(x.shape))
        elements[self.family] = kinds.merged(elements.get(self.family), kind) or kind

    def _kind(self) -> Kind:
        if (kind := self.ctx.scope.elements.get(self.family)) is None:
            raise InvalidValueError("the array is empty")
        return kind

    def _require_written(self) -> None:
        gaps = self._number("Contains", relax.op.null_value())
        self.ctx.require(equal(gaps, 0), "a place in the array has not been written")

    def length(self) -> Extent:
        return self._number("Size")

    def append(self, x: Term) -> None:
        self.admit(x)
        self.call("Append", x.expr)

    def copy(self) -> "TensorList":
        made = TensorList.of(self.ctx, [], self.family)
        made.call("ReplaceSlice", int64(0), int64(0), self.handle)
        return made

    def item(self, index: Extent) -> Term:
        """The tensor at `index`, for which the caller vouches."""
        item = self.call("GetItem", int64(index))
        self._replace(
            handle=self.ctx.builder.emit(call_impure("ffi.List", item))
        )._require_written()
        return kinds.typed(self.ctx, item, self._kind())

    def joined(self, axis: int, stacks: bool) -> tuple[Term, Term]:
        """The tensors concatenated or stacked, and the extent that each takes along `axis`.

        One loop measures them, unless their extents are known, and another copies them.
        """
        ctx, kind, count = self.ctx, self._kind(), self.length()
        ctx.require(count > 0, "the array is empty")
        self._require_written()

        def part(index: Extent) -> Term:
            x = kinds.typed(ctx, self.call("GetItem", int64(index)), kind)
            return x.unsqueeze(axis) if stacks else x

        def measure(index: Extent, carried: list[Any]) -> list[Any]:
            length = full(ctx, [1], part(index).shape[along], "int64")
            return [with_part(carried[0], length, [index], [1])]

        def copy(index: Extent, carried: list[Any]) -> list[Any]:
            (whole, start), x = carried, part(index)
            x = x.require(
                [*shape[:along], x.shape[along], *shape[along + 1 :]], "a tensor in the array"
            )
            firsts = [0] * x.rank
            [firsts[along]] = ctx.variables_of(relax.op.tensor_to_shape(start.expr), 1)
            return [with_part(whole, x, firsts, [1] * x.rank), start + x.shape[along]]

        shape = part(0).shape
        along = normalize_axis(axis, len(shape), "axis")
        lengths = full(ctx, [count], shape[along], "int64")
        if stacks or kind.shape[along] is not None:
            total = count * shape[along]
        else:
            [lengths] = for_each(ctx, count, [lengths], measure)
            total = extent(lengths.sum(), "the length")
        shape = ctx.new_shape([*shape[:along], total, *shape[along + 1 :]], "the result")
        initial = [full(ctx, shape, 0, kind.dtype), full(ctx, [1], 0, "int64")]
        return for_each(ctx, count, initial, copy)[0], lengths
