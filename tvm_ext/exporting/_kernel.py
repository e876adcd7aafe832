"""The C function of one kernel."""

import itertools

import tvm
from tvm import s_tir, tirx
from tvm.target import Target

from .._tirkit import (
    dtype_of,
    find,
    int64,
    limits_of,
    sequence,
    show_extent,
    static,
    substitute,
    tir,
)
from ..errors import InvalidValueError, UnsupportedError
from ..pipeline import run_pipeline
from ..records import DatabaseLike
from ._interface import Argument, Program, c_name
from ._names import parameter_names
from ._values import Scalar, Tensor, literal
from ._writer import Writer

_EXTENTS = "tvm_ext_extents"


def _entry(mod: tvm.IRModule) -> str:
    names = [var.name_hint for var in mod.functions]
    public = [name for name in names if "global_symbol" in mod[name].attrs] or names
    if "main" not in names and len(public) != 1:
        raise InvalidValueError(
            f"the module needs a function called main, or only one public one, but has {public}"
        )
    return "main" if "main" in names else public[0]


def _written(func: tir.PrimFunc) -> set[tirx.Var]:
    """The buffers that `func` may write to."""
    blocks = find(func.body, s_tir.SBlock)
    written = {store.buffer for store in find(func.body, tir.BufferStore)}
    written |= {region.source for block in blocks for region in block.writes}
    read = {load.source for load in find(func.body, tvm.ir.TensorLoad)}
    read |= {region.source for block in blocks for region in block.reads}
    # One that is mentioned, and not read, is handed to another function.
    return written | set(find(func.body, tirx.Var)) - read


def _extents_kernel(sizes: list[tirx.Var], formulas: list[tirx.Expr]) -> tir.PrimFunc:
    """A function of an array that holds `sizes`, which puts the `formulas` of them after those."""
    heap = tirx.decl_buffer([len(sizes) + len(formulas)], "int64", data_alignment=8, layout=None)
    given = {size: heap[n].astype(dtype_of(size)) for n, size in enumerate(sizes)}
    stores = [
        tir.store(heap, int64(substitute(formula, given)), [len(sizes) + n])
        for n, formula in enumerate(formulas)
    ]
    return tir.PrimFunc([heap], sequence(stores))


def kernel_program(
    mod: tvm.IRModule, target: Target, database: DatabaseLike | None, c: Writer
) -> Program:
    entry = _entry(mod)
    func = mod[entry]
    written = _written(func)
    buffers = sorted(filter(tirx.is_buffer_var, func.params), key=written.__contains__)
    dims = [dim for buffer in buffers for dim in buffer.shape if static(dim) is None]
    sizes = list(dict.fromkeys(find(dims, tirx.Var)))
    numbers = [x for x in func.params if not tirx.is_buffer_var(x) and x not in {*sizes}]
    if other := [x.name for x in numbers if not isinstance(x.ty, tvm.ir.PrimType)]:
        raise UnsupportedError(f"its argument {other[0]!r} is neither a tensor nor a number")
    ordered = [*buffers, *sizes, *numbers]
    names = dict(zip(ordered, parameter_names(x.name for x in ordered), strict=True))
    codes = dict(zip(ordered, map(c_name, itertools.count()), strict=False))

    for size in sizes:
        within = f"0 <= {codes[size]} && {codes[size]} <= {limits_of(dtype_of(size)).high}L"
        c.require(within, f"the size {names[size]} cannot be %ld", codes[size])
    lowered = run_pipeline(mod, target, database)
    if formulas := [dim for dim in dict.fromkeys(dims) if dim not in codes]:
        lowered[_EXTENTS], heap = _extents_kernel(sizes, formulas), c.variables(len(sizes))
        codes |= {dim: f"v[{c.variables(1)[0]}].i" for dim in formulas}
        for place, size in zip(heap, sizes, strict=True):
            c.line(f"v[{place}].i = {codes[size]};")
        length = literal(len(sizes) + len(formulas))
        c.run(_EXTENTS, [Tensor(f"v + {heap.start}", (length,), "int64")])
        for dim in formulas:
            c.require(f"{codes[dim]} >= 0", "these sizes make an extent %ld", codes[dim])

    def value(x: tirx.Var) -> Tensor | Scalar:
        if not tirx.is_buffer_var(x):
            return Scalar(codes[x], dtype_of(x))
        extents = (codes[n] if static(n) is None else literal(int(n)) for n in x.shape)
        return Tensor(codes[x], tuple(extents), str(x.dtype))

    c.run(entry, list(map(value, func.params)))
    renamed = {size: tirx.Var(names[size], dtype_of(size)) for size in sizes}

    def argument(x: tirx.Var) -> Argument:
        if x in renamed:
            return Argument(names[x], "size", "int64", None, x.name)
        if not tirx.is_buffer_var(x):
            dtype = "float32" if dtype_of(x).endswith("float16") else dtype_of(x)
            return Argument(names[x], "number", dtype, None, x.name)
        shape = [
            show_extent(substitute(n, renamed)) if static(n) is None else int(n) for n in x.shape
        ]
        return Argument(
            names[x], "output" if x in written else "input", str(x.dtype), shape, x.name
        )

    return Program(list(map(argument, ordered)), lowered)
