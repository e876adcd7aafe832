"""A program of `torch.export` as the source of a model. `torch` is imported on first use."""

import io
import math
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import tvm

from ..._files import Contents, blame, release
from ...errors import InvalidValueError, UnsupportedError
from ...model import Effects, MemberReader
from .._relax import module_identity
from .._source import ImportedSource, Input, require
from ._file import refusing_damage, screened
from ._registry import USER_CONVERTERS, register_torch_converter
from ._signature import conditions_of, inputs_of
from ._writes import may_write

_PROGRAM, _STATE = "model.pt2", "state.bin"


class TorchSource(ImportedSource):
    """A program in memory is saved first, so that what is compiled is what a saved model keeps."""

    KIND, MEMBERS = "torch", (_PROGRAM,)
    _keywords: Sequence[str] = ()
    _effects = Effects()
    _converted: Sequence[str] = ()  # the operators that a user's converters took, once compiled

    @classmethod
    def of(cls, what: Any) -> "TorchSource":
        """From a path or a `torch.export.ExportedProgram`."""
        if isinstance(what, Path):
            with blame(what), what.open("rb") as file:
                return cls._from_file(file)
        from ._program import saved

        return cls._from_file(saved(what))

    @classmethod
    def _from_file(cls, file: Any) -> "TorchSource":
        archive, program, outputs, guards, keywords = screened(file)
        with refusing_damage():
            inputs = inputs_of(program)
            conditions = conditions_of(program, inputs, guards)
        source = cls({_PROGRAM: archive}, inputs, outputs, conditions)
        return source._called_with(keywords, source._find_effects(program))

    def _find_effects(self, program: Mapping[str, Any]) -> Effects:
        with refusing_damage():
            if not may_write(program):
                return Effects()
        decomposed = self._decomposed()
        from ._importer import effects_of

        return effects_of(decomposed, self.inputs)

    def _called_with(self, keywords: Sequence[str], effects: Effects) -> "TorchSource":
        self._keywords, self._effects = keywords, effects
        self._take(self.inputs)
        return self

    def _take(self, inputs: Mapping[str, Input]) -> None:
        super()._take(inputs)
        self.signature.keywords, self.signature.effects = self._keywords, self._effects

    def program(self) -> Any:
        """The `ExportedProgram`, with flat tuples of tensors for its inputs and its outputs."""
        require("torch")
        from ._program import load_program

        try:
            return load_program(self.files[_PROGRAM])
        finally:
            release(self.files[_PROGRAM])

    def _decomposed(self) -> Any:
        program = self.program()
        from ._program import decomposed

        return decomposed(program, self.inputs)

    def to_relax(self) -> tvm.IRModule:
        program = self._decomposed()
        from ._importer import import_program
        from ._program import operators_of

        self._converted = sorted(USER_CONVERTERS.keys() & operators_of(program).keys())
        return import_program(program, self.inputs, self._effects)

    def operators(self) -> Counter[str]:
        program = self.program()
        from ._program import operators_of

        return operators_of(program)

    def unsupported(self) -> Counter[str]:
        program = self._decomposed()
        from ._program import unsupported

        return unsupported(program)

    def text(self) -> str:
        return str(self.program())

    def with_converters(self) -> "TorchSource":
        if missing := [name for name in self._converted if name not in USER_CONVERTERS]:
            raise UnsupportedError(
                f"it has to be compiled again, which needs your converter for {missing[0]!r}: "
                "register it with tvm_ext.register_torch_converter"
            )
        return self

    def identity(self) -> Iterable[Contents] | None:
        # Only running a user's code says what it does.
        return module_identity(self.to_relax()) if USER_CONVERTERS else super().identity()

    def members(self) -> dict[str, Contents]:
        state = b"".join(x.tobytes() for x in self._effects.state.values())
        return super().members() | ({_STATE: state} if self._effects.state else {})

    def description(self) -> dict[str, Any]:
        state = [[name, x.shape, x.dtype.name] for name, x in self._effects.state.items()]
        calling = {"keywords": self._keywords, "written": self._effects.written, "state": state}
        return super().description() | calling | {"converters": self._converted}

    @classmethod
    def read(cls, member: MemberReader, manifest: Mapping[str, Any]) -> "TorchSource":
        source: Any = super().read(member, manifest)
        stored = manifest["source"]
        if "written" not in stored:  # only the program can say
            program = screened(io.BytesIO(source.files[_PROGRAM])).program
            return source._called_with((), source._find_effects(program))
        try:
            rest, state = memoryview(b"".join(member(_STATE, None)) if stored["state"] else b""), {}
            for name, shape, dtype in stored["state"]:
                state[name] = np.frombuffer(rest, dtype, math.prod(shape)).reshape(shape).copy()
                rest = rest[state[name].nbytes :]
            source._converted = list(map(str, stored["converters"]))
            written = [name for name in source.inputs if name in stored["written"]]
            return source._called_with(list(stored["keywords"]), Effects(written, state))
        except (LookupError, TypeError, ValueError) as error:
            raise InvalidValueError(f"is damaged: its state is malformed: {error}") from None
