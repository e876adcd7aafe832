"""PyTorch's tensors as the arguments of compiled code."""

import pytest
from tvm import relax

import tvm_ext
from tests.frontends.modules import module

torch = pytest.importorskip("torch", reason="needs PyTorch: pip install '.[torch]'")


@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16])
def test_a_lazily_negated_view_keeps_its_sign(dtype):
    x = torch.tensor([1, -2], dtype=dtype)._neg_view()
    assert tvm_ext.jit(lambda x: x + x)(x).tolist() == [-2, 4]
    assert tvm_ext.jit(lambda xs: xs[0] + xs[1])([x, x]).tolist() == [-2, 4]


def test_a_model_takes_the_imaginary_part_of_a_conjugate():
    model = tvm_ext.compile_model(module(lambda x: relax.op.add(x, x)))
    [declared] = model.inputs.values()
    x = torch.full([abs(n) for n in declared.shape], 1 + 2j).conj()
    assert (model(x.imag) == -4).all()
    with pytest.raises(tvm_ext.Error, match="complex64"):
        model(x)
