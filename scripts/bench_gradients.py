"""Time a loss with its gradients, beside `torch.compile` and JAX.

    python scripts/bench_gradients.py [--alone] [NAME ...]

Each loss is a layer's result times a fixed array, summed. A time is the least of alternating
rounds. `--alone` leaves out the peers, and otherwise their gradients must be ours.
"""

import functools
import statistics
import sys
import time

import numpy as np
from tvm import te, tirx, topi

import tvm_ext


def product(a, b):
    """Of the last two axes."""
    k = te.reduce_axis((0, a.shape[-1]))
    shape = [*a.shape[:-1], b.shape[-1]]
    return te.compute(shape, lambda *i: te.sum(a(*i[:-1], k) * b(*i[:-2], k, i[-1]), k))


def layer_norm(x, gain, bias):
    return topi.nn.layer_norm(x, gain, bias, [1])


def cross_entropy(x, labels):
    top, k = topi.max(x, 1), te.reduce_axis((0, x.shape[1]))
    total = te.compute(top.shape, lambda i: te.sum(tirx.exp(x[i, k] - top[i]), k))
    return te.compute(top.shape, lambda i: tirx.log(total[i]) + top[i] - x[i, labels[i]])


def gated_mlp(x, gate, up, down):
    opened = product(x, gate)
    return product(opened * topi.sigmoid(opened) * product(x, up), down)


def causal_attention(q, k, v):
    scores = product(q, topi.transpose(k, (0, 2, 1)))
    masked = te.compute(
        scores.shape, lambda h, i, j: tirx.Select(j <= i, scores[h, i, j] / 8, -np.inf)
    )
    return product(topi.nn.softmax(masked), v)


def convolution(x, w):
    return tvm_ext.ops.nn.convolution(x, w, padding=1)


def selective_scan(x, step, a, b, c):
    shape = [*x.shape, a.shape[1]]
    state, n = te.placeholder(shape), te.reduce_axis((0, a.shape[1]))
    first = te.compute([1, *shape[1:]], lambda _, d, s: step[0, d] * x[0, d] * b[0, s])

    def update(t, d, s):
        return tirx.exp(step[t, d] * a[d, s]) * state[t - 1, d, s] + step[t, d] * x[t, d] * b[t, s]

    states = te.scan(first, te.compute(shape, update), state)
    return te.compute(x.shape, lambda t, d: te.sum(states[t, d, n] * c[t, n], n))


def in_torch(name):
    import torch
    from torch.nn import functional as f

    def scan(x, step, a, b, c):
        from torch._higher_order_ops import scan

        def one(state, row):
            state = row[0] * state + row[1]
            return state, state.clone()

        rows = torch.exp(step[..., None] * a), (step * x)[..., None] * b[:, None]
        return (scan(one, torch.zeros_like(a), rows)[1] * c[:, None]).sum(-1)

    return {
        "layer_norm": lambda x, gain, bias: f.layer_norm(x, gain.shape, gain, bias),
        "cross_entropy": functools.partial(f.cross_entropy, reduction="none"),
        "gated_mlp": lambda x, gate, up, down: (f.silu(x @ gate) * (x @ up)) @ down,
        "causal_attention": lambda *qkv: f.scaled_dot_product_attention(
            *(x[None] for x in qkv), is_causal=True
        )[0],
        "convolution": lambda x, w: f.conv2d(x.movedim(3, 1), w, padding=1).movedim(1, 3),
        "selective_scan": scan,
    }[name]


def in_jax(name):
    import jax
    from jax import numpy as jnp

    def attention(q, k, v):
        scores = jnp.where(jnp.tri(q.shape[1], dtype=bool), q @ k.mT / 8, -jnp.inf)
        return jax.nn.softmax(scores) @ v

    def scan(x, step, a, b, c):
        def one(state, row):
            x, step, b, c = row
            state = jnp.exp(step[:, None] * a) * state + (step * x)[:, None] * b
            return state, state @ c

        return jax.lax.scan(one, jnp.zeros_like(a), (x, step, b, c))[1]

    layout = "NHWC", "OIHW", "NHWC"
    return {
        "layer_norm": lambda x, gain, bias: jax.nn.standardize(x) * gain + bias,
        "cross_entropy": lambda x, labels: jax.nn.logsumexp(x, 1) - x[jnp.arange(len(x)), labels],
        "gated_mlp": lambda x, gate, up, down: (jax.nn.silu(x @ gate) * (x @ up)) @ down,
        "causal_attention": attention,
        "convolution": lambda x, w: jax.lax.conv_general_dilated(
            x, w, (1, 1), "SAME", dimension_numbers=layout
        ),
        "selective_scan": scan,
    }[name]


