"""The C function of a model."""

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any, TypeAlias

import numpy as np
import tvm
from tvm import relax
from tvm.target import Target

from .._limits import check_extents
from .._tirkit import static
from ..errors import InvalidTypeError, InvalidValueError, UnsupportedError
from ..lowering import RESULT_BOUNDS
from ..model import Signature
from ..pipeline import SeparateWeights, run_pipeline
from ..records import DatabaseLike
from ._interface import Argument, Program, c_name
from ._names import parameter_names
from ._translation import Translation
from ._values import Tensor, literal, tensors_in
from ._writer import Writer

Bounds: TypeAlias = Mapping[str, Sequence[int]]


def check_signature(signature: Signature) -> None:
    for name, shape in signature.shapes.items():
        if -1 in shape:
            raise UnsupportedError(
                f"input {name!r} has the shape {tuple(shape)}, and every size must be fixed: give "
                "`shapes`, or --shape"
            )
    if kept := [*signature.effects.written, *signature.effects.state]:
        raise UnsupportedError(f"it writes to {kept[0]!r}, an input or a buffer")


def _given_bound(name: str, shape: Sequence[int | None], given: Any) -> list[int]:
    try:
        bound = list(map(operator.index, given))
        check_extents(bound)
    except TypeError:
        raise InvalidTypeError(f"bounds[{name!r}] must hold integers, not be {given!r}") from None
    except InvalidValueError as error:
        raise InvalidValueError(f"bounds[{name!r}]: {error}") from None
    fits = all((n or 0) <= most for n, most in zip(shape, bound, strict=False))
    if len(bound) != len(shape) or not fits:
        raise InvalidValueError(f"bounds[{name!r}] is {bound}, but the result's shape is {shape}")
    return [most if n is None else n for n, most in zip(shape, bound, strict=True)]


def _results(main: relax.Function, names: Sequence[str], bounds: Bounds) -> Iterator[Argument]:
    """Each result, and after a padded one its count. They have no names in C yet."""
    if not isinstance(bounds, Mapping):
        raise InvalidTypeError(f"bounds must map names to shapes, not be a {type(bounds).__name__}")
    if unknown := [name for name in bounds if name not in names]:
        raise InvalidValueError(f"bounds names {unknown[0]!r}, but the results are {list(names)}")
    kind = main.body.body.ty
    types = kind.fields if isinstance(kind, relax.TupleType) else [kind]
    known = main.attrs.get(RESULT_BOUNDS, [[]] * len(types))
    for name, x, limits in zip(names, types, known, strict=True):
        if x.ndim < 0:
            raise UnsupportedError(f"the rank of the result {name!r} depends on the data")
        shape = [n if n is None else static(n) for n in getattr(x.shape, "values", [None] * x.ndim)]
        found = dict(enumerate(map(int, limits)))
        bound = [found.get(axis, -1) if n is None else n for axis, n in enumerate(shape)]
        if name in bounds:
            bound = _given_bound(name, shape, bounds[name])
        if -1 in bound:
            raise UnsupportedError(
                f"the result {name!r} has the shape {tuple(bound)}, where the data decide each -1 "
                "and nothing limits it: give its largest shape in `bounds`, or --bound"
            )
        padded = [axis for axis, n in enumerate(shape) if n is None]
        yield Argument(name, "output", str(x.dtype), bound, name, padded)
        if padded:
            yield Argument(f"{name}_count", "count", "int64", [len(padded)])


def model_program(
    mod: tvm.IRModule,
    signature: Signature,
    defaults: Mapping[str, np.ndarray],
    bounds: Bounds,
    target: Target,
    database: DatabaseLike | None,
    c: Writer,
) -> Program:
    """The inputs that have `defaults` become constants."""
    params = dict(zip(signature.types, mod["main"].params, strict=True))
    if defaults:
        mod["main"] = mod["main"].bind_params(
            {params[n]: relax.const(x, str(x.dtype)) for n, x in defaults.items()}
        )
    types = {name: x for name, x in signature.types.items() if name not in defaults}
    inputs = [Argument(name, "input", x.dtype, x.shape, name) for name, x in types.items()]
    arguments = [*inputs, *_results(mod["main"], signature.output_names, bounds)]
    names = parameter_names(x.name for x in arguments)
    arguments = [x._replace(name=name) for x, name in zip(arguments, names, strict=True)]
    for n, x in enumerate(arguments):
        if x.elements != 0:
            c.require(c_name(n), f"{x.name} is NULL")

    weights = SeparateWeights()
    lowered = run_pipeline(mod, target, database, weights=weights)
    assert weights.block is not None
    given = [
        Tensor(c_name(n), tuple(map(literal, x.shape)), x.dtype)
        for n, x in enumerate(types.values())
    ]
    given.append(Tensor(f"{c.name}__weights", (literal(weights.block.size),), "uint8"))
    results = iter(tensors_in(Translation(lowered, c).call("main", given)))
    for n, x in enumerate(arguments):
        if x.role == "output":
            result = next(results)
            c.deliver(result, c_name(n), list(map(int, x.shape or ())), x.name)
            for place, axis in enumerate(x.padded_axes):
                c.line(f"{c_name(n + 1)}[{place}] = {result.extents[axis]};")
    return Program(arguments, lowered, weights.block)
