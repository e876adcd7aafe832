"""The programs that real Paddle exports and runs for the tests. Importing this needs no Paddle.

A case is a function of the `paddle` module and its inputs. In an input's shape, -n is an open
dimension, which is run at n and at n + `growth`.
"""

import random
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from .building import NMS_OUTPUTS, as_boxes, is_legacy, legacy, operator, weight


class Case(NamedTuple):
    build: Callable
    shapes: tuple
    dtypes: tuple
    versions: tuple
    lod: bool
    growth: int


CASES = {}
# These have many kernels of dynamic size, which are slow to compile. `pytest -m full` runs them.
SLOW = ("pool2d_open", "conv2d_transpose_open")


def case(name, build, *shapes, dtype="float32", versions=(2, 3), lod=False, growth=3):
    """`dtype` may list one for each input. With `lod`, the first input's rows are three images."""
    dtypes = (dtype,) * len(shapes) if isinstance(dtype, str) else dtype
    CASES[name] = Case(build, shapes, dtypes, versions, lod, growth)


def pool(p, x, ksize, **given):
    """pool2d itself, because `paddle.nn` does not reach all of its attributes."""
    attributes = {
        "strides": [1, 1],
        "paddings": [0, 0],
        "ceil_mode": False,
        "exclusive": True,
        "data_format": "NCHW",
        "pooling_type": "avg",
        "global_pooling": False,
        "adaptive": False,
        "padding_algorithm": "EXPLICIT",
    } | given
    return operator(p, "pool2d", {"X": x}, ksize=ksize, **attributes)[0]


def random_pools(seed):
    def build(p, x):
        rng, results = random.Random(seed), []
        for _ in range(8):
            ksize = [rng.randint(3, 4), rng.randint(3, 4)]
            attributes = {
                "strides": [rng.randint(1, 2), rng.randint(1, 3)],
                "paddings": [rng.randint(0, 1), rng.randint(0, 1), rng.randint(0, 2), 0],
                "ceil_mode": rng.random() < 0.5,
                "exclusive": rng.random() < 0.4,
                "data_format": rng.choice(["NCHW", "NHWC"]),
                "pooling_type": rng.choice(["max", "avg", "avg"]),
                "adaptive": rng.random() < 0.2,
                "padding_algorithm": rng.choice(["EXPLICIT", "EXPLICIT", "SAME", "VALID"]),
            }
            # Paddle's adaptive maximum is wrong, so test_convert.py checks ours against NumPy.
            attributes["adaptive"] &= attributes["pooling_type"] == "avg"
            results.append(pool(p, x, ksize, **attributes))
        return results

    return build


