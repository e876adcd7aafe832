"""A whole program as a Relax module."""

import os
from collections.abc import Mapping

import tvm
from tvm import relax

from ... import lowering
from ..._interrupts import interruptible
from ..._log import escape
from ...errors import InvalidValueError, UnsupportedError
from ...lowering import Term
from ..formats import load
from ..ir import Operation, Program, TensorArrayType, Value
from . import inputs, registry
from .blocks import convert_operations
from .context import Context, has_lod
from .scope import Scope


@interruptible()
def from_paddle(
    model: str | os.PathLike[str] | Program,
    shapes: inputs.Shapes | None = None,
    *,
    broadcast: bool = False,
) -> tvm.IRModule:
    """Convert a Paddle program, or the saved model at a path, to a Relax module.

    `main` takes the program's inputs in order, each one that has a LoD followed by `<name>_lod`
    (int64 row offsets). It returns one tensor, or a tuple of several. Its attributes
    `input_names` and `output_names` hold Paddle's names. Weights become constants.

    `shapes` fixes dynamic dimensions, by input name. One that it omits, or gives as `None` or -1,
    stays symbolic. A `.json` does not say which inputs have a LoD: name `<name>_lod` in `shapes`
    to give one to an input whose rows reach an operator that reads it.

    With `broadcast`, a dynamic dimension that turns out to be 1 stretches to its partner's size, at
    a cost in speed. Otherwise the two must be equal. A `Model` turns to this when a call needs it.
    """
    program = model if isinstance(model, Program) else load(model)
    if missing := registry.unsupported(program):
        listing = ", ".join(f"{what} ({count})" for what, count in sorted(missing.items()))
        raise UnsupportedError(
            f"cannot convert {listing}; add converters with tvm_ext.paddle.register_converter"
        )
    outputs = program.outputs
    if not outputs:
        raise InvalidValueError("the program has no outputs; export it with paddle.jit.save")
    parameters = inputs.parameters(program, {} if shapes is None else shapes)
    names = {
        "input_names": [escape(name) for name in parameters],
        "output_names": [escape(name) for name, _ in outputs],
    }
    ctx = Context(program, list(parameters.values()), broadcast)
    _bind_inputs(ctx.scope, program, parameters)

    def convert() -> list[Term]:
        convert_operations(ctx, program.block.operations)
        return [Term(ctx, _output(ctx.scope, name, value)) for name, value in outputs]

    has_regions = any(op.regions or _makes_array(op) for op in program.block.operations)
    return lowering.build_module(ctx, convert, names, has_regions)


def _makes_array(op: Operation) -> bool:
    return any(isinstance(value.type, TensorArrayType) for value in op.results)


def _bind_inputs(scope: Scope, program: Program, parameters: Mapping[str, relax.Var]) -> None:
    for name, value in program.inputs.items():
        scope[value] = parameters[name]
        if has_lod(value):
            scope.lods[value] = parameters[inputs.lod_name(name)]
    for value, name in inputs.undeclared_lods(program).items():
        if inputs.lod_name(name) in parameters:
            scope.lods[value] = parameters[inputs.lod_name(name)]


def _output(scope: Scope, name: str, value: Value) -> relax.Expr:
    result = scope[value]
    if result is None:
        raise UnsupportedError(
            f"output {name!r} is never set, or is a parameter that was not saved"
        )
    if not isinstance(result, relax.Expr):
        raise UnsupportedError(f"output {name!r} is a list of tensors")
    return result
