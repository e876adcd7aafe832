"""The CUDA schedules, run on the CPU. tests/ops/test_table.py has each operator's usual samples."""

import dataclasses

import numpy as np
import pytest
import tvm
from tvm import relax, te, tirx, topi

import tvm_ext
from tests.gpu import function_of, needs_emulator, run_emulated, stand_in_gpu
from tests.schedules.programs import PROGRAMS
from tvm_ext import ops
from tvm_ext.schedules import gpu
from tvm_ext.testing import SPECS, OpSpec, check_op
from tvm_ext.testing._run import emulate_kernel
from tvm_ext.testing.specs._common import random_boxes

pytestmark = needs_emulator
RNG = np.random.default_rng(0)
CUDA = tvm.target.Target({"kind": "cuda", "arch": "sm_80"})
QUICK = {"broadcast", "row_max", "softmax", "dense", "extern", "to_int8"}


def assert_runs(func, inputs, want, **bounds):
    for kernel in emulate_kernel(tvm_ext.schedule(func, CUDA)).values():
        got = np.full_like(want, 77, order="C")
        kernel(inputs, [got])
        np.testing.assert_allclose(got, want, **bounds)


@pytest.mark.parametrize(
    "symbolic", [pytest.param(False, id="static"), pytest.param(True, id="symbolic")]
)
@pytest.mark.parametrize(
    "name", [n if n in QUICK else pytest.param(n, marks=pytest.mark.full) for n in PROGRAMS]
)
def test_stock_programs(name, symbolic):
    compute, reference = PROGRAMS[name]
    x = RNG.normal(0, 1, (37, 301)).astype("float32")
    shape = (te.var("n", "int64"), te.var("m", "int64")) if symbolic else x.shape
    func = function_of(compute, (shape, "float32"))
    assert_runs(func, [x], np.asarray(reference(x)), rtol=1e-4, atol=1e-3)


@pytest.mark.parametrize("symbolic", [False, True])
@pytest.mark.parametrize("shape", [(3, 0), (0, 3)])
def test_empty_sums_are_written_and_empty_grids_are_not_launched(shape, symbolic):
    declared = (te.var("n", "int64"), te.var("m", "int64")) if symbolic else shape
    func = function_of(lambda x: topi.sum(x, 1), (declared, "float32"))
    assert_runs(func, [np.ones(shape, "float32")], np.zeros(shape[0], "float32"))


@pytest.mark.parametrize("name", ["max", "min"])
@pytest.mark.parametrize("finish", [lambda func: func, gpu.finish], ids=["by hand", "searched"])
def test_an_extremum_that_is_already_shared_among_threads(name, finish):
    sch = tvm.s_tir.Schedule(function_of(lambda x: getattr(topi, name)(x, 1), ((9, 64), "float32")))
    rows, terms = sch.get_loops(*sch.get_child_blocks(sch.get_sblock("root")))
    sch.bind(rows, "blockIdx.x")
    sch.bind(sch.split(terms, [None, 32])[1], "threadIdx.x")
    x = RNG.normal(0, 1, (9, 64)).astype("float32")
    assert_runs(finish(sch.mod["main"]), [x], getattr(x, name)(1), rtol=0)


def test_dlight_takes_stock_products_but_not_our_operators():
    dense = function_of(PROGRAMS["dense"][0], ((64, 64), "float32"))
    assert "shared" in gpu.Dlight().apply(dense, CUDA, False).mod.script()
    loss = function_of(ops.bpr_loss, ((64, 64), "float32"), ((64, 1), "int64"))
    assert gpu.Dlight().apply(loss, CUDA, False) is None


def test_a_product_followed_by_a_slice_keeps_its_answer():
    def corner(x):
        product = topi.matmul(x, x)
        return te.compute((20, 20), lambda i, j: product[i + 3, j * 2] + 1)

    x = RNG.normal(0, 1, (40, 40)).astype("float32")
    func = function_of(corner, (x.shape, "float32"))
    assert_runs(func, [x], (x @ x)[3:23, ::2] + 1, atol=1e-4)


@pytest.mark.parametrize("offset", [1, 2])
def test_arrays_need_no_alignment(offset):
    x = np.arange(1030, dtype="float32")[offset : offset + 1024]
    assert_runs(function_of(ops.cbrt, (x.shape, "float32")), [x], np.cbrt(x), rtol=1e-6)


def large_samples():
    """Sizes at which each thread of a block has several items."""
    dist = (RNG.integers(-3, 60, (600, 530)) / 59).astype("float32")
    yield "bipartite_match", {"dist": dist, "lod": [0, 290, 290, 600]}
    yield "bpr_loss", {"x": RNG.normal(0, 3, (9, 2500)), "label": RNG.integers(0, 2500, (9, 1))}
    yield (
        "multiclass_nms",
        {
            "boxes": random_boxes(RNG, (1, 700), "float32"),
            "scores": RNG.integers(0, 200, (1, 3, 700)) / 200,
            "score_threshold": 0.1,
            "nms_top_k": 500,
            "keep_top_k": 450,
            "nms_threshold": 0.6,
        },
    )


LARGE = [pytest.param(*sample, id=sample[0]) for sample in large_samples()]


