"""Programs on which TVM is silently wrong, or crashes, each with its right answer."""

import functools
from types import SimpleNamespace

import numpy as np
import pytest
import tvm
from tvm import relax, te, tirx, topi

import tvm_ext
from tests.answers.running import assert_right, call, draw, module, run, wide
from tests.gpu import needs_emulator, run_emulated, stand_in_gpu
from tests.helpers import run_python
from tests.paddle.writers import Legacy, pir_op, save_pir

R, RNG = relax.op, np.random.default_rng(0)


@pytest.fixture(params=["llvm", pytest.param("cuda", marks=needs_emulator)])
def target(request, monkeypatch):
    if request.param == "cuda":
        stand_in_gpu(monkeypatch)
    return request.param


def run_on(target, function, *arrays):
    if target == "llvm":
        return run(function, *arrays)
    return run_emulated(module(function, arrays), *arrays)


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


@pytest.mark.parametrize("axis", [0, 1])
def test_a_long_sum_is_taken_in_blocks(target, axis):
    x = np.full((2**18, 2) if axis == 0 else (2, 2**22), 0.1, "float32")
    got = tvm_ext.jit(lambda x: topi.sum(x, axis), target)(x)
    np.testing.assert_allclose(got, x.sum(axis, "float64"), rtol=1e-5)


@pytest.mark.parametrize(
    ("function", "answer"),
    [
        (lambda x: R.sum(x, [3]), 9000),
        (lambda x: R.mean(x, [2, 3]), 3),
        (lambda x: R.nn.avg_pool2d(x, (8, 3000)), 3),
        (lambda x: R.matmul(x, R.permute_dims(x, [0, 1, 3, 2])), 27008),  # 27,000, rounded
    ],
)
def test_float16_accumulates_in_float32(target, function, answer):
    assert (run_on(target, function, np.full((1, 1, 8, 3000), 3, "float16")) == answer).all()


@pytest.mark.parametrize("name", ["group_norm", "instance_norm"])
def test_a_variance_far_from_zero(name):
    x, one = RNG.normal(1000, 1, (2, 4, 500)).astype("float32"), np.ones(4, "float32")
    want = (wide(x) - wide(x).mean(2, keepdims=True)) / wide(x).std(2, keepdims=True) + 1
    rest = (4, 1, [2]) if name == "group_norm" else (1, [2])
    in_te = tvm_ext.jit(lambda *given: getattr(topi.nn, name)(*given, *rest))(x, one, one)
    in_relax = run(lambda *given: getattr(R.nn, name)(*given, *rest), x, one, one)
    np.testing.assert_allclose([in_te, in_relax], [want, want], atol=1e-3)


def test_a_reduction_keeps_its_where_and_its_init(target):
    def compute(x, start):
        j, k = (te.reduce_axis((0, x.shape[0])) for _ in range(2))
        return (
            te.compute(x.shape, lambda i: te.sum(x[j], axis=j, where=j < i, init=start[i])) * 2,
            te.compute(x.shape, lambda i: te.max(x[k], axis=k, where=k <= i)),
        )

    sums, _ = tvm_ext.jit(compute, target)(np.float32([1, 2, 3]), np.float32([10, 20, 30]))
    assert sums.tolist() == [20, 42, 66]
    assert tvm_ext.jit(compute, target)(*[np.float32([-3, 2, 1])] * 2)[1].tolist() == [-3, 2, 2]


@pytest.mark.parametrize(
    "tail",
    [
        R.nn.relu,
        lambda x: R.clip(x, 0.0, 6.0),
        lambda x: R.nn.max_pool2d(x, 2, 2),
        lambda x: R.minimum(x, R.tanh(x)),
        lambda x: R.max(x, [2]),
    ],
)
def test_nan_passes_through_a_layer(target, tail):
    x, weight = draw(RNG, (2, 16, 16, 16), "float32"), draw(RNG, (16, 16, 3, 3), "float32")
    x[0, 3, 4, 4] = np.nan
    y = run_on(target, lambda x: tail(R.nn.conv2d(x, relax.const(weight), padding=1)), x)
    assert np.isnan(y[0]).reshape(16, -1).any(1).all() and not np.isnan(y[1]).any()


