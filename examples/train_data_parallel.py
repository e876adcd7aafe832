"""Data-parallel training of a linear ranker with `bpr_loss`.

    mpiexec -n 4 python examples/train_data_parallel.py

Each rank takes a share of the batch. One compiled function finds the share's gradient, sums it over
the ranks and updates the weights, so any number of ranks prints the same losses.
"""

import numpy as np
import tvm
from tvm import relax

import tvm_ext
from tvm_ext.collectives import group_size, rank

BATCH, FEATURES, ITEMS = 250, 16, 10
STEPS, RATE = 30, 2.0


def parameters(rows: int) -> list[relax.Var]:
    return [
        relax.Var("weights", relax.TensorType((FEATURES, ITEMS), "float64")),
        relax.Var("x", relax.TensorType((rows, FEATURES), "float64")),
        relax.Var("label", relax.TensorType((rows, 1), "int64")),
    ]


def training_module(rows: int) -> tvm.IRModule:
    """`step` returns the whole batch's mean loss, and the new weights."""
    builder = relax.BlockBuilder()
    weights, x, label = parameters(rows)
    with builder.function("loss", [weights, x, label]):
        with builder.dataflow():
            losses = tvm_ext.relax.bpr_loss(builder.emit(relax.op.matmul(x, weights)), label)
            share = builder.emit_output(relax.op.sum(losses) / relax.const(BATCH, "float64"))
        builder.emit_func_output(share)
    mod = relax.transform.Gradient("loss", require_grads=weights)(builder.get())

    builder = relax.BlockBuilder(mod)
    weights, x, label = parameters(rows)
    with builder.function("step", [weights, x, label], pure=False):
        local = builder.emit(mod.get_global_var("loss_adjoint")(weights, x, label))
        share, gradients = builder.emit(local[0]), builder.emit(local[1])
        loss = builder.emit(tvm_ext.relax.c_allreduce_sum(share))
        gradient = builder.emit(tvm_ext.relax.c_allreduce_sum(gradients[0]))
        builder.emit_func_output((loss, weights - relax.const(RATE, "float64") * gradient))
    return builder.get()


def main() -> None:
    rng = np.random.default_rng(0)  # the same data on every rank
    x = rng.standard_normal((BATCH, FEATURES))
    label = (x @ rng.standard_normal((FEATURES, ITEMS))).argmax(axis=1, keepdims=True)
    mine = slice(rank(), None, group_size())
    share = [tvm.runtime.tensor(array[mine]) for array in (x, label)]

    executable = tvm_ext.build(training_module(len(x[mine])))
    step = relax.VirtualMachine(executable, tvm.cpu())["step"]
    weights = tvm.runtime.tensor(np.zeros((FEATURES, ITEMS)))
    for number in range(STEPS):
        loss, weights = step(weights, *share)
        if rank() == 0:
            print(f"step {number}: loss {loss.numpy():.12f}")


if __name__ == "__main__":
    main()
