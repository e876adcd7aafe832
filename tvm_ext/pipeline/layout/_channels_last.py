"""Run a network's layers with their channels last, each fused with what follows it.

Every variable keeps its meaning: a layer's result is also transposed back to NCHW under its old
name, and dead code elimination removes the transposes that nothing reads.
"""

import re
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import relax, te, topi
from tvm.ir.transform import Pass, PassContext, module_pass

from ..._machine import Machine, multiplies_bfloat16
from ..._tirkit import BYTES, dtype_of, same_extent, static
from ...graph import Block, Dataflow, Shape, dims, operator_of, rewrite_blocks
from ...records import LAYER, layer_key
from ._attention import emit_cpu_attention, find_attention
from ._epilogue import Epilogue
from ._epilogue_fusion import Call, EpilogueBuilder, Steps
from ._formulas import tensors_of
from ._layers import Anchor, anchor_of, is_image
from ._layout import DEPTH, IMAGES, TO_LAST, Layout
from ._layout_propagation import propagate_layout
from ._narrow import in_bfloat16, with_narrow_weights


class _Group(NamedTuple):
    source: relax.Var
    anchor: Anchor | None  # None if the source is the first of the calls
    calls: list[Call]


class _Rewriter:
    def __init__(
        self,
        machine: Machine,
        layout: Layout,
        steps: Steps,
        bindings: Sequence[relax.Binding],
        is_narrow: bool,
    ) -> None:
        self.steps, self.bindings, self.is_narrow = steps, bindings, is_narrow
        self.machine, self.layout, self.flow = machine, layout, Dataflow(bindings)
        self.claimed: set[relax.Var] = set()
        self.attentions = {binding.var: find_attention(self.flow, binding) for binding in bindings}
        self.terms = {x for found in self.attentions.values() if found for x in found.terms}

    def run(self) -> None:
        ends: dict[relax.Var, _Group] = {}
        for binding in self.bindings:
            if found := self.attentions[binding.var]:
                emit_cpu_attention(self.machine, self.layout, self.flow, found, binding.var)
                continue
            group = None if binding.var in self.claimed else self._group_from(binding)
            if group is not None:
                # Only at its last member is each operand of a group sure to exist.
                members = [binding.var, *(var for var, *_ in group.calls)]
                ends[members[-1]] = group
                self.claimed.update(members)
            if binding.var in ends:
                self._emit_group(ends[binding.var], binding.var)
            elif binding.var not in self.claimed and not propagate_layout(self.layout, binding):
                self.layout.keep(binding)

    def _anchor(self, binding: relax.Binding) -> Anchor | None:
        machine = self.machine
        is_fast = self.is_narrow and multiplies_bfloat16(machine)
        if (anchor := anchor_of(binding, self.flow, machine, is_fast)) is None:
            return None
        if not self.is_narrow:
            return with_narrow_weights(anchor)
        outputs = static(dims(binding.var)[1 if anchor.is_image else -1]) or 0
        return in_bfloat16(anchor, outputs * (anchor.phases or 1), machine)

    def _group_from(self, binding: relax.Binding) -> _Group | None:
        anchor, first = self._anchor(binding), None
        if (
            anchor is not None
            and anchor.prefers_planes
            and anchor.inputs[0] not in self.layout.native
        ):
            return None
        if anchor is None:
            is_call = operator_of(binding.value) and is_image(binding.var, ("float32", *BYTES))
            if not is_call or self.layout.native.isdisjoint(tensors_of(binding.value)):
                return None
            if (first := self.steps.of(binding)) is None:
                return None
        calls = self.steps.after(binding, self.flow, self.claimed, self.terms)
        return _Group(binding.var, anchor, [first, *calls] if first else calls)

    def _samples(self, anchor: Anchor | None, operand: relax.Expr, result: relax.Var) -> bool:
        """Whether the kernel resizes `operand` as it reads it: a 1 x 1 or an elementwise one."""
        if anchor is not None and not anchor.is_pointwise:
            return False
        return operand in self.layout.resized and all(map(same_extent, dims(operand), dims(result)))

    def _epilogue(
        self, group: _Group, var: relax.Var, output: Shape
    ) -> tuple[Epilogue, list[relax.Expr]]:
        """Also its operands."""
        source, anchor, calls = group
        builder, operands, resized = EpilogueBuilder(self.flow, source, anchor), [], {}
        builder.add(calls)
        for number, operand in enumerate(builder.operands):
            if isinstance(operand, np.ndarray):
                values = np.resize(operand, [*[1] * (len(output) - 1), int(output[-1])])
                operands.append(relax.const(values.astype("float32")))
            elif self._samples(anchor, operand, var):
                original, resized[number] = self.layout.resized[operand]
                operands.append(original)
            elif anchor is None or anchor.is_image:
                operands.append(self.layout.channels_last(operand))
            else:
                operands.append(self.layout.with_rank(operand, len(output)))
        return Epilogue(builder.steps, resized), operands

    def _emit_group(self, group: _Group, var: relax.Var) -> None:
        anchor, layout = group.anchor, self.layout
        image = anchor is None or anchor.is_image
        output = [dims(var)[axis] for axis in TO_LAST] if image else dims(var)
        epilogue, operands = self._epilogue(group, var, output)
        if anchor is None:
            result = layout.call_te(
                "elementwise", lambda shape, *xs: epilogue.after(None, xs, shape), operands, output
            )
        else:
            x, *others = anchor.inputs
            planes = anchor.reads_planes and x not in layout.native
            x = layout.channels_last(x) if image and not planes else x

            def compute(shape: Shape, x: te.Tensor, *rest: te.Tensor) -> te.Tensor:
                x = topi.transpose(x, TO_LAST) if planes else x
                layer = anchor.compute(shape, x, *rest[: len(others)])
                result = epilogue.after(layer, rest[len(others) :], shape)
                if dtype_of(result) == str(var.ty.dtype):
                    return result
                return topi.cast(result, str(var.ty.dtype))  # sums of bytes that float32 holds

            attrs = {DEPTH: anchor.depth, IMAGES: image, **_former_key(anchor, [dims(x), output])}
            result = layout.call_te(anchor.name, compute, [x, *others, *operands], output, attrs)
        if image:
            layout.define(var, result)
        else:
            layout.block.emit(result, var)


def _former_key(anchor: Anchor, shapes: list[Shape]) -> dict[str, str]:
    """How the records that `records/_layers.py` reads know a layer."""
    known: Any = [list(map(static, shape)) for shape in shapes]
    if anchor.window is None or None in known[0] + known[1]:
        return {}
    if anchor.phases:
        images, *pixels, _ = known[0]
        known[1] = [
            images,
            *map(int, anchor.window.output_sizes(pixels)),
            known[1][-1] * anchor.phases,
        ]
    family = re.sub(r"\d+x\d+", "", anchor.name)
    family = "convolution" if family in ("conv", "dense", "winograd", "transposed") else family
    return {LAYER: layer_key(family, known, anchor.window, anchor.groups)}


def channels_last(machine: Machine, is_narrow: bool) -> Pass:
    """With `is_narrow`, products and convolutions are of bfloat16."""

    def run(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
        outputs: dict[relax.Expr, relax.Expr] = {}
        steps = Steps(mod)

        def rewrite(old: Sequence[relax.Binding], new: Block) -> None:
            _Rewriter(machine, Layout(new, outputs), steps, old, is_narrow).run()

        return rewrite_blocks(mod, rewrite)

    return module_pass(run, opt_level=0, name="tvm_ext.ChannelsLast")
