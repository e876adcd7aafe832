"""A function as a list of stages: what TE and Relax's fusion make, one loop nest per tensor."""

import functools
import math
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from .._tirkit import (
    OPERATOR,
    Access,
    Algebra,
    Bindings,
    Buffer,
    Poly,
    accesses,
    conjuncts,
    dtype_of,
    element_region,
    find,
    is_constant,
    renewed,
    simplify,
    size,
    static,
    substitute,
    tir,
    uses,
    whole_region,
    with_fields,
    with_root,
)
from .._vmath import nesting
from .inline import KEEP, inline_all, is_injective


class Axis(NamedTuple):
    var: tirx.Var
    extent: tirx.Expr


def product(axes: Sequence[Axis]) -> tirx.Expr:
    """The number of iterations over `axes`, in the type of their extents if that holds it."""
    extents = [axis.extent for axis in axes]
    if math.prod(static(n) or 1 for n in extents) >= 2**31:
        return size(extents)
    return math.prod(extents[1:], start=extents[0]) if axes else _ONE


_ONE = tirx.const(1, "int32")
_LONG = 16  # elements, which fill the widest vector


@dataclass(frozen=True)
class Stage:
    """A perfect nest of serial loops around one block, whose spatial loops are independent.

    Loops of one iteration are left out of `spatial` and `reduction`.
    """

    realize: s_tir.SBlockRealize
    spatial: tuple[Axis, ...]
    reduction: tuple[Axis, ...]

    @property
    def block(self) -> s_tir.SBlock:
        return self.realize.block

    @functools.cached_property
    def body(self) -> tir.Stmt:
        """The block's body, in terms of the loop variables."""
        return self.in_loops(self.block.body)

    def in_loops(self, root: Any) -> Any:
        """A part of the block, in terms of the loop variables."""
        block_vars = [axis.var for axis in self.block.iter_vars]
        return substitute(root, dict(zip(block_vars, self.realize.iter_values, strict=True)))

    @functools.cached_property
    def accesses(self) -> list[Access]:
        return accesses(self.body)

    @functools.cached_property
    def operands(self) -> list[int]:
        """The numbers of the accesses, but for those of the results."""
        results = {region.source for region in self.block.writes}
        return [n for n, access in enumerate(self.accesses) if access.buffer not in results]

    @functools.cached_property
    def algebra(self) -> Algebra:
        algebra = Algebra()
        for var, extent in (*self.spatial, *self.reduction):
            algebra.declare(var, static(extent))
        return algebra

    def offset(self, access: Access) -> Poly:
        indices, shape = (
            list(map(self.algebra.of, x)) for x in (access.indices, access.buffer.shape)
        )
        return self.algebra.offset(indices, shape)

    @functools.cached_property
    def _offsets(self) -> list[Poly]:
        return [self.offset(access) for access in self.accesses]

    def symbol(self, axis: Axis) -> int:
        return min(self.algebra.of(axis.var).symbols)

    def strides(self, axis: Axis) -> list[Poly | None]:
        """How many elements each access moves per step of `axis`; None where that varies."""
        if axis.var not in self._strides:
            symbol = self.symbol(axis)
            self._strides[axis.var] = [self.algebra.stride(at, symbol) for at in self._offsets]
        return self._strides[axis.var]

    @functools.cached_property
    def _strides(self) -> dict[tirx.Var, list[Poly | None]]:
        return {}

    def with_axes(self, old: Sequence[Axis], new: Sequence[Axis], values: Bindings) -> "Stage":
        """What the stage would be with the spatial loops `new` in place of the neighbours `old`."""
        start = self.spatial.index(old[0])
        spatial = *self.spatial[:start], *new, *self.spatial[start + len(old) :]
        given = substitute([self.realize.iter_values, self.realize.predicate], values)
        return Stage(s_tir.SBlockRealize(*given, self.block), spatial, self.reduction)

    def is_contiguous(self, axis: Axis) -> bool:
        """Whether every access either stands still or moves by one element along `axis`."""
        return all(stride in (0, 1) for stride in self.strides(axis))

    def run(self, axes: Sequence[Axis]) -> tuple[Axis, ...]:
        """The longest tail of `axes` that every access walks as if it were one axis."""
        start = len(axes) - 1
        while start > 0 and self._continues(axes[start - 1], axes[start]):
            # A run that fills vectors as it is must not cost a division for each element.
            is_short = math.prod(static(axis.extent) or _LONG for axis in axes[start:]) < _LONG
            if not is_short and any(map(self._computes_with, axes[start - 1 :])):
                break
            if static(product(axes[start:])) is None and self._divides(axes[start - 1]):
                break  # once it is fused, no range would settle that division
            start -= 1
        return tuple(axes[max(start, 0) :])

    def _continues(self, outer: Axis, inner: Axis) -> bool:
        if any(uses(self.realize.predicate, axis.var) for axis in (outer, inner)):
            return False
        extent = self.algebra.of(inner.extent)
        return all(
            big is not None and small is not None and big == small * extent
            for big, small in zip(self.strides(outer), self.strides(inner), strict=True)
        )

    def _computes_with(self, axis: Axis) -> bool:
        """Whether the variable of `axis` is used other than as an index."""
        in_indices = [var for _, indices in self.accesses for var in find(indices, tirx.Var)]
        everywhere = find(self.body, tirx.Var)
        return sum(map(axis.var.same_as, everywhere)) > sum(map(axis.var.same_as, in_indices))

    def _divides(self, axis: Axis) -> bool:
        """Whether the variable of `axis` stands in a division by a number."""
        divisions = find(self.body, (tirx.FloorDiv, tirx.FloorMod))
        return any(static(x.b) and uses(x.a, axis.var) for x in divisions)

    def at(self, bindings: Bindings, block: s_tir.SBlock | None = None) -> s_tir.SBlockRealize:
        """The block, or a variant of it, at the given loop positions.

        A variant may lack some of the block's variables, and `bindings` must give those it adds.
        """
        block = self.block if block is None else block
        values = {
            axis.var: value
            for axis, value in zip(self.block.iter_vars, self.realize.iter_values, strict=True)
        }
        bindings = {var: value.astype(var.ty) for var, value in bindings.items()}
        return s_tir.SBlockRealize(
            [substitute(values.get(axis.var, axis.var), bindings) for axis in block.iter_vars],
            substitute(self.realize.predicate, bindings),
            renewed(block),
        )

    def split_reduction(self) -> tuple[s_tir.SBlock, s_tir.SBlock]:
        """The block that starts a reduction and the block that takes one step of it.

        Apart, the first runs even if there are no steps. TVM's own lowering skips it then.
        """
        block = self.block
        spatial = [axis for axis in block.iter_vars if axis.iter_type == tirx.IterVar.DataPar]
        reads = [whole_region(x.source) for x in block.reads if uses(block.init, x.source)]
        start = s_tir.SBlock(spatial, reads, block.writes, f"{block.name_hint}_init", block.init)
        step = s_tir.SBlock(
            block.iter_vars,
            [*block.writes, *block.reads],
            block.writes,
            block.name_hint,
            block.body,
            annotations=block.annotations,
        )
        return start, step


