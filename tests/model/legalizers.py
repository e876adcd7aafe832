"""Replacing one of TVM's legalizers for a while."""

import contextlib

import tvm
from tvm import topi


@contextlib.contextmanager
def negating(name):
    """Inside the `with`, the Relax operator negates its operand."""
    operator = tvm.ir.Op.get(name)
    stock = operator.get_attr("FLegalize")

    def use(legalizer):
        operator.reset_attr("FLegalize")
        tvm.ir.register_op_attr(name, "FLegalize", legalizer)

    use(lambda builder, call: builder.call_te(topi.negative, call.args[0]))
    try:
        yield
    finally:
        use(stock)
