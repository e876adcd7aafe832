"""The default schedule on the CPU: which rule takes each stage, and in what order."""

import contextlib
import math
from collections.abc import Collection, Iterator

import tvm
from tvm import s_tir
from tvm.s_tir.schedule import SBlockRV

from ..._interrupts import raise_if_interrupted
from ..._log import LOG
from ..._machine import Machine
from ..._tirkit import dtype_of, find, is_choice, static
from .._masks import Padding
from .._notes import note_fault, note_inlining, note_rule
from .._stages import Stage, is_empty
from ..inline import inline_all, inline_forward
from ._constants import constant_stages
from ._contraction import Tiled, schedule_contraction
from ._contraction_axes import phases_of, regrouped
from ._contraction_plan import Setting, plan_contraction, plan_dots
from ._explanation import note_loops, note_nests
from ._fusion import fused_groups, in_runs, share_loops
from ._graph import Group, Node, epilogue_of, stage_graph
from ._nest import Nest, Tasks, guess, use_threads
from ._packing import channels_last, copy_of
from ._ragged import ragged_nodes, schedule_ragged
from ._reduction import fold_of, schedule_reduction, split_among_threads
from ._reshapes import simplify_splits, split_groups
from ._spatial import schedule_spatial
from ._variation import NO_VARIATION, Variation
from ._windows import plan_window, schedule_window
from .finish import FINISH
from .winograd import without_winograd


def schedule_stages(sch: s_tir.Schedule, machine: Machine, variation: Variation) -> None:
    """Apply primitives to the function `main`. A loop nest that is no stage stays as it is."""
    written = sch.mod["main"]
    simplify_splits(sch)
    inline_forward(sch)
    inline_all(sch, epilogues=False)
    lifted, constants = constant_stages(sch.mod["main"])
    setting = Setting(machine, variation, constants)
    nodes = stage_graph(sch)
    if _arrange_padding(sch, nodes, setting):
        nodes = stage_graph(sch)
    if split_groups(sch, nodes):
        nodes = stage_graph(sch)
    note_inlining(written, sch.mod["main"])
    ragged = ragged_nodes(sch)
    if variation == NO_VARIATION:
        note_nests(sch.mod["main"], {node.position for node in (*nodes, *ragged)}, lifted)
    windows = [x for x in nodes if x.stage.spatial[2:] and plan_window(x.stage, setting)]
    blocks = {block for stmt in lifted for block in find(stmt, s_tir.SBlock)}
    nodes = [node for node in nodes if node.stage.block not in blocks]
    nodes, every = without_winograd(sch, nodes, setting), nodes
    for node in (node for node in every if node not in nodes):
        note_rule(node.stage, "a part of Winograd's kernel")
    groups = fused_groups(nodes, windows, setting)
    alone = [group.nodes[0] for group in groups if len(group.nodes) == 1]
    scheduler = _Scheduler(sch, setting)
    for group in _readers_first(groups):
        for node in group.nodes:
            sch.annotate(node.block, FINISH, 1)
        with _attempt(group.nodes, variation):
            if len(group.nodes) == 1:
                scheduler.stage(group.nodes[0], alone, is_alone=True)
            else:
                scheduler.group(group)
    for node in ragged:
        with _attempt([node], variation):
            use_threads(sch, schedule_ragged(sch, node, machine), variation)
    note_loops(sch.mod["main"])


def _arrange_padding(sch: s_tir.Schedule, nodes: list[Node], setting: Setting) -> bool:
    """Give the stages that pad an image the form that its reader wants, and say if any changed."""
    length = len(sch.trace.insts)
    pairs = [(reader, pad) for reader in nodes for pad in _padding_of(reader, nodes)]
    for node, pad in pairs:
        with _attempt([pad], setting.variation):
            if not _has_one_width(pad, node):
                continue
            if plan_window(node.stage, setting):  # its tests cost less than a copy
                sch.compute_inline(pad.block)
            elif node.stage.reduction and phases_of(node.stage, Padding(sch.mod["main"])):
                for spread in _padding_of(pad, nodes):
                    sch.compute_inline(spread.block)
                channels_last(sch, pad.block, pad.stage.accesses[0].buffer, node.stage)
    return len(sch.trace.insts) > length


def _has_one_width(pad: Node, reader: Node) -> bool:
    """Whether it is read at indices of its own dtypes. TVM's inlining does not convert them."""
    image = pad.stage.accesses[0].buffer
    return all(
        dtype_of(index) == dtype_of(extent) or static(extent) == 1
        for access in reader.stage.accesses
        if access.buffer.same_as(image)
        for index, extent in zip(access.indices, image.shape, strict=True)
    )


def _padding_of(node: Node, nodes: list[Node]) -> list[Node]:
    """The stages that only `node` reads, and that only put a value around or between elements."""

    def is_padding(stage: Stage) -> bool:
        value = getattr(stage.block.body, "value", None)
        return is_choice(value) and not stage.reduction and len(find(value, tvm.ir.Call)) == 1

    return [other for other in nodes if other.readers == [node] and is_padding(other.stage)]


