import numpy as np
import pytest
import tvm
from tvm import te

import tvm_ext
from tests.helpers import assert_same_bits, call
from tvm_ext.ops import fill_constant

run = tvm_ext.jit(fill_constant)


@pytest.mark.parametrize(
    ("dtype", "value", "want"),
    [
        ("bool", 0.1, True),
        ("bool", float("nan"), True),
        ("bool", -0.0, False),
        ("int8", -128.9, -128),
        ("uint8", -0.5, 0),
        ("int16", True, 1),
        ("uint32", 2**32 - 1, 2**32 - 1),
        ("int32", -2.7, -2),
        ("int64", 2**53 + 1, 2**53 + 1),
        ("int64", -(2**63), -(2**63)),
        ("uint64", np.uint64(2**64 - 1), 2**64 - 1),
        ("float16", 0.3, 0.300048828125),
        ("float16", 65519.9, 65504),
        ("float16", 6e-8, 2**-24),
        ("float16", -1e-9, -0.0),
        ("bfloat16", 1 + 2**-8 + 2**-40, 1 + 2**-7),  # by way of float32 it would round to 1
        ("bfloat16", -float("inf"), -float("inf")),
        ("bfloat16", float("nan"), float("nan")),
        ("float32", 2**60 + 2**36 + 1, 2.0**60 + 2.0**37),  # and this one by way of float64
        ("float32", -0.0, -0.0),
        ("float32", 1e-45, 2**-149),
        ("float32", float(np.finfo("float32").max), np.finfo("float32").max),
        ("float64", 0.1, 0.1),
        ("float64", float("nan"), float("nan")),
    ],
)
def test_values(dtype, value, want):
    assert_same_bits(run([3, 23], dtype, value), np.full((3, 23), want, dtype))


@pytest.mark.parametrize("shape", [(), (1,), (0,), (2, 0, 3), (300_001,)])
def test_shapes(shape):
    assert_same_bits(run(shape, np.float32, 2.5), np.full(shape, 2.5, np.float32))


def test_zero_dimensions_stay_zero_under_plain_tvm_compile():
    func = te.create_prim_func([fill_constant((), "int64", 7)])
    assert list(tvm_ext.schedule(func, "llvm").params[0].shape) == []
    assert_same_bits(call(tvm.compile(func, "llvm"), [], [((), "int64")])[0], np.int64(7))


def test_a_symbolic_extent():
    kernel = tvm_ext.build([fill_constant([te.var("n"), 3], "int8", -4)])
    for n in (0, 1, 50):
        assert_same_bits(call(kernel, [], [((n, 3), "int8")])[0], np.full((n, 3), -4, np.int8))


@pytest.mark.parametrize(
    ("given", "dtype", "want"),
    [
        (np.float32([-2.7]), "int32", -2),
        (np.float64([[0.3]]), "float16", 0.300048828125),
        (np.float64([np.inf]), "float32", np.inf),
        (np.float32([np.nan]), "bool", True),
        (np.array(2**53 + 1), "int64", 2**53 + 1),
        (np.int64([255]), "uint8", 255),
        (np.int32([3]), "bfloat16", 3),
        (np.array([True]), "float16", 1),
        (np.array([1.5]).astype("bfloat16"), "int8", 1),
    ],
)
def test_a_tensor_value(given, dtype, want):
    assert_same_bits(run([19], dtype, given), np.full(19, want, dtype))


OUT_OF_RANGE = [
    ("uint8", 300),
    ("uint8", -1),
    ("int32", 2**31),
    ("int32", float("nan")),
    ("int64", 2.0**63),
    ("int64", float("inf")),
    ("float16", 65520),
    ("float16", -1e6),
    ("bfloat16", 3.4e38),
    ("float32", 1e39),
]


@pytest.mark.parametrize(("dtype", "value"), OUT_OF_RANGE)
@pytest.mark.parametrize("wrap", [lambda value: value, np.array], ids=["number", "tensor"])
def test_a_value_out_of_range_is_refused(dtype, value, wrap):
    with pytest.raises(tvm_ext.Error, match=f"value .*out of the range of {dtype}") as caught:
        run([2], dtype, wrap(value))
    assert isinstance(caught.value, ValueError)


@pytest.mark.parametrize(
    ("arguments", "kind", "message"),
    [
        (([2, -1], "int8", 0), ValueError, r"shape\[1\] must be at least 0"),
        (([2.0], "int8", 0), TypeError, r"shape\[0\] must be an integer"),
        ((3, "int8", 0), TypeError, "shape must be a list"),
        (([2**40, 2**40], "int8", 0), ValueError, "shape .* bytes"),
        (([2], "complex64", 0), TypeError, "dtype must be"),
        (([2], "float64", 10**400), ValueError, "value .* out of the range"),
        (([2], "int8", "1"), TypeError, "value must be a number"),
        (([2], "int8", te.placeholder((2,))), ValueError, "value must have one element"),
    ],
)
def test_bad_arguments(arguments, kind, message):
    with pytest.raises(kind, match=message) as caught:
        fill_constant(*arguments)
    assert isinstance(caught.value, tvm_ext.Error)
