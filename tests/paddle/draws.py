"""Small programs with random attributes, shapes and dtypes. Importing this needs no Paddle.

A family is a function of the `paddle` module and a `Draw`, and gives the program's outputs. It
may draw what Paddle refuses, but not what Paddle accepts and answers from unwritten memory.
"""

import math

import numpy as np

from .building import NMS_OUTPUTS, is_legacy, legacy, operator, weight

FAMILIES = {}
FLOATS = ("float32", "float32", "float64")
INTEGERS = ("int32", "int64")
NUMBERS = FLOATS + INTEGERS


def family(*variants, versions=(2, 3)):
    """Add the function as a family, or as one for each variant, which is its third argument."""

    def add(build):
        name = build.__name__.rstrip("_")
        for variant in variants:
            FAMILIES[f"{name}_{variant}"] = (lambda p, d, v=variant: build(p, d, v)), versions
        if not variants:
            FAMILIES[name] = build, versions
        return build

    return add


def _images(p, d, channels, sizes, last, dtype="float32"):
    batch = d.randint(1, 2)
    return d.tensor(p, [batch, *sizes, channels] if last else [batch, channels, *sizes], dtype)


def _layout(count, last):
    return f"N{'DHW'[-count:]}C" if last else f"NC{'DHW'[-count:]}"


def _algorithm(d):
    return d.choice(["EXPLICIT", "EXPLICIT", "SAME", "VALID"])


@family("conv2d", "depthwise_conv2d")
def convolution(p, d, kind):
    dtype, last, groups = d.choice(FLOATS), d.flag(), d.choice([1, 2, 3, 8])
    each = d.choice([1, 2, 5, 16]) if kind == "conv2d" else 1
    x = _images(p, d, groups * each, d.ints(2, 5, 12), last, dtype)
    kernel = weight(p, groups * d.choice([1, 1, 2, 16]), each, *d.ints(2, 1, 3), dtype=dtype)
    options = {"strides": d.ints(2, 1, 3), "paddings": d.ints(d.choice([2, 4]), 0, 3)}
    options["padding_algorithm"] = _algorithm(d)
    spread = [("dilations", d.ints(2, 1, 2)), ("groups", groups)]
    options |= dict(spread if kind == "conv2d" else spread[::-1])
    inputs = {"Input": x, "Filter": kernel}
    return operator(p, kind, inputs, ["Output"], **options, data_format=_layout(2, last))


@family("conv2d", "depthwise_conv2d")
def transposed(p, d, kind):
    dtype, last, groups = d.choice(FLOATS), d.flag(), d.randint(1, 3)
    each, made = d.ints(2, 1, 3) if kind == "conv2d" else (1, 1)
    sizes, window, strides = d.ints(2, 4, 7), d.ints(2, 1, 4), d.ints(2, 1, 3)
    x = _images(p, d, groups * each, sizes, last, dtype)
    inputs = {"Input": x, "Filter": weight(p, groups * each, made, *window, dtype=dtype)}
    paddings, dilations, algorithm = d.ints(4, 0, 1), d.ints(2, 1, 2), _algorithm(d)
    extra, how = [d.randrange(n) for n in strides], d.randrange(3)
    full = [(sizes[i] - 1) * strides[i] + (window[i] - 1) * dilations[i] + 1 for i in range(2)]
    size = [full[i] - sum(paddings[2 * i : 2 * i + 2]) + extra[i] for i in range(2)]
    options = {"strides": strides, "paddings": paddings, "output_padding": extra * (how == 1)}
    options["output_size"] = size if how == 2 and algorithm == "EXPLICIT" else []
    options |= {"padding_algorithm": algorithm, "groups": groups, "dilations": dilations}
    options["data_format"] = _layout(2, last)
    return operator(p, f"{kind}_transpose", inputs, ["Output"], **options)


