"""The kit must fail when it should, and say why."""

import re

import numpy as np
import pytest
from tvm import s_tir, te, tirx, topi

import tvm_ext
from tvm_ext.testing import CheckError, OpSpec, check_op
from tvm_ext.testing._cases import defined_samples
from tvm_ext.testing._compare import ulp_distance


def elementwise(formula):
    return lambda x: te.compute(x.shape, lambda *i: formula(x(*i), *i), name="out")


double = elementwise(lambda value, *_: value + value)


def twice(x):
    return x + x


def relu(x):
    return np.maximum(x, 0)


def scheduled_as(compute):
    """A schedule that swaps in another computation."""

    def schedule(func, target):
        x = te.placeholder(func.params[0].shape, func.params[0].dtype)
        return te.create_prim_func([x, compute(x)])

    return schedule


@pytest.mark.parametrize(
    "samples",
    [
        [(3, 5)],
        [np.ones((2, 9)), {"x": np.zeros(4)}],
        lambda rng, dtype: (rng.random((4, 3)).astype(dtype),),
        lambda size: [np.ones((size, 2), "float32")],
    ],
)
def test_a_right_operator_passes_with_each_form_of_samples(samples):
    check_op(OpSpec(lambda x: topi.sum(x, -1), lambda x: x.sum(-1), samples))


def test_a_failure_gives_the_seed_the_index_both_values_and_the_ulps():
    off = elementwise(lambda v, *i: tirx.Select(i[-1] >= 40, v * 2.0 + 2**-10, v * 2.0))
    with pytest.raises(AssertionError) as caught:
        check_op(OpSpec(off, twice, [np.ones(50)]), seed=123)
    assert re.search(r"seed 123.*\nunscheduled against the reference", str(caught.value))
    assert "index (40,): got 2.0009765625, expected 2.0, ulp distance 4096" in str(caught.value)


@pytest.mark.parametrize(
    ("compute", "reference", "message"),
    [
        (elementwise(lambda v, *_: tirx.Select(v > 0, v, 0.0)), relu, "non-finite values"),
        (lambda x: double(x) if len(x.shape) else x, twice, r"input shapes \[\]"),
        (lambda x: x.no_such_thing, twice, "building the compute"),
        (lambda x: double(x).astype("float16"), twice, "is float16.* should be float32"),
        (lambda x: (double(x), x), twice, "2 results"),
        (lambda x: double(topi.reshape(x, [int(n) for n in x.shape])), twice, "symbolic=False"),
        (
            lambda x: double(x) if all(isinstance(n, tirx.IntImm) for n in x.shape) else x,
            twice,
            "symbolic shapes: result",
        ),
    ],
    ids=["nan", "wrong_at_0d", "no_rank", "dtype", "count", "static_only", "wrong_if_symbolic"],
)
def test_it_catches_a_wrong_operator(compute, reference, message):
    with pytest.raises(CheckError, match=message):
        check_op(OpSpec(compute, reference))


@pytest.mark.parametrize(
    "spec",
    [
        OpSpec(topi.nn.relu, relu, [(5, 37)]),
        OpSpec(topi.nn.relu, relu, [(5, 37)], schedule=lambda func, _: func, symbolic=False),
        OpSpec(lambda x: topi.max(x, -1), lambda x: x.max(-1), [(5, 37)]),
    ],
    ids=["relu", "own schedule", "max"],
)
def test_it_passes_what_only_stock_tvms_arithmetic_gets_wrong(spec):
    check_op(spec)


@pytest.mark.parametrize(
    ("spec", "ranks"),
    [
        (OpSpec(lambda x: te.compute(x.shape, lambda i: x[i] * 2), twice), {1}),
        (OpSpec(lambda x: topi.sum(x, -1), lambda x: x.sum(-1), [(5, 37)]), {2}),
        (OpSpec(double, twice, [(5, 37)]), {0, 2}),
    ],
)
def test_it_makes_up_only_ranks_that_the_operator_takes(spec, ranks):
    assert {sample.arrays()[0].ndim for sample in defined_samples(spec, "float32", 0)} == ranks


def test_a_failure_names_the_argument_as_the_user_did():
    def late(scale, values):
        return te.compute(values.shape, lambda i: scale[i] * values[i + 1])

    with pytest.raises(CheckError, match=r"reads outside axis 0 of values\["):
        check_op(OpSpec(late, np.multiply, [(5,)]), shrink=False)


def forget_the_tail(func, target):
    (x, out), count = func.params, func.params[0].shape[0] // 8 * 8
    i = tirx.Var("i", "int64")
    return func.with_body(tirx.For(i, count * 0, count, 0, tirx.BufferStore(out, x[i] * 2, [i])))


def forget_the_guard(func, target):
    (x, out), count = func.params, (func.params[0].shape[0] + 7) // 8 * 8
    i = tirx.Var("i", "int64")
    return func.with_body(tirx.For(i, count * 0, count, 0, tirx.BufferStore(out, x[i] * 2, [i])))


@pytest.mark.parametrize(
    ("schedule", "message"),
    [
        (forget_the_tail, r"scheduled against unscheduled.*index \(64,\)"),
        (forget_the_guard, "stores outside"),
        (scheduled_as(topi.identity), "scheduled against unscheduled"),
    ],
)
def test_it_catches_a_wrong_schedule(schedule, message):
    with pytest.raises(CheckError, match=message):
        check_op(OpSpec(double, twice, [(67,)], schedule=schedule))


def test_a_right_schedule_of_ones_own_passes():
    def schedule(func, target):
        sch = s_tir.Schedule(func)
        if loops := sch.get_loops("out"):
            sch.vectorize(sch.split(loops[-1], [None, 8])[1])
        return sch

    check_op(OpSpec(double, twice, [(3, 67)], ["float32", "int8"], schedule=schedule))


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64"])
def test_ulp_distance_counts_across_zero(dtype):
    tiny = np.array([1, 2], f"uint{8 * np.dtype(dtype).itemsize}").view(dtype)
    assert ulp_distance(tiny, -tiny).tolist() == [2, 4]
    assert ulp_distance(np.array(0.0, dtype), np.array(-0.0, dtype)) == 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: OpSpec(double, None), "reference must be callable"),
        (lambda: OpSpec(double, twice, dtypes=[]), "dtypes must not be empty"),
        (lambda: OpSpec(double, twice, dtypes="float32"), "dtypes must be a list"),
        (lambda: check_op(OpSpec(double, twice, [])), "no sample"),
        (lambda: check_op(OpSpec(double, twice, lambda seed: 0)), "samples may take"),
        (lambda: check_op(double), "spec must be an OpSpec"),
    ],
)
def test_a_bad_spec_is_refused(call, message):
    with pytest.raises(tvm_ext.Error, match=message):
        call()
