"""Where a model's time goes, kernel by kernel."""

import math
import time
from collections import defaultdict
from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import relax

from .._threads import configure_threads
from .._tirkit import resolve_target
from ..kernels import DEPTH
from ..pipeline import get_pipeline

_RUNS = 20


class KernelTime(NamedTuple):
    name: str
    shapes: str  # of its first input and of its result
    calls: int
    seconds: float  # of all its calls in one run of the model, each at its fastest
    operations: int  # that it carries out; 0 if not known


def profile(mod: tvm.IRModule, inputs: Sequence[np.ndarray]) -> list[KernelTime]:
    """The kernels of `mod`'s main function, the slowest first."""
    target = resolve_target("llvm")
    configure_threads()
    lowered = get_pipeline(target)(mod)
    depths = {name.name_hint: int(f.attrs.get(DEPTH, 0)) for name, f in lowered.functions_items()}
    machine = relax.VirtualMachine(tvm.compile(lowered, target, relax_pipeline=None), tvm.cpu())
    starts: list[float] = []
    calls: list[tuple[str, list[tuple[int, ...]], float]] = []

    def observe(_function: Any, name: str, before: bool, _result: Any, *arguments: Any) -> int:
        if before:
            starts.append(time.perf_counter())
        else:
            seconds = time.perf_counter() - starts.pop()
            shapes = [tuple(x.shape) for x in arguments if isinstance(x, tvm.runtime.Tensor)]
            if name in depths and shapes:
                calls.append((name, shapes, seconds))
        return 0  # go on with the call

    machine.set_instrument(observe)
    for _ in range(_RUNS):
        machine["main"](*inputs)
    each_run = len(calls) // _RUNS
    totals: dict[tuple[str, str], list[Any]] = defaultdict(lambda: [0, 0.0, 0])
    for position, (name, shapes, _) in enumerate(calls[:each_run]):
        total = totals[name, f"{list(shapes[0])} -> {list(shapes[-1])}"]
        total[0] += 1
        total[1] += min(seconds for _, _, seconds in calls[position::each_run])
        total[2] += 2 * depths[name] * math.prod(shapes[-1])
    return sorted(
        (KernelTime(*key, *total) for key, total in totals.items()), key=lambda k: -k.seconds
    )


def peak_rate() -> float:
    """Operations a second in a matrix product that stays in the caches, on every thread."""
    rows, size = 1680 * tvm.runtime.num_threads(), 192
    x = relax.Var("x", relax.TensorType((rows, size), "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        builder.emit_func_output(relax.op.matmul(x, relax.const(np.ones((size, size), "float32"))))
    (kernel,) = profile(builder.get(), [np.ones((rows, size), "float32")])
    return kernel.operations / kernel.seconds
