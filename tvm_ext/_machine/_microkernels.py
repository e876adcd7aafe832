"""The table of micro-kernels: the instructions that multiply and add in a register tile."""

import contextlib
import functools
import itertools
from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeAlias

import numpy as np
import tvm
from tvm import tirx

from .._tirkit import T, dtype_of, lanes_of, splat
from ._cpu import Machine

# From a vector of sums, a word of data in every lane and a vector of words of weights, to new sums.
_Instructions: TypeAlias = Callable[[tirx.Expr, tirx.Expr, tirx.Expr], tirx.Expr]


class MicroKernel(NamedTuple):
    """One step of a product: a row of `n` sums each gain `k` terms.

    The weights of a step are packed as `[n, k]`, so a lane's word holds neighbours along the sum.
    """

    name: str
    features: frozenset[str]  # LLVM's names for what the CPU must have
    data: str
    weight: str
    total: str
    instructions: _Instructions
    n: int | None = None  # None if it takes vectors of any width
    k: int = 1
    # An instruction that takes two steps at once, for a block of two rows by two columns. Each of
    # its vectors is a 2 x 2 matrix: of sums by row, of words by row, and of words by column.
    for_blocks: _Instructions | None = None
    # What a vector of words of data must go through, for a step to take one from its lane.
    for_lanes: Callable[[tirx.Expr], tirx.Expr] = lambda words: words
    cost: float = 1  # of a step, in multiply-adds of float32 vectors
    spare_registers: int = 0  # for its intermediate results and constants
    saturates: bool = False  # it is exact only if int16 holds the sum of any two products
    # Its set-up and release, which stand around a tile's sum.
    scope: Callable[[], contextlib.AbstractContextManager[object]] = contextlib.nullcontext

    def meaning(self, sums: np.ndarray, data: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """What its steps make of `sums[m, n]`, `data[m, k]` and `weights[n, k]`."""
        sums, data, weights = (x.astype(self.total) for x in (sums, data, weights))
        for i, j, step in itertools.product(*map(range, (*sums.shape, data.shape[1]))):
            sums[i, j] += data[i, step] * weights[j, step]
        return sums

    @property
    def m(self) -> int:
        """The rows that its best instruction takes."""
        return 1 if self.for_blocks is None else 2

    def add(self, total: tirx.Expr, word: tirx.Expr, weights: tirx.Expr) -> tirx.Expr:
        """The code of a step. With `k` over 1, a word is an int32 that holds `k` elements."""
        return self.instructions(
            total, *map(self._elements, (splat(word, lanes_of(total)), weights))
        )

    def add_block(self, total: tirx.Expr, data: tirx.Expr, weights: tirx.Expr) -> tirx.Expr:
        assert self.for_blocks is not None
        return self.for_blocks(total, self._elements(data), self._elements(weights))

    def _elements(self, words: tirx.Expr) -> tirx.Expr:
        narrow = f"int{32 // self.k}x{lanes_of(words) * self.k}"
        return words if self.k == 1 else tirx.reinterpret(narrow, words)


def _multiply_add(total: tirx.Expr, data: tirx.Expr, weights: tirx.Expr) -> tirx.Expr:
    return data * weights + total


def _dot(name: str, total: tirx.Expr, data: tirx.Expr, weights: tirx.Expr) -> tirx.Expr:
    return tirx.call_llvm_pure_intrin(total.ty, name, total, data, weights)


def _pairs(name: str, total: tirx.Expr, data: tirx.Expr, weights: tirx.Expr) -> tirx.Expr:
    return total + tirx.call_llvm_pure_intrin(total.ty, name, data, weights)


def _pairs_of_pairs(
    name: str, widen: _Instructions, total: tirx.Expr, data: tirx.Expr, weights: tirx.Expr
) -> tirx.Expr:
    lanes = 2 * lanes_of(total)
    pairs = tirx.call_llvm_pure_intrin(f"int16x{lanes}", name, data, weights)
    return widen(total, pairs, splat(tirx.const(1, "int16"), lanes))


# TVM has no LLVM type for vectors of bfloat16, so the instruction is called through this function.
_DPBF16PS = """
define linkonce_odr <16 x float> @tvm_ext_dpbf16ps(
    <16 x float> %s, <32 x i16> %x, <32 x i16> %w) #0 {
  %a = bitcast <32 x i16> %x to <32 x bfloat>
  %b = bitcast <32 x i16> %w to <32 x bfloat>
  %sums = call <16 x float> @llvm.x86.avx512bf16.dpbf16ps.512(
    <16 x float> %s, <32 x bfloat> %a, <32 x bfloat> %b)
  ret <16 x float> %sums
}
define linkonce_odr i32 @tvm_ext_free_registers() #0 {
  call void asm sideeffect "", "REGISTERS"()
  ret i32 0
}
declare <16 x float> @llvm.x86.avx512bf16.dpbf16ps.512(<16 x float>, <32 x bfloat>, <32 x bfloat>)
attributes #0 = { "target-features"="+avx512bf16" "min-legal-vector-width"="512" }
""".replace("REGISTERS", ",".join(f"~{{zmm{n}}}" for n in range(32)))


@contextlib.contextmanager
def _with_dpbf16ps() -> Iterator[None]:
    with T.attr(0, "pragma_import_llvm", tvm.ir.StringImm(_DPBF16PS)):
        # LLVM would keep an epilogue's constants in registers, and spill the sums instead.
        T.evaluate(tirx.call_extern("int32", "tvm_ext_free_registers"))
        yield


def _bfloat16_rows() -> Iterator[MicroKernel]:
    def step(total: tirx.Expr, data: tirx.Expr, weights: tirx.Expr) -> tirx.Expr:
        return tirx.call_pure_extern(dtype_of(total), "tvm_ext_dpbf16ps", total, weights, data)

    features, dtypes = frozenset({"avx512bf16"}), ("bfloat16", "bfloat16", "float32")
    row = MicroKernel("vdpbf16ps", features, *dtypes, step, n=16, k=2, scope=_with_dpbf16ps)
    # By cpufp's figures, it has twice float32's rate on AMD's CPUs, which alone have SSE4a, and
    # half of it on Intel's.
    yield row._replace(features=features | {"sse4a"})
    yield row._replace(cost=4)


def _x86_rows(
    n: int, needs: tuple[str, str], pmaddwd: str, pmaddubsw: str
) -> Iterator[MicroKernel]:
    """Those for vectors of `n` sums. `needs` are the features of the last two instructions."""
    vnni = functools.partial(_dot, f"llvm.x86.avx512.vpdpbusd.{32 * n}")
    for features in [{"avx512f", "avx512vl", "avx512vnni"}, *[{"avx2", "avxvnni"}] * (n < 16)]:
        row = MicroKernel("vpdpbusd", frozenset(features), "uint8", "int8", "int32", vnni, n, k=4)
        yield row
        yield row._replace(data="int8", weight="uint8", instructions=lambda s, x, w: vnni(s, w, x))
    pairs = functools.partial(_pairs, f"llvm.x86.{pmaddwd}")
    row = MicroKernel("pmaddwd", frozenset(needs[:1]), "int16", "int16", "int32", pairs, n, k=2)
    yield row._replace(spare_registers=1)
    # Signed data may take it too: what lets it be used also says that the data is never negative.
    for data in ("uint8", "int8"):
        fours = functools.partial(_pairs_of_pairs, f"llvm.x86.{pmaddubsw}", pairs)
        row = MicroKernel("pmaddubsw", frozenset(needs[1:]), data, "int8", "int32", fours, n, k=4)
        yield row._replace(cost=1.5, spare_registers=4, saturates=True)


# LLVM takes a pair from a lane only of a vector of bfloat16, which the fence makes it keep.
_BFDOT = """
define linkonce_odr <4 x float> @tvm_ext_bfdot(<4 x float> %s, <8 x i16> %w, <8 x i16> %x) #0 {
  %a = bitcast <8 x i16> %w to <8 x bfloat>
  %b = bitcast <8 x i16> %x to <8 x bfloat>
  %sums = call <4 x float> @llvm.aarch64.neon.bfdot(
    <4 x float> %s, <8 x bfloat> %a, <8 x bfloat> %b)
  ret <4 x float> %sums
}
define linkonce_odr <4 x i32> @tvm_ext_pairs(<4 x i32> %words) #0 {
  %loaded = bitcast <4 x i32> %words to <8 x bfloat>
  %held = call <8 x bfloat> @llvm.arithmetic.fence(<8 x bfloat> %loaded)
  %same = bitcast <8 x bfloat> %held to <4 x i32>
  ret <4 x i32> %same
}
declare <8 x bfloat> @llvm.arithmetic.fence(<8 x bfloat>)
declare <4 x float> @llvm.aarch64.neon.bfdot(<4 x float>, <8 x bfloat>, <8 x bfloat>)
attributes #0 = { "target-features"="+bf16,+neon" }
"""


def _arm_rows() -> Iterator[MicroKernel]:
    """The data is the last operand, which is the one that these can take from a lane."""

    def neon(name: str) -> _Instructions:
        return functools.partial(_dot, f"llvm.aarch64.neon.{name}")

    def swapped(name: str) -> _Instructions:
        return lambda total, data, weights: neon(name)(total, weights, data)

    def bfdot(total: tirx.Expr, data: tirx.Expr, weights: tirx.Expr) -> tirx.Expr:
        return tirx.call_pure_extern(dtype_of(total), "tvm_ext_bfdot", total, weights, data)

    for sign, data, weight in (
        ("s", "int8", "int8"),
        ("u", "uint8", "uint8"),
        ("us", "uint8", "int8"),
    ):
        dot = swapped(f"{sign}dot") if data == weight else neon("usdot")
        row = MicroKernel(
            f"{sign}dot", frozenset({"dotprod"}), data, weight, "int32", dot, n=4, k=4
        )
        if data == weight:
            yield row
        # It has twice the rate, and half of that gain goes into putting its operands in blocks.
        row = row._replace(name=f"{sign}mmla", features=frozenset({"dotprod", "i8mm"}), cost=0.75)
        yield row._replace(for_blocks=neon(row.name))
    row = MicroKernel("bfdot", frozenset({"bf16"}), "bfloat16", "bfloat16", "float32", bfdot, 4, 2)
    row = row._replace(for_lanes=lambda x: tirx.call_pure_extern("int32x4", "tvm_ext_pairs", x))
    yield row._replace(scope=lambda: T.attr(0, "pragma_import_llvm", tvm.ir.StringImm(_BFDOT)))


FMA = MicroKernel("fma", frozenset(), "float32", "float32", "float32", _multiply_add)

MICROKERNELS = (
    FMA,
    *_arm_rows(),
    *_bfloat16_rows(),
    *_x86_rows(4, ("sse2", "ssse3"), "sse2.pmadd.wd", "ssse3.pmadd.ub.sw.128"),
    *_x86_rows(8, ("avx2", "avx2"), "avx2.pmadd.wd", "avx2.pmadd.ub.sw"),
    *_x86_rows(16, ("avx512bw", "avx512bw"), "avx512.pmaddw.d.512", "avx512.pmaddubs.w.512"),
)


def microkernels_of(machine: Machine, lanes: int) -> list[MicroKernel]:
    """The rows that `machine` has for vectors of `lanes` sums, the cheapest for each term first."""
    rows = [r for r in MICROKERNELS if r.n in (None, lanes) and r.features <= machine.features]
    return sorted(rows, key=lambda row: row.cost / row.k)


def microkernel_for(
    machine: Machine, data: str, weight: str, total: str, has_small_products: bool = False
) -> MicroKernel | None:
    """The cheapest that is exact for operands of these dtypes, which it may want widened.

    `has_small_products` says that the data is never negative, and int16 holds any two products.
    """
    rows = (
        row
        for row in microkernels_of(machine, machine.lanes)
        if row.total == total
        and np.can_cast(data, row.data)
        and np.can_cast(weight, row.weight)
        and (has_small_products or not row.saturates)
    )
    return next(rows, None)


def multiplies_bfloat16(machine: Machine) -> bool:
    """Whether a product of bfloat16 is faster than one of float32."""
    return microkernel_for(machine, "bfloat16", "bfloat16", "float32") is not FMA
