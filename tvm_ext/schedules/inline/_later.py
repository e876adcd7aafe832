"""Refuses the steps that TVM's other primitives would get wrong on the result of an inlining.

TVM takes it that a block writes all of its declared region, and that each point of a reduction has
an element of its own. It checks neither, and an inlining may end both. The checks read the loops
and not the trace, so they also hold for a function that another schedule made.
"""

import inspect
import math
from collections.abc import Callable
from typing import Any

from tvm import ir, s_tir, sym, tirx
from tvm.ir import Var
from tvm.s_tir.schedule import Instruction, LoopRV, SBlockRV

from ..._tirkit import static, substitute, tir
from ..._tirkit.solver import variables
from . import _state
from ._errors import Illegal, InlineError
from ._nest import Nest, is_injective
from ._tree import Node, Tree


def _decompose_reduction(sch: s_tir.Schedule, block: SBlockRV, loop: LoopRV) -> None:
    stmt = sch.get(block)
    for node in Tree(sch.get(loop)).blocks:
        if not node.block.same_as(stmt) or stmt.init is None:
            continue
        feeding = _feeding(node, _unused_iterators(stmt, stmt.init))
        for outer in node.path:
            if outer.is_loop and outer.stmt.loop_var in feeding and static(outer.stmt.extent) != 1:
                raise Illegal(
                    f"the iterations of loop '{outer.stmt.loop_var.name}' share the accumulator of "
                    f"block '{node.name}', so its init must stay inside that loop"
                )


def _bind(sch: s_tir.Schedule, loop: LoopRV, _thread_axis: str) -> None:
    sref, stmt = sch.get_sref(loop), sch.get(loop)
    while isinstance(sref.parent.stmt, tir.For):
        sref = sref.parent
    tree = Tree(sref.stmt)
    for node in tree.blocks:
        reduced = {a.var for a in node.block.iter_vars if a.iter_type == a.CommReduce}
        if stmt.loop_var not in _feeding(node, reduced):
            continue
        for other in tree.blocks:
            if other.position > node.position and _finishes(other.block, node.block):
                raise Illegal(
                    f"each thread of the reduction of block '{node.name}' would run block "
                    f"'{other.name}', which updates the result in place"
                )


def _compute_at(sch: s_tir.Schedule, block: SBlockRV, _loop: LoopRV) -> None:
    """TVM derives the new loops of a block from its regions."""
    stmt = sch.get(block)
    for region in stmt.reads:
        _check_no_accumulator(sch, block, region.source)
    for region in stmt.writes:
        if _overstates(stmt, region):
            raise _inexact(stmt, region)


def _reverse_compute_at(sch: s_tir.Schedule, block: SBlockRV, loop: LoopRV) -> None:
    _compute_at(sch, block, loop)
    inputs, tree = {region.source for region in sch.get(block).reads}, Tree(sch.get(loop))
    for node in tree.blocks:
        for region in node.block.writes:
            if region.source in inputs and (
                _overstates(node.block, region) or _leaves_gaps(tree.root, node, region)
            ):
                raise _inexact(node.block, region)


def _cache_read(sch: s_tir.Schedule, block: SBlockRV, index: Any) -> None:
    _check_cached(sch, block, sch.get(block).reads, index)


def _cache_write(sch: s_tir.Schedule, block: SBlockRV, index: Any) -> None:
    _check_cached(sch, block, sch.get(block).writes, index)


def _check_cached(sch: s_tir.Schedule, block: SBlockRV, regions: Any, index: Any) -> None:
    """`index` is a region's number, or its buffer, or that buffer's name."""
    for number, region in enumerate(regions):
        if region.source.same_as(index) or (
            not isinstance(index, Var) and index in (number, region.source.name)
        ):
            _check_no_accumulator(sch, block, region.source)


def _check_no_accumulator(sch: s_tir.Schedule, block: SBlockRV, buffer: Var) -> None:
    if [static(size) for size in buffer.shape] != [1]:
        return
    for node in Tree(sch.mod[_state.function_of(sch, block)].body).blocks:
        for region in node.block.writes:
            if region.source.same_as(buffer) and _overstates(node.block, region):
                raise Illegal(
                    f"buffer '{buffer.name}' holds the results of block '{node.name}' only one at "
                    "a time"
                )


def _inexact(block: s_tir.SBlock, region: ir.TensorRegion) -> Illegal:
    return Illegal(
        f"the region of block '{block.name_hint}' does not say which elements of buffer "
        f"'{region.source.name}' a tile writes"
    )


def _finishes(epilogue: s_tir.SBlock, reduction: s_tir.SBlock) -> bool:
    """Whether a block reads and overwrites a reduction's result, and declares only the write."""
    results = {region.source for region in reduction.writes}
    results &= {region.source for region in epilogue.writes}
    results -= {region.source for region in epilogue.reads}
    return bool(results) and any(
        use.buffer in results and not use.writes for use in Tree(epilogue.body).accesses
    )


