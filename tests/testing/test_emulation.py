"""The emulated target must catch what a GPU would get wrong."""

import dataclasses
import re

import ml_dtypes
import numpy as np
import pytest
import tvm
from tvm import s_tir, te, topi
from tvm.script.ir_builder import tirx as T

import tvm_ext
from tests.gpu import function_of, needs_emulator
from tvm_ext._tirkit._builder import built, store
from tvm_ext._tirkit._nodes import with_fields
from tvm_ext.schedules.gpu._launch import blocks
from tvm_ext.schedules.gpu._thread_groups import barrier
from tvm_ext.testing import CheckError, OpSpec, available_targets, check_op
from tvm_ext.testing._emulator import Emulator, _program

pytestmark = needs_emulator


def check(compute, reference, schedule, length):
    x = np.arange(1, 2 * length + 1, dtype="float32").reshape(2, length)

    def only_this_shape(a):
        assert a.shape == x.shape  # so the kit drops the samples that it makes up
        return reference(a)

    spec = OpSpec(compute, only_this_shape, [x], schedule=schedule, symbolic=False)
    check_op(dataclasses.replace(spec, nonfinite=False), "cuda-emulated")


def double(x):
    return te.compute(x.shape, lambda i, j: x[i, j] * 2, name="double")


def bound(threads):
    def schedule(func, _):
        sch = s_tir.Schedule(func)
        outer, inner = sch.split(
            sch.fuse(*sch.get_loops(sch.get_sblock("double"))), [None, threads]
        )
        sch.bind(outer, "blockIdx.x")
        sch.bind(inner, "threadIdx.x")
        return sch

    return schedule


def handwritten(emit):
    return lambda func, _: func.with_body(
        with_fields(func.body, body=built(lambda: emit(*func.params)))
    )


def test_a_users_schedule_passes():
    check(double, lambda x: x * 2, bound(64), 100)


@pytest.mark.parametrize("lanes", [2, 4])
def test_vectors(lanes):
    def in_vectors(func, _):
        sch = s_tir.Schedule(func)
        rows, columns = sch.get_loops("double")
        threads, vector = sch.split(columns, [None, lanes])
        sch.bind(rows, "blockIdx.x")
        sch.bind(threads, "threadIdx.x")
        sch.vectorize(vector)
        return sch

    check(double, lambda x: x * 2, in_vectors, 64)


def test_catches_a_missing_bounds_guard():
    def unguarded(x, y):
        with blocks(2, 128) as (row, thread):
            store(y, [1 - row, thread], x[1 - row, thread] * 2)

    check(double, lambda x: x * 2, handwritten(unguarded), 128)
    with pytest.raises(CheckError, match="out of bounds"):
        check(double, lambda x: x * 2, handwritten(unguarded), 100)


@pytest.mark.parametrize("source", [0, 63], ids=["first thread", "last thread"])
def test_catches_a_missing_barrier(source):
    def spread(x):
        return te.compute(x.shape, lambda i, j: x[i, source] * 2)

    def reference(x):
        return np.repeat(x[:, source : source + 1] * 2, 64, axis=1)

    def through_scratch(wait):
        # In global memory: for shared memory, TVM itself adds the barriers that are missing.
        def emit(x, y):
            scratch = T.alloc_buffer((2, 64), "float32")
            T.evaluate(scratch[0, scratch[0, 0].astype("int32")])  # or TVM would shrink it
            with blocks(2, 64) as (row, thread):
                store(scratch, [row, thread], x[row, thread] * 2)
                wait()
                store(y, [row, thread], scratch[row, source])

        return handwritten(emit)

    check(spread, reference, through_scratch(barrier), 64)
    with pytest.raises(CheckError, match="is wrong in 126 of 128"):
        check(spread, reference, through_scratch(lambda: None), 64)


