"""The walk from a program's results back to its inputs."""

from collections import defaultdict
from collections.abc import Callable, Sequence
from typing import Any

from tvm import te, tirx

from .._te import corrected
from .._tirkit import OPERATOR, SCAN, TensorKey, key_of, outputs_of, upstream
from ..ops import call_with_gradient
from ._derivatives import Chain, Flow
from ._folds import scanned
from ._kernels import as_running_product, operands_of, through_call, through_kernel
from ._reductions import as_fold, has_rule, through_reduction
from ._scans import through_scan
from ._scatter import SCATTER
from ._shifts import is_only_a_shift
from ._stages import NoGradient, apart, box_of, is_float, refusal
from ._transpose import Share, shares, total

Heads = Sequence[te.Tensor | None]


def backward(
    outputs: Sequence[te.Tensor],
    heads: Heads,
    inputs: Sequence[te.Tensor],
    leaves: Sequence[te.Tensor] = (),
) -> list[te.Tensor | None]:
    """The gradient of each input, or None for 0, given `heads` as the gradients of `outputs`.

    It does not look at how `leaves` are computed.
    """
    ends = {x.op for x in leaves}

    def operands(op: Any) -> Sequence[te.Tensor]:
        if op in ends:
            return ()
        call = call_with_gradient(op)
        return op.input_tensors if call is None else list(operands_of(call).values())

    order, wanted = upstream(outputs, operands), {key_of(x) for x in inputs if is_float(x)}
    active = set(wanted)

    def is_active(x: te.Tensor) -> bool:
        return key_of(x) in active

    for op in order:
        if any(map(is_active, operands(op))):
            active.update(key_of(x) for x in outputs_of(op) if is_float(x))

    terms: dict[TensorKey, list[Share]] = defaultdict(list)
    for output, head in zip(outputs, heads, strict=True):
        if head is not None:
            terms[key_of(output)].append(Share(output, head, bool(leaves)))
    found: dict[TensorKey, te.Tensor] = {}
    for position, op in reversed(list(enumerate(order))):
        results = outputs_of(op)
        reached = [x for x in results if is_active(x) and terms[key_of(x)]]
        for x in reached:
            found[key_of(x)] = total(x, [term.element for term in terms[key_of(x)]])
        if not reached or not any(map(is_active, operands(op))):
            continue
        if is_only_a_shift(op, order[position + 1 :], set(map(key_of, outputs))):
            continue
        is_masked = any(term.is_masked for x in reached for term in terms[key_of(x)])
        try:
            made = _through(op, [found.get(key_of(x)) for x in results], is_masked, is_active)
        except NoGradient as cause:
            raise refusal(op.name, cause) from None
        for share in made:
            terms[key_of(share.tensor)].append(share)
    return [found.get(key_of(x)) for x in inputs]


def _through(
    op: Any, heads: Heads, is_masked: bool, is_active: Callable[[te.Tensor], bool]
) -> list[Share]:
    """The terms that `op` adds to the gradients of its operands."""
    if (call := call_with_gradient(op)) is not None:
        own = [heads[x.value_index] if x.op.same_as(op) else None for x in call.results]
        return through_call(call, own, is_active)
    if (other := _respelled(op)) is not None:
        operands = other[0].op.inputs if isinstance(op, te.ScanOp) else op.input_tensors
        inputs = list({key_of(x): x for x in operands if is_active(x)}.values())
        found = zip(inputs, backward(other, heads, inputs, operands), strict=True)
        return [Share(x, dx, True) for x, dx in found if dx is not None]
    if isinstance(op, te.ExternOp):
        if SCAN in op.attrs:
            return through_scan(op, heads, is_active, backward)
        return through_kernel(op, heads[0], is_active)
    if isinstance(op.body[0], tirx.Reduce):
        return through_reduction(op, heads, is_masked, is_active)
    box, chain = box_of(op.axis), Chain(is_active)
    flows = (
        found
        for value, result, head in zip(op.body, outputs_of(op), heads, strict=True)
        if head is not None
        for found in chain.flows(value, Flow(head(*box), is_masked), result(*box))
    )
    return shares(box, flows, is_masked)


def _respelled(op: Any) -> list[te.Tensor] | None:
    """The results of `op` by other operations on its operands, if it has no rule of its own."""
    if isinstance(op, te.ComputeOp):
        return as_fold(op) if isinstance(op.body[0], tirx.Reduce) and not has_rule(op) else None
    if isinstance(op, te.ScanOp):
        return scanned(op.name, op.init, op.update, op.state_placeholder)
    if any(x in op.attrs for x in (OPERATOR, SCAN, SCATTER)):
        return as_running_product(op)
    # TOPI's sorts and running sums become our kernels, as they do for `te.create_prim_func`.
    made = apart(outputs_of(op), op.inputs, corrected)
    return None if getattr(made[0].op, "body", op).same_as(op.body) else made
