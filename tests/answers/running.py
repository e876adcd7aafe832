"""Running a function of Relax expressions on arrays, and judging a result."""

import ctypes
import mmap

import ml_dtypes
import numpy as np
import tvm
from tvm import relax, te

import tvm_ext
from tvm_ext._tirkit import ALL_DTYPES

DTYPES = ALL_DTYPES


def is_float(dtype):
    return "float" in str(dtype)


def module(function, arrays, shapes=None):
    """A name in one of `shapes` is a symbolic extent."""
    sizes = {}
    shapes = [
        [sizes.setdefault(n, te.var(n, "int64")) if isinstance(n, str) else n for n in shape]
        for shape in shapes or [x.shape for x in arrays]
    ]
    given = [
        relax.Var(f"x{i}", relax.TensorType(shape, str(x.dtype)))
        for i, (shape, x) in enumerate(zip(shapes, arrays, strict=True))
    ]
    builder = relax.BlockBuilder()
    with builder.function("main", given):
        with builder.dataflow():
            result = builder.emit_output(function(*given))
        builder.emit_func_output(result)
    return builder.get()


def call(executable, arrays):
    main = relax.VirtualMachine(executable, tvm.cpu())["main"]
    return main(*map(tvm.runtime.tensor, arrays)).numpy()


def run(function, *arrays, shapes=None):
    return call(tvm_ext.build(module(function, arrays, shapes)), arrays)


def draw(rng, shape, dtype, special=False):
    """Small numbers that every dtype holds exactly, and on request a few that are not finite."""
    if dtype == "bool":
        return np.asarray(rng.random(shape) < 0.5)
    if not is_float(dtype):
        return np.asarray(rng.integers(0 if dtype[0] == "u" else -4, 5, shape)).astype(dtype)
    x = np.asarray(rng.integers(-8, 9, shape) / 4)
    if special and x.size:
        x.flat[rng.integers(x.size, size=2)] = rng.choice([np.nan, np.inf, -np.inf], 2)
    return x.astype(dtype)


def wide(x):
    return x.astype("float64") if is_float(x.dtype) else x


def assert_right(got, want, dtype=None, scale=0.0, ulps=8):
    """Within `ulps` of `dtype` at the larger of each value and `scale`. Integers are equal."""
    want = np.asarray(want)
    assert got.shape == want.shape
    if not is_float(got.dtype):
        np.testing.assert_array_equal(got, want.astype(got.dtype))
        return
    bound = ulps * float(ml_dtypes.finfo(dtype or got.dtype).eps)
    with np.errstate(over="ignore"):
        rounded = wide(want.astype("float64").astype(got.dtype))
    want = np.where(np.isinf(rounded), rounded, want.astype("float64"))
    np.testing.assert_allclose(wide(got), want, rtol=bound, atol=bound * scale)


def guarded(array, at_end=True):
    """A copy of `array` that ends, or starts, at a page that nothing may read or write."""
    guard = 64 * mmap.PAGESIZE
    body = -(-array.nbytes // mmap.PAGESIZE) * mmap.PAGESIZE
    memory = mmap.mmap(-1, body + 2 * guard)
    base = ctypes.addressof(ctypes.c_char.from_buffer(memory))
    for start in (base, base + guard + body):
        assert ctypes.CDLL(None).mprotect(ctypes.c_void_p(start), ctypes.c_size_t(guard), 0) == 0
    offset = guard + (body - array.nbytes) * at_end
    copy = np.frombuffer(memory, array.dtype, array.size, offset).reshape(array.shape)
    copy[...] = array
    return copy