# Each is a body that doubles 64 floats with 64 threads. `a|b` between backquotes plants a fault.
KERNELS = {
    "read past the end": ("y[t] = x[t] * 2 + x[t + `0|1`] * 0;", "reads out of bounds.* of x"),
    "read before the start": ("y[t] = x[t] * 2 + x[t - `0|1`] * 0;", "at byte -4 of x"),
    "far store": ("y[t + `0|9999999`] = x[t] * 2;", "writes out of bounds"),
    "local array": ("float a[2]; a[t % `2|3`] = x[t]; y[t] = a[t % 2] * 2;", "local array"),
    "shared array": ("s[t + `0|1`] = x[t]; y[t] = s[t] * 2;", "writes out of bounds.* of s"),
    "unwritten shared memory": ("if (t < `64|63`) s[t] = x[t]; y[t] = s[t] * 2;", None),
    "dynamic shared memory": (
        "extern __shared__ __align__(64) float d[]; d[t + `0|1`] = x[t]; y[t] = d[t] * 2;",
        "out of bounds.* of dynamic",
    ),
    "misaligned vector": (
        "float4 v = *(float4*)(x + `4|2`); y[t] = x[t] * 2;",
        "reads 16 bytes at a misaligned",
    ),
    "misaligned shared vector": (
        "*(float2*)(s + `2|1`) = make_float2(0, 0); y[t] = x[t] * 2;",
        "writes 8 bytes at a misaligned",
    ),
    "missing barrier": ("s[63 - t] = x[63 - t]; `__syncthreads()|`; y[t] = s[t] * 2;", None),
    "barrier in a branch": (
        "if (t < `64|32`) __syncthreads();\n else __syncthreads(); y[t] = x[t] * 2;",
        "another barrier",
    ),
    "shuffle from another lane": ("y[t] = __shfl_xor_sync(~0u, x[t ^ 4], `4|2`) * 2;", None),
    "shuffle that a lane misses": (
        "if (t % 32 < `32|9`) y[t] = __shfl_sync(~0u, x[t], t) * 2; __syncthreads();",
        "never come",
    ),
    "division by zero": ("y[t] = x[t] * 2 + int(x[t] / 99) / (t + `1|0`);", "divides"),
    "copy that is not waited for": (
        "COPY(s + t, x + t); COMMIT; COMMIT; WAIT(`1|2`); y[t] = s[t] * 2;",
        None,
    ),
    "copy that is not committed": (
        "COPY(s + t, x + t); `COMMIT|`; WAIT(0); y[t] = s[t] * 2;",
        None,
    ),
    "copy out of bounds": (
        "COPY(s + t, x + t + `0|1`); COMMIT; WAIT(0); y[t] = s[t] * 2;",
        "reads out of bounds",
    ),
    "misaligned matrix": (
        "__shared__ alignas(32) half h[512]; using namespace nvcuda::wmma; y[t] = x[t] * 2;"
        "fragment<matrix_a, 16, 16, 16, half, row_major> a; load_matrix_sync(a, h + `16|8`, 16);",
        "misaligned for WMMA",
    ),
    "unknown instruction": ('y[t] = x[t] * 2; `|asm volatile("trap;")`;', "trap is not emulated"),
}
PTX = {
    r"COPY\((.*?), (.*?)\);": r'asm volatile("cp.async.ca.shared.global [%0], [%1], 4;"'
    r' :: "r"(__cvta_generic_to_shared(\1)), "l"(\2));',
    "COMMIT": 'asm volatile("cp.async.commit_group;")',
    r"WAIT\((.)\)": r'asm volatile("cp.async.wait_group \1;")',
}


@pytest.fixture(scope="module")
def planted():
    """A function that runs the sound or the faulty form of one of `KERNELS`, in both orders."""
    names, source = {}, ""
    for name, (body, _) in KERNELS.items():
        for is_faulty in (False, True):
            code = re.sub(r"`(.*?)\|(.*?)`", rf"\{1 + is_faulty}", body)
            for short, instruction in PTX.items():
                code = re.sub(short, instruction, code)
            names[name, is_faulty] = f"kernel{len(names)}"
            source += (
                f'extern "C" __global__ void {names[name, is_faulty]}(float* x, float* y) {{\n'
                f"__shared__ alignas(16) float s[64]; int t = threadIdx.x; {code} }}\n"
            )
    program = _program.Program(source, list(names.values()))

    def is_right(name, is_faulty):
        x, y = np.arange(1, 257, dtype="float32").reshape(2, 128)[:, :64]
        arrays = [_program.Array(n, a.ctypes.data, a.nbytes) for n, a in (("x", x), ("y", y))]
        pointers, answers = np.uint64([a.address for a in arrays]).tobytes(), []
        for backwards in (False, True):
            y[:] = 0
            program.launch(
                names[name, is_faulty], pointers, arrays, [1, 1, 1, 64, 1, 1, 256], backwards
            )
            answers.append((y == x * 2).all())
        return all(answers)

    return is_right


