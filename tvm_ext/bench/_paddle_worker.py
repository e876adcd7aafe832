"""Runs Paddle's CPU kernels in Paddle's own interpreter, one JSON request a line.

It is started as a script, where tvm_ext is not installed. The calls are those of Paddle 2.6.2.
"""

import json
import os
import runpy
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np

Call = Callable[[], Any]


def tensor(array: np.ndarray, lod: np.ndarray | None = None) -> Any:
    import paddle

    made = paddle.to_tensor(array, place="cpu")
    if lod is not None:
        made.value().get_tensor().set_lod([lod.tolist()])
    return made


def legacy(name: str, *tensors: Any, **attributes: Any) -> Call:
    from paddle import _legacy_C_ops

    kernel = getattr(_legacy_C_ops, name)
    flat = [part for pair in attributes.items() for part in pair]
    return lambda: kernel(*tensors, *flat)


def fill_constant(shape: list[int], dtype: str, value: float) -> Call:
    import paddle

    return lambda: paddle.full(shape, value, dtype)


def box_clip(boxes: np.ndarray, im_info: np.ndarray, lod: np.ndarray | None = None) -> Call:
    if lod is None:  # Paddle crashes without one
        lod = np.arange(len(boxes) + 1) if boxes.ndim == 3 else np.array([0, len(boxes)])
    return legacy("box_clip", tensor(boxes, lod), tensor(im_info))


def bipartite_match(dist: np.ndarray, lod: np.ndarray | None = None, **attributes: Any) -> Call:
    return legacy("bipartite_match", tensor(dist, lod), **attributes)


OPERATORS: dict[str, Callable[..., Call]] = {
    make.__name__: make for make in (fill_constant, box_clip, bipartite_match)
}


def serve() -> None:
    # Paddle logs to standard output, so replies go to a copy of it that Paddle does not know.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)
    time_round = runpy.run_path(str(Path(__file__).with_name("_timing.py")))["time_round"]
    call: Call = tuple

    def answer(request: dict[str, Any]) -> Any:
        nonlocal call
        if request["do"] == "version":
            import paddle

            paddle.set_device("cpu")
            return paddle.__version__
        if request["do"] == "time":
            return time_round(call)
        with np.load(request["inputs"]) as arrays:
            call = OPERATORS[request["operator"]](**arrays, **request["attributes"])
        results = call()
        results = results if isinstance(results, (tuple, list)) else [results]
        return np.savez(request["outputs"], *map(np.array, results))

    for line in sys.stdin:
        try:
            reply = {"result": answer(json.loads(line))}
        except Exception as error:
            reply = {"error": f"{type(error).__name__}: {error}".strip().partition("\n")[0]}
        print(json.dumps(reply), file=replies)


if __name__ == "__main__":
    serve()
