"""Draws for the operators of each element, and for those that reduce, move and make tensors."""

import math

import numpy as np
import onnx
from onnx.helper import make_node

from .drawing import ANY, FLOATS, INTEGERS, NUMBERS, SIGNED, WIDE, Case, Value, code_of, draws

FAR = 2**63 - 1


def _special(d, x):
    """`x` with a NaN, an infinity or a zero here and there."""
    if x.array.dtype.kind not in "iub":
        specials = np.array([np.nan, np.inf, -np.inf, 0])[: x.array.size]
        x.array.reshape(-1)[: specials.size] = specials
    return x


def _unary(names, dtypes=FLOATS, low=None, high=None, opset=23):
    draws(names, dtypes, 2)(lambda d: Case([d.tensor(d.shape(d.seed % 4), low, high)], opset=opset))


_unary("Asinh Atan Ceil Cos Cosh Erf Exp Floor Round Sin Sinh Sigmoid Softplus Tanh Relu")
_unary("Acos Asin Atanh Tan", low=-0.9, high=0.9)
_unary("Acosh Log Reciprocal Sqrt", low=1.1, high=9)
_unary("Abs Neg Sign", (*FLOATS, *SIGNED))
_unary("BitwiseNot", INTEGERS)
_unary("Not", ["bool"])
_unary("Identity Size", ANY)
draws("NonZero", ANY)(lambda d: Case([d.tensor(d.shape(d.integer(1, 3)), 0, 2)]))
_unary("com.microsoft.Gelu", ["float32", "float16"])
draws("Expm1 Log1p", FLOATS)(
    lambda d: Case([d.tensor(d.shape(2), -0.5, 0.5)], opset=29, judge="evaluator")
)
draws("IsNaN", FLOATS)(lambda d: Case([_special(d, d.tensor(d.shape(2, 2)))]))


@draws("IsInf", FLOATS, 6)
def _(d):
    sides = d.some(detect_negative=d.turn(0, 1, 0), detect_positive=d.choice(0, 1))
    return Case([_special(d, d.tensor(d.shape(2, 2)))], sides)


def _broadcasting(d, count, *bounds):
    shape = d.shape(3)
    shapes = [[d.choice(n, n, 1) for n in shape[d.integer(0, 3) :]] for _ in range(count - 1)]
    shapes.insert(d.integer(0, count - 1), shape)
    return [d.tensor(each, *bounds) for each in shapes]


def _nonzero(x):
    x.array[x.array == 0] = 1
    return x


draws("Add Sub Mul Equal Greater GreaterOrEqual Less LessOrEqual", NUMBERS)(
    lambda d: Case(_broadcasting(d, 2))
)
draws("And Or Xor", ["bool"], 2)(lambda d: Case(_broadcasting(d, 2)))
draws("BitwiseAnd BitwiseOr BitwiseXor", INTEGERS)(lambda d: Case(_broadcasting(d, 2)))
draws("Max Min", (*WIDE, "uint8"))(lambda d: Case(_broadcasting(d, d.turn(2, 3, 1))))
draws("Sum Mean", FLOATS)(lambda d: Case(_broadcasting(d, d.turn(2, 3, 1))))
draws("Div", NUMBERS)(lambda d: Case(list(map(_nonzero, _broadcasting(d, 2)))))


@draws("Mod", NUMBERS)
def _(d):
    fmod = {"fmod": 1} if "float" in d.dtype else d.some(fmod=d.choice(0, 1))
    return Case(list(map(_nonzero, _broadcasting(d, 2))), fmod)


@draws("BitShift", ["uint8", "uint32", "uint64"])
def _(d):
    return Case(_broadcasting(d, 2, 0, 8), {"direction": d.choice("LEFT", "RIGHT")})


@draws("Pow", WIDE, 10)
def _(d):
    dtype = d.choice(d.dtype, "int64", "float32")
    dtype = "float32" if d.rounded != d.dtype or dtype.endswith("16") else dtype
    exponent = d.choice(
        d.tensor([d.size("n1")], 0, 4, dtype), Value(np.array(d.integer(1, 4), dtype))
    )
    return Case([d.tensor(d.shape(2), 1, 4), exponent])


@draws("Where", ["float32", "int64", "float16", "uint8", "float64"])
def _(d):
    return Case([d.tensor(d.shape(3)[1:], dtype="bool"), *_broadcasting(d, 2)])


