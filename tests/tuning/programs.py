"""Programs to tune, and databases with a winner that no timing had to choose."""

import csv

import numpy as np
from tvm import s_tir, te, tirx

import tvm_ext
from tvm_ext._tirkit._indices import static
from tvm_ext._tirkit._nodes import find
from tvm_ext._tirkit._targets import resolve_target
from tvm_ext.records import Tables
from tvm_ext.schedules._tuned import replay_record, workloads_of
from tvm_ext.tuning._store import open_store
from tvm_ext.tuning._trial import Built, Candidate

READS = {
    "transposed": (lambda n: (n, n), lambda b, i, j: b[j, i], lambda b: b.T),
    "strided": (lambda n: (n // 2, n), lambda b, i, j: b[2 * i, j], lambda b: b[::2]),
    "sliced": (lambda n: (n - 3, n), lambda b, i, j: b[i + 3, j], lambda b: b[3:]),
    "plain": (lambda n: (n, n), lambda b, i, j: b[i, j], lambda b: b),
}


def matmul_relu(read="transposed", n=64):
    """TVM's primitive refuses each of these."""
    shape, index, _ = READS[read]
    a, w = te.placeholder((n, n), name="A"), te.placeholder((n, n), name="W")
    k = te.reduce_axis((0, n), "k")
    b = te.compute((n, n), lambda i, j: te.sum(a[i, k] * w[k, j], k), name="B")
    c = te.compute(shape(n), lambda i, j: te.max(index(b, i, j), 0.0), name="C")
    return te.create_prim_func([a, w, c])


def check_matmul_relu(func, read="transposed", n=64):
    a, w = np.random.default_rng(1).standard_normal((2, n, n), np.float32)
    got = np.full(READS[read][0](n), np.nan, np.float32)
    tvm_ext.build(func)(a, w, got)
    np.testing.assert_allclose(got, np.maximum(READS[read][2](a @ w), 0), rtol=1e-4, atol=1e-4)


def scaled(x, factor=2.0, name="scaled"):
    return te.compute(x.shape, lambda *i: x[i] * factor, name=name)


def scaling(n=35, **options):
    x = te.placeholder((n,), name="x")
    return te.create_prim_func([x, scaled(x, **options)])


def workload_of(func, target="llvm"):
    return next(workloads_of(func, resolve_target(target)))


def as_built(func):
    signature = tuple((tuple(map(int, param.shape)), str(param.dtype)) for param in func.params)
    return Built(Candidate.of(func, signature))


def plant_winner(folder, func, step=lambda sch, loop: sch.split(loop, [None, 7]), target="llvm"):
    """Store a winner that `has_planted_split` tells from any default schedule."""
    target = resolve_target(target)
    with open_store(folder) as store:
        entry, _ = store.entry("planted", [workload_of(func, target)], target)
        sch = s_tir.Schedule(store.workload(entry))
        block = sch.get_child_blocks(sch.get_sblock("root"))[0]
        step(sch, sch.get_loops(block)[-1])
        entry.winner, entry.winner_seconds = store.add(entry, sch.trace, 1e-6).digest, 1e-6
        entry.default_seconds, entry.judged = 2e-6, 1
        store.save()


def stored_schedules(folder):
    """What each record makes of its workload, oldest first."""
    tables = Tables(folder)
    return [replay_record(tables.workload(r.workload), r.trace) for r in tables.records]


def trials_in(folder):
    with (folder / "trials.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def has_planted_split(func):
    return 7 in [static(loop.extent) for loop in find(func, tirx.For)]
