"""128-bit moves between global memory and a thread's registers.

Only the moves are vectors. A GPU computes lane by lane in any case, and TVM's vector arithmetic
fails for several dtypes.
"""

from collections.abc import Callable, Sequence
from typing import Any

import tvm
from tvm import tirx

from ..._tirkit import Buffer, T, allocate, int64, simplify, size, store, when

VECTOR_BYTES = 16


def item_bytes(buffer: Buffer) -> int:
    return int(tvm.DataType(str(buffer.dtype)).itemsize)


def is_dense(buffer: Buffer) -> bool:
    """Whether `buffer` is a plain row-major array of scalars in global memory."""
    return (
        len(buffer.shape) > 0
        and not len(buffer.strides)
        and isinstance(buffer.elem_offset, tirx.IntImm)
        and buffer.elem_offset.value == 0
        and buffer.scope() == "global"
        and tvm.DataType(str(buffer.dtype)).lanes == 1
    )


def is_aligned(pointers: Sequence[tirx.Expr]) -> tirx.Expr:
    """Whether all may be used for vectors."""
    address = tirx.const(0, "uint64")
    for pointer in pointers:
        # A cast in the generated C, as TVM's passes fail on a reinterpreted pointer.
        address = address | tirx.call_pure_extern("uint64", "(size_t)", pointer)
    return (address & tirx.const(VECTOR_BYTES - 1, "uint64")).equal(tirx.const(0, "uint64"))


def each_lane(lanes: int) -> Any:
    """A loop that the device's compiler unrolls. TVM would lower each copy of the body anew."""
    return T.unroll(int64(0), int64(lanes), annotations={"pragma_unroll_explicit": 0})


class Span:
    """Run number `number` of `lanes` elements, in dense buffers that are all of one size.

    It moves as vectors if it is whole and the buffers are aligned, which an array from DLPack need
    not be. Otherwise it moves an element at a time.
    """

    def __init__(self, buffers: Sequence[Buffer], number: tirx.Expr, lanes: int) -> None:
        self._first, self._lanes = number * lanes, lanes
        self._count = simplify(size(buffers[0].shape))
        self._divides = simplify((self._count % lanes).equal(0))
        aligned = is_aligned([buffer.data for buffer in buffers])
        self._fast = tirx.all(aligned, self.has(int64(lanes - 1)))

    def has(self, lane: tirx.Expr) -> tirx.Expr:
        if isinstance(self._divides, tirx.IntImm) and self._divides.value:
            return self._divides
        return self._first + lane < self._count

    def registers(self, like: Buffer) -> Buffer:
        return allocate(self._lanes, str(like.dtype), "local", VECTOR_BYTES)

    def load(self, buffer: Buffer) -> Buffer:
        held = self.registers(buffer)
        self._move(buffer, lambda lane, at: store(held, [lane], buffer[tuple(at)]))
        return held

    def store(self, buffer: Buffer, held: Buffer) -> None:
        self._move(buffer, lambda lane, at: store(buffer, at, held[lane]))

    def _move(self, buffer: Buffer, move: Callable[[tirx.Expr, list[tirx.Expr]], None]) -> None:
        def one(lane: tirx.Expr) -> None:
            # The whole offset goes in the last index: TVM cannot always merge split ones again.
            move(lane, [*[int64(0)] * (len(buffer.shape) - 1), self._first + lane])

        width = min(self._lanes, VECTOR_BYTES // item_bytes(buffer))
        with T.If(self._fast):
            with T.Then():
                for start in range(0, self._lanes, width):
                    with T.vectorized(int64(0), int64(width)) as lane:
                        one(lane + start)
            with T.Else(), each_lane(self._lanes) as lane, when(self.has(lane)):
                one(lane)
