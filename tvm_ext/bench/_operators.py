"""Compile each workload, check its answer, and time it beside its peers."""

import functools
import statistics
import time
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from .. import ops
from ..errors import SetupError
from ..runtime import jit, time_round
from ..testing import SPECS, CheckError, difference
from ._memory import peak_growth
from ._paddle import PaddlePeer
from ._workloads import Arguments, Call, Workload

_PAUSE_SECONDS = 0.2  # idle threads spin for a while, and would slow whoever is timed next


class Result(NamedTuple):
    seconds: float
    peak_bytes: int | None
    peers: dict[str, float | str]  # seconds, or why there are none


def alternate(contenders: dict[str, Callable[[], float]], rounds: int) -> dict[str, float]:
    """Each contender's median over rounds in which they take turns, as a machine's speed drifts."""
    times: dict[str, list[float]] = {name: [] for name in contenders}
    for _ in range(rounds):
        for name, one_round in contenders.items():
            time.sleep(_PAUSE_SECONDS)
            times[name].append(one_round())
    return {name: statistics.median(seconds) for name, seconds in times.items()}


def _check(workload: Workload, got: Any, arguments: Arguments) -> None:
    spec = SPECS[workload.operator]
    want = spec.reference(**arguments)
    for ours, theirs in zip(
        *[r if isinstance(r, tuple) else (r,) for r in (got, want)], strict=True
    ):
        fault = difference(ours, theirs, spec.tolerance, spec.ulps)
        if fault is not None:
            raise CheckError(
                f"{workload.operator} ({workload.title}) gave a wrong answer: it {fault}"
            )


def measure(workload: Workload, paddle: PaddlePeer | None, scale: int, rounds: int) -> Result:
    arguments = workload.arguments(np.random.default_rng(0), scale)
    ours = functools.partial(jit(getattr(ops, workload.operator)), **arguments)
    _check(workload, ours(), arguments)

    calls: dict[str, Call] = {"tvm_ext": ours}
    calls |= {name: make(**arguments) for name, make in workload.peers.items()}
    contenders: dict[str, Callable[[], float]] = {
        name: functools.partial(time_round, call) for name, call in calls.items()
    }
    absent = {}
    if workload.in_paddle and paddle is None:
        absent["Paddle"] = "not installed"
    elif workload.in_paddle and paddle is not None:
        try:
            paddle.run(workload.operator, arguments)
            contenders["Paddle"] = paddle.time_round
        except SetupError as error:
            absent["Paddle"] = f"failed ({error})"
    seconds = alternate(contenders, rounds)
    return Result(seconds.pop("tvm_ext"), peak_growth(ours), {**seconds, **absent})
