"""What a node needs of its dimensions. TVM takes it on trust, and would read out of bounds."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

import tvm
from tvm import tirx

from ..._tirkit import Condition, Extent, cancel, equal, find, int64
from ...graph import array_of
from .._checking import Axes, broadcast_axes, dims_of

_BROADCASTING = frozenset(
    {
        *("Add", "And", "Div", "Equal", "Greater", "GreaterOrEqual", "Less", "LessOrEqual"),
        *("Max", "Mean", "Min", "Mod", "Mul", "Or", "Pow", "Sub", "Sum", "Where", "Xor"),
        *("BitShift", "BitwiseAnd", "BitwiseOr", "BitwiseXor", "LayerNormalization", "PRelu"),
    }
)
_CONVOLUTIONS = ("Conv", "ConvInteger", "QLinearConv")
_WINDOWED = (*_CONVOLUTIONS, "ConvTranspose", "AveragePool", "MaxPool")
_LARGEST_SIZE = 2**31 - 1


def holds_from(least: int, condition: Condition) -> bool:
    """Whether `condition` is proven for dynamic dimensions of at least `least`."""
    if isinstance(condition, bool):
        return condition
    analyzer = tvm.sym.Analyzer()
    for var in find(condition, tirx.Var):
        analyzer.update(var, tvm.sym.ConstIntBound(least, _LARGEST_SIZE), override=True)
    return bool(analyzer.can_prove(condition))


def _second(operator: str) -> int:
    """The position of a layer's second factor."""
    return 3 if operator.startswith("QLinear") else 1


def _einsum_axes(equation: str, shapes: Sequence[Sequence[Extent]]) -> list[Axes]:
    labelled: dict[str | int, list[tuple[int, int]]] = defaultdict(list)
    terms = equation.replace(" ", "").partition("->")[0].split(",")
    for number, (term, shape) in enumerate(zip(terms, shapes, strict=True)):
        before, _, after = term.partition("...")
        labels = [*before, *range(len(before) + len(after) - len(shape), 0), *after]
        for axis, label in enumerate(labels):
            if equal(shape[axis], 1) is not True:
                labelled[label].append((number, axis))
    return list(labelled.values())


def _gemm_axes(shapes: Sequence[Sequence[Extent]], flips_a: int, flips_b: int) -> list[Axes]:
    """The first operand may have any rank, as in a linear layer."""
    *rows, a_sum = [*range(len(shapes[0]))][:: -1 if flips_a else 1]
    b_sum, columns = (1, 0) if flips_b else (0, 1)
    result = [*((0, axis) for axis in rows), (1, columns)]
    bias = shapes[2] if len(shapes) > 2 else []
    stretched = [axis for axis in range(-len(bias), 0) if equal(bias[axis], 1) is not True]
    return [[(0, a_sum), (1, b_sum)], *([result[axis], (2, axis)] for axis in stretched)]


def equal_axes(operator: str, inputs: Sequence[Any], attributes: Mapping[str, Any]) -> list[Axes]:
    """Each set of the operands' axes that must be of one length."""
    shapes = [dims_of(x) or [] for x in inputs]
    if operator in _BROADCASTING:
        return broadcast_axes(shapes)
    if not (shapes and (rank := len(shapes[0]))):
        return []
    other = _second(operator)
    if operator == "Concat" and all(len(shape) == rank for shape in shapes):
        joined = attributes.get("axis", 0) % rank
        return [[(i, axis) for i in range(len(shapes))] for axis in range(rank) if axis != joined]
    if operator in ("MatMul", "MatMulInteger", "QLinearMatMul") and shapes[other]:
        batches = [shape[:-2] * (i in (0, other)) for i, shape in enumerate(shapes)]
        return [*broadcast_axes(batches), [(0, -1), (other, -min(len(shapes[other]), 2))]]
    if operator == "Gemm":
        return _gemm_axes(shapes, attributes.get("transA", 0), attributes.get("transB", 0))
    if operator in ("BatchNormalization", "InstanceNormalization") and rank > 1:
        return [[(0, 1), *((i, 0) for i in range(1, len(shapes)))]]
    if operator in ("QuantizeLinear", "DequantizeLinear") and rank > 1 and len(shapes[1]) == 1:
        is_one = equal(shapes[1][0], 1) is True
        return [] if is_one else [[(0, attributes.get("axis", 1)), (1, 0)]]
    if operator == "Einsum":
        return _einsum_axes(attributes["equation"].decode(), shapes)
    if operator == "GridSample":
        return [[(0, 0), (1, 0)], [(1, -1), rank - 2]]
    if operator == "ScatterElements":
        return [[(1, axis), (2, axis)] for axis in range(rank)]
    if operator == "ScatterND" and shapes[1]:
        outer = len(shapes[1]) - 1
        rows = [[(1, axis), (2, axis)] for axis in range(outer)]
        return [*rows, *([(0, axis), (2, axis)] for axis in range(outer - len(shapes[2]), 0))]
    if operator == "GatherND":
        return [[(0, axis), (1, axis)] for axis in range(attributes.get("batch_dims", 0))]
    if operator == "Squeeze":
        given = array_of(inputs[1]) if len(shapes) > 1 and shapes[1] else None
        axes = attributes.get("axes", ()) if given is None else given.tolist()
        return [[(0, axis), 1] for axis in axes]
    return []


def requirements(
    operator: str, inputs: Sequence[Any], attributes: Mapping[str, Any], result: Any
) -> Iterator[tuple[Condition, str]]:
    """Each other condition on the extents of a converted node, and what to say if it fails."""
    shapes = dict(enumerate(map(dims_of, inputs)))
    x, y, made = shapes.get(0), shapes.get(_second(operator)), dims_of(result)
    if x is not None and made is not None:
        yield from _of_result(operator, x, made)
    if x and operator in ("ArgMax", "ArgMin"):
        yield x[attributes.get("axis", 0)] > 0, "its axis must not be empty"
    if not (x and y):
        return
    if operator in ("Split", "TopK") and (given := array_of(inputs[1])) is not None:
        axis = attributes.get("axis", 0 if operator == "Split" else -1)
        total = int(given.sum())
        if operator == "Split":
            yield equal(x[axis], total), "its parts must add up to the axis"
        else:
            yield x[axis] >= total, "k must not exceed the length of the axis"
    elif operator in (*_CONVOLUTIONS, "ConvTranspose"):
        channels = y[0] if operator == "ConvTranspose" else y[1] * attributes.get("group", 1)
        yield equal(x[1], channels), "its input must have the channels that its weight takes"
    elif operator in ("GatherElements", "ScatterElements"):
        for axis in {*range(len(x))} - {attributes.get("axis", 0) % len(x)}:
            yield (
                x[axis] >= y[axis],
                f"its indices must not be longer than its input in axis {axis}",
            )


def _of_result(
    operator: str, x: Sequence[Extent], made: Sequence[Extent]
) -> Iterator[tuple[Condition, str]]:
    if operator in ("Reshape", "DepthToSpace", "SpaceToDepth"):
        yield equal(*cancel(x, made)), "its result must have as many elements as its input"
    elif operator == "Expand":
        for old, new in zip(reversed(x), reversed(made), strict=False):
            if equal(old, 1) is not True:
                yield equal(old, new), "a dynamic dimension must equal the one that it meets"
    elif operator == "Slice":
        for extent in made:
            yield holds_from(0, extent >= 0) or extent >= 0, "its end must not precede its start"
    elif operator in _WINDOWED:
        for extent in map(int64, made[2:]):
            yield holds_from(1, extent > 0) or extent > 0, "its input is smaller than its window"
