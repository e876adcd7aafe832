"""Run a network's layers with their channels last, each fused with what follows it.

Every variable keeps its meaning: a layer's result is also transposed back to NCHW under its old
name, and dead code elimination removes the transposes that nothing reads.
"""

from collections.abc import Callable, Sequence
from typing import NamedTuple, TypeAlias

import numpy as np
import tvm
from tvm import relax
from tvm.ir.transform import Pass, PassContext, module_pass
from tvm.target import Target

from ..._tirkit import BYTES, Machine, same_extent
from ...graph import Block, Dataflow, Shape, dims, rewrite_blocks, shape_of
from ...kernels import Choices, Epilogue, Layer, depth_to_space, elementwise, generate_layer
from ._attention import emit_attention, find_attention
from ._epilogue_fusion import EpilogueBuilder, as_step, find_epilogue
from ._layers import Anchor, DepthToSpace, anchor_of, is_image
from ._layout import TO_LAST, Extents, Layout
from ._layout_propagation import propagate_layout

Chooser: TypeAlias = Callable[[Layer], Choices]  # a layer's tuned choices, or none


class _Group(NamedTuple):
    source: relax.Binding
    anchor: Anchor | None  # None if the source is itself elementwise
    epilogue: list[relax.Binding]


class _Rewriter:
    def __init__(self, layout: Layout, choose: Chooser, bindings: Sequence[relax.Binding]) -> None:
        self.choose, self.bindings = choose, bindings
        self.layout, self.flow = layout, Dataflow(bindings)
        self.claimed: set[relax.Var] = set()

    def run(self) -> None:
        ends: dict[relax.Var, _Group] = {}
        for binding in self.bindings:
            if found := find_attention(self.flow, binding):
                emit_attention(self.layout, self.flow, found, binding.var)
                continue
            group = None if binding.var in self.claimed else self._group_from(binding)
            if group is not None:
                # Only at its last member is each operand of a group sure to exist.
                ends[(group.epilogue[-1] if group.epilogue else binding).var] = group
                self.claimed |= {member.var for member in (binding, *group.epilogue)}
            if binding.var in ends:
                self._emit_group(ends[binding.var], binding.var)
            elif binding.var not in self.claimed and not propagate_layout(self.layout, binding):
                self.layout.keep(binding)

    def _group_from(self, binding: relax.Binding) -> _Group | None:
        anchor = anchor_of(binding, self.flow)
        if anchor is None:
            step = as_step(binding)
            if not (
                step
                and is_image(binding.var, ("float32", *BYTES))
                and self.layout.native.intersection(binding.value.args)
            ):
                return None
        constants = EpilogueBuilder(self.flow, -3, None, absorbs=False).per_channel

        def allowed(reader: relax.Binding, members: set[relax.Var]) -> bool:
            # A result that still needs its depth-to-space step takes only constants per channel.
            if anchor is not None and anchor.depth_to_space:
                others = [x for x in reader.value.args if shape_of(x) and x not in members]
                if not shape_of(reader.var) or any(constants(x) is None for x in others):
                    return False
            return reader.var not in self.claimed

        return _Group(binding, anchor, find_epilogue(binding, self.flow, allowed))

    def _samples(self, anchor: Anchor | None, operand: relax.Expr, result: relax.Var) -> bool:
        """Whether the kernel resizes `operand` as it reads it: a 1 x 1 or an elementwise one."""
        if anchor is not None and not (anchor.is_image and anchor.layer.is_pointwise):
            return False
        return operand in self.layout.resized and all(map(same_extent, dims(operand), dims(result)))

    def _emit_group(self, group: _Group, var: relax.Var) -> None:
        source, anchor, members = group
        image = anchor is None or anchor.is_image
        output = [dims(var)[axis] for axis in TO_LAST] if image else dims(var)
        grid = output
        if anchor is not None and anchor.depth_to_space:
            (down, across), _, (height, width) = anchor.depth_to_space
            grid = [output[0], height, width, output[3] * (down * across)]

        absorbs = anchor is not None and anchor.absorbs
        builder = EpilogueBuilder(self.flow, -3 if image else -1, anchor and source.var, absorbs)
        builder.add(members if anchor else [source, *members])
        operands, resized = [], []
        for number, operand in enumerate(builder.operands):
            if isinstance(operand, np.ndarray):
                values = np.resize(operand, [*[1] * (len(grid) - 1), int(grid[-1])])
                operands.append(relax.const(values.astype("float32")))
            elif self._samples(anchor, operand, var):
                original, sampling = self.layout.resized[operand]
                operands.append(original)
                resized.append((number, sampling))
            else:
                operands.append(
                    self.layout.channels_last(operand)
                    if image
                    else self.layout.with_rank(operand, len(grid))
                )

        extents = Extents()
        shapes, dtypes = [extents(dims(x)) for x in operands], [str(x.ty.dtype) for x in operands]
        in_bytes = [(number, dtype) for number, dtype in enumerate(dtypes) if dtype in BYTES]
        epilogue = Epilogue(builder.steps, shapes, str(var.ty.dtype), in_bytes, resized)
        if anchor is None:
            result = self.layout.call(
                elementwise(self.layout.machine, extents(grid), epilogue), [], operands, grid
            )
        else:
            x, *zero = anchor.inputs or source.value.args[:1]
            zero = [self.layout.block.emit(relax.op.reshape(point, [1])) for point in zero]
            planes = anchor.reads_planes and x not in self.layout.native
            x = self.layout.channels_last(x) if image and not planes else x
            layer = anchor.layer._replace(
                machine=self.layout.machine,
                shape=extents(dims(x)),
                output=extents(grid),
                epilogue=epilogue,
                channels_first=planes,
            )
            weight, bias = anchor.folded(builder.scale, builder.shift)
            made = generate_layer(layer, weight, bias, self.choose(layer))
            result = self.layout.call(made, [x, *zero], operands, grid, anchor.runtime_weight)
            if anchor.depth_to_space:
                result = self._depth_to_space(result, anchor.depth_to_space, output)
        if image:
            self.layout.define(var, result)
        else:
            self.layout.block.emit(result, var)

    def _depth_to_space(self, x: relax.Var, step: DepthToSpace, output: Shape) -> relax.Var:
        extents = Extents()
        shapes = extents(dims(x)), extents(output)
        made = depth_to_space(self.layout.machine, *shapes, step.stride, step.crop)
        return self.layout.call(made, [x], [], output)


def channels_last(target: Target, choose: Chooser) -> Pass:
    machine = Machine.of(target)

    def run(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
        outputs: dict[relax.Expr, relax.Expr] = {}

        def rewrite(old: Sequence[relax.Binding], new: Block) -> None:
            _Rewriter(Layout(machine, new, outputs), choose, old).run()

        return rewrite_blocks(mod, rewrite)

    return module_pass(run, opt_level=0, name="tvm_ext.ChannelsLast")
