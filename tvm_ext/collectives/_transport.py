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
# With an operation of ours, MPI has every rank reduce the whole message. From about this many
# bytes, where that takes longer than a second exchange, each reduces a share.
_SHARED_FROM = 2**17

_UFUNCS = {"sum": np.add, "max": np.maximum, "min": np.minimum, "prod": np.multiply}
_LOGICAL = {"max": "LOR", "min": "LAND", "prod": "LAND"}
_HALVES = ("float16", "bfloat16")
_DATATYPES = {"bool": "C_BOOL", "float32": "FLOAT", "float64": "DOUBLE"}
_DATATYPES |= dict.fromkeys(_HALVES, "UINT16_T")


@functools.cache
def _mpi() -> Any:
    from mpi4py import MPI

    return MPI


@functools.cache
def _builtin(kind: str, dtype: str) -> tuple[Any, Any]:
    """MPI's datatype, and its own operation if that is right, or else None."""
    mpi = _mpi()
    datatype = getattr(mpi, _DATATYPES.get(dtype, f"{dtype.upper()}_T"))
    # MPI has no 16-bit floats, and its MAX and MIN keep or drop a NaN by the order of the operands.
    if dtype in _HALVES or ("float" in dtype and kind in ("max", "min")):
        return datatype, None
    if kind == "sum" and np.dtype(dtype).itemsize < 4:  # Open MPI's saturates, in vector code
        return datatype, None
    return datatype, getattr(mpi, _LOGICAL[kind] if dtype == "bool" else kind.upper())


@functools.cache
def _by_numpy(kind: str, dtype: str, in_any_order: bool) -> Any:
    """mpi4py has room for 32 such operations, and we make at most 28."""
    ufunc, element = _UFUNCS[kind], np.dtype(dtype)

    def combine(left: Any, right: Any, _datatype: Any) -> None:
        result = np.frombuffer(right, element)
        ufunc(np.frombuffer(left, element), result, out=result)

    # A warning that is made an error would abort inside MPI. Only the 16-bit floats give any.
    callback = np.errstate(all="ignore")(combine) if dtype in _HALVES else combine
    return _mpi().Op.Create(callback, commute=in_any_order)


def allreduce(comm: Any, kind: str, dtype: str, source: int, result: int, size: int) -> None:
    """Reduce the `size` bytes at the address `source` into those at `result`."""
    datatype, builtin = _builtin(kind, dtype)
    view = _mpi().buffer.fromaddress
    for start in range(0, size, REDUCED_PIECE):
        count = min(size - start, REDUCED_PIECE)
        sent, received = view(source + start, count), view(result + start, count)
        if source == result:  # MPI's IN_PLACE would have to be so on every rank
            sent = bytes(sent)
        if builtin is None and count >= _SHARED_FROM:
            _reduce_in_shares(comm, sent, received, datatype, _by_numpy(kind, dtype, True))
        else:
            # In rank order, so that every rank gets the same one of 0.0 and -0.0, or of two NaNs.
            operation = _by_numpy(kind, dtype, "int" in dtype) if builtin is None else builtin
            comm.Allreduce((sent, datatype), (received, datatype), operation)


def _reduce_in_shares(comm: Any, sent: Any, received: Any, datatype: Any, operation: Any) -> None:
    width = datatype.size
    share, spare = divmod(len(received) // width, comm.size)
    counts = [share + (rank < spare) for rank in range(comm.size)]
    own = received[sum(counts[: comm.rank]) * width :][: counts[comm.rank] * width]
    comm.Reduce_scatter((sent, datatype), (own, datatype), counts, operation)
    comm.Allgatherv(_mpi().IN_PLACE, (received, counts, datatype))


def allgather(comm: Any, source: int, result: int, size: int) -> None:
    """Join each rank's `size` bytes at the address `source`, in rank order, at `result`."""
    mpi = _mpi()
    view = mpi.buffer.fromaddress
    ctypes.memmove(result + size * comm.rank, source, size)
    if size <= GATHERED_PIECE:
        comm.Allgather(mpi.IN_PLACE, (view(result, size * comm.size), mpi.BYTE))
        return
    for root in range(comm.size):
        for start in range(0, size, GATHERED_PIECE):
            piece = view(result + root * size + start, min(size - start, GATHERED_PIECE))
            comm.Bcast((piece, mpi.BYTE), root)
