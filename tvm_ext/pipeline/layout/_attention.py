"""Finding attention, in whatever form an importer spells it, and giving it one kernel."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
import tvm
from tvm import relax, tirx
from tvm.target import Target

from ..._machine import Machine
from ..._tirkit import Poly, int64, same_extent, size, static, tir
from ...graph import (
    MOVEMENTS,
    Block,
    Dataflow,
    Shape,
    View,
    axes_of,
    block_pass,
    broadcasts,
    dims,
    operator_of,
    same_shape,
    scalar_of,
    shape_of,
    uniform_value,
)
from ...kernels import (
    Attention,
    Matrices,
    attention,
    fits_on_chip,
    gpu_attention,
    in_query_blocks,
    score_tile,
)
from ...schedules.gpu import is_sm80_or_later, shared_budget
from ._epilogue import Operand, Result, Step, evaluate
from ._layout import DEPTH, Extents, Layout

# With fewer queries most lanes would be idle, as when a decoder makes one token.
_MIN_QUERIES = 4
_MAX_WIDTH = 512  # of a head
_Writer = Callable[[Attention, Sequence[tirx.Var]], tir.PrimFunc]


class _Term(NamedTuple):
    """A tensor that a step reads, and the shape of the scores at that step."""

    tensor: relax.Expr
    scores: Shape


class Found(NamedTuple):
    scores: relax.Call  # Q times K transposed
    steps: list[tuple[str, list[Any]]]  # among their arguments, None stands for the score
    result: relax.Call  # the weights times V
    zeroes_masked_rows: bool = False  # a query whose scores are all -inf gives 0, and not NaN
    zeroes_nan_rows: bool = False  # so does one whose weights are NaN for any other reason
    ahead: tirx.Expr | None = None  # if it is causal, query `i` sees the keys up to `i + ahead`

    @property
    def inputs(self) -> list[relax.Expr]:
        return [*self.scores.args, self.result.args[1]]

    @property
    def terms(self) -> list[relax.Expr]:
        """The tensors that its steps read, such as a mask."""
        return [x.tensor for _, arguments in self.steps for x in arguments if isinstance(x, _Term)]


def _behind_reshapes(flow: Dataflow, x: relax.Expr, readers: int = 1) -> Any:
    """The call that gives `x`, but for reshapes that keep its rows, if nothing else reads it."""
    while flow.uses[x] == readers and shape_of(x):
        call: Any = flow.values.get(x)
        if operator_of(call) not in ("reshape", "squeeze", "expand_dims"):
            return call
        if not (shape := shape_of(call.args[0])) or not same_extent(shape[-1], dims(x)[-1]):
            break
        x, readers = call.args[0], 1
    return None


def _guarded_softmax(flow: Dataflow, call: Any) -> Any:
    """The softmax in PyTorch's `where(all(x == -inf), 0, softmax(x))`, or else None."""
    if operator_of(call) != "where" or uniform_value(flow.values, call.args[1]) != 0:
        return None
    softmax, test = flow.values.get(call.args[2]), flow.values.get(call.args[0])
    for name in ("logical_not", "astype", "max", "astype", "logical_not"):
        if test is None or operator_of(test) != name:
            return None
        if name == "max" and not (test.attrs.keepdims and _is_last(test, test.attrs.axis or ())):
            return None
        test = flow.values.get(test.args[0])
    if (
        test is None
        or softmax is None
        or (operator_of(test), operator_of(softmax)) != ("equal", "nn.softmax")
    ):
        return None
    is_of_scores = test.args[0].same_as(softmax.args[0]) and scalar_of(test.args[1]) == -math.inf
    return softmax if is_of_scores else None


def _softmax_without_nans(flow: Dataflow, call: Any) -> Any:
    """The softmax in `where(isnan(s), 0, s)`, which PyTorch exports to ONNX, or else None."""
    if operator_of(call) != "where" or uniform_value(flow.values, call.args[1]) != 0:
        return None
    test, weights = flow.values.get(call.args[0]), call.args[2]
    if test is None or operator_of(test) != "isnan" or not test.args[0].same_as(weights):
        return None
    return _behind_reshapes(flow, weights, readers=2)


