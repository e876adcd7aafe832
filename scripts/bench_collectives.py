"""Our compiled collectives beside bare mpi4py, on the same buffers.

mpiexec -n 2 python scripts/bench_collectives.py
"""

import functools
import statistics
import time
from collections.abc import Callable

import numpy as np
from mpi4py import MPI
from tvm import te

import tvm_ext
from tvm_ext.collectives import set_agreement_check

COMM = MPI.COMM_WORLD
ROUNDS = 15
SIZES = {"4 B": (4, 2000), "4 MiB": (2**22, 20), "64 MiB": (2**26, 2)}  # bytes, calls in a round
OPERATORS = {
    "c_allreduce_sum": lambda x, out: COMM.Allreduce(x, out, MPI.SUM),
    "c_allreduce_max": lambda x, out: COMM.Allreduce(x, out, MPI.MAX),
    "c_allgather": lambda x, out: COMM.Allgather(x, out),
}


def one_round(call: Callable[[], object], calls: int) -> float:
    """The seconds of one call, on the slowest rank."""
    call()
    COMM.Barrier()
    start = time.perf_counter()
    for _ in range(calls):
        call()
    return COMM.allreduce((time.perf_counter() - start) / calls, MPI.MAX)


def compare(name: str, size: int, calls: int) -> list[float]:
    """Seconds for mpi4py, for ours with the agreement check off, and with it on."""
    x = np.random.default_rng(COMM.rank).integers(-99, 99, size // 4).astype("float32")
    source = te.placeholder(x.shape)
    result = getattr(tvm_ext.ops, name)(source, *[COMM.size] * (name == "c_allgather"))
    out = np.zeros(int(result.shape[0]), "float32")
    ours = functools.partial(tvm_ext.build([source, result]).jit()["main"], x, out)
    want = np.empty_like(out)
    OPERATORS[name](x, want)
    ours()
    np.testing.assert_array_equal(out, want)
    contenders = [(functools.partial(OPERATORS[name], x, out), False), (ours, False), (ours, True)]
    times: list[list[float]] = [[] for _ in contenders]
    for _ in range(ROUNDS):
        for column, (call, checked) in zip(times, contenders, strict=True):
            set_agreement_check(checked)
            column.append(one_round(call, calls))
    return [statistics.median(column) for column in times]


def main() -> None:
    say = print if COMM.rank == 0 else lambda _: None
    say(f"{COMM.size} ranks, float32, microseconds: mpi4py, ours unchecked, ours checked")
    for name in OPERATORS:
        for label, (size, calls) in SIZES.items():
            bare, *ours = compare(name, size, calls)
            columns = "".join(f"{t * 1e6:11.1f} ({t / bare:.2f}x)" for t in ours)
            say(f"{name:16}{label:>7}{bare * 1e6:11.1f}{columns}")


if __name__ == "__main__":
    main()
