"""Run a network's layers with their channels last, each fused with what follows it.

Every variable keeps its meaning: a layer's result is also transposed back to NCHW under its old
name, and dead code elimination removes the transposes that nothing reads.
"""

from collections import defaultdict
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import tvm
from tvm import relax
from tvm.ir.transform import Pass, PassContext, module_pass
from tvm.target import Target

from ..schedules.cpu.layers import _streaming
from ..schedules.cpu.layers._epilogue import Epilogue
from ..schedules.cpu.layers._vectors import Machine
from ._chains import Chain, as_step, find_chain
from ._followers import follow_layout
from ._graph import Block, Shape, operator_of, rewrite_blocks, shape_of, use_counts
from ._layers import Anchor, Chooser, Request, anchor_of, is_image
from ._layout import TO_LAST, Extents, Layout, dims


class _Group(NamedTuple):
    source: relax.Binding
    anchor: Anchor | None  # None if the source is itself elementwise
    chain: list[relax.Binding]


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
        self.layout = Layout(machine, block, bindings)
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
            elif binding.var not in self.claimed and not follow_layout(self.layout, binding):
                self.block.bindings.append(binding)

    def _group_from(self, binding: relax.Binding) -> _Group | None:
        anchor = anchor_of(binding)
        if anchor is None:
            step = as_step(binding)
            if not (
                step
                and is_image(binding.var)
                and self.layout.native.intersection(binding.value.args)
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

    def _emit_group(self, group: _Group, var: relax.Var) -> None:
        source, anchor, members = group
        image = anchor is None or anchor.is_image
        output = [dims(var)[axis] for axis in TO_LAST] if image else dims(var)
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
                    self.layout.channels_last(operand)
                    if image
                    else self.layout.with_rank(operand, len(grid))
                )

        extents = Extents()
        epilogue = Epilogue(chain.steps, [extents(dims(operand)) for operand in operands])
        if anchor is None:
            result = self.layout.call(
                _streaming.elementwise(self.machine, extents(grid), epilogue), [], operands, grid
            )
        else:
            x = source.value.args[0]
            planes = anchor.reads_planes and x not in self.layout.native
            x = self.layout.channels_last(x) if image and not planes else x
            request = Request(
                self.machine,
                extents(dims(x)),
                extents(grid),
                epilogue,
                chain.scale,
                chain.shift,
                planes,
                self.choose,
            )
            result = self.layout.call(anchor.make(request), [x], operands, grid, anchor.late_weight)
            if anchor.spread:
                result = self._spread(result, *anchor.spread[:2], output)
        if image:
            self.layout.define(var, result)
        else:
            self.block.emit(result, var)

    def _spread(
        self, x: relax.Var, stride: tuple[int, int], crop: tuple[int, int], output: Shape
    ) -> relax.Var:
        extents = Extents()
        layer = _streaming.spread(self.machine, extents(dims(x)), extents(output), stride, crop)
        return self.layout.call(layer, [x], [], output)


def channels_last(target: Target, choose: Chooser) -> Pass:
    """`choose` gives a layer's tuned choices, or none."""
    machine = Machine.of(target)

    def run(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
        return rewrite_blocks(mod, lambda old, new: _Rewriter(machine, choose, old, new).run())

    return module_pass(run, opt_level=0, name="tvm_ext.ChannelsLast")
