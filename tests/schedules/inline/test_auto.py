"""The pass: what it inlines, what it leaves, and that the answers stay."""

import numpy as np
import pytest
import tvm
import tvm_ffi
from tvm import s_tir, te, tirx, topi

from tvm_ext.schedules.inline import InlineAll, inline_all, replay_trace

from .interpreter import Fault, arguments, execute, interpret
from .programs import make_program


def inlined(tensors, **options):
    """The schedule after the pass, which must keep the answers and be replayable."""
    func = te.create_prim_func(tensors)
    sch = s_tir.Schedule(func, debug_mask="all")
    inline_all(sch, **options)
    after = sch.mod["main"]
    assert s_tir.analysis.verify_well_formed(after)
    arrays = arguments(func, {"n": 5})
    for got, want in zip(execute(after, arrays), execute(func, arrays), strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5)
    again = s_tir.Schedule(func)
    replay_trace(sch.trace, again)
    assert tvm_ffi.structural_equal(again.mod, sch.mod)
    return sch


def names(sch):
    return [sch.get(block).name_hint for block in sch.get_child_blocks(sch.get_sblock("root"))]


def link(source, body, name, **attrs):
    return te.compute(source.shape, lambda *i: body(source[i]), name=name, attrs=attrs)


@pytest.mark.parametrize(
    "shape", [(4, 6), (), (0, 3), (1,), (te.var("n", "int64"), tirx.const(3, "int64"))], ids=str
)
def test_a_chain_becomes_one_block(shape):
    a = te.placeholder(shape, name="a")
    c = link(link(link(a, tirx.sin, "A"), lambda x: x * x, "B"), lambda x: x + 1, "C")
    assert len(names(inlined([a, c]))) == 1


@pytest.mark.parametrize(
    ("epilogues", "blocks"), [(True, ["S", "S_epilogue"]), (False, ["S", "D"])]
)
def test_epilogues(epilogues, blocks):
    a, k = te.placeholder((4, 5), name="a"), te.reduce_axis((0, 5))
    total = te.compute((4,), lambda i: te.sum(a[i, k], axis=k), name="S")
    d = link(link(total, lambda x: x + 1, "C"), lambda x: tirx.max(x, 0.0), "D")
    assert names(inlined([a, d], epilogues=epilogues)) == blocks