def read_stage(stmt: tir.Stmt) -> Stage | None:
    """A perfect nest of plain loops around one block as a stage, whatever that block does."""
    loops = []
    while isinstance(stmt, tir.For):
        plain = stmt.kind == tir.ForKind.SERIAL and stmt.step is None and not stmt.annotations
        if not plain:
            return None
        var = stmt.loop_var
        loops.append(Axis(var, stmt.extent))
        stmt = (
            stmt.body if is_constant(stmt.min, 0) else substitute(stmt.body, {var: var + stmt.min})
        )
    if not isinstance(stmt, s_tir.SBlockRealize) or not stmt.block.iter_vars:
        return None
    if any(uses([inner.extent for inner in loops], outer.var) for outer in loops):
        return None
    units = {var: tirx.const(0, str(var.ty)) for var, extent in loops if is_constant(extent, 1)}
    realize = s_tir.SBlockRealize(
        substitute(stmt.iter_values, units), substitute(stmt.predicate, units), stmt.block
    )
    kinds: dict[int, list[Axis]] = {tirx.IterVar.DataPar: [], tirx.IterVar.CommReduce: []}
    bound = list(zip(stmt.block.iter_vars, stmt.iter_values, strict=True))
    for axis in (axis for axis in loops if axis.var not in units):
        types = {own.iter_type for own, value in bound if uses(value, axis.var)}
        if len(types) != 1 or not types <= kinds.keys():
            return None
        kinds[types.pop()].append(axis)
    return Stage(realize, *map(tuple, kinds.values()))


