"""The other engines that can run a model, on the same number of threads."""

import functools
import importlib
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from ..errors import SetupError
from ..frontends import TorchSource
from ..runtime import time_round
from ._paddle import PaddlePeer

Call: TypeAlias = Callable[[], Sequence[np.ndarray]]  # which several threads may make at once
Start: TypeAlias = Callable[[], PaddlePeer]


class Task(NamedTuple):
    program: Path
    weights: Path | None  # only a Paddle model has them apart
    inputs: Sequence[np.ndarray]
    threads: int
    folder: Path  # for converted models
    is_quantized: bool = False
    is_exact: bool = True  # or else the engine chooses its precision


class Engine(NamedTuple):
    results: Sequence[np.ndarray]
    time_round: Callable[[], float]
    reopen: Callable[[], Call] | None = None  # in another process, so it can be pickled


class NotInstalledError(SetupError):
    def __init__(self, package: str) -> None:
        super().__init__(f"not installed (pip install {package})")


def _package(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise NotInstalledError(name) from None


def _in_process(opener: Callable[[Task], Call], task: Task) -> Engine:
    call = opener(task)
    results = [np.array(result) for result in call()]
    return Engine(results, lambda: time_round(call), functools.partial(opener, task))


def _files(task: Task) -> dict[str, Any]:
    return {"program": str(task.program), "weights": str(task.weights)}


def _open_openvino(task: Task) -> Call:
    core = _package("openvino").Core()
    model = core.read_model(*filter(None, [task.program, task.weights]))
    model.reshape({i: list(array.shape) for i, array in enumerate(task.inputs)})
    exact = {"INFERENCE_PRECISION_HINT": "f32"} if task.is_exact else {}
    options = {**exact, "INFERENCE_NUM_THREADS": task.threads}
    compiled = core.compile_model(model, "CPU", options)
    idle: list[Any] = []  # a request serves one call at a time

    def call() -> Sequence[np.ndarray]:
        try:
            request = idle.pop()
        except IndexError:
            request = compiled.create_infer_request()
        results = request.infer(list(task.inputs), share_inputs=True).to_tuple()
        idle.append(request)
        return tuple(results)

    return call


def _as_onnx(task: Task, start_paddle: Start) -> Task:
    if task.weights is None:
        return task
    if not (file := task.folder / "from_paddle.onnx").exists():
        start_paddle().run("to_onnx", {**_files(task), "file": str(file)})
    return task._replace(program=file, weights=None)


def openvino(task: Task, start_paddle: Start) -> Engine:
    """It runs a quantized Paddle model in integers only by way of ONNX."""
    _package("openvino")
    return _in_process(_open_openvino, _as_onnx(task, start_paddle) if task.is_quantized else task)


def _open_onnx_runtime(task: Task) -> Call:
    runtime, file = _package("onnxruntime"), str(task.program)
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = task.threads, 3
    # It picks better kernels when it knows the shapes, as we do.
    sizes: dict[Any, set[int]] = {}
    for given, array in zip(
        runtime.InferenceSession(file, options).get_inputs(), task.inputs, strict=True
    ):
        for name, extent in zip(given.shape, array.shape, strict=True):
            sizes.setdefault(name, set()).add(extent)
    for name, (extent, *others) in sizes.items():
        if isinstance(name, str) and not others:  # exporters call unequal dimensions "?"
            options.add_free_dimension_override_by_name(name, extent)
    session = runtime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    feeds = {
        given.name: array for given, array in zip(session.get_inputs(), task.inputs, strict=True)
    }
    return lambda: session.run(None, feeds)


def onnx_runtime(task: Task, start_paddle: Start) -> Engine:
    _package("onnxruntime")
    return _in_process(_open_onnx_runtime, _as_onnx(task, start_paddle))


def paddle_inference(task: Task, start_paddle: Start, onednn: bool = True) -> Engine:
    paddle = start_paddle()
    arrays = {f"input{i}": array for i, array in enumerate(task.inputs)}
    options = {"threads": task.threads, "onednn": onednn}
    results = paddle.run("model", {**_files(task), **options, **arrays})
    return Engine(results, paddle.time_round)


def _open_pytorch(task: Task) -> Call:
    torch = _package("torch")
    torch.set_num_threads(task.threads)
    module = TorchSource.of(task.program).program().module()
    inputs = [torch.tensor(array) for array in task.inputs]

    def call() -> Sequence[np.ndarray]:
        with torch.no_grad():
            return [result.detach().numpy() for result in module(*inputs)]

    return call


def pytorch(task: Task, _start_paddle: Start) -> Engine:
    return _in_process(_open_pytorch, task)


ENGINES: dict[str, Callable[[Task, Start], Engine]] = {
    "OpenVINO": openvino,
    # It alone leaves a model's own precision by default, where the CPU has bfloat16.
    "OpenVINO, default": lambda task, start: openvino(task._replace(is_exact=False), start),
    "ONNX Runtime": onnx_runtime,
    "Paddle (oneDNN)": paddle_inference,
    "Paddle": functools.partial(paddle_inference, onednn=False),
    "PyTorch": pytorch,
}
# A slower form of an engine, which is tried only if that one fails on the model.
FALLBACKS = {"Paddle (oneDNN)": "Paddle"}
# The engines for each kind of model.
PEERS = {
    "paddle": ("OpenVINO", "OpenVINO, default", "ONNX Runtime", "Paddle (oneDNN)"),
    "onnx": ("OpenVINO", "OpenVINO, default", "ONNX Runtime"),
    "torch": ("PyTorch",),
    "relax": (),
}
