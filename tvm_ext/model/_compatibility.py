"""What compiled code needs of a machine, and whether this one has it."""

import functools
import hashlib
import platform
import re
import sys
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from tvm.target import Target, codegen

from .._tirkit import cpu_features, is_cpu, resolve_target
from .._tvm import SUPPORTED
from ..runtime import local_arch, missing_cuda

# LLVM lists a CPU's preferences beside its instructions. One that is missed here costs a recompile.
_PREFERENCE = re.compile(
    r"(slow|fast|faster|false-deps|prefer|tuning|no-bypass|use|allow|idiv.|fuse|sbb|lea|pad)-"
    r"|.*fusion$|vzeroupper$|branch-hint$|ermsb$|fsrm$"
)


def _instructions(target: Target) -> set[str]:
    return {feature for feature in cpu_features(target) if not _PREFERENCE.match(feature)}


@functools.cache
def _software() -> dict[str, str]:
    # Any change to tvm_ext may mend a kernel or alter how it is called, whatever the version says.
    digest = hashlib.sha256()
    for source in sorted(Path(__file__).parents[1].rglob("*.py")):
        digest.update(source.read_bytes())
    versions = {name: metadata.version(name) for name in SUPPORTED}
    return {**versions, "tvm_ext": digest.hexdigest()[:16]}


def needs(target: Target) -> dict[str, Any]:
    """What the code that we now compile for `target` needs of a machine, as plain JSON values."""
    triple = codegen.llvm_get_system_triple()
    native = is_cpu(target) and target.attrs.get("mtriple", triple) == triple
    foreign = target.attrs.get("mtriple", target.kind.name)
    cuda = target.kind.name == "cuda"
    return {
        **_software(),
        **({"gpu": str(target.attrs["arch"])} if cuda else {}),
        "platform": f"{sys.platform} {platform.machine()}" if native or cuda else str(foreign),
        "instructions": sorted(_instructions(target)) if native else [],
    }


def _gpu_incompatibility(arch: str) -> str | None:
    def generation(name: str) -> int:
        return int(re.sub(r"\D", "", name) or 0)

    if (reason := missing_cuda()) is not None:
        return reason
    return f"this one is {local_arch()!r}" if generation(local_arch()) < generation(arch) else None


def incompatibility(needed: Mapping[str, Any]) -> str | None:
    """Why code with these `needs` cannot run here, or `None` if it can."""
    here = needs(resolve_target("llvm"))
    for name in sorted((here.keys() | needed.keys()) - {"instructions", "gpu"}):
        if needed.get(name) != here.get(name):
            return f"it is for {name!s} {needed.get(name)!r}, and this is {here.get(name)!r}"
    if "gpu" in needed and (reason := _gpu_incompatibility(str(needed["gpu"]))) is not None:
        return f"it is for a CUDA GPU, {needed['gpu']!r}, and {reason}"
    listed = needed.get("instructions")
    if not isinstance(listed, list):
        return "it does not say which instructions it uses"
    missing = sorted(set(map(str, listed)) - set(here["instructions"]))
    return f"it uses instructions that this CPU lacks: {missing}" if missing else None
