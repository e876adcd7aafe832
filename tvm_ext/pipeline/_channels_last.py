"""Run a network's layers with their channels last, each fused with what follows it.

Every variable keeps its meaning: a layer's result is also transposed back to NCHW under its old
name, and dead code elimination removes the transposes that nothing reads.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tvm
from tvm import relax, tirx
from tvm.ir.transform import Pass, PassContext, module_pass
from tvm.target import Target

from ..ops._arguments import static
from ..ops._serial import int64
from ..schedules.cpu.layers import _streaming
from ..schedules.cpu.layers._convolution import Layer
from ..schedules.cpu.layers._epilogue import Epilogue
from ..schedules.cpu.layers._vectors import Machine
from ._chains import Chain, as_step, find_chain, same_extent
from ._graph import Block, Shape, array_of, operator_of, rewrite_blocks, shape_of, use_counts
from ._layers import Anchor, Chooser, Request, anchor_of, is_image

_TO_LAST, _TO_FIRST = (0, 2, 3, 1), (0, 3, 1, 2)


class _Group(NamedTuple):
    source: relax.Binding
    anchor: Anchor | None  # None if the source is itself elementwise
    chain: list[relax.Binding]


class _Extents:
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


def _shape(expr: relax.Expr) -> Shape:
    return list(expr.ty.shape.values)


class _Rewriter:
    def __init__(
        self, machine: Machine, choose: Chooser, bindings: Sequence[relax.Binding], block: Block
    ) -> None:
        self.machine, self.choose, self.bindings, self.block = machine, choose, bindings, block
        self.uses = use_counts(bindings)
        self.order = {binding.var: i for i, binding in enumerate(bindings)}
        self.readers: dict[relax.Var, list[relax.Binding]] = defaultdict(list)
        for binding in bindings:
            for argument in binding.value.args if operator_of(binding.value) else ():
                self.readers[argument].append(binding)
        self.last: dict[relax.Expr, relax.Expr] = {}  # an NCHW value with its channels last
        self.native: set[relax.Expr] = set()  # the values that were made that way
        self.claimed: set[relax.Var] = set()

    def run(self) -> None:
        ends: dict[relax.Var, _Group] = {}
        for binding in self.bindings:
            group = None if binding.var in self.claimed else self._group_from(binding)
            if group is not None:
                # Only at its last member is each operand of a group sure to exist.
                ends[(group.chain[-1] if group.chain else binding).var] = group
                self.claimed |= {member.var for member in (binding, *group.chain)}
            if binding.var in ends:
                self._emit_group(ends[binding.var], binding.var)
            elif binding.var not in self.claimed and not self._follow_layout(binding):
                self.block.bindings.append(binding)

    def _group_from(self, binding: relax.Binding) -> _Group | None:
        anchor = anchor_of(binding)
        if anchor is None:
            step = as_step(binding)
            if not (
                step and is_image(binding.var) and self.native.intersection(binding.value.args)
            ):
                return None
        constants = Chain(-3, None, absorbs=False).per_channel

        def allowed(reader: relax.Binding, members: set[relax.Var]) -> bool:
            if anchor is not None and anchor.spread:  # its pixels are not yet in their places
                others = [x for x in reader.value.args if shape_of(x) and x not in members]
                if any(constants(x) is None for x in others):
                    return False
            return reader.var not in self.claimed

        return _Group(
            binding, anchor, find_chain(binding, self.readers, self.order, self.uses, allowed)
        )

    def _transposed(self, x: relax.Expr, axes: Sequence[int]) -> relax.Expr:
        shape = _shape(x)
        moved = [axis for axis in axes if static(shape[axis]) != 1]
        if moved == sorted(moved):  # no element moves
            return relax.op.memory.view(x, relax.ShapeExpr([shape[axis] for axis in axes]))
        return relax.op.permute_dims(x, list(axes))

    def _with_rank(self, x: relax.Expr, rank: int) -> relax.Expr:
        shape = [*[int64(1)] * (rank - len(_shape(x))), *_shape(x)]
        if (array := array_of(x)) is not None:
            return relax.const(array.reshape([int(dim) for dim in shape]))
        return x if len(_shape(x)) == rank else self.block.emit(relax.op.reshape(x, shape))

    def _channels_last(self, x: relax.Expr) -> relax.Expr:
        if x not in self.last:
            full = self._with_rank(x, 4)
            if (array := array_of(full)) is not None:
                self.last[x] = relax.const(np.ascontiguousarray(array.transpose(_TO_LAST)))
            else:
                self.last[x] = self.block.emit(self._transposed(full, _TO_LAST))
        return self.last[x]

    def _define(self, var: relax.Var, last: relax.Expr) -> None:
        self.last[var] = last
        self.native.add(var)
        self.block.emit(self._transposed(last, _TO_FIRST), var)

    def _call(
        self, layer: Layer, first: Sequence[relax.Expr], rest: Sequence[relax.Expr], shape: Shape
    ) -> relax.Var:
        name = layer.func.body.block.name_hint
        constants = [
            relax.const(np.ascontiguousarray(array, "float32")) for array in layer.constants
        ]
        function = self.block.builder.add_func(layer.func, name)
        kind = relax.TensorType(shape, "float32")
        return self.block.emit(relax.call_tir(function, [*first, *constants, *rest], kind))

    def _emit_group(self, group: _Group, var: relax.Var) -> None:
        source, anchor, members = group
        image = anchor is None or anchor.is_image
        output = [_shape(var)[axis] for axis in _TO_LAST] if image else _shape(var)
        grid = output
        if anchor is not None and anchor.spread:
            (down, across), _, (height, width) = anchor.spread
            grid = [output[0], height, width, output[3] * (down * across)]

        chain = Chain(
            -3 if image else -1, anchor and source.var, bool(anchor and anchor.has_weights)
        )
        chain.add(members if anchor else [source, *members], self.uses)
        operands = []
        for operand in chain.operands:
            if isinstance(operand, np.ndarray):
                values = np.resize(operand, [*[1] * (len(grid) - 1), int(grid[-1])])
                operands.append(relax.const(values.astype("float32")))
            else:
                operands.append(
                    self._channels_last(operand) if image else self._with_rank(operand, len(grid))
                )

        extents = _Extents()
        epilogue = Epilogue(chain.steps, [extents(_shape(operand)) for operand in operands])
        if anchor is None:
            result = self._call(
                _streaming.elementwise(self.machine, extents(grid), epilogue), [], operands, grid
            )
        else:
            x = source.value.args[0]
            planes = anchor.reads_planes and x not in self.native
            x = self._channels_last(x) if image and not planes else x
            request = Request(
                self.machine,
                extents(_shape(x)),
                extents(grid),
                epilogue,
                chain.scale,
                chain.shift,
                planes,
                self.choose,
            )
            result = self._call(anchor.make(request), [x], operands, grid)
            if anchor.spread:
                result = self._spread(result, *anchor.spread[:2], output)
        if image:
            self._define(var, result)
        else:
            self.block.emit(result, var)

    def _spread(
        self, x: relax.Var, stride: tuple[int, int], crop: tuple[int, int], output: Shape
    ) -> relax.Var:
        extents = _Extents()
        layer = _streaming.spread(self.machine, extents(_shape(x)), extents(output), stride, crop)
        return self._call(layer, [x], [], output)

    def _follow_layout(self, binding: relax.Binding) -> bool:
        """Apply an operator that works in any layout to its input as it lies, if that is last."""
        if isinstance(binding, relax.MatchCast):
            return self._match_cast(binding)
        call, name = binding.value, operator_of(binding.value)
        if not (name and isinstance(binding, relax.VarBinding) and is_image(binding.var)):
            return False
        output = [_shape(binding.var)[axis] for axis in _TO_LAST]
        x = call.args[0] if call.args else None
        if name == "concat" and isinstance(x, relax.Tuple) and call.attrs.axis in (1, -3):
            if not (self.native.intersection(x.fields) and all(map(is_image, x.fields))):
                return False
            if not all(
                same_extent(_shape(part)[i], _shape(binding.var)[i])
                for part in x.fields
                for i in (0, 2, 3)
            ):
                return False
            parts, extents = [self._channels_last(part) for part in x.fields], _Extents()
            layer = _streaming.concatenate(
                self.machine, [extents(_shape(part)) for part in parts], extents(output)
            )
            result = self._call(layer, parts, [], output)
        elif name == "reshape" and (shuffled := self._shuffled(binding)) is not None:
            result = shuffled
        elif x not in self.native:
            return False
        elif name == "image.resize2d" and call.attrs.layout == "NCHW":
            attrs = {key: getattr(call.attrs, key) for key in _RESIZE_ATTRIBUTES}
            roi = [float(bound.value) for bound in call.attrs.roi]
            result = self.block.emit(
                relax.op.image.resize2d(self.last[x], call.args[1], roi, "NHWC", **attrs)
            )
        elif name == "strided_slice" and isinstance(call.args[1], relax.Tuple):
            axes = relax.Tuple([int64(_TO_FIRST[int(axis)]) for axis in call.args[1].fields])
            result = self.block.emit(
                relax.Call(call.op, [self.last[x], axes, *call.args[2:]], call.attrs)
            )
        else:
            return False
        self._define(binding.var, result)
        return True

    def _match_cast(self, binding: relax.MatchCast) -> bool:
        if binding.value not in self.native or not is_image(binding.var):
            return False
        kind = relax.TensorType([_shape(binding.var)[axis] for axis in _TO_LAST], "float32")
        last = relax.DataflowVar("lv", kind)
        self.block.bindings.append(relax.MatchCast(last, self.last[binding.value], kind))
        self._define(binding.var, last)
        return True

    def _shuffled(self, binding: relax.Binding) -> relax.Var | None:
        """A channel shuffle: channels reshaped to two axes, swapped, and reshaped back."""
        swap = self._value_of(binding.value.args[0])
        if operator_of(swap) != "permute_dims" or [int(a) for a in swap.attrs.axes or ()] != [
            0,
            2,
            1,
            3,
            4,
        ]:
            return None
        split = self._value_of(swap.args[0])
        if (
            operator_of(split) != "reshape"
            or split.args[0] not in self.native
            or not shape_of(split)
        ):
            return None
        x, (images, groups, each, height, width) = split.args[0], _shape(split)
        kept = [images, groups * each, height, width]
        if not all(map(same_extent, _shape(x) + _shape(binding.var), kept + kept)):
            return None
        emit, last = self.block.emit, self.last[x]
        apart = emit(relax.op.reshape(last, [images, height, width, groups, each]))
        return emit(
            relax.op.reshape(emit(relax.op.permute_dims(apart, [0, 1, 2, 4, 3])), _shape(last))
        )

    def _value_of(self, expr: relax.Expr) -> relax.Expr:
        return self.bindings[self.order[expr]].value if expr in self.order else expr


_RESIZE_ATTRIBUTES = (
    "method",
    "coordinate_transformation_mode",
    "rounding_method",
    "cubic_alpha",
    "cubic_exclude",
    "extrapolation_value",
)


def channels_last(target: Target, choose: Chooser) -> Pass:
    """`choose` gives a layer's tuned choices, or none."""
    machine = Machine.of(target)

    def run(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
        return rewrite_blocks(mod, lambda old, new: _Rewriter(machine, choose, old, new).run())

    return module_pass(run, opt_level=0, name="tvm_ext.ChannelsLast")