def _is_last(call: relax.Call, axes: Sequence[Any]) -> bool:
    return [int(axis) % call.ty.ndim for axis in axes] == [call.ty.ndim - 1]


def _scores(flow: Dataflow, x: relax.Expr, readers: int = 1) -> Found | None:
    """How `x` follows from a product, by steps that treat each score alone."""
    call = _behind_reshapes(flow, x, readers)
    name, shape = operator_of(call), dims(call) if operator_of(call) else []
    if name == "matmul":
        return Found(call, [], call) if all(len(shape_of(a) or ()) > 1 for a in call.args) else None
    if name not in ("add", "subtract", "multiply", "divide", "maximum", "where"):
        return None
    for position, argument in enumerate(call.args):
        found = _scores(flow, argument) if same_shape(shape_of(argument) or [], shape) else None
        if found is None:
            continue
        arguments: list[Any] = []
        for i, other in enumerate(call.args):
            if i == position or (number := uniform_value(flow.values, other)) is not None:
                arguments.append(None if i == position else number)
            elif broadcasts(shape_of(other, ("float32", "bool")), shape):
                arguments.append(_Term(other, shape))
        if len(arguments) == len(call.args) and same_shape(shape[-2:], dims(found.scores)[-2:]):
            return found._replace(steps=[*found.steps, (name, arguments)])
    return None


def _diagonal(flow: Dataflow, mask: relax.Expr, seen: Any, hidden: Any) -> tirx.Expr | None:
    """The last diagonal on which a mask is `seen`, if it is `hidden` on all those above."""
    mask = flow.values.get(mask, mask)
    if operator_of(mask) == "tril" and seen is True:
        is_full = operator_of(flow.values.get(mask.args[0])) == "ones"
        return int64(mask.args[1]) if is_full and tvm.ir.is_prim_expr(mask.args[1]) else None
    if not isinstance(mask, tvm.ir.GenericConst) or not (array := mask.value.numpy()).size:
        return None
    *_, rows, columns = array.shape
    ahead = int((array.reshape(-1, columns)[0] == seen).sum()) - 1
    is_triangle = (array == np.where(np.tri(rows, columns, ahead, bool), seen, hidden)).all()
    return int64(ahead) if is_triangle else None


def _as_causal(flow: Dataflow, found: Found) -> Found:
    """A last step that hides the later keys becomes a test of the indices, and needs no mask."""
    name, arguments = found.steps[-1] if found.steps else ("", [])
    [mask] = [x.tensor for x in arguments if isinstance(x, _Term)][:1] or [None]
    if mask is None or not same_shape(dims(mask)[-2:], dims(found.scores)[-2:]):
        return found
    ahead = None
    if name == "add":
        ahead = _diagonal(flow, mask, 0.0, -math.inf)
    elif name == "where" and -math.inf in [x for x in arguments if isinstance(x, float)]:
        ahead = _diagonal(flow, mask, arguments[1] is None, arguments[1] is not None)
    return found if ahead is None else found._replace(steps=found.steps[:-1], ahead=ahead)


def find_attention(flow: Dataflow, binding: relax.Binding) -> Found | None:
    """The attention that ends in `binding`."""
    call = binding.value
    if operator_of(call) != "matmul" or not all(map(shape_of, (binding.var, *call.args))):
        return None
    weights, values = call.args
    softmax = _behind_reshapes(flow, weights)
    cleaned = _softmax_without_nans(flow, softmax)
    softmax, is_cleaned = (softmax, False) if cleaned is None else (cleaned, True)
    guarded = _guarded_softmax(flow, softmax)
    softmax, is_guarded = (softmax, False) if guarded is None else (guarded, True)
    if operator_of(softmax) != "nn.softmax" or not _is_last(softmax, [softmax.attrs.axis]):
        return None
    found = _scores(flow, softmax.args[0], readers=1 + is_guarded)
    if min(weights.ty.ndim, values.ty.ndim) < 2 or found is None:
        return None
    *_, queries, keys = dims(found.scores)
    widths = [static(dims(x)[-1]) or 0 for x in (found.scores.args[0], values)]
    fits = all(0 < width <= _MAX_WIDTH for width in widths)
    fits = fits and (static(queries) or _MIN_QUERIES) >= _MIN_QUERIES
    whole = same_shape(dims(weights), [*dims(binding.var)[:-2], queries, keys])
    found = found._replace(zeroes_masked_rows=is_guarded or is_cleaned, zeroes_nan_rows=is_cleaned)
    return _as_causal(flow, found._replace(result=call)) if fits and whole else None


