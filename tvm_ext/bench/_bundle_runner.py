"""Check and time the kernels of the bundle that this file lies in: `python run.py`.

It needs NumPy and what the bundle holds, and neither TVM nor tvm_ext. CuPy and PyTorch are timed
too if they are installed. The exit status is 1 if a check fails, and 2 if the bundle cannot run.
"""

import contextlib
import ctypes
import importlib
import json
import math
import os
import shutil
import statistics
import sys
import zipfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np

FORMAT_VERSION = 1
_CUDART = "libcudart.so.13"
_ROUNDS = 5
_BURST = 20  # launches to each wait, which hides the cost of waiting
Call = Callable[[], object]


class CannotRunError(Exception):
    """The bundle does not fit this machine."""


def _load_cudart() -> None:
    places = [Path(folder, "nvidia", "cu13", "lib") for folder in sys.path]
    if (nvcc := shutil.which("nvcc")) is not None:
        places.insert(0, Path(nvcc).resolve().parents[1] / "lib64")
    for path in [_CUDART, *(str(place / _CUDART) for place in places)]:
        with contextlib.suppress(OSError):
            ctypes.CDLL(path, ctypes.RTLD_GLOBAL)
            return
    raise CannotRunError(f"the CUDA toolkit is missing: {_CUDART} is not on the library path")


class Runtime:
    """TVM's runtime library, and the bundle's kernels loaded by it."""

    def __init__(self, folder: Path, target: str) -> None:
        sys.path.insert(0, str(folder / "lib"))
        os.environ["TVM_FFI_DISABLE_TORCH_C_DLPACK"] = "1"  # which would compile an extension
        self._ffi = ffi = importlib.import_module("tvm_ffi")
        self.is_gpu = target == "cuda"
        self._device = ffi.device("cuda" if self.is_gpu else "cpu")
        ctypes.CDLL(str(folder / "lib" / "libtvm_runtime.so"), ctypes.RTLD_GLOBAL)
        if self.is_gpu:
            self._start_cuda(folder)
        self.kernels = ffi.load_module(str(folder / "kernels.so"))
        self.copy = ffi.get_global_func("runtime.TVMTensorCopyFromTo")

    def _start_cuda(self, folder: Path) -> None:
        try:
            ctypes.CDLL("libcuda.so.1", ctypes.RTLD_GLOBAL)
        except OSError:
            raise CannotRunError("there is no GPU: NVIDIA's driver is not installed") from None
        _load_cudart()
        ctypes.CDLL(str(folder / "lib" / "libtvm_runtime_cuda.so"), ctypes.RTLD_GLOBAL)
        if not self._call("GetDeviceAttr", self._device.dlpack_device_type(), 0, 0):
            raise CannotRunError("there is no GPU: NVIDIA's driver shows no device")
        # The library holds its kernels as source, and TVM asks for them compiled as it loads it.
        binary = (folder / "kernels.fatbin").read_bytes()
        self._ffi.register_global_func("tvm_callback_cuda_compile", lambda _source: binary)

    def _call(self, name: str, *args: Any) -> Any:
        return self._ffi.get_global_func(f"runtime.{name}")(*args)

    def wait(self) -> None:
        self._call("Device_StreamSync", self._device, 0)

    def upload(self, array: np.ndarray, dtype: str) -> Any:
        shape, kind = self._ffi.Shape(array.shape), self._ffi.dtype(dtype)
        tensor = self._call("TVMTensorAllocWithScope", shape, kind, self._device, None)
        self._move("TVMTensorCopyFromBytes", tensor, array)
        return tensor

    def download(self, tensor: Any) -> np.ndarray:
        array = np.empty(tuple(tensor.shape), _storage(str(tensor.dtype)))
        self._move("TVMTensorCopyToBytes", tensor, array)
        if str(tensor.dtype) == "bfloat16":
            return np.asarray(array.astype("uint32") << 16).view("float32")
        return array

    def _move(self, how: str, tensor: Any, array: np.ndarray) -> None:
        if array.size:
            self._call(how, tensor, ctypes.c_void_p(array.ctypes.data), array.nbytes)


def _storage(dtype: str) -> str:
    return "uint16" if dtype == "bfloat16" else dtype


def _fault(got: np.ndarray, low: np.ndarray, high: np.ndarray, stream: bool) -> str | None:
    if stream:
        got, low, high = got.reshape(-1, low.size), low.ravel(), high.ravel()
    elif got.shape != low.shape:
        return f"has shape {got.shape}, and should have {low.shape}"
    wrong = np.asarray(~(((low <= got) & (got <= high)) | (np.isnan(got) & np.isnan(low))))
    if not wrong.any():
        return None
    first = int(wrong.argmax())
    least, most = low.flat[first % low.size], high.flat[first % low.size]
    return (
        f"is wrong in {wrong.sum()} of {wrong.size} elements. Element {first} is "
        f"{got.flat[first]}, and should be from {least} to {most}"
    )