def random_convolutions(seed):
    def build(p, x):
        rng, results = random.Random(seed), []
        for padding in ("SAME", "VALID", [1, 2], [0, 1, 2, 1]):
            groups = rng.choice([1, 2, 6])
            attributes = {
                "stride": [rng.randint(1, 3), rng.randint(1, 2)],
                "dilation": [rng.randint(1, 2), rng.randint(1, 2)],
                "data_format": rng.choice(["NCHW", "NHWC"]),
            }
            kernel = weight(p, 12, 6 // groups, rng.randint(1, 3), rng.randint(2, 3))
            results.append(
                p.nn.functional.conv2d(x, kernel, padding=padding, groups=groups, **attributes)
            )
        return results

    return build


def batch_norm(p, x, channels, **attributes):
    statistics = [weight(p, channels, positive=True) for _ in range(4)]
    return p.nn.functional.batch_norm(x, *statistics, epsilon=0.001, **attributes)


def shared_batch_norm(p, x):
    statistics = [weight(p, 3, positive=True) for _ in range(4)]
    return p.nn.functional.batch_norm(p.nn.functional.batch_norm(x, *statistics), *statistics)


def same_then_residual(p, x):
    y = p.nn.functional.conv2d(x, weight(p, 3, 3, 3, 3), stride=2, padding="SAME")
    y = y + p.nn.functional.conv2d(x, weight(p, 3, 3, 1, 1), stride=2)
    return pool(p, y, [2, 3], adaptive=True)


def skip_connection(p, x):
    """A dynamic dimension meets one computed from it. They agree because the size is even."""
    f = p.nn.functional
    x = f.conv2d(x, weight(p, 4, 1, 3, 3), padding=1)
    below = f.interpolate(f.max_pool2d(x, 2), scale_factor=2)
    return f.conv2d(x + below, weight(p, 4, 4, 1, 1))


for seed in range(2):
    case(f"pool2d_random_{seed}", random_pools(seed), (2, 7, 8, 9))
    case(f"conv2d_random_{seed}", random_convolutions(seed), (2, 6, 7, 6))
case(
    "pool2d_open_height",
    lambda p, x: [
        pool(p, x, [3, 2], strides=[2, 1], padding_algorithm="SAME"),
        pool(p, x, [3, 2], strides=[2, 2], ceil_mode=True, pooling_type="max"),
    ],
    (1, 2, -7, 4),
)
case("pool2d_open", random_pools(2), (-1, -7, -8, -9))
case("conv2d_open", random_convolutions(2), (-1, 6, -7, 6))
case("skip_connection", skip_connection, (1, 1, -4, -6), growth=2)
case("conv2d_same_open", same_then_residual, (1, 3, -8, -9))
case(
    "pool2d_global",
    lambda p, x: [
        pool(p, x, [2, 2], global_pooling=True, paddings=[1, 1]),
        pool(p, x, [2, 2], global_pooling=True, pooling_type="max", data_format="NHWC"),
        pool(p, x, [1, 1], adaptive=True),
        pool(p, x, [1, 1], adaptive=True, global_pooling=True),
    ],
    (-2, 3, -5, 4),
)
case(
    "depthwise_conv2d",
    lambda p, x: p.nn.functional.conv2d(x, weight(p, 4, 1, 3, 3), weight(p, 4), 1, 1, groups=4),
    (-1, 4, 5, 5),
)
case(
    "batch_norm",
    lambda p, x, y: [
        batch_norm(p, x, 3),
        batch_norm(p, x, 5, data_format="NHWC"),
        batch_norm(p, y, 4, data_format="NC"),
    ],
    (-2, 3, 4, 5),
    (3, 4),
)
# Paddle 2 cannot run this one after saving it.
case(
    "batch_norm_batch_statistics",
    lambda p, x: batch_norm(p, x, 3, use_global_stats=False),
    (-2, 3, 4, 5),
    versions=(3,),
)
case("batch_norm_shared", shared_batch_norm, (2, 3, 2, 2))
case(
    "batch_norm_computed_statistics",
    lambda p, x, m: p.nn.functional.batch_norm(x, m, m * m, m + m, -m),
    (2, 3, 2, 2),
    (3,),
)
case("relu", lambda p, x: p.nn.functional.relu(x), (-2, 5))
case("arithmetic", lambda p, x, y: [x + y, x - y, x * y], (-2, 1, -4), (-2, 3, -4))
case("arithmetic_int64", lambda p, x, y: [x + y, x * y, x * 3 + 1], (2, 3), (3,), dtype="int64")
case("number_over_tensor", lambda p, x: 2.5 / x, (3, -2))
case("zero_d", lambda p, x: [x + x, x * 2, p.flatten(x), p.nn.functional.softmax(x)], ())
case(
    "scale",
    lambda p, x, s: [p.scale(x, 0.1, 2.5), p.scale(x, -3, 0.5, False), p.scale(x, s, 1.0)],
    (-2, 3),
    (1,),
)
case("scale_float64", lambda p, x: p.scale(x, 0.5, 0.25), (4,), dtype="float64")
case(
    "matmul",
    lambda p, x, y, v: [
        p.matmul(x, y),
        p.matmul(y, x, transpose_x=True, transpose_y=True),
        p.matmul(x, v, transpose_y=True),
        p.matmul(v, y),
        p.matmul(v, v),
    ],
    (-2, 1, 3, -4),
    (5, -4, 2),
    (-4,),
)
case("flatten", lambda p, x: [p.flatten(x), p.flatten(x, 1, -2), p.flatten(x, -2)], (-2, 3, -4, 5))
case(
    "reshape",
    lambda p, x: [p.reshape(x, shape) for shape in ([0, -1], [-1, 6], [2, 0, -1])],
    (-2, 3, 4),
)
case("unsqueeze", lambda p, x: [p.unsqueeze(x, [0, -1, 2]), p.unsqueeze(x, [1, 1])], (-2, 3))
case("transpose", lambda p, x: p.transpose(x, [2, 0, 1]), (-2, 3, 4))
case("softmax", lambda p, x: [p.nn.functional.softmax(x, a) for a in (0, -1)], (-2, 3, 4))
case("cast", lambda p, x: [p.cast(x * 9, d) for d in ("int32", "bool", "float64")], (-6,))
case("assign", lambda p, x: p.assign(x), (3,))
case(
    "full",
    lambda p, x: [
        x + p.full([], 0.3),
        p.full([2], -7, "int64"),
        p.full([40, 50], 1.5, "float64"),
        p.full([1], True, "bool"),
    ],
    (3,),
)
case(
    "dropout",
    lambda p, x: [
        p.nn.functional.dropout(x, 0.2, training=False, mode=mode)
        for mode in ("upscale_in_train", "downscale_in_infer")
    ],
    (-2, 3),
)
case(
    "legacy_elementwise_axis",
    lambda p, x, y: [
        *legacy(p, "elementwise_add", {"X": x, "Y": y}, axis=1),
        *legacy(p, "elementwise_sub", {"X": y, "Y": x}, axis=0),
        *legacy(p, "elementwise_mul", {"X": x, "Y": y}, axis=2),
    ],
    (3, 3, 3),
    (3,),
    versions=(2,),
)
case(
    "legacy_products",
    lambda p, x, y: [
        *legacy(p, "mul", {"X": x, "Y": weight(p, 12, 5)}, x_num_col_dims=1),
        *legacy(p, "mul", {"X": x, "Y": weight(p, 2, 2, 5)}, x_num_col_dims=2, y_num_col_dims=2),
        *legacy(p, "mul", {"X": x, "Y": weight(p, 4, 2, 5)}, x_num_col_dims=2),
        *legacy(p, "mean", {"X": y}),
        *legacy(p, "transpose", {"X": y}, axis=[1, 0]),
        *legacy(p, "matmul", {"X": x, "Y": y}, transpose_Y=True, alpha=0.5),
    ],
    (-2, 3, 4),
    (6, 4),
    versions=(2,),
)


def activations(p, x, bound):
    f = p.nn.functional
    plain = [f.relu6, f.hardswish, f.hardsigmoid, f.swish, f.silu, f.gelu, f.sigmoid, p.erf]
    return [
        *(function(x * 4) for function in plain),
        f.hardsigmoid(x, 0.3, 0.4),
        f.gelu(x, approximate=True),
        f.leaky_relu(x, 0.2),
        f.prelu(x, weight(p, 1)),
        f.prelu(x, weight(p, 3)),
        f.prelu(x, weight(p, 4), data_format="NHWC"),
        p.clip(x, -0.5, 0.25),
        p.clip(x, max=0.25),
        p.clip(p.log(x), -0.5, 0.25),
        p.clip(x, -p.abs(bound), p.abs(bound)),
    ]


def elementwise(p, x, y):
    names = ("equal", "not_equal", "less_than", "less_equal", "greater_than", "greater_equal")
    logic = [f"{kind}_{name}" for kind in ("logical", "bitwise") for name in ("and", "or", "xor")]
    return [
        *(f(x) for f in (p.ceil, p.floor, p.cos, p.sin, p.exp, p.square)),
        *(f(p.abs(x)) for f in (p.log, p.sqrt, p.rsqrt)),
        p.tanh(x) + 100,
        *(f(x, y) for f in (p.maximum, p.minimum, p.divide, p.remainder)),
        *(getattr(p, name)(p.floor(x), p.floor(y)) for name in names),
        *(getattr(p, name)(x > 0, y > 0) for name in logic),
        p.logical_not(x > 0),
        p.where(x > 0, x, x * 2),
    ]


def random_transposed_convolutions(seed):
    def build(p, x):
        rng, results = random.Random(seed), []
        for padding in ("SAME", "VALID", [1, 2], [0, 1, 2, 1], [3, 0]):
            groups, stride = rng.choice([1, 2, 6]), [rng.randint(1, 3), rng.randint(2, 3)]
            attributes = {
                "output_padding": [rng.randrange(n) for n in stride] if rng.random() < 0.5 else 0,
                "dilation": [rng.randint(1, 2), rng.randint(1, 2)],
                "data_format": rng.choice(["NCHW", "NHWC"]) if x.shape[-1] == 6 else "NCHW",
            }
            kernel = weight(p, 6, rng.randint(1, 2), rng.randint(2, 3), rng.randint(2, 3))
            convolve = p.nn.functional.conv2d_transpose
            results.append(convolve(x, kernel, None, stride, padding, groups=groups, **attributes))
        return results

    return build


def resizes(mode, layouts):
    def build(p, x):
        count, results = len(x.shape) - 2, []
        targets = [
            {"size": [9, 4, 3][:count]},
            {"size": [1, 11, 2][:count]},
            {"scale_factor": 2},
            {"scale_factor": [1.7, 0.6, 3.0][:count]},
        ]
        samplings = [{}, {"align_corners": True}, {"align_mode": 1}]
        for i, target in enumerate(targets):
            for j, sampling in enumerate(samplings[: {"nearest": 1, "bicubic": 2}.get(mode, 3)]):
                options = {"mode": mode, "data_format": layouts[(i + j) % 2], **target, **sampling}
                results.append(p.nn.functional.interpolate(x, **options))
        return results

    return build


def shape_arithmetic(p, x):
    n, _, h, w = (p.shape(x)[i] for i in range(4))
    return [
        p.reshape(x, [n, 3, h * w]),
        p.reshape(x, [n, -1, w]),
        p.reshape(x, p.concat([p.shape(x)[:2], p.full([1], -1, p.shape(x).dtype)])),
        p.full([n, h // 2 + 1], 1.5),
        p.expand(x[:, :1], [n, 2, -1, w]),
        p.tile(x, [2, n]),
        p.arange(1, w * 2, 3, dtype="int64"),
        x[:, :, : h - 1, w // 2 :],
        p.nn.functional.interpolate(x, size=[h * 2, w + 1], mode="bilinear"),
        p.shape(x),
        x * p.cast(h, "float32"),
    ]


def shapes_from_data(p, x):
    k = p.cast(p.sum(p.cast(x[0] > 0, "int32")) % 2, "int32") + 1  # 1 or 2
    return [
        p.reshape(x, [k, -1]),
        p.reshape(x, p.stack([k - k - 1, k * 2])),
        p.full([k, 2], 7, "int64"),
        x[:, -k:],
        x[k - 1],
        p.arange(k + 2, dtype="int32"),
        p.arange(0, p.cast(k, "float32"), 0.3, dtype="float32"),
        p.tile(x, [k, 1]),
        p.nn.functional.interpolate(x.unsqueeze([0, 1]), size=[k + 1, k * 3]),
    ]


def slices(p, x):
    return [
        p.slice(x, [0, 2], [1, -3], [100, -1]),
        p.slice(x, [1], [-100], [2]),
        x[-1],
        x[0, 1, 2],
        x[:, 1:, ::2],
        x[::-1, :, 4:0:-2],
        p.strided_slice(x, [2], [-1], [-4], [-1]),
        *p.split(x, 2, axis=1),
        *p.split(x, [1, -1, 2], axis=-1),
    ]


def backward_slices(p, x):
    """The two versions of Paddle differ on each of these."""
    minus_one = p.cast(p.sum(x) * 0 - 1, "int32").reshape([1])
    return [p.strided_slice(x, [0], [3], end, [-1]) for end in ([-100], [-1], minus_one)]


def joins(p, x, y):
    return [
        p.concat([x, y, x], axis=-1),
        p.concat([x, x * 2]),
        p.stack([x, -x], axis=-1),
        p.squeeze(x, [1]),
        p.squeeze(x, [-2, 2]),
        p.squeeze(y),
        p.full_like(x, 2.5),
        p.ones_like(x, "int64"),
        x + p.assign(np.array([1, 2.5, 3], "float32")),
    ]


def reductions(p, x):
    return [
        *(f(x, 1, keepdim=True) for f in (p.mean, p.max)),
        *(f(x) for f in (p.mean, p.max)),
        p.min(x, [0, -1]),
        p.sum(x, [0, 2], keepdim=True),
        p.sum(x > 0, 1),
        p.argmax(x, -1),
        p.argmax(x, keepdim=True),
        p.argmin(x, 0, keepdim=True, dtype="int32"),
    ]


def layer_norms(p, x):
    norm, dtype = p.nn.functional.layer_norm, x.dtype.name.lower().replace("fp", "float")
    return [
        norm(x, [5], weight(p, 5, dtype=dtype), weight(p, 5, dtype=dtype), 0.001),
        norm(x + 100, [4, 5], weight(p, 20, dtype=dtype)),
        norm(x, [5]),
    ]


def lookups(p, x):
    table, rows = weight(p, 7, 3), p.abs(x) % 7
    return [
        p.nn.functional.embedding(rows, table),
        p.nn.functional.embedding(rows, table, padding_idx=-2),
        p.gather(table, rows[0]),
        p.gather(table, rows[:, :1] % 3, axis=1),
        p.gather(table, rows[0, 0]),
    ]


def maxima(p, x):
    f = p.nn.functional
    return [
        *f.adaptive_max_pool2d(p.floor(x), [3, 4], return_mask=True),
        *f.max_pool2d(x, [3, 2], 2, [1, 0], return_mask=True),
        f.adaptive_avg_pool2d(x, [2, 3]),
        f.adaptive_avg_pool2d(x, [13, 2]),
    ]


def global_maxima(p, x, adaptive):
    options = {"ksize": [2, 2], "strides": [2, 2], "paddings": [1, 1], "global_pooling": True}
    options |= {"adaptive": adaptive} | ({} if is_legacy(p) else {"ceil_mode": False})
    return operator(p, "max_pool2d_with_index", {"X": x}, ["Out", "Mask:int32"], **options)


def volumes(p, x):
    f = p.nn.functional
    return [
        f.max_pool3d(x, [2, 3, 2], 2, [0, 1, 1], ceil_mode=True),
        f.avg_pool3d(x, 2, [1, 2, 1], 1, exclusive=False, data_format="NDHWC"),
        f.interpolate(x, [2, 3, 4], mode="area", data_format="NCDHW"),
        f.interpolate(x, scale_factor=1.5, mode="nearest", data_format="NCDHW"),
    ]


case("activations", activations, (-2, 3, 2, 4), (1,))
case("elementwise", elementwise, (2, 8), (8,))
case(
    "integer_division",
    lambda p, x, y: [x // (y * 2 + 1), x % (y * 2 + 1), x // 7, p.bitwise_xor(x, y), p.clip(x, 0)],
    (-9,),
    (-9,),
    dtype="int32",
)
case("conv2d_transpose_random", random_transposed_convolutions(0), (2, 6, 7, 6))
case("conv2d_transpose_open", random_transposed_convolutions(1), (1, 6, -7, 5))
case(
    "conv2d_transpose_doubling",
    lambda p, x: p.nn.functional.conv2d_transpose(x, weight(p, 2, 3, 2, 2), stride=2),
    (1, 2, -3, -4),
)
case(
    "conv2d_transpose_size",
    lambda p, x: [
        p.nn.functional.conv2d_transpose(x, weight(p, 4, 2, 3, 3), stride=2, output_size=[8, 11]),
        p.nn.functional.conv2d_transpose(x, weight(p, 4, 1, 2, 2), stride=2, groups=4),
    ],
    (1, 4, 3, 5),
)
for mode in ("nearest", "bilinear", "bicubic"):
    case(f"resize_{mode}", resizes(mode, ["NCHW", "NHWC"]), (2, 5, 7, 6))
for mode in ("nearest", "bilinear"):
    case(f"resize_{mode}_open", resizes(mode, ["NCHW", "NCHW"]), (1, 2, -7, -6))
case(
    "resize_rounding",
    lambda p, x, s: [
        *(p.nn.functional.interpolate(x, scale_factor=f) for f in (0.7, 1.1, 3, 1 / 3, 1.001)),
        *(p.nn.functional.interpolate(x, size=size) for size in ([41, 82], [246, 14], [27, 135])),
        p.nn.functional.interpolate(x, scale_factor=p.abs(s) + 0.5, mode="bilinear"),
    ],
    (1, 1, 90, 50),
    (2,),
)
case("resize_linear", resizes("linear", ["NCW", "NWC"]), (2, 5, -7))
case("resize_trilinear", resizes("trilinear", ["NCDHW", "NDHWC"]), (1, 3, 4, 5, 3))
case("shape_arithmetic", shape_arithmetic, (-2, 3, -4, -5))
case("shapes_from_data", shapes_from_data, (-2, 4))
case("slices", slices, (3, 4, 6))
case("slices_open", slices, (-3, 4, -6))
case("slices_backward", backward_slices, (-5,))
case("joins", joins, (-2, 1, 3), (-2, 1, -4))
case("reductions", reductions, (-2, 3, -4))
case("layer_norm", layer_norms, (-2, 4, 5))
case("layer_norm_float64", layer_norms, (2, 4, 5), dtype="float64")
case("lookups", lookups, (-2, 9), dtype="int64")
case("maxima", maxima, (1, 2, 8, 9))
case("maxima_open", maxima, (-1, 2, -7, -6))
case(
    "maxima_global",
    lambda p, x: global_maxima(p, x, True) + global_maxima(p, x, False),
    (1, 2, 3, 4),
)
case(
    "maxima_of_nothing",
    lambda p, x: p.nn.functional.max_pool2d(x, [1, 2], [1, 2], [0, 1], True, ceil_mode=True)[1],
    (1, 1, 2, 7),
    versions=(3,),
)
case("volumes", volumes, (1, 3, -4, 5, 6))


def matches(p, dist):
    outputs = ["ColToRowMatchIndices:int32", "ColToRowMatchDist"]
    options = {"match_type": "per_prediction", "dist_threshold": 0.25}
    return operator(p, "bipartite_match", {"DistMat": dist * 2}, outputs, **options)


def clipped_boxes(p, boxes, info):
    return operator(p, "box_clip", {"Input": boxes * 9, "ImInfo": p.exp(info)}, ["Output"])


def coded_boxes(p, x, y):
    coder, priors = p.vision.ops.box_coder, as_boxes(p, x)
    encoded = coder(priors, [0.1, 0.2, 0.3, 0.4], as_boxes(p, y), box_normalized=False)
    return [encoded, coder(priors, p.abs(x), encoded * 0.1, "decode_center_size")]


def detections(p, x, scores):
    inputs = {"BBoxes": as_boxes(p, x), "Scores": scores, "RoisNum": None}
    options = {"score_threshold": 0.7, "nms_top_k": 6, "keep_top_k": 5, "nms_threshold": 0.2}
    options |= {"normalized": False, "nms_eta": 1.0, "background_label": 1}
    return operator(p, "multiclass_nms3", inputs, NMS_OUTPUTS, **options)


def region_detections(p, x, scores):
    """Paddle 2 splits the rows by their LoD, and Paddle 3 by counts, one of which is 0."""
    counts = p.concat([p.assign(np.array([2, 0], "int32")), p.shape(x)[:1].astype("int32") - 2])
    inputs = {"BBoxes": x, "Scores": scores, "RoisNum": None if is_legacy(p) else counts}
    options = {"score_threshold": -0.5, "nms_top_k": 4, "keep_top_k": 4, "nms_threshold": 0.2}
    options |= {"normalized": False, "nms_eta": 1.0, "background_label": 1}
    return operator(p, "multiclass_nms3", inputs, NMS_OUTPUTS, **options)


def retired_operators(p, x, deltas, scores, label):
    boxes, variance = as_boxes(p, x), weight(p, 4, positive=True)
    inputs = {"PriorBox": boxes, "PriorBoxVar": variance, "TargetBox": deltas, "BoxScore": scores}
    return [
        *legacy(p, "iou_similarity", {"X": boxes, "Y": boxes[:2]}, box_normalized=False),
        *legacy(
            p, "box_decoder_and_assign", inputs, ["DecodeBox", "OutputAssignBox"], box_clip=1.0
        ),
        *legacy(p, "bpr_loss", {"X": scores, "Label": p.abs(label) % 3}, ["Y"]),
    ]


case("bipartite_match", matches, (-6, 5), lod=True)
case("bipartite_match_one_image", matches, (-6, 5))
case("box_clip", clipped_boxes, (-6, 4), (3, 3), lod=True)
case("box_coder", coded_boxes, (-5, 4), (-3, 4))
case(
    "prior_box",
    lambda p, x, image: list(
        p.vision.ops.prior_box(x, image, [2.0], [5.0], [2.0], flip=True, steps=[3.0, 4.0])
    ),
    (1, 1, -2, 3),
    (1, 3, -9, 12),
)
case(
    "yolo_box",
    lambda p, x, size: list(p.vision.ops.yolo_box(x, p.abs(size) + 9, [3, 4, 9, 7], 2, 0.4, 8)),
    (-2, 14, 3, 3),
    (-2, 2),
    dtype=("float32", "int32"),
)
case("multiclass_nms", detections, (-2, 9, 4), (-2, 3, 9))
case("multiclass_nms_lod", region_detections, (-9, 3, 4), (-9, 3), versions=(2,), lod=True)
case("multiclass_nms_rois_num", region_detections, (-9, 3, 4), (-9, 3), versions=(3,))
case(
    "retired_operators",
    retired_operators,
    *((-5, n) for n in (4, 12, 3, 1)),
    dtype=("float32", "float32", "float32", "int64"),
    versions=(2,),
)