def _put(x, rows):
    x = x.copy()
    np.add.at(x, (rows, rows), 1)
    return x


def _scattered(x, rows):
    x = x.copy()
    np.add.at(x, (rows, 0), 1)
    return x


def _ones(*shape):
    return relax.const(np.ones(shape, "float32"))


INDEXED = {
    "take": (lambda x, i: R.take(x, i, 0), lambda x, i: x[i]),
    "gather_elements": (
        lambda x, i: R.gather_elements(x, R.reshape(i, [3, 1]), 0),
        lambda x, i: x[i, :1],
    ),
    "gather_nd": (lambda x, i: R.gather_nd(x, R.stack([i, i], 1)), lambda x, i: x[i, i]),
    "index_tensor": (lambda x, i: R.index_tensor(x, [i, i]), lambda x, i: x[i, i]),
    "index_put": (lambda x, i: R.index_put(x, [i, i], _ones(3), True), _put),
    "scatter_nd": (lambda x, i: R.scatter_nd(x, R.stack([i, i], 1), _ones(3), "add"), _put),
    "scatter_elements": (
        lambda x, i: R.scatter_elements(x, R.reshape(i, [3, 1]), _ones(3, 1), 0, "add"),
        _scattered,
    ),
}


@pytest.mark.parametrize("name", INDEXED)
def test_an_index_from_data_is_checked(name):
    function, reference = INDEXED[name]
    x, good = draw(RNG, (4, 5), "float32"), np.int64([3, -4, 3])
    built = tvm_ext.build(module(function, [x, good], [["n", 5], [3]]))
    main = relax.VirtualMachine(built, tvm.cpu())["main"]
    got = main(*map(tvm.runtime.tensor, (x, good))).numpy()
    np.testing.assert_array_equal(got, reference(x, good))
    for bad in (4, -5, 10**12):
        with pytest.raises(tvm_ext.Error, match=f"{name}: an index is out of range"):
            main(*map(tvm.runtime.tensor, (x, np.int64([0, bad, 0]))))


def test_a_label_is_checked_unless_it_is_ignored():
    x = -np.arange(6, dtype="float32").reshape(2, 3)
    assert run(R.nn.nll_loss, x, np.int64([2, -100])) == 2
    with pytest.raises(tvm_ext.Error, match="nll_loss: an index is out of range"):
        run(R.nn.nll_loss, x, np.int64([2, -1]))


def test_an_integer_division_never_traps():
    a, b = np.int32([7, -(2**31), -7]), np.int32([0, -1, 2])
    assert tvm_ext.jit(topi.floor_divide)(a, b).tolist() == [0, -(2**31), -4]
    assert tvm_ext.jit(topi.floor_mod)(a, b).tolist() == [0, 0, 1]


