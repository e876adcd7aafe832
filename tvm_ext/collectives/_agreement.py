"""Checking, before any data moves, that all ranks of a group are making the same call.

A rank that exits takes part too, with a call that no operator matches. So the ranks that still
expect it learn that it has gone, and do not wait for ever.
"""

import atexit
import functools
import hashlib
import os
import sys
from array import array
from typing import Any

from .._process import exit_status
from ..errors import InvalidTypeError, InvalidValueError
from ._abort import abort_job
from ._launch import running_mpi

_EXIT = "no call, as it is exiting"

_enabled = True
_used: list[Any] = []  # the communicators on which this rank has made a checked call


def set_agreement_check(enabled: bool) -> None:
    """Turn on or off the check that ranks agree on operator, dtype and shape. It starts on.

    It costs one small exchange for each call. Every rank must switch at the same point. Without
    it, ranks that disagree may hang or get wrong answers.
    """
    global _enabled
    if not isinstance(enabled, bool):
        raise InvalidTypeError(f"enabled must be True or False, not {enabled!r}")
    _enabled = enabled


def is_enabled() -> bool:
    return _enabled


@functools.lru_cache(1024)
def _token(call: str) -> int:
    return int.from_bytes(hashlib.blake2b(call.encode(), digest_size=7).digest(), "little")


def _start(comm: Any, call: str) -> tuple[Any, array]:
    """Begin to find the largest token, and the smallest as the largest of their negatives."""
    mpi, token = sys.modules["mpi4py.MPI"], _token(call)
    extremes = array("q", (token, -token))
    return comm.Iallreduce(mpi.IN_PLACE, [extremes, mpi.INT64_T], mpi.MAX), extremes


def _disagreement(comm: Any, call: str, extremes: array) -> str | None:
    if extremes[0] == -extremes[1]:
        return None
    first: dict[str, int] = {}
    for rank, theirs in enumerate(comm.allgather(call)):
        first.setdefault(theirs, rank)
    return "the ranks disagree: " + "; ".join(f"rank {r} makes {c}" for c, r in first.items())


def require_agreement(comm: Any, call: str) -> None:
    """Raise on every rank of `comm` unless all give the same `call`."""
    if comm not in _used:
        if not _used:
            atexit.register(_leave, os.getpid())
        _used[:] = [*filter(None, _used), comm]  # one that was freed is false
    request, extremes = _start(comm, call)
    request.Wait()
    if complaint := _disagreement(comm, call, extremes):
        raise InvalidValueError(complaint)


def _leave(pid: int) -> None:
    mpi = running_mpi()
    if mpi is None or pid != os.getpid():  # a forked child is no rank
        return
    if exit_status():  # this ends the job in any case
        return
    # All groups at once, as their other ranks may be waiting in any of them.
    comms = [comm for comm in _used if comm]
    started = [_start(comm, _EXIT) for comm in comms]
    for _ in comms:
        done = mpi.Request.Waitany([request for request, _ in started])
        if complaint := _disagreement(comms[done], _EXIT, started[done][1]):
            print(f"tvm_ext: {complaint}", file=sys.stderr)
            abort_job()
