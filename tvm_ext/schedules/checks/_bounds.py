"""Holding each index to its axis.

Interval arithmetic proves most indices in range. Each of the others is checked as early as it can
be:

| the index, its loops and its conditions depend on | it is checked |
|---|---|
| constants | now, by trying each position |
| sizes | at the call, by its interval, and only if that fails by trying each position |
| data | where it is used (`_marks.py`) |
"""

import contextlib
import copy
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import tvm
import tvm_ffi
from tvm import s_tir, tirx

from ..._tirkit import (
    OPERATOR,
    Buffer,
    callee_of,
    find,
    int64,
    is_choice,
    is_constant,
    lanes_of,
    parts_of,
    show_extent,
    static,
    structural_key,
    substitute,
    tir,
    with_fields,
)
from ...errors import InvalidValueError
from ...ops import CHECK
from .._stages import is_kernel
from ._marks import checked, is_about_sizes, is_checked
from ._scope import Scope, sufficient
from ._search import is_ever_true, search_at_the_call


class _Checker:
    def __init__(self, func: tir.PrimFunc) -> None:
        self._scope = Scope.of(func)
        # A stage that reads one of these is our operator's, whose sizes and indices are checked.
        blocks = find(func.body, s_tir.SBlock)
        checks = [block for block in blocks if block.annotations.get(OPERATOR) == CHECK]
        self._trusted = {store.buffer for store in find(checks, tir.BufferStore)}
        self.faults: list[str] = []  # an error must not cross TVM's traversal
        self.checks: list[tir.Stmt] = []
        self._is_trial = False  # then any index that is not proved is a fault

    @contextlib.contextmanager
    def _within(self, scope: Scope) -> Iterator[None]:
        outer, self._scope = self._scope, scope
        yield
        self._scope = outer

    def visit(self, root: Any) -> Any:
        callbacks: list[tuple[Any, Callable[[Any, Any], Any]]] = [
            (s_tir.SBlockRealize, self._block),
            (tir.For, self._loop),
            (tir.While, self._while),
            (tir.IfThenElse, self._branch),
            ((tirx.Select, tvm.ir.Call), self._choice),
            ((tirx.And, tirx.Or), self._logical),
            ((tvm.ir.TensorLoad, tir.BufferStore), self._access),
        ]
        return tvm_ffi.structural_mutate(root, callbacks)

    def _under(self, scope: Scope, node: Any, mutator: Any) -> Any:
        with self._within(scope):
            return None if node is None else mutator.mutate(node)

    def _block(self, realize: s_tir.SBlockRealize, mutator: Any) -> tir.Stmt:
        if is_kernel(realize):  # each of ours checks what it needs to
            return realize
        block = realize.block
        is_ours = bool(block.iter_vars) and any(x.source in self._trusted for x in block.reads)
        scope = dataclasses.replace(self._scope.in_block(realize), is_ours=is_ours)
        body, init = (self._under(scope, x, mutator) for x in (block.body, block.init))
        is_same = body.same_as(block.body) and (init is None or init.same_as(block.init))
        return realize if is_same else with_fields(realize, body=body, init=init)

    def _loop(self, loop: tir.For, mutator: Any) -> tir.Stmt:
        if static(loop.extent) is not None and int(loop.extent) < 1:
            return loop
        scope = self._scope.in_loop(loop.loop_var, loop.min, loop.extent)
        if loop.step is not None:
            scope = scope.given(tirx.EQ((loop.loop_var - loop.min) % loop.step, loop.step * 0))
        bounds = mutator.mutate(loop.min), mutator.mutate(loop.extent)
        rest = loop.thread_binding, loop.annotations, loop.step
        return tir.For(
            loop.loop_var, *bounds, loop.kind, self._under(scope, loop.body, mutator), *rest
        )

    def _while(self, loop: tir.While, mutator: Any) -> tir.Stmt:
        with self._within(dataclasses.replace(self._scope, is_uncertain=True)):
            return mutator.default_mutate(loop)

    def _sides(self, condition: tirx.Expr, sides: Sequence[Any], mutator: Any) -> list[Any]:
        """The condition, and what follows if it is true and if it is false."""
        made = [
            self._under(self._scope.given(condition, not number), side, mutator)
            if find(side, (tvm.ir.TensorLoad, tir.BufferStore))
            else side
            for number, side in enumerate(sides)
        ]
        return [mutator.mutate(condition), *made]

    def _branch(self, stmt: tir.IfThenElse, mutator: Any) -> tir.Stmt:
        return tir.IfThenElse(
            *self._sides(stmt.condition, [stmt.then_case, stmt.else_case], mutator)
        )

    def _is_safe_anywhere(self, sides: Any) -> bool:
        """Whether `sides` may be evaluated even where their values are not wanted."""
        trial = copy.copy(self)
        trial.faults, trial.checks, trial._is_trial = [], [], True
        trial.visit(sides)
        return not trial.faults

    def _choice(self, node: tirx.Expr, mutator: Any) -> tirx.Expr:
        """A `Select` evaluates both sides. If one needs the condition, it becomes a branch."""
        if is_checked(node) or callee_of(node) == "tirx.address_of":
            return node
        if not is_choice(node) or lanes_of(parts_of(node)[0]) > 1:
            return mutator.default_mutate(node)
        condition, *sides = parts_of(node)
        if self._is_trial and isinstance(node, tirx.Select):  # or each level would double the work
            return mutator.default_mutate(node)
        if isinstance(node, tirx.Select) and self._is_safe_anywhere(sides):
            return tirx.Select(mutator.mutate(condition), *sides)
        return tirx.if_then_else(*self._sides(condition, sides, mutator))

    def _logical(self, node: tirx.Expr, mutator: Any) -> tirx.Expr:
        """As for a `Select`: TVM's `and` and `or` evaluate both operands."""
        if self._is_trial or lanes_of(node) > 1:
            return mutator.default_mutate(node)
        if self._is_safe_anywhere(node.b):
            return type(node)(mutator.mutate(node.a), node.b)
        is_and = isinstance(node, tirx.And)
        sides = (node.b, tirx.const(False)) if is_and else (tirx.const(True), node.b)
        return tirx.if_then_else(*self._sides(node.a, sides, mutator))

    def _access(self, node: Any, mutator: Any) -> Any:
        is_store = isinstance(node, tir.BufferStore)
        buffer, verb = (node.buffer, "writes") if is_store else (node.source, "reads")
        indices = [
            self._index(index, mutator, buffer, axis, verb)
            for axis, index in enumerate(node.indices)
        ]
        if is_store:
            return tir.store(buffer, mutator.mutate(node.value), indices)
        is_same = all(new.same_as(old) for new, old in zip(indices, node.indices, strict=True))
        return node if is_same else tirx.BufferLoad(buffer, indices)

    def _index(self, given: Any, mutator: Any, buffer: Buffer, axis: int, verb: str) -> tirx.Expr:
        scope, extent = self._scope, buffer.shape[axis]
        made = given if isinstance(given, tirx.Var) else mutator.mutate(given)
        index = (
            scope.bindings[given] if given in scope.bindings else substitute(given, scope.bindings)
        )
        if isinstance(index, tirx.Ramp):
            lane = tirx.Var("lane", "int64")
            scope = scope.in_loop(lane, int64(0), int64(index.lanes))
            index = int64(index.base) + int64(index.stride) * lane
        is_ours = scope.is_ours and self._trusted.issuperset(
            x.source for x in find(index, tvm.ir.TensorLoad)
        )
        if is_ours or is_checked(given) or lanes_of(index) > 1:
            return made
        if is_constant(suffices := sufficient(scope, index, extent), 1):
            return made
        is_outside = tirx.any(int64(index) < 0, int64(index) >= int64(extent))
        is_data = scope.reads_data(is_outside)
        is_wrong = None if is_data else is_ever_true(scope, is_outside)
        if is_wrong is False:
            return made
        complaint = _complaint(scope.stage, verb, buffer, axis)
        is_certain = not is_data and not scope.is_uncertain
        runs = all(static(loop.extent) for loop in scope.loops)
        if self._is_trial or (is_certain and is_wrong and runs):
            self.faults.append(complaint)
        elif is_certain:
            search = search_at_the_call(scope, is_outside, complaint)
            self.checks.append(tir.IfThenElse(tirx.Not(suffices), search, None))
        elif lanes_of(made) == 1:
            return checked(made, extent, complaint)
        return made


