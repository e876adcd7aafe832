"""Checks that every rank of a job runs: python -m tests.collectives.ranks NAME..."""

import functools
import sys
import warnings
from unittest import mock

import numpy as np
import pytest
import tvm
from mpi4py import MPI
from tvm import te

import tvm_ext
from tests.relax.running import module, run
from tvm_ext import collectives, ops
from tvm_ext._tirkit._dtypes import FLOATS
from tvm_ext.collectives import _calls, _transport
from tvm_ext.ops._table import OPERATORS

WORLD = MPI.COMM_WORLD
RANK, SIZE = WORLD.rank, WORLD.size
UFUNCS = {"sum": np.add, "max": np.maximum, "min": np.minimum, "prod": np.multiply}
total = tvm_ext.jit(ops.c_allreduce_sum)


def everyones(shape, dtype):
    """Each rank's input. Any order of summing or multiplying them gives the same value."""
    rng = np.random.default_rng(0)
    values = [-2, -1, -0.0, 0.0, 1, 2, 3] * 3
    if "float" in dtype:
        return rng.choice([*values, np.nan, np.inf, -np.inf], (SIZE, *shape)).astype(dtype)
    if dtype == "bool":
        return rng.random((SIZE, *shape)) < 0.5
    info = np.iinfo(dtype)
    choices = np.append(
        np.array(values, "int64").astype(dtype), np.array([info.min, info.max], dtype)
    )
    return rng.choice(choices, (SIZE, *shape))


def reduced(kind, inputs):
    with np.errstate(all="ignore"):
        return functools.reduce(UFUNCS[kind], inputs)


def same(got, want):
    assert (got.shape, got.dtype) == (want.shape, want.dtype)
    floats = "float" in got.dtype.name
    np.testing.assert_array_equal(*(x.astype("float64") if floats else x for x in (got, want)))


def check_values(dtype, shapes):
    kinds = [kind for kind in UFUNCS if dtype in OPERATORS[f"c_allreduce_{kind}"].dtypes]

    @tvm_ext.jit
    def everything(*xs):
        reduces = [getattr(ops, f"c_allreduce_{kind}") for kind in kinds]
        return [y for x in xs for y in (ops.c_allgather(x, SIZE), *(f(x) for f in reduces))]

    inputs = [everyones(shape, dtype) for shape in shapes]
    results = iter(everything(*(np.asarray(x[RANK]) for x in inputs)))
    for x in inputs:
        same(next(results), np.concatenate([np.atleast_1d(part) for part in x]))
        for kind in kinds:
            got = next(results)
            same(got, np.asarray(reduced(kind, x)))
            if kind in ("max", "min"):
                assert len(set(WORLD.allgather(got.tobytes()))) == 1


def values():
    # Each group size takes its share of the rarer integers.
    rare = ["int8", "int16", "uint8", "uint16", "uint32", "uint64"][SIZE % 3 :: 3]
    for dtype in ["bool", "int32", "int64", *rare, *FLOATS]:
        check_values(dtype, [(7, 29), (70001,)] if dtype in (*FLOATS, "int16") else [(7, 29)])
    check_values("float32", [(), (0, 3)])


def pieces():
    with mock.patch.multiple(_transport, REDUCED_PIECE=256, GATHERED_PIECE=256):
        for dtype in ("bfloat16", "float64"):
            check_values(dtype, [(5, 31)])


def composition():
    def normalized(x):
        squares = te.compute(x.shape, lambda i: x[i] * x[i])
        summed = ops.c_allreduce_sum(squares)
        roots = ops.c_allgather(ops.cbrt(summed), SIZE)
        return te.compute(roots.shape, lambda i: roots[i] + 1)

    compiled = tvm_ext.jit(normalized)
    # Rank 0 has compiled before, and is on a symbolic kernel while the others are on exact ones.
    collectives.register_group(0, MPI.COMM_SELF)
    for n in range(2, 7) if RANK == 0 else ():
        with pytest.raises(ValueError, match="nranks"):
            compiled(np.ones(n, "float32"))
    collectives.register_group(0, WORLD)
    for dtype, tolerance in (("float32", 1e-6), ("bfloat16", 2e-2)):
        got = compiled(np.full(9, RANK, dtype)).astype("float32")
        want = np.cbrt(sum(rank**2 for rank in range(SIZE))) + 1
        np.testing.assert_allclose(got, np.full(9 * SIZE, want), tolerance)


