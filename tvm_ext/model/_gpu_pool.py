"""Virtual machines for a module that is compiled for CUDA, on whichever GPU a call is made."""

import math
import threading
import weakref
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import tvm

from .._lock import COMPILING
from .._tirkit import next_power_of_two, viewed_as
from ..runtime import DTYPE_NAMES, DeviceArray, DeviceResult, Event, on_device
from ._vm_pool import Observer, free_blocks_with, start_machine


def _bytes(tensor: Any) -> int:
    return math.prod(tensor.shape) * np.dtype(str(tensor.dtype)).itemsize


class _Machine:
    """One virtual machine, with device memory for the inputs that come from the host."""

    def __init__(self, main: Any, device: tvm.runtime.Device) -> None:
        self.main, self._device = main, device
        self._staging: dict[int, tvm.runtime.Tensor] = {}

    def argument(self, number: int, array: np.ndarray | DeviceArray) -> Any:
        if isinstance(array, DeviceArray) or not array.size:
            return on_device(self._device, array)
        if number not in self._staging or _bytes(self._staging[number]) < array.nbytes:
            size = next_power_of_two(array.nbytes)
            self._staging[number] = tvm.runtime.empty((size,), "uint8", self._device)
        view = viewed_as(self._staging[number], array.shape, DTYPE_NAMES[array.dtype])
        return view.copyfrom(array)


def _own(result: Any, given: Sequence[Any]) -> DeviceResult:
    """A result may be a view of an input or of a weight, and is then copied."""
    if any(0 <= result.data_ptr() - x.data_ptr() < _bytes(x) for x in given):
        result = tvm.runtime.Tensor.copyto(result, result.device)
    return DeviceResult(result)


class _Loans:
    """Callers' arrays that queued kernels still read. Freed, their memory could be given out."""

    def __init__(self) -> None:
        self._held: list[tuple[Event, Sequence[Any]]] = []
        self._lock = threading.Lock()

    def hold(self, tensors: Sequence[Any]) -> None:
        """Keep `tensors` for what has been launched, and let go of those whose kernels are done."""
        with self._lock:
            self._held = [loan for loan in self._held if not loan[0].has_passed()]
            if tensors:
                self._held.append((Event(), tensors))

    def settle(self) -> None:
        while self._held:
            self._held[-1][0].wait()
            self._held.pop()


class GPUPool:
    """As `VMPool`. Each GPU gets the weights once, whichever threads call."""

    def __init__(
        self, module: tvm.runtime.Module, weights: np.ndarray, observer: Observer | None = None
    ) -> None:
        self._module, self._weights, self._observer = module, weights, observer
        self._uploaded: dict[int, tvm.runtime.Tensor] = {}
        self._idle: dict[int, list[_Machine]] = {}
        self._loans = _Loans()
        weakref.finalize(self, self._loans.settle).atexit = False
        free_blocks_with(self)

    @contextmanager
    def _machine(self, device: tvm.runtime.Device) -> Iterator[_Machine]:
        idle = self._idle.setdefault(device.index, [])
        try:
            machine = idle.pop()
        except IndexError:
            with COMPILING:
                if device.index not in self._uploaded:
                    self._uploaded[device.index] = on_device(device, self._weights)
                machine = _Machine(start_machine(self._module, device, self._observer), device)
        yield machine
        idle.append(machine)

    def __call__(
        self, arrays: Sequence[np.ndarray | DeviceArray], device: tvm.runtime.Device
    ) -> Any:
        lent = [array.tensor for array in arrays if isinstance(array, DeviceArray)]
        with self._machine(device) as machine:
            given = [machine.argument(number, array) for number, array in enumerate(arrays)]
            given.append(self._uploaded[device.index])
            try:
                result = machine.main(*given)
                results = result if isinstance(result, Sequence) else [result]
                taken = [_own(x, given) if lent else tvm.runtime.Tensor.numpy(x) for x in results]
            finally:
                self._loans.hold(lent)
        return tuple(taken) if isinstance(result, Sequence) else taken[0]
