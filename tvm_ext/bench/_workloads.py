"""What is timed: an operator, its arguments, and the peers that can run in this process."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import te, tirx

Arguments = dict[str, Any]
Call = Callable[[], object]


class Workload(NamedTuple):
    operator: str
    title: str
    # From a generator and a scale, which multiplies the size of the input.
    arguments: Callable[[np.random.Generator, int], Arguments]
    peers: Mapping[str, Callable[..., Call]]  # each takes the arguments
    in_paddle: bool = True


def _stock_pow(x: np.ndarray) -> Call:
    a = te.placeholder(x.shape, x.dtype.name)
    third = tirx.const(1 / 3, x.dtype.name)
    root = te.compute(x.shape, lambda i: tirx.copysign(tirx.pow(tirx.abs(a[i]), third), a[i]))
    kernel = tvm.compile(te.create_prim_func([a, root]), "llvm").jit()["main"]
    given = tvm.runtime.tensor(x)
    return lambda: kernel(given, tvm.runtime.empty(x.shape, x.dtype.name))


def _cbrt(title: str, count: int, dtype: str, **more_peers: Callable[..., Call]) -> Workload:
    return Workload(
        "cbrt",
        f"{dtype}, {title}",
        lambda rng, scale: {"x": rng.uniform(-1000, 1000, count * scale).astype(dtype)},
        {"NumPy": lambda x: lambda: np.cbrt(x), **more_peers},
        in_paddle=False,
    )


def _box_clip(title: str, ragged: bool) -> Workload:
    def arguments(rng: np.random.Generator, scale: int) -> Arguments:
        count, images = 1_000_000 * scale, 8
        boxes = rng.uniform(-100, 900, (count, 4)).astype("float32")
        im_info = rng.uniform([400, 400, 0.5], [800, 800, 2], (images, 3)).astype("float32")
        if not ragged:
            return {"boxes": boxes.reshape(images, -1, 4), "im_info": im_info}
        lod = np.sort([0, count, *rng.integers(0, count, images - 1)])
        return {"boxes": boxes, "im_info": im_info, "lod": lod}

    return Workload("box_clip", title, arguments, {"copy": lambda boxes, **_: boxes.copy})


def _bipartite_match(images: int, rows: int, cols: int, match_type: str) -> Workload:
    def arguments(rng: np.random.Generator, scale: int) -> Arguments:
        shape = (images * rows, cols * scale)
        dist = rng.random(shape, np.float32) * (rng.random(shape, np.float32) < 0.3)
        return {"dist": dist, "lod": np.arange(images + 1) * rows, "match_type": match_type}

    return Workload("bipartite_match", f"{images} of {rows} x {cols}, {match_type}", arguments, {})


WORKLOADS = [
    _cbrt("4 Mi", 2**22, "float32", copy=lambda x: x.copy, **{"stock TVM's pow": _stock_pow}),
    _cbrt("256 Ki", 2**18, "float32"),
    _cbrt("1 Mi", 2**20, "float64"),
    _cbrt("8 (the cost of a call)", 8, "float32"),
    Workload(
        "fill_constant",
        "float32, 4 Mi",
        lambda _, scale: {"shape": [2**22 * scale], "dtype": "float32", "value": 1.5},
        {"NumPy": lambda shape, dtype, value: lambda: np.full(shape, value, dtype)},
    ),
    _box_clip("1 M boxes, 8 images by lod", ragged=True),
    _box_clip("1 M boxes, 8 dense images", ragged=False),
    _bipartite_match(8, 20, 8732, "per_prediction"),
    _bipartite_match(1, 300, 3000, "bipartite"),
]