def as_stage(stmt: tir.Stmt) -> Stage | None:
    """`stmt` as a stage, or None if it is anything else, such as a nest that has a schedule.

    A block only claims that its loops may be reordered. Every rule relies on these instead:

    1. Each loop is bound to one variable of the block, and no extent depends on another loop.
    2. The block only computes and stores. A buffer that it writes is read nowhere but there.
    3. Different spatial positions store to different elements, whatever the reduction's position.
    4. A reduction has an `init`, which runs at the loops' first iteration, and no predicate.
    """
    stage = read_stage(stmt)
    return stage if stage and _is_independent(stage) and _starts_once(stage, stmt) else None


def as_accumulation(stmt: tir.Stmt) -> Stage | None:
    """As `as_stage`, for a reduction that may have no `init`, and so adds to what is there."""
    stage = read_stage(stmt)
    if stage is None or not stage.reduction or not _is_independent(stage):
        return None
    return stage if stage.block.init is None or _starts_once(stage, stmt) else None


def _is_independent(stage: Stage) -> bool:
    block, loops = stage.block, {axis.var for axis in (*stage.spatial, *stage.reduction)}
    used = [loops.intersection(find(value, tirx.Var)) for value in stage.realize.iter_values]
    if any(len(own) > 1 for own in used) or sum(map(len, used)) != len(loops):
        return False
    if block.match_buffers or find(block.body, (tir.Evaluate, tir.AssertStmt)):
        return False
    if (stage.reduction or block.init is not None) and (
        block.alloc_buffers or not is_constant(stage.realize.predicate, 1)
    ):
        return False
    if any(loop.kind != tir.ForKind.SERIAL for loop in find(block.body, tir.For)):
        return False
    own = [*block.alloc_buffers, *(alloc.buffer for alloc in find(block.body, tir.AllocBuffer))]
    own += [buffer for inner in find(block.body, s_tir.SBlock) for buffer in inner.alloc_buffers]
    parts = [block.body, block.init]
    stores = [store for store in find(parts, tir.BufferStore) if not _among(store.buffer, own)]
    is_in_place = all(
        tvm_ffi.structural_equal(indices, store.indices)
        for store in stores
        for buffer, indices in accesses(parts)
        if buffer.same_as(store.buffer)
    )
    places = (stage.in_loops(store.indices) for store in stores)
    return bool(stores) and is_in_place and all(_is_one_to_one(stage, at) for at in places)


def _is_one_to_one(stage: Stage, indices: Sequence[tirx.Expr]) -> bool:
    """Whether each spatial position has an element to itself."""
    box = {var: tvm.ir.Range(extent) for var, extent in stage.spatial}
    if any(uses(indices, axis.var) for axis in stage.reduction) or find(indices, tvm.ir.TensorLoad):
        return False
    return is_injective(list(indices), box, conjuncts(stage.realize.predicate))


def _starts_once(stage: Stage, nest: tir.Stmt) -> bool:
    if stage.block.init is None:
        return not stage.reduction
    return begins_reduction(find(nest, s_tir.SBlockRealize)[-1], find(nest, tir.For))


def bound_to(realize: s_tir.SBlockRealize, kind: int) -> list[tirx.Expr]:
    """The values of the block's axes of one kind, such as `IterVar.CommReduce`."""
    pairs = zip(realize.block.iter_vars, realize.iter_values, strict=True)
    return [value for axis, value in pairs if axis.iter_type == kind]


def begins_reduction(realize: s_tir.SBlockRealize, loops: Sequence[tir.For]) -> bool:
    """Whether the block's `init` runs in the first iteration of `loops`, the innermost first.

    TVM runs it where each variable of the reduction is at the start of its declared range.
    """
    pairs = zip(realize.block.iter_vars, realize.iter_values, strict=True)
    offsets = [value - axis.dom.min for axis, value in pairs if axis.iter_type == axis.CommReduce]
    for loop in loops:
        offsets = substitute(offsets, {loop.loop_var: loop.min})
    algebra = Algebra()
    return all(not algebra.of(x) or is_constant(simplify(x), 0) for x in offsets)


def has_narrow_indices(buffer: tirx.Var) -> bool:
    """Whether it has more elements than its int32 extents can number."""
    is_narrow = all(dtype_of(extent) == "int32" for extent in buffer.shape)
    return is_narrow and math.prod(static(extent) or 1 for extent in buffer.shape) >= 2**31


def _among(buffer: tirx.Var, buffers: Sequence[tirx.Var]) -> bool:
    return any(map(buffer.same_as, buffers))


def is_empty(stage: Stage) -> bool:
    return any(is_constant(axis.extent, 0) for axis in stage.spatial)


