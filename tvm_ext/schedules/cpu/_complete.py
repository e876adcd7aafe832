"""What every function for the CPU goes through, whoever has scheduled it."""

from collections.abc import Callable

from tvm import s_tir, te, tirx

from ..._machine import Machine
from ..._te import stock_prim_func
from ..._tirkit import dtype_of, extern_op, find, sequence, tir, with_fields, with_root
from .._alignment import any_alignment
from .._stages import has_narrow_indices
from ..checks import check_bounds, overlap_checks
from ._constants import with_prologue
from ._default import schedule_stages
from ._time_loops import step_by_step
from ._variation import NO_VARIATION
from .finish import finish, is_marked
from .winograd import with_winograd_kernels

# Of a function: its maker vouches for its indices, and for the sizes that it is called with.
IN_BOUNDS = "tvm_ext.in_bounds"
_COMPLETE = "tvm_ext.is_complete"


def completed(
    func: tir.PrimFunc,
    machine: Machine,
    schedule: Callable[[tir.PrimFunc], tir.PrimFunc] | None = None,
) -> tir.PrimFunc:
    """`func` after `schedule`, with its checks and our arithmetic, for arrays at any address."""
    if func.attrs.get(_COMPLETE):
        return func
    func = with_wide_indices(with_root(func))
    checks: list[tir.Stmt] = []
    if not func.attrs.get(IN_BOUNDS):
        func, checks = check_bounds(func)

    def scheduled(part: tir.PrimFunc) -> tir.PrimFunc:
        part = part if schedule is None else schedule(part)
        return with_prologue(with_winograd_kernels(part, machine, _by_default(machine)))

    whole = schedule and step_by_step(func, lambda part: finish(scheduled(part), machine))
    func = func if whole else scheduled(func)
    # Another function is called only from within its module, or reads its arrays in its own order.
    is_reordered = whole or func.attrs.get("tirx.noalias") or is_marked(func.body)
    if "global_symbol" in func.attrs and is_reordered:
        checks += overlap_checks(func)
    func = whole or finish(func, machine)
    body = with_fields(func.body, body=sequence([*checks, func.body.block.body]))
    return any_alignment(func.with_body(body)).with_attr(_COMPLETE, True)


def _by_default(machine: Machine) -> Callable[[tir.PrimFunc], tir.PrimFunc]:
    def schedule(func: tir.PrimFunc) -> tir.PrimFunc:
        schedule_stages(sch := s_tir.Schedule(func), machine, NO_VARIATION)
        return sch.mod["main"]

    return schedule


def with_wide_indices(func: tir.PrimFunc) -> tir.PrimFunc:
    """`func` with int64 indices, if int32 cannot number a buffer, or a shape mixes the two.

    `transform_layout` refuses such a shape. TVM's pass for widening can be reached only through
    `create_prim_func`, so the body goes through it as an extern.
    """
    buffers = list(filter(tirx.is_buffer_var, func.params))
    rooted = with_root(func).body
    if not any(
        has_narrow_indices(x) or len({*map(dtype_of, x.shape)}) > 1
        for x in [*buffers, *rooted.block.alloc_buffers]
    ):
        return func
    inputs = {x: te.placeholder(x.shape, x.dtype, x.name) for x in buffers}
    unused = tirx.decl_buffer((1,), "int8", layout=None)
    whole = extern_op("whole", "", {}, list(inputs.values()), buffers, [unused], rooted)
    wide = stock_prim_func([*(inputs.get(x, x) for x in func.params), whole.output(0)], "int64")
    [root] = (r for r in find(wide.body, s_tir.SBlockRealize) if r.block.name_hint == "root")
    return tir.PrimFunc(wide.params[:-1], root, attrs=func.attrs)
