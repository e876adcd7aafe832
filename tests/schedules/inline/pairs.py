"""Producer and consumer pairs that several test files use."""

import inspect

from tvm import s_tir, te, tirx

from .interpreter import assert_same_results


def stock(sch, name="reverse_compute_inline"):
    """TVM's own method, with nothing of ours in front of it."""
    return inspect.unwrap(getattr(s_tir.Schedule, name)).__get__(sch)


def elementwise(source, shape, body):
    """`C[i] = body(B, *i)`, where B is an elementwise function of an input."""
    a = te.placeholder(source, "int32", name="a")
    b = te.compute(source, lambda *i: a[i] * 3 - 1, name="B")
    c = te.compute(shape, lambda *i: body(b, *i), name="C")
    sizes = list({n: None for n in shape if isinstance(n, tirx.Var)})
    return te.create_prim_func([te.placeholder(sizes, name="sizes"), a, c] if sizes else [a, c])


def matmul(body=lambda b, i, j: tirx.max(b[i, j] + j, 0), shape=(6, 8), then=None):
    """`C[i] = body(B, *i)`, where B is a 6 x 8 product, and optionally `D[i] = then(C[i])`."""
    a, w = te.placeholder((6, 5), "int32", name="a"), te.placeholder((5, 8), "int32", name="w")
    k = te.reduce_axis((0, 5), "k")
    b = te.compute((6, 8), lambda i, j: te.sum(a[i, k] * w[k, j], axis=k), name="B")
    c = te.compute(shape, lambda *i: body(b, *i), name="C")
    last = te.compute(shape, lambda *i: then(c[i]), name="D") if then else c
    return te.create_prim_func([a, w, last])


def inline(func, *blocks, sizes=None):
    """Inline the blocks (C by default) under TVM's own verifier, and check the answers."""
    sch = s_tir.Schedule(func, debug_mask="all")
    for block in blocks or ["C"]:
        assert sch.can_reverse_compute_inline(block)
        sch.checked_reverse_compute_inline(block)
        assert not s_tir.schedule.analysis.has_block(sch, block)
    assert s_tir.analysis.verify_well_formed(sch.mod)
    assert_same_results(func, sch.mod["main"], sizes)
    return sch


def buffers(sch):
    return [buffer.name for buffer in sch.mod["main"].body.block.alloc_buffers]
