"""Sequential kernels on a GPU: an operator's own parallel form, or the portable one."""

from collections.abc import Callable
from typing import Any

import tvm
from tvm import s_tir, tirx

from ..._tirkit import COOPERATIVE, LOOP, OPERATOR, TASKS, T, sequence, substitute, tir
from ...ops import CHECK
from ._bipartite_match import emit_bipartite_match
from ._box_clip import emit_box_clip
from ._checks import emit_check, emit_checked, emit_serial
from ._cooperative import emit_cooperative
from ._launch import each_thread
from ._multiclass_nms import emit_merge, emit_suppress
from ._ranking import emit_best_first, emit_matrix_merge
from ._regions import emit_distribute, emit_roi_align, emit_spread_rois
from ._running import emit_running, is_sum_or_product
from ._sorting import emit_sort, has_long_rows_of_single_keys

# Each takes the kernel's buffers, and its attributes as keywords.
_REPLACEMENTS: dict[str, Callable[..., None]] = {
    "best_first": emit_best_first,
    "bipartite_match": emit_bipartite_match,
    "box_clip": emit_box_clip,
    "distribute_rois": emit_distribute,
    "matrix_nms_merge": emit_matrix_merge,
    "nms_merge": emit_merge,
    "nms_suppress": emit_suppress,
    "roi_align": emit_roi_align,
    "scan": emit_running,
    "sort": emit_sort,
    "spread_rois": emit_spread_rois,
}
# Of the same arguments: whether a replacement suits them, for those that do not always.
_CONDITIONS: dict[str, Callable[..., bool]] = {
    "scan": is_sum_or_product,
    "sort": has_long_rows_of_single_keys,
}


def emit_kernel(block: s_tir.SBlock) -> None:
    name = str(block.annotations[OPERATOR])
    stmts = list(tirx.stmt_list(block.body))
    operands = [stmt.value.source for stmt in stmts if _lists_operand(stmt)]
    attributes = {key: _plain(value) for key, value in block.annotations.items() if "." not in key}
    suits = name not in _CONDITIONS or _CONDITIONS[name](*operands, **attributes)
    body = sequence([stmt for stmt in stmts if not _lists_operand(stmt)])
    if name in _REPLACEMENTS and suits:
        _REPLACEMENTS[name](*operands, **attributes)
    elif COOPERATIVE in block.annotations:
        emit_cooperative(body)
    else:
        emit_checked(body, emit_check if name == CHECK else _emit_tasks)


def _lists_operand(stmt: tir.Stmt) -> bool:
    return isinstance(stmt, tir.Evaluate) and isinstance(stmt.value, tvm.ir.TensorLoad)


def _plain(value: Any) -> Any:
    return (
        value.value if isinstance(value, tirx.IntImm | tirx.FloatImm | tvm.ir.StringImm) else value
    )


def _emit_tasks(body: tir.Stmt) -> None:
    if isinstance(body, tir.For) and body.annotations.get(LOOP) == TASKS:
        with each_thread(body.extent) as task:
            T.add_to_parent(substitute(body.body, {body.loop_var: task}))
    else:
        emit_serial(body)
