"""Draws for a network's layers: products, norms, windows, images, recurrences and integers."""

import math

import numpy as np

from .drawing import FLOATS, WIDE, Case, Value, code_of, draws

BYTES = ("uint8", "int8")
USUAL = ("float32", "float16")


@draws("MatMul", WIDE)
def _(d):
    b, m, k, n = d.shape(4)
    shapes = d.choice(
        ([b, m, k], [k, n]), ([k], [b, k, n]), ([b, 1, m, k], [2, k, n]), ([m, k], [k])
    )
    return Case(list(map(d.tensor, shapes)))


@draws("Einsum", ["float32", "float64", "int64"], 5)
def _(d):
    equation = d.turn("ij,jk", "...ij,...jk->...ik", "ii->i", "ij,jk,ki->", "ij->j")
    terms = equation.replace("...", "b").partition("->")[0].split(",")
    return Case([d.tensor(list(map(d.size, term))) for term in terms], {"equation": equation})


@draws("Gemm", FLOATS, 6)
def _(d):
    how = d.some(alpha=0.5, beta=d.choice(0.0, 2.0), transA=d.choice(0, 1), transB=d.choice(0, 1))
    rows = d.size("m")
    a = d.tensor([rows, 3][:: -1 if how.get("transA") else 1])
    b = d.choice(d.weight, d.tensor)([3, 4][:: -1 if how.get("transB") else 1])
    return Case([a, b, d.optional(d.tensor(d.choice([], [4], [rows, 1], [rows, 4])))], how)


def _images(d, channels, count=2, least=1, **bounds):
    return d.tensor([d.size("b"), channels, *d.shape(count, least)], **bounds)


@draws("BatchNormalization", FLOATS, 6)
def _(d):
    make = d.choice(d.weight, d.tensor)
    inputs = [_images(d, 3, d.integer(0, 2), 2), *(make([3]) for _ in range(3)), make([3], 0.5, 2)]
    how = d.some(epsilon=0.1, momentum=0.75)
    if d.seed == 2:
        return Case(inputs, {"is_test": 1, **how}, opset=6, judge="evaluator")
    return Case(inputs, {"training_mode": 1, **how}, 3) if d.seed == 1 else Case(inputs, how)


@draws("LayerNormalization", FLOATS, 6)
def _(d):
    how = d.some(axis=d.choice(1, -1, -2), epsilon=0.1, stash_type=1)
    shape = d.choice([3, 4][how.get("axis", -1) == -1 :], [4])
    inputs = [d.tensor([d.size("n"), 3, 4]), d.weight(shape), d.optional(d.weight(shape))]
    return Case(inputs, how, d.turn(1, 3), judge="evaluator")


@draws("InstanceNormalization", FLOATS)
def _(d):
    return Case(
        [_images(d, 3, d.integer(1, 3), 2), d.weight([3]), d.weight([3])], d.some(epsilon=0.1)
    )


@draws("GroupNormalization", FLOATS, 5)
def _(d):
    """ONNX Runtime refuses the form of opset 18."""
    count, opset = (2, 18) if d.seed == 2 else (6, 21)
    how = {"num_groups": 2, **d.some(epsilon=0.1, **{"stash_type": 1} if opset == 21 else {})}
    inputs = [_images(d, 6, 2, 2), d.weight([count]), d.weight([count])]
    return Case(inputs, how, opset=opset, judge="evaluator" if opset == 18 else "runtime")


@draws("MeanVarianceNormalization", USUAL)
def _(d):
    if d.seed == 2:
        return Case([_images(d, 3, 2, 2)], {"epsilon": 0.5}, opset=29, judge="evaluator")
    return Case([_images(d, 3, 2, 2)], d.some(axes=[1, 2]))


@draws("LpNormalization", FLOATS)
def _(d):
    return Case([d.tensor(d.shape(3))], d.some(axis=d.axis(3), p=d.choice(1, 2)))


