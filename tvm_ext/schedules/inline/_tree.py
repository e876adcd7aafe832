"""A function's statements as a tree with parent links, with every access to a buffer."""

from __future__ import annotations

import bisect
import functools
import itertools
import operator
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import tvm_ffi
from tvm import ir, s_tir, tirx
from tvm.ir import Expr, Var

from ..._tirkit import sequence, tir, with_fields
from ..._tirkit.solver import variables

Edit = Callable[[tir.Stmt], tir.Stmt | None]


class Node:
    """A statement. A block and its bindings are one node, whose `stmt` is the `SBlockRealize`."""

    def __init__(self, stmt: tir.Stmt, parent: Node | None, position: tuple[int, ...]) -> None:
        self.stmt = stmt
        self.parent = parent
        self.position = position  # positions compare in program order
        self.is_block = isinstance(stmt, s_tir.SBlockRealize)
        self._walked: list[Node] | None = None
        self.is_loop = isinstance(stmt, tir.For)
        self.accesses: list[Access] = []  # its own, once a `Tree` has scanned it
        self.children = [
            Node(child, self, (*position, number))
            for number, child in enumerate(_parts(stmt))
            if child is not None
        ]

    @property
    def block(self) -> s_tir.SBlock:
        return self.stmt.block

    @functools.cached_property
    def name(self) -> str:
        return str(self.block.name_hint)

    @functools.cached_property
    def path(self) -> list[Node]:
        """The nodes from the root down to this one."""
        return [*(self.parent.path if self.parent else []), self]

    @functools.cached_property
    def owner(self) -> Node:
        """The innermost block around this node. The root owns itself."""
        return next((node for node in reversed(self.path[:-1]) if node.is_block), self)

    @property
    def user(self) -> Node:
        """This node if it is a block, and otherwise the innermost block around it."""
        return self if self.is_block else self.owner

    @property
    def is_leaf(self) -> bool:
        """Whether there is no block inside this node."""
        return not any(node.is_block for child in self.children for node in child.walk())

    def below(self, top: Node) -> list[Node]:
        """The nodes strictly between an ancestor and this one."""
        return self.path[len(top.path) : -1]

    def contains(self, other: Node) -> bool:
        return other.position[: len(self.position)] == self.position

    def walk(self) -> list[Node]:
        """This node and all under it, in program order."""
        if self._walked is None:
            self._walked = [self, *itertools.chain(*(child.walk() for child in self.children))]
        return self._walked

    def adopt(self, stmt: tir.Stmt, children: list[Node]) -> None:
        self.stmt, self.children, self._walked = stmt, children, None


@dataclass(eq=False)
class Access:
    """A load, a store, or, with no indices, a use that may do anything to the buffer."""

    node: Node
    buffer: Var
    indices: list[Expr] | None
    writes: bool


