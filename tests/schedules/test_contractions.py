"""Sums of products in every spelling, and the trace of the default schedule."""

import logging

import numpy as np
import pytest
import tvm
import tvm_ffi
from numpy.lib.stride_tricks import sliding_window_view
from tvm import relax, s_tir, te, tirx, topi

import tvm_ext
from tests.answers.running import assert_right, call, draw, module, wide
from tests.gpu import function_of
from tvm_ext._tirkit import find, resolve_target
from tvm_ext.bench import PROGRAMS

RNG = np.random.default_rng(0)
SIZES = {"b": 3, "i": 37, "j": 53, "k": 300, "l": 5}
FORMULAS = ["ik,kj->ij", "ki,kj->ij", "ik,jk->ij", "ki,jk->ji", "k,jk->j", "k,kj->j"]
FORMULAS += ["bik,bjk->bij", "ibk,kj->bji", "ikl,ljk->ij"]


def einsum(formula):
    operands, result = formula.split("->")

    def compute(a, b):
        pairs = list(zip((a, b), operands.split(","), strict=True))
        extents = {n: extent for x, own in pairs for n, extent in zip(own, x.shape, strict=True)}
        summed = {n: te.reduce_axis((0, e), n) for n, e in extents.items() if n not in result}

        def element(*at):
            index = summed | dict(zip(result, at, strict=True))
            left, right = (x(*(index[n] for n in own)) for x, own in pairs)
            return te.sum(left * right, axis=list(summed.values()))

        return topi.nn.relu(te.compute([extents[n] for n in result], element, name="product"))

    return compute


def check_formula(formula, dtype="float32", target="llvm", symbolic=False):
    names = formula.split("->")[0].split(",")
    sizes = {n: te.var(n, "int64") if symbolic else size for n, size in SIZES.items()}
    func = function_of(einsum(formula), *(([sizes[n] for n in own], dtype) for own in names))
    arrays = [draw(RNG, [SIZES[n] for n in own], dtype) for own in names]
    want = np.maximum(np.einsum(formula, *map(wide, arrays)), 0)
    got = tvm.runtime.empty(want.shape, dtype)
    tvm_ext.build(func, target)(*map(tvm.runtime.tensor, arrays), got)
    assert_right(got.numpy(), want, ulps=0.5)  # each partial sum is exact in float32


@pytest.fixture(autouse=True)
def whole_schedules(caplog):
    caplog.set_level(logging.INFO, "tvm_ext")
    yield
    assert not [r.message for r in caplog.get_records("call") if r.levelno >= logging.WARNING]


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("formula", FORMULAS)
def test_any_sum_of_products_is_right_and_tiled(formula, symbolic, caplog):
    check_formula(formula, symbolic=symbolic)
    assert "product: a contraction" in caplog.text or formula.startswith("k,")


@pytest.mark.parametrize(
    "program",
    [
        lambda times, a, b: times(a, b) + times(b, a),
        lambda times, a, b: times(a, b) + b,
        lambda times, a, b: (h := times(a, b)) + times(h, b),
    ],
)
def test_products_that_share_an_operand_or_a_reader(program):
    a, b = (RNG.integers(-2, 3, (48, 48)).astype("float32") for _ in range(2))
    got = tvm_ext.jit(lambda a, b: program(topi.matmul, a, b))(a, b)
    np.testing.assert_array_equal(got, program(np.matmul, a, b))


@pytest.mark.parametrize("dtype", ["float64", "float16", "bfloat16", "int32"])
def test_other_dtypes_are_rounded_once(dtype):
    check_formula("ik,jk->ij", dtype)


@pytest.mark.skipif("x86" not in str(resolve_target("llvm")), reason="the host is not x86")
@pytest.mark.parametrize("mcpu", ["x86-64", "haswell"])
def test_narrower_vectors(mcpu):
    check_formula("ik,jk->ij", target={"kind": "llvm", "mcpu": mcpu}, symbolic=True)


@pytest.mark.parametrize(("rank", "stride"), [(1, 1), (2, 1), (2, 2), (3, 2)])
@pytest.mark.parametrize("last", [False, True])
def test_convolutions(rank, stride, last, caplog):
    pixels, axes = "DHW"[3 - rank :], tuple(range(2, 2 + rank))
    x, w = draw(RNG, [2, 6, *[11] * rank], "float32"), draw(RNG, [19, 6, *[3] * rank], "float32")
    windows = sliding_window_view(np.pad(x, [(0, 0)] * 2 + [(1, 1)] * rank), [3] * rank, axes)
    windows = windows[(..., *[slice(None, None, stride)] * rank, *[slice(None)] * rank)]
    taps = "xyz"[:rank]
    want = np.einsum(f"nc{pixels}{taps},oc{taps}->no{pixels}", windows, w)
    if last:
        x, want = np.moveaxis(x, 1, -1), np.moveaxis(want, 1, -1)
    layout = f"N{pixels}C" if last else f"NC{pixels}"
    convolve = tvm_ext.jit(lambda x, w: topi.nn.conv(x, w, stride, 1, 1, 1, layout, f"OI{pixels}"))
    np.testing.assert_array_equal(convolve(x, w), want)
    assert "a contraction" in caplog.text


