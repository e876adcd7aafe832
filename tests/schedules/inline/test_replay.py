"""The record in the trace: our replay repeats it, and TVM's stays right."""

import json
import subprocess
import sys

import pytest
import tvm
from tvm import s_tir

from tvm_ext.errors import InvalidValueError, UnsupportedError
from tvm_ext.schedules.inline import InlineError, replay_trace

from .interpreter import assert_same_results
from .pairs import elementwise, matmul


def column():
    """TVM's own primitive miscompiles this one."""
    return elementwise((6, 8), (6,), lambda b, i: b[i, 1])


def scheduled(func):
    sch = s_tir.Schedule(func, seed=1)
    block = sch.get_sblock("B")
    i, j, *_ = sch.get_loops(block)
    tile = sch.sample_perfect_tile(j, 2)
    sch.checked_reverse_compute_inline("C")
    sch.split(j, tile)
    sch.split(i, [None, sch.sample_categorical([2, 3, 4], [0.25, 0.25, 0.5])])
    sch.annotate(block, "note", "text")
    sch.transform_layout(block, ("read", 0), lambda x, y: (x, y), pad_value=0)
    return sch


def as_text(trace):
    return json.dumps(trace.as_json(), default=lambda number: number.value)


@pytest.mark.parametrize("build", [column, matmul])
@pytest.mark.parametrize(
    "form", [lambda t: t, lambda t: t.as_json(), lambda t: json.loads(as_text(t))]
)
def test_our_replay_gives_the_same_module_and_trace(build, form):
    sch, again = scheduled(build()), s_tir.Schedule(build(), seed=2)
    replay_trace(form(sch.trace), again)
    tvm.ir.assert_structural_equal(again.mod, sch.mod)
    assert str(again.trace) == str(sch.trace)


def test_replay_in_a_new_process():
    sch = scheduled(column())
    program = (
        "import json, sys, tvm\n"
        "from tvm_ext.schedules.inline import replay_trace\n"
        "func, trace = json.load(sys.stdin)\n"
        "sch = tvm.s_tir.Schedule(tvm.ir.load_json(func))\n"
        "replay_trace(json.loads(trace), sch)\n"
        "print(tvm.ir.save_json(sch.mod))"
    )
    given = json.dumps([tvm.ir.save_json(column()), as_text(sch.trace)])
    output = subprocess.check_output([sys.executable, "-c", program], input=given, text=True)
    tvm.ir.assert_structural_equal(tvm.ir.load_json(output), sch.mod)


@pytest.mark.parametrize("build", [column, matmul])
def test_stock_replay_is_right(build):
    again = s_tir.Schedule(build())
    scheduled(build()).trace.apply_to_schedule(again, remove_postproc=False)
    assert_same_results(build(), again.mod["main"])


def test_replay_checks_again():
    other = s_tir.Schedule(elementwise((6, 8), (6,), lambda b, i: b[i, 1] + b[i, 2]))
    with pytest.raises(InlineError, match="more than one element"):
        replay_trace(scheduled(column()).trace, other)
    assert not other.get(other.get_sblock("C")).annotations


def test_unknown_records_are_refused():
    record = json.loads(as_text(scheduled(column()).trace))
    next(inst for inst in record[0] if inst[0] == "Annotate")[1][1] = 2
    with pytest.raises(UnsupportedError, match="version 2"):
        replay_trace(record, s_tir.Schedule(column()))
    with pytest.raises(InvalidValueError, match="not a trace"):
        replay_trace([[["Split", ["l9"], [], []]], []], s_tir.Schedule(column()))
