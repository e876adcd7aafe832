"""Saving, loading and decomposing a program, which PyTorch does."""

import contextlib
import copy
import dataclasses
import io
import math
import operator
import warnings
from collections import Counter
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import torch
from torch._decomp import get_decompositions
from torch._export.serde import serialize
from torch.export import ExportedProgram
from torch.utils import _pytree as pytree

from ..._files import Contents
from ..._lock import COMPILING
from ..._log import first_line
from ...errors import InvalidValueError
from .._source import Input
from . import converters  # noqa: F401  (it fills the table)
from ._sizes import SIZE_OPERATORS
from ._table import converter_of, operator_name

aten = torch.ops.aten

_BICUBIC = 2  # among the modes of a grid sampler


@contextlib.contextmanager
def _blaming_pytorch(step: str) -> Iterator[None]:
    try:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of PyTorch's own use of what it has deprecated
            yield
    except MemoryError:
        raise
    except Exception as error:  # of many classes
        cause = first_line(error.__cause__ or error)[:300]
        raise InvalidValueError(f"PyTorch {torch.__version__} cannot {step}: {cause}") from error


@contextlib.contextmanager
def _with_all_size_operators() -> Iterator[None]:
    """Let PyTorch save and load the functions of sizes that it exports but does not list."""
    with COMPILING:
        missing = {math.ceil, math.floor, operator.abs, round} - serialize._SYM_OPS
        serialize._SYM_OPS.update(missing)
        try:
            yield
        finally:
            serialize._SYM_OPS.difference_update(missing)


def saved(program: ExportedProgram) -> io.BytesIO:
    """What `torch.export.save` writes, even if a result's type has no name to be saved by."""
    first, *_ = program.module_call_graph
    plain = copy.copy(program)
    plain.example_inputs = None
    with _blaming_pytorch("save the program"), _with_all_size_operators():
        specs = {}
        for side in ("in_spec", "out_spec"):
            spec = getattr(first.signature, side)
            try:
                pytree.treespec_dumps(spec)
            except NotImplementedError:
                specs[side] = pytree.tree_structure(tuple(range(spec.num_leaves)))
        signature = dataclasses.replace(first.signature, **specs)
        plain._module_call_graph = [dataclasses.replace(first, signature=signature)]
        torch.export.save(plain, file := io.BytesIO())
    return file


def load_program(archive: Contents) -> ExportedProgram:
    """`archive` is one that `screened` wrote."""
    # `torch.export.load` would hide the cause of a failure, and try an older format.
    from torch.export.pt2_archive._package import load_pt2

    with _blaming_pytorch("load the program"), _with_all_size_operators():
        return load_pt2(io.BytesIO(archive)).exported_programs["model"]


def calls_of(program: ExportedProgram) -> list[torch.fx.Node]:
    modules = [m for m in program.graph_module.modules() if isinstance(m, torch.fx.GraphModule)]
    return [node for m in modules for node in m.graph.nodes if node.op == "call_function"]


def operators_of(program: ExportedProgram) -> Counter[str]:
    return Counter(operator_name(node.target) for node in calls_of(program))


def _declined(program: ExportedProgram) -> set[Any]:
    """The operators that have a call which no converter takes."""
    return {node.target for node in calls_of(program) if lacking_in(node)}


def _decompositions(program: ExportedProgram) -> dict[Any, Callable[..., Any]]:
    """Those that lead to Core ATen, but for the operators that converters take whole."""
    table, declined = torch.export.default_decompositions().materialize(), _declined(program)
    return {op: rule for op, rule in table.items() if op in declined or converter_of(op) is None}


def decomposed(program: ExportedProgram, inputs: Mapping[str, Input]) -> ExportedProgram:
    """`program` without writes in place, and in the operators that have converters.

    Once every size is fixed it is traced again, so that no decomposition assumes other sizes.
    """
    for node in calls_of(program):
        # A view holds only for the strides that it was traced with, and decomposing changes them.
        if node.target is aten.view.default:
            node.target = aten.reshape.default
        elif node.target is aten._assert_async.default:  # which would be dropped as dead code
            node.target, node.args = aten._assert_async.msg, (*node.args, "an assertion fails")
    program.graph_module.recompile()
    examples = [x.meta["val"] for x in program.graph.nodes if x.name in inputs]
    was_dynamic = any(not isinstance(n, int) for x in examples for n in x.shape)
    if was_dynamic and not any(-1 in declared.shape for declared in inputs.values()):
        pairs = zip(inputs.values(), examples, strict=True)
        arguments = tuple(torch.zeros(declared.shape, dtype=x.dtype) for declared, x in pairs)
        with _blaming_pytorch("trace the program at these shapes"):
            program = torch.export.export(program.module(), arguments)
    with _blaming_pytorch("decompose the program"):
        program = program.run_decompositions(_decompositions(program))
        # PyTorch has more decompositions than Core ATen takes. Some only lead to other operators.
        lacking = [op for op in _declined(program) if isinstance(op, torch._ops.OpOverload)]
        if table := get_decompositions(lacking):
            further = program.run_decompositions(_decompositions(program) | table)
            return program if unsupported(further) else further
        return program


def lacking_in(node: torch.fx.Node) -> list[str]:
    """What no converter takes of a call."""
    name = operator_name(node.target)
    if (converter := converter_of(node.target)) is None:
        if name == "round" and node.args[1:] not in ((), (None,)):
            return [f"{name} with digits"]
        return [] if name == "getitem" or name in SIZE_OPERATORS else [name]
    if node.target is aten.grid_sampler_2d.default and node.args[2] == _BICUBIC:
        return [f"{name} with bicubic interpolation"]
    return [f"{name} with argument {argument}" for argument in converter.unread(node)]


def unsupported(program: ExportedProgram) -> Counter[str]:
    """How often `program` uses each operator, or argument of one, that has no converter."""
    return Counter(what for node in calls_of(program) for what in lacking_in(node))