def is_kernel(stmt: tir.Stmt) -> bool:
    """Whether `stmt` is the sequential kernel of one of our operators."""
    return isinstance(stmt, s_tir.SBlockRealize) and OPERATOR in stmt.block.annotations


def regions(read: Any, written: Sequence[tvm.ir.TensorLoad]) -> dict[str, list[tirx.BufferRegion]]:
    """A block's regions. One is whole if it is used in several places, or at a checked index."""

    def covering(loads: Sequence[tvm.ir.TensorLoad]) -> list[tirx.BufferRegion]:
        by_buffer: dict[Buffer, list[tvm.ir.TensorLoad]] = defaultdict(list)
        for load in loads:
            by_buffer[load.source].append(load)
        return [
            element_region(first)
            if all(tvm_ffi.structural_equal(first, x) for x in others)
            and not find(first.indices, (tvm.ir.Call, tvm.ir.TensorLoad))
            else whole_region(buffer)
            for buffer, (first, *others) in by_buffer.items()
        ]

    return {"reads": covering(find(read, tvm.ir.TensorLoad)), "writes": covering(written)}


def with_own_regions(stmt: tir.Stmt) -> tir.Stmt:
    """`stmt`, whose blocks hold no others, with their regions taken from their bodies."""

    def described(realize: s_tir.SBlockRealize) -> s_tir.SBlockRealize:
        block = realize.block
        stores = [tirx.BufferLoad(x.buffer, x.indices) for x in find(block.body, tir.BufferStore)]
        found = regions([block.body, block.init], stores)
        inner = {x.loop_var for x in find(block.body, tir.For)}
        inner |= {x.var for x in find(block.body, (tir.Bind, tirx.Let))}
        private = {*block.alloc_buffers, *(x.buffer for x in find(block.body, tir.AllocBuffer))}
        totals = {
            x.source for x in stores if block.init and not find(block.init, tvm.ir.TensorLoad)
        }
        for name, left_out in (("reads", private | totals), ("writes", private)):
            found[name] = [
                whole_region(x.source) if inner.intersection(find(x, tirx.Var)) else x
                for x in found[name]
                if x.source not in left_out
            ]
        return with_fields(realize, **found)

    return tvm_ffi.structural_map(stmt, (s_tir.SBlockRealize, described))


def with_bounded_regions(func: tir.PrimFunc) -> tir.PrimFunc:
    """`func` without a region whose length is data, as a `Schedule` cannot be made of one."""

    def widened(region: tvm.ir.TensorRegion) -> tvm.ir.TensorRegion:
        has_data = find([span.extent for span in region.region], tvm.ir.TensorLoad)
        return whole_region(region.source) if has_data else region

    return tvm_ffi.structural_map(func, (tvm.ir.TensorRegion, widened))


def inlined(func: tir.PrimFunc) -> tir.PrimFunc:
    """`func` with all that pays inlined, except into a reduction or one intrinsic into another."""
    if func.body.block.name_hint != "root":
        return with_root(func)
    inline_stages(sch := s_tir.Schedule(with_bounded_regions(func)))
    return sch.mod["main"]


def inline_stages(sch: s_tir.Schedule) -> None:
    """The steps that make the function `main` what `inlined` returns."""
    body = sch.mod["main"].body
    if depth := nesting(body):
        inline_all(trial := sch.copy(), epilogues=False)
        if nesting(trial.mod["main"].body) > depth:
            for block in sch.get_child_blocks(sch.get_sblock(body.block.name_hint)):
                if nesting(sch.get(block)):
                    sch.annotate(block, KEEP, 1)
    inline_all(sch, epilogues=False)


def with_trace(func: tir.PrimFunc, *traces: s_tir.Trace) -> s_tir.Schedule:
    """A schedule of `func`, with the steps that it was made by."""
    sch = s_tir.Schedule(func, enable_check=False)
    sampled: Bindings = {}
    for step, decided in ((step, own.decisions) for own in traces for step in own.insts):
        if step in decided:  # `Trace.append` takes no integer for a decision
            candidates, odds = list(map(int, step.attrs[0])), list(map(float, step.attrs[1]))
            sampled[step.outputs[0]] = sch.sample_categorical(candidates, odds, int(decided[step]))
        else:
            inputs = list(substitute(step.inputs, sampled))
            sch.trace.append(
                s_tir.schedule.Instruction(step.kind, inputs, step.attrs, step.outputs)
            )
    return sch
