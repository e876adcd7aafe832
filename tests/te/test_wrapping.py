"""Integers wrap around within one compute, as in NumPy."""

import operator

import numpy as np
import pytest
from tvm import te, tirx, topi

import tvm_ext


def formula(rng, dtype, depth):
    """A function of a library's `const`, `min` and `max`, and two operands."""
    if not depth:
        limit = np.iinfo(dtype).max
        number = int(rng.choice([1, 3, 15, 100, limit // 2 + 7, limit // 3, limit]))
        leaves = [lambda op, a, b: a, lambda op, a, b: b, lambda op, a, b: op.const(number, dtype)]
        return leaves[rng.choice(3, p=[0.45, 0.2, 0.35])]
    left, right = formula(rng, dtype, depth - 1), formula(rng, dtype, int(rng.integers(depth)))
    divisor = int(rng.choice([2, 15, 64]))
    steps = [
        *(lambda op, x, y, f=f: f(x, y) for f in (operator.add, operator.sub, operator.mul) * 2),
        lambda op, x, y: op.max(x, y),
        lambda op, x, y: x // op.const(divisor, dtype),
        lambda op, x, y: x % op.const(divisor, dtype),
        lambda op, x, y: (x > y).astype(dtype),
        lambda op, x, y: (x.astype("int64") // op.const(divisor, "int64")).astype(dtype),
    ]
    step = steps[rng.integers(len(steps))]
    return lambda op, a, b: step(op, left(op, a, b), right(op, a, b))


class Arrays:
    max = np.maximum

    def const(number, dtype):
        return np.array([number], dtype)


@pytest.mark.parametrize("dtype", ["int32", "int64", "int8", "uint32"])
@pytest.mark.parametrize(
    "seed", [0, *(pytest.param(n, marks=pytest.mark.full) for n in range(1, 9))]
)
def test_random_formulas_of_data_and_of_positions(dtype, seed):
    rng, limits = np.random.default_rng(seed), np.iinfo(dtype)
    x = rng.integers(limits.min, limits.max, 21, dtype)
    x[:3] = limits.max, limits.min, 0
    a, made = te.placeholder(x.shape, dtype), []
    while len(made) < 12:
        f = formula(rng, dtype, 3)
        try:
            made.append((f, te.compute(x.shape, lambda i: f(tirx, a[i], i.astype(dtype)))))  # noqa: B023
        except (ValueError, RuntimeError):  # TVM refuses some constants as the formula is written
            continue
    results = [np.empty_like(x) for _ in made]
    tvm_ext.build([a, *(y for _, y in made)])(x, *results)
    for (f, y), got in zip(made, results, strict=True):
        want = np.broadcast_to(f(Arrays, x, np.arange(21, dtype=dtype)), x.shape)
        assert got.tolist() == want.tolist(), te.create_prim_func([a, y])


@pytest.mark.parametrize(
    "element",
    [
        lambda a: a + 1 > a,
        lambda a: (a * 1103515245 + 12345) % 15,
        lambda a: a * 65536 // 256,
        lambda a: (a - 1700000000) * 1000,
    ],
)
def test_what_tvm_would_simplify(element):
    x = np.int32([2**31 - 1, 123456, 1700000005])
    got = tvm_ext.jit(lambda x: te.compute(x.shape, lambda i: element(x[i])))(x)
    np.testing.assert_array_equal(got, element(x))


@pytest.mark.parametrize("dtype", ["int32", "uint8", "int64"])
def test_a_shift_by_the_width_or_more(dtype):
    x, counts = (y.astype(dtype) for y in np.meshgrid([-5, 77], [0, 1, 7, 8, 32, 33, 64, 100, -1]))
    got = tvm_ext.jit(lambda a, b: [topi.left_shift(a, b), topi.right_shift(a, b)])(x, counts)
    np.testing.assert_array_equal(got, [x << counts, x >> counts])


def test_a_negative_result_keeps_its_sign_where_indices_become_int64():
    """As they do under `emit_te`, in an index and in a condition."""
    x, picks = te.placeholder((4,)), te.placeholder((3,), "int32")

    def element(i):
        before = x[tirx.max(tirx.min(picks[i] - 1, 3), 0)]
        return tirx.Select(picks[i] - 1 < picks[i], before, -before)

    func, out = (
        te.create_prim_func([x, picks, te.compute((3,), element)], "int64"),
        np.zeros(3, "f"),
    )
    tvm_ext.build(func)(np.float32([1, 2, 3, 4]), np.int32([0, 2, -(2**31)]), out)
    assert out.tolist() == [1, 2, -4]
