"""A pool of virtual machines for one compiled module."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tvm
from tvm import relax

from .._lock import COMPILING
from .._threads import configure_threads, sharing_cores
from ..runtime import taking_numpy, trim_heap
from ._results import Results

Observer: TypeAlias = Callable[..., int]  # as `VirtualMachine.set_instrument` takes it


def start_machine(
    module: tvm.runtime.Module, device: tvm.runtime.Device, observer: Observer | None
) -> Any:
    """The `main` of a new virtual machine, which keeps its buffers between calls.

    The pipeline rounds dynamic sizes, so their number is bounded.
    """
    machine = relax.VirtualMachine(module, device, "pooled")
    if observer is not None:
        machine.set_instrument(observer)
    return machine["main"]


def free_blocks_with(pool: object) -> None:
    """All models share one pooled allocator, which gives nothing back until it is told to."""

    def free() -> None:
        tvm.get_global_func("vm.builtin.memory_manager.clear")()
        trim_heap()

    weakref.finalize(pool, free).atexit = False


class VMPool:
    """Calls a module's `main` on NumPy arrays and then its weights, from any number of threads."""

    def __init__(
        self,
        module: tvm.runtime.Module,
        weights: Any,
        threads: int | None,
        observer: Observer | None = None,
    ) -> None:
        configure_threads(threads or 1)
        self._module, self._weights = module, weights
        self._threads, self._observer = threads, observer
        self._results = Results()
        # A virtual machine serves one call at a time. A lock instead could be held across a fork.
        with COMPILING:  # LLVM makes the machine code when it is first looked up
            self._idle = [self._start()]
        free_blocks_with(self)

    def _start(self) -> Any:
        return sharing_cores(start_machine(self._module, tvm.cpu(), self._observer), self._threads)

    def __call__(self, arrays: Sequence[np.ndarray], _device: None = None) -> Any:
        try:
            main = self._idle.pop()
        except IndexError:
            main = self._start()
        main_on_arrays = taking_numpy(main, [(array.shape, array.dtype) for array in arrays])
        result: Any = main_on_arrays(*arrays, self._weights)
        self._idle.append(main)
        if isinstance(result, tvm.runtime.Tensor):
            return self._results([result], [*arrays, self._weights])[0]
        return tuple(self._results(result, [*arrays, self._weights]))