@draws("Clip", (*WIDE, "int8"), 10)
def _(d):
    x = d.tensor(d.shape(2))
    if d.seed == 2:
        return Case([d.tensor(d.shape(2), dtype="float32")], {"min": -1.0, "max": 0.5}, opset=10)
    return Case([x, *(d.optional(d.choice(d.weight, d.tensor)([])) for _ in range(2))])


@draws("Cast CastLike", ("bool", *NUMBERS))
def _(d):
    x, dtype = d.tensor(d.shape(2), 0, 9), d.choice("bool", "float32", "float16", *INTEGERS)
    ignored = d.some(saturate=1, round_mode="up")
    if d.name == "Cast":
        return Case([x], {"to": code_of(dtype), **ignored}, opset=24)
    return Case([x, d.tensor([1], dtype=dtype)], ignored, opset=24)


@draws("BitCast", ["float32", "int64", "uint8", "int32", "bool"])
def _(d):
    other = {"float32": "int32", "int64": "uint64", "int32": "uint32"}.get(d.dtype, "int8")
    return Case([d.tensor(d.shape(2))], {"to": code_of(other)}, opset=26)


@draws("Elu Celu LeakyRelu Selu HardSigmoid", FLOATS)
def _(d):
    second = {"Selu": {"gamma": 1.5}, "HardSigmoid": {"beta": 0.25}}.get(d.name, {})
    opset, judge = (28, "evaluator") if d.name == "Celu" else (23, "runtime")
    return Case([d.tensor(d.shape(2))], d.some(alpha=0.75, **second), opset=opset, judge=judge)


draws("Gelu", FLOATS)(lambda d: Case([d.tensor(d.shape(2))], d.some(approximate="tanh")))
draws("PRelu", FLOATS)(
    lambda d: Case([d.tensor([d.size("n"), 3, 2]), d.weight([3, d.choice(1, 2)])])
)


@draws("Softmax LogSoftmax Hardmax", FLOATS, 6)
def _(d):
    return Case([d.tensor(d.shape(3))], d.some(axis=d.axis(3)), opset=11 if d.seed == 5 else 13)


def _reduction(d, *bounds):
    x, axes = d.tensor(d.shape(3), *bounds), d.axes(3, d.integer(d.seed == 1, 3))
    keep = d.some(keepdims=d.choice(0, 1))
    if d.seed == 2:
        return Case([x], {"axes": axes or [1], **keep}, opset=11)
    noop = d.some(noop_with_empty_axes=d.choice(0, 1))
    judge = "runtime" if axes and d.seed else "evaluator"
    return Case([x, d.operand(axes) if d.seed else None], keep | noop, judge=judge)


draws("ReduceSum ReduceMean ReduceL1 ReduceSumSquare", WIDE)(_reduction)
draws("ReduceMax ReduceMin", (*WIDE, "uint8", "bool"), 9)(_reduction)
draws("ReduceL2 ReduceLogSumExp", FLOATS)(_reduction)
draws("ReduceLogSum", FLOATS)(lambda d: _reduction(d, 1, 3))
draws("ReduceProd", WIDE)(lambda d: _reduction(d, *((0.8, 1.2) if "float" in d.dtype else (-1, 2))))


@draws("ArgMax ArgMin", (*WIDE, "uint8"))
def _(d):
    how = d.some(axis=d.axis(3), keepdims=d.choice(0, 1), select_last_index=d.turn(0, 1, 1))
    return Case([d.tensor(d.shape(3))], how)


@draws("CumSum CumProd", WIDE)
def _(d):
    how = d.some(exclusive=d.choice(0, 1), reverse=d.choice(0, 1))
    return Case(
        [d.tensor(d.shape(3)), d.operand(d.axis(3), d.choice("int64", "int32"))], how, opset=26
    )


@draws("LogCumSumExp", FLOATS)
def _(d):
    return Case([d.tensor(d.shape(2))], d.some(axis=d.axis(2)), opset=29, judge="evaluator")


@draws("TopK", WIDE)
def _(d):
    x, k = d.tensor(d.shape(2, 3)), d.integer(1, 3)
    if d.seed == 2:
        return Case([x], {"k": k}, 2, opset=9)
    return Case([x, d.operand([k])], d.some(axis=d.axis(2), largest=d.choice(0, 1), sorted=1), 2)


