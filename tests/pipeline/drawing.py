"""Layers with random sizes and attributes, and the targets to try them on."""

import numpy as np
import pytest
from tvm import relax, tirx

from tests.pipeline.networks import Weights, check, kernels
from tests.relax.running import module
from tvm_ext._machine import cpu_features
from tvm_ext._tirkit import resolve_target

N, H, W = (tirx.Var(name, "int64") for name in "nhw")
GENERIC = {"kind": "llvm", "mcpu": "generic"}  # four lanes on x86 and on Arm
SEEDS = [*range(3), *(pytest.param(seed, marks=pytest.mark.full) for seed in range(3, 60))]


def draw(seed):
    """A function that picks `count` of its choices, or one."""
    rng = np.random.default_rng(seed)
    return lambda choices, count=None: rng.choice(choices, count).tolist()


def check_at_random(seed, body, channels, least=9, layout="NCHW"):
    """Even seeds have static shapes, and odd ones symbolic. Every third has narrow vectors, and
    two in five take their weights at run time."""
    pick = draw(seed + 1000)
    shapes = [(pick([1, 2]), channels, *pick(range(least, least + 14), 2)) for _ in range(2)]
    declared, shape, other = (
        [dims["NCHW".index(axis)] for axis in layout] for dims in [(N, channels, H, W), *shapes]
    )
    options = {"target": GENERIC if seed % 3 == 0 else "llvm", "runtime_weights": seed % 5 > 2}
    if seed % 2:
        check(body, shape, declared=declared, sizes=[other], **options)
    else:
        check(body, shape, **options)


def window(pick):
    return {
        "strides": pick([1, 2, 3], 2),
        "dilation": pick([1, 1, 2], 2),
        "padding": pick([0, 1, 2], 4),
    }


HOST = cpu_features(resolve_target("llvm"))
# Each has another instruction for the sums.
TARGETS = ["llvm", GENERIC, *[{"kind": "llvm", "mcpu": "haswell"}] * ("avx2" in HOST)]
TARGETS += [{"kind": "llvm", "mcpu": "skylake-avx512"}] * ("avx512bw" in HOST)


def shape(x):
    return list(relax.BlockBuilder.current().normalize(x).ty.shape.values)


def kernels_of(body, dims):
    return kernels(module(lambda x: body(x, Weights()), (dims, "float32")))
