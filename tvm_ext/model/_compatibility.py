"""What compiled code needs of a machine, and whether this one has it."""

import functools
import hashlib
import re
from collections.abc import Mapping
from importlib import metadata
from pathlib import Path
from typing import Any

from tvm.target import Target

from .._files import Contents
from .._machine import cpu_features
from .._tirkit import HOST_PLATFORM, is_cpu, platform_of, resolve_target
from .._tvm import SUPPORTED
from ..runtime import local_arch, missing_gpu

# LLVM lists a CPU's preferences beside its instructions. One that is missed here costs a recompile.
_PREFERENCE = re.compile(
    r"(slow|fast|faster|false-deps|prefer|tuning|no-bypass|use|allow|idiv.|fuse|sbb|lea|pad)-"
    r"|.*fusion$|vzeroupper$|branch-hint$|ermsb$|fsrm$"
)
# Instructions for the system, for caches and for cryptography, which LLVM emits only by name.
_NEVER_EMITTED = re.compile(
    r"(adx|aes|cldemote|clflushopt|clwb|clzero|enqcmd|fsgsbase|fxsr|hreset|invpcid|kl|lwp"
    r"|movdir64b|movdiri|mwaitx|pclmul|pconfig|pku|ptwrite|rdpid|rdpru|rdrnd|rdseed|rtm|serialize"
    r"|sgx|sha|sha512|shstk|sm3|sm4|tsxldtrk|uintr|usermsr|vaes|vpclmulqdq|waitpkg|wbnoinvd"
    r"|widekl|xsave.*)$"
)
# AMD's SSE4a, which LLVM uses for a rare shuffle: `extrq`, `insertq`, `movntsd` and `movntss`.
_SSE4A = re.compile(rb"[\x66\xf2][\x40-\x4f]?\x0f[\x78\x79]|[\xf2\xf3][\x40-\x4f]?\x0f\x2b")


def _instructions(target: Target) -> set[str]:
    features = cpu_features(target)
    return {x for x in features if not _PREFERENCE.match(x) and not _NEVER_EMITTED.match(x)}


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
    on_cpu, cuda = is_cpu(target), target.kind.name == "cuda"
    other = HOST_PLATFORM if cuda else str(target.attrs.get("mtriple", target.kind.name))
    return {
        **_software(),
        **({"gpu": str(target.attrs["arch"])} if cuda else {}),
        "platform": platform_of(target) if on_cpu else other,
        "instructions": sorted(_instructions(target)) if on_cpu else [],
    }


def _gpu_incompatibility(arch: str) -> str | None:
    def generation(name: str) -> int:
        return int(re.sub(r"\D", "", name) or 0)

    if (reason := missing_gpu()) is not None:
        return reason
    return f"this one is {local_arch()!r}" if generation(local_arch()) < generation(arch) else None


def incompatibility(needed: Mapping[str, Any], library: Contents | None = None) -> str | None:
    """Why code with these `needs` cannot run here, or `None`. `library` is that code."""
    here = needs(resolve_target("llvm"))
    for name in sorted((here.keys() | needed.keys()) - {"instructions", "gpu"}):
        if needed.get(name) != here.get(name):
            return f"it is for {name!s} {needed.get(name)!r}, and this is {here.get(name)!r}"
    if "gpu" in needed and (reason := _gpu_incompatibility(str(needed["gpu"]))) is not None:
        return f"it is for a CUDA GPU, {needed['gpu']!r}, and {reason}"
    listed = needed.get("instructions")
    if not isinstance(listed, list):
        return "it does not say which instructions it uses"
    missing = set(map(str, listed)) - set(here["instructions"])
    if "sse4a" in missing and library is not None and not _SSE4A.search(library):
        missing.remove("sse4a")
    return f"it uses instructions that this CPU lacks: {sorted(missing)}" if missing else None