def _check(runtime: Runtime, job: dict[str, Any], arrays: Any) -> tuple[str | None, list[Any]]:
    """What is wrong with one call, if anything, and the call's arguments."""
    tensors = [
        runtime.upload(np.resize(arrays[x["data"]], x["shape"]), x["dtype"]) for x in job["inputs"]
    ]
    results = [
        runtime.upload(np.full(x["shape"], 77, _storage(x["dtype"])), x["dtype"])
        for x in job["outputs"]
    ]
    tensors += results
    try:
        runtime.kernels[job["function"]](*tensors)
        runtime.wait()
    except Exception as error:
        expected = job["refusal"] is not None and job["refusal"] in str(error)
        return None if expected else f"it raised {' '.join(str(error).split())[:300]}", tensors
    if job["refusal"] is not None:
        return "it did not raise", tensors
    for number, (result, x) in enumerate(zip(results, job["outputs"], strict=True)):
        fault = _fault(runtime.download(result), arrays[x["low"]], arrays[x["high"]], job["stream"])
        if fault is not None:
            return f"result {number} {fault}", tensors
    return None, tensors


def _peers(runtime: Runtime, operator: str, tensors: list[Any]) -> Iterator[tuple[str, Call]]:
    """The same work in each array library that is installed, into the same memory."""
    for name in ("cupy" if runtime.is_gpu else "numpy", "torch"):
        try:
            library = importlib.import_module(name)
        except ImportError:
            print(f"  {name} is not installed")
            continue
        yield name, _peer(library, operator, [library.from_dlpack(tensor) for tensor in tensors])


def _peer(library: Any, operator: str, arrays: list[Any]) -> Call:
    x, out, torch = arrays[0], arrays[-1], library.__name__ == "torch"
    if operator == "fill_constant":
        return lambda: (out.fill_ if torch else out.fill)(1.5)
    if operator == "cbrt" and torch:  # it has no cube root, so this is its nearest single pass
        return lambda: library.pow(x, 1 / 3, out=out)
    if operator == "cbrt":
        return lambda: library.cbrt(x, out=out)
    limits = arrays[1][0][[1, 0, 1, 0]] - 1  # a peer is spared the search for each box's image
    zeros = limits * 0
    return lambda: library.clip(x, zeros, limits, out=out)


def _time(runtime: Runtime, job: dict[str, Any], tensors: list[Any]) -> None:
    print(f"{job['operator']}, {job['title']}")
    kernel = runtime.kernels[job["function"]]
    calls: dict[str, Call] = {"ours": lambda: kernel(*tensors)}
    if job["stream"]:
        source = runtime.upload(runtime.download(tensors[-1]), "float32")
        calls["copy"] = lambda: runtime.copy(source, tensors[-1])
        calls.update(_peers(runtime, job["operator"], tensors))

    def burst(call: Call) -> None:
        for _ in range(_BURST):
            call()
        runtime.wait()

    time_round = importlib.import_module("bundle_timing").time_round
    rounds = [
        {name: time_round(lambda call=call: burst(call)) / _BURST for name, call in calls.items()}
        for _ in range(_ROUNDS)
    ]
    seconds = {name: statistics.median(times[name] for times in rounds) for name in calls}
    size = 4 * math.prod(tensors[-1].shape)
    for name, taken in seconds.items():
        line = f"  {name:6} {taken * 1e6:10.1f} us"
        if job["stream"]:
            passes = 1 if job["operator"] == "fill_constant" and name != "copy" else 2
            share = passes * seconds["copy"] / (2 * taken)
            line += f" {passes * size / taken / 1e9:8.1f} GB/s, {share:4.0%} of a copy's bandwidth"
        print(line)


def _run(folder: Path) -> int:
    manifest = json.loads((folder / "manifest.json").read_text())
    if manifest["version"] != FORMAT_VERSION:
        raise CannotRunError(f"it has version {manifest['version']}, not {FORMAT_VERSION}")
    python = "{}.{}".format(*sys.version_info)
    if manifest["python"] != python:
        raise CannotRunError(
            f"it is for Python {manifest['python']}: export with --python {python}"
        )
    runtime, failed = Runtime(folder, manifest["target"]), 0
    with np.load(folder / "arrays.npz") as arrays:
        for job in manifest["jobs"]:
            fault, tensors = _check(runtime, job, arrays)
            if fault is not None:
                failed += 1
                print(f"FAILED {job['operator']}, {job['title']}: {fault}", flush=True)
            elif job["timed"]:
                _time(runtime, job, tensors)
    count = len(manifest["jobs"])
    print(f"{count - failed} of {count} checks passed on {manifest['target']}")
    return int(failed > 0)


def main() -> int:
    folder = Path(__file__).resolve().parent
    faults = (CannotRunError, ImportError, OSError, KeyError, RuntimeError, ValueError)
    try:
        return _run(folder)
    except (*faults, zipfile.BadZipFile) as error:
        print(f"cannot run {folder}: {' '.join(str(error).split())[:600]}", file=sys.stderr)
        return 2


if __name__ == "__main__":
    sys.exit(main())
