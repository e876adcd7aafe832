"""A pool of virtual machines for one compiled module."""

import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax

from .._lock import COMPILING
from .._threads import configure_threads, sharing_cores
from ..runtime import device_modules, first_gpu, on_device, taking_numpy, trim_heap

_Shapes = list[tuple[int, ...]]


class VMPool:
    """Calls a module's `main` on NumPy arrays and then its weights, from any number of threads."""

    def __init__(
        self, module: tvm.runtime.Module, weights: Any, fixed_shapes: bool, threads: int | None
    ) -> None:
        configure_threads(threads or 1)
        self._threads = threads
        self._module = module
        self._gpu = first_gpu() if any(True for _ in device_modules(module)) else None
        self._weights = weights if self._gpu is None else on_device(self._gpu, weights)
        self._fixed_shapes = fixed_shapes
        self._last_shapes: _Shapes | None = None
        self._pooled_shapes: _Shapes | None = None
        # A virtual machine serves one call at a time. A lock instead could be held across a fork.
        self._idle: dict[str, list[Any]] = {"pooled": [], "naive": []}
        allocator = "pooled" if fixed_shapes else "naive"
        with COMPILING:  # LLVM makes the machine code when it is first looked up
            self._idle[allocator].append(self._start(allocator))
        weakref.finalize(self, _free_unused_blocks).atexit = False

    def _start(self, allocator: str) -> Any:
        machine = relax.VirtualMachine(self._module, self._gpu or tvm.cpu(), allocator)
        return machine, sharing_cores(machine["main"], self._threads)

    def _allocator(self, shapes: _Shapes) -> str:
        """Reuse buffers only when the input shapes repeat, so that memory stays bounded.

        TVM's pooled allocator keeps a block of every size that it was ever asked for. Without it,
        fresh pages can take a third of a call.
        """
        last, self._last_shapes = self._last_shapes, shapes
        if self._fixed_shapes or shapes == self._pooled_shapes:
            return "pooled"
        if shapes != last:
            return "naive"
        if self._pooled_shapes is not None:
            _free_unused_blocks()
        self._pooled_shapes = shapes
        return "pooled"

    def __call__(self, arrays: Sequence[np.ndarray]) -> Any:
        allocator = self._allocator([array.shape for array in arrays])
        try:
            machine, main = self._idle[allocator].pop()
        except IndexError:
            machine, main = self._start(allocator)
        if self._gpu is None:
            main_on_arrays = taking_numpy(main, [(array.shape, array.dtype) for array in arrays])
            result = main_on_arrays(*arrays, self._weights)
        else:
            result = main(*[on_device(self._gpu, array) for array in arrays], self._weights)
        self._idle[allocator].append((machine, main))
        # Copies, because a result may be a view of an input or of a weight.
        return tuple(map(_copy, result)) if isinstance(result, Sequence) else _copy(result)


def _free_unused_blocks() -> None:
    """All models share one pooled allocator, which gives nothing back until it is told to."""
    tvm.get_global_func("vm.builtin.memory_manager.clear")()
    trim_heap()


def _copy(tensor: Any) -> np.ndarray:
    return tvm.runtime.Tensor.numpy(tensor)
