"""The chain rule within one expression."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import tvm
from tvm import te, tirx
from tvm.ir import Expr
from tvm.ir.prim import expr_deep_equal

from .._tirkit import callee_of, cast, dtype_of, find, is_choice, parts_of, substitute, tensor_read
from .._vmath import real
from ._stages import NoGradient, is_float, is_zero, reads


class Flow(NamedTuple):
    """The gradient that reaches a part of an expression.

    It is `value` where all of `needs` and `tests` hold, and 0 elsewhere. Only `needs` guard reads.
    With `is_masked`, `value` may be 0 because the result does not use this element.
    """

    value: Expr
    is_masked: bool
    needs: tuple[Expr, ...] = ()
    tests: tuple[Expr, ...] = ()

    def tested(self) -> Expr:
        value = self.value
        for test in reversed(self.tests):
            is_negated = isinstance(test, tirx.Not)
            sides = (real(0, value), value) if is_negated else (value, real(0, value))
            value = tirx.Select(test.a if is_negated else test, *sides)
        return value


def _sign(x: Expr) -> Expr:
    return tirx.Select(
        x > real(0, x), real(1, x), tirx.Select(x < real(0, x), real(-1, x), real(0, x))
    )


def _normal_density(x: Expr) -> Expr:
    return tirx.exp(x * x * real(-0.5, x)) * real(1 / math.sqrt(2 * math.pi), x)


def _normal_distribution(x: Expr) -> Expr:
    return (tirx.erf(x * real(math.sqrt(0.5), x)) + real(1, x)) * real(0.5, x)


def _by_base(y: Expr, x: Expr, power: Expr) -> Expr:
    if isinstance(power, tirx.FloatImm) and power.value in (0, 1, 2, 3):
        return math.prod([x] * (int(power.value) - 1), start=power)
    slope = power * tirx.power(x, power - real(1, x))
    is_known = isinstance(power, tirx.FloatImm)
    return slope if is_known else tirx.Select(tirx.EQ(power, real(0, x)), real(0, x), slope)


def _by_power(y: Expr, x: Expr, power: Expr) -> Expr:
    return tirx.Select(tirx.EQ(x, real(0, x)), real(0, x), y * tirx.log(x))


def _complement(x: Expr) -> Expr:
    """`1 - x * x`, with no loss of digits near 1."""
    return (real(1, x) - x) * (real(1, x) + x)


# For each function, its derivative by each argument, from its result and its arguments.
_SLOPES: dict[str, Sequence[Callable[..., Expr]]] = {
    "acos": [lambda y, x: -tirx.rsqrt(_complement(x))],
    "acosh": [lambda y, x: tirx.rsqrt(-_complement(x))],
    "asin": [lambda y, x: tirx.rsqrt(_complement(x))],
    "asinh": [lambda y, x: real(1, x) / tirx.cosh(y)],
    "atan": [lambda y, x: real(1, x) / (x * x + real(1, x))],
    "atan2": [lambda y, a, b: b / (a * a + b * b), lambda y, a, b: -a / (a * a + b * b)],
    "atanh": [lambda y, x: real(1, x) / _complement(x)],
    "cbrt": [lambda y, x: real(1, x) / (y * y * real(3, x))],
    "copysign": [lambda y, a, b: _sign(a) * _sign(y), lambda y, a, b: real(0, a)],
    "cos": [lambda y, x: -tirx.sin(x)],
    "cosh": [lambda y, x: tirx.sinh(x)],
    "erf": [lambda y, x: tirx.exp(-x * x) * real(2 / math.sqrt(math.pi), x)],
    "exp": [lambda y, x: y],
    "exp10": [lambda y, x: y * real(math.log(10), x)],
    "exp2": [lambda y, x: y * real(math.log(2), x)],
    "expm1": [lambda y, x: tirx.exp(x)],
    "fabs": [lambda y, x: _sign(x)],
    "fma": [lambda y, a, b, c: b, lambda y, a, b, c: a, lambda y, a, b, c: real(1, c)],
    "fmod": [lambda y, a, b: real(1, a), lambda y, a, b: tirx.round((y - a) / b)],
    "gelu": [lambda y, x: _normal_distribution(x) + x * _normal_density(x)],
    "hypot": [lambda y, a, b: a / y, lambda y, a, b: b / y],
    "ldexp": [lambda y, x, n: tirx.exp2(cast(n, dtype_of(x))), lambda y, x, n: real(0, x)],
    "log": [lambda y, x: real(1, x) / x],
    "log10": [lambda y, x: real(1 / math.log(10), x) / x],
    "log1p": [lambda y, x: real(1, x) / (x + real(1, x))],
    "log2": [lambda y, x: real(1 / math.log(2), x) / x],
    "nextafter": [lambda y, a, b: real(1, a), lambda y, a, b: real(0, a)],
    "pow": [_by_base, _by_power],
    "rsqrt": [lambda y, x: y * y * y * real(-0.5, x)],
    "sigmoid": [lambda y, x: y * (real(1, x) - y)],
    "sin": [lambda y, x: tirx.cos(x)],
    "sinh": [lambda y, x: tirx.cosh(x)],
    "softplus": [lambda y, x: tirx.sigmoid(x)],
    "sqrt": [lambda y, x: real(0.5, x) / y],
    "tan": [lambda y, x: y * y + real(1, x)],
    "tanh": [lambda y, x: _complement(y)],
}
_STEPS = {"ceil", "floor", "nearbyint", "round", "trunc"}
# What follows may have flattened their overflow, as `1 / (1 + exp(x))` does.
_OVERFLOWING = {"cosh", "exp", "exp10", "exp2", "expm1", "pow", "sinh"}


def function_of(call: Expr) -> tuple[str, list[Expr]]:
    """The short name of the function that `call` calls, and its arguments."""
    name = callee_of(call).rpartition(".")[2]
    if name != "call_pure_extern":
        return name, list(getattr(call, "args", ()))
    name = call.args[0].value
    return name if name in _SLOPES else name.removesuffix("f"), list(call.args[1:])


def _over(value: Expr, factor: Expr) -> Expr | None:
    """`value / factor` with no division, if `factor` is one of its factors."""
    if is_zero(value) or expr_deep_equal(value, factor):
        return value if is_zero(value) else real(1, value)
    if isinstance(value, tirx.Mul | tirx.Div):
        if (rest := _over(value.a, factor)) is not None:
            return type(value)(rest, value.b)
        rest = _over(value.b, factor) if isinstance(value, tirx.Mul) else None
        return None if rest is None else value.a * rest
    if isinstance(value, tirx.Cast):
        return None if (rest := _over(value.value, factor)) is None else cast(rest, dtype_of(value))
    if isinstance(value, tirx.Add | tirx.Select):
        *test, a, b = parts_of(value) if is_choice(value) else (value.a, value.b)
        a, b = _over(a, factor), _over(b, factor)
        return None if a is None or b is None else type(value)(*test, a, b)
    return None


class Chain:
    """Follows a gradient down an expression, to each read of a tensor that `is_active`.

    A gradient of 0 stays 0 through an infinite or undefined slope, wherever it may be 0 because
    the element was masked. The products in a reduction's term are left plain, so that the gradient
    of a contraction is one too.
    """

    def __init__(self, is_active: Callable[[te.Tensor], bool], in_reduction: bool = False) -> None:
        self._is_active, self._in_reduction = is_active, in_reduction

    def flows(self, x: Expr, flow: Flow, stored: Expr | None = None) -> Iterator[tuple[Expr, Flow]]:
        """Each read in `x` with the flow that reaches it. `stored` is a read that equals `x`."""
        if not is_float(x) or is_zero(flow.value) or not any(map(self._is_active, reads(x))):
            return
        if (tensor := tensor_read(x)) is not None:
            if self._is_active(tensor):
                yield x, flow
            return
        for operand, further in self._operands(x, flow, x if stored is None else stored):
            yield from self.flows(operand, further)

    def _operands(self, x: Expr, flow: Flow, y: Expr) -> list[tuple[Expr, Flow]]:
        if isinstance(x, tirx.Add | tirx.Sub):
            negated = flow._replace(value=-flow.value)
            return [(x.a, flow), (x.b, flow if isinstance(x, tirx.Add) else negated)]
        if isinstance(x, tirx.Mul):
            times = _times if self._in_reduction else _guarded_times
            return [(x.a, times(flow, x.b)), (x.b, times(flow, x.a))]
        if isinstance(x, tirx.Div):
            flow = flow if isinstance(x.b, tirx.FloatImm) else _guarded(flow)
            share = flow._replace(value=flow.value / x.b)
            return [(x.a, share), (x.b, _times(share, -y))]
        if isinstance(x, tirx.Min | tirx.Max):
            return [(x.a, _if_chosen(x, x.a, x.b, flow)), (x.b, _if_chosen(x, x.b, x.a, flow))]
        if isinstance(x, tirx.Cast):
            is_real = is_float(x.value)
            return [(x.value, flow._replace(value=cast(flow.value, dtype_of(x.value))))] * is_real
        if isinstance(x, tirx.Let):
            return [(substitute(x.body, {x.var: x.value}), flow)]
        return _branches(x, flow) if is_choice(x) else self._arguments(x, flow, y)

    def _arguments(self, x: Expr, flow: Flow, y: Expr) -> list[tuple[Expr, Flow]]:
        name, arguments = function_of(x)
        if name == "reinterpret":
            return self._bits(arguments[0], flow)
        if name in _STEPS or isinstance(x, tirx.FloorDiv):
            return []
        if name not in _SLOPES:
            raise NoGradient(f"{name or type(x).__name__} has no known derivative")
        if name == "log" and (powers := _exponents(arguments[0])):
            return [(power, _guarded_times(flow, tirx.exp(power - y))) for power in powers]
        is_square = name == "pow" and getattr(arguments[1], "value", None) == 2
        if name in _OVERFLOWING and not (self._in_reduction or is_square):
            flow = flow._replace(is_masked=True)
        slopes = zip(arguments, _SLOPES[name], strict=True)
        return [(at, _guarded_times(flow, slope(y, *arguments))) for at, slope in slopes]

    def _bits(self, bits: Expr, flow: Flow) -> list[tuple[Expr, Flow]]:
        if function_of(bits)[0] == "reinterpret":
            return [(bits.args[0], flow)]
        taken = [x for x in find(bits, tvm.ir.Call) if function_of(x)[0] == "reinterpret"]
        if is_float(bits) or any(map(self._is_active, reads(taken))):
            raise NoGradient("it computes on the bits of a float")
        return []


def _exponents(total: Expr) -> list[Expr]:
    """The powers in `exp(a) + exp(b)` or `1 + exp(b)`, whose logarithm need not overflow."""
    if not isinstance(total, tirx.Add):
        return []
    terms = [x for x in (total.a, total.b) if not isinstance(x, tirx.FloatImm)]
    return [x.args[0] for x in terms] if all(function_of(x)[0] == "exp" for x in terms) else []


def _guarded(flow: Flow) -> Flow:
    if not flow.is_masked or isinstance(flow.value, tirx.FloatImm):
        return flow
    test = tirx.Not(tirx.EQ(flow.value, real(0, flow.value)))
    return flow._replace(is_masked=False, tests=(*flow.tests, test))


def _times(flow: Flow, slope: Expr) -> Flow:
    return flow._replace(value=flow.value * slope)


def _guarded_times(flow: Flow, slope: Expr) -> Flow:
    return _times(flow if isinstance(slope, tirx.FloatImm) else _guarded(flow), slope)


def _if_chosen(choice: Expr, own: Expr, other: Expr, flow: Flow) -> Flow:
    """The flow to one side of a maximum or a minimum. A tie gives half to each."""
    share = tirx.Select(tirx.EQ(own, other), real(0.5, own), real(1, own))
    loses = tirx.LT(own, other) if isinstance(choice, tirx.Max) else tirx.GT(own, other)
    return _times(flow, share)._replace(tests=(*flow.tests, tirx.Not(loses)))


def _branches(choice: Expr, flow: Flow) -> list[tuple[Expr, Flow]]:
    condition, yes, no = parts_of(choice)
    sides = (yes, condition), (no, tirx.Not(condition))
    is_test = isinstance(condition, tirx.EQ) and is_zero(condition.b) and is_zero(yes)
    if (
        is_test
        and isinstance(choice, tirx.Select)
        and (slope := _over(no, condition.a)) is not None
    ):
        # `0 if a == 0 else a * b`, as `_guarded` writes it, has the slope `b` at 0 too.
        at_zero = _guarded_times(flow._replace(tests=(*flow.tests, condition)), slope)
        return [(condition.a, at_zero), (no, flow._replace(tests=(*flow.tests, sides[1][1])))]
    if isinstance(choice, tirx.Select):
        return [(x, flow._replace(tests=(*flow.tests, test))) for x, test in sides]
    return [(x, flow._replace(needs=(*flow.needs, test))) for x, test in sides]
