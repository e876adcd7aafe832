"""Holding each index to its axis.

Interval arithmetic proves most indices in range. Each of the others is checked as early as it can
be:

| the index, its loops and its conditions depend on | it is checked |
|---|---|
| constants | now, by running its loops alone |
| sizes | at the call, by its interval, and only if that fails by running its loops alone |
| data | where it is used (`_marks.py`) |
"""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import tvm
import tvm_ffi
from tvm import s_tir, tirx
from tvm.script.ir_builder import tirx as T

from ..._tirkit import (
    Algebra,
    Bindings,
    Buffer,
    Poly,
    Ranges,
    built,
    callee_of,
    find,
    holds,
    int64,
    is_choice,
    is_constant,
    lanes_of,
    parts_of,
    sequence,
    show_extent,
    static,
    structural_key,
    substitute,
    when,
    with_fields,
)
from .._stages import is_kernel
from ._marks import checked, is_about_sizes, is_checked, require

_DIVISIONS = (tirx.FloorDiv, tirx.FloorMod, tirx.Div, tirx.Mod)


class _Loop(NamedTuple):
    var: tirx.Var
    start: tirx.Expr
    extent: tirx.Expr


@dataclasses.dataclass(frozen=True)
class _Scope:
    """What encloses an access, in terms of loop variables."""

    ranges: Ranges
    stage: str = ""
    bindings: Bindings = dataclasses.field(default_factory=dict)
    loops: tuple[_Loop, ...] = ()
    conditions: tuple[tirx.Expr, ...] = ()
    is_uncertain: bool = False  # data decides whether it runs

    def reads_data(self, root: Any) -> bool:
        known = self.ranges.sizes | {loop.var for loop in self.loops}
        return not known.issuperset(find(root, tirx.Var))

    def in_loop(self, var: tirx.Var, start: tirx.Expr, extent: tirx.Expr) -> "_Scope":
        loop = _Loop(var, *substitute([start, extent], self.bindings))
        ranges = self.ranges.with_loop(*loop)
        if self.reads_data(loop[1:]):
            return dataclasses.replace(self, ranges=ranges, is_uncertain=True)
        return dataclasses.replace(self, ranges=ranges, loops=(*self.loops, loop))

    def given(self, condition: tirx.Expr, is_true: bool = True) -> "_Scope":
        if is_constant(condition, is_true):
            return self
        condition = substitute(condition, self.bindings)
        ranges = self.ranges.given(condition, is_true)
        if self.reads_data(condition):
            return dataclasses.replace(self, ranges=ranges, is_uncertain=True)
        conditions = *self.conditions, condition if is_true else tirx.Not(condition)
        return dataclasses.replace(self, ranges=ranges, conditions=conditions)

    def in_block(self, realize: s_tir.SBlockRealize) -> "_Scope":
        """A variable that a schedule has made of several loops keeps to its declared range."""
        scope, bindings = self.given(realize.predicate), dict(self.bindings)
        for axis, value in zip(realize.block.iter_vars, realize.iter_values, strict=True):
            if len(find(value, tirx.Var)) > 1 or find(value, _DIVISIONS):
                scope = scope.in_loop(axis.var, axis.dom.min, axis.dom.extent)
            else:
                bindings[axis.var] = substitute(value, self.bindings)
        return dataclasses.replace(scope, bindings=bindings, stage=realize.block.name_hint)


class _Doubt(NamedTuple):
    """An index that depends on no data, and that its interval does not prove in range."""

    scope: _Scope
    index: tirx.Expr
    extent: tirx.Expr
    suffices: tirx.Expr  # a condition on the sizes under which it is
    complaint: str


