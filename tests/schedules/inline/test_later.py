"""TVM's other primitives are right on the result of an inlining, or are refused."""

import contextlib
import random

import numpy as np
import pytest
import tvm
from tvm import s_tir, te

from tvm_ext.schedules.inline import InlineError, replay_trace

from .interpreter import Fault, arguments, assert_same_results, interpret
from .pairs import elementwise, matmul, stock


def inlined(func, reorder=False):
    sch = s_tir.Schedule(func)
    if reorder:
        sch.reorder(*sch.get_loops("B")[:0:-1])
    loops = sch.get_loops("B")
    sch.checked_reverse_compute_inline("C")
    return sch, loops


def is_right(func, sch):
    arrays = arguments(func)
    try:
        return np.array_equal(interpret(sch.mod["main"], arrays)[-1], interpret(func, arrays)[-1])
    except Fault:
        return False


def with_reader(source, shape, body):
    a = te.placeholder(source, "int32", name="a")
    b = te.compute(source, lambda *i: a[i] * 3 - 1, name="B")
    c = te.compute(shape, lambda *i: body(b, *i), name="C")
    return te.create_prim_func([a, te.compute(shape, lambda *i: c[i] + 1, name="D")])


STRIDE = with_reader((20,), (6,), lambda b, i: b[3 * i + 2])
SKEW = with_reader((4, 7), (4, 4), lambda b, i, j: b[j, i + j])
DEPTH = with_reader((4, 2, 3), (4, 6), lambda b, y, x: b[y % 2 * 2 + x % 2, y // 2, x // 2])
REPEAT = with_reader((3, 3), (6, 6), lambda b, y, x: b[y // 2, x // 2] + x)
# A function, a primitive, and its arguments, where a number stands for that loop of B.
WRONG_IN_TVM = [
    (matmul(), "decompose_reduction", "B", 0),
    (matmul(), "decompose_reduction", "B", 1),
    (STRIDE, "reverse_compute_at", "D", 0),
    (DEPTH, "reverse_compute_at", "D", 0),
]


@pytest.mark.parametrize(("func", "name", "block", "loop"), WRONG_IN_TVM)
def test_a_step_that_tvm_gets_wrong_is_refused_also_in_a_replay(func, name, block, loop):
    sch, loops = inlined(func)
    before, trace = sch.mod.script(), str(sch.trace)
    with pytest.raises(InlineError, match=f"{name} would be wrong"):
        getattr(sch, name)(block, loop=loops[loop])
    assert (sch.mod.script(), str(sch.trace)) == (before, trace)
    stock(sch, name)(block, loops[loop])
    assert not is_right(func, sch)
    if "tvm_ext" in trace:
        with pytest.raises(InlineError, match=name):
            replay_trace(sch.trace, s_tir.Schedule(func))


@pytest.mark.parametrize("buffer", [0, "B_acc"])
def test_an_accumulator_is_not_cached(buffer):
    sch, _ = inlined(matmul())
    for primitive, block in ((sch.cache_write, "B"), (sch.cache_read, "B_epilogue")):
        with pytest.raises(InlineError, match="one at a time"):
            primitive(block, buffer, "local")
    sch.cache_read("B", sch.get(sch.get_sblock("B")).reads[0].source, "local")
    sch.cache_write("B_epilogue", 0, "local")
    assert_same_results(matmul(), sch.mod["main"])


def test_a_decomposition_that_is_right_stays():
    sch, loops = inlined(matmul())
    sch.decompose_reduction("B", loops[2])
    assert_same_results(matmul(), sch.mod["main"])


def test_threads_do_not_share_a_result_that_is_finished_in_place():
    sch, (i, k, j) = inlined(matmul(), reorder=True)
    sch.bind(i, "blockIdx.x")
    with pytest.raises(InlineError, match="each thread of the reduction"):
        sch.bind(k, "threadIdx.x")
    sch = s_tir.Schedule(matmul())
    i, j, k = sch.get_loops("B")
    sch.reorder(k, j)
    sch.bind(k, "threadIdx.x")
    with pytest.raises(InlineError, match="shared by the threads"):
        sch.checked_reverse_compute_inline("C")


def test_threads_may_reduce_into_an_accumulator():
    sch, (i, j, k) = inlined(matmul())
    sch.bind(sch.fuse(i, j), "blockIdx.x")
    sch.bind(k, "threadIdx.x")
    assert tvm.compile(sch.mod, tvm.target.Target({"kind": "cuda", "arch": "sm_80"})).mod.imports


def test_tvms_own_errors_and_steps_pass_through():
    ours, theirs = (s_tir.Schedule(elementwise((4, 6), (4, 6), lambda b, *i: b[i])) for _ in "ab")
    with pytest.raises(TypeError, match="loop"):
        ours.reverse_compute_at("C", 3)
    ours.reverse_compute_at("C", ours.get_loops("B")[0], preserve_unit_loops=True)
    stock(theirs, "reverse_compute_at")("C", theirs.get_loops("B")[0], True)
    assert (ours.mod.script(), str(ours.trace)) == (theirs.mod.script(), str(theirs.trace))


@pytest.mark.parametrize("seed", range(40))
def test_random_later_steps_are_right_or_refused(seed):
    rng = random.Random(seed)
    func = rng.choice([STRIDE, SKEW, DEPTH, REPEAT, matmul(then=lambda x: x * x)])
    sch, _ = inlined(func)
    writer = "B_epilogue" if s_tir.schedule.analysis.has_block(sch, "B_epilogue") else "B"
    steps = [
        lambda: sch.split(rng.choice(sch.get_loops("B")), [None, 2]),
        lambda: sch.decompose_reduction("B", rng.choice(sch.get_loops("B"))),
        lambda: sch.reverse_compute_at("D", rng.choice(sch.get_loops(writer))),
        lambda: sch.compute_at(writer, rng.choice(sch.get_loops("D"))),
    ]
    for step in rng.sample(steps, 2):
        with contextlib.suppress(s_tir.ScheduleError):
            step()
    assert is_right(func, sch)
