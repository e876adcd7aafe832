"""What checked conditions say of the dynamic dimensions, and extents simplified by that.

After a convolution has checked `n >= 400`, the length `max(n // 320 - 1, 0)` is `n // 320 - 1`. So
it is seen to equal the length that another operator gives, and needs no check or variable.
"""

import bisect
from collections.abc import Mapping, Sequence

import tvm
import tvm_ffi
from tvm import tirx

from .._limits import MAX_ELEMENTS
from .._tirkit import Condition, Extent, Interval, Ranges, dtype_of, find, int64, static

_GREATEST_LEAST = 2**20  # no window is longer
_UNREACHED = 2**56  # above every size, and small enough to add a few without overflow


def _analyzer(ranges: Mapping[tirx.Var, tuple[int, int]]) -> tvm.sym.Analyzer:
    analyzer = tvm.sym.Analyzer()
    for variable, ends in ranges.items():
        analyzer.bind(variable, tvm.ir.Range(*map(int64, ends)))
    return analyzer


def least_values(condition: Condition) -> dict[tirx.Var, int]:
    """The value below which `condition` is false, if it is of one variable."""
    variables = list(tirx.analysis.undefined_vars(condition))
    quotients = find(condition, (tirx.FloorDiv, tirx.FloorMod, tirx.Div, tirx.Mod))
    if len(variables) != 1 or any(static(x.b) is None for x in quotients):  # TVM would divide by 0
        return {}

    def may_hold(last: int) -> bool:
        return not _analyzer({variables[0]: (0, last + 1)}).can_prove(tirx.Not(condition))

    least = 0 if may_hold(0) else bisect.bisect(range(_GREATEST_LEAST), False, key=may_hold)
    return {variables[0]: least} if least else {}


def upper_bounds(
    shapes: Sequence[Sequence[Extent]], limits: Sequence[tuple[tirx.Var, Sequence[Extent]]]
) -> list[list[int]]:
    """The most that each extent can be, or -1 if nothing limits it.

    A variable is at most the greatest of its `limits`, which are in the variables before it.
    """
    known: dict[tirx.Var, Interval] = {}

    def most(n: Extent) -> int:
        high = Ranges(known).of(int64(n)).high
        return max(int(high), 0) if high <= MAX_ELEMENTS else -1

    for variable, extents in limits:
        if -1 not in (found := list(map(most, extents))):
            earlier = known[variable].high if variable in known else MAX_ELEMENTS
            known[variable] = Interval(0, min(max(found), earlier))
    return [list(map(most, shape)) for shape in shapes]


def refined(n: Extent, least: Mapping[tirx.Var, int]) -> Extent:
    """An extent or a condition in its simplest form, given the `least` value of some variables."""
    if isinstance(n, int | tirx.Var):
        return n
    variables = tirx.analysis.undefined_vars(n)
    analyzer = _analyzer({v: (least.get(v, 0), _UNREACHED) for v in variables})

    def floored(quotient: tirx.Div) -> tirx.Expr:
        is_same = analyzer.can_prove(tirx.all(quotient.a >= 0, quotient.b > 0))
        return quotient.a // quotient.b if is_same else quotient

    n = analyzer.simplify(tvm_ffi.structural_map(n, (tirx.Div, floored)))
    if not isinstance(n, tirx.IntImm):
        return n
    return bool(n) if dtype_of(n) == "bool" else int(n)
