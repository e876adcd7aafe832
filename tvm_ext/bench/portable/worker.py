"""Checking and timing a bundle's jobs. CuPy and PyTorch are timed too if they are installed."""

import collections
import functools
import importlib
import importlib.util
import itertools
import json
import math
import statistics
import time
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from .driver import READY, RESULT
from .networks import NETWORKS, InTorch, seeded
from .peers import IN_TORCH
from .runtime import Runtime, storage

_ROUNDS = 5
_BURST = 20  # launches to each wait on a GPU, which hides the cost of waiting
_PROFILED = 12  # kernels of a network that are printed
Call = Callable[[], Any]
Job = dict[str, Any]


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


def _prepared(runtime: Runtime, job: Job, arrays: Any) -> tuple[Call, list[Any]]:
    """A call that gives the job's results, and its arguments."""
    given = (
        seeded(*x["seeded"]) if "seeded" in x else np.resize(arrays[x["data"]], x["shape"])
        for x in job["inputs"]
    )
    tensors = [
        runtime.upload(array, x["dtype"]) for array, x in zip(given, job["inputs"], strict=True)
    ]
    if job["operator"] in NETWORKS:
        main = runtime.machine(job["function"])["main"]
        return lambda: [main(*tensors)], tensors
    results = [
        runtime.upload(np.full(x["shape"], 77, storage(x["dtype"])), x["dtype"])
        for x in job["outputs"]
    ]
    kernel = runtime.library("kernels")[job["function"]]

    def call() -> list[Any]:
        kernel(*tensors, *results)
        return results

    return call, tensors + results


def _check(runtime: Runtime, job: Job, call: Call, arrays: Any) -> str | None:
    """What is wrong with one call, if anything."""
    try:
        results = call()
        runtime.wait()
    except Exception as error:
        if job["refusal"] is not None and job["refusal"] in str(error):
            return None
        raise
    if job["refusal"] is not None:
        return "it did not raise"
    for number, (result, x) in enumerate(zip(results, job["outputs"], strict=True)):
        got = runtime.download(result)
        got = got.ravel()[:: x["step"]] if "step" in x else got
        if (fault := _fault(got, arrays[x["low"]], arrays[x["high"]], job["stream"])) is not None:
            return f"result {number} {fault}"
    return None


def _cause(error: Exception) -> str:
    return " ".join(str(error).split())[:300] or type(error).__name__


def _peers(runtime: Runtime, job: Job, tensors: list[Any]) -> dict[str, Callable[[], Call]]:
    """For each library that is installed, what sets up the same work on the same memory."""
    name = job["operator"]

    def copy() -> Call:
        source = runtime.upload(runtime.download(tensors[-1]), "float32")
        return lambda: runtime.copy(source, tensors[-1])

    def streaming(package: str) -> Call:
        library = importlib.import_module(package)
        return _peer(library, name, [library.from_dlpack(x) for x in tensors])

    def in_torch() -> Call:
        torch = importlib.import_module("torch")
        torch.backends.cuda.matmul.allow_tf32 = torch.backends.cudnn.allow_tf32 = False
        x, *rest = map(torch.from_dlpack, tensors[: len(job["inputs"])])

        def network() -> Any:
            weights = iter(rest)
            return NETWORKS[name].build(InTorch(torch), x, lambda *_: next(weights))

        return network if name in NETWORKS else functools.partial(IN_TORCH[name], torch, x, *rest)

    if job["stream"]:
        packages = filter(
            importlib.util.find_spec, ("cupy" if runtime.is_gpu else "numpy", "torch")
        )
        return {"copy": copy, **{p: functools.partial(streaming, p) for p in packages}}
    has_peer = (name in IN_TORCH or name in NETWORKS) and importlib.util.find_spec("torch")
    return {"torch": in_torch} if has_peer else {}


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


