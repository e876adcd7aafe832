"""Running a function so that a missed or a stray store shows."""

from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tvm.target import Target

from .._threads import configure_threads
from .._tirkit import is_cpu, tir
from ..errors import UnsupportedError
from ..runtime import ArrayType, compile_scheduled, first_gpu, missing_cuda, on_device, taking_numpy
from ._emulator import EMULATED, Emulator, missing_compiler

# Writes the second list of arrays from the first.
Kernel = Callable[[Sequence[np.ndarray], Sequence[np.ndarray]], None]

TARGETS = ("llvm", EMULATED, "cuda")
_GUARD_BYTES = 4096  # on each side of each array
_FILLER = 0xA5
_ALIGNMENT = 64  # which a kernel that we did not schedule assumes


class StrayStoreError(Exception):
    """A kernel wrote outside its results."""


def available_targets() -> list[str]:
    """The targets that `check_op` can run on this machine.

    "llvm" is always one. "cuda-emulated" runs the CUDA source on the CPU, and needs a C++
    compiler. "cuda" needs a GPU and nvcc.
    """
    return [target for target in TARGETS if why_missing(target) is None]


def why_missing(target: str) -> str | None:
    if target == EMULATED:
        return missing_compiler()
    return missing_cuda() if target == "cuda" else None


def compile_kernel(func: tir.PrimFunc, target: Target) -> Kernel:
    """Compile `func` as it stands, for this machine's CPU or GPU."""
    func = func.with_attr("global_symbol", "main")
    if target.kind.name == "cuda":
        return _on_gpu(func, target)
    if not is_cpu(target):
        raise UnsupportedError(
            f"target must be one of {available_targets()}, not {target.kind.name}"
        )
    configure_threads()
    return _on_cpu(compile_scheduled(func, target).jit()["main"])


def emulate_kernel(func: tir.PrimFunc) -> dict[str, Kernel]:
    """A GPU-scheduled `func` on the CPU, in each order of threads, by the words for that order."""
    emulator = Emulator(func.with_attr("global_symbol", "main"))

    def in_order(backwards: bool) -> Kernel:
        def main(*arrays: Any) -> None:
            emulator.set_backwards(backwards)
            emulator.module["main"](*arrays)

        return _on_cpu(main)

    return {"": in_order(False), ", threads in reverse order": in_order(True)}


def _on_cpu(main: Callable[..., None]) -> Kernel:
    def kernel(inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        arrays = [*inputs, *outputs]
        taking_numpy(main, [(array.shape, array.dtype) for array in arrays])(*arrays)

    return kernel


def _on_gpu(func: tir.PrimFunc, target: Target) -> Kernel:
    device = first_gpu()
    main = compile_scheduled(func, target).jit()["main"]

    def kernel(inputs: Sequence[np.ndarray], outputs: Sequence[np.ndarray]) -> None:
        arrays = [*inputs, *outputs]
        tensors = [on_device(device, array) for array in arrays]
        main(*tensors)
        for array, tensor in zip(arrays, tensors, strict=True):
            array[...] = tensor.numpy()

    return kernel


class _Guarded:
    """An array of filler, with more filler on both sides."""

    def __init__(self, shape: tuple[int, ...], dtype: np.dtype) -> None:
        size = int(np.prod(shape)) * dtype.itemsize
        raw = np.full(size + 2 * _GUARD_BYTES + _ALIGNMENT, _FILLER, np.uint8)
        start = _GUARD_BYTES + -raw.ctypes.data % _ALIGNMENT
        self.array = raw[start : start + size].view(dtype).reshape(shape)
        self._guards = raw[:start], raw[start + size :]

    def is_intact(self) -> bool:
        return all((guard == _FILLER).all() for guard in self._guards)


def run(
    kernel: Kernel, inputs: Sequence[np.ndarray], outputs: Sequence[ArrayType]
) -> list[np.ndarray]:
    given = [_Guarded(array.shape, array.dtype) for array in inputs]
    for guarded, array in zip(given, inputs, strict=True):
        guarded.array[...] = array
    results = [_Guarded(*output) for output in outputs]
    for guarded in results:
        if "float" in guarded.array.dtype.name:
            guarded.array[...] = -12345  # as a float the filler is tiny, and would pass for 0
    kernel([guarded.array for guarded in given], [guarded.array for guarded in results])
    if not all(guarded.is_intact() for guarded in given + results):
        raise StrayStoreError("the kernel stores outside its arguments")
    if any(a.array.tobytes() != b.tobytes() for a, b in zip(given, inputs, strict=True)):
        raise StrayStoreError("the kernel changes an input")
    return [guarded.array for guarded in results]