@family(2, 3)
def pool(p, d, count):
    last, window, adaptive = d.flag(), d.ints(count, 1, 4), d.flag(0.25)
    x = _images(p, d, d.choice([1, 3, 16]), d.ints(count, 4, 9), last, d.choice(FLOATS))
    paddings = [d.randint(0, n // 2) for n in window for _ in range(2)]
    # With a stride over its length, a last window may lie outside the image.
    strides, ceil_mode = [d.randint(1, n) for n in window], d.flag()
    options = {
        "ksize": window,
        "strides": strides if ceil_mode else d.ints(count, 1, 3),
        "paddings": paddings if d.flag() else paddings[::2],
        "ceil_mode": ceil_mode,
        "exclusive": d.flag(),
        "data_format": _layout(count, last),
        # Paddle's adaptive maximum is wrong, so test_convert.py checks ours against NumPy.
        "pooling_type": "avg" if adaptive else d.choice(["avg", "max"]),
        "global_pooling": d.flag(0.15),
        "adaptive": adaptive,
        "padding_algorithm": _algorithm(d),
    }
    return operator(p, f"pool{count}d", {"X": x}, **options)


@family()
def pool_with_index(p, d):
    x, window = _images(p, d, 2, d.ints(2, 4, 9), False, d.choice(FLOATS)), d.ints(2, 1, 4)
    options = {"ksize": window, "strides": [d.randint(1, n) for n in window]}
    options |= {"paddings": [d.randint(0, n // 2) for n in window], "global_pooling": d.flag(0.2)}
    options |= {"adaptive": d.flag(0.3)} | ({} if is_legacy(p) else {"ceil_mode": d.flag()})
    return operator(p, "max_pool2d_with_index", {"X": x}, ["Out", "Mask:int32"], **options)


@family("nearest", "linear", "bilinear", "trilinear", "bicubic")
def resize(p, d, method):
    count = {"linear": 1, "trilinear": 3, "nearest": d.choice([2, 2, 3])}.get(method, 2)
    first = is_legacy(p) and (method, count) != ("nearest", 3) and d.flag(0.3)
    last, new = d.flag(), d.ints(count, 1, 12)
    x = _images(p, d, 2, old := d.ints(count, 2, 7), last, d.choice(FLOATS))
    scale = [d.choice([0.5, 1.0, 2.0, 3.0, d.uniform(0.5, 3)]) for _ in range(count)]
    given = {source for source in ("OutSize", "SizeTensor", "Scale", "scale") if d.flag(0.25)}
    given -= {"Scale"} if first else set()
    inputs = {"X": x, "OutSize": None, "SizeTensor": None, "Scale": None}
    if "OutSize" in given:
        # Paddle steps by a scale even so, and would run off the image.
        given -= {"Scale"}
        if "scale" in given:
            new = [min(n, int(size * min(scale))) for n, size in zip(new, old, strict=True)]
        inputs["OutSize"] = d.input(p, np.array(new, "int32"), openness=0)
    if "SizeTensor" in given:
        inputs["SizeTensor"] = [d.input(p, np.array([n + 1], "int32")) for n in new]
    if "Scale" in given:
        inputs["Scale"] = d.input(p, np.array(scale[::-1], "float32"), openness=0)
    sizes = [-1] * 3 + ([] if given else new)
    options = {"data_layout": _layout(2, last)}
    options |= dict(zip(("out_d", "out_h", "out_w"), sizes[-3:], strict=True))
    scale = scale if "scale" in given else []
    options["scale"] = (scale or [0.0])[0] if first else scale
    options |= {"interp_method": method, "align_corners": d.flag(), "align_mode": d.randint(0, 1)}
    kind = f"{method}_interp"
    return operator(p, kind if first else f"{kind}_v2:{kind}", inputs, **options)


@family()
def network(p, d):
    """Layers that feed each other, so that dynamic sizes meet those computed from them."""
    f, shape = p.nn.functional, [2, d.choice([1, 4, 8]), 4 * d.randint(1, 3), 4 * d.randint(1, 3)]
    x, channels = d.input(p, d.values(shape), openness=[0.5, 0, 0.8, 0.8]), shape[1]

    def convolve(x, size, **options):
        kernel = weight(p, channels, x.shape[1], size, size) / (x.shape[1] * size**2)
        return f.conv2d(x, kernel, **{"padding": size // 2} | options)

    shrinks = [
        lambda x: f.max_pool2d(x, 2, ceil_mode=d.flag()),
        lambda x: f.avg_pool2d(x, 3, 2, "SAME"),
        lambda x: convolve(x, 3, stride=2),
        lambda x: x[:, :, ::2, 1::2],
    ]
    grows = [
        lambda x: f.interpolate(x, scale_factor=2, mode=d.choice(["nearest", "bilinear"])),
        lambda x: f.conv2d_transpose(x, weight(p, channels, channels, 2, 2), stride=2),
        lambda x: p.tile(x, [2, 2]),
    ]
    joins = [p.add, p.maximum, lambda *both: convolve(p.concat(both, 1), 1)]
    for _ in range(2):
        x = d.choice([f.relu, lambda x: convolve(x, 3), lambda x: x * x.mean([2, 3], True)])(x)
        x = d.choice(joins)(*d.sample([x, d.choice(grows)(d.choice(shrinks)(x))], 2))
    return x


@family()
def batch_norm(p, d):
    dtype, last, channels = d.choice(FLOATS), d.flag(), d.randint(2, 4)
    sizes = d.shape(0, 3)
    shape = [9, *sizes, channels] if last else [9, channels, *sizes]
    inputs = {"X": d.input(p, d.values(shape, dtype), openness=0)}
    for slot in ("Mean", "Variance", "Scale", "Bias"):
        absent = slot in ("Scale", "Bias") and not is_legacy(p) and d.flag(0.2)
        inputs[slot] = None if absent else weight(p, channels, positive=True, dtype=dtype)
    options = {"is_test": d.flag(), "momentum": d.random(), "epsilon": d.uniform(0, 0.001)}
    options |= {"data_layout": _layout(2, last), "use_global_stats": d.flag()}
    options["trainable_statistics"] = d.flag(0.3)
    options["use_global_stats"] |= is_legacy(p)  # Paddle 2 cannot run the other kind once saved
    outputs = ["Y", "SavedMean", "SavedVariance", "MeanOut=Mean", "VarianceOut=Variance"]
    return operator(p, "batch_norm", inputs, outputs, **options)[0]


@family()
def layer_norm(p, d):
    shape, dtype = [*d.shape(1, 3), d.randint(3, 20)], d.choice(FLOATS)
    first = d.randrange(1, len(shape))
    inputs = {"X": d.tensor(p, shape, dtype)}
    for slot in ("Scale", "Bias"):
        inputs[slot] = weight(p, math.prod(shape[first:]), dtype=dtype) if d.flag(0.7) else None
    options = {"epsilon": d.uniform(0, 0.001), "begin_norm_axis": first}
    return operator(p, "layer_norm", inputs, ["Y", "Mean", "Variance"], **options)[0]


def _with_extremes(p, d, dtype, **bounds):
    values = d.values([d.randint(1, 3), 9], dtype, **bounds)
    if "float" in dtype and d.flag(0.3):
        values[0, :4] = [np.nan, np.inf, -np.inf, -0.0]
    return d.input(p, values)


@family()
def activations(p, d):
    dtype, f = d.choice(FLOATS), p.nn.functional
    x, axis = d.tensor(p, shape := d.shape(), dtype, low=-8, high=8), d.axis(len(shape))
    return [
        *(function(x) for function in (f.relu, f.relu6, f.hardswish, f.swish, f.silu, f.sigmoid)),
        f.hardsigmoid(x, d.number(-1, 1), d.number(-1, 1)),
        f.gelu(x + 6, d.flag()),
        f.leaky_relu(x, d.number()),
        f.softmax(x, axis),
    ]


@family()
def dropout(p, d):
    inputs = {"X": d.tensor(p, d.shape(), d.choice(FLOATS)), "Seed": None}
    options = {"dropout_prob": d.random(), "is_test": True}
    options["dropout_implementation"] = d.choice(["upscale_in_train", "downgrade_in_infer"])
    options |= {"seed": d.randrange(9), "fix_seed": d.flag()}
    return operator(p, "dropout", inputs, ["Out", "Mask:uint8"], **options)[0]


@family()
def prelu(p, d):
    shape, dtype, last = d.shape(2), d.choice(FLOATS), d.flag()
    mode = d.choice(["all", "channel", "element"])
    slopes = {"all": [1], "channel": [shape[-1 if last else 1]], "element": [1, *shape[1:]]}[mode]
    inputs = {"X": d.tensor(p, shape, dtype), "Alpha": weight(p, *slopes, dtype=dtype)}
    return operator(p, "prelu", inputs, data_format=_layout(2, last), mode=mode)


@family()
def clip(p, d):
    dtype = d.choice(NUMBERS)
    low, high = sorted(d.number() if "float" in dtype else d.randint(-3, 3) for _ in range(2))
    far = math.inf if "float" in dtype else 2**24
    pairs = (low, -far), (high, far)
    bounds = [d.scalar(p, n, dtype) if d.flag(0.6) else d.choice([None, end]) for n, end in pairs]
    return p.clip(_with_extremes(p, d, dtype), *bounds)


@family()
def scale(p, d):
    dtype = d.choice([*NUMBERS, "uint8", "int8"])
    x = d.tensor(p, d.shape(), dtype, low=0)
    signed = {"low": 0} if dtype == "uint8" else {}
    return p.scale(x, d.scalar(p, d.number(**signed), "float32"), d.number(**signed), d.flag())


@family()
def unary(p, d):
    x = _with_extremes(p, d, d.choice(FLOATS))
    names = ("abs", "ceil", "cos", "erf", "exp", "floor", "log", "rsqrt", "sin", "square", "tanh")
    # Paddle 2's square root of infinity is NaN.
    return [*(getattr(p, name)(x) for name in names), p.sqrt(p.sin(x)), p.logical_not(x)]


@family()
def cast(p, d):
    # Paddle's CPU kernel truncates to float16, where we round.
    dtypes = [*NUMBERS, "bool", "uint8", "int8", "int16"]
    x = d.tensor(p, d.shape(), d.choice([*dtypes, "float16"]), low=0, high=100)
    return [p.cast(x, dtype) for dtype in d.sample(dtypes, 4)]


_BINARY = {
    "arithmetic": ("add", "subtract", "multiply", "maximum", "minimum"),
    "division": ("divide", "floor_divide", "remainder"),
    "order": ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal"),
    "logic": ("logical_and", "logical_or", "logical_xor"),
    "bits": ("bitwise_and", "bitwise_or", "bitwise_xor"),
}


@family(*_BINARY)
def binary(p, d, kind):
    exact = [*INTEGERS, "bool", "uint8", "int8"]
    dtype = d.choice({"bits": exact, "logic": [*FLOATS, *exact]}.get(kind, NUMBERS))
    shape, low = d.shape(), 0 if dtype == "uint8" else -9
    x, y = (d.values(n, dtype, low, 9) for n in d.sample([shape, d.partner(shape)], 2))
    if kind == "division":
        y[y == 0] = 3
    x, y = d.input(p, x), d.input(p, y)
    return [getattr(p, name)(x, y) for name in _BINARY[kind]]


@family()
def binary_with_number(p, d):
    dtype = d.choice(NUMBERS)
    x, y = (d.tensor(p, shape, dtype, low=1, high=9) for shape in (d.shape(), []))
    n = d.choice([d.randint(1, 5), d.uniform(1, 5)])
    return [x + n, n - x, x * n, x / n, n / x, x // n, x % n, x > n, -x, x / y]


@family(versions=(2,))
def binary_along_axis(p, d):
    shape = d.shape(1)
    start = d.randrange(len(shape))
    part = shape[start : d.randint(start + 1, len(shape))]
    x, y = d.sample([d.tensor(p, n, low=1) for n in (shape, part)], 2)
    name = d.choice(["add", "sub", "mul", "div", "max", "min", "mod"])
    return legacy(p, f"elementwise_{name}", {"X": x, "Y": y}, axis=start)


@family()
def where(p, d):
    shape, dtype = d.shape(), d.choice(NUMBERS)
    return p.where(*(d.tensor(p, shape, kind) for kind in ("bool", dtype, dtype)))


@family()
def matmul(p, d):
    batch, (rows, inner, columns) = d.shape(0, 2), [d.choice([1, 2, 7, 33]) for _ in range(3)]
    dtype, flips, operands = d.choice(FLOATS), [d.flag(), d.flag()], []
    for matrix, flip in zip(([rows, inner], [inner, columns]), flips, strict=True):
        shape = [inner] if d.flag(0.2) else d.partner(batch) + matrix[:: -1 if flip else 1]
        is_weight = operands and d.flag()
        values = d.values(shape, dtype, 0, 4)
        operands.append(weight(p, *shape, dtype=dtype) if is_weight else d.input(p, values))
    if is_legacy(p) and d.flag(0.3):
        options = {"transpose_X": flips[0], "transpose_Y": flips[1], "alpha": d.number()}
        return legacy(p, "matmul", dict(zip("XY", operands, strict=True)), **options)
    return p.matmul(*operands, *flips)


@family(versions=(2,))
def old_operators(p, d):
    shape, right = d.shape(2), d.shape(1, 2)
    x, split = d.tensor(p, shape, low=0), d.randrange(1, len(shape))
    y = weight(p, math.prod(shape[split:]), *right)
    return [
        *legacy(p, "mul", {"X": x, "Y": y}, x_num_col_dims=split, y_num_col_dims=1),
        *legacy(p, "mean", {"X": x}),
        *legacy(p, "transpose", {"X": x}, axis=d.sample(range(len(shape)), len(shape))),
        *legacy(p, "reshape", {"X": x}, shape=[0, -1]),
    ]


@family(versions=(2,))
def attributes_in_variables(p, d):
    def held(*numbers):
        return p.assign(np.array(numbers, "int64"))

    x = d.input(p, d.values([1, *d.ints(3, 2, 5)]), openness=0)
    inputs, rate = {"X": x}, p.full([1], d.random())
    return [
        p.sum(x, held(*d.axes(4, 1)), keepdim=True),
        p.argmax(x, held(d.axis(4))),
        p.squeeze(x, held(0)),
        p.nn.functional.dropout(x, rate, training=False, mode="downscale_in_infer"),
        *legacy(p, "fill_any_like", inputs, value=rate),
    ]


@family("sum", "mean", "max", "min")
def reduce(p, d, name):
    shape, dtype = d.shape(), d.choice(FLOATS if name == "mean" else NUMBERS)
    options = {"axis": d.axes(len(shape)) or None, "keepdim": d.flag()}
    if name == "sum":
        dtype, options["dtype"] = d.choice([dtype, dtype, "bool"]), d.choice([None, None, *NUMBERS])
    return getattr(p, name)(d.tensor(p, shape, dtype, low=-1, high=8), **options)


@family()
def search(p, d):
    x = d.tensor(p, shape := d.shape(), d.choice(NUMBERS))
    return [
        function(x, d.choice([None, d.axis(len(shape))]), d.flag(), d.choice(INTEGERS))
        for function in (p.argmax, p.argmin)
    ]


@family()
def reshape(p, d):
    shape = d.shape()
    kept = d.randint(0, len(shape))
    rest = [*d.sample(shape[kept:], len(shape) - kept), *[1] * d.randint(0, 1)]
    new = [n * d.flag() for n in shape[:kept]] + rest
    if new and d.flag():
        new[d.randrange(len(new))] = -1
    return p.reshape(d.tensor(p, shape, d.choice(NUMBERS)), d.sizes(p, new))


@family()
def axes(p, d):
    shape = [d.choice([1, 1, 2, 3]) for _ in d.shape()]
    x, rank = d.input(p, d.values(shape, d.choice([*NUMBERS, "bool"])), openness=0), len(shape)
    start, stop = sorted(d.ints(2, 0, max(rank - 1, 0)))
    return [
        p.flatten(x, start - rank * d.flag(), stop - rank * d.flag()),
        p.squeeze(x, d.axes(rank) or None),
        p.unsqueeze(x, [d.axis(rank + 1 + i) for i in range(d.randint(1, 2))]),
        p.transpose(x, d.sample(range(rank), rank)),
        p.assign(x),
        p.shape(x),
    ]


@family()
def repeat(p, d):
    shape = d.shape(1)
    x = d.tensor(p, old := d.partner(shape), d.choice([*NUMBERS, "bool"]))
    new = [-1 if i >= len(shape) - len(old) and d.flag(0.3) else n for i, n in enumerate(shape)]
    return [p.expand(x, d.sizes(p, new)), p.tile(x, d.sizes(p, d.ints(d.randint(1, 4), 1, 3)))]


@family()
def join(p, d):
    shape, dtype = d.shape(1), d.choice([*NUMBERS, "bool"])
    axis, parts = d.axis(len(shape)), []
    for length in [*d.ints(d.randint(0, 2), 0, 3), d.randint(1, 3)]:
        shape[axis] = length
        parts.append(d.tensor(p, shape, dtype))
    return [p.concat(parts, axis), p.stack(parts[-1:] * d.randint(1, 3), d.axis(len(shape) + 1))]


@family()
def split(p, d):
    shape, sections = d.shape(1), d.ints(d.randint(1, 3), 1, 3)
    axis = d.axis(len(shape))
    shape[axis] = sum(sections)
    count = d.choice([n for n in range(1, 10) if shape[axis] % n == 0])
    if d.flag():
        sections[d.randrange(len(sections))] = -1
    x = d.tensor(p, shape, d.choice(NUMBERS))
    return [
        *p.split(x, count, axis),
        *p.split(x, [d.scalar(p, n, "int32") for n in sections], axis),
    ]


@family("plain", "strided")
def slice_(p, d, kind):
    x, chosen = d.tensor(p, shape := d.shape(1), d.choice(NUMBERS)), d.axes(len(shape), 1)
    chosen = [axis % len(shape) for axis in chosen]
    strides = [d.choice([1, 2, 3, -1, -2]) if kind == "strided" else 1 for _ in chosen]
    bounds = []
    for axis, stride in zip(chosen, strides, strict=True):
        start, end = sorted(d.sample(range(shape[axis] + 1), 2))
        start, end = (start, end) if stride > 0 else (end - 1, start - 1)
        if not 0 <= end < shape[axis]:
            end = d.choice([shape[axis] + 1, 100, 2**31 - 1]) * (1 if stride > 0 else -1)
            end = -1 if stride < 0 and d.flag() else end
        elif d.flag():
            end -= shape[axis]
        wild = [d.randint(-7, 7) for _ in range(2)]
        bounds.append(wild if d.flag(0.15) else [start - shape[axis] * d.flag(), end])
    starts, ends = (d.sizes(p, list(side)) for side in zip(*bounds, strict=True))
    if kind == "strided":
        return p.strided_slice(x, chosen, starts, ends, strides)
    return [p.slice(x, chosen, starts, ends), x[..., d.randrange(-shape[-1], shape[-1])]]


@family()
def subscript(p, d):
    def item(n):
        if d.flag(0.3):
            return d.randrange(-n, n)
        start, stop = (d.choice([None, d.randint(-n - 1, n + 1)]) for _ in range(2))
        step = d.choice([1, 1, 2, -1, -2])
        return slice(start, stop, step) if range(n)[start:stop:step] else slice(None, None, step)

    x = d.tensor(p, shape := d.shape(1), d.choice([*NUMBERS, "bool"]))
    return [x[tuple(map(item, shape))], x[None, ..., item(shape[-1])]]


@family()
def gather(p, d):
    x, axis = d.tensor(p, shape := d.shape(1), d.choice(NUMBERS)), d.randrange(len(shape))
    index = d.values(d.choice([[], [3], [4, 1]]), d.choice(INTEGERS), 0, shape[axis] - 1)
    return p.gather(x, d.input(p, index), axis - len(shape) * (not is_legacy(p) and d.flag()))


@family()
def embedding(p, d):
    rows = d.randint(2, 5)
    x = d.tensor(p, d.shape(1, 3), d.choice(INTEGERS), low=0, high=rows - 1)
    table = weight(p, rows, d.randint(1, 4), dtype=d.choice(FLOATS))
    padding = d.choice([None, d.randrange(-rows, rows)])
    return p.nn.functional.embedding(x, table, padding_idx=padding, sparse=d.flag())


@family()
def fill(p, d):
    def value(dtype):
        if "float" in dtype:
            return d.choice([d.number(), d.number(), math.inf, -math.inf, math.nan, 1e-40])
        return d.flag() if dtype == "bool" else d.choice([d.randint(-9, 9), 2**24 + 1, 2.7])

    first, second, third = (d.choice([*NUMBERS, "bool"]) for _ in range(3))
    x, shape = d.tensor(p, d.shape(), first), d.shape(0, 2)
    return [
        p.full(d.sizes(p, d.shape()), d.scalar(p, value(first), first), first),
        p.full_like(x, value(second), second),
        p.assign(d.values(shape, third, -(2**25), 2**25)),
    ]


@family()
def fill_for_batch(p, d):
    rows, rest, shape = d.randint(3, 5), d.shape(0, 2), d.shape(1)
    lod = d.lod(2, rows) if is_legacy(p) and d.flag(0.4) else None
    x, dtype = d.input(p, d.values([rows, *rest]), lod=lod), d.choice(NUMBERS)
    axes = {"input_dim_idx": d.randint(0, len(rest)), "output_dim_idx": d.randrange(len(shape))}
    options = {"shape": shape, "dtype": getattr(p, dtype), "value": d.number(), **axes}
    options |= {} if is_legacy(p) else {"place": p.CPUPlace()}
    kind = "fill_constant_batch_size_like:full_batch_size_like"
    return operator(p, kind, {"Input": x}, [f"Out:{dtype}"], **options)


@family()
def arange(p, d):
    dtype = d.choice(NUMBERS)
    start, step = (d.randint(-9, 9) if "int" in dtype else d.number() for _ in range(2))
    step = step or 1
    end = start + step * d.choice([d.randint(1, 9), d.uniform(1, 9)])
    bounds = [int(n) if "int" in dtype else n for n in (start, end, step)]
    return p.arange(*(d.scalar(p, n, dtype) for n in bounds), dtype=dtype)


@family()
def bipartite_match(p, d):
    rows = d.randint(4, 9)
    dist = d.values([rows, d.randint(1, 7)], d.choice(FLOATS), 0, 1)
    x = d.input(p, dist * (dist > 0.3), lod=d.lod(3, rows) if d.flag() else None)
    options = {
        "match_type": d.choice(["bipartite", "per_prediction"]),
        "dist_threshold": d.random(),
    }
    outputs = ["ColToRowMatchIndices:int32", "ColToRowMatchDist"]
    return operator(p, "bipartite_match", {"DistMat": x}, outputs, **options)


@family()
def box_clip(p, d):
    rows, images, dtype = d.randint(4, 9), d.randint(1, 3), d.choice(FLOATS)
    boxes = d.input(p, d.boxes([rows], dtype) - 2, lod=d.lod(images, rows))
    info = d.tensor(p, [images, 3], dtype, low=0.5, high=4)
    return operator(p, "box_clip", {"Input": boxes, "ImInfo": info}, ["Output"])


@family("encode", "decode")
def box_coder(p, d, kind):
    dtype, encode, axis, how = d.choice(FLOATS), kind == "encode", d.randint(0, 1), d.randrange(3)
    dtype = dtype if encode or how != 1 else "float32"  # Paddle would read the list as float64
    shape = d.ints(2, 1, 5)
    count = shape[1 if encode or axis == 0 else 0]
    targets = d.boxes(shape[:1], dtype) if encode else d.values([*shape, 4], dtype, -1, 1)
    inputs = {"PriorBox": d.input(p, d.boxes([count], dtype))}
    inputs["PriorBoxVar"] = d.tensor(p, [count, 4], dtype, low=0.1, high=1) if how == 0 else None
    inputs["TargetBox"] = d.input(p, targets, [0.3] * (targets.ndim - 1) + [0])
    options = {"code_type": f"{kind}_center_size"}
    options |= {"box_normalized": d.flag(), "axis": axis}
    options["variance"] = [d.uniform(0.1, 1) for _ in range(4 * (how == 1))]
    return operator(p, "box_coder", inputs, ["OutputBox"], **options)


@family()
def prior_box(p, d):
    x, image = (d.tensor(p, [1, 1, *d.ints(2, *sizes)]) for sizes in ((1, 4), (8, 30)))
    least = [d.uniform(1, 9) for _ in range(d.randint(1, 2))]
    options = {
        "min_sizes": least,
        "max_sizes": [n + d.uniform(1, 9) for n in least] if d.flag() else [],
        "aspect_ratios": d.choices([1.0, 2.0, 0.5, 3.0, d.uniform(0.2, 4)], k=d.randint(1, 3)),
        "variances": [d.uniform(0.1, 1) for _ in range(4)],
        **{name: d.flag() for name in ("flip", "clip")},
        **{name: d.choice([0.0, d.uniform(1, 9), 4.0]) for name in ("step_w", "step_h")},
        "offset": d.random(),
        "min_max_aspect_ratios_order": d.flag(),
    }
    return operator(p, "prior_box", {"Input": x, "Image": image}, ["Boxes", "Variances"], **options)


@family()
def yolo_box(p, d):
    batch, anchors, classes, aware = *d.ints(3, 1, 3), d.flag()
    x = d.tensor(p, [batch, anchors * (5 + classes + aware), *d.ints(2, 1, 4)], low=-2, high=2)
    inputs = {"X": x, "ImgSize": d.tensor(p, [batch, 2], "int32", low=20, high=90)}
    options = {"anchors": d.ints(2 * anchors, 2, 30), "class_num": classes}
    options |= {"conf_thresh": d.uniform(0, 0.7), "downsample_ratio": d.choice([8, 16, 32])}
    options |= {"clip_bbox": d.flag(), "scale_x_y": d.uniform(1, 1.3)}
    options |= {"iou_aware": aware, "iou_aware_factor": d.random()}
    return operator(p, "yolo_box", inputs, ["Boxes", "Scores"], **options)


@family("batch", "regions")
def multiclass_nms(p, d, kind):
    images, classes, rows, dtype = *d.ints(2, 1, 3), d.randint(4, 12), d.choice(FLOATS)
    lod = d.lod(images, rows)
    counted = d.flag(0.5 if is_legacy(p) else 1) if kind == "regions" else d.flag(0.2)
    shapes = (
        ([images, rows], [images, classes, rows]) if kind == "batch" else ([rows, classes],) * 2
    )
    boxes, scores = d.boxes(shapes[0], dtype), d.values(shapes[1], dtype, 0, 1)
    inputs = {
        "BBoxes": d.input(p, boxes, lod=lod if kind == "regions" and not counted else None),
        "Scores": d.input(p, scores.round(1) if d.flag() else scores),
        "RoisNum": d.input(p, np.diff(lod).astype("int32")) if counted else None,
    }
    options = {"score_threshold": d.uniform(0, 0.7)}
    options |= {name: d.choice([-1, d.randint(1, 9)]) for name in ("nms_top_k", "keep_top_k")}
    options |= {"nms_threshold": d.random(), "normalized": d.flag()}
    options |= {"nms_eta": d.choice([1.0, d.uniform(0.5, 1)]), "background_label": d.randint(-1, 2)}
    return operator(p, "multiclass_nms3", inputs, NMS_OUTPUTS, **options)


@family(versions=(2,))
def retired_operators(p, d):
    rows, classes = d.ints(2, 2, 5)
    boxes, others = (d.input(p, d.boxes([n])) for n in (rows, d.randint(1, 4)))
    scores = d.tensor(p, [rows, classes], low=0, high=1)
    label = d.tensor(p, [rows, 1], "int64", low=0, high=classes - 1)
    inputs = {"PriorBox": boxes, "PriorBoxVar": weight(p, 4, positive=True), "BoxScore": scores}
    inputs["TargetBox"] = d.tensor(p, [rows, 4 * classes], low=-2, high=2)
    outputs = ["DecodeBox", "OutputAssignBox"]
    return [
        *legacy(p, "iou_similarity", {"X": boxes, "Y": others}, box_normalized=d.flag()),
        *legacy(p, "box_decoder_and_assign", inputs, outputs, box_clip=d.uniform(0, 2)),
        *legacy(p, "bpr_loss", {"X": scores, "Label": label}, ["Y"]),
    ]
