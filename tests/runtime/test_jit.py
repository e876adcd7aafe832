import tracemalloc
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tvm
from tvm import te, topi

import tvm_ext
from tests.helpers import assert_same_bits
from tests.runtime.memory import at_offset
from tvm_ext import jit, ops
from tvm_ext.runtime import _jit

double = jit(lambda x: x + x)


@pytest.fixture
def compiles(monkeypatch):
    """A list that grows by one with each compile."""
    made = []

    def build(*args, **kwargs):
        made.append(args)
        return tvm_ext.build(*args, **kwargs)

    monkeypatch.setattr(_jit, "build", build)
    return made


def read_only(array):
    array = array.copy()
    array.flags.writeable = False
    return array


class Producer:
    """Offers DLPack and nothing else."""

    def __init__(self, source):
        self.source = source

    def __dlpack__(self, **options):
        return self.source.__dlpack__(**options)

    def __dlpack_device__(self):
        return self.source.__dlpack_device__()


@pytest.mark.parametrize("dtype", ["float16", "bfloat16", "float32", "float64", "int16"])
def test_any_address(dtype):
    x = np.arange(100).astype(dtype)
    for offset in range(33):
        assert_same_bits(double(at_offset(x, offset)), x + x)


@pytest.mark.parametrize("dtype", ["float32", "bfloat16"])
@pytest.mark.parametrize(
    "form",
    [
        np.transpose,
        np.asfortranarray,
        read_only,
        lambda x: x[::-1, ::2],
        lambda x: x[:1],
        lambda x: x[:1].T,
        lambda x: x[:0],
        lambda x: x[:, :0],
        lambda x: read_only(x[:0]),
        lambda x: x[0, 1, ...],
        lambda x: read_only(x[0, 1, ...]),
        lambda x: np.broadcast_to(x[0], (5, 4)),
    ],
)
def test_any_layout(form, dtype):
    x = form(np.arange(12).reshape(3, 4).astype(dtype))
    got = double(x)
    assert type(got) is np.ndarray
    assert got.flags.writeable
    assert_same_bits(got, x + x)


def test_the_other_byte_order():
    assert_same_bits(
        double(np.arange(5, dtype=np.dtype("f4").newbyteorder())), np.arange(5, dtype="f4") * 2
    )


@pytest.mark.parametrize("dtype", ["float32", "bfloat16", "int64"])
def test_dlpack_producers(dtype):
    x = np.arange(6).reshape(2, 3).astype(dtype)
    assert_same_bits(double(tvm.runtime.tensor(x)).numpy(), x + x)
    assert_same_bits(double(Producer(tvm.runtime.tensor(x))), x + x)
    if dtype != "bfloat16":
        assert_same_bits(double(Producer(read_only(x).T)), (x + x).T)


@pytest.mark.parametrize(
    "form",
    [
        read_only,
        Producer,
        lambda x: at_offset(x, 4),
        lambda x: at_offset(x, 1),
        lambda x: x.view("bfloat16"),
    ],
)
def test_no_copy_is_made(form):
    first = jit(lambda x: te.compute((), lambda: x[0]))
    x = form(np.ones(2**20, "float32"))
    first(x)
    tracemalloc.start()
    first(x)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 2**16


def test_new_sizes_stop_costing_compiles(compiles):
    add = jit(lambda a, b: topi.add(a, b))
    for n in range(2, 300):
        a = np.arange(n * 3, dtype="f").reshape(n, 3)
        assert_same_bits(add(a, b=a[:, :1]), a + a[:, :1])
    assert len(compiles) == 4


def test_a_new_lod_is_no_new_compile(compiles):
    clip = jit(ops.box_clip)
    rng = np.random.default_rng(0)
    for _ in range(200):
        lod = np.cumsum([0, *rng.integers(5, 50, rng.integers(2, 9))]).tolist()
        got = clip(np.full((lod[-1], 4), 9, "f"), np.full((len(lod) - 1, 3), 2, "f"), lod=lod)
        assert got.shape == (lod[-1], 4)
        assert not got.any()
    assert len(compiles) <= 10


def test_a_symbolic_kernel_is_not_used_where_exact_shapes_would_differ():
    add, squeeze = jit(topi.add), jit(lambda x: topi.squeeze(x))
    for n in range(2, 9):
        add(np.ones(n), np.ones(n))
        squeeze(np.ones((n, 20)))
    assert add(np.ones(5), np.ones(1)).tolist() == [2] * 5
    assert squeeze(np.ones((1, 20))).shape == (20,)
    with pytest.raises(Exception, match="broadcast"):
        add(np.ones(5), np.ones(7))