@pytest.mark.parametrize("name", ["dense", "conv_strided", "attention", "softmax", "argmax", "sum"])
def test_a_trace_replays_to_the_same_module(name):
    program = PROGRAMS[name]
    func = function_of(program.compute, *((shape, program.dtype) for shape in program.scaled(1)))
    made, again = tvm_ext.default_schedule(func), s_tir.Schedule(func)
    made.trace.apply_to_schedule(again, remove_postproc=False)
    assert {"Split", "Parallel"} <= {step.kind.name for step in made.trace.insts}
    assert "sch.vectorize" in str(made.trace) or "tvm_ext.lanes" in str(made.trace)
    tvm.ir.assert_structural_equal(again.mod, made.mod)


def test_a_default_schedule_is_right_under_plain_compile():
    a, b = draw(RNG, (37, 300), "float32"), draw(RNG, (53, 300), "float32")
    func = function_of(einsum("ik,jk->ij"), (a.shape, "float32"), (b.shape, "float32"))
    got = tvm.runtime.empty((37, 53), "float32")
    tvm.compile(tvm_ext.default_schedule(func).mod, "llvm")(*map(tvm.runtime.tensor, (a, b)), got)
    np.testing.assert_array_equal(got.numpy(), np.maximum(a @ b.T, 0))


def test_attention_never_holds_its_whole_score_matrix():
    func = tvm_ext.schedule(function_of(PROGRAMS["attention"].compute, *[([2, 1024, 64],)] * 3))
    buffers = [*func.body.block.alloc_buffers, *(a.buffer for a in find(func, tirx.AllocBuffer))]
    assert max(np.prod([int(n) for n in buffer.shape]) for buffer in buffers) <= 1024 * 1024 // 4


def test_a_branch_that_is_not_taken_is_not_read():
    def compute(x, at):
        return te.compute(at.shape, lambda i: tirx.if_then_else(at[i] < 5, x[at[i]], -1.0))

    at = np.int64([1, 2**40, 4] * 11)
    assert tvm_ext.jit(compute)(np.arange(5, dtype="float32"), at).tolist() == [1, -1, 4] * 11


def test_naming_the_hosts_cpu_gives_the_same_schedule():
    func = function_of(topi.matmul, ((64, 64),), ((64, 64),))
    named = {"kind": "llvm", "mcpu": str(resolve_target("llvm").attrs["mcpu"])}
    assert tvm_ffi.structural_equal(tvm_ext.schedule(func, named), tvm_ext.schedule(func))


@pytest.mark.parametrize("named", [False, True])
def test_tvm_compile_takes_our_pipeline(named, caplog):
    arrays = [draw(RNG, (9, 40), "float64"), draw(RNG, (33, 40), "float64")]
    pipeline = "tvm_ext" if named else tvm_ext.get_pipeline("llvm")
    built = tvm.compile(module(relax.op.linear, arrays), "llvm", relax_pipeline=pipeline)
    np.testing.assert_array_equal(call(built, arrays), arrays[0] @ arrays[1].T)
    assert "the rule Stages" in caplog.text and "transpose" not in caplog.text


@pytest.mark.parametrize("rows", [3, 70])
def test_what_a_sequential_kernel_writes_is_not_packed_before_it_runs(rows):
    def product(x, boxes, info, lod):
        clipped, k = tvm_ext.ops.box_clip(boxes, info, lod), te.reduce_axis((0, 4))
        shape = (x.shape[0], boxes.shape[0])
        return te.compute(shape, lambda i, j: te.sum(x[i, k] * clipped[j, k], k))

    rng = np.random.default_rng(0)
    x, boxes = rng.random((rows, 4), np.float32), rng.random((99, 4), np.float32)
    got = tvm_ext.jit(product)(x, boxes, np.float32([[9, 9, 1]]), np.array([0, 99]))
    np.testing.assert_allclose(got, x @ boxes.T, rtol=1e-5)