@pytest.mark.parametrize("name", KERNELS)
def test_catches_a_planted_fault(planted, name):
    if (message := KERNELS[name][1]) is None:
        assert not planted(name, True)
    else:
        with pytest.raises(tvm_ext.Error, match=message):
            planted(name, True)
    assert planted(name, False)


@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_narrow_floats_round_as_numpy_does(dtype):
    every = np.arange(2**16, dtype="uint16").view(
        np.float16 if dtype[0] == "f" else ml_dtypes.bfloat16
    )
    with np.errstate(all="ignore"):
        exact = every.astype("float32")
        between = (exact / 2 + np.roll(exact, 1) / 2).view("int32") + np.int32([[-1], [0], [1]])
        between = between.view("float32")
        want = [exact, between.astype(every.dtype).astype("float32")]
    func = function_of(
        lambda a, b: [a.astype("float32"), b.astype(dtype)],
        (every.shape, dtype),
        (between.shape, "float32"),
    )
    tensors = list(
        map(
            tvm.runtime.tensor,
            (every, between, np.zeros_like(exact), np.zeros_like(between, every.dtype)),
        )
    )
    (emulator := Emulator(tvm_ext.schedule(func, "cuda"))).module["main"](*tensors)
    del emulator
    for got, expected in zip(tensors[2:], want, strict=True):
        np.testing.assert_array_equal(got.numpy().astype("float32"), expected)


def test_tvms_own_software_pipeline_in_dynamic_shared_memory():
    sch = s_tir.Schedule(function_of(topi.matmul, ((3, 128), "float32"), ((128, 32), "float32")))
    rows, columns, terms = sch.get_loops(product := sch.get_sblock("T_matmul"))
    slices, _ = sch.split(terms, [None, 16])
    sch.bind(rows, "blockIdx.x")
    sch.bind(columns, "threadIdx.x")
    for operand in (0, 1):
        sch.compute_at(copy := sch.cache_read(product, operand, "shared.dyn"), slices)
        _, threads, lanes = sch.split(sch.fuse(*sch.get_loops(copy)[3:]), [None, 32, 4])
        sch.bind(threads, "threadIdx.x")
        sch.vectorize(lanes)
    sch.decompose_reduction(product, slices)
    for key, value in {"stage": [0, 0, 2], "order": [0, 1, 2], "async_stages": [0]}.items():
        sch.annotate(slices, f"software_pipeline_{key}", value)
    with tvm.transform.PassContext(config={"tirx.use_async_copy": True}):
        emulator = Emulator(sch.mod["main"].with_attr("global_symbol", "main"))
    rng = np.random.default_rng(0)
    a, b, c = (rng.integers(9, size=n).astype("float32") for n in [(3, 128), (128, 32), (3, 32)])
    emulator.module["main"](*(tensors := list(map(tvm.runtime.tensor, (a, b, c)))))
    np.testing.assert_array_equal(tensors[2].numpy(), a @ b)


def test_catches_a_launch_that_cuda_would_refuse():
    with pytest.raises(CheckError, match=r"threadIdx\.x has extent 2048"):
        check(double, lambda x: x * 2, bound(2048), 2048)


def test_catches_a_loop_that_is_left_on_the_host():
    with pytest.raises(CheckError, match="outside every kernel"):
        check(double, lambda x: x * 2, lambda func, _: func, 10)


def test_says_that_it_needs_a_compiler(monkeypatch):
    monkeypatch.setattr(_program, "_compiler", lambda: None)
    assert "cuda-emulated" not in available_targets()
    with pytest.raises(tvm_ext.errors.SetupError, match=r"C\+\+ compiler"):
        check(double, lambda x: x * 2, bound(64), 100)
