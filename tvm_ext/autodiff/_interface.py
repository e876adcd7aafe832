"""`gradient` and `grad`."""

import functools
from collections.abc import Callable, Sequence
from typing import Any

from tvm import te, tirx

from .._lock import TRACING
from .._tirkit import dtype_of, key_of, same_extent, show_shape
from ..errors import InvalidTypeError, InvalidValueError
from ._backward import backward
from ._kernels import zeros_like
from ._stages import is_float, stage


def distinct(tensors: Sequence[te.Tensor], taken: Sequence[te.Tensor]) -> list[te.Tensor]:
    """`tensors`, with copies of those that repeat or are `taken`. A kernel lists a tensor once."""
    seen, made = set(map(key_of, taken)), []
    for x in tensors:
        made.append(stage(x.shape, x, "copy") if key_of(x) in seen else x)
        seen.add(key_of(x))
    return made


def gradients(
    outputs: Sequence[te.Tensor], heads: Sequence[te.Tensor | None], inputs: Sequence[te.Tensor]
) -> list[te.Tensor]:
    """`gradient` for several outputs, of which one with no head adds nothing."""
    with TRACING:
        found = backward(outputs, heads, inputs)
    made = [zeros_like(x) if dx is None else dx for x, dx in zip(inputs, found, strict=True)]
    return distinct(made, [*outputs, *inputs, *(head for head in heads if head is not None)])


def _check_float(name: str, x: Any) -> None:
    if not isinstance(x, te.Tensor):
        raise InvalidTypeError(f"{name} must be a te.Tensor, not {type(x).__name__}")
    if not is_float(x):
        raise InvalidTypeError(f"{name} must hold floats to have a gradient, not {dtype_of(x)}")


def _one(name: str, output: te.Tensor, advice: str) -> te.Tensor:
    if len(output.shape):
        raise InvalidValueError(f"{name} must be 0-D, not {show_shape(output.shape)}: {advice}")
    return te.compute((), lambda: tirx.const(1, dtype_of(output)), name="one")


def gradient(
    output: te.Tensor, inputs: te.Tensor | Sequence[te.Tensor], head: te.Tensor | None = None
) -> list[te.Tensor]:
    """The gradient of `sum(output * head)` by each of `inputs`, as a list of `te.Tensor`s.

    `head` has the shape and the dtype of `output`. With no `head`, `output` must be 0-D. An input
    may be any tensor on the way to `output`, and one that is not gets zeros. `UnsupportedError`
    names a stage on that way which has no gradient.
    """
    _check_float("output", output)
    if not isinstance(inputs, te.Tensor | Sequence):
        kind = type(inputs).__name__
        raise InvalidTypeError(f"inputs must be a te.Tensor or a list of them, not {kind}")
    listed = [inputs] if isinstance(inputs, te.Tensor) else list(inputs)
    for number, x in enumerate(listed):
        _check_float(f"inputs[{number}]", x)
    head = _one("output", output, "give a head") if head is None else head
    _check_float("head", head)
    if dtype_of(head) != dtype_of(output):
        raise InvalidTypeError(f"head must be {dtype_of(output)}, as output is, not {head.dtype}")
    if head.ndim != output.ndim or not all(map(same_extent, head.shape, output.shape)):
        wanted, given = show_shape(output.shape), show_shape(head.shape)
        raise InvalidValueError(f"head must have the shape of output, {wanted}, not {given}")
    return gradients([output], [head], listed)


def mapped(change: Callable[[Any], Any], value: Any) -> Any:
    """`value`, with `change` of each item that its lists, tuples and dicts hold."""
    if isinstance(value, dict):
        return {key: mapped(change, item) for key, item in value.items()}
    if not isinstance(value, list | tuple):
        return change(value)
    items = [mapped(change, item) for item in value]
    return type(value)(*items) if hasattr(value, "_fields") else type(value)(items)


def grad(function: Callable[..., Any], argnums: int | Sequence[int] = 0) -> Callable[..., Any]:
    """Turn a function of `te.Tensor`s with a 0-D result into the function for its gradient.

    That takes the same arguments, and gives the gradient by the positional argument `argnums`, or a
    tuple of them for a sequence. An argument may be a list, a tuple or a dict of tensors, and then
    so is its gradient. `jit` and `grad` take the result.
    """
    if not callable(function):
        raise InvalidTypeError(f"function must be callable, not {type(function).__name__}")
    is_several = isinstance(argnums, Sequence)
    numbers = tuple(argnums) if isinstance(argnums, Sequence) else (argnums,)
    if not numbers or not all(type(number) is int for number in numbers):
        raise InvalidTypeError(f"argnums must be an integer or several, not {argnums!r}")

    @functools.wraps(function, updated=())
    def differentiated(*args: Any, **kwargs: Any) -> Any:
        if not all(-len(args) <= number < len(args) for number in numbers):
            raise InvalidValueError(
                f"argnums is {argnums!r}, but the call has {len(args)} positional arguments"
            )
        given, inputs = list(args), list[te.Tensor]()

        def own(number: int, x: Any) -> te.Tensor:
            """A copy, as `function` may also have `x` as another argument or in its closure."""
            _check_float(f"argument {number}", x)
            inputs.append(stage(x.shape, x, x.op.name))
            return inputs[-1]

        for number in dict.fromkeys(number % len(args) for number in numbers):
            given[number] = mapped(functools.partial(own, number), args[number])
        output, name = function(*given, **kwargs), "the result of function"
        _check_float(name, output)
        made = gradients([output], [_one(name, output, "sum it")], inputs)
        found = dict(zip(map(key_of, inputs), made, strict=True))
        results = tuple(mapped(lambda x: found[key_of(x)], given[number]) for number in numbers)
        return results if is_several else results[0]

    return differentiated