@pytest.mark.parametrize("dtypes", [("int8", "int8"), ("int8", "uint8"), ("uint8", "uint8")])
@pytest.mark.parametrize("symbolic", [False, True])
def test_a_product_of_bytes_is_exact_and_uses_dot_products(dtypes, symbolic):
    def product(a, b):
        return topi.nn.dense(a, b, out_dtype="int32") if dtypes[0] == dtypes[1] else _by_hand(a, b)

    def _by_hand(a, b):
        k = te.reduce_axis((0, a.shape[1]), "k")
        shape = [a.shape[0], b.shape[0]]
        return te.compute(
            shape, lambda i, j: te.sum(a[i, k].astype("int32") * b[j, k].astype("int32"), k)
        )

    sizes = {
        n: te.var(n, "int64") if symbolic else size
        for n, size in zip("ijk", (37, 53, 301), strict=True)
    }
    func = function_of(
        product, *(([sizes[n], sizes["k"]], d) for n, d in zip("ij", dtypes, strict=True))
    )
    a, b = (
        RNG.integers(0, 256, (rows, 301)).astype(d)
        for rows, d in zip((37, 53), dtypes, strict=True)
    )
    a[0], b[0] = 128 - 256 * (dtypes[0] == "int8"), np.iinfo(dtypes[1]).min
    got = tvm.runtime.empty((37, 53), "int32")
    tvm_ext.build(func)(tvm.runtime.tensor(a), tvm.runtime.tensor(b), got)
    np.testing.assert_array_equal(got.numpy(), a.astype(int) @ b.astype(int).T)
    target = {"kind": "llvm", "mcpu": "cascadelake", "mtriple": "x86_64-linux-gnu"}
    assert "vpdpbusd" in tvm_ext.schedule(func, target).script()


@pytest.mark.parametrize("dtype", ["int8", "uint8"])
@pytest.mark.parametrize("side", [6, 20])  # which decides whose sign is changed
def test_a_padded_convolution_of_bytes_is_exact(dtype, side):
    def convolved(x, w, dtype):
        return tvm_ext.jit(lambda x, w: topi.nn.conv2d_nhwc(x, w, 1, 1, 1, dtype))(x, w)

    x, w = (RNG.integers(0, 256, s).astype(dtype) for s in [(1, side, side, 9), (3, 3, 9, 48)])
    want = convolved(x.astype(float), w.astype(float), "float64")
    np.testing.assert_array_equal(convolved(x, w, "int32"), want)


@pytest.mark.parametrize("shape", [(2, 16, 15, 32), (1, 6, 8, 64)])
def test_the_epilogue_of_a_product_that_repeats_its_rows(shape):
    def enlarged(a, w):
        k = te.reduce_axis((0, 64))
        y = te.compute(shape, lambda n, i, j, c: te.sum(a[n, i // 2, j // 2, k] * w[k, c], k))
        return y + 1.0

    rng = np.random.default_rng(0)
    a, w = (rng.integers(-3, 4, own).astype("float32") for own in [(2, 8, 8, 64), (64, 64)])
    want = (a @ w + 1).repeat(2, 1).repeat(2, 2)[tuple(map(slice, shape))]
    np.testing.assert_array_equal(tvm_ext.jit(enlarged)(a, w), want)


def test_the_epilogue_of_a_product_whose_rows_and_columns_share_an_axis():
    def flat(a, w):
        k = te.reduce_axis((0, 32))
        return te.compute((20 * 160,), lambda i: te.sum(a[i // 160, k] * w[k, i % 160], k)) + 1.0

    rng = np.random.default_rng(0)
    a, w = (rng.integers(-3, 4, own).astype("float32") for own in [(20, 32), (32, 160)])
    np.testing.assert_array_equal(tvm_ext.jit(flat)(a, w), (a @ w + 1).ravel())


def test_a_symbolic_product_packs_the_result_of_an_earlier_stage():
    """Extents that are inferred from fused loops take TVM many minutes to lower."""

    shape = 3, te.var("n", "int64"), te.var("k", "int64")
    a, b = te.placeholder(shape), te.placeholder(shape)
    x, y = (topi.nn.pad(operand, [1, 0, 2], [0, 2, 1]) for operand in (a, b))
    k = te.reduce_axis((0, y.shape[2]))
    product = te.compute(
        (*x.shape[:2], y.shape[1]), lambda n, i, j: te.sum(x[n, i, k] * y[n, j, k], axis=k)
    )
    sch = tvm_ext.default_schedule([a, b, product], "llvm")
    shapes = [buffer.shape for buffer in sch.mod["main"].body.block.alloc_buffers]
    assert "cache_read" in str(sch.trace) and "Select" not in str(shapes)


def test_a_shape_that_mixes_int32_and_int64_gets_a_register_tile():
    shape = 3, te.var("n", "int64"), te.var("k", "int64")
    a, b = te.placeholder(shape), te.placeholder(shape)
    func = te.create_prim_func([a, b, topi.nn.batch_matmul(a, b)])
    assert "a contraction" in (table := tvm_ext.explain(func)) and "partly" not in table
    x, y = (draw(RNG, [3, 37, 21], "float32") for _ in range(2))
    tvm_ext.build(func)(x, y, got := np.empty((3, 37, 37), "float32"))
    assert_right(got, wide(x) @ wide(y).transpose(0, 2, 1), ulps=0.5)
