"""Calling a spec's reference, which is NumPy's or PyTorch's."""

import sys
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple

import ml_dtypes
import numpy as np

from ._samples import Sample


class Answer(NamedTuple):
    results: list[np.ndarray]
    signals: set[str]  # NumPy's, such as "overflow" and "divide by zero"


def answer(reference: Callable[..., Any], sample: Sample) -> Answer:
    signals: set[str] = set()
    with np.errstate(all="call", call=lambda kind, _: signals.add(kind)), warnings.catch_warnings():
        warnings.simplefilter("ignore", RuntimeWarning)  # as of an empty array that we made up
        made = _called(reference, sample)
    results = made if isinstance(made, tuple | list) else [made]
    return Answer([_as_array(result) for result in results], signals)


def _called(reference: Callable[..., Any], sample: Sample) -> Any:
    try:
        return sample.call(reference, [array.copy() for array in sample.arrays()])
    except (AttributeError, TypeError) as error:
        # Nothing but the attempt tells a lambda around a PyTorch function from any other.
        torch = sys.modules.get("torch")
        if torch is None or not ("ndarray" in str(error) or _is_from_torch(error)):
            raise
    with torch.no_grad():
        return sample.call(reference, [_as_tensor(torch, array) for array in sample.arrays()])


def _is_from_torch(error: BaseException) -> bool:
    frame = error.__traceback__
    while frame is not None and frame.tb_next is not None:
        frame = frame.tb_next
    module = "" if frame is None else frame.tb_frame.f_globals.get("__name__", "")
    return bool(module.partition(".")[0] == "torch")


def _as_tensor(torch: Any, array: np.ndarray) -> Any:
    if array.dtype == ml_dtypes.bfloat16:
        return torch.from_numpy(array.astype(np.float32)).bfloat16()
    return torch.from_numpy(array.copy())


def _as_array(result: Any) -> np.ndarray:
    if str(getattr(result, "dtype", "")) == "torch.bfloat16":
        return np.asarray(result.float()).astype(ml_dtypes.bfloat16)
    return np.asarray(result)
