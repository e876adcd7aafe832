"""The kernels and the weights as object files. LLVM writes them, so no compiler is needed."""

import re
from collections.abc import Mapping
from pathlib import Path

import numpy as np
import tvm
import tvm_ffi
from tvm.target import Target

from .._tirkit import callee_of, find, tir
from ..collectives import INTO, RETURNING
from ..errors import UnsupportedError
from ..ops import NEXT_KEY
from ..pipeline import Compiler, generate_code
from ..runtime import write_object
from ..schedules import any_alignment

_MOST_BYTES = 2**31 - 2**27  # of weights: code reaches its data by offsets of 32 bits
_REASONS = {
    NEXT_KEY: "it draws random numbers with no seed",
    **dict.fromkeys((INTO, RETURNING), "it has a collective, which needs MPI"),
}
# The pointers that TVM's runtime fills in when it loads a library, and our function for each.
_POINTERS = {
    "__TVMBackendParallelLaunch": "launch",
    "__TVMBackendAllocWorkspace": "allocate",
    "__TVMBackendFreeWorkspace": "release",
}
_RAISE = re.compile(r'"[^"]*"|(@TVMFFIErrorSetRaisedFromCStrParts\b)')  # but not in a string
_DEFINITION = re.compile(
    r"^define (?:weak|linkonce_odr|dllexport)(?: dso_local| dllexport)*( [^@]*@\w*)", re.M
)


def needs_runtime(function: str) -> UnsupportedError:
    cause = f"it calls {function!r}, which only TVM's runtime has"
    return UnsupportedError(_REASONS.get(function, cause))


def _standing_alone(source: str, name: str) -> str:
    """LLVM's text of some kernels, which now calls `runtime.c` and shows no name but theirs."""

    def linkage(head: re.Match[str]) -> str:
        return f"define {'hidden' if f'@__tvm_ffi_{name}__' in head[1] else 'internal'}{head[1]}"

    source = _DEFINITION.sub(linkage, source)
    for pointer, ours in _POINTERS.items():
        function = f"@{name}__{ours}"
        bound = f"@{pointer} = private constant ptr {function}\ndeclare hidden void {function}()"
        source = re.sub(rf"^@{pointer} = .*", bound, source, flags=re.M)
    return _RAISE.sub(lambda found: f"@{name}__raise" if found[1] else found[0], source)


def _assemble(source: str, path: Path, room: int = 0) -> None:
    text = path.with_suffix(".ll")
    text.write_text(source, encoding="utf-8")
    write_object(tvm_ffi.load_module(text, keep_module_alive=False), path, room)
    text.unlink()


def write_kernels(
    mod: tvm.IRModule, target: Target, name: str, symbols: Mapping[str, str], folder: Path
) -> list[Path]:
    """Compile the PrimFuncs that `symbols` names, and those that they call, on every core."""
    kernels = {}
    for var, func in mod.functions_items():
        if isinstance(func, tir.PrimFunc):
            func = any_alignment(func)  # those that compute sizes have had no schedule
            func = func.without_attr("global_symbol").without_attr("tirx.is_entry_func")
            symbol = symbols.get(var.name_hint)
            kernels[var] = func if symbol is None else func.with_attr("global_symbol", symbol)
    used = {var: kernels[var] for var in kernels if var.name_hint in symbols}
    while callees := set(find(list(used.values()), tvm.ir.GlobalVar)) - used.keys():
        used |= {var: kernels[var] for var in callees}
    for call in find(list(used.values()), tvm.ir.Call):
        if callee_of(call).endswith("packed"):
            raise needs_runtime(str(getattr(call.args[0], "value", call.args[0])))
    paths: list[Path] = []

    def write(library: tvm.runtime.Module, names: list[str]) -> tvm.runtime.Module:
        paths.append(path := folder / f"{names[0]}.o")
        _assemble(_standing_alone(library.inspect_source("ll"), name), path)
        return library

    with Compiler(target, write) as compiler:
        left = compiler.with_kernels_compiled(tvm.IRModule(used))
    rest = {var: f for var, f in used.items() if isinstance(left[var], tir.PrimFunc)}
    if rest:
        write(generate_code(tvm.IRModule(rest), target).mod, ["rest"])
    return sorted(paths)


def write_weights(block: np.ndarray, target: Target, name: str, folder: Path) -> Path:
    """An object that defines the bytes `<name>__weights`."""
    if block.size > _MOST_BYTES:
        raise UnsupportedError(
            f"its weights take {block.size / 2**30:.1f} GiB, and a program holds under 2 GiB"
        )
    data, path, symbol = folder / "weights.bin", folder / f"{name}_weights.o", f"{name}__weights"
    data.write_bytes(block.data)
    place = "".join(f"\\5C{byte:03o}" for byte in bytes(data))  # any path is only digits so
    lines = [".section .rodata", ".balign 64", f".globl {symbol}", f".hidden {symbol}"]
    lines += [f"{symbol}:", f".incbin \\22{place}\\22", ".text"]
    assembly = "".join(f'module asm "{line}"\n' for line in lines)
    _assemble(f'target triple = "{target.attrs["mtriple"]}"\n{assembly}', path, block.size)
    data.unlink()
    return path
