"""A Relax operator made from a compute, which then also infers its types and legalizes it."""

import functools
import inspect
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import tvm
from tvm import relax, te

from .._tirkit import expression_of
from ..autodiff import gradients
from ..errors import InvalidTypeError, InvalidValueError
from ..ops import Arguments, plain
from ._gradients import fields, needs_gradient, no_gradient


class RelaxOperator:
    """`relax.tvm_ext.<name>`.

    Tensors and shapes are a call's operands, and the other arguments are its attributes. Operands
    go, in order, to the compute's parameters that no attribute names.
    """

    def __init__(self, name: str, compute: Callable[..., Any]) -> None:
        self.name, self.op_name = name, f"relax.tvm_ext.{name}"
        self.compute = compute
        self._signature = inspect.signature(compute)

    def call(self, *operands: relax.Expr, **attributes: Any) -> relax.Call:
        """A call from its parts, as TVMScript prints it."""
        attrs = tvm.ir.make_node("ir.DictAttrs", **attributes) if attributes else None
        return relax.Call(tvm.ir.Op.get(self.op_name), list(operands), attrs)

    def builder(self) -> Callable[..., Any]:
        """The function that users call, with the compute's signature."""

        @functools.wraps(self.compute, assigned=("__name__", "__qualname__", "__doc__"))
        def build(*args: Any, **kwargs: Any) -> Any:
            try:
                arguments = self._signature.bind(*args, **kwargs).arguments
            except TypeError as error:
                raise InvalidTypeError(f"{self.name}: {error}") from None
            operands, attributes, in_nn = [], {}, False
            for name, parameter in self._signature.parameters.items():
                value = arguments.get(name, parameter.default)
                if _is_nn_tensor(value):
                    value, in_nn = expression_of(value), True
                if name == "shape" and not _is_operand(value):
                    value = relax.ShapeExpr(Arguments(self.name).extents(name, value))
                if _is_operand(value):
                    operands.append(value)
                else:
                    attributes[name] = self._attribute(name, value)
            call = self.call(*operands, **attributes)
            if in_nn:
                return relax.frontend.nn.core.wrap_nested(self.for_nn(call), self.name)
            return call

        return build

    def for_nn(self, call: relax.Call) -> relax.Expr:
        """What stands for `call` in a module of `relax.frontend.nn`."""
        return call

    def _attribute(self, name: str, value: Any) -> Any:
        value = plain(value)
        if name == "dtype":
            return Arguments(self.name).dtype(name, value)
        if value is None or isinstance(value, int | float | str):
            return value
        if isinstance(value, Sequence) or (isinstance(value, np.ndarray) and name != "lod"):
            return [self._attribute(name, item) for item in value]
        cause = f"must be a Relax expression, a number or a list, not {type(value).__name__}"
        raise Arguments(self.name).bad_type(name, cause)

    def operand_names(self, call: relax.Call) -> list[str]:
        """The parameters that the call's operands go to."""
        named = attributes_of(call)
        return [name for name in self._signature.parameters if name not in named]

    def _arguments(self, call: relax.Call, tensor: Callable[[relax.Expr], Any]) -> dict[str, Any]:
        """The compute's arguments, with `tensor(operand)` for each tensor."""
        arguments = attributes_of(call)
        free = self.operand_names(call)
        if len(call.args) > len(free):
            raise InvalidTypeError(f"{self.name}: too many operands")
        for name, operand in zip(free, call.args, strict=False):
            kind = operand.ty
            if isinstance(kind, relax.ShapeType) and kind.values is not None:
                arguments[name] = list(kind.values)
            elif isinstance(kind, relax.TensorType) and _shape(kind) is not None and kind.dtype:
                arguments[name] = tensor(operand)
            elif isinstance(kind, relax.TensorType | relax.ShapeType):
                cause = f"must have a known shape and dtype, not {kind}: use match_cast"
                raise InvalidValueError(f"{self.name}: {name} {cause}")
            else:
                raise InvalidTypeError(f"{self.name}: {name} must be a tensor, not {kind}")
        return arguments

    def infer_type(self, call: relax.Call, _context: relax.BlockBuilder) -> tvm.ir.Type:
        arguments = self._arguments(call, lambda x: te.placeholder(_shape(x.ty), x.ty.dtype))
        results = self.compute(**arguments)
        devices = [x.ty.vdevice for x in call.args if isinstance(x.ty, relax.TensorType)]
        device = next((device for device in devices if device is not None), None)

        def type_of(result: te.Tensor) -> relax.TensorType:
            shape = [tvm.sym.Analyzer().simplify(dim.astype("int64")) for dim in result.shape]
            return relax.TensorType(shape, result.dtype, device)

        if isinstance(results, te.Tensor):
            return type_of(results)
        return relax.TupleType([type_of(result) for result in results])

    def legalize(self, builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr:
        arguments = self._arguments(call, lambda operand: operand)
        # Only operands go through call_te, which takes a list to hold nothing but expressions.
        constants = attributes_of(call)
        operands = {name: value for name, value in arguments.items() if name not in constants}

        def compute(*values: Any) -> Any:
            return self.compute(**dict(zip(operands, values, strict=True)), **constants)

        return builder.call_te(compute, *operands.values(), primfunc_name_hint=self.name)

    def derived_gradients(
        self, builder: relax.BlockBuilder, call: relax.Call, dy: relax.Var
    ) -> list[relax.Expr]:
        """The gradient of each operand, from the compute's stages and the result's gradient."""
        operands = dict(zip(self.operand_names(call), call.args, strict=False))
        wanted, constants = (
            [name for name, x in operands.items() if needs_gradient(x)],
            attributes_of(call),
        )
        given = self._arguments(call, lambda operand: operand)

        def backward(heads: list[te.Tensor], *values: Any) -> list[te.Tensor]:
            arguments = dict(zip(operands, values, strict=True))
            made = self.compute(**arguments, **constants)
            results = [made] if isinstance(made, te.Tensor) else made
            return gradients(results, heads, [arguments[name] for name in wanted])

        found = {}
        if wanted:
            values, name = map(given.get, operands), f"{self.name}_gradient"
            made = builder.call_te(backward, fields(builder, dy), *values, primfunc_name_hint=name)
            found = dict(zip(wanted, fields(builder, made), strict=True))
        return [found.get(name, no_gradient(x)) for name, x in operands.items()]


def attributes_of(call: relax.Call) -> dict[str, Any]:
    return dict(call.attrs.items()) if call.attrs else {}


def _shape(kind: relax.TensorType) -> Sequence[Any] | None:
    return None if kind.shape is None else kind.shape.ty.values


def _is_operand(value: Any) -> bool:
    return isinstance(value, relax.Expr) and not tvm.ir.is_prim_expr(value)


def _is_nn_tensor(value: Any) -> bool:
    # By its attribute, as importing relax.frontend.nn would slow `import tvm_ext`.
    return isinstance(getattr(value, "_expr", None), relax.Expr)
