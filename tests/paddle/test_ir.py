import numpy as np
import pytest

from tvm_ext.paddle import Block, OpaqueType, Operation, Program, TensorType, Value, VectorType

from .refusals import refused

SCALAR = TensorType((), "float32")


@pytest.mark.parametrize(
    ("type_", "text"),
    [
        (SCALAR, "tensor<f32>"),
        (TensorType((-1, 0, 3), "bool"), "tensor<-1x0x3xb>"),
        (VectorType((SCALAR, TensorType((1,), "uint8"))), "vec[tensor<f32>,tensor<1xu8>]"),
        (OpaqueType("cf.stack"), "cf.stack"),
    ],
)
def test_types_print(type_, text):
    assert str(type_) == text


def test_unknown_operators_and_nested_blocks_print():
    x, argument, y = Value(SCALAR), Value(SCALAR), Value(SCALAR)
    body = Block([Operation("cf.yield", [argument, x])], [argument])
    attributes = {"z": 1e-5, "a": (True, 2), "s": 'q"\n\x1b'}
    loop = Operation("my.loop", [x, None], [y], attributes, [[body]])
    program = Program(Block([Operation("pd_op.data", (), [x], {"name": "x"}), loop]))
    heading = (
        r'(%1) = "my.loop" (%0, <<NULL VALUE>>) {a:[true,2],s:"q\"\n\x1b",z:1e-05}'
        " : (tensor<f32>, <<NULL TYPE>>) -> tensor<f32> {"
    )
    assert str(loop).splitlines() == [
        heading,
        "^%arg_0 {}",
        '    () = "cf.yield" (%arg_0, %0) {} : (tensor<f32>, tensor<f32>) -> ',
        "}",
    ]
    assert str(program).splitlines()[2] == "    " + heading


def test_verifier_refuses_broken_ssa():
    x = Value(SCALAR)
    define, use = Operation("a.define", (), [x]), Operation("a.use", [x])
    with refused(ValueError, "operand 0 of 'a.use' is not defined"):
        Program(Block([use, define]))
    with refused(ValueError, "already defined"):
        Program(Block([define, define]))
    with refused(ValueError, "operand 0 of 'a.use' is not defined"):
        Program(Block([Operation("a.scope", regions=[[Block([define])]]), use]))
    with refused(ValueError, "operand 0 of 'a.use' is not defined"):
        Program(Block([Operation("a.scope", (), [x], regions=[[Block([use])]])]))


def test_verifier_checks_inputs_outputs_and_weights():
    def source(operator, **attributes):
        return Operation(operator, (), [Value(SCALAR)], attributes)

    with refused(ValueError, "2 inputs are named 'x'"):
        Program(Block([source("pd_op.data", name="x"), source("pd_op.data", name="x")]))
    with refused(ValueError, "string attribute 'name'"):
        Program(Block([source("pd_op.data")]))
    with refused(ValueError, "one operand"):
        Program(Block([source("pd_op.fetch", name="y")]))
    with refused(ValueError, r"'w' is float64\[\].*tensor<f32>"):
        Program(Block([source("builtin.parameter", parameter_name="w")]), {"w": np.zeros(())})