def _timed(runtime: Runtime, job: Job, ours: Call, tensors: list[Any]) -> dict[str, Any]:
    """Our time and the peers', in turns. A peer that raises ends the rounds of nobody else."""
    count = _BURST if runtime.is_gpu else 1

    def burst(call: Call) -> None:
        for _ in range(count):
            call()
        runtime.wait()

    time_round = importlib.import_module("bundle_timing").time_round
    setups = {"ours": lambda: ours, **_peers(runtime, job, tensors)}
    calls: dict[str, Call] = {}
    times: dict[str, list[float]] = collections.defaultdict(list)
    failures: dict[str, str] = {}
    for _, (name, setup) in itertools.product(range(_ROUNDS), setups.items()):
        if name in failures:
            continue
        try:
            calls[name] = calls.get(name) or setup()
            taken = time_round(functools.partial(burst, calls[name])) / count
        except Exception as error:  # a library may fail in any way on a GPU that it does not know
            if name != "ours":
                failures[name] = _cause(error)
                continue
            if failures:  # a peer has spoilt the device, and our earlier rounds stand
                break
            raise
        times[name].append(taken)
    seconds = {name: statistics.median(taken) for name, taken in times.items()}
    report = []
    for name, taken in seconds.items():
        report.append(f"{name:6} {taken * 1e6:10.1f} us")
        if job["stream"]:
            passes = 1 if job["operator"] == "fill_constant" and name != "copy" else 2
            rate = passes * 4 * math.prod(tensors[-1].shape) / taken / 1e9
            report[-1] += f" {rate:8.1f} GB/s"
            if "copy" in seconds:
                share = passes * seconds["copy"] / (2 * taken)
                report[-1] += f", {share:4.0%} of a copy's bandwidth"
    report += [f"{name:6} raised {cause}" for name, cause in failures.items()]
    spoilt = {"peer_failures": failures, "is_spoilt": True} if failures else {}
    return {"seconds": seconds, "report": report, **spoilt}


def _profile(runtime: Runtime, job: Job, tensors: list[Any]) -> dict[str, float]:
    """A network's seconds in each kernel, the most first, with a wait around every call."""
    machine, began = runtime.machine(job["function"]), 0.0
    seconds: collections.Counter[str] = collections.Counter()

    def observe(_function: Any, name: str, before: bool, *_: Any) -> int:
        nonlocal began
        runtime.wait()
        if not before and not name.startswith("vm."):
            seconds[str(name)] += time.perf_counter() - began  # type: ignore[assignment]
        began = time.perf_counter()
        return 0

    machine["main"](*tensors)
    machine["set_instrument"](observe)
    machine["main"](*tensors)
    return dict(seconds.most_common())


def _result(runtime: Runtime, job: Job, arrays: Any, is_timed: bool) -> dict[str, Any]:
    call, tensors = _prepared(runtime, job, arrays)
    result: dict[str, Any] = {"fault": _check(runtime, job, call, arrays)}
    if result["fault"] is None and job["timed"] and is_timed:
        kernels = _profile(runtime, job, tensors) if job["operator"] in NETWORKS else None
        result |= _timed(runtime, job, call, tensors)
        if kernels is not None:
            result["kernels"], slowest = kernels, list(kernels.items())[:_PROFILED]
            result["report"] += [f"  {t * 1e6:8.1f} us  {name}" for name, t in slowest]
    return result


def work(folder: Path, numbers: Sequence[int], is_timed: bool) -> None:
    """Print a line for each job."""
    manifest = json.loads((folder / "manifest.json").read_text())
    runtime = Runtime(folder, manifest["target"])
    runtime.upload(np.zeros(1, "float32"), "float32")
    print(READY, end="", flush=True)
    with np.load(folder / "arrays.npz") as arrays:
        for number in numbers:
            try:
                result = _result(runtime, manifest["jobs"][number], arrays, is_timed)
            except Exception as error:  # whatever it is, the other jobs must run
                result = {"fault": f"it raised {_cause(error)}", "is_spoilt": True}
            print(RESULT + json.dumps(result), flush=True)
