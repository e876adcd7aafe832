"""A Paddle program as the source of a model."""

import contextvars
import copy
import io
from collections import Counter
from collections.abc import Iterable, Mapping
from typing import Any

import tvm

from .._files import Contents, release, set_aside
from .._limits import Shapes
from .._log import escape
from ..errors import InvalidValueError, UnsupportedError
from ..lowering import NEEDS_BROADCAST
from ..model import MemberReader, Signature
from ..paddle import (
    BUILT_IN,
    CONVERTERS,
    IN_USE,
    MAX_PROGRAM_BYTES,
    Converter,
    Program,
    converter_name,
    from_paddle,
    input_types,
    lod_name,
    pdiparams,
    pir,
    pir_writer,
    quantized_weights,
    undeclared_lods,
    unsupported,
    weight_types,
)
from ._relax import module_identity

_PROGRAM, _WEIGHTS = "inference.json", "inference.pdiparams"


def _signature(program: Program, shapes: Shapes) -> Signature:
    """The inputs of `program` under `shapes`. A LoD that it does not declare may be left out."""
    optional = {lod_name(name): name for name in undeclared_lods(program).values()}
    if isinstance(shapes, Mapping):
        shapes = {**dict.fromkeys(optional, (-1,)), **shapes}
    types = input_types(program, shapes)
    outputs = [name for name, _ in program.outputs]
    return Signature(types, outputs, types.keys() - program.inputs.keys(), optional)


def _users_converters(program: Program) -> dict[str, Converter]:
    """The registered converters that `program` needs and that are not ours, by operator."""
    names = sorted({*map(converter_name, program.block.walk())} & CONVERTERS.keys())
    return {name: CONVERTERS[name] for name in names if CONVERTERS[name] != BUILT_IN.get(name)}


def _title(converter: Converter) -> str:
    function = getattr(converter.function, "func", converter.function)
    named = function if hasattr(function, "__qualname__") else type(function)
    return f"{named.__module__}.{named.__qualname__}"


class PaddleSource:
    """The weights stay in Paddle's file format, out of memory until a compile needs them."""

    KIND = "paddle"

    def __init__(self, program: Program, weights: Contents, shapes: Shapes) -> None:
        self._program, self._weights = Program(program.block), weights
        self.signature = _signature(program, shapes)
        self._broadcasts = False
        self._converters = _users_converters(program)
        # The user's function for each operator that has one. A saved model knows only this.
        self._titles = {name: _title(found) for name, found in self._converters.items()}

    @classmethod
    def of(cls, program: Program) -> "PaddleSource":
        if missing := weight_types(program).keys() - program.weights.keys():
            raise InvalidValueError(f"weight {min(missing)!r} was not loaded")
        used = {name: program.weights[name] for name in weight_types(program)}
        return cls(program, set_aside(lambda: pdiparams.write(used)), {})

    @classmethod
    def read(cls, member: MemberReader, manifest: Mapping[str, Any]) -> "PaddleSource":
        program = Program(pir.read(b"".join(member(_PROGRAM, MAX_PROGRAM_BYTES))))
        source = cls(program, set_aside(lambda: member(_WEIGHTS, None)), manifest["shapes"])
        if manifest.get("source") is not None:  # format 1 does not say, and gets today's converters
            titles = manifest["source"].get("converters")
            if not isinstance(titles, dict):
                raise InvalidValueError("is damaged: its list of converters is malformed")
            source._titles, source._converters = titles, {}
        return source

    def with_converters(self) -> "PaddleSource":
        known = _users_converters(self._program) | self._converters
        if missing := [f"{n} ({title})" for n, title in self._titles.items() if n not in known]:
            raise UnsupportedError(
                f"it has to be compiled again, which needs your converter for "
                f"{escape(', '.join(missing))}: register it with tvm_ext.paddle.register_converter"
            )
        bound = copy.copy(self)
        bound._converters = {name: known[name] for name in self._titles}
        return bound

    def with_shapes(self, shapes: Shapes) -> "PaddleSource":
        return PaddleSource(self._program, self._weights, shapes)

    def operators(self) -> Counter[str]:
        return Counter(op.name for op in self._program.block.walk())

    def unsupported(self) -> Counter[str]:
        return unsupported(self._program)

    def to_relax(self) -> tvm.IRModule:
        file, declared = io.BytesIO(self._weights), weight_types(self._program)
        weights = pdiparams.read(
            file, len(self._weights), declared, quantized_weights(self._program)
        )
        release(self._weights)
        program = Program(self._program.block, weights)
        context = contextvars.copy_context()
        context.run(IN_USE.set, BUILT_IN | self._converters)
        return context.run(from_paddle, program, self.signature.shapes, broadcast=self._broadcasts)

    def widened_for(self, refusal: Exception) -> "PaddleSource | None":
        if NEEDS_BROADCAST not in str(refusal):
            return None
        wider = copy.copy(self)
        wider._broadcasts = True
        return wider

    def identity(self) -> Iterable[Contents] | None:
        if self._converters:
            return module_identity(self.to_relax())  # only running a user's code says what it does
        return [b"broadcasts" * self._broadcasts, *self.members().values()]

    def description(self) -> dict[str, Any]:
        return {"kind": self.KIND, "converters": self._titles}

    def members(self) -> dict[str, Contents]:
        return {_PROGRAM: pir_writer.write(self._program.block), _WEIGHTS: self._weights}
