"""Where each of a function's own buffers lives, and in what shape and type."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import tvm
from tvm import tirx

from ...._machine import FMA
from ...._tirkit import Algebra, Buffer, Index, Poly, accesses, int64, size, tir, working_dtype
from ._marks import MICROKERNEL
from ._tree import Kind, Leaf, Loop, Node


@dataclass
class Placement:
    """Element `indices` of the original buffer is element `indices - origin` of `buffer`."""

    buffer: Buffer
    origin: list[Poly]
    shape: list[Poly]
    dtype: str
    scope: Loop | None = None  # it is made anew in each iteration of this loop
    count: Index = 0  # its elements, in terms that are defined wherever TVM moves it
    slack: int = 0  # elements past the end, so that a last vector may be loaded whole
    padded: bool = False  # a last vector may be stored whole too

    @property
    def bits(self) -> str:
        """The dtype that moves its elements. TVM would widen a temporary buffer of bfloat16."""
        return "uint16" if self.dtype == "bfloat16" else self.dtype


class _Use(NamedTuple):
    path: tuple[Loop, ...]
    leaf: Leaf
    indices: list[Poly]
    writes: bool


class Storage:
    def __init__(
        self, algebra: Algebra, nodes: Sequence[Node], own: Sequence[Buffer], ours: Collection[Node]
    ) -> None:
        """`own` are the function's temporary buffers that nothing but `nodes` touches.

        In those of `nodes` that are `ours`, no iteration leaves anything in one for the next.
        """
        self._ours = ours
        self._algebra = algebra
        self._uses: dict[Buffer, list[_Use]] = {buffer: [] for buffer in own}
        self._scan(nodes, ())
        self._placements = {b: self._placed(b, uses) for b, uses in self._uses.items() if uses}

    def _scan(self, nodes: Sequence[Node], path: tuple[Loop, ...]) -> None:
        for node in nodes:
            if isinstance(node, Loop):
                self._scan(node.body, (*path, node))
                continue
            for number, (buffer, indices) in enumerate(accesses([node.stores, node.conditions])):
                if buffer in self._uses:
                    at = [self._algebra.of(index) for index in indices]
                    self._uses[buffer].append(_Use(path, node, at, number < len(node.stores)))

    def __getitem__(self, buffer: Buffer) -> Placement:
        if buffer not in self._placements:
            self._placements[buffer] = self._whole(buffer)
        return self._placements[buffer]

    def _whole(self, buffer: Buffer) -> Placement:
        shape = [self._algebra.of(extent) for extent in buffer.shape]
        return Placement(buffer, [Poly()] * len(shape), shape, str(buffer.dtype))

    def offset(self, buffer: Buffer, indices: Sequence[tirx.Expr]) -> Poly:
        place = self[buffer]
        at = [self._algebra.of(i) - start for i, start in zip(indices, place.origin, strict=True)]
        return self._algebra.offset(at, place.shape)

    def has_slack(self, load: tvm.ir.TensorLoad, lane: int, last: int | None) -> bool:
        """Whether the lanes up to `last` may be loaded whatever a guard says, as there is room."""
        place, (*outer, index) = self[load.source], map(self._algebra.of, load.indices)
        if place.slack or last is None:
            return bool(place.slack)
        furthest = self._algebra.largest(self._algebra.substitute(index, {lane: Poly.of(last)}))
        is_along_last = all(lane not in self._algebra.variables(own) for own in outer)
        return is_along_last and furthest < (place.shape[-1].constant or 0)

    def has_room(self, store: tir.BufferStore, guard: Poly) -> bool:
        """Whether what `guard` rules out lies past the buffer's end, and yet within its storage."""
        place, algebra = self[store.buffer], self._algebra
        axes = zip(
            map(algebra.of, store.indices),
            store.buffer.shape,
            place.origin,
            place.shape,
            strict=True,
        )
        return place.scope is not None and any(
            guard == index - algebra.of(end)
            and algebra.largest(index - origin) < (kept.constant or 0)
            for index, end, origin, kept in axes
        )

    def made_in(self, loop: Loop | None) -> list[Placement]:
        """The temporary buffers that live in an iteration of `loop`, or else in the function."""
        return [self[b] for b, uses in self._uses.items() if uses and self[b].scope is loop]

    def _placed(self, buffer: Buffer, uses: list[_Use]) -> Placement:
        place = self._whole(buffer)
        if not any(_reads_words(use.leaf, buffer) for use in uses):
            place.dtype = working_dtype(place.dtype)
        shared = [
            loops[0] for loops in zip(*(u.path for u in uses), strict=False) if len(set(loops)) == 1
        ]
        shared = [loop for loop in shared if len(loop.leaves) > 1]
        while shared and shared[0] not in self._ours and shared[-1].kind is not Kind.PARALLEL:
            shared.pop()
        if not shared:
            return place
        place.scope = shared[-1]
        inner = frozenset(loop.symbol for use in uses for loop in use.path[len(shared) :])
        for axis in range(len(place.shape)):
            self._shrink(place, axis, [use.indices[axis] for use in uses], inner)
        vectors = [use.path[-1] for use in uses if use.path[-1].kind is Kind.VECTOR]
        place.slack = 2 * max((loop.count for loop in vectors), default=0)
        extents = zip(place.shape, buffer.shape, strict=True)
        place.count = size([new.constant or old for new, old in extents]) + place.slack
        place.padded = self._is_padded(place, uses, inner)
        return place

    def _shrink(
        self, place: Placement, axis: int, indices: list[Poly], inner: frozenset[int]
    ) -> None:
        """Keep only the range that the loops inside the buffer's scope cover."""

        def is_fixed(term: tuple[int, ...]) -> bool:
            return bool(term) and inner.isdisjoint(self._algebra.variables(Poly([(term, 1)])))

        starts = {Poly(item for item in i.terms.items() if is_fixed(item[0])) for i in indices}
        if len(starts) > 1:
            return
        [start] = starts
        if start:  # a padded window begins before it
            start += min(0, *(index.terms.get((), 0) for index in indices))
        extent = max(self._algebra.largest(index - start) for index in indices) + 1
        # Whole vectors in the last axis keep the rows aligned. Others need no more than they had.
        is_last = axis == len(place.shape) - 1
        if extent < math.inf and (start or is_last or extent < (place.shape[axis].constant or 0)):
            place.origin[axis], place.shape[axis] = start, Poly.of(int(extent))

    def _is_padded(self, place: Placement, uses: list[_Use], inner: frozenset[int]) -> bool:
        """Whether the lanes that the only writer masks off fall on elements that nobody needs."""
        [writer, *others] = [use for use in uses if use.writes] or uses
        loop = writer.path[-1]
        if others or not writer.writes or not writer.indices or loop.kind is not Kind.VECTOR:
            return False
        index, variables = writer.indices[-1] - place.origin[-1], self._algebra.variables
        guards = [guard for guard in writer.leaf.guards if loop.symbol in variables(guard)]
        return self._algebra.largest(index) < (place.shape[-1].constant or 0) and all(
            inner.isdisjoint(variables(guard - index)) for guard in guards
        )


def _reads_words(leaf: Leaf, buffer: Buffer) -> bool:
    """Whether a micro-kernel takes several elements of `buffer` at once, as they lie in memory."""
    is_operand = not any(store.buffer.same_as(buffer) for store in leaf.stores)
    return is_operand and leaf.annotations.get(MICROKERNEL, FMA.name) != FMA.name


def keep_whole(buffer: Buffer) -> tir.Stmt:
    """As `keep_shape`, in a loop, so that TVM takes the region for unbounded from the start.

    It would otherwise join the regions of later accesses, and fail on vectors of two widths.
    """
    i = tirx.Var("i", "int64")
    unknown = tirx.BufferLoad(buffer, [i] * len(buffer.shape)).astype("int64")
    read = tir.Evaluate(tirx.BufferLoad(buffer, [unknown] * len(buffer.shape)))
    return tir.For(i, int64(0), int64(2), tir.ForKind.SERIAL, read)