def test_a_failure_of_tvm_names_the_operator():
    x, one = np.ones((2, 3)), np.ones(3)
    with pytest.raises(tvm_ext.Error, match=r"relax.nn.layer_norm\(float64\[2, 3\], float64"):
        run(lambda x, one: R.nn.layer_norm(x, one, one, [1]), x, one)
    with pytest.raises(tvm_ext.Error, match=r"TVM fails on layer_norm\(float64"):
        tvm_ext.jit(topi.nn.layer_norm)(x, one, one, [1])
    with pytest.raises(ZeroDivisionError):  # the function's own
        tvm_ext.jit(lambda x: x * tirx.const(1 // 0))(x)


@pytest.mark.parametrize(("groups", "layout"), [(1, "NHWC"), (2, "NCHW"), (6, "NHWC")])
@pytest.mark.parametrize(("size", "stride", "dilation"), [(4, 2, 1), (3, 2, 2), (2, 3, 1)])
def test_transposed_convolutions(groups, layout, size, stride, dilation):
    x, weight = draw(RNG, (2, 6, 4, 5), "float32"), draw(RNG, (6, 2, size, size), "float32")
    if groups > 1:
        x[0, 0, 2, 2] = np.nan
    span = (size - 1) * dilation + 1
    want = np.zeros((2, 2 * groups, 3 * stride + span + 1, 4 * stride + span + 1))
    for c, i, j in np.ndindex(6, size, size):
        first, down, across = c // (6 // groups) * 2, i * dilation, j * dilation
        view = want[:, first : first + 2, down::stride, across::stride]
        view[:, :, :4, :5] += x[:, c, None] * weight[c, :, i, j, None, None]
    order = ["NCHW".index(axis) for axis in layout]
    options = stride, 1, 1, dilation, groups, layout
    got = run(lambda x: R.nn.conv2d_transpose(x, relax.const(weight), *options), x.transpose(order))
    assert_right(got, want[:, :, 1:-1, 1:-1].transpose(order))


@pytest.mark.parametrize("name", ["WORLD_SIZE", "PADDLE_TRAINERS_NUM"])
def test_a_collective_under_another_launcher_is_refused(name):
    code = """
        import numpy as np, tvm_ext
        try:
            tvm_ext.jit(tvm_ext.ops.c_allreduce_sum)(np.ones(2))
        except tvm_ext.Error as error:
            print(error)
    """
    assert "mpiexec -n 4" in run_python(code, **{name: "4"})


def test_paddle_3s_all_reduce_in_place(tmp_path):
    ops = [pir_op("1.data", [], {1: [2]}, name="x"), pir_op("1.all_reduce_", [1], {2: [2]})]
    model = tvm_ext.compile_model(save_pir(tmp_path, [*ops, pir_op("1.fetch", [2], {}, name="y")]))
    assert model(np.float32([1, 2])).tolist() == [1, 2]


@pytest.mark.parametrize(
    ("version", "answers"),
    [
        (1_008_005, [[-3, -3], [-1, 1], [1, -1], [-7, 14]]),  # as Paddle 1.8.5 gives them
        (2_006_002, [[-4, -4], [1, -1], [1, -1], [-14, 7]]),
    ],
)
def test_a_program_means_what_it_did_to_the_paddle_that_saved_it(tmp_path, version, answers):
    program, dtypes = Legacy(), ["int64", "int64", "float32", "float32"]
    program.message.version.number = version
    for col, (name, dtype) in enumerate(zip("abcd", dtypes, strict=True)):
        program.feed(name, [2], col, dtype=dtype)
        program.variable(name.upper(), [2], dtype)
    program.op("elementwise_floordiv", {"X": "a", "Y": "b"}, {"Out": "A"})
    program.op("elementwise_mod", {"X": "a", "Y": "b"}, {"Out": "B"})
    program.op("elementwise_mod", {"X": "c", "Y": "d"}, {"Out": "C"})
    program.op("leaky_relu", {"X": "c"}, {"Out": "D"}, alpha=2.0)
    for col, name in enumerate("ABCD"):
        program.fetch(name, col)
    tvm_ext.compile_model(program.save(tmp_path)).save(tmp_path / "saved")
    inputs = map(np.array, [[-7, 7], [2, -2]] * 2, dtypes)
    assert [y.tolist() for y in tvm_ext.load_model(tmp_path / "saved")(*inputs)] == answers


@pytest.mark.parametrize("dtype", ["int32", "uint32", "int64", "uint64"])
@pytest.mark.parametrize("shape", [(2, 3), (5, 37)])
def test_integers_wrap_around(dtype, shape):
    limits = np.iinfo(dtype)
    a, b = RNG.integers(limits.min, limits.max, (2, *shape), dtype)

    def mixed(a, b):
        return [
            topi.right_shift(a + b, 3),
            topi.greater(a * b, a),
            topi.floor_divide(topi.sum(a, 1), 7),
            topi.cast(a * a - b, "float64"),
        ]

    wanted = [(a + b) >> 3, a * b > a, a.sum(1, dtype) // 7, (a * a - b).astype("float64")]
    for got, want in zip(tvm_ext.jit(mixed)(a, b), wanted, strict=True):
        np.testing.assert_array_equal(got, want)


def test_a_difference_of_bit_counts_may_be_negative():
    def agreement(a, b):
        def element(i):
            return (tirx.popcount(a[i] & b[i]) - tirx.popcount(~a[i] & b[i])).astype("int16") << 1

        return te.compute(a.shape, element)

    got = tvm_ext.jit(agreement)(np.uint32([0, 1, 7]), np.uint32([7, 7, 7]))
    assert got.tolist() == [-6, -2, 6]


@pytest.mark.parametrize(("layout", "image"), [("nchw", (2, 3, 6, 5)), ("nhwc", (1, 13, 3, 3))])
def test_topis_winograd_on_an_image_that_is_no_multiple_of_its_tile(layout, image):
    def winograd(x, w):
        return getattr(topi.nn, f"conv2d_winograd_{layout}")(x, w, (1, 1), 1, (1, 1), "float32")

    x, w = draw(RNG, image, "float32"), draw(RNG, (3, 3, 3, 3), "float32")
    direct = tvm_ext.jit(lambda x, w: getattr(topi.nn, f"conv2d_{layout}")(x, w, 1, 1, 1))
    want = direct(x, w)
    tvm_ext.jit(lambda x: topi.nn.softmax(x, 0))(np.full((2, 9999), np.nan))  # soils the workspace
    np.testing.assert_allclose(tvm_ext.jit(winograd)(x, w), want, atol=1e-4)


CANCELLING = {
    "(x + y) - y": lambda op, x, y: (x + y) - y,
    "y - (x + y)": lambda op, x, y: y - (x + y),
    "y - y": lambda op, x, y: y - y,
    "y / y": lambda op, x, y: y / y,
    "y == y": lambda op, x, y: op.equal(y, y),
    "y != y": lambda op, x, y: op.not_equal(y, y),
    "y >= y": lambda op, x, y: op.greater_equal(y, y),
}


@pytest.mark.parametrize("name", CANCELLING)
def test_floats_are_not_cancelled(name):
    def in_one_stage(x, y):
        scalars = SimpleNamespace(equal=tirx.EQ, not_equal=tirx.NE, greater_equal=tirx.GE)
        return te.compute(x.shape, lambda i: CANCELLING[name](scalars, x[i] + 0.0, y[i] + 0.0))

    x, y = np.float32([1, 1, np.inf, 2, 3] * 4), np.float32([1e9, np.inf, 1, np.nan, 0] * 4)
    with np.errstate(all="ignore"):
        want = CANCELLING[name](np, x, y)
    np.testing.assert_array_equal(run(functools.partial(CANCELLING[name], R), x, y), want)
    for function in (in_one_stage, lambda x, y: CANCELLING[name](topi, x, y)):
        np.testing.assert_array_equal(tvm_ext.jit(function)(x, y), want)


@pytest.mark.parametrize("name", [*list(CANCELLING)[:4], "y * 0"])
def test_floats_are_not_cancelled_in_a_layers_epilogue(name):
    def after_layer(x):
        y = R.nn.conv2d(x, relax.const(np.ones((16, 1, 1, 1), "float32")))
        if name == "y * 0":
            return R.nn.relu(y) * relax.const(0.0)
        y = relax.BlockBuilder.current().emit(y)
        return CANCELLING[name](R, R.nn.relu(y), y)

    x = np.float32([0, np.inf, -1, np.nan] * 4).reshape(1, 1, 4, 4)
    y = x.repeat(16, 1)
    with np.errstate(all="ignore"):
        want = y * 0 if name == "y * 0" else CANCELLING[name](np, np.maximum(y, 0), y)
    np.testing.assert_array_equal(run(after_layer, x), want)


def test_zero_over_itself_is_zero():
    x = np.int32([0, 5, -3])
    assert tvm_ext.jit(lambda x: topi.floor_divide(x, x))(x).tolist() == [0, 1, 1]
    assert run(lambda x: R.floor_divide(x, x), x).tolist() == [0, 1, 1]


@pytest.mark.parametrize("dtype", ["uint8", "int32", "uint64"])
@pytest.mark.parametrize("divide", [topi.floor_divide, topi.floor_mod])
def test_a_divisor_that_turns_out_to_be_zero(divide, dtype):
    x = np.arange(9, dtype=dtype)
    assert not tvm_ext.jit(lambda x: divide(x, x - x))(x).any()


def test_a_sum_over_an_empty_first_axis():
    got = tvm_ext.jit(lambda x: topi.sum(x, 0))(np.ones((0, 5, 5, 2), "int16"))
    np.testing.assert_array_equal(got, np.zeros((5, 5, 2)))


def test_an_int32_index_among_int64_loops():
    argmin = tvm_ext.jit(lambda x: topi.argmin(topi.max(x, 0, keepdims=True), 0))
    assert argmin(np.full(4, np.inf, "float32")) == 0


@pytest.mark.parametrize(
    ("length", "before", "after", "dtype"),
    [(7, 0, 2, "bfloat16"), (9, 9, 3, "bool"), (12, 9, 0, "float32")],
)
def test_a_whole_register_of_padding(length, before, after, dtype):
    """LLVM reads such lanes from memory, or aborts, if they are half of one masked load."""
    x = np.ones((5, 5, length), "float32")
    padded = tvm_ext.jit(lambda x: topi.nn.pad(x, [0, 1, before], [2, 0, after]).astype(dtype))
    np.testing.assert_array_equal(padded(x), np.pad(x, [(0, 2), (1, 0), (before, after)]))


@pytest.mark.parametrize(
    "element", [lambda i, j, x: i, lambda i, j, x: (x[j] <= i).astype("int64")]
)
def test_an_int64_position_as_a_value(element):
    def positions(x):
        return te.compute((x.shape[0] // 4, x.shape[0]), lambda i, j: element(i, j, x))

    x = np.arange(24) % 5
    want = np.broadcast_to(element(*np.ogrid[:6, :24], x), (6, 24))
    np.testing.assert_array_equal(tvm_ext.jit(positions)(x), want)


def test_constants_are_folded_with_our_arithmetic():
    def folded(function, constant, x):
        mod = module(lambda x: x + function(relax.const(constant, str(constant.dtype))), [x])
        kernels = tvm_ext.get_pipeline("llvm")(mod).functions.values()
        assert sum(len(getattr(func, "params", ())) == 3 for func in kernels) == 1
        return call(tvm_ext.build(mod), [x]).tolist()

    zero, ones = np.zeros(1, "float16"), np.ones((1, 4096), "float16")
    assert folded(lambda c: R.flip(R.matmul(c, R.permute_dims(c)), 0), ones, zero) == [[4096]]
    assert np.isnan(folded(R.max, np.float16([1, np.nan, 2]), zero))
    pairs = np.int32([[3, -3], [1, 1]])
    assert folded(lambda c: R.sum(R.abs(c), 1) // R.sum(c, 1), pairs, np.int32([0])) == [0, 1]


def test_a_symbolic_product_packs_the_result_of_an_earlier_stage():
    """Extents that are inferred from fused loops take TVM many minutes to lower."""

    shape = 3, te.var("n", "int64"), te.var("k", "int64")
    a, b = te.placeholder(shape), te.placeholder(shape)
    x, y = (topi.nn.pad(operand, [1, 0, 2], [0, 2, 1]) for operand in (a, b))
    k = te.reduce_axis((0, y.shape[2]))
    product = te.compute(
        (*x.shape[:2], y.shape[1]), lambda n, i, j: te.sum(x[n, i, k] * y[n, j, k], axis=k)
    )
    sch = tvm_ext.default_schedule(te.create_prim_func([a, b, product]), "llvm")
    shapes = [buffer.shape for buffer in sch.mod["main"].body.block.alloc_buffers]
    assert "cache_read" in str(sch.trace) and "Select" not in str(shapes)


@pytest.mark.parametrize("term", [lambda x, y: y * y, lambda x, y: (x + y) - x + y * (y - 1)])
def test_two_sums_in_one_reduction_need_not_be_a_variance(term):
    def sums(x, y):
        both = te.comm_reducer(
            lambda a, b: (a[0] + b[0], a[1] + b[1]),
            lambda *types: [tirx.const(0, t) for t in types],
        )
        k = te.reduce_axis((0, x.shape[0]))
        return te.compute((1,), lambda _: both((x[k], term(x[k], y[k])), axis=k))

    assert np.ravel(tvm_ext.jit(sums)(np.float32([1, 2]), np.float32([3, 4]))).tolist() == [3, 25]
