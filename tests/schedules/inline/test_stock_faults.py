"""The manual's small examples of TVM's faults: TVM is wrong on each, and we are not."""

import pytest
from tvm import s_tir, tirx

import tvm_ext  # noqa: F401  (adds the primitive)

from .interpreter import Fault, arguments, assert_same_results, interpret
from .pairs import elementwise, inline, stock


def slice_of_split():
    sch = s_tir.Schedule(elementwise((3,), (2,), lambda b, i: b[i + 1]))
    sch.split(sch.get_loops("B")[0], [None, 2])
    return sch.mod["main"]


def symbolic_roll():
    n = tirx.Var("n", "int32")
    return elementwise((n,), (n,), lambda b, i: b[(i + 1) % n])


def stock_is_right(func):
    sch = s_tir.Schedule(func)
    stock(sch)("C")
    arrays = arguments(func, {"n": 3})
    try:
        got, want = (interpret(f, arrays, {"n": 3})[-1] for f in (sch.mod["main"], func))
    except Fault:
        return False
    return (got == want).all()


@pytest.mark.parametrize(
    "build",
    [
        lambda: elementwise((2, 1), (1,), lambda b, j: b[0, j]),
        slice_of_split,
        lambda: elementwise((2, 3), (4,), lambda b, i: b[i // 2, i % 2 + 1]),
        symbolic_roll,
    ],
    ids=["row", "slice of a split", "flattened columns", "symbolic roll"],
)
def test_we_are_right_where_stock_is_wrong(build):
    assert not stock_is_right(build())
    inline(build(), sizes={"n": 3})
    sch = s_tir.Schedule(build())
    sch.reverse_compute_inline("C")
    assert_same_results(build(), sch.mod["main"], {"n": 3})


def test_we_refuse_the_padding_that_stock_leaves_unwritten():
    def pack(b, i, j):
        return tirx.if_then_else(i * 2 + j < 3, b[i * 2 + j], 0)

    func = elementwise((3,), (2, 2), pack)
    assert not stock_is_right(func)
    assert not s_tir.Schedule(func).can_reverse_compute_inline("C")
    with pytest.raises(s_tir.ScheduleError, match="may read no element"):
        s_tir.Schedule(func).reverse_compute_inline("C")
