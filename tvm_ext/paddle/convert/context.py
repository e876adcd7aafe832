"""What a converter can ask of the conversion that it is part of."""

import contextlib
from collections.abc import Iterator, Sequence

from tvm import relax

from ... import lowering
from ..._log import escape
from ...errors import UnsupportedError
from ..ir import Operation, Program, TensorType, Value
from .scope import Facts, Scope


class Context(lowering.Context):
    """The first argument of a converter.

    `builder` is the `relax.BlockBuilder`, and `operation` the `Operation` being converted.
    """

    scope: Scope
    operation: Operation

    def __init__(self, program: Program, parameters: Sequence[relax.Var], broadcast: bool) -> None:
        super().__init__(parameters, broadcast)
        self.scope = Scope(self.scope.folder, self.scope.sizes, facts=Facts(program))

    @contextlib.contextmanager
    def converting(self, op: Operation) -> Iterator[None]:
        """Make `op` the `operation`, and name it in any refusal."""
        outer, self.operation = getattr(self, "operation", op), op
        try:
            with self.naming(escape(f"{op.name} ({', '.join(x.name for x in op.results)})")):
                yield
        finally:
            self.operation = outer

    def lod(self, index: int) -> relax.Expr | None:
        """The row offsets (int64, 1-D) of operand number `index`, or `None` if it has no LoD."""
        operand = self.operation.operands[index]
        if operand is not None and operand not in self.scope.lods and has_lod(operand):
            raise UnsupportedError(f"the LoD of operand {index} does not come from an input")
        return None if operand is None else self.scope.lods.get(operand)


def has_lod(value: Value) -> bool:
    return isinstance(value.type, TensorType) and value.type.lod_level > 0
