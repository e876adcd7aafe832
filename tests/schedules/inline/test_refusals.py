"""A refusal names the blocks and the condition, and changes nothing."""

import pytest
import tvm_ffi
from tvm import s_tir, te, tirx
from tvm.script import tirx as T

import tvm_ext

from .pairs import elementwise, matmul


def sibling(b_is_output):
    a = te.placeholder((4,), name="a")
    b = te.compute((4,), lambda i: a[i] + 1, name="B")
    c, d = (te.compute((4,), lambda i: b[i] * 2, name=name) for name in "CD")
    return te.create_prim_func([a, c, b if b_is_output else d])


def reduction_outermost():
    sch = s_tir.Schedule(matmul(lambda b, i, j: b[i, j].astype("int8")))
    sch.reorder(*reversed(list(sch.get_loops("B"))))
    return sch.mod["main"]


def fused_reduction():
    sch = s_tir.Schedule(matmul())
    sch.fuse(*sch.get_loops("B"))
    return sch.mod["main"]


def with_block_between():
    @T.prim_func(s_tir=True)
    def func(a: T.Buffer((4,)), c: T.Buffer((4,)), d: T.Buffer((4,))):
        B = T.sblock_alloc_buffer((4,))
        for i in range(4):
            with T.sblock("B"):
                v = T.axis.spatial(4, i)
                B[v] = a[v] + 1.0
        for i in range(4):
            with T.sblock("M"):
                v = T.axis.spatial(4, i)
                d[v] = c[v]
        for i in range(4):
            with T.sblock("C"):
                v = T.axis.spatial(4, i)
                c[v] = B[v]

    return func


@T.prim_func(s_tir=True)
def aliased(a: T.Buffer((4,))):
    B = T.sblock_alloc_buffer((4,))
    for i in range(4):
        with T.sblock("B"):
            v = T.axis.spatial(4, i)
            view = T.match_buffer(a[0:4], (4,))
            B[v] = view[v]
    for i in range(4):
        with T.sblock("C"):
            v = T.axis.spatial(4, i)
            a[v] = B[3 - v]


def overwriting():
    """Two points of C store to each element, and they read B backwards."""

    def halve(store):
        halved = [store.indices[0] // 2] if store.buffer.name == "C" else store.indices
        return tirx.BufferStore(store.buffer, store.value, halved)

    func = elementwise((4,), (4,), lambda b, i: b[3 - i])
    return tvm_ffi.structural_map(func, (tirx.BufferStore, halve))


@T.prim_func(s_tir=True)
def late_scalar(a: T.Buffer((4,)), c: T.Buffer((4,))):
    B = T.sblock_alloc_buffer((4,))
    for i in range(4):
        with T.sblock("B"):
            v = T.axis.spatial(4, i)
            B[v] = a[v] + 1.0
    scale: T.let[T.float32] = a[0] * 2.0
    for i in range(4):
        with T.sblock("C"):
            v = T.axis.spatial(4, i)
            c[v] = B[v] * scale


def roll_in_rolled_loops():
    sch = s_tir.Schedule(elementwise((5,), (5,), lambda b, i: b[(i + 3) % 5]))
    sch.compute_at("B", sch.get_loops("C")[0])
    return sch.mod["main"]


def pad(b, i):
    return tirx.if_then_else(i < 4, b[i], 0)


REFUSALS = [
    (roll_in_rolled_loops, "C", "TVM would miscompile the index into buffer 'C'"),
    (lambda: sibling(False), "C", "'C'.*block 'D' also reads buffer 'B'"),
    (lambda: sibling(True), "C", "'C'.*block 'B' writes, is an output"),
    (lambda: elementwise((4,), (6,), pad), "C", "'C'.*may read no element.*block 'B'"),
    (lambda: elementwise((4,), (3,), lambda b, i: b[i] + b[i + 1]), "C", "more than one element"),
    (lambda: elementwise((9,), (3,), lambda b, i: b[i * i]), "C", "'B' is not quasi-affine"),
    (lambda: elementwise((2000,), (50, 50), lambda b, i, j: b[i + j]), "C", "would take a search"),
    (matmul, "root", "the root block"),
    (matmul, "B", "'B': it is a reduction"),
    (lambda: sibling(False), "B", "'B': no earlier block"),
    (matmul, "missing", "no single block named 'missing'"),
    (reduction_outermost, "C", "block 'B' keeps several partial results.*another type"),
    (fused_reduction, "C", "of block 'B' is both spatial and a reduction"),
    (with_block_between, "C", "'c' in the loops of block 'B'.*by block 'M'"),
    (lambda: aliased, "C", "'a' in the loops of block 'B' would overtake"),
    (overwriting, "C", "block 'B' would change the order"),
    (lambda: late_scalar, "C", "'scale', which is not defined yet in block 'B'"),
]


@pytest.mark.parametrize(("build", "block", "message"), REFUSALS, ids=[r[2] for r in REFUSALS])
def test_refusal(build, block, message):
    func = build()
    sch = s_tir.Schedule(func)
    assert not sch.can_reverse_compute_inline(block)
    with pytest.raises(s_tir.ScheduleError, match=message) as caught:
        sch.checked_reverse_compute_inline(block)
    assert isinstance(caught.value, tvm_ext.Error)
    assert tvm_ffi.structural_equal(sch.mod["main"], func)
    assert len(sch.trace.insts) == 0


def test_asking_changes_nothing():
    sch = s_tir.Schedule(func := matmul())
    assert sch.can_reverse_compute_inline("C")
    assert tvm_ffi.structural_equal(sch.mod["main"], func)
    assert len(sch.trace.insts) == 0


def test_bad_handles():
    sch = s_tir.Schedule(matmul())
    block = sch.get_sblock("C")
    with pytest.raises(tvm_ext.errors.InvalidTypeError, match="not LoopRV"):
        sch.checked_reverse_compute_inline(sch.get_loops(block)[0])
    sch.checked_reverse_compute_inline(block)
    with pytest.raises(tvm_ext.Error, match="no longer has"):
        sch.checked_reverse_compute_inline(block)