def test_a_function_that_needs_static_shapes_has_a_bounded_cache(compiles, monkeypatch):
    monkeypatch.setattr(_jit, "_MAX_PLANS", 4)
    scale = jit(lambda x: x * int(x.shape[0]))
    for n in [*range(2, 9), 8, 2]:
        assert scale(np.ones(n)).tolist() == [n] * n
    assert len(compiles) == 8


def test_constants_differ_by_type_and_bits(compiles):
    seen = jit(lambda value: ops.fill_constant([], "int32", len(compiles)))
    values = [0.0, -0.0, 0, False, 1, True, 1.0, np.float32(1), np.float64(1), np.float32(-0.0)]
    values += [np.float32(0), [1], [True], [1.0], (1,), [[1]], {"a": 0.0}, {"a": -0.0}, "1", None]
    for _ in range(2):
        fresh = [float("nan"), [float("nan")], np.float32("nan")]
        assert [int(seen(value)) for value in values + fresh] == list(range(len(values) + 3))


def test_several_results_inputs_as_results_and_lists_of_arrays():
    x = np.float32([1, 2])

    def function(parts, unused):
        joined = topi.concatenate(parts)
        return parts[0], joined, joined

    first, joined, again = jit(function)([x, x * 3], unused=x)
    assert (first.tolist(), joined.tolist(), again.tolist()) == ([1, 2], [1, 2, 3, 6], [1, 2, 3, 6])
    assert not np.shares_memory(first, x)
    assert not np.shares_memory(joined, again)


def test_calls_from_several_threads():
    cbrt = jit(ops.cbrt)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: cbrt(np.full(n, 8.0)), range(0, 80_000, 2000))
    assert all((result == 2).all() for result in results)


class OnAGpu(Producer):
    def __dlpack_device__(self):
        return 2, 0


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: double(np.ones(2, complex)), "x has dtype complex128"),
        (lambda: double(x=np.array(["a"])), "x has dtype <U1"),
        (lambda: double(np.ma.ones(2)), "x is a masked array"),
        (lambda: double(OnAGpu(np.ones(2))), "x is not in CPU memory"),
        (lambda: jit(topi.add)(te.placeholder((2,)), np.ones(2)), r"lhs is a te\.Tensor"),
        (lambda: double({1}), "x must be an array or hashable"),
        (lambda: double(np.ones(2), np.ones(2)), "too many positional"),
        (lambda: double(2), r"must return a te\.Tensor"),
        (lambda: jit(ops.cbrt)([8.0]), r"x must be a te\.Tensor, not list"),
        (lambda: jit(ops.bipartite_match)(np.ones((1, 1)), [0, 1.0]), "lod must hold integers"),
        (lambda: jit(ops.bipartite_match)(np.ones((1, 1)), [0, 2**70]), "lod holds an offset"),
        (lambda: jit(3), "function must be callable"),
    ],
)
def test_bad_calls(call, message):
    with pytest.raises(tvm_ext.Error, match=message):
        call()


def test_the_tensors_of_a_call_can_be_built():
    x, y = np.arange(6, dtype="float32").reshape(2, 3), np.empty((3, 2), "float32")
    tensors = tvm_ext.jit(lambda x, by: topi.transpose(x) * by).tensors(x, by=2)
    tvm_ext.build(tensors)(x, y)
    np.testing.assert_array_equal(y, 2 * x.T)


@pytest.mark.parametrize(
    "function",
    [
        lambda x: topi.strided_slice(x, [0], [10], [1], axes=[0]),
        lambda x: topi.strided_slice(x, [-5], [99], [1], axes=[0]),
        lambda x: x * 2 if x.shape[0] == 3 else x + 5,
        lambda x: tvm_ext.ops.cbrt(x * (2 if x.shape[0] == 3 else 3)),
    ],
)
def test_a_warm_call_equals_a_fresh_one(function):
    warm, x = tvm_ext.jit(function), np.float32([1, 2, 3])
    for size in (20, 30, 40, 50):
        warm(np.ones(size, "float32"))
    np.testing.assert_array_equal(warm(x), tvm_ext.jit(function)(x), strict=True)