@draws("Unique", ["int64", "float32", "int8"], 6)
def _(d):
    x = d.tensor(d.shape(2, 2), 0, 3, "int64")
    how = d.some(axis=d.axis(2), sorted=d.turn(1, 0, 0))
    return Case([x._replace(array=x.array.astype(d.dtype))], how, 4)


draws("Shape", ANY)(lambda d: Case([d.tensor(d.shape(3))], d.some(start=d.axis(4), end=d.axis(5))))
draws("Flatten", ANY)(lambda d: Case([d.tensor(d.shape(3))], d.some(axis=d.integer(-3, 3))))
draws("Transpose", ANY)(
    lambda d: Case([d.tensor(d.shape(3))], d.some(perm=[a % 3 for a in d.axes(3, 3)]))
)
draws("Tile", ANY)(
    lambda d: Case([d.tensor(d.shape(2)), d.operand([d.integer(1, 3), d.size("k", 0)])])
)


@draws("Reshape", ANY)
def _(d):
    a, b = d.shape(2)
    zero = d.some(allowzero=d.choice(0, 1))
    shape = d.choice([-1, 2, 3], [b, -1], [6, a, b], [a if zero.get("allowzero") else 0, -1])
    return Case([d.tensor([a, b, 6]), d.operand(shape)], zero)


@draws("Expand", ANY)
def _(d):
    a, b, c = d.shape(3)
    shape = d.choice([a, 1, c], [2, 1, b, 3], [1], [b, c])
    return Case([d.tensor([b, 1]), d.operand(shape)])


@draws("Squeeze", ANY)
def _(d):
    x, axes = d.tensor([1, d.size("n", 2), 1, 3]), d.choice([0], [-2], [2, 0])
    return (
        Case([x], {"axes": axes}, opset=11)
        if d.seed == 2
        else Case([x, d.optional(d.operand(axes))])
    )


@draws("Unsqueeze", ANY)
def _(d):
    x, axes = d.tensor(d.shape(2)), d.axes(4, 2)
    return Case([x], {"axes": axes}, opset=11) if d.seed == 2 else Case([x, d.operand(axes)])


@draws("Concat", ANY)
def _(d):
    axis, parts = d.axis(3), []
    for i in range(d.integer(1, 3)):
        shape = d.shape(3)
        shape[axis] = d.size(f"part{i}", 0)
        parts.append(d.tensor(shape))
    return Case(parts, {"axis": axis})


@draws("Split", ANY)
def _(d):
    n = d.size("n", 5)
    if d.seed == 2:
        return Case([d.tensor([n, 6])], {"axis": 1, "split": [1, 2, 3]}, 3, opset=11)
    if d.seed == 4:
        return Case([d.tensor([6, n])], {}, 3, opset=13)
    if d.seed < 2:
        return Case([d.tensor([n, n])], {"num_outputs": 3, **d.some(axis=-1)}, 3)
    return Case([d.tensor([n, 2]), d.given(np.int64([2, 0, n - 2]))], {}, 3)


@draws("Pad", ["float32", "int64", "float16", "uint8", "float64"], 12)
def _(d):
    x, mode = d.tensor(d.shape(3, 4)), d.turn("constant", "constant", "reflect", "edge", "wrap")
    if d.seed == 2:
        x = d.tensor(d.shape(3), dtype="float32")
        return Case([x], {"pads": [0, 1, 2, 2, 0, 1], "value": 1.5}, opset=10)
    axes = d.optional(d.axes(3, 2))
    pads = [d.integer(-1, 1 if mode == "reflect" else 2) for _ in range(4 if axes else 6)]
    value = d.optional(d.choice(d.weight, d.tensor)([]))
    return Case(
        [x, d.operand(pads), value, axes and d.operand(axes)], {"mode": mode} if d.seed else {}
    )


@draws("DepthToSpace SpaceToDepth", ["float32", "uint8", "float16"])
def _(d):
    k, (n, h, w) = d.choice(2, 3), d.shape(3)
    shape = [n, 2 * k * k, h, w] if d.name == "DepthToSpace" else [n, h, 2 * k, 3 * k]
    how = {"blocksize": k, **d.some(mode=d.turn("DCR", "CRD", "CRD"))}
    return Case([d.tensor(shape)], how, opset=28, judge="evaluator")


@draws("Trilu", ["float32", "int64", "bool", "float16"])
def _(d):
    return Case(
        [d.tensor(d.shape(3)), d.optional(d.operand(d.axis(3)))], d.some(upper=d.choice(0, 1))
    )


