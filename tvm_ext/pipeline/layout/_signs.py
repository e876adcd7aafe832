"""Which tensors hold no negative number."""

from collections.abc import Mapping
from typing import Any

from tvm import relax, tirx

from ...graph import MOVEMENTS, operator_of, scalar_of, shape_of

_POOLS = ("nn.max_pool2d", "nn.avg_pool2d", "nn.adaptive_avg_pool2d", "mean")


def _depends_on(value: Any) -> list[relax.Expr] | None:
    """The tensors that must not be negative for `value` not to be, or None if it can be anyway."""
    name = operator_of(value)
    if name in MOVEMENTS:
        return [value.args[0]]
    if name == "concat" and isinstance(value.args[0], relax.Tuple):
        return list(value.args[0].fields)
    if name is None or not (name == "quantize" or shape_of(value)):
        return None  # integers can wrap around
    if name in ("nn.relu", "sigmoid"):
        return []
    if name == "clip":
        bounds = value.args[1:]
        known = all(isinstance(bound, tirx.FloatImm | tirx.IntImm) for bound in bounds)
        return [] if known and all(bound.value >= 0 for bound in bounds) else None
    if name in ("quantize", "dequantize", "multiply"):
        is_centred = name == "multiply" or scalar_of(value.args[2]) == 0
        return [value.args[0]] if is_centred and (scalar_of(value.args[1]) or 0) > 0 else None
    return [value.args[0]] if name in (*_POOLS, "astype") else None


def is_never_negative(values: Mapping[relax.Expr, Any], x: relax.Expr) -> bool:
    """Whether the calls in `values` prove it. The code that NaN is quantized to does not count."""
    waiting, seen = [x], {x}
    while waiting:
        if (needed := _depends_on(values.get(waiting.pop()))) is None:
            return False
        waiting += [tensor for tensor in needed if tensor not in seen]
        seen.update(needed)
    return True