def _readers_first(groups: list[Group]) -> list[Group]:
    """The reductions from the last to the first, and then the rest, their epilogues among them.

    `cache_read` takes a copy's extents from the loops of the operand's writer. If those are fused
    already and symbolic, it finds formulas that take TVM minutes to lower.
    """
    reducing = [group for group in groups if any(node.stage.reduction for node in group.nodes)]
    return [*reversed(reducing), *(group for group in groups if group not in reducing)]


@contextlib.contextmanager
def _attempt(nodes: list[Node], variation: Variation) -> Iterator[None]:
    """Every primitive keeps the function right, so one that TVM refuses only ends the rule."""
    try:
        yield
    except RuntimeError as error:  # a refusal, or one of TVM's internal checks
        raise_if_interrupted()
        cause = " ".join(str(error).rpartition("Error message:")[2].split())
        is_harmless = variation != NO_VARIATION or any(is_empty(node.stage) for node in nodes)
        note_fault(nodes[-1].stage, cause, is_harmless)


class _Scheduler:
    def __init__(self, sch: s_tir.Schedule, setting: Setting) -> None:
        self._sch, self._setting = sch, setting
        self._machine, self._variation = setting.machine, setting.variation
        self._epilogues: set[Node] = set()

    def group(self, group: Group) -> None:
        names = ", ".join(node.stage.block.name_hint for node in group.nodes)
        LOG.info("%s: together, in tiles of %s", names, " x ".join(map(str, group.tile.values())))
        tasks, partial = share_loops(self._sch, group)
        inside = group.nodes if partial is None else group.nodes[:-1]
        for node in inside:
            self.stage(node, inside, is_alone=False)
        if partial is not None:
            self._sch.annotate(partial, FINISH, 1)
            self._block(partial, None, is_alone=False)
            self._block(group.nodes[-1].block, None, is_alone=True, may_split=False)
        has_product = any(plan_contraction(node.stage, self._setting) for node in group.nodes)
        is_long = has_product or max(group.tile.values()) > 1
        tasks = tasks if is_long else in_runs(self._sch, tasks)
        use_threads(self._sch, tasks, self._variation)

    def stage(self, node: Node, peers: Collection[Node], is_alone: bool) -> None:
        """`peers` are the stages that stand in the same loops."""
        if node not in self._epilogues and not is_empty(node.stage):
            epilogue = epilogue_of(node)
            self._block(node.block, epilogue if epilogue in peers else None, is_alone)

    def _block(
        self, block: SBlockRV, epilogue: Node | None, is_alone: bool, may_split: bool = True
    ) -> None:
        nest = Nest(self._sch, block, self._variation)
        is_reduction = nest.stage.block.init is not None
        note_rule(self._sch.get(block), "a reduction" if is_reduction else "elementwise", log=False)
        if not is_reduction:
            tasks = schedule_spatial(nest, self._machine)
        elif (tiled := self._tiled(nest, epilogue and epilogue.block, is_alone)) is not None:
            tasks = self._with_copies(tiled)
            if epilogue:
                self._epilogues.add(epilogue)
                note_rule(epilogue.stage, "an epilogue")
        else:
            nest = nest.with_periods_apart(math.inf)
            if is_alone and may_split:
                nest = self._for_dots(nest)
                self._split_first(nest)
                return
            tasks = schedule_reduction(nest, self._machine)
        if is_alone:
            use_threads(self._sch, tasks, self._variation)

    def _for_dots(self, nest: Nest) -> Nest:
        """The nest of a product with few columns, once its sum is contiguous in both operands."""
        stage, setting = nest.stage, self._setting._replace(can_copy=nest.can_copy)
        if fold_of(stage) is None or len(stage.spatial) < 2:
            return nest
        dots, outputs = plan_dots(stage, setting), guess(stage.spatial)
        if not dots.transposed or dots.cost * self._machine.lanes > 4 * outputs:
            return nest
        [access] = dots.transposed
        copy = copy_of(nest, access, stage.reduction)
        self._with_copies(
            Tiled(Tasks([], 0), [], [] if access.buffer in setting.constants else [copy])
        )
        return nest.again()

    def _split_first(self, nest: Nest) -> None:
        if (shares := split_among_threads(nest, self._machine)) is not None:
            self._sch.annotate(shares, FINISH, 1)
            self._block(shares, None, is_alone=True, may_split=False)
        self._block(nest.block, None, is_alone=True, may_split=False)

    def _tiled(self, nest: Nest, epilogue: SBlockRV | None, is_alone: bool) -> Tiled | None:
        """Give a window or a contraction its register tile."""
        setting = self._setting._replace(can_copy=nest.can_copy)
        if is_alone and (window := plan_window(nest.stage, setting)) is not None:
            note_rule(nest.stage, "a window")
            return schedule_window(nest, window, setting, epilogue)
        if (given := regrouped(nest, setting, epilogue, is_alone)) is None:
            return None
        note_rule(nest.stage, "a contraction", given.plan.tile)
        return schedule_contraction(given, setting, is_alone)

    def _with_copies(self, tiled: Tiled) -> Tasks:
        for block in tiled.outer:
            self._sch.annotate(block, FINISH, 1)
            self._block(block, None, is_alone=True)
        for block in tiled.inner:
            self._block(block, None, is_alone=False)
        return tiled.tasks
