"""What a target name means, and what a target has."""

import functools
import platform
from pathlib import Path
from typing import Any, TypeAlias

import tvm
from tvm.target import Target, codegen

from ..errors import InvalidTypeError, InvalidValueError

TargetLike: TypeAlias = str | dict[str, Any] | Target

_OLDEST_CUDA = "sm_80"


def resolve_target(target: TargetLike) -> Target:
    """A `Target` with what the user left open filled in from this machine.

    "llvm" with no CPU named is this host's CPU. "cuda" with no `arch` is the first GPU, or sm_80.
    """
    if not isinstance(target, str | dict | Target):
        kind = type(target).__name__
        raise InvalidTypeError(f"target must be a string, a dict or a Target, not {kind}")
    config: Any = {"kind": target} if target in ("cuda", "llvm") else target
    if isinstance(config, dict) and config.get("kind") == "cuda" and "arch" not in config:
        config = {**config, "arch": _cuda_arch()}
    try:
        resolved = config if isinstance(config, Target) else Target(config)
    except (ValueError, TypeError, RuntimeError) as error:
        cause = str(error).strip().partition("\n")[0]
        raise InvalidValueError(f"target {target!r} is not one that TVM knows: {cause}") from None
    if not is_cpu(resolved):
        return resolved
    config = {"mtriple": codegen.llvm_get_system_triple(), **resolved.export()}
    names_host = config.get("mcpu") == _host_cpu()["mcpu"] and "mtriple" not in resolved.attrs
    if is_bare_cpu(resolved) or (names_host and not config.get("mattr")):
        config |= _host_cpu()
    return Target(config)


def is_bare_cpu(target: Target) -> bool:
    """Whether `target` is LLVM for this host's kind of machine, with no CPU named."""
    host_triple = codegen.llvm_get_system_triple()
    named = target.attrs.get("mcpu") or target.attrs.get("mattr")
    return is_cpu(target) and not named and target.attrs.get("mtriple", host_triple) == host_triple


def _cuda_arch() -> str:
    device = tvm.cuda()
    return "sm_" + device.compute_version.replace(".", "") if device.exist else _OLDEST_CUDA


@functools.cache
def _host_cpu() -> dict[str, Any]:
    config = {"mcpu": codegen.llvm_get_system_cpu()}
    cpuinfo = Path("/proc/cpuinfo")
    if platform.machine() == "x86_64" and cpuinfo.exists():
        # LLVM goes by the CPU's model, but a hypervisor may hide some of a model's instructions,
        # and a model that is newer than LLVM gets none.
        flags = set(cpuinfo.read_text().partition("flags")[2].partition("\n")[0].split())
        wanted = ("avx", "fma", "f16c", "avx2", "avx512f", "avx512bw", "avx512dq", "avx512vl")
        model = set(codegen.llvm_get_cpu_features(Target({"kind": "llvm", **config})))
        changes = [name for name in wanted if (name in flags) != (name in model)]
        if changes:
            config["mattr"] = [("+" if name in flags else "-") + name for name in changes]
    return config


def is_cpu(target: Target) -> bool:
    return bool(target.kind.name == "llvm")


def is_gpu(target: Target) -> bool:
    return "gpu" in target.keys
