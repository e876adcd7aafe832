"""Trials run in a process of their own, which a candidate may crash or hang."""

import subprocess
from collections.abc import Callable, Sequence
from typing import TypeAlias

import tvm
from tvm import tirx
from tvm.support.popen_pool import PopenWorker
from tvm.target import Target

from .._log import first_line
from .._threads import configure_threads
from ..errors import Error, SetupError
from . import _layer_trial, _trial

Candidate: TypeAlias = tirx.PrimFunc | _layer_trial.LayerCandidate


class TrialError(Error):
    """A function did not compile, run, finish in time or give the right answers."""


def _attempt(trial: Callable[..., list[float]], *arguments: object) -> list[float] | str:
    """The times, or else why there are none."""
    try:
        return trial(*arguments)
    except Exception as error:  # whatever the compiler or a kernel raises
        return first_line(error)


class Worker:
    """TVM's own builder and runner need a linker, check no answers, and cannot make a `lod`."""

    def __init__(self, target: Target) -> None:
        self._target = str(target)
        # Unpickling the initializer imports tvm_ext, which registers how to lower our intrinsics.
        self._process = PopenWorker(configure_threads, stderr=subprocess.DEVNULL)

    def measure(
        self, default: Candidate, funcs: Sequence[Candidate], rounds: int, timeout: float
    ) -> list[float]:
        """The seconds that each of `funcs` takes, if all give the answers of `default`."""
        if isinstance(default, tirx.PrimFunc):
            trial: Callable[..., list[float]] = _trial.measure
            default, *funcs = map(tvm.ir.save_json, (default, *funcs))
        else:
            trial = _layer_trial.measure
        try:
            self._process.send(
                _attempt, (trial, default, funcs, self._target, rounds), timeout=timeout
            )
        except Exception as error:  # what the initializer raised, with its traceback for a message
            cause = str(error).strip().rpartition("\n")[2]
            raise SetupError(f"the process for trials does not start: {cause}") from None
        try:
            result: list[float] | str = self._process.recv()
        except TimeoutError:
            raise TrialError(f"it took more than {timeout:.0f} s") from None
        except ChildProcessError:
            raise TrialError("it crashed") from None
        if isinstance(result, str):
            raise TrialError(result)
        return result

    def close(self) -> None:
        self._process.kill()