@draws("ReverseSequence", ANY)
def _(d):
    shape, time = d.shape(3), d.turn(0, 1, 1)
    lengths = d.tensor([shape[1 - time]], 1, shape[time] + 1, "int64")
    return Case(
        [d.tensor(shape), lengths], {"time_axis": time, "batch_axis": 1 - time} if d.seed else {}
    )


@draws("Slice", ANY, 14)
def _(d):
    x, count = d.tensor(d.shape(3, 2)), d.integer(1, 3)
    starts, ends = (
        [d.choice(d.integer(-7, 7), d.integer(-2, 2), -FAR - 1, FAR - 1) for _ in range(count)]
        for _ in range(2)
    )
    if d.seed == 2:
        return Case([x], {"starts": starts, "ends": ends, "axes": list(range(count))}, opset=9)
    steps = d.optional([d.choice(1, 2, -1, -3) for _ in range(count)])
    numbers = starts, ends, d.optional(d.axes(3, count)), steps
    make = d.choice(d.operand, lambda values: Value(np.int64(values)))
    return Case([x, *(values and make(values) for values in numbers)])


@draws("Gather", ANY)
def _(d):
    make, dtype = d.choice(d.weight, d.tensor), d.choice("int64", "int32")
    indices = make(d.choice([], [2], [2, 3]), -2, 2, dtype)
    return Case([d.tensor(d.shape(3, 2)), indices], d.some(axis=d.axis(3)))


@draws("GatherElements", ANY)
def _(d):
    indices = d.tensor([2, d.choice(1, 2)], -2, 2, d.choice("int64", "int32"))
    return Case([d.tensor(d.shape(2, 2)), indices], d.some(axis=d.axis(2)))


@draws("GatherND", ANY)
def _(d):
    shape, how = d.shape(3, 2), d.some(batch_dims=1)
    indices = d.tensor([shape[0], 3, d.integer(1, 2)], -2, 2, "int64")
    return Case([d.tensor(shape), indices], how)


def _scattering(d):
    reduction = d.turn(None, "add", "mul", "max", "min", "none", "mean")
    if reduction == "mean":
        return {"attributes": {"reduction": reduction}, "opset": 29, "judge": "evaluator"}
    return {"attributes": {"reduction": reduction} if reduction else {}}


@draws("ScatterElements Scatter", ["float32", "float64", "int64"], 7)
def _(d):
    how = _scattering(d) if d.name != "Scatter" else {"attributes": {}, "opset": 10}
    how["attributes"] |= d.some(axis=d.axis(2))
    indices = d.given(np.int64([[0, -1], [-1, 0]]))
    return Case([d.tensor(d.shape(2, 2)), indices, d.tensor([2, 2])], **how)


@draws("ScatterND", ["float32", "float64", "int64"], 7)
def _(d):
    shape, count, how = d.shape(3, 2), d.integer(1, 2), _scattering(d)
    places = [[0, 0], [-1, 1], [0, 0]][: 2 if d.seed % 7 in (0, 5) else 3]
    indices = d.operand(np.int64(places)[:, :count].tolist())
    return Case([d.tensor(shape), indices, d.tensor([len(places), *shape[count:]])], **how)


@draws("TensorScatter", ANY)
def _(d):
    batch, length, how = (
        d.size("b"),
        d.size("n", 4),
        d.some(mode=d.turn("linear", "circular"), axis=2),
    )
    starts = d.tensor([batch], 0, 9 if how.get("mode") == "circular" else 3, "int64")
    inputs = [d.tensor([batch, 2, length, 3]), d.tensor([batch, 2, 2, 3]), d.optional(starts)]
    return Case(inputs, how, opset=24)


@draws("Compress", ANY)
def _(d):
    return Case([d.tensor(d.shape(2, 3)), d.tensor([3], dtype="bool")], d.some(axis=d.axis(2)))


@draws("OneHot", ["float32", "int64", "int32"])
def _(d):
    inputs = [d.tensor(d.shape(2), -6, 6, "int64"), d.operand(4), d.choice(d.tensor, d.weight)([2])]
    return Case(inputs, d.some(axis=d.axis(3)))


@draws("Constant", count=5)
def _(d):
    values = {
        "value": onnx.numpy_helper.from_array(np.float16([[1, 2.5]])),
        **{"value_float": 1.5, "value_floats": [1.5, 2.0], "value_int": 3, "value_ints": [3, -4]},
    }
    return Case([], dict([d.turn(*values.items())]))


