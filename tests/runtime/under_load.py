"""Checks that need a process of their own."""

import ctypes
import os
import signal
import sys
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import tvm_ext
from tests.paddle.writers import linear_answer, save_linear
from tvm_ext import ops

THREADS = 8
CUBES = np.full(10**6, 8.0)  # enough for a threaded loop
ROWS = np.arange(3 * 10**5, dtype="float32").reshape(-1, 3) % 7


def first_calls(folder):
    """Nothing has been compiled, and no pool started, when all the threads set off."""
    warnings.simplefilter("error")
    path, barrier = save_linear(folder, ".json"), threading.Barrier(THREADS)
    cbrt, clip = tvm_ext.jit(ops.cbrt), tvm_ext.jit(ops.box_clip)
    compile_model, load_model = tvm_ext.compile_model, tvm_ext.load_model

    def work(number):
        barrier.wait()
        if number % 2:
            model = compile_model(path)
            model.save(folder / "shared")
            for made in (model, load_model(folder / "shared")):
                np.testing.assert_array_equal(made(ROWS), linear_answer(ROWS))
        for n in range(2, 40):
            assert (cbrt(CUBES[: n * 5000 + number] * number**3) == 2 * number).all()
            boxes, im_info = np.full((600, 4), 999.0), np.array([[n + 1, n + 1, 1.0]])
            assert (clip(boxes, im_info, [0, 600]) == n).all()
            with pytest.raises(tvm_ext.Error, match="lod must end"):
                clip(boxes, im_info, [0, n])

    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(THREADS) as pool:
        list(pool.map(work, range(THREADS)))


def forks(folder):
    """Print the status of each child, which leaves through the interpreter and not `os._exit`."""
    cbrt, model = tvm_ext.jit(ops.cbrt), tvm_ext.compile_model(save_linear(folder, ".json"))

    def compute():
        assert (cbrt(CUBES) == 2).all()
        np.testing.assert_array_equal(model(ROWS), linear_answer(ROWS))

    def in_a_thread():
        with ThreadPoolExecutor(1) as pool:
            pool.submit(compute).result()

    def catches_an_exit():
        with pytest.raises(SystemExit):
            sys.exit(4)

    def raises(error):
        raise error

    def slowly(x):
        tracing.set()
        time.sleep(0.2)
        return ops.cbrt(x)

    compute()
    tracing, slow = threading.Event(), tvm_ext.jit(slowly)
    threading.Thread(target=slow, args=[CUBES[:3]]).start()
    tracing.wait()
    for child in (
        lambda: np.testing.assert_array_equal(slow(CUBES[:4]), 2),
        compute,
        in_a_thread,
        catches_an_exit,
        lambda: sys.exit(3),
        lambda: raises(KeyError("lost")),
        lambda: raises(SystemExit(0)),
        lambda: raises(SystemExit(5)),
        lambda: ctypes.CDLL(None).exit(6),
    ):
        if (pid := os.fork()) == 0:
            signal.alarm(60)
            child()
            return
        print(os.waitstatus_to_exitcode(os.waitpid(pid, 0)[1]), flush=True)