def _overstates(block: s_tir.SBlock, region: ir.TensorRegion) -> bool:
    """Whether the region of one point of a block holds elements that another point writes."""
    starts = [span.min for span in region.region]
    if isinstance(block.body, tir.BufferStore):
        return bool(_unused_iterators(block, starts))
    tree = Tree(block.body)
    stores = [use for use in tree.uses(region.source) if use.writes]
    if tree.blocks or len(stores) != 1 or stores[0].indices is None:
        return bool(tree.blocks and _unused_iterators(block, starts))
    selecting = variables(*stores[0].indices)
    around = [node.stmt for node in stores[0].node.path]
    loops = [s for s in around if isinstance(s, tir.For) and s.loop_var in selecting]
    size, count = (
        math.prod((item.extent.astype("int64") for item in items), start=tirx.const(1, "int64"))
        for items in (region.region, loops)
    )
    spatial = {a.var: a.dom for a in block.iter_vars if a.iter_type == a.DataPar}
    return not (sym.Analyzer().can_prove(size <= count) and is_injective(starts, spatial, []))


def _leaves_gaps(loop: Node, node: Node, region: ir.TensorRegion) -> bool:
    """Whether the first tile of a computed index, such as a reshape's, is not a whole box."""
    if all(isinstance(span.min, Var | tirx.IntImm) for span in region.region):
        return False
    try:
        nest = Nest(loop, node)
    except Illegal:
        return False
    starts = [nest.lower(span.min) for span in region.region]
    used = variables(*starts)
    first = {var: tirx.const(0, var.ty) for var in used if var not in nest.box}
    tile = {v: sym.IntervalSet(r.min, r.min + r.extent - 1) for v, r in nest.box.items()}
    analyzer = sym.Analyzer()
    spans = [analyzer.int_set(analyzer.simplify(substitute(s, first)), tile) for s in starts]
    sizes: list[Any] = [static(bound) for s in spans for bound in (s.min_value, s.max_value)]
    counts: list[Any] = [static(span.extent) for var, span in nest.box.items() if var in used]
    if None in sizes or None in counts:
        return False
    box = math.prod(last - start + 1 for start, last in zip(sizes[::2], sizes[1::2], strict=True))
    return all(static(span.extent) == 1 for span in region.region) and box > math.prod(counts)


def _unused_iterators(block: s_tir.SBlock, used_by: Any) -> set[Var]:
    """The block's spatial iterators that vary, and that `used_by` does not mention."""
    used = variables(used_by)
    return {
        axis.var
        for axis in block.iter_vars
        if axis.iter_type == axis.DataPar and axis.var not in used and static(axis.dom.extent) != 1
    }


def _feeding(node: Node, iterators: set[Var]) -> dict[Var, None]:
    """The loop variables that some iterators of a block are bound to."""
    pairs = zip(node.block.iter_vars, node.stmt.iter_values, strict=True)
    return variables(*(value for axis, value in pairs if axis.var in iterators))


# By the name of the primitive. Each takes the schedule and the primitive's first two arguments.
CHECKS: dict[str, Callable[[s_tir.Schedule, Any, Any], None]] = {
    "bind": _bind,
    "cache_read": _cache_read,
    "cache_write": _cache_write,
    "compute_at": _compute_at,
    "decompose_reduction": _decompose_reduction,
    "reverse_compute_at": _reverse_compute_at,
}
_BY_KIND = {name.title().replace("_", ""): name for name in CHECKS}


def _check(name: str, sch: s_tir.Schedule, first: Any, second: Any) -> None:
    try:
        CHECKS[name](sch, first, second)
    except Illegal as reason:
        raise InlineError(f"{name} would be wrong here: {reason}") from None


def check_instruction(sch: s_tir.Schedule, inst: Instruction, inputs: Any) -> None:
    """Raise `InlineError` if TVM would get the instruction wrong on these inputs."""
    if (name := _BY_KIND.get(inst.kind.name)) is not None:
        has_loop = len(inputs) > 1 and isinstance(inputs[1], LoopRV)
        _check(name, sch, inputs[0], inputs[1] if has_loop else inst.attrs[0])


def checking(stock: Callable[..., Any]) -> Callable[..., Any]:
    """One of TVM's methods in `CHECKS`, with its check before it."""
    name, signature = stock.__name__, inspect.signature(stock)

    def method(*args: Any, **kwargs: Any) -> Any:
        given = signature.bind(*args, **kwargs).arguments
        sch, first, second, *_ = given.values()
        kinds = {"block": SBlockRV | str, "loop": LoopRV}
        # TVM has its own error for an argument of another type.
        if all(isinstance(value, kinds.get(key, object)) for key, value in given.items()):
            with _state.untraced(sch):
                _check(
                    name, sch, sch.get_sblock(first) if isinstance(first, str) else first, second
                )
        return stock(*args, **kwargs)

    return method