RNG = np.random.default_rng(0)


def normal(*shape, scale=1.0):
    return RNG.standard_normal(shape, "float32") * np.float32(scale)


PROGRAMS = {
    layer_norm: lambda: [normal(2048, 768), normal(768), normal(768)],
    cross_entropy: lambda: [normal(512, 8192), RNG.integers(8192, size=512)],
    gated_mlp: lambda: [
        normal(256, 512),
        *(normal(512, 1376, scale=0.05) for _ in "gu"),
        normal(1376, 512),
    ],
    causal_attention: lambda: [normal(8, 512, 64) for _ in "qkv"],
    convolution: lambda: [normal(8, 28, 28, 128), normal(128, 128, 3, 3)],
    selective_scan: lambda: [
        normal(512, 256),
        abs(normal(512, 256, scale=0.1)),
        -abs(normal(256, 16)),
        normal(512, 16),
        normal(512, 16),
    ],
}


def contenders(layer, is_alone):
    """For each, a call that gives the loss and then the gradients."""
    arrays = PROGRAMS[layer]()
    floats = [number for number, x in enumerate(arrays) if x.dtype == "float32"]
    head = normal(*map(int, tvm_ext.jit(layer).tensors(*arrays)[-1].shape))

    @tvm_ext.jit
    def ours(head, *inputs):
        loss = topi.sum(layer(*inputs) * head)
        return loss, *tvm_ext.gradient(loss, [inputs[number] for number in floats])

    calls = {"ours": lambda: ours(head, *arrays)}
    if is_alone:
        return calls
    import jax
    import torch

    torch_layer, jax_layer = in_torch(layer.__name__), in_jax(layer.__name__)
    weights, *tensors = map(torch.from_numpy, [head, *arrays])
    leaves = [tensors[number].requires_grad_() for number in floats]
    inductor = torch.compile(lambda *x: (torch_layer(*x) * weights).sum(), fullgraph=True)
    xla = jax.jit(
        jax.value_and_grad(lambda head, *x: (jax_layer(*x) * head).sum(), [n + 1 for n in floats])
    )
    on_jax = list(map(jax.numpy.asarray, [head, *arrays]))
    calls["Inductor"] = lambda: ((loss := inductor(*tensors)), *torch.autograd.grad(loss, leaves))
    calls["JAX"] = lambda: jax.tree.leaves(jax.block_until_ready(xla(*on_jax)))
    return calls


def race(layer, is_alone):
    calls = contenders(layer, is_alone)
    results = {name: call()[1:] for name, call in calls.items()}
    for gradients in results.values():
        for got, want in zip(results["ours"], map(np.asarray, gradients), strict=True):
            np.testing.assert_allclose(got, want, atol=1e-3 * abs(want).max())
    times = {name: [] for name in calls}
    for _ in range(15):
        for name, call in calls.items():
            start = time.perf_counter()
            call()
            times[name].append(time.perf_counter() - start)
    ours, *peers = map(min, times.values())
    shown = ", ".join(f"{name} {min(own) * 1e3:.2f} ms" for name, own in times.items())
    ratio = ours / min(peers, default=ours)
    print(f"{layer.__name__:18}{ratio:5.2f}  {shown}", flush=True)
    return ratio


if __name__ == "__main__":
    names = [word for word in sys.argv[1:] if word != "--alone"]
    chosen = [layer for layer in PROGRAMS if layer.__name__ in names or not names]
    ratios = [race(layer, "--alone" in sys.argv) for layer in chosen]
    print(f"geometric mean {statistics.geometric_mean(ratios):.2f}")
