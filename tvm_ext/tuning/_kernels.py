"""The kernels of a program, and which of them can be searched."""

from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass

import tvm
from tvm import relax, s_tir, tirx
from tvm.target import Target

from .._tirkit import ALL_DTYPES, find, static
from ..kernels import Choices, Layer, layer_key
from ..pipeline import fused_kernels, has_relax
from ..records import LAYER_KEY, fingerprint, layer_workload
from ..schedules import has_stages, workload_of

_CALLS_OUT = ("tirx.tvm_call_packed", "tirx.tvm_call_cpacked", "tirx.call_extern")


@dataclass
class Kernel:
    name: str
    func: tirx.PrimFunc
    calls: int
    workload: tvm.IRModule | None  # None if it cannot be searched
    obstacle: str = ""
    layer: Layer | None = None  # if the pipeline wrote `func` for one


def kernels_of(program: tirx.PrimFunc | tvm.IRModule, target: Target) -> list[Kernel]:
    """The PrimFuncs that `build` would schedule."""
    if isinstance(program, tirx.PrimFunc):
        return [kernel(str(program.attrs.get("global_symbol", "main")), program)]
    layers: dict[str | None, Layer] = {}

    def note(layer: Layer) -> Choices:
        layers[layer_key(layer)] = layer
        return {}

    def described(name: str, func: tirx.PrimFunc) -> Kernel:
        key, count = str(func.attrs.get(LAYER_KEY, "")), calls[name] or 1
        if key in layers:
            return Kernel(name, func, count, layer_workload(key), layer=layers[key])
        return kernel(name, func, count)

    mod = fused_kernels(program, target, note) if has_relax(program) else program
    functions = sorted(mod.functions_items(), key=lambda item: item[0].name_hint)
    calls = Counter(
        argument.name_hint
        for _, func in functions
        if isinstance(func, relax.Function)
        for call in find(func, relax.Call)
        for argument in call.args
        if isinstance(argument, tvm.ir.GlobalVar)
    )
    return [
        described(name.name_hint, func)
        for name, func in functions
        if isinstance(func, tirx.PrimFunc)
    ]


def kernel(name: str, func: tirx.PrimFunc, calls: int = 1) -> Kernel:
    obstacle = _obstacle(func)
    return Kernel(name, func, calls, None if obstacle else workload_of(func), obstacle)


def distinct(kernels: Iterable[Kernel]) -> list[Kernel]:
    """The first of each set of kernels that share a workload, with the calls of them all."""
    found: dict[Hashable, Kernel] = {}
    for number, new in enumerate(kernels):
        first = found.setdefault(number if new.obstacle else fingerprint(new.workload), new)
        if first is not new:
            first.calls += new.calls
    return list(found.values())


def _obstacle(func: tirx.PrimFunc) -> str:
    buffers = [param for param in func.params if tirx.is_buffer_var(param)]
    extents = [static(dim) for buffer in buffers for dim in buffer.shape]
    if None in extents:
        return "it has symbolic shapes"
    if func.attrs.get("tirx.is_scheduled"):
        return "it is scheduled already"
    if not has_stages(func) or not any(block.iter_vars for block in find(func, s_tir.SBlock)):
        return "it is opaque: it has no block that MetaSchedule can schedule"
    if any(getattr(call.op, "name", "") in _CALLS_OUT for call in find(func, tvm.ir.Call)):
        return "it calls an outside function, which a trial must not run"
    if 0 in extents:
        return "it has an empty argument"
    if len(buffers) < len(func.params) or any(str(b.dtype) not in ALL_DTYPES for b in buffers):
        return "it has an argument that is not a tensor of one of NumPy's dtypes"
    return ""
