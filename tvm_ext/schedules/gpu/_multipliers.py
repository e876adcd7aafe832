"""The two ways for a block to multiply slices: in each thread's registers, or on tensor cores."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from tvm import tirx

from ..._tirkit import (
    NARROW_FLOATS,
    Buffer,
    Index,
    T,
    allocate,
    dtype_of,
    int64,
    loop,
    scratch,
    store,
)
from ._launch import THREADS, WARP
from ._products import Product
from ._slices import Slices
from ._thread_groups import barrier
from ._vectors import VECTOR_BYTES, each_lane, item_bytes

# It is called with the row, the column and the sum of each of a thread's results.
_Take = Callable[[tirx.Expr, tirx.Expr, tirx.Expr], None]
_Element = Callable[[tirx.Expr, tirx.Expr], tirx.Expr]  # of a factor, by its place and its step
SIDE = 16  # of the square of a block's threads, and of a tensor core's fragment
RUN = 4  # neighbours in shared memory, which a thread reads at once
RESULT_BYTES = THREADS // WARP * SIDE * SIDE * 4  # of shared memory, for the tensor cores' sums


class Shape(NamedTuple):
    rows: int
    columns: int


class Registers:
    """Each thread has `counts` rows by columns of the sums."""

    SHAPES: Sequence[Shape] = [
        Shape(rows, columns) for rows in (128, 64, 32, 16) for columns in (128, 64, 32, 16)
    ]

    def __init__(self, factors: Sequence[Slices], thread: tirx.Expr) -> None:
        self._factors, self._threads = factors, (thread // SIDE, thread % SIDE)
        self.counts = [x.layout.extent // SIDE for x in factors]
        self._sums = allocate(self.counts[0] * self.counts[1], factors[0].layout.dtype, "local")
        with each_lane(self.counts[0] * self.counts[1]) as i:
            store(self._sums, [i], 0)

    def __getitem__(self, at: tuple[tirx.Expr, tirx.Expr]) -> tirx.Expr:
        return self._sums[at[0] * self.counts[1] + at[1]]

    def __setitem__(self, at: tuple[tirx.Expr, tirx.Expr], value: tirx.Expr) -> None:
        store(self._sums, [at[0] * self.counts[1] + at[1]], value)

    def place(self, side: int, i: tirx.Expr) -> tirx.Expr:
        """This thread's row or column number `i`. Neighbouring threads use different banks."""
        run = 1 if self._factors[side].layout.along_the_sum else min(self.counts[side], RUN)
        return (i // run * SIDE + self._threads[side]) * run + i % run

    def _read(self, side: int, slot: Index, first: tirx.Expr) -> _Element:
        """This thread's part of `RUN` steps, in registers. nvcc would not join the loads itself."""
        factor, count = self._factors[side], self.counts[side]
        held = allocate(count * RUN, factor.layout.dtype, "local", VECTOR_BYTES)
        along = factor.layout.along_the_sum
        lines, line = (count, RUN) if along else (RUN, count)
        width = min(line, RUN)
        is_vector = width > 1 and item_bytes(held) * RUN == VECTOR_BYTES
        with each_lane(lines) as outer, each_lane(line // width) as piece:
            i, step = (outer, piece * width) if along else (piece * width, outer)
            at = factor.offset(slot, self.place(side, i), first + step)
            with T.vectorized(int64(0), int64(width)) if is_vector else each_lane(width) as lane:
                store(held, [outer * line + piece * width + lane], factor.buffer[at + lane])
        return lambda i, step: held[i * RUN + step if along else step * count + i]

    def multiply(self, slot: Index = 0) -> None:
        """Add the product of the slices in `slot`."""
        with loop(self._factors[0].layout.depth // RUN) as run:
            left, right = (self._read(side, slot, run * RUN) for side in (0, 1))
            rows, columns = self.counts
            with each_lane(RUN) as step, each_lane(rows) as i, each_lane(columns) as j:
                self[i, j] += left(i, step) * right(j, step)

    def results(self, take: _Take) -> None:
        with each_lane(self.counts[0]) as i, each_lane(self.counts[1]) as j:
            take(self.place(0, i), self.place(1, j), self[i, j])


def without_widening(product: Product) -> Product | None:
    """The product of 16-bit factors, if its own are those as float32."""
    sides = product.left, product.right
    found = {dtype_of(x.value.value) if isinstance(x.value, tirx.Cast) else None for x in sides}
    if len(found) > 1 or not found <= {*NARROW_FLOATS} or dtype_of(sides[0].value) != "float32":
        return None
    left, right = (side._replace(value=side.value.value) for side in sides)
    return product._replace(left=left, right=right)


class TensorCores:
    """Each warp has up to 2 by 4 fragments of 16 by 16 sums, through CUDA's WMMA."""

    SHAPES: Sequence[Shape] = [
        Shape(rows, columns) for rows in (128, 64) for columns in (128, 64, 32)
    ]
    _WARPS = 4, 2  # down and across
    _FRAGMENT = SIDE * SIDE

    def __init__(self, factors: Sequence[Slices], thread: tirx.Expr) -> None:
        self._factors, self._thread, warp = factors, thread, thread // WARP
        self._counts = [
            x.layout.extent // (SIDE * warps) for x, warps in zip(factors, self._WARPS, strict=True)
        ]
        self._firsts = [
            number * (count * SIDE)
            for number, count in zip(
                (warp // self._WARPS[1], warp % self._WARPS[1]), self._counts, strict=True
            )
        ]
        # Allocated after the loop, it would become a slice's buffer, whose type TVM then rejects.
        self._passing = scratch(THREADS // WARP * self._FRAGMENT, "float32", "shared.dyn")
        self._sums = self._fragments(self._counts[0] * self._counts[1], "float32", "accumulator")
        with each_lane(self._counts[0] * self._counts[1]) as i:
            self._call("fill_fragment", self._sums, i, tirx.const(0, "float32"))

    def _fragments(self, count: int, dtype: str, use: str) -> Buffer:
        return allocate(count * self._FRAGMENT, dtype, f"wmma.{use}")

    def _call(self, name: str, fragments: Buffer, number: tirx.Expr, *rest: object) -> None:
        function = getattr(T, f"tvm_{name}")
        T.evaluate(function(fragments.data, SIDE, SIDE, SIDE, number.astype("int32"), *rest))

    def _load(self, side: int, slot: Index, step: tirx.Expr) -> Buffer:
        factor, use = self._factors[side], ("matrix_a", "matrix_b")[side]
        held = self._fragments(self._counts[side], factor.layout.dtype, use)
        stride = factor.layout.stride
        order = "row_major" if factor.layout.along_the_sum == (side == 0) else "col_major"
        with each_lane(self._counts[side]) as i:
            first = factor.offset(slot, self._firsts[side] + i * SIDE, step)
            # With `address_of`, TVM would drop the load as having no effect.
            source = factor.buffer.access_ptr("r", offset=first, extent=(SIDE - 1) * stride + SIDE)
            self._call("load_matrix_sync", held, i, source, stride, order)
        return held

    def multiply(self, slot: Index) -> None:
        with each_lane(self._factors[0].layout.depth // SIDE) as part:
            left, right = (self._load(side, slot, part * SIDE) for side in (0, 1))
            with each_lane(self._counts[0]) as i, each_lane(self._counts[1]) as j:
                sums = self._sums.data, (i * self._counts[1] + j).astype("int32")
                factors = left.data, i.astype("int32"), right.data, j.astype("int32")
                T.evaluate(T.tvm_mma_sync(*sums, *factors, *sums))

    def results(self, take: _Take) -> None:
        """Which thread holds which sum is not documented, so they go through shared memory."""
        passing = self._passing
        barrier()  # TVM may give it the memory of the slices
        first = self._thread // WARP * self._FRAGMENT
        with each_lane(self._counts[0]) as i, each_lane(self._counts[1]) as j:
            target = passing.access_ptr("w", offset=first, extent=self._FRAGMENT)
            self._call(
                "store_matrix_sync", self._sums, i * self._counts[1] + j, target, SIDE, "row_major"
            )
            barrier()
            with T.serial(int64(0), int64(self._FRAGMENT // WARP)) as turn:
                at = turn * WARP + self._thread % WARP
                row, column = (
                    self._firsts[0] + i * SIDE + at // SIDE,
                    self._firsts[1] + j * SIDE + at % SIDE,
                )
                take(row, column, passing[first + at])
            barrier()