@pytest.mark.parametrize(
    ("inner", "outer"),
    [(lambda i: (i + 2) % 9, lambda i: (i + 3) % 9), (lambda i: i // 3, lambda i: 8 - i)],
)
def test_indices_that_lowering_gets_wrong_are_not_composed(inner, outer):
    a = te.placeholder((9,), name="a")
    b = te.compute((9,), lambda i: a[inner(i)] + 1, name="B")
    inlined([a, te.compute((9,), lambda i: b[outer(i)] * 2, name="C")])


def test_work_is_not_repeated():
    a = te.placeholder((4, 6), name="a")
    row = te.compute((4,), lambda i: tirx.sin(a[i, 0]), name="R")
    wide = te.compute((4, 6), lambda i, j: a[i, j] * row[i], name="W")
    step = te.compute((4, 5), lambda i, j: wide[i, j + 1] - wide[i, j], name="C")
    assert names(inlined([a, step])) == ["R", "W", "C"]


@pytest.mark.parametrize(("transposed", "blocks"), [(False, ["M"]), (True, ["T", "M"])])
def test_a_copy_goes_into_a_matmul_only_if_it_keeps_its_rows(transposed, blocks):
    a, k = te.placeholder((4, 4), name="a"), te.reduce_axis((0, 4))
    t = te.compute((4, 4), lambda i, j: a[j, i] if transposed else a[3 - i, j], name="T")
    m = te.compute((4, 4), lambda i, j: te.sum(a[i, k] * t[k, j], axis=k), name="M")
    assert names(inlined([a, m])) == blocks


def test_expressions_do_not_grow_exponentially():
    a = x = te.placeholder((12,), name="a")
    for n in range(24):
        x = link(x, lambda v: tirx.sin(v) * tirx.cos(v), f"S{n}")
        x = topi.reshape(topi.transpose(topi.reshape(x, (3, 4))), (12,))
    sch = s_tir.Schedule(te.create_prim_func([a, x]))
    inline_all(sch)
    assert len(names(sch)) <= 24
    assert len(sch.mod.script()) < 100_000


@pytest.mark.parametrize("key", ["tvm_ext.op", "tvm_ext.keep", "tvm_ext.keep_for_gpu"])
def test_kept_blocks_are_left_alone(key):
    a = te.placeholder((4,), name="a")
    kept = link(link(a, tirx.sin, "A"), tirx.cos, "K", **{key: 1})
    assert names(inlined([a, link(kept, tirx.sin, "C")])) == ["A", "K", "C"]


def test_our_annotations_pass_to_the_survivor():
    a, k = te.placeholder((4, 5), name="a"), te.reduce_axis((0, 5))
    first = link(a, tirx.sin, "A", **{"tvm_ext.cost": 3, "foreign": 1})
    total = te.compute((4,), lambda i: te.sum(first[i, k], axis=k), name="S")
    sch = inlined([a, link(total, tirx.cos, "C", **{"tvm_ext.math": "cos"})])
    assert dict(sch.get(sch.get_sblock("S")).annotations) == {"tvm_ext.cost": 3}
    assert dict(sch.get(sch.get_sblock("S_epilogue")).annotations) == {"tvm_ext.math": "cos"}


def test_let_and_reinterpret_survive_being_copied():
    a, bits = te.placeholder((8,), name="a"), tirx.Var("bits", "int32")

    def double(x):
        value = tirx.reinterpret("float32", bits + (bits - bits) + (1 << 23))
        return tirx.Let(bits, tirx.reinterpret("int32", x), value)

    c = link(link(link(a, double, "B"), lambda x: x * x, "C"), lambda x: x + x, "D")
    assert len(names(inlined([a, c]))) == 1


def test_extern_blocks_stay():
    def body(ins, outs):
        return tirx.BufferStore(outs[0], ins[0][0] + ins[0][1], [0])

    a = te.placeholder((2,), name="a")
    first = link(a, tirx.sin, "A")
    inside, outside = (tirx.decl_buffer(s, "float32", layout=None) for s in (first.shape, (1,)))
    opaque = te.extern([(1,)], [first], body, name="E", in_buffers=[inside], out_buffers=[outside])
    c = link(link(opaque, tirx.cos, "B"), tirx.sin, "C")
    assert names(inlined([a, c])) == ["A", "E", "C"]


def test_the_module_pass_copies_and_skips_scheduled_functions():
    def chain():
        a = te.placeholder((4,), name="a")
        return te.create_prim_func([a, link(link(a, tirx.sin, "B"), tirx.cos, "C")])

    mod = tvm.IRModule(
        {"f": chain(), "g": chain(), "h": chain().with_attr("tirx.is_scheduled", True)}
    )
    result = InlineAll()(mod)
    assert [len(result[name].body.block.alloc_buffers) for name in "fgh"] == [0, 0, 1]
    assert len(mod["f"].body.block.alloc_buffers) == 1


def test_random_programs_keep_their_answers():
    changed = 0
    for seed in range(150):
        program = make_program(seed)
        arrays = arguments(program.func, program.sizes)
        try:
            expected = interpret(program.func, arrays, program.sizes)
        except Fault:
            continue
        sch = s_tir.Schedule(program.func)
        inline_all(sch)
        changed += not tvm_ffi.structural_equal(sch.mod["main"], program.func)
        np.testing.assert_equal(
            interpret(sch.mod["main"], arrays, program.sizes), expected, str(seed)
        )
    assert changed > 40
