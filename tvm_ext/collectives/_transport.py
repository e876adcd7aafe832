"""The collectives on host memory, which goes to MPI by its address."""

import ctypes
import functools
from typing import Any

import ml_dtypes  # noqa: F401  (teaches NumPy the name "bfloat16")
import numpy as np

# Bytes in one call. To reduce, MPI allocates a copy of the message, and from 32 MiB on malloc maps
# new pages for it each time. To gather, the limit is that a count was a C int before MPI 4.
REDUCED_PIECE = 2**23
GATHERED_PIECE = 2**30

_UFUNCS = {"sum": np.add, "max": np.maximum, "min": np.minimum, "prod": np.multiply}
_LOGICAL = {"max": "LOR", "min": "LAND", "prod": "LAND"}
_DATATYPES = {"bool": "C_BOOL", "float32": "FLOAT", "float64": "DOUBLE"}
_HALVES = ("float16", "bfloat16")


@functools.cache
def _mpi() -> Any:
    from mpi4py import MPI

    return MPI


@functools.cache
def _reduction(kind: str, dtype: str) -> tuple[Any, Any]:
    """The datatype and the operation with which MPI reduces."""
    mpi = _mpi()
    name = "UINT16_T" if dtype in _HALVES else _DATATYPES.get(dtype, f"{dtype.upper()}_T")
    datatype = getattr(mpi, name)
    if dtype == "bool":
        return datatype, getattr(mpi, _LOGICAL[kind])
    # MPI has no 16-bit floats, and its MAX and MIN keep or drop a NaN by the order of the operands.
    if dtype not in _HALVES and ("int" in dtype or kind in ("sum", "prod")):
        return datatype, getattr(mpi, kind.upper())
    ufunc, element = _UFUNCS[kind], np.dtype(dtype)

    def combine(left: Any, right: Any, _datatype: Any) -> None:
        result = np.frombuffer(right, element)
        ufunc(np.frombuffer(left, element), result, result)

    # A warning that is made an error would abort inside MPI. Only the 16-bit floats give any.
    callback = np.errstate(all="ignore")(combine) if dtype in _HALVES else combine
    # In rank order, so that every rank gets the same one of 0.0 and -0.0, or of two NaNs.
    return datatype, mpi.Op.Create(callback, commute=False)


def allreduce(comm: Any, kind: str, dtype: str, source: int, result: int, size: int) -> None:
    """Reduce the `size` bytes at the address `source` into those at `result`."""
    mpi = _mpi()
    datatype, operation = _reduction(kind, dtype)
    view = mpi.buffer.fromaddress
    for start in range(0, size, REDUCED_PIECE):
        count = min(size - start, REDUCED_PIECE)
        sent = mpi.IN_PLACE if source == result else (view(source + start, count), datatype)
        comm.Allreduce(sent, (view(result + start, count), datatype), operation)


def allgather(comm: Any, source: int, result: int, size: int) -> None:
    """Join each rank's `size` bytes at the address `source`, in rank order, at `result`."""
    mpi = _mpi()
    view, whole, own = mpi.buffer.fromaddress, size * comm.size, result + size * comm.rank
    if size <= GATHERED_PIECE:
        sent = mpi.IN_PLACE if source == own else (view(source, size), mpi.BYTE)
        comm.Allgather(sent, (view(result, whole), mpi.BYTE))
        return
    ctypes.memmove(own, source, size)
    for root in range(comm.size):
        for start in range(0, size, GATHERED_PIECE):
            piece = view(result + root * size + start, min(size - start, GATHERED_PIECE))
            comm.Bcast((piece, mpi.BYTE), root)
