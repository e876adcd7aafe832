"""What the primitive accepts, and that other primitives work on its result."""

import pytest
import tvm
import tvm_ffi
from tvm import s_tir, te, tirx
from tvm.script import tirx as T

import tvm_ext  # noqa: F401  (adds the primitive)

from .interpreter import assert_same_results
from .pairs import buffers, elementwise, inline, matmul, stock

n, m, p = te.var("n"), te.var("m"), te.var("p")

READS = {
    "column": ((4, 5), (4,), lambda b, i: b[i, 1]),
    "stride and offset": ((20,), (6,), lambda b, i: b[3 * i + 2]),
    "reversed stride": ((9,), (3,), lambda b, i: b[8 - 3 * i]),
    "butterfly": ((7, 7), (4, 4), lambda b, i, j: b[i + j, i - j + 3]),
    "coprime strides": ((23,), (5, 3), lambda b, i, j: b[3 * i + 5 * j]),
    "rolled rows": ((4, 5), (4, 5), lambda b, i, j: b[i, (j + i) % 5]),
    "remainders": ((3, 5), (15,), lambda b, i: b[i % 3, i % 5]),
    "shifts": ((3, 4), (12,), lambda b, i: b[i >> 2, i & 3]),
    "negative divisor": ((2,), (2,), lambda b, i: b[-(i % -2)]),
    "depth to space": ((4, 2, 3), (4, 6), lambda b, y, x: b[y % 2 * 2 + x % 2, y // 2, x // 2]),
    "upsample": ((3, 3), (6, 6), lambda b, y, x: b[y // 2, x // 2] + x),
    "tile": ((3,), (8,), lambda b, i: b[i % 3] + i),
    "scalar": ((), (2, 3), lambda b, i, j: b[()] * j),
    "empty": ((4,), (0,), lambda b, i: b[i]),
    "symbolic roll": ((n,), (n,), lambda b, i: b[(i + 2) % n]),
    "symbolic stride": ((2 * n,), (n,), lambda b, i: b[2 * i + 1]),
    "symbolic broadcast": ((m,), (n, m), lambda b, i, j: b[j] + i),
    "symbolic unflatten": ((n * m * p,), (n, m, p), lambda b, i, j, k: b[(i * m + j) * p + k]),
    "symbolic prefix": ((40,), (n, m), lambda b, i, j: b[i * m + j]),
}


@pytest.mark.parametrize("kind", READS)
def test_reads(kind):
    func = elementwise(*READS[kind])
    sch = inline(func, sizes={"n": 3, "m": 4, "p": 2})
    assert buffers(sch) == []
    if kind.startswith("symbolic"):
        assert_same_results(func, sch.mod["main"], {"n": 2, "m": 0, "p": 1})


def test_a_large_bijection_needs_no_condition():
    def read(b, i, j):
        flat = (i * 3000 + j + 7) % (4096 * 3000)
        return b[flat % 2048, flat // 2048]

    sch = s_tir.Schedule(elementwise((2048, 6000), (4096, 3000), read))
    sch.checked_reverse_compute_inline("C")
    assert isinstance(sch.get(sch.get_sblock("B")).body, tirx.BufferStore)


@pytest.mark.parametrize(
    "pair",
    [
        ((4, 6), (6, 4), lambda b, i, j: b[j, i] * b[j, i]),
        ((9,), (4,), lambda b, i: b[i + 2]),
        (
            (2048, 6000),
            (3000, 4096),
            lambda b, i, j: b[(i * 4096 + j) // 6000, (i * 4096 + j) % 6000],
        ),
        ((n + 2,), (n,), lambda b, i: b[i + 1]),
        READS["symbolic unflatten"],
        (
            (p, m * n),
            (n, m, p),
            lambda b, i, j, k: b[(f := (i * m + j) * p + k) // (m * n), f % (m * n)],
        ),
    ],
)
def test_same_module_as_stock_where_that_is_right(pair):
    ours, default, theirs = (s_tir.Schedule(elementwise(*pair)) for _ in range(3))
    ours.checked_reverse_compute_inline("C")
    default.reverse_compute_inline(block="C")
    stock(theirs)("C")
    for sch in (ours, default):
        tvm.ir.assert_structural_equal(sch.mod, theirs.mod)
        assert str(sch.trace) == str(theirs.trace)


EPILOGUES = {
    "relu": (lambda b, i, j: tirx.max(b[i, j] + j, 0), (6, 8)),
    "narrow transpose": (lambda b, i, j: b[j, i].astype("int8"), (8, 6)),
    "slice": (lambda b, i: b[2, 2 * i], (4,)),
    "broadcast": (lambda b, r, i, j: b[i, j] * r, (3, 6, 8)),
}


@pytest.mark.parametrize("kind", EPILOGUES)
def test_after_a_reduction(kind):
    func = matmul(*EPILOGUES[kind])
    sch = inline(func)
    assert buffers(sch) == ["B_acc"]
    i, j, k = sch.get_loops("B")
    outer, inner = sch.split(k, [None, 4])
    sch.reorder(inner, outer)  # the last step is no longer k == 4
    sch.parallel(i)
    sch.vectorize(sch.split(j, [None, 4])[1])
    assert_same_results(func, sch.mod["main"])


@pytest.mark.parametrize("decompose", [False, True])
@pytest.mark.parametrize(("kind", "blocks"), [("relu", "CD"), ("slice", "C")])
def test_a_tiled_reduction_accumulates_in_the_output(kind, blocks, decompose):
    sch = s_tir.Schedule(matmul(*EPILOGUES[kind], then=lambda x: x * x))
    i, j, k = sch.get_loops("B")
    tiles, lanes = sch.split(j, [None, 3])
    sch.reorder(i, tiles, k, lanes)
    sch.parallel(i)
    sch.vectorize(lanes)
    if decompose:
        sch.decompose_reduction("B", k)
    assert buffers(inline(sch.mod["main"], *blocks)) == ([] if "D" in blocks else ["C"])


def test_both_results_of_one_reduction():
    a, k = te.placeholder((4, 5), "int32", name="a"), te.reduce_axis((0, 5))
    moments = te.comm_reducer(
        lambda x, y: (x[0] + y[0], x[1] + y[1]), lambda s, t: (tirx.const(0, s), tirx.const(0, t))
    )
    s, q = te.compute((4,), lambda i: moments((a[i, k], a[i, k] * a[i, k]), axis=k), name="B")
    c = te.compute((4,), lambda i: 5 * q[i] - s[i] * s[i], name="C")
    assert len(buffers(inline(te.create_prim_func([a, c])))) == 2


def test_inputs_that_are_made_tile_by_tile():
    a = te.placeholder((4, 6), "int32", name="a")
    x = te.compute((4, 6), lambda i, j: a[i, j] + 5, name="X")
    b = te.compute((4, 6), lambda i, j: a[i, j] * 2, name="B")
    c = te.compute((4, 6), lambda i, j: x[i, 5 - j] * b[i, j], name="C")
    sch = s_tir.Schedule(te.create_prim_func([a, c]))
    for name in "XB":
        sch.compute_at(name, sch.get_loops("C")[0])
    assert len(buffers(inline(sch.mod["main"]))) == 1


@pytest.mark.parametrize("order", ["CD", "DC"])
def test_results_can_be_inlined_again(order):
    a = te.placeholder((8,), "int32", name="a")
    b = te.compute((8,), lambda i: a[i] + 1, name="B")
    c = te.compute((3, 4), lambda i, j: b[2 * j] * i, name="C")
    d = te.compute((2, 4, 3), lambda r, j, i: c[i, j] - r, name="D")
    assert buffers(inline(te.create_prim_func([a, d]), *order)) == []


def test_a_consumer_that_adds_to_its_output():
    @T.prim_func(s_tir=True)
    def func(a: T.Buffer((6,), "int32"), c: T.Buffer((6,), "int32")):
        B = T.sblock_alloc_buffer((6,), "int32")
        for i in range(6):
            with T.sblock("B"):
                v = T.axis.spatial(6, i)
                B[v] = a[v] * 2
        for i in range(6):
            with T.sblock("C"):
                v = T.axis.spatial(6, i)
                T.where(i % 3 != 1)
                c[v] = c[v] + B[5 - v]

    assert buffers(inline(func)) == []


@pytest.mark.parametrize("kind", ["column", "butterfly", "rolled rows", "upsample"])
def test_old_handles_take_more_primitives(kind):
    func = elementwise(*READS[kind])
    sch = s_tir.Schedule(func, debug_mask="all")
    i, j = sch.get_loops("B")
    sch.checked_reverse_compute_inline("C")
    sch.reorder(j, i)
    outer, lanes = sch.split(sch.fuse(j, i), [None, 4])
    sch.parallel(outer)
    sch.vectorize(lanes)
    assert_same_results(func, sch.mod["main"])


@pytest.mark.parametrize("kind", ["stride and offset", "butterfly", "reversed stride"])
def test_cache_write_stays_inside_the_output(kind):
    sch = s_tir.Schedule(func := elementwise(*READS[kind]))
    sch.checked_reverse_compute_inline("C")
    sch.cache_write("B", 0, "local")
    assert_same_results(func, sch.mod["main"])


def test_each_gpu_thread_has_its_own_accumulator():
    sch = s_tir.Schedule(matmul())
    sch.checked_reverse_compute_inline("C")
    i, j, _ = sch.get_loops("B")
    sch.bind(i, "blockIdx.x")
    sch.bind(j, "threadIdx.x")
    built = tvm.compile(sch.mod, tvm.target.Target({"kind": "cuda", "arch": "sm_80"}))
    source = built.mod.imports[0].inspect_source("cuda")
    assert "int B_acc" in source
    assert "__shared__" not in source


def test_other_functions_are_untouched():
    mod = tvm.IRModule({"f": matmul(), "g": matmul()})
    sch = s_tir.Schedule(mod, debug_mask="all")
    other = sch.get_sblock("C", "f")
    sch.checked_reverse_compute_inline(sch.get_sblock("C", "g"))
    assert tvm_ffi.structural_equal(sch.mod["f"], mod["f"])
    assert sch.get(other).name_hint == "C"
    assert [b.name for b in sch.mod["g"].body.block.alloc_buffers] == ["B_acc"]
    assert [b.name for b in mod["g"].body.block.alloc_buffers] == ["B"]
