"""Writing and reading TIR, and one description of a target's machine."""

from ._builder import (
    LANES,
    LOOP,
    OPERATOR,
    TASKS,
    Buffer,
    Variable,
    each_element,
    list_operands,
    loop,
    serial_kernel,
    snapshot,
    store,
    when,
)
from ._dtypes import ALL_DTYPES, FLOATS, INTEGERS, WIDE_FLOATS, cast, dtype_of
from ._extents import (
    Condition,
    Extent,
    cancel,
    differ,
    equal,
    greatest,
    holds,
    is_plain,
    is_unwieldy,
    least,
    select,
    show,
    simplified,
)
from ._indices import Index, ceil_div, int64, same_extent, show_shape, size, static, unravel
from ._machine import Machine, cpu_features
from ._nodes import (
    Access,
    Bindings,
    accesses,
    find,
    is_constant,
    keep_shape,
    renewed,
    sequence,
    simplify,
    substitute,
    uses,
    with_fields,
)
from ._targets import TargetLike, is_cpu, is_gpu, resolve_target
