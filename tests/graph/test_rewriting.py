import numpy as np
import pytest
from tvm import relax

from tests.answers.running import module
from tvm_ext.graph import Dataflow, Matcher, Pattern, calls, each_call, operator_of, rewrite_blocks

R, X = relax.op, np.ones(3, "float32")


def last_matches(pattern, function):
    bindings = module(function, [X, X])["main"].body.blocks[0].bindings
    return Matcher(Dataflow(bindings)).match(pattern, bindings[-1].value) is not None


@pytest.mark.parametrize(
    ("function", "is_found"),
    [
        (lambda x, y: x * R.sigmoid(x * relax.const(1.702)), True),
        (lambda x, y: R.sigmoid(relax.const(1.702) * x) * x, True),
        (lambda x, y: x * R.sigmoid(x * R.full([3], relax.const(1.702))), True),
        (lambda x, y: x * R.sigmoid(x * relax.const(1.7)), False),
        (lambda x, y: x * R.sigmoid(y * relax.const(1.702)), False),
    ],
)
def test_a_pattern_reads_as_its_formula(function, is_found):
    x = Pattern()
    assert last_matches(x * calls.sigmoid(x * 1.702), function) == is_found


def test_a_call_is_replaced_and_the_input_is_kept():
    def doubled(call, block):
        return block.emit(R.abs(call.args[0])) if operator_of(call) == "exp" else None

    mod = module(R.exp, [X])
    assert "R.abs" in rewrite_blocks(mod, each_call(doubled)).script()
    assert "R.abs" not in mod.script()


def test_a_rewrite_may_raise():
    with pytest.raises(ZeroDivisionError):
        rewrite_blocks(module(R.exp, [X]), each_call(lambda call, block: 1 // 0))