class Tree:
    """The statements under a function's root block."""

    def __init__(self, root: s_tir.SBlockRealize) -> None:
        self._read(root)

    def _read(self, root: s_tir.SBlockRealize) -> None:
        self.root = Node(root, None, ())
        self.allocations: dict[Var, Node] = {}
        self._views: dict[Var, Var] = {}
        self._uses: dict[Var, list[Access]] = defaultdict(list)
        self._add(self.root)
        self.blocks = [node for node in self.root.walk() if node.is_block]

    def _add(self, top: Node) -> None:
        for node in top.walk():
            self._scan(node)
        for access in self.within(top):
            bisect.insort(self._uses[self.storage(access.buffer)], access, key=_position)

    def update(self, root: s_tir.SBlockRealize, removed: Node) -> None:
        """Follow a change that removed one top-level block, and rewrote some others.

        Only those are read again, which keeps a long run of inlinings quick. A node may then hold
        an equal copy of its statement, so blocks must be told apart by their names.
        """
        [*_, body], stmts = self.root.children, list(tirx.stmt_list(root.block.body))
        rest = [child for child in body.children if not child.contains(removed)]
        has_names = len({block.name for block in self.blocks}) == len(self.blocks)
        if not (has_names and isinstance(body.stmt, tir.SeqStmt) and 1 < len(stmts) == len(rest)):
            self._read(root)
            return
        children = [
            child
            if tvm_ffi.structural_equal(child.stmt, stmt)
            else Node(stmt, body, child.position)
            for child, stmt in zip(rest, stmts, strict=True)
        ]
        for child in set(body.children) - set(children):
            for access in self.within(child):
                self._uses[self.storage(access.buffer)].remove(access)
        for child in set(children) - set(rest):
            self._add(child)
        body.adopt(root.block.body, children)
        self.root.adopt(root, self.root.children)
        self.blocks = [node for node in self.root.walk() if node.is_block]

    @property
    def accesses(self) -> list[Access]:
        return self.within(self.root)

    def storage(self, buffer: Var) -> Var:
        """The buffer whose memory this one is a view of, or itself."""
        while buffer in self._views:
            buffer = self._views[buffer]
        return buffer

    def uses(self, buffer: Var) -> list[Access]:
        """The accesses to a buffer's memory, in program order."""
        return list(self._uses[self.storage(buffer)])

    def within(self, node: Node) -> list[Access]:
        return [access for inner in node.walk() for access in inner.accesses]

    def rebuild(self, edits: Mapping[Node, Edit]) -> s_tir.SBlockRealize:
        """The root, with each edit applied after those inside it. An edit to None deletes."""
        touched = {above for node in edits for above in node.path}

        def visit(node: Node) -> tir.Stmt | None:
            if node not in touched:
                return node.stmt
            parts = _parts(node.stmt)
            for child in node.children:
                parts[child.position[-1]] = visit(child)
            stmt = _with_parts(node.stmt, parts) if node.children else node.stmt
            return edits[node](stmt) if node in edits and stmt is not None else stmt

        return visit(self.root)

    def _scan(self, node: Node) -> None:
        stmt = node.stmt

        def load(expr: ir.TensorLoad) -> tvm_ffi.WalkResult:
            node.accesses.append(Access(node, expr.source, list(expr.indices), False))
            scan([index for index in expr.indices if not isinstance(index, Var)])
            return tvm_ffi.WalkResult.SKIP

        def variable(var: Var) -> tvm_ffi.WalkResult:
            if tirx.is_buffer_var(var):
                node.accesses.append(Access(node, var, None, True))
            return tvm_ffi.WalkResult.SKIP

        def scan(exprs: Any) -> None:
            if exprs:
                callbacks = [(ir.TensorLoad, load), (Var, variable)]
                tvm_ffi.structural_walk(exprs, callbacks, order="pre")

        if node.is_block:
            scan([e for e in (*stmt.iter_values, stmt.predicate) if not isinstance(e, _ATOMS)])
            self.allocations.update(dict.fromkeys(stmt.block.alloc_buffers, node))
            for match in stmt.block.match_buffers:
                self._views[match.buffer] = match.source.source
                scan([match.source])
        elif node.is_loop:
            scan([e for e in (stmt.min, stmt.extent) if not isinstance(e, _ATOMS)])
        elif isinstance(stmt, tir.BufferStore):
            scan([stmt.value, *(index for index in stmt.indices if not isinstance(index, Var))])
            node.accesses.append(Access(node, stmt.buffer, list(stmt.indices), True))
        elif isinstance(stmt, tir.IfThenElse | tir.While):
            scan([stmt.condition])
        elif isinstance(stmt, tir.AttrStmt):
            scan([stmt.node, stmt.value])
        elif not isinstance(stmt, tir.SeqStmt):
            scan([stmt])
            if isinstance(stmt, tir.DeclBuffer) and stmt.data is not None:
                for source in variables(stmt.data):
                    if tirx.is_buffer_var(source) and not source.same_as(stmt.buffer):
                        self._views[stmt.buffer] = source


_position = operator.attrgetter("node.position")
_ATOMS = (Var, tirx.IntImm)


def _parts(stmt: tir.Stmt) -> list[Any]:
    if isinstance(stmt, s_tir.SBlockRealize):
        return [stmt.block.init, stmt.block.body]
    if isinstance(stmt, tir.SeqStmt):
        return list(stmt.seq)
    if isinstance(stmt, tir.IfThenElse):
        return [stmt.then_case, stmt.else_case]
    return [stmt.body] if isinstance(stmt, tir.For | tir.While | tir.AttrStmt) else []


def _with_parts(stmt: tir.Stmt, parts: list[Any]) -> tir.Stmt | None:
    if all(part is None for part in parts):
        return None
    if isinstance(stmt, s_tir.SBlockRealize):
        return with_fields(stmt, init=parts[0], body=parts[1])
    if isinstance(stmt, tir.SeqStmt):
        return sequence([part for part in parts if part is not None])
    if isinstance(stmt, tir.IfThenElse):
        if parts[0] is None:
            return tir.IfThenElse(tirx.Not(stmt.condition), parts[1], None)
        return tir.IfThenElse(stmt.condition, *parts)
    if isinstance(stmt, tir.While):
        return tir.While(stmt.condition, parts[0])
    if isinstance(stmt, tir.AttrStmt):
        return tir.AttrStmt(stmt.node, stmt.attr_key, stmt.value, parts[0])
    head = stmt.loop_var, stmt.min, stmt.extent, stmt.kind
    return tir.For(*head, parts[0], stmt.thread_binding, stmt.annotations, stmt.step, stmt.span)
