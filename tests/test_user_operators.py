"""In a process of its own, as nothing can be taken out of TVM's registries."""

import numpy as np
import pytest
from tvm import topi

import tvm_ext
from tests.helpers import ROOT, run_python
from tvm_ext.testing import OpSpec

SCRIPT = """
import numpy as np, pytest, tvm, tvm_ext
from tvm import relax, te, topi
from tests.relax.running import module, run
from tvm_ext.testing import SPECS, OpSpec, check_op

def cube(x, gain=1.0):
    return te.compute(x.shape, lambda *i: x[i] * x[i] * x[i] * gain)

def gradient(dy, y, x, gain=1.0):
    return te.compute(x.shape, lambda *i: dy[i] * x[i] * x[i] * (3 * gain))

call = tvm_ext.register_operator(OpSpec(cube, lambda x: x**3, [(3, 5)], gradient=gradient))
assert call is tvm_ext.relax.cube and topi.cube is tvm_ext.ops.cube
check_op(SPECS["cube"], "llvm")
mod = module(lambda x: relax.op.sum(call(x, gain=2.0)), ((3,), "float32"))
assert "R.tvm_ext.cube" in mod.script()
tvm.ir.assert_structural_equal(tvm.script.from_source(mod.script()), mod)
x = np.float32([1, 2, 3])
assert run(tvm.compile(mod, "llvm"), x) == [72]
adjoint = tvm_ext.build(relax.transform.Gradient("main")(mod))
_, (slopes,) = relax.VirtualMachine(adjoint, tvm.cpu())["main_adjoint"](tvm.runtime.tensor(x))
assert slopes.numpy().tolist() == [6, 24, 54]

def cube(x, gain=1.0):  # as when a notebook's cell is run again
    return te.compute(x.shape, lambda *i: x[i] * x[i] * x[i] * gain + 1)

tvm_ext.register_operator(OpSpec(cube, lambda x: x**3 + 1, [(3, 5)]))
assert run(tvm.compile(mod, "llvm"), x) == [75]
assert tvm_ext.jit(topi.cube)(x).tolist() == [2, 9, 28]
derived = relax.transform.Gradient("main")(mod)
assert "R.tvm_ext.cube_gradient" not in derived.script()
_, (slopes,) = relax.VirtualMachine(tvm_ext.build(derived), tvm.cpu())["main_adjoint"](x)
assert slopes.numpy().tolist() == [6, 24, 54]
tvm_ext.register_operator(OpSpec(cube, lambda x: x**3 + 1, [(3, 5)], gradient=gradient))
assert "R.tvm_ext.cube_gradient" in relax.transform.Gradient("main")(mod).script()
"""


def test_an_operator_gets_its_three_forms_and_its_gradient_and_can_be_replaced():
    run_python(SCRIPT, PYTHONPATH=str(ROOT))


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        (OpSpec(topi.exp, np.exp), "'exp', which is taken"),
        (OpSpec(lambda x: x, np.exp), "must have a public name"),
        (topi.exp, "must be an OpSpec"),
    ],
)
def test_refusals(spec, cause):
    with pytest.raises(tvm_ext.Error, match=cause):
        tvm_ext.register_operator(spec)