@pytest.mark.parametrize("backwards", [False, True])
@pytest.mark.parametrize(("name", "sample"), LARGE)
def test_more_work_than_a_block_has_threads(monkeypatch, name, sample, backwards):
    stand_in_gpu(monkeypatch, backwards)
    floats = {
        k: x.astype("f") for k, x in sample.items() if np.asarray(x).dtype == float and np.ndim(x)
    }
    results = (tvm_ext.jit(getattr(ops, name), x)(**sample | floats) for x in ("cuda", "llvm"))
    for got, want in zip(*results, strict=True):
        np.testing.assert_allclose(got, want, rtol=1e-5)


@pytest.mark.full
@pytest.mark.parametrize(("name", "sample"), LARGE)
def test_large_samples_with_hard_values(name, sample):
    spec = dataclasses.replace(SPECS[name], samples=[sample], dtypes=["float32"], symbolic=False)
    check_op(spec, "cuda-emulated")


def test_bad_data_is_an_exception_and_the_next_call_works(monkeypatch):
    stand_in_gpu(monkeypatch)
    clip, loss = (tvm_ext.jit(op, "cuda") for op in (ops.box_clip, ops.bpr_loss))
    boxes, im_info = np.full((5, 4), 50, "float32"), np.array([[9, 9, 1]] * 2, "float32")
    causes = {
        (1, 2, 5): "start at 0",
        (0, 9, 5): "not decrease",
        (0, 2, 10**9): "end at the number",
    }
    for lod, cause in causes.items():
        with pytest.raises(tvm_ext.errors.InvalidValueError, match=f"box_clip: lod must {cause}"):
            clip(boxes, im_info, lod)
    assert (clip(boxes, im_info, [0, 2, 5]) == 8).all()

    x, label = np.zeros((700, 3), "float32"), np.zeros((700, 1), "int64")
    for bad in (-1, 3, 2**32):
        label[699] = bad
        with pytest.raises(tvm_ext.errors.InvalidValueError, match="label is out of range"):
            loss(x, label)
    np.testing.assert_allclose(loss(x, label * 0), np.log(2), rtol=1e-6)


def test_symbolic_shapes_are_checked_on_the_host():
    n, m = te.var("n", "int64"), te.var("m", "int64")
    func = function_of(ops.box_clip, ((n, 2, 4), "float32"), ((m, 3), "float32"))
    kernel = emulate_kernel(tvm_ext.schedule(func, CUDA))[""]
    boxes = np.ones((3, 2, 4), "float32")
    with pytest.raises(ValueError, match="im_info must have a row for each image"):
        kernel([boxes, np.ones((2, 3), "float32")], [boxes.copy()])


def test_a_packed_call_stays_on_the_host():
    calls = []
    tvm.register_global_func("tests.gpu.note", lambda *_: calls.append(1), override=True)

    def compute(x):
        def declare():
            return [tirx.decl_buffer(x.shape, x.dtype, layout=None)]

        def call(ins, outs):
            return tirx.call_packed("tests.gpu.note", ins[0], outs[0])

        return te.extern(x.shape, [x + 1], call, in_buffers=declare(), out_buffers=declare())

    x = np.ones(600, "float32")
    emulate_kernel(tvm_ext.schedule(function_of(compute, (x.shape, "float32")), CUDA))[""]([x], [x])
    assert calls == [1]


def test_half_precision_arithmetic():
    spec = OpSpec(lambda x: topi.nn.relu(x * x - x), lambda x: np.maximum(x * x - x, 0), [(67,)])
    check_op(dataclasses.replace(spec, dtypes=["float16"], nonfinite=False), "cuda-emulated")


def test_a_relax_module_with_our_operators():
    x = relax.Var("x", relax.TensorType((te.var("n", "int64"), 5), "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        with builder.dataflow():
            total = builder.emit_output(relax.op.sum(tvm_ext.relax.cbrt(x), axis=1))
        builder.emit_func_output(total)
    given = RNG.normal(0, 9, (300, 5)).astype("float32")
    np.testing.assert_allclose(run_emulated(builder.get(), given), np.cbrt(given).sum(1), atol=1e-5)


@pytest.mark.parametrize("open_batch", [False, True])
def test_a_small_convolutional_network(open_batch):
    def weight(*shape):
        return relax.const(RNG.normal(0, 0.3, shape).astype("float32"))

    nn, batch = relax.op.nn, te.var("n", "int64") if open_batch else 2
    x = relax.Var("x", relax.TensorType((batch, 3, 14, 14), "float32"))
    builder = relax.BlockBuilder()
    with builder.function("main", [x]):
        with builder.dataflow():
            y = builder.emit(nn.relu(nn.conv2d(x, weight(8, 3, 3, 3), padding=1) + weight(8, 1, 1)))
            y = builder.emit(nn.max_pool2d(y, 3, strides=2, padding=1))
            y = builder.emit(nn.relu(nn.conv2d(y, weight(8, 8, 1, 1)) + y))
            y = builder.emit(relax.op.matmul(relax.op.mean(y, [2, 3]), weight(8, 10)))
            y = builder.emit_output(nn.softmax(y))
        builder.emit_func_output(y)
    given = RNG.normal(0, 1, (2, 3, 14, 14)).astype("float32")
    stock = relax.VirtualMachine(tvm.compile(builder.get(), "llvm"), tvm.cpu())
    want = stock["main"](tvm.runtime.tensor(given)).numpy()
    np.testing.assert_allclose(run_emulated(builder.get(), given), want, rtol=1e-4)