@draws("ConstantOfShape", ANY)
def _(d):
    value = onnx.numpy_helper.from_array(d.weight([1]).array)
    return Case([d.operand([d.size("n", 0), 3][: d.choice(1, 2)])], d.some(value=value))


@draws("Range", ["float32", "int64", "float64", "int32", "int16", "float16"], 7)
def _(d):
    bounds = d.choice((1, 9, 2), (5, -4, -3), (3, 1, 1))
    how = d.some(stash_type=1)
    return Case([d.operand(n, d.dtype) for n in bounds], how, opset=27, judge="evaluator")


@draws("EyeLike", ["float32", "int64", "float64"])
def _(d):
    return Case([d.tensor(d.shape(2))], d.some(k=d.axis(2), dtype=code_of("int32")))


@draws("RandomUniform RandomUniformLike RandomNormal RandomNormalLike", ["float32", "float64"])
def _(d):
    law = {"low": -2.0, "high": 5.0} if "Uniform" in d.name else {"mean": 3.0, "scale": 0.5}
    how = d.some(dtype=code_of(d.choice("float32", "float64")), seed=0.0, **law)
    if d.name.endswith("Like"):
        return Case([d.tensor([d.size("n"), 9000])], how, opset=21, judge="moments")
    return Case([], {"shape": [90, 100], **how}, opset=21, judge="moments")


@draws("Bernoulli", ["float32", "float64"])
def _(d):
    """ONNX Runtime follows ONNX's body, which draws a 1 with the opposite probability."""
    chances = d.tensor([d.size("n"), 7], 0, 2, "int64")
    how = d.some(dtype=code_of("int32"), seed=1.0)
    return Case([chances._replace(array=chances.array.astype(d.dtype))], how, judge="evaluator")


@draws("Multinomial")
def _(d):
    how = {"sample_size": 9000, **d.some(dtype=code_of("int64"), seed=2.0)}
    return Case([d.tensor([d.size("n"), 5], -1, 1)], how, opset=21, judge="moments")


@draws("Dropout", FLOATS, 6)
def _(d):
    x = d.tensor([d.size("n"), 9000], 1, 2)
    if d.seed == 3:
        # No judge has opset 6, in which `is_test` says what opset 7 takes for granted.
        how = {"ratio": 0.3} if d.for_judge else {"ratio": 0.3, "is_test": 1}
        return Case([x], how, opset=7 if d.for_judge else 6)
    trains = d.operand(d.seed in (1, 2), "bool") if d.seed else None
    inputs = [x, d.optional(d.operand(0.25, "float32")), trains]
    return Case(inputs, d.some(seed=3), 2, judge="moments" if d.seed in (1, 2) else "runtime")


def _joined(d, name="y0"):
    return (make_node("ConcatFromSequence", [name], ["z0"], axis=0),)


def _sequence(d):
    return [d.tensor([d.size(f"n{i}"), 2]) for i in range(3)]


def _position(d):
    return Value(np.int64(d.axis(3)))


draws("SequenceConstruct", ANY)(lambda d: Case(_sequence(d), after=_joined(d)))
draws("SequenceAt", ANY)(lambda d: Case([_sequence(d), _position(d)]))
draws("SequenceLength", count=2)(lambda d: Case([_sequence(d)]))
draws("SequenceErase")(lambda d: Case([_sequence(d), d.optional(_position(d))], after=_joined(d)))


@draws("SequenceInsert")
def _(d):
    return Case([_sequence(d), d.tensor([1, 2]), d.optional(_position(d))], after=_joined(d))


@draws("SequenceEmpty", count=2)
def _(d):
    after = make_node("SequenceInsert", ["y0", "item"], ["one"]), *_joined(d, "one")
    return Case([], d.some(dtype=1), after=after, extra={"item": d.tensor(d.shape(2))})


@draws("ConcatFromSequence", ANY)
def _(d):
    items = [d.tensor(d.shape(2)) for _ in range(2)]
    return Case([items], {"axis": d.axis(2), **d.some(new_axis=d.turn(0, 1, 1))})


@draws("SplitToSequence", count=6)
def _(d):
    split = d.turn(None, None, Value(np.int64(2)), d.operand([1, 4]))
    how = d.some(axis=-2, keepdims=0 if split is None else 1)
    after = (make_node("SequenceAt", ["y0", "last"], ["z0"]),)
    return Case(
        [d.tensor([5, d.size("n")]), split], how, after=after, extra={"last": Value(np.int64(-1))}
    )