class _Checker:
    def __init__(self, func: tirx.PrimFunc, marks_data: bool) -> None:
        shapes = [x.shape for x in func.params if tirx.is_buffer_var(x)]
        sizes = frozenset(find(shapes, tirx.Var))
        self._scope = _Scope(Ranges({}, sizes, (), Algebra(sizes)))
        self._marks_data = marks_data
        self.doubts: list[_Doubt] = []
        self._open = 0  # how many indices were not proved so far

    @contextlib.contextmanager
    def _within(self, scope: _Scope) -> Iterator[None]:
        outer, self._scope = self._scope, scope
        yield
        self._scope = outer

    def visit(self, root: Any) -> Any:
        callbacks: list[tuple[Any, Callable[[Any, Any], Any]]] = [
            (s_tir.SBlockRealize, self._block),
            (tirx.For, self._loop),
            (tirx.While, self._while),
            (tirx.IfThenElse, self._branch),
            ((tirx.Select, tvm.ir.Call), self._choice),
            ((tirx.And, tirx.Or), self._logical),
            ((tvm.ir.TensorLoad, tirx.BufferStore), self._access),
        ]
        return tvm_ffi.structural_mutate(root, callbacks)

    def _under(self, scope: _Scope, node: Any, mutator: Any) -> Any:
        with self._within(scope):
            return None if node is None else mutator.mutate(node)

    def _block(self, realize: s_tir.SBlockRealize, mutator: Any) -> tirx.Stmt:
        if is_kernel(realize):  # each of ours checks what it needs to
            return realize
        scope, block = self._scope.in_block(realize), realize.block
        body, init = (self._under(scope, x, mutator) for x in (block.body, block.init))
        is_same = body.same_as(block.body) and (init is None or init.same_as(block.init))
        return realize if is_same else with_fields(realize, body=body, init=init)

    def _loop(self, loop: tirx.For, mutator: Any) -> tirx.Stmt:
        if static(loop.extent) is not None and int(loop.extent) < 1:
            return loop
        scope = self._scope.in_loop(loop.loop_var, loop.min, loop.extent)
        if loop.step is not None:
            scope = scope.given(tirx.EQ((loop.loop_var - loop.min) % loop.step, loop.step * 0))
        bounds = mutator.mutate(loop.min), mutator.mutate(loop.extent)
        rest = loop.thread_binding, loop.annotations, loop.step
        return tirx.For(
            loop.loop_var, *bounds, loop.kind, self._under(scope, loop.body, mutator), *rest
        )

    def _while(self, loop: tirx.While, mutator: Any) -> tirx.Stmt:
        with self._within(dataclasses.replace(self._scope, is_uncertain=True)):
            return mutator.default_mutate(loop)

    def _sides(self, condition: tirx.Expr, sides: Sequence[Any], mutator: Any) -> list[Any]:
        """The condition, and what follows if it is true and if it is false."""
        made = [
            self._under(self._scope.given(condition, not number), side, mutator)
            if find(side, (tvm.ir.TensorLoad, tirx.BufferStore))
            else side
            for number, side in enumerate(sides)
        ]
        return [mutator.mutate(condition), *made]

    def _branch(self, stmt: tirx.IfThenElse, mutator: Any) -> tirx.Stmt:
        return tirx.IfThenElse(
            *self._sides(stmt.condition, [stmt.then_case, stmt.else_case], mutator)
        )

    def _is_safe_anywhere(self, sides: Any, mutator: Any) -> bool:
        """Whether `sides` may be evaluated even where their values are not wanted."""
        count, before = len(self.doubts), self._open
        mutator.mutate(sides)
        del self.doubts[count:]
        is_safe, self._open = self._open == before, before
        return is_safe

    def _choice(self, node: tirx.Expr, mutator: Any) -> tirx.Expr:
        """A `Select` evaluates both sides. If one needs the condition, it becomes a branch."""
        if is_checked(node) or callee_of(node) == "tirx.address_of":
            return node
        if not is_choice(node) or lanes_of(parts_of(node)[0]) > 1:
            return mutator.default_mutate(node)
        condition, *sides = parts_of(node)
        if isinstance(node, tirx.Select) and self._is_safe_anywhere(sides, mutator):
            return tirx.Select(mutator.mutate(condition), *sides)
        return tirx.if_then_else(*self._sides(condition, sides, mutator))

    def _logical(self, node: tirx.Expr, mutator: Any) -> tirx.Expr:
        """As for a `Select`: TVM's `and` and `or` evaluate both operands."""
        if lanes_of(node) > 1 or self._is_safe_anywhere(node.b, mutator):
            return type(node)(mutator.mutate(node.a), node.b)
        is_and = isinstance(node, tirx.And)
        sides = (node.b, tirx.const(False)) if is_and else (tirx.const(True), node.b)
        return tirx.if_then_else(*self._sides(node.a, sides, mutator))

    def _access(self, node: Any, mutator: Any) -> Any:
        is_store = isinstance(node, tirx.BufferStore)
        buffer, verb = (node.buffer, "writes") if is_store else (node.source, "reads")
        indices = [
            self._index(index, mutator, buffer, axis, verb)
            for axis, index in enumerate(node.indices)
        ]
        if is_store:
            return tirx.BufferStore(buffer, mutator.mutate(node.value), indices)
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
        if is_checked(given) or lanes_of(index) > 1:
            return made
        if is_constant(suffices := _sufficient(scope, index, extent), 1):
            return made
        self._open += 1
        stage = "the kernel" if scope.stage == "root" else repr(scope.stage)
        shape = ", ".join(show_extent(n if static(n) is None else int(n)) for n in buffer.shape)
        place = f"{buffer.name!r} of [{shape}] beyond axis {axis}"
        complaint = f"an index is out of range: {stage} {verb} {place}"
        if not scope.is_uncertain and not scope.reads_data([index, extent]):
            self.doubts.append(_Doubt(scope, index, extent, suffices, complaint))
        elif self._marks_data and lanes_of(made) == 1:
            return checked(made, extent, complaint)
        return made


