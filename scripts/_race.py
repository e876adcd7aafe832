"""Timing several builds of one function, for the benchmarks in this folder."""

import functools
from collections.abc import Callable

import numpy as np
import tvm
from tvm import tirx

from tvm_ext.bench._operators import alternate
from tvm_ext.runtime import time_round

ROUNDS = 15


def race(func: tirx.PrimFunc, contenders: dict[str, tvm.runtime.Executable]) -> dict[str, float]:
    """Check each contender against the unscheduled function, and time them in turns."""
    rng = np.random.default_rng(0)
    shapes = [tuple(map(int, param.shape)) for param in func.params]
    *inputs, want = (tvm.runtime.tensor(rng.standard_normal(s, np.float32)) for s in shapes)
    tvm.compile(func, "llvm")(*inputs, want)
    rounds: dict[str, Callable[[], float]] = {}
    for name, executable in contenders.items():
        got = tvm.runtime.tensor(np.full(shapes[-1], np.nan, np.float32))
        call = functools.partial(executable.jit()["main"], *inputs, got)
        call()
        largest = np.abs(want.numpy()).max()
        np.testing.assert_allclose(got.numpy(), want.numpy(), rtol=1e-3, atol=1e-5 * largest)
        rounds[name] = functools.partial(time_round, call)
    return alternate(rounds, ROUNDS)
