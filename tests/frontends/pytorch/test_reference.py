"""A PyTorch function is the reference of an operator check as it is."""

import pytest
from tvm import te, tirx

from tests.testing.failures import capped, failure_of
from tvm_ext.testing import OpSpec, check_op

torch = pytest.importorskip("torch", reason="needs PyTorch: pip install '.[torch]'")


def relu(x):
    return te.compute(x.shape, lambda *i: tirx.Select(x[i] < 0, tirx.const(0, x.dtype), x[i]))


@pytest.mark.parametrize(
    "reference",
    [torch.nn.functional.relu, torch.nn.ReLU(), lambda x: x.clamp(min=0)],
    ids=["function", "module", "method"],
)
def test_a_right_operator_passes(reference):
    check_op(OpSpec(relu, reference, [(3, 5)], ["float32", "bfloat16"]))


def test_a_wrong_operator_fails():
    assert "is wrong" in failure_of(OpSpec(capped, torch.positive, [(67,)]))
