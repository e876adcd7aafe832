"""The resident memory that 100,000 calls add, after 2,000 to warm up.

python -m scripts.memory_over_calls      # in the checkout, as the tests write its models
"""

import contextlib
import itertools
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import psutil

import tvm_ext
from tests.paddle.writers import Legacy, save_linear
from tvm_ext import ops

CALLS = 100_000


def clipping_model(folder):
    program = Legacy()
    program.feed("boxes", [-1, 4], lod_level=1)
    program.feed("im_info", [-1, 3], col=1)
    program.variable("clipped", [-1, 4], lod_level=1)
    program.op("box_clip", {"Input": "boxes", "ImInfo": "im_info"}, {"Output": "clipped"})
    program.fetch("clipped")
    return tvm_ext.compile_model(program.save(folder))


def refused(call):
    def repeatable():
        with contextlib.suppress(tvm_ext.Error):
            call()
            raise AssertionError("it did not raise")

    return repeatable


def workloads(folder):
    """A title, a call, and the number of threads that share the calls."""
    cbrt, clip, loss = map(tvm_ext.jit, (ops.cbrt, ops.box_clip, ops.bpr_loss))
    boxes, im_info = np.ones((500, 4), "float32"), np.ones((2, 3), "float32")
    rows, labels = np.ones((700, 3), "float32"), np.full((700, 1), 9)
    sizes, linear = itertools.cycle(range(2, 700)), save_linear(folder, ".json")
    fixed, any_size = (tvm_ext.compile_model(linear, {"x": (n, 3)}) for n in (4, -1))
    clipper = clipping_model(folder)
    yield "jit", lambda: clip(boxes, im_info, [0, 2, 500]), 1
    yield "jit, 698 sizes", lambda: cbrt(rows[: next(sizes)]), 1
    yield "jit, a bad lod", refused(lambda: clip(boxes, im_info, [0, 2, 7])), 1
    yield "jit, a bad label", refused(lambda: loss(rows, labels)), 1
    yield "jit, a bad shape", refused(lambda: clip(rows, im_info)), 1
    yield "model", lambda: fixed(rows[:4]), 1
    yield "model, 8 threads", lambda: fixed(rows[:4]), 8
    yield "model, 698 sizes", lambda: any_size(rows[: next(sizes)]), 1
    yield "model, a bad lod", refused(lambda: clipper(boxes, im_info, [0, 2, 7])), 1


def resident_after(pool, threads, call, count):
    def repeat(_):
        for _ in range(count // threads):
            call()

    list(pool.map(repeat, range(threads)))
    return psutil.Process().memory_info().rss


def main():
    with tempfile.TemporaryDirectory() as folder:
        for title, call, threads in workloads(Path(folder)):
            with ThreadPoolExecutor(threads) as pool:
                before, after = (resident_after(pool, threads, call, n) for n in (2000, CALLS))
            print(f"{title:20} {(after - before) / 2**20:6.2f} MiB", flush=True)


if __name__ == "__main__":
    main()