def _swapped(rank: int) -> list[int]:
    return [*range(rank - 2), rank - 1, rank - 2]


class _Emitter:
    def __init__(self, layout: Layout) -> None:
        self.layout, self.views, self.extents = layout, layout.views, Extents()
        self.arguments: list[relax.Expr] = []

    def rows(self, x: relax.Expr, swap: bool = False, scaled: bool = False) -> View:
        """`x`, or its transpose, as a view whose rows are contiguous. It is copied if need be."""
        order = _swapped(x.ty.ndim) if swap else range(x.ty.ndim)
        view = self.views.of(x, scaled).permuted(order)
        if len(view.runs(slice(-2, -1))) < 2 and all(
            r.stride == 1 for r in view.runs(slice(-1, None))
        ):
            return view
        return self.views.whole(
            self.layout.block.emit(relax.op.permute_dims(x, order)) if swap else x
        )

    def matrices(self, view: View, shape: Shape, batch: Shape, inner: int = 2) -> Matrices:
        """`view` of a tensor of `shape`. All but its `inner` last axes are broadcast to `batch`."""

        def number(poly: Poly) -> Any:
            return self.extents([self.views.expression(poly)])[0]

        outer = view._replace(axes=view.axes[:-inner]).broadcast(self.views.extents(batch))
        assert outer is not None  # Relax has checked it
        runs = [(number(extent), number(stride)) for extent, stride in outer.runs()]
        [row] = [run.stride for run in view.runs(slice(-2, -1))] or [Poly()]
        return Matrices(self.extents(shape), number(view.start), runs, number(row))

    def given(self, view: View, batch: Shape, inner: int = 2) -> Matrices:
        self.arguments.append(view.base)
        return self.matrices(view, dims(view.base), batch, inner)

    def operand(self, term: _Term, block: int) -> tuple[Matrices, bool]:
        """Also whether it differs from query to query."""
        emit, builder, shared = (
            self.layout.block.emit,
            self.layout.block.builder,
            self.layout.shared,
        )
        x, keys = term.tensor, term.scores[-1]
        while operator_of(self.layout.values.get(x)) == "broadcast_to":
            x = self.layout.values[x].args[0]
        by_query = x.ty.ndim > 1 and static(dims(x)[-2]) != 1
        known = [made for n, made in shared[x, block] if same_extent(n, keys)]
        if not known:
            full = self.layout.with_rank(x, max(x.ty.ndim, 2))
            if by_query:
                full = emit(builder.call_te(in_query_blocks, full, block, keys))
            elif str(x.ty.dtype) == "bool":
                full = emit(full.astype("float32"))
            shared[x, block].append((keys, full))
        full = known[0] if known else full
        return self.given(self.views.whole(full), term.scores[:-2], 2 + by_query), by_query


def _result_layout(flow: Dataflow, var: relax.Var) -> tuple[Shape, list[int]]:
    """A shape of `var`, and the order of its axes in which its reader wants them."""
    shape, reader = dims(var), flow.only_reader(var)
    is_reshape = reader and operator_of(reader.value) == "reshape"
    if reader and is_reshape and same_shape((shape_of(reader.var) or [])[-2:], shape[-2:]):
        shape, reader = dims(reader.var), flow.only_reader(reader.var)
    order = list(range(len(shape)))
    while reader and operator_of(reader.value) == "permute_dims":
        order, reader = [order[i] for i in axes_of(reader.value)], flow.only_reader(reader.var)
    return (shape, order) if order[-1] == len(shape) - 1 else (shape, sorted(order))


