"""What a CPU target has, as the schedules need to know it."""

import functools
from typing import NamedTuple

import psutil
from tvm.target import Target, codegen

_VECTOR_BITS = {"avx": 256, "avx2": 256, "avx512f": 512}  # SSE and NEON have 128


class Machine(NamedTuple):
    vector_bits: int
    registers: int  # for vectors
    masked_bits: int | None = None  # of the narrowest element that it can load under a mask
    cores: int = 1
    features: frozenset[str] = frozenset()  # by LLVM's names

    @staticmethod
    def of(target: Target) -> "Machine":
        # TVM's own llvm_get_vector_width answers 512 for x86 CPUs that have only AVX2.
        found = cpu_features(target)
        bits = max((bits for name, bits in _VECTOR_BITS.items() if name in found), default=128)
        masked = 8 if "avx512bw" in found else 32 if "avx" in found else None
        cores = int(target.attrs.get("num-cores", 0)) or psutil.cpu_count(logical=False) or 1
        registers = 16 if "sse2" in found and bits < 512 else 32
        return Machine(bits, registers, masked, cores, found)

    @property
    def is_arm(self) -> bool:
        return "neon" in self.features

    @property
    def steps_per_load(self) -> int:
        """The steps of a sum for which a product loads a row's data at once.

        Arm multiplies a vector by any one lane of another, where x86 needs a load for each.
        """
        return self.lanes if self.is_arm else 1

    @property
    def cache_bytes(self) -> int:
        """A core's second-level cache. LLVM does not say; this is the least that its peers have."""
        if self.is_arm:  # four Cortex-A72 share 1 MiB, and an A76 or an N1 may have only 256 KiB
            return 2**19 if "i8mm" in self.features else 2**18
        return 2**20 if self.vector_bits >= 512 else 2**19

    @property
    def has_free_masks(self) -> bool:
        """Whether a load or a store under a mask costs no more than a plain one."""
        return self.masked_bits == 8

    @property
    def lanes(self) -> int:
        """How many float32 fill a register."""
        return self.vector_bits // 32

    @property
    def permutation(self) -> str | None:
        """LLVM's intrinsic that picks a register's float32 lanes by indices in another."""
        if "avx512f" in self.features:
            return "llvm.x86.avx512.permvar.sf.512"
        return "llvm.x86.avx2.permps" if "avx2" in self.features else None

    def width(self, channels: int) -> int:
        """The widest vector of float32 that `channels` can fill.

        It is never 2: TVM may give such a variable the storage of an int64, and then fails.
        """
        return min(self.lanes, 1 << channels.bit_length() - 1) if channels >= 4 else 1


def cpu_features(target: Target) -> frozenset[str]:
    """LLVM's features for the target's CPU, with the changes that its `mattr` makes."""
    return _cpu_features(str(target))


@functools.cache
def _cpu_features(description: str) -> frozenset[str]:
    target = Target(description)
    changes = [str(change) for change in target.attrs.get("mattr", ())]
    found = {*map(str, codegen.llvm_get_cpu_features(target))}
    found |= {change[1:] for change in changes if change.startswith("+")}
    return frozenset(found - {change[1:] for change in changes if change.startswith("-")})