@draws("Optional", count=2)
def _(d):
    if d.seed:
        return Case(
            [d.tensor(d.shape(2))], after=(make_node("OptionalGetElement", ["y0"], ["z0"]),)
        )
    kind = onnx.helper.make_tensor_type_proto(1, [2])
    return Case([], {"type": kind}, after=(make_node("OptionalHasElement", ["y0"], ["z0"]),))


draws("OptionalGetElement OptionalHasElement", count=2)(lambda d: Case([d.tensor(d.shape(2))]))


def _graph(text):
    return onnx.parser.parse_graph(text)


@draws("If")
def _(d):
    branches = {
        "then_branch": _graph(
            "a () => (float[] u, float[] v) { u = Exp(x)  v = Concat<axis = 0>(x, x) }"
        ),
        "else_branch": _graph("b () => (float[] p, float[] q) { p = Neg(x)  q = Identity(x) }"),
    }
    condition = d.choice(d.tensor, d.tensor, d.weight)(d.choice([], [1]), dtype="bool")
    return Case([condition], branches, 2, extra={"x": d.tensor(d.shape(2))})


@draws("Loop", count=8)
def _(d):
    body = _graph("""body (int64 i, bool c, float[] s, float[] grown)
        => (bool more, float[] t, float[] longer, float[] each) {
        f = Cast<to = 1>(i)  u = Mul(s, f)  t = Add(u, x)  longer = Concat<axis = 0>(grown, t)
        more = Less(i, stop)  each = Tanh(t) }""")
    shape, trips = d.shape(2), d.operand(d.integer(1, 4))
    trips, condition = d.turn(
        (trips, None), (trips, d.operand(True, "bool")), (None, d.operand(True, "bool"))
    )
    stop = d.operand(9 if condition is None else d.integer(0, 3))
    inputs = [trips, condition, d.tensor(shape), d.tensor([1, shape[1]])]
    return Case(inputs, {"body": body}, 3, extra={"x": d.tensor(shape), "stop": stop})


@draws("Scan", count=5)
def _(d):
    body = _graph("""body (float[] s, float[] a, float[] b) => (float[] t, float[] u, float[] v) {
        p = Mul(s, a)  t = Add(p, b)  u = Neg(t)  v = ReduceSum<keepdims = 0>(t) }""")
    how = d.some(
        scan_input_axes=[0, -1],
        scan_input_directions=[d.choice(0, 1), 1],
        scan_output_axes=[d.choice(1, -1), 0],
        scan_output_directions=[1, d.choice(0, 1)],
    )
    steps, n = d.shape(2)
    second = [n, steps] if "scan_input_axes" in how else [steps, n]
    inputs = [d.tensor([n]), d.tensor([steps, n]), d.tensor(second)]
    return Case(inputs, {"body": body, "num_scan_inputs": 2, **how}, 3)


@draws("DFT", ["float32", "float64", "float16"], 8)
def _(d):
    inverse, onesided = d.turn((0, 0), (1, 0), (0, 1), (1, 1))
    x = d.tensor([*d.shape(3, 2), 2 if inverse else d.choice(1, 2 - onesided)])
    how = {"inverse": inverse, "onesided": onesided} if d.seed else {}
    length, axis = d.optional(d.operand(d.integer(2, 7))), d.choice(1, 2, -2)
    if d.seed == 4:
        return Case([x, length], how | {"axis": axis}, opset=17)
    return Case([x, length, d.optional(d.operand(axis))], how, judge="evaluator")


@draws("STFT", ["float32", "float64", "float16"], 6)
def _(d):
    how, length = d.some(onesided=d.turn(1, 0, 1)), d.choice(4, 5)
    x = d.tensor([d.size("b"), d.size("n", 9), 1 if how.get("onesided", 1) else 2])
    window = d.optional(d.weight([length]))
    return Case(
        [x, d.operand(2), window, d.optional(d.operand(length)) if window else d.operand(length)],
        how,
    )


@draws("MelWeightMatrix")
def _(d):
    counts = [d.operand(n) for n in (d.integer(4, 9), d.choice(16, 64), 8000)]
    edges = [d.operand(hertz, "float32") for hertz in (d.choice(0, 100), 1000 * math.e)]
    return Case([*counts, *edges], d.some(output_datatype=code_of("float64")))
