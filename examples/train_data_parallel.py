"""Data-parallel training of a small transformer, which learns to repeat the token before the last.

    mpiexec -n 4 python examples/train_data_parallel.py

Each rank takes a share of the batch. One compiled function finds the share's gradients, sums them
over the ranks and updates the weights, so any number of ranks prints the same losses. TVM has no
gradient for the norm, the attention or GELU: those are derived from their computes.
"""

import numpy as np
import tvm
from tvm import relax

import tvm_ext
from tvm_ext.collectives import group_size, rank

BATCH, LENGTH, TOKENS, WIDTH, HEADS = 50, 6, 10, 16, 2
STEPS, RATE = 30, 0.5
WEIGHTS = {
    "tokens": (TOKENS, WIDTH),
    "positions": (LENGTH, WIDTH),
    "gain": (WIDTH,),
    **dict.fromkeys(("query", "key", "value"), (WIDTH, WIDTH)),
    "up": (WIDTH, 2 * WIDTH),
    "down": (2 * WIDTH, WIDTH),
    "scores": (WIDTH, TOKENS),
}


def parameters(rows: int) -> list[relax.Var]:
    """The weights, the text with each token as a row of zeros and a one, and the labels."""
    return [
        *(relax.Var(name, relax.TensorType(shape, "float64")) for name, shape in WEIGHTS.items()),
        relax.Var("text", relax.TensorType((rows, LENGTH, TOKENS), "float64")),
        relax.Var("label", relax.TensorType((rows, LENGTH, 1), "int64")),
    ]


def transformer(
    builder: relax.BlockBuilder, weights: list[relax.Var], text: relax.Var
) -> relax.Var:
    op, w, rows = relax.op, dict(zip(WEIGHTS, weights, strict=True)), text.ty.shape[0]
    x = builder.emit(op.add(op.matmul(text, w["tokens"]), w["positions"]))
    normed = builder.emit(op.nn.rms_norm(x, w["gain"], axes=[-1]))
    heads = (
        op.reshape(op.matmul(normed, w[name]), (rows, LENGTH, HEADS, WIDTH // HEADS))
        for name in ("query", "key", "value")
    )
    attended = op.nn.attention(*heads, causal_mask="TopLeft")
    x = builder.emit(op.add(x, op.reshape(attended, (rows, LENGTH, WIDTH))))
    x = op.add(x, op.matmul(op.nn.gelu(op.matmul(x, w["up"])), w["down"]))
    return builder.emit(op.matmul(x, w["scores"]))


def training_module(rows: int) -> tvm.IRModule:
    """`step` returns the whole batch's mean loss, and then the new weights."""
    builder = relax.BlockBuilder()
    *weights, text, label = parameters(rows)
    with builder.function("loss", [*weights, text, label]):
        with builder.dataflow():
            losses = tvm_ext.relax.bpr_loss(transformer(builder, weights, text), label)
            count = relax.const(BATCH * LENGTH, "float64")
            share = builder.emit_output(relax.op.sum(losses) / count)
        builder.emit_func_output(share)
    mod = relax.transform.Gradient("loss", require_grads=weights)(builder.get())
    del mod["loss"]

    builder = relax.BlockBuilder(mod)
    *weights, text, label = parameters(rows)
    with builder.function("step", [*weights, text, label], pure=False):
        local = builder.emit(mod.get_global_var("loss_adjoint")(*weights, text, label))
        share, gradients = builder.emit(local[0]), builder.emit(local[1])
        results = [builder.emit(tvm_ext.relax.c_allreduce_sum(share))]
        for number, weight in enumerate(weights):
            gradient = builder.emit(tvm_ext.relax.c_allreduce_sum(gradients[number]))
            results.append(weight - relax.const(RATE, "float64") * gradient)
        builder.emit_func_output(results)
    return builder.get()


def main() -> None:
    rng = np.random.default_rng(0)  # the same data and weights on every rank
    text = rng.integers(TOKENS, size=(BATCH, LENGTH))
    label = np.concatenate([text[:, :1], text[:, :-1]], axis=1)[..., None]
    mine = slice(rank(), None, group_size())
    share = [tvm.runtime.tensor(array[mine]) for array in (np.eye(TOKENS)[text], label)]
    first = {name: rng.normal(0, 0.3, shape) for name, shape in WEIGHTS.items()}
    first |= {"gain": np.ones(WIDTH), "scores": np.zeros((WIDTH, TOKENS))}
    weights = list(map(tvm.runtime.tensor, first.values()))

    executable = tvm_ext.build(training_module(len(text[mine])))
    step = relax.VirtualMachine(executable, tvm.cpu())["step"]
    for number in range(STEPS):
        loss, *weights = step(*weights, *share)
        if rank() == 0:
            print(f"step {number}: loss {loss.numpy():.12f}")


if __name__ == "__main__":
    main()
