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


class Machines:
    """Calls a module's `main` on NumPy arrays, from any number of threads."""

    def __init__(self, module: tvm.runtime.Module, fixed_shapes: bool) -> None:
        configure_threads()
        self._module = module
        self._gpu = _cuda.first_gpu() if any(True for _ in _cuda.device_modules(module)) else None
        # TVM's pool keeps a block of every size that it has ever been asked for.
        self._allocator = "pooled" if fixed_shapes else "naive"
        # A virtual machine serves one call at a time. A lock instead could be held across a fork.
        with COMPILING:  # LLVM makes the machine code when it is first looked up
            self._idle = [self._start()]

    def _start(self) -> Any:
        machine = relax.VirtualMachine(self._module, self._gpu or tvm.cpu(), self._allocator)
        return machine, machine["main"]

    def __call__(self, arrays: Sequence[np.ndarray]) -> Any:
        try:
            machine, main = self._idle.pop()
        except IndexError:
            machine, main = self._start()
        if self._gpu is None:
            result = taking_numpy(main, [(array.shape, array.dtype) for array in arrays])(*arrays)
        else:
            result = main(*[on_device(self._gpu, array) for array in arrays])
        self._idle.append((machine, main))
        # Copies, because a result may be a view of an input or of a weight.
        return tuple(map(_copy, result)) if isinstance(result, Sequence) else _copy(result)


def _copy(tensor: Any) -> np.ndarray:
    return tvm.runtime.Tensor.numpy(tensor)
