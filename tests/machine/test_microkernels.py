"""Each row of the table, against its meaning as a plain loop."""

import numpy as np
import pytest
import tvm
from tvm import te, tirx

import tvm_ext
from tvm_ext._machine import MICROKERNELS, Machine, cpu_features, microkernel_for
from tvm_ext._tirkit import load, put, resolve_target, serial_kernel

HOST = cpu_features(resolve_target("llvm"))
CPUS = {
    "nehalem": "x86_64-linux-gnu",
    "haswell": "x86_64-linux-gnu",
    "alderlake": "x86_64-linux-gnu",
    "cascadelake": "x86_64-linux-gnu",
    "cooperlake": "x86_64-linux-gnu",
    "znver4": "x86_64-linux-gnu",
    "neoverse-n1": "aarch64-linux-gnu",
}
TARGETS = {
    cpu: resolve_target({"kind": "llvm", "mcpu": cpu, "mtriple": t}) for cpu, t in CPUS.items()
}


def one_step(row, lanes):
    def body(sums, data, weights, result):
        word, words = load(data, 0, row.k), load(weights, 0, lanes * row.k)
        if row.k > 1:
            word, words = tirx.reinterpret("int32", word), tirx.reinterpret(f"int32x{lanes}", words)
        with row.scope():
            put(result, 0, row.add(load(sums, 0, lanes), word, words))

    shapes = {"sums": (row.m, lanes), "data": (row.m, row.k), "weights": (lanes, row.k)}
    dtypes = row.total, row.data, row.weight
    inputs = {n: te.placeholder(shapes[n], dtype) for n, dtype in zip(shapes, dtypes, strict=True)}
    made = serial_kernel("step", body, inputs, {"result": (shapes["sums"], row.total)})
    return [*inputs.values(), *made]


@pytest.mark.parametrize(
    "row",
    MICROKERNELS,
    ids=lambda r: f"{r.name}-{r.data}-{r.n}-{max(r.features, default='')}-{r.weight}",
)
def test_a_row_is_its_meaning(row):
    """Run where the host has its instructions, and otherwise compiled for a CPU that has."""
    tensors = one_step(row, row.n or 8)
    if not row.features <= HOST:
        target = next(t for t in TARGETS.values() if row.features <= cpu_features(t))
        assert row.name in tvm_ext.build(tensors, target).mod.inspect_source("asm")
        return
    kernel, rng = tvm_ext.build(tensors), np.random.default_rng(0)
    ranges = {"uint8": (0, 255), "int8": (-128, 127), "int16": (-255, 255)}
    data, weights = ranges.get(row.data, (-99, 99)), ranges.get(row.weight, (-99, 99))
    data = (0, 127) if row.saturates else data
    for _ in range(20):
        given = [
            rng.integers(2 * low - high, 2 * high - low, list(map(int, x.shape)))
            .clip(low, high)
            .astype(str(x.dtype))
            for x, (low, high) in zip(tensors, [(-1000, 1000), data, weights], strict=False)
        ]
        result = tvm.runtime.empty(given[0].shape, row.total)
        kernel(*map(tvm.runtime.tensor, given), result)
        np.testing.assert_array_equal(result.numpy(), row.meaning(*given))


@pytest.mark.parametrize(
    ("cpu", "data", "is_small", "name"),
    [
        ("cascadelake", "uint8", False, "vpdpbusd"),
        ("cascadelake", "int8", False, "pmaddwd"),
        ("alderlake", "uint8", True, "vpdpbusd"),
        ("haswell", "uint8", False, "pmaddwd"),
        ("haswell", "uint8", True, "pmaddubsw"),
        ("neoverse-n1", "int8", False, "sdot"),
        ("neoverse-n1", "uint8", False, None),
    ],
)
def test_the_cheapest_exact_row_is_taken(cpu, data, is_small, name):
    row = microkernel_for(Machine.of(TARGETS[cpu]), data, "int8", "int32", is_small)
    assert (row and row.name) == name


@pytest.mark.parametrize(("cpu", "name"), [("znver4", "vdpbf16ps"), ("cooperlake", "fma")])
def test_the_cost_of_a_row_decides_and_not_the_flag(cpu, name):
    assert microkernel_for(Machine.of(TARGETS[cpu]), "bfloat16", "bfloat16", "float32").name == name