def in_place():
    x = te.placeholder((5,), "int64")
    array = np.full(5, RANK + 1)
    result = np.empty_like(array) if RANK else array
    tvm_ext.build([x, ops.c_allreduce_sum(x)])(array, result)
    same(result, np.full(5, SIZE * (SIZE + 1) // 2))


def relax_and_staging():
    def body(x):
        return tvm_ext.relax.c_allgather(tvm_ext.relax.c_allreduce_max(x), SIZE)

    inputs = everyones((4, 3), "float16")
    executable = tvm_ext.build(module(body, ((te.var("n", "int64"), 3), "float16")))
    want = np.tile(reduced("max", inputs), (SIZE, 1))
    same(run(executable, inputs[RANK])[0], want)
    # No device is the host now, so the copies that a GPU's tensors need are made.
    host, _calls._CPU = _calls._CPU, None
    same(run(executable, inputs[RANK])[0], want)
    same(total(np.ones(3, "bfloat16")), np.full(3, SIZE, "bfloat16"))
    _calls._CPU = host


def on_cuda():
    """Under tests/idle_cuda.c, whose memory works though its kernels do not."""
    inputs = everyones((4, 3), "float32")
    want = np.tile(reduced("max", inputs), (SIZE, 1))

    def both(space):
        return lambda x: space.c_allgather(space.c_allreduce_max(x), SIZE)

    same(tvm_ext.jit(both(ops), "cuda")(inputs[RANK]), want)
    executable = tvm_ext.build(module(both(tvm_ext.relax), ((4, 3), "float32")), "cuda")
    main = tvm.relax.VirtualMachine(executable, tvm.cuda())["main"]
    same(main(tvm.runtime.tensor(inputs[RANK], tvm.cuda())).numpy(), want)


def between_emulated_kernels():
    from tests.gpu import stand_in_gpu

    stand_in_gpu(pytest.MonkeyPatch())
    root = tvm_ext.jit(lambda x: ops.cbrt(ops.c_allreduce_sum(x * x)), "cuda")
    want = np.cbrt(sum((rank + 2) ** 2 for rank in range(SIZE)))
    np.testing.assert_allclose(root(np.full(700, RANK + 2.0)), np.full(700, want), 1e-14)


def unused_results():
    def body(x):
        summed = tvm.relax.BlockBuilder.current().emit(tvm_ext.relax.c_allreduce_sum(x))
        return summed if RANK == 0 else x + x

    [got] = run(tvm_ext.build(module(body, ((2,), "int32"))), np.ones(2, "int32"))
    same(got, np.full(2, SIZE if RANK == 0 else 2, "int32"))


def groups():
    half = WORLD.Split(RANK % 2)
    with pytest.raises(ValueError, match="ring_id 7 has no group"):
        total(np.array(RANK), 7)
    collectives.register_group(7, half)
    assert (collectives.rank(7), collectives.group_size(7)) == (half.rank, half.size)
    assert total(np.array(RANK), 7) == sum(range(RANK % 2, SIZE, 2))
    half.Free()
    with pytest.raises(ValueError, match="freed"):
        total(np.array(RANK), 7)
    with pytest.raises(ValueError, match="COMM_NULL"):
        collectives.register_group(7, half)


def disagreements():
    gather, x, odd = tvm_ext.jit(ops.c_allgather), np.ones((2, 3), "float32"), RANK == SIZE - 1
    for call in (
        lambda: total(x.reshape(3, 2) if odd else x),
        lambda: total(x[:0] if odd else x),
        lambda: total(x.astype("int32") if odd else x),
        lambda: tvm_ext.jit(ops.c_allreduce_max)(x) if odd else total(x),
        lambda: gather(x, SIZE) if odd else total(x),
        lambda: gather(x, SIZE + odd),
    ):
        with pytest.raises(ValueError, match=f"disagree: rank 0 .*; rank {SIZE - 1} ") as caught:
            call()
        assert isinstance(caught.value, tvm_ext.Error)
    with pytest.raises(ValueError, match=f"nranks is 9, but .* has {SIZE}"):
        gather(x, 9)
    collectives.set_agreement_check(False)
    assert (total(x.reshape(3, 2) if odd else x) == SIZE).all()
    collectives.set_agreement_check(True)


def over_2_gib():
    x = np.full(2**31 + 5, RANK + 1, "int8")
    x[-1] = 10 * (RANK + 1)
    summed = total(x)
    assert (summed[:-1].min(), summed[:-1].max(), summed[-1]) == (3, 3, 30)
    del summed
    for rank, part in enumerate(tvm_ext.jit(ops.c_allgather)(x, 2).reshape(2, -1), 1):
        assert (part[:-1].min(), part[:-1].max(), part[-1]) == (rank, rank, 10 * rank)


if __name__ == "__main__":
    warnings.simplefilter("error")
    for name in sys.argv[1:]:
        globals()[name]()
        WORLD.Barrier()
        if RANK == 0:
            print(name, flush=True)
