"""Time a TE program through `jit`, beside NumPy, PyTorch, `torch.compile` and JAX."""

import functools
import importlib
import importlib.util
from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import numpy as np
import tvm

from ..runtime import jit, time_round
from ..testing import CheckError
from . import _programs
from ._difference import difference
from ._operators import Result, alternate
from ._whole_programs import WHOLE_PROGRAMS
from .portable.peers import IN_TORCH

PROGRAMS = _programs.PROGRAMS | WHOLE_PROGRAMS
_TOLERANCE = 2e-5  # of the largest result
_Calls: TypeAlias = dict[str, Callable[[], Any] | str]  # or why there is none


def _in_torch(formula: Callable[..., Any], arrays: Sequence[np.ndarray]) -> _Calls:
    if not importlib.util.find_spec("torch"):
        return {"PyTorch": "not installed"}
    torch = importlib.import_module("torch")
    torch.set_num_threads(tvm.runtime.num_threads())
    torch.compiler.reset()
    eager, tensors = (lambda *given: formula(torch, *given)), list(map(torch.from_numpy, arrays))
    functions = {"PyTorch": eager, "torch.compile": torch.compile(eager)}
    return {who: functools.partial(function, *tensors) for who, function in functions.items()}


def _in_jax(formula: Callable[..., Any], arrays: Sequence[np.ndarray]) -> _Calls:
    if not importlib.util.find_spec("jax"):
        return {"JAX": "not installed"}
    jax = importlib.import_module("jax")
    compiled = jax.jit(functools.partial(formula, jax.numpy))
    given = jax.device_put(list(arrays), jax.devices("cpu")[0])
    return {"JAX": lambda: jax.block_until_ready(compiled(*given))}


def _as_arrays(results: Any) -> list[np.ndarray]:
    return list(map(np.asarray, results if isinstance(results, tuple) else [results]))


def measure_program(name: str, scale: int, rounds: int) -> Result:
    program, rng = PROGRAMS[name], np.random.default_rng(0)
    shapes = program.scaled(scale)
    arrays = program.draw([rng.normal(0.1, 1, shape).astype(program.dtype) for shape in shapes])
    ours = functools.partial(jit(program.compute), *arrays)
    want = program.in_numpy(*(x.astype("float64") if x.dtype.kind == "f" else x for x in arrays))
    if not (error := difference(_as_arrays(ours()), _as_arrays(want))) < _TOLERANCE:
        raise CheckError(f"{name} gave a wrong answer: it is off by {error:.1e} of the largest")
    calls: _Calls = {"tvm_ext": ours}
    if program.numpy_is_a_peer:
        calls["NumPy"] = functools.partial(program.in_numpy, *arrays)
    calls |= _in_torch(program.formula or IN_TORCH[name], arrays)
    calls |= _in_jax(program.formula, arrays) if program.formula else {}
    absent = {who: call for who, call in calls.items() if isinstance(call, str)}
    turns: dict[str, Callable[[], float]] = {
        who: functools.partial(time_round, call) for who, call in calls.items() if callable(call)
    }
    seconds = alternate(turns, rounds)
    return Result(seconds.pop("tvm_ext"), None, {**seconds, **absent})