def _complaint(stage: str, verb: str, buffer: Buffer, axis: int) -> str:
    subject = "the kernel" if stage == "root" else repr(stage)
    shape = ", ".join(show_extent(n if static(n) is None else int(n)) for n in buffer.shape)
    place = f"{buffer.name!r} of [{shape}] beyond axis {axis}"
    return f"an index is out of range: {subject} {verb} {place}"


def check_bounds(func: tir.PrimFunc) -> tuple[tir.PrimFunc, list[tir.Stmt]]:
    """`func` with its indices from data marked, and the checks of its sizes to run before it.

    It raises if an index is out of range whatever the arguments are.
    """
    checker = _Checker(func)
    body = checker.visit(func.body)
    if checker.faults:
        raise InvalidValueError(checker.faults[0])
    checks = [*_own_checks(func), *checker.checks] if checker.checks else []
    return func.with_body(body), list({structural_key(stmt): stmt for stmt in checks}.values())


def _own_checks(func: tir.PrimFunc) -> list[tir.Stmt]:
    """What our operators assert of the sizes. It goes first, as it says more about the cause."""
    kernels = filter(is_kernel, find(func.body, s_tir.SBlockRealize))
    return [x for k in kernels for x in tirx.stmt_list(k.block.body) if is_about_sizes(x)]
