"""What CUDA allows a launch, on every GPU from sm_80 up."""

import re
from collections.abc import Mapping

from tvm.target import Target

_EXTENTS = {
    "blockIdx.x": 2**31 - 1,
    "blockIdx.y": 65535,
    "blockIdx.z": 65535,
    "threadIdx.x": 1024,
    "threadIdx.y": 1024,
    "threadIdx.z": 64,
}
_THREADS_PER_BLOCK = 1024
_SHARED_BYTES = 48 * 1024  # for arrays of constant size
_ALL_SHARED_BYTES = 99 * 1024  # with the dynamic ones, on sm_86 and sm_89, which have least


def is_sm80_or_later(target: Target) -> bool:
    """Whether it has `cp.async`, and tensor cores for both 16-bit floats."""
    return int(re.sub(r"\D", "", str(target.attrs.get("arch", ""))) or 0) >= 80


def shared_budget(is_sm80: bool) -> int:
    """The bytes of shared memory that a block may have on every GPU from `sm_80` on, or on any."""
    return _ALL_SHARED_BYTES if is_sm80 else _SHARED_BYTES


def launch_fault(
    extents: Mapping[str, int], shared_bytes: int = 0, dynamic_bytes: int = 0
) -> str | None:
    """Why CUDA would refuse a launch with these extents, by thread tag, or None."""
    threads = 1
    for tag, limit in _EXTENTS.items():
        extent = extents.get(tag, 1)
        if not 1 <= extent <= limit:
            return f"{tag} has extent {extent}, and CUDA allows 1 to {limit}"
        threads *= extent if tag.startswith("thread") else 1
    if threads > _THREADS_PER_BLOCK:
        return f"a block has {threads} threads, and CUDA allows {_THREADS_PER_BLOCK}"
    if shared_bytes > _SHARED_BYTES:
        return f"a block has {shared_bytes} bytes of shared memory, and CUDA allows {_SHARED_BYTES}"
    if (total := shared_bytes + dynamic_bytes) > _ALL_SHARED_BYTES:
        return (
            f"a block has {total} bytes of shared memory, and some GPUs allow {_ALL_SHARED_BYTES}"
        )
    return None
