"""`torch.compile(backend="tvm_ext")` beside Inductor, on networks with random weights.

    python scripts/bench_torch_compile.py [--alone] [NAME ...]

A name is one of `NETWORKS`, or a file that defines `Model`, `get_init_inputs` and `get_inputs`, as
KernelBench's tasks do. An error is relative to eager PyTorch's result. A time
is the least of alternating rounds, and no cache is used. `--alone` leaves out Inductor.
"""

import functools
import logging
import os
import runpy
import sys
import time

os.environ["TORCHINDUCTOR_FORCE_DISABLE_CACHES"] = "1"

import torch
from torch.utils._pytree import tree_leaves


def network(name, **settings):
    import transformers

    kind = getattr(transformers, name)
    return kind(kind.config_class(**settings))


def resnet18():
    sizes = {"depths": [2] * 4, "hidden_sizes": [64, 128, 256, 512]}
    return network("ResNetModel", layer_type="basic", **sizes)


def gpt():
    no_dropout = dict.fromkeys(("resid_pdrop", "embd_pdrop", "attn_pdrop"), 0.0)
    sizes = {"n_layer": 4, "n_embd": 256, "n_head": 4, "vocab_size": 4096}
    return network("GPT2LMHeadModel", use_cache=False, **sizes, **no_dropout)


SMALL = {
    "hidden_size": 384,
    "num_attention_heads": 6,
    "intermediate_size": 1536,
    "num_hidden_layers": 6,
}
NETWORKS = {
    "resnet18": lambda: (resnet18(), [torch.randn(1, 3, 224, 224)]),
    "vit": lambda: (network("ViTModel", **SMALL), [torch.randn(1, 3, 224, 224)]),
    "bert": lambda: (network("BertModel", **SMALL), [torch.randint(4096, (1, 128))]),
    "train_resnet18": lambda: (resnet18(), [torch.randn(8, 3, 128, 128)]),
    "train_gpt": lambda: (gpt(), [torch.randint(4096, (4, 128))]),
}


def loaded(name):
    torch.manual_seed(0)
    if name in NETWORKS:
        return NETWORKS[name]()
    task = runpy.run_path(name)
    return task["Model"](*task["get_init_inputs"]()), task["get_inputs"]()


def step(call, net, inputs):
    """The first result, and in training the gradients of a loss."""
    with torch.set_grad_enabled(net.training):
        y = tree_leaves(call(*inputs))[0]
        return (
            [y, *torch.autograd.grad(y.sin().mean(), [*net.parameters()])] if net.training else [y]
        )


def race(name, backends):
    net, inputs = loaded(name)
    net.train(name.startswith("train_"))
    exact, calls, notes = step(net, net, inputs), {}, {}
    for backend in backends:
        options = {"freezing": not net.training} | (
            {"cache": False} if backend == "tvm_ext" else {}
        )
        calls[backend] = functools.partial(
            step, torch.compile(net, backend=backend, options=options), net, inputs
        )
        start = time.perf_counter()
        with torch._inductor.config.patch(freezing=backend == "inductor" and not net.training):
            pairs = list(zip(calls[backend](), exact, strict=True))
        error = max(
            float((a - b).detach().norm() / b.detach().norm().clamp(1e-6)) for a, b in pairs
        )
        notes[backend] = f"first call {time.perf_counter() - start:.0f} s, error {error:.0e}"
    calls["eager"] = functools.partial(step, net, net, inputs)
    times = {who: [] for who in calls}
    for _ in range(7):
        for who, call in calls.items():
            start = time.perf_counter()
            call()
            times[who].append(time.perf_counter() - start)
    for who, own in times.items():
        print(f"{name:16}{who:10}{min(own) * 1e3:8.1f} ms  {notes.get(who, '')}", flush=True)
    torch.compiler.reset()


if __name__ == "__main__":
    shown = logging.StreamHandler()
    shown.addFilter(lambda record: "stays in PyTorch" in record.msg)
    logging.getLogger("tvm_ext").addHandler(shown)
    logging.getLogger("tvm_ext").setLevel(logging.INFO)
    for name in [word for word in sys.argv[1:] if word != "--alone"] or NETWORKS:
        race(name, ["tvm_ext"] if "--alone" in sys.argv else ["tvm_ext", "inductor"])