def _steps(found: Found) -> tuple[float, list[Step], list[_Term]]:
    """A factor for Q, the steps that remain, and their operands."""
    scale = 1.0
    steps: list[Step] = []
    terms: list[_Term] = []
    for name, arguments in found.steps:
        number = arguments[arguments[0] is None]
        is_scale = name == "multiply" or (name == "divide" and arguments[0] is None)
        if is_scale and not steps and isinstance(number, float) and 2**-20 < abs(number) < 2**20:
            scale *= number if name == "multiply" else 1 / number
            continue
        given: list[Operand | Result | float] = []
        for argument in arguments:
            if isinstance(argument, _Term):
                terms.append(argument)
                argument = Operand(len(terms) - 1)
            given.append(Result(len(steps) - 1) if argument is None else argument)
        steps.append(Step(name, given))
    return scale, steps, terms


def _emit(
    layout: Layout, flow: Dataflow, found: Found, var: relax.Var, block: int, write: _Writer
) -> None:
    """Bind `var` to the kernel's result. The calls that it stands for are left for dead.

    The kernel reads the operands of `block` queries together.
    """
    emitter = _Emitter(layout)
    *batch, queries, keys = dims(found.scores)
    q, k, v = found.inputs
    views: Sequence[View] = [
        emitter.rows(q, scaled=True),
        emitter.rows(k, True, True),
        emitter.rows(v),
    ]
    batches = batch, batch, dims(var)[:-2]
    tensors = [emitter.given(*pair) for pair in zip(views, batches, strict=True)]
    scale, steps, terms = _steps(found)
    operands = [emitter.operand(term, block) for term in terms]

    shape, order = _result_layout(flow, var)
    stored, back = [shape[axis] for axis in order], [order.index(i) for i in range(len(order))]
    result = layout.views.whole(relax.Var("result", relax.TensorType(stored, "float32")))
    tensors.append(emitter.matrices(result.permuted(back), stored, shape[:-2]))
    sizes = emitter.extents([size(batch), queries, keys])
    score, *others = (tirx.Var(f"x{n}", "float32") for n in range(1 + len(terms)))
    spec = Attention(
        batch=sizes[0],
        queries=sizes[1],
        keys=sizes[2],
        key_width=int(dims(q)[-1]),
        value_width=int(dims(v)[-1]),
        tensors=tensors,
        scale=scale * views[0].scale * views[1].scale,
        score=evaluate(steps, {-1: score}, others.__getitem__),
        variables=[score, *others],
        zeroes_masked_rows=found.zeroes_masked_rows,
        zeroes_nan_rows=found.zeroes_nan_rows,
        ahead=None if found.ahead is None else emitter.extents([found.ahead])[0],
        operands=[matrices for matrices, _ in operands],
        by_query=[by_query for _, by_query in operands],
    )
    scalars = emitter.extents.beyond([x.shape for x in (*tensors, *spec.operands)])
    depth = (static(keys) or 0) * (spec.key_width + spec.value_width) // spec.value_width
    made = write(spec, list(scalars)).with_attr(DEPTH, depth)
    y = layout.call("attention", made, [*emitter.arguments, *scalars.values()], stored)
    layout.moved(
        var, relax.op.reshape(layout.moved(None, relax.op.permute_dims(y, back)), dims(var))
    )


def emit_cpu_attention(
    machine: Machine, layout: Layout, flow: Dataflow, found: Found, var: relax.Var
) -> None:
    block = score_tile(machine, *map(static, dims(found.scores)[-2:])).block
    _emit(layout, flow, found, var, block, functools.partial(attention, machine))


@block_pass("nn.softmax")
def attention_on_chip(bindings: Sequence[relax.Binding], block: Block) -> None:
    """For CUDA. A head that is too wide for shared memory keeps its three kernels."""
    budget = shared_budget(is_sm80_or_later(Target.current()))
    layout, flow, results = Layout(block, {}), Dataflow(bindings), set[relax.Expr]()
    for binding in bindings:
        var, found = binding.var, find_attention(flow, binding)
        if found and fits_on_chip(int(dims(found.inputs[0])[-1]), int(dims(var)[-1]), budget):
            _emit(layout, flow, found, var, 1, functools.partial(gpu_attention, budget))
            results.add(var)
        elif (
            operator_of(flow.values.get(var)) in MOVEMENTS
            and binding.value.args[0] in results
            and shape_of(var)
        ):
            results.add(layout.moved(var, binding.value))  # which the kernel may have done already
        else:
            layout.keep(binding)
