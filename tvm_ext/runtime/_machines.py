"""Running compiled Relax code."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax

from . import _cuda
from ._arrays import taking_numpy
from ._device_arrays import on_device
from ._lock import COMPILING
from ._threads import configure_threads

_Shapes = list[tuple[int, ...]]


class Machines:
    """Calls a module's `main` on NumPy arrays, from any number of threads."""

    def __init__(self, module: tvm.runtime.Module, fixed_shapes: bool) -> None:
        configure_threads()
        self._module = module
        self._gpu = _cuda.first_gpu() if any(True for _ in _cuda.device_modules(module)) else None
        self._fixed_shapes = fixed_shapes
        self._last_shapes: _Shapes | None = None
        self._pooled_shapes: _Shapes | None = None
        # A virtual machine serves one call at a time. A lock instead could be held across a fork.
        self._idle: dict[str, list[Any]] = {"pooled": [], "naive": []}
        allocator = "pooled" if fixed_shapes else "naive"
        with COMPILING:  # LLVM makes the machine code when it is first looked up
            self._idle[allocator].append(self._start(allocator))

    def _start(self, allocator: str) -> Any:
        machine = relax.VirtualMachine(self._module, self._gpu or tvm.cpu(), allocator)
        return machine, machine["main"]

    def _allocator(self, shapes: _Shapes) -> str:
        """TVM's pool keeps a block of every size that it has ever been asked for, while without it
        fresh pages can take a third of a call. So only the sizes that last came twice running
        get the pool."""
        last, self._last_shapes = self._last_shapes, shapes
        if self._fixed_shapes or shapes == self._pooled_shapes:
            return "pooled"
        if shapes != last:
            return "naive"
        if self._pooled_shapes is not None:
            tvm.get_global_func("vm.builtin.memory_manager.clear")()  # of its unused blocks
        self._pooled_shapes = shapes
        return "pooled"

    def __call__(self, arrays: Sequence[np.ndarray]) -> Any:
        allocator = self._allocator([array.shape for array in arrays])
        try:
            machine, main = self._idle[allocator].pop()
        except IndexError:
            machine, main = self._start(allocator)
        if self._gpu is None:
            result = taking_numpy(main, [(array.shape, array.dtype) for array in arrays])(*arrays)
        else:
            result = main(*[on_device(self._gpu, array) for array in arrays])
        self._idle[allocator].append((machine, main))
        # Copies, because a result may be a view of an input or of a weight.
        return tuple(map(_copy, result)) if isinstance(result, Sequence) else _copy(result)


def _copy(tensor: Any) -> np.ndarray:
    return tvm.runtime.Tensor.numpy(tensor)
