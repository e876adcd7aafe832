"""Each row of the table, against its meaning as a plain loop."""

import math

import numpy as np
import pytest
from tvm import te, tirx

import tvm_ext
from tests.exporting import running
from tests.helpers import call
from tvm_ext._machine import MICROKERNELS, Machine, cpu_features, microkernel_for
from tvm_ext._tirkit import lanes_of, load, put, resolve_target, serial_kernel, vector_type

HOST = cpu_features(resolve_target("llvm"))
CPUS = {
    "nehalem": "x86_64-linux-gnu",
    "haswell": "x86_64-linux-gnu",
    "alderlake": "x86_64-linux-gnu",
    "cascadelake": "x86_64-linux-gnu",
    "cooperlake": "x86_64-linux-gnu",
    "znver4": "x86_64-linux-gnu",
    "neoverse-n1": "aarch64-linux-gnu",
    "neoverse-v1": "aarch64-linux-gnu",
}
TARGETS = {
    cpu: resolve_target({"kind": "llvm", "mcpu": cpu, "mtriple": t}) for cpu, t in CPUS.items()
}


def one_step(row, lanes):
    """Its best instruction: on a row of `lanes` sums, or else on a block."""

    def body(sums, data, weights, result):
        operands = [load(x, 0, math.prod(map(int, x.shape))) for x in (data, weights)]
        if row.k > 1:
            kinds = [vector_type("int32", lanes_of(x) // row.k) for x in operands]
            operands = map(tirx.reinterpret, kinds, operands)
        with row.scope():
            put(
                result,
                0,
                (row.add_block if row.m > 1 else row.add)(load(sums, 0, lanes), *operands),
            )

    m, n, k = row.m, lanes // row.m, row.k * row.m
    shapes = {"sums": (m, n), "data": (m, k), "weights": (n, k)}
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
    """Run on the host or under qemu, and otherwise compiled for a CPU that has it."""
    tensors, rng = one_step(row, row.n or 8), np.random.default_rng(0)
    if row.features <= HOST:
        built = tvm_ext.build(tensors)

        def kernel(*given):
            return call(built, given, [(given[0].shape, row.total)])[0]
    else:
        name = next(name for name, t in TARGETS.items() if row.features <= cpu_features(t))
        assert row.name in tvm_ext.build(tensors, TARGETS[name]).mod.inspect_source("asm")
        if name not in running.ARM_CORES:
            return
        kernel = running.Exported(tensors, running.cpu(name))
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
        np.testing.assert_array_equal(kernel(*given), row.meaning(*given))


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
        ("neoverse-v1", "int8", False, "smmla"),
        ("neoverse-v1", "uint8", False, "usmmla"),
    ],
)
def test_the_cheapest_exact_row_is_taken(cpu, data, is_small, name):
    row = microkernel_for(Machine.of(TARGETS[cpu]), data, "int8", "int32", is_small)
    assert (row and row.name) == name


@pytest.mark.parametrize(
    ("cpu", "name"), [("znver4", "vdpbf16ps"), ("cooperlake", "fma"), ("neoverse-v1", "bfdot")]
)
def test_the_cost_of_a_row_decides_and_not_the_flag(cpu, name):
    assert microkernel_for(Machine.of(TARGETS[cpu]), "bfloat16", "bfloat16", "float32").name == name
