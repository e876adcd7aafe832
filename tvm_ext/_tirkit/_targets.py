"""What a target name means, and what a target has."""

import contextlib
import difflib
import functools
import json
import platform
import re
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any, TypeAlias

import tvm
from tvm.target import Target, codegen

from ..errors import InvalidTypeError, InvalidValueError

TargetLike: TypeAlias = str | dict[str, Any] | Target

HOST_PLATFORM = f"{sys.platform} {platform.machine()}"
_OLDEST_CUDA = "sm_80"
_TRIPLES = ("aarch64-linux-gnu", "x86_64-linux-gnu")  # that an `mcpu` alone may imply
# Instructions that a CPU is given if Linux lists them, though LLVM does not know its model.
_VECTORS = ("avx", "fma", "f16c", "avx2", "avx512f", "avx512bw", "avx512dq", "avx512vl")
# For each kind of machine, the instructions that LLVM may emit and a hypervisor may hide, as LLVM
# names them. Linux's name is the same but for underscores, or else is in `_LINUX_NAMES`.
_OPTIONAL = {
    "x86_64": (
        *_VECTORS,
        *("avxvnni", "avxvnniint8", "avxvnniint16", "avxifma", "avxneconvert", "avx512vnni"),
        *("avx512bf16", "avx512fp16", "avx512cd", "avx512ifma", "avx512vbmi", "avx512vbmi2"),
        *("avx512bitalg", "avx512vpopcntdq", "gfni", "bmi", "bmi2", "lzcnt", "movbe", "popcnt"),
        *("ssse3", "sse4.1", "sse4.2", "sse4a", "amx-tile", "amx-bf16", "amx-int8", "amx-fp16"),
    ),
    "aarch64": ("dotprod", "i8mm", "bf16", "fullfp16", "sve", "sve2"),
}
_LINUX_NAMES = {
    **{"bmi": "bmi1", "lzcnt": "abm", "sse4.1": "sse41", "sse4.2": "sse42"},
    **{"dotprod": "asimddp", "fullfp16": "asimdhp"},
}


def resolve_target(target: TargetLike) -> Target:
    """A `Target` with what the user left open filled in from this machine.

    "llvm" with no CPU named is this host's CPU, and a CPU alone implies Linux on its kind of
    machine. "cuda" with no `arch` is the first GPU, or sm_80.
    """
    if not isinstance(target, str | dict | Target):
        kind = type(target).__name__
        raise InvalidTypeError(f"target must be a string, a dict or a Target, not {kind}")
    config: Any = {"kind": target} if target in ("cuda", "llvm") else target
    if isinstance(config, dict) and config.get("kind") == "cuda" and "arch" not in config:
        config = {**config, "arch": _cuda_arch()}
    config = _with_triple(config)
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


def _with_triple(config: Any) -> Any:
    """`config`, with the triple that its `mcpu` implies. TVM would log an error, and go on."""
    fields = config.export() if isinstance(config, Target) else config
    if isinstance(config, str):
        with contextlib.suppress(ValueError):
            fields = json.loads(config)
    if not isinstance(fields, Mapping) or fields.get("kind") != "llvm":
        return config
    name, given = fields.get("mcpu") or "generic", fields.get("mtriple")
    if not (isinstance(name, str) and isinstance(given, str | None)):
        return config
    if name == "native" and not given:
        return {**fields, "mcpu": _host_cpu()["mcpu"]}
    host = codegen.llvm_get_system_triple()
    triples = [given] if given else [host, *_TRIPLES]
    if (triple := next((x for x in triples if name in _cpu_names(x)), None)) is None:
        near = difflib.get_close_matches(name, {n for x in triples for n in _cpu_names(x)}, 1)
        raise InvalidValueError(
            f"target: LLVM knows no mcpu {name!r} for {given or 'x86-64 or 64-bit Arm'}"
            + (f"; did you mean {near[0]!r}?" if near else "")
        )
    return config if triple in (given, host) else {**fields, "mtriple": triple}


@functools.cache
def _cpu_names(triple: str) -> frozenset[str]:
    target = Target({"kind": "llvm", "mtriple": triple})
    try:  # first, as asking for the names would crash
        tvm.get_global_func("codegen.llvm_target_enabled")(str(target))
    except RuntimeError:
        raise InvalidValueError(f"target: LLVM knows no mtriple {triple!r}") from None
    return frozenset({"generic", *map(str, codegen.llvm_get_cpu_archlist(target))})


def is_bare_cpu(target: Target) -> bool:
    """Whether `target` is LLVM for this host's kind of machine, with no CPU named."""
    host_triple = codegen.llvm_get_system_triple()
    named = target.attrs.get("mcpu") or target.attrs.get("mattr")
    return is_cpu(target) and not named and target.attrs.get("mtriple", host_triple) == host_triple


def platform_of(target: Target) -> str:
    """What a CPU target's code runs on, as `sys.platform` and `platform.machine()` say it there."""
    host = codegen.llvm_get_system_triple()
    if (triple := str(target.attrs.get("mtriple", host))) == host:
        return HOST_PLATFORM
    linux = re.fullmatch(r"(x86_64|aarch64)(-\w+)?-linux(-gnu)?", triple)
    return f"linux {linux[1]}" if linux else triple


def _cuda_arch() -> str:
    device = tvm.cuda()
    return "sm_" + device.compute_version.replace(".", "") if device.exist else _OLDEST_CUDA


@functools.cache
def _host_cpu() -> dict[str, Any]:
    config = {"mcpu": codegen.llvm_get_system_cpu()}
    cpuinfo, optional = Path("/proc/cpuinfo"), _OPTIONAL.get(platform.machine(), ())
    line = cpuinfo.exists() and re.search(r"^(flags|Features)\s*:(.*)", cpuinfo.read_text(), re.M)
    if line:
        # LLVM goes by the CPU's model, but a hypervisor may hide some of a model's instructions,
        # and a model that is newer than LLVM gets none.
        flags = set(line[2].replace("_", "").split())
        present = {
            name for name in optional if _LINUX_NAMES.get(name, name.replace("-", "")) in flags
        }
        model = set(codegen.llvm_get_cpu_features(Target({"kind": "llvm", **config})))
        wanted = present & (model | {*_VECTORS})
        if changes := [name for name in optional if (name in wanted) != (name in model)]:
            config["mattr"] = [("+" if name in wanted else "-") + name for name in changes]
    return config


def is_cpu(target: Target) -> bool:
    return bool(target.kind.name == "llvm")


def is_gpu(target: Target) -> bool:
    return "gpu" in target.keys
