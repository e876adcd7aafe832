"""Every converter of ONNX's operators, on drawn attributes, dtypes and sizes."""

import pytest

from tvm_ext.frontends._onnx import converters  # noqa: F401  (which fills the table)
from tvm_ext.frontends._onnx._table import CONVERTERS

from . import draws_of_layers, draws_of_tensors  # noqa: F401  (which enter their draws)
from .drawing import DRAWS, Draw, case_of, check

# One of each family, with all that is optional and with dynamic sizes.
QUICK = [
    "Gemm",
    "LSTM",
    "MaxPool",
    "Pad",
    "ReduceMax",
    "Resize",
    "Slice",
    "Where",
    "Loop",
    "QuantizeLinear",
]
# These are there to be refused by name.
REFUSED = {"com.microsoft.Attention": {"past"}}


def test_each_converter_has_draws():
    assert DRAWS.keys() == CONVERTERS.keys()


def test_the_draws_give_each_attribute_and_input():
    never = {}
    for name, converter in CONVERTERS.items():
        drawn = set(REFUSED.get(name, ()))
        for case in (case_of(name, seed) for seed in range(DRAWS[name][2])):
            given = zip(converter.inputs, case.inputs, strict=False)
            drawn |= {*case.attributes, *(key for key, x in given if x is not None)}
        if missing := {*converter.attributes, *converter.inputs} - drawn:
            never[name] = missing
    assert never == {}


def test_the_draws_give_each_dtype():
    for name, (_, dtypes, count) in DRAWS.items():
        assert {Draw(name, seed).dtype for seed in range(count)} == set(dtypes), name


@pytest.mark.parametrize(
    ("name", "seed"),
    [
        pytest.param(name, seed, marks=() if name in QUICK and seed == 1 else pytest.mark.full)
        for name, (_, _, count) in DRAWS.items()
        for seed in range(count)
    ],
)
def test_a_draw(name, seed):
    check(name, seed)
