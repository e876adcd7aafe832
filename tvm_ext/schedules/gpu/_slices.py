"""Slices of a product's factor in shared memory."""

import itertools
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import tvm
from tvm import tirx

from ..._tirkit import Buffer, Index, T, scratch
from ._vectors import VECTOR_BYTES


class SliceLayout(NamedTuple):
    """`extent` rows or columns of the result, by `depth` steps of the sum."""

    dtype: str
    extent: int
    depth: int
    along_the_sum: bool  # whether neighbouring steps are neighbours in memory, or else places

    @property
    def lanes(self) -> int:
        """The elements in 128 bits."""
        return VECTOR_BYTES // int(tvm.DataType(self.dtype).itemsize)

    @property
    def line(self) -> int:
        return self.depth if self.along_the_sum else self.extent

    @property
    def stride(self) -> int:
        """Of a line. The padding spreads the lines over the banks, and keeps them aligned."""
        return self.line + self.lanes

    @property
    def size(self) -> int:
        return self.extent * self.depth // self.line * self.stride

    @property
    def bytes(self) -> int:
        return self.size * VECTOR_BYTES // self.lanes


class Slices(NamedTuple):
    """A ring of slices, from element `start` of `buffer` on."""

    layout: SliceLayout
    buffer: Buffer
    start: int

    def offset(self, slot: Index, place: Index, step: Index) -> tirx.Expr:
        outer, inner = (place, step) if self.layout.along_the_sum else (step, place)
        return self.start + slot * self.layout.size + outer * self.layout.stride + inner


def allocate_slices(layouts: Sequence[SliceLayout], slots: int = 1) -> list[Slices]:
    """A ring for each of `layouts`, which have one dtype.

    The memory is dynamic, as only that may exceed 48 KiB. It is one buffer, as TVM would let
    several overlap within a loop.
    """
    *starts, end = itertools.accumulate((slots * x.size for x in layouts), initial=0)
    buffer = scratch(end, layouts[0].dtype, "shared.dyn")
    return [Slices(x, buffer, start) for x, start in zip(layouts, starts, strict=True)]


@contextmanager
def own_barriers() -> Iterator[None]:
    """TVM adds no barrier within this frame. It cannot tell the slots of a ring apart."""
    with T.attr(tirx.const(0), "hand_threaded", 0):
        yield
