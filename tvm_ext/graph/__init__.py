"""The one way to read, match, rewrite and fold a Relax graph.

| file | holds |
|---|---|
| `_reading`, `_views` | operators, shapes, constants and readers; chains of reshapes |
| `_patterns` | patterns that are written as formulas |
| `_rewriting` | replacing a block's bindings, and making a pass of that |
| `_folding`, `_interpreter` | the value of a call, or of a kernel, whose operands are known |
| `_loops`, `_branches`, `_updates` | what Relax lacks: loops, passes over an `If`, updates |
"""

from ._branches import across_branches, allocate_in_branches
from ._folding import (
    MAX_FILLED_ELEMENTS,
    batch_norm_affine,
    constant,
    evaluate_call,
    evaluate_kernel,
    extents_array,
)
from ._interpreter import evaluate, interpret
from ._loops import (
    TURN,
    as_field,
    call_impure,
    defining_sizes,
    emit_loop,
    field,
    release_old_states,
    turn_call,
    turn_operands,
)
from ._patterns import Match, Matcher, Pattern, calls
from ._reading import (
    Dataflow,
    Shape,
    array_of,
    broadcasts,
    dims,
    fields_of,
    is_shaped,
    operator_of,
    result_types,
    same_shape,
    scalar_of,
    shape_of,
    uniform_value,
    with_attributes,
)
from ._rewriting import Block, block_pass, calls_any, each_call, relax_functions, rewrite_blocks
from ._updates import each_in_rows, updated, without_copy
from ._views import MOVEMENTS, Run, View, Views, axes_of