def _sufficient(scope: _Scope, index: tirx.Expr, extent: tirx.Expr) -> tirx.Expr:
    """A condition on the sizes under which `index` is in range. It is true if that is proved."""
    for loop in scope.loops if isinstance(index, tirx.Var) else ():
        if loop.var.same_as(index) and is_constant(loop.start, 0) and loop.extent.same_as(extent):
            return tirx.const(True)
    (low, high), length = scope.ranges.of(index), scope.ranges.of(extent).low
    if any(isinstance(n, int | float) and abs(n) >= 2**62 for n in (low, high, length)):
        return tirx.const(False)
    tests = [int64(low) >= 0, int64(high) < int64(length)]
    left = [test for test in tests if not (is_constant(test, 1) or _holds(scope, test))]
    return tirx.all(*left) if left else tirx.const(True)


def _holds(scope: _Scope, test: tirx.Expr) -> bool:
    """Whether a test of the sizes is true wherever the loops run at all."""
    if isinstance(test, tirx.IntImm):
        return bool(test.value)
    algebra = scope.ranges.algebra
    room = algebra.of(test.b) - algebra.of(test.a)
    room = room - 1 if isinstance(test, tirx.LT) else -room
    spares = [Poly(), *(algebra.of(loop.extent) - 1 for loop in scope.loops)]
    return any(algebra.is_natural(room - spare) for spare in spares) or holds(test)


def _search(doubt: _Doubt) -> None:
    """Emit the loops of an access, with an assertion in its place.

    Those that neither the index nor a condition on it depends on run only once it is out of range.
    """
    scope = doubt.scope
    related = set(find(doubt.index, tirx.Var))
    links = [*scope.conditions, *(list(loop) for loop in scope.loops)]
    groups = [set(find(link, tirx.Var)) - scope.ranges.sizes for link in links]
    while (wider := related.union(*(g for g in groups if g & related))) != related:
        related = wider
    index = int64(doubt.index)
    is_outside = tirx.any(index < 0, index >= int64(doubt.extent))
    with contextlib.ExitStack() as frames:
        positions: Bindings = {}
        for is_related in (True, False):
            for var, start, extent in (x for x in scope.loops if (x.var in related) == is_related):
                first, count = map(int64, substitute([start, extent], positions))
                positions[var] = first + frames.enter_context(T.serial(int64(0), count))
            for condition, group in zip(scope.conditions, groups, strict=False):
                if (group <= related) == is_related:
                    frames.enter_context(when(substitute(condition, positions)))
            if is_related:
                frames.enter_context(when(substitute(is_outside, positions)))
        require(tirx.const(False), doubt.complaint)


def _is_decided(doubt: _Doubt) -> bool:
    scope = doubt.scope
    parts = [doubt.index, doubt.extent, scope.conditions, list(map(list, scope.loops))]
    return scope.ranges.sizes.isdisjoint(find(parts, tirx.Var))


def _at_the_call(doubt: _Doubt) -> tirx.Stmt:
    search = built(lambda: _search(doubt))
    return tirx.IfThenElse(tirx.Not(doubt.suffices), search, None)


def check_bounds(func: tirx.PrimFunc, marks_data: bool) -> tuple[tirx.PrimFunc, list[tirx.Stmt]]:
    """`func` with its indices from data marked, and the checks of its sizes to run before it.

    It raises if an index is out of range whatever the arguments are.
    """
    checker = _Checker(func, marks_data)
    body = checker.visit(func.body)
    if decided := [_at_the_call(doubt) for doubt in checker.doubts if _is_decided(doubt)]:
        alone = tirx.PrimFunc([], sequence(decided)).with_attr("global_symbol", "main")
        tvm.compile(alone, "llvm").jit()["main"]()
    left = [_at_the_call(doubt) for doubt in checker.doubts if not _is_decided(doubt)]
    checks = [*_own_checks(func), *left] if left else []
    return func.with_body(body), list({structural_key(stmt): stmt for stmt in checks}.values())


def _own_checks(func: tirx.PrimFunc) -> list[tirx.Stmt]:
    """What our operators assert of the sizes. It goes first, as it says more about the cause."""
    kernels = filter(is_kernel, find(func.body, s_tir.SBlockRealize))
    return [x for k in kernels for x in tirx.stmt_list(k.block.body) if is_about_sizes(x)]
