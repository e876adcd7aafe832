"""The table of corrections, and the pass that applies it."""

from collections.abc import Callable, Sequence
from typing import TypeAlias

import tvm
from tvm import relax
from tvm.ir.transform import PassContext, module_pass

from ..._refusals import refusing
from ..._tirkit import is_gpu
from ._arithmetic import (
    in_float32,
    in_int64,
    selu,
    with_channel_axis,
    with_operands_apart,
    with_zero_as_tensor,
    without_unused_factors,
)
from ._host_calls import with_results_on_device
from ._indices import with_checked_indices
from ._scatter import scatter
from ._slices import dynamic_slice, slice_by_tensors
from ._windows import in_standard_layout, transposed_convolution

# It returns a call's replacement, or None if that call is not its business.
Correction: TypeAlias = Callable[[relax.BlockBuilder, relax.Call], relax.Expr | None]

# The first that answers is taken, and what it returns is legalized in its turn.
_CORRECTIONS: Sequence[Correction] = (
    in_float32,
    in_int64,
    without_unused_factors,
    with_channel_axis,
    selu,
    with_operands_apart,
    with_zero_as_tensor,
    in_standard_layout,
    transposed_convolution,
    dynamic_slice,
    slice_by_tensors,
)


def _legalize(builder: relax.BlockBuilder, call: relax.Call) -> relax.Expr:
    tensors = [x.ty for x in call.args if isinstance(x.ty, relax.TensorType)]
    with refusing(call.op.name, tensors):
        for correction in _CORRECTIONS:
            if (made := correction(builder, call)) is not None:
                return made
        call = with_checked_indices(builder, call)
        made = scatter(builder, call)
        return call.op.get_attr("FLegalize")(builder, call) if made is None else made


@module_pass(opt_level=0, name="tvm_ext.LegalizeOps")
def legalize_ops(mod: tvm.IRModule, _: PassContext) -> tvm.IRModule:
    names = [name for name in tvm.ir.Op.list_op_names() if name.startswith("relax.")]
    known = [name for name in names if tvm.ir.Op.get(name).get_attr("FLegalize") is not None]
    mod = relax.transform.LegalizeOps(dict.fromkeys(known, _legalize))(mod)
    target = tvm.target.Target.current()
    return with_results_on_device(mod) if target is not None and is_gpu(target) else mod
