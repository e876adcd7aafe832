"""The other engines that can run a Paddle model: in float32, on the same number of threads."""

import importlib
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from ..errors import SetupError
from ..runtime import time_round
from ._paddle import PaddlePeer


class Task(NamedTuple):
    program: Path
    weights: Path
    inputs: Sequence[np.ndarray]
    threads: int


class Engine(NamedTuple):
    results: Sequence[np.ndarray]
    time_round: Callable[[], float]


Start = Callable[[], PaddlePeer]


class NotInstalledError(SetupError):
    def __init__(self) -> None:
        super().__init__("not installed")


def _package(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError:
        raise NotInstalledError from None


def _in_process(call: Callable[[], Sequence[np.ndarray]]) -> Engine:
    return Engine([np.array(result) for result in call()], lambda: time_round(call))


def _files(task: Task) -> dict[str, Any]:
    return {"program": str(task.program), "weights": str(task.weights)}


def openvino(task: Task, _start_paddle: Start) -> Engine:
    core = _package("openvino").Core()
    model = core.read_model(task.program, task.weights)
    model.reshape({i: list(array.shape) for i, array in enumerate(task.inputs)})
    options = {"INFERENCE_PRECISION_HINT": "f32", "INFERENCE_NUM_THREADS": task.threads}
    request = core.compile_model(model, "CPU", options).create_infer_request()
    return _in_process(lambda: request.infer(list(task.inputs), share_inputs=True).to_tuple())


def onnx_runtime(task: Task, start_paddle: Start) -> Engine:
    runtime = _package("onnxruntime")
    options = runtime.SessionOptions()
    options.intra_op_num_threads, options.log_severity_level = task.threads, 3
    with tempfile.TemporaryDirectory() as folder:
        file = str(Path(folder, "model.onnx"))
        start_paddle().run("to_onnx", {**_files(task), "file": file})
        # It picks better kernels when it knows the shapes, as we do.
        for given, array in zip(
            runtime.InferenceSession(file, options).get_inputs(), task.inputs, strict=True
        ):
            for name, extent in zip(given.shape, array.shape, strict=True):
                if isinstance(name, str):
                    options.add_free_dimension_override_by_name(name, extent)
        session = runtime.InferenceSession(file, options, providers=["CPUExecutionProvider"])
    feeds = {
        given.name: array for given, array in zip(session.get_inputs(), task.inputs, strict=True)
    }
    return _in_process(lambda: session.run(None, feeds))


def paddle_inference(task: Task, start_paddle: Start) -> Engine:
    paddle = start_paddle()
    arrays = {f"input{i}": array for i, array in enumerate(task.inputs)}
    results = paddle.run("model", {**_files(task), "threads": task.threads, **arrays})
    return Engine(results, paddle.time_round)


ENGINES = {"OpenVINO": openvino, "ONNX Runtime": onnx_runtime, "Paddle (oneDNN)": paddle_inference}