@draws("LRN", USUAL)
def _(d):
    return Case(
        [_images(d, 5)], {"size": d.choice(1, 3, 5), **d.some(alpha=0.5, beta=0.5, bias=2.0)}
    )


def _window(d, count, dilates=True):
    """A window's extents, and the attributes of how it slides."""
    window = [d.integer(2, 3) for _ in range(count)]
    how = d.some(strides=[d.integer(1, 2) for _ in window])
    if (mode := d.turn(None, None, "SAME_UPPER", "SAME_LOWER", "NOTSET", "VALID")) is not None:
        how["auto_pad"] = mode
    if mode in (None, "NOTSET"):
        how |= d.some(pads=[d.integer(0, 1) for _ in 2 * window])
    if dilates and mode not in ("SAME_UPPER", "SAME_LOWER"):  # which ONNX Runtime gets wrong
        how |= d.some(dilations=[d.integer(1, 2) for _ in window])
    return window, how


def _convolving(d, count):
    """The shape of a weight for 4 channels and 6 filters, and the attributes."""
    window, how = _window(d, count)
    how |= d.some(group=2, kernel_shape=window)
    return [6, 4 // how.get("group", 1), *window], how


@draws("Conv", ("float32", "float32", "float16", "float32", "float64"), 10)
def _(d):
    shape, how = _convolving(d, count := d.turn(2, 2, 1, 2, 3))
    make = d.choice(d.weight, d.weight, d.tensor)
    return Case([_images(d, 4, count, 5), make(shape), d.optional(make([6]))], how)


@draws("ConvTranspose", USUAL, 12)
def _(d):
    shape, how = _convolving(d, count := d.turn(2, 2, 1, 2, 3))
    x, strides = _images(d, 6, count, 3), how.get("strides", [1] * count)
    how |= d.some(output_padding=[d.integer(0, s - 1) for s in strides])
    if d.seed > 5 and d.seed % 2 == 0 and "pads" not in how:
        how["output_shape"] = [
            (n - 1) * s + 1 for n, s in zip(x.array.shape[2:], strides, strict=True)
        ]
    return Case([x, d.weight(shape), d.optional(d.weight([4]))], how)


@draws("DeformConv", ["float32", "float64"])
def _(d):
    how = d.some(strides=[1, 2], pads=[1, 0, 0, 2], dilations=[2, 1], group=2, offset_group=2)
    pads, batch = how.get("pads", [0] * 4), d.size("b")
    steps, gaps = how.get("strides", [1, 1]), how.get("dilations", [1, 1])
    made = [(4 + pads[i] + pads[2 + i] - gaps[i]) // steps[i] + 1 for i in (0, 1)]
    taps = 4 * how.get("offset_group", 1)
    inputs = [
        d.tensor([batch, 4, 5, 5]),
        d.weight([2, 4 // how.get("group", 1), 2, 2]),
        d.tensor([batch, 2 * taps, *made]),
        d.optional(d.weight([2])),
        d.optional(d.tensor([batch, taps, *made])),
    ]
    return Case(inputs, how | d.some(kernel_shape=[2, 2]))


def _pooling(d, **more):
    window, how = _window(d, count := d.turn(2, 2, 1, 2, 3))
    if "auto_pad" not in how or how["auto_pad"] == "NOTSET":
        how |= d.some(ceil_mode=1)
    return [_images(d, 3, count, 5)], {"kernel_shape": window, **how, **d.some(**more)}


@draws("AveragePool", USUAL, 12)
def _(d):
    inputs, how = _pooling(d, count_include_pad=d.choice(0, 1, 1))
    if how.get("count_include_pad") and how.get("ceil_mode"):
        how.pop("dilations", None)
    return Case(inputs, how)


draws("LpPool", USUAL, 8)(lambda d: Case(*_pooling(d, p=d.choice(1, 3))))


@draws("MaxPool", ["float32", "float64", "float32", "uint8"], 12)
def _(d):
    return Case(*_pooling(d, storage_order=d.choice(0, 1)), d.choice(1, 2))


draws("GlobalAveragePool GlobalMaxPool", USUAL)(lambda d: Case([_images(d, 3, d.integer(1, 3))]))
draws("GlobalLpPool", USUAL)(lambda d: Case([_images(d, 3)], d.some(p=3), opset=21))


@draws("MaxUnpool", USUAL)
def _(d):
    x = d.tensor([d.size("b"), 2, 2, 3])
    indices = d.given(2 * np.arange(x.array.size).reshape(x.array.shape), [d.size("b"), 2, 2, 3])
    shape = d.optional(d.operand([d.size("b"), 2, 6, 7]))
    how = {"kernel_shape": [3, 3], **d.some(strides=[2, 2], pads=[0, 0, 0, 1])}
    return Case([x, indices, shape], how)


@draws("Col2Im", USUAL)
def _(d):
    count = d.turn(2, 2, 1, 3)
    how = d.some(strides=[2] * count, pads=[1] * count + [0] * count, dilations=[2] * count)
    step, pad, gap = (
        how.get(name, [n])[0] for name, n in (("strides", 1), ("pads", 0), ("dilations", 1))
    )
    x = d.tensor([d.size("b"), 3 * 2**count, ((4 + pad - gap) // step + 1) ** count])
    return Case([x, d.operand([5] * count), d.operand([2] * count)], how, judge="evaluator")


_PLACEMENTS = [
    "half_pixel",
    "asymmetric",
    "align_corners",
    "pytorch_half_pixel",
    "half_pixel_symmetric",
]


@draws("Resize", ("float32", "float32", "float16", "float32"), 30)
def _(d):
    x, mode = _images(d, 2, 2, 3), d.turn("nearest", "linear", "cubic")
    scales = [d.choice(2.0, 3.0, 0.75, 1.5, 1.0) for _ in range(2)]
    if d.seed in (3, 4):
        return Case([x, d.operand([1, 1, *scales], "float32")], {"mode": mode}, opset=10)
    crops = d.seed % 7 == 1
    placement = "tf_crop_and_resize" if crops else d.choice(*_PLACEMENTS)
    how = {"mode": mode, "coordinate_transformation_mode": placement} if d.seed else {}
    how |= d.some(axes=d.choice([2, 3], [3, 2]), extrapolation_value=7.0)
    if mode == "nearest":
        how |= d.some(
            nearest_mode=d.choice("floor", "ceil", "round_prefer_ceil", "round_prefer_floor")
        )
    elif d.seed % 2 and not crops:
        how |= d.some(antialias=1, exclude_outside=1, cubic_coeff_a=-0.5)
    rest = 0 if "axes" in how else 2
    roi = (
        d.operand([*[0] * rest, 0.1, -0.21, *[1] * rest, 0.83, 1.07], "float32") if crops else None
    )
    judge = "runtime" if mode == "nearest" and not crops else "evaluator"
    if d.choice(False, True):
        return Case([x, roi, d.operand([*[1] * rest, *scales], "float32")], how, judge=judge)
    if not rest:
        how |= d.some(keep_aspect_ratio_policy=d.choice("not_larger", "not_smaller", "stretch"))
    sizes = [*[d.size("b"), 2][:rest], d.integer(2, 9), d.integer(2, 9)]
    return Case([x, roi, None, d.operand(sizes)], how, judge=judge)


@draws("Upsample", ["float32", "int32"])
def _(d):
    x, scales = _images(d, 2), [1.0, 1.0, 2.0, d.choice(1.5, 3.0)]
    how = d.some(mode="linear" if d.dtype == "float32" else "nearest")
    if d.seed == 2:
        return Case([x], {"scales": scales, **how}, opset=7)
    return Case([x, d.operand(scales, "float32")], how, opset=9)


@draws("GridSample", ("float32", "float32", "float64"), 18)
def _(d):
    count, mode = d.choice(2, 2, 3), d.turn("linear", "nearest", "cubic")
    padding = ("zeros", "border", "reflection")[d.seed // 3 % 3]
    how = {"mode": mode, "padding_mode": padding, "align_corners": d.choice(0, 1)} if d.seed else {}
    grid = d.tensor([d.size("b"), *[2] * (count - 1), d.size("points"), count], -1.7, 1.7)
    return Case([_images(d, 2, count, 2), grid], how, judge="evaluator")


@draws("AffineGrid", ["float32", "float64"])
def _(d):
    count, batch = d.choice(2, 3), d.size("b")
    size = d.operand([batch, 2, *d.shape(count, 2)])
    return Case(
        [d.tensor([batch, count, count + 1]), size], d.some(align_corners=1), judge="evaluator"
    )


def _boxes(d, *outer):
    corners = d.tensor([*outer, 4], 0, 6)
    corners.array[..., 2:] = corners.array[..., :2] + corners.array[..., 2:] / 2 + 0.5
    return corners


@draws("RoiAlign", ["float32", "float64"], 6)
def _(d):
    how = d.some(
        mode="avg",
        output_height=2,
        output_width=3,
        sampling_ratio=d.choice(0, 2),
        spatial_scale=0.5,
    )
    if d.seed > 1:
        how |= d.some(coordinate_transformation_mode=d.choice("half_pixel", "output_half_pixel"))
    count = d.size("boxes")
    inputs = [d.tensor([2, 3, *d.shape(2, 4)]), _boxes(d, count), d.tensor([count], 0, 2, "int64")]
    return Case(inputs, how, opset=10 if d.seed == 1 else 16)


@draws("MaxRoiPool")
def _(d):
    count = d.size("boxes")
    rois = np.hstack([d.tensor([count, 1], 0, 2, "int64").array, _boxes(d, count).array])
    inputs = [d.tensor([2, 3, *d.shape(2, 4)]), d.given(rois.astype("float32"), [count, 5])]
    return Case(inputs, {"pooled_shape": [2, 3], **d.some(spatial_scale=0.5)}, opset=21)


@draws("NonMaxSuppression", count=8)
def _(d):
    batch, classes, count = d.size("b"), d.size("classes"), d.size("boxes", 12)
    how = d.some(center_point_box=d.turn(0, 0, 1))
    limits = (
        d.operand([d.choice(2, 2**63 - 1)]) if d.seed else None,
        d.optional(d.operand([d.choice(0.0, 0.1, 0.3)], "float32")),
        d.optional(d.operand([d.choice(-1.0, 1.0, 9.0)], "float32")),
    )
    return Case(
        [d.tensor([batch, count, 4], 0, 6), d.tensor([batch, classes, count]), *limits], how
    )


_ACTIVATIONS = {
    "LSTM": ["HardSigmoid", "Softsign", "ScaledTanh"],
    "GRU": ["HardSigmoid", "ScaledTanh"],
    "RNN": ["ScaledTanh"],
}


@draws("LSTM GRU RNN", ("float32", "float32", "float16"), 10)
def _(d):
    """ONNX Runtime has no `layout`, and ONNX's evaluator has little else."""
    direction = d.turn("forward", "bidirectional", "reverse") if d.seed != 4 else "forward"
    ways, gates = 1 + (direction == "bidirectional"), {"LSTM": 4, "GRU": 3, "RNN": 1}[d.name]
    steps, batch, how = d.size("steps"), d.size("b"), {"hidden_size": 3, "direction": direction}
    order = -1 if d.seed == 4 else 1
    weights = [d.weight([ways, gates * 3, n], -1, 1) for n in (2, 3)]
    inputs = [
        d.tensor([*[steps, batch][::order], 2]),
        *weights,
        d.optional(d.weight([ways, gates * 6], -1, 1)),
    ]
    if d.seed == 4:
        return Case(inputs, how | {"layout": 1}, 2, judge="evaluator")
    inputs.append(d.optional(d.tensor([batch], 1, steps + 1, "int32")))
    inputs += [d.optional(d.tensor([ways, batch, 3], -1, 1)) for _ in range(1 + (d.name == "LSTM"))]
    if d.name == "GRU" and d.seed:
        how["linear_before_reset"] = int(d.seed % 3 > 0)
    if d.name == "RNN" and d.seed == 5:
        how["activations"] = ["Relu"] * ways
    if d.seed in (1, 6, 8):
        numbers = [0.25, 0.75][: 1 if d.name == "RNN" else 2] * ways
        how |= {"activations": _ACTIVATIONS[d.name] * ways, "activation_alpha": numbers}
        how |= {"activation_beta": numbers, **d.some(clip=0.75)}
        if d.name == "LSTM":
            how |= d.some(input_forget=int(d.seed == 6))
            inputs.append(d.optional(d.weight([ways, 9], -1, 1)))
    return Case(inputs, how, 2 + (d.name == "LSTM"))


def _coded(d, shape, dtype=None, make=None):
    limits = np.iinfo(dtype or d.dtype)
    return (make or d.tensor)(shape, max(limits.min, -999), min(limits.max, 999), dtype or d.dtype)


def _scale(d, shape=(), make=None):
    return (make or d.weight)(shape, 0.01, 0.1, "float32")


def _by_axis(d):
    """The shape of a scale for a tensor of `[n, 3, 4]`, and the attributes."""
    return d.turn(
        ([], {}), ([4], {"axis": -1}), ([3], {}), ([2, 3, 2], {"axis": 2, "block_size": 3})
    )


@draws("QuantizeLinear", (*BYTES, "int16", "uint16"), 8)
def _(d):
    (shape, how), make = _by_axis(d), d.choice(d.weight, d.tensor)
    x = d.tensor([2 if len(shape) > 1 else d.size("n"), 3, 4], -9, 9, "float32")
    zero = d.optional(_coded(d, shape, make=make))
    how = how | d.some(saturate=1, precision=1, output_dtype=code_of(d.dtype))
    return Case([x, _scale(d, shape, make), zero], how, judge="evaluator")


@draws("DequantizeLinear", (*BYTES, "int16", "uint16", "int32"), 8)
def _(d):
    (shape, how), make = _by_axis(d), d.choice(d.weight, d.tensor)
    x = _coded(d, [2 if len(shape) > 1 else d.size("n"), 3, 4])
    zero = None if d.dtype == "int32" else d.optional(_coded(d, shape, make=make))
    how = how | d.some(output_dtype=code_of(d.turn("float32", "float32", "float16")))
    return Case([x, _scale(d, shape, make), zero], how, judge="evaluator")


@draws("DynamicQuantizeLinear")
def _(d):
    return Case([d.tensor(d.shape(2), *d.turn((-3, 3), (-1, 2), (1, 2), (0, 0)))], outputs=3)


def _small(d, shape, dtype):
    """Weights of seven bits, with which ONNX Runtime's sums do not saturate."""
    return d.weight(shape, 0, 60, dtype)


@draws("MatMulInteger", BYTES)
def _(d):
    dtype = d.choice("int8", d.dtype)
    zeros = d.optional(_coded(d, [])), d.optional(_small(d, d.choice([], [4]), dtype))
    return Case([_coded(d, [*d.shape(2), 5]), _small(d, [5, 4], dtype), *zeros])


def _quantized(d, x, weight, each):
    """The inputs of a quantized layer. Scales that are powers of 2 leave no doubt about a half."""
    scales = [
        Value(np.full(shape, 2.0**n, "float32")) for shape, n in (([], -4), (each, -3), ([], -1))
    ]
    zeros = _coded(d, [], make=d.weight), Value(np.full(each, 30, "int8")), _small(d, [], d.dtype)
    return [
        x,
        scales[0],
        zeros[0],
        _small(d, weight, "int8"),
        scales[1],
        zeros[1],
        scales[2],
        zeros[2],
    ]


@draws("QLinearMatMul", BYTES)
def _(d):
    return Case(_quantized(d, _coded(d, [*d.shape(2), 5]), [5, 4], d.choice([], [4])))


def _coded_images(d):
    return _coded(d, [d.size("b"), 4, *d.shape(2, 5)])


@draws("ConvInteger", ["uint8"], 6)
def _(d):
    shape, how = _convolving(d, 2)
    zeros = d.optional(_coded(d, [])), d.optional(_small(d, [], "uint8"))
    return Case([_coded_images(d), _small(d, shape, "uint8"), *zeros], how)


@draws("QLinearConv", BYTES, 6)
def _(d):
    shape, how = _convolving(d, 2)
    inputs = _quantized(d, _coded_images(d), shape, d.choice([], [6]))
    return Case([*inputs, d.optional(d.weight([6], -999, 999, "int32"))], how)


def _tokens(d, width=8):
    return d.tensor([d.size("b"), d.size("n"), width], -1, 1)


draws("com.microsoft.BiasGelu", USUAL)(lambda d: Case([_tokens(d), d.weight([8])]))
draws("com.microsoft.FastGelu", USUAL)(lambda d: Case([_tokens(d), d.optional(d.weight([8]))]))


@draws("com.microsoft.SkipLayerNormalization", USUAL)
def _(d):
    weights = d.weight([8]), d.optional(d.weight([8])), d.optional(d.weight([8]))
    return Case([_tokens(d), _tokens(d), *weights], d.some(epsilon=0.1))


@draws("com.microsoft.EmbedLayerNormalization")
def _(d):
    shape = [d.size("b"), d.size("n")]
    words, segments, mask, places = (d.tensor(shape, 0, n, "int32") for n in (5, 2, 2, 5))
    mask.array[...] = np.sort(mask.array)[:, ::-1]
    segments = d.optional(segments)
    tables = d.weight([5, 8]), d.weight([5, 8]), segments and d.weight([2, 8])
    inputs = [
        words,
        segments,
        *tables,
        d.weight([8]),
        d.weight([8]),
        d.optional(mask),
        d.optional(places),
    ]
    return Case(inputs, d.some(epsilon=0.1, mask_index_type=1), 3)


@draws("com.microsoft.Attention", count=7)
def _(d):
    how = d.some(
        qkv_hidden_sizes=[8, 8, 4], scale=0.5, mask_filter_value=-3.0, unidirectional=d.seed // 5
    )
    batch, count, width = d.size("b"), d.size("n"), sum(how.get("qkv_hidden_sizes", [24]))
    shape = d.turn([batch], [batch, count], [batch, count, count])
    mask = d.tensor(shape, *((1, count + 1) if len(shape) == 1 else (0, 2)), "int32")
    if how.get("unidirectional"):  # where ONNX Runtime's two masks meet, either may win
        mask, how = None, how | {"mask_filter_value": -1e4}
    bias = d.optional(d.tensor([batch, 2, count, count]))
    inputs = [
        _tokens(d),
        d.weight([8, width], -1, 1),
        d.weight([width], -1, 1),
        d.optional(mask),
        None,
        bias,
    ]
    return Case(inputs, {"num_heads": 2, **how})


@draws("com.microsoft.MatMulNBits", USUAL, 8)
def _(d):
    bits, depth = d.turn(4, 4, 8, 4, 2), d.choice(32, 40)
    blocks, make = math.ceil(depth / 16), lambda shape: d.weight(shape, 0, 256, "uint8")
    zeros = (
        d.weight([5, blocks], 0, 9) if d.seed in (1, 3) else make([5, math.ceil(blocks * bits / 8)])
    )
    groups = Value(np.int32(np.arange(depth) % blocks)) if d.seed == 1 else None
    inputs = [_tokens(d, depth), make([5, blocks, 2 * bits]), d.weight([5, blocks], 0.01, 0.1)]
    how = {"K": depth, "N": 5, "block_size": 16, "bits": bits, **d.some(accuracy_level=1)}
    return Case([*inputs, d.optional(zeros), groups, d.optional(d.weight([5]))], how)
