"""A call of each operator of Relax and TOPI, in each layout, for the sweep over dtypes.

A row is the operator's name and its arguments. `T` is a tensor of the dtype that is being tried, an
array is a tensor as it is, and a dict at the end holds the keywords.
"""

import dataclasses

import numpy as np
from tvm import tirx

DTYPE = object()  # the name of the dtype that is being tried


@dataclasses.dataclass(frozen=True)
class T:
    """Its values are positive if it is a divisor, a shift, a variance or the like."""

    shape: tuple
    positive: bool = False


@dataclasses.dataclass(frozen=True)
class Scalar:
    value: int


X, POSITIVE, ROW, CHANNELS = T((3, 19)), T((3, 19), True), T((19,)), T((4,))
IMAGE, CUBE, ONE = T((2, 4, 6, 6)), T((2, 4, 5)), T((), True)
AT, PAIRS = np.int64([2, 0, 1]), np.int64([[0, 4], [2, 18]])
PICKS, LABELS = np.int64([[2, 0, 1], [1, 2, 0]]), np.int64([18, 0, 3])
ROIS, GRID = np.float32([[1, 0, 1, 4, 5]]), np.linspace(-1, 1, 24, dtype="float32")
_LIMITS = np.array(3), np.array(0.5, "float32"), np.array(0, "float32")
_SIZES = {"N": 2, "C": 4, "D": 3, "H": 6, "W": 5, "O": 6, "I": 4}
_DATA = {1: ["NCW", "NWC"], 2: ["NCHW", "NHWC"], 3: ["NCDHW", "NDHWC"]}
_WEIGHTS = {1: ["OIW", "WIO"], 2: ["OIHW", "HWIO"], 3: ["OIDHW", "DHWIO"]}


def _each(names, *arguments):
    return [(name, *arguments) for name in names.split()]


def _data(layout):
    return T(tuple(_SIZES[axis] for axis in layout))


def _weight(layout, **sizes):
    return T(tuple({**_SIZES, "D": 2, "H": 3, "W": 3, **sizes}[axis] for axis in layout))


_BOTH = [
    *_each("abs acos asin asinh atan atanh bitwise_not ceil cos cosh erf exp floor", X),
    *_each("isfinite isinf isnan logical_not negative round sigmoid sign sin sinh tan", X),
    *_each("tanh trunc nn.relu nn.softmax nn.log_softmax nn.softplus", X),
    *_each("acosh log rsqrt sqrt", POSITIVE),
    *_each("add atan2 bitwise_and bitwise_or bitwise_xor equal greater greater_equal", X, ROW),
    *_each("less less_equal log_add_exp logical_and logical_or logical_xor", X, ROW),
    *_each("maximum minimum multiply not_equal subtract", X, ROW),
    *_each("divide floor_divide floor_mod mod left_shift right_shift", X, POSITIVE),
    *_each("argmax argmin max min sum cumsum flip expand_dims", X, 1),
    *_each("prod cumprod", X, 0),
    ("power", POSITIVE, POSITIVE),
    ("broadcast_to", ROW, (3, 19)),
    ("clip", X, 1, 2),
    ("gather_nd", X, np.int64([[0, 2], [2, 1]])),
    ("index_put", X, [AT, AT], T((3,))),
    ("index_tensor", X, [AT, AT]),
    ("matmul", X, T((19, 5))),
    ("meshgrid", [ROW, CHANNELS], "ij"),
    ("repeat", X, 2, 1),
    ("reshape", X, (19, 3)),
    ("reverse_sequence", X, np.int64([4, 19, 1])),
    ("scatter_elements", X, PICKS, T((2, 3)), 0, "add"),
    ("split", X, [4], 1),
    ("squeeze", T((3, 1, 5))),
    ("stack", [X, X], 1),
    ("take", X, AT, 1),
    ("tile", X, [2, 2]),
    ("where", np.arange(57).reshape(3, 19) % 3 == 0, X, X),
    ("sort", X),
    ("argsort", X),
    ("topk", X, 2),
    ("eye", 3, 5, 1, DTYPE),
    ("hamming_window", 9, True, 0.54, 0.46, DTYPE),
    ("nn.batch_norm", IMAGE, CHANNELS, CHANNELS, CHANNELS, T((4,), True), 1),
    ("nn.group_norm", IMAGE, CHANNELS, CHANNELS, 2, 1, [2, 3]),
    ("nn.instance_norm", IMAGE, CHANNELS, CHANNELS, 1, [2, 3]),
    *_each("nn.layer_norm", X, ROW, ROW, [1]),
    ("nn.rms_norm", X, ROW, [1]),
    ("nn.prelu", IMAGE, CHANNELS),
    ("nn.nll_loss", X, LABELS, T((19,), True), "mean", -100),
    ("image.affine_grid", T((2, 2, 3)), (4, 5)),
    ("vision.get_valid_counts", T((2, 5, 6))),
    ("vision.roi_pool", IMAGE, ROIS, (2, 2), 1.0),
    *[("vision.roi_align", _data(x), ROIS, (2, 2), 1.0, {"layout": x}) for x in _DATA[2]],
    ("vision.all_class_non_max_suppression", T((1, 5, 4)), T((1, 2, 5)), *_LIMITS),
    ("vision.non_max_suppression", T((1, 5, 6), True), np.int32([5]), np.int32([range(5)])),
]


def _relax_windows():
    for rank, layouts in _DATA.items():
        for layout, kernel in zip(layouts, _WEIGHTS[rank], strict=True):
            x, how = _data(layout), {"data_layout": layout, "kernel_layout": kernel, "padding": 1}
            yield f"nn.conv{rank}d", x, _weight(kernel), how
            yield f"nn.conv{rank}d", x, _weight(kernel, I=2), how | {"groups": 2, "strides": 2}
            yield f"nn.conv{rank}d_transpose", x, _weight(kernel), how | {"strides": 2}
            for kind in ("max", "avg"):
                yield f"nn.{kind}_pool{rank}d", x, 2, 2, {"layout": layout, "ceil_mode": True}
            yield f"nn.adaptive_avg_pool{rank}d", x, 2, layout
            for method in ("nearest_neighbor", "linear", "cubic")[: (0, 3, 2)[rank - 1]]:
                yield f"image.resize{rank}d", x, (4,) * rank, {"layout": layout, "method": method}
    blocked = {"data_layout": "NCHW2c", "kernel_layout": "OIHW2o", "out_layout": "NCHW2c"}
    yield "nn.conv2d", T((1, 2, 5, 5, 2)), T((3, 4, 3, 3, 2)), blocked
    yield "nn.conv2d", IMAGE, _weight("OIHW"), {"out_layout": "NHWC"}
    yield "nn.max_pool2d", T((1, 2, 6, 6, 2)), 2, 2, {"layout": "NCHW2c"}
    yield "nn.avg_pool2d", IMAGE, 2, 2, {"out_layout": "NHWC"}


_HEADS, _HALVE = T((2, 5, 2, 4)), [(2, 2), (2, 2)]
RELAX = [
    *_BOTH,
    *_relax_windows(),
    *_each("flatten permute_dims square tril triu eye_like ones_like zeros_like size", X),
    *_each("nn.gelu nn.gelu_tanh nn.leakyrelu nn.selu nn.silu nn.dropout unique nonzero", X),
    *_each("grad.no_grad", X),
    *_each("mean median std variance", X, 1),
    *_each("ones zeros", (3, 19), DTYPE),
    *_each("grad.avg_pool2d_backward grad.max_pool2d_backward", T((2, 4, 3, 3)), IMAGE, *_HALVE),
    *[("nn.pad", X, [1, 2, 2, 1], m) for m in ("constant", "reflect", "replicate", "circular")],
    *[("astype", POSITIVE, to) for to in ("bool", "int8", "float16", "bfloat16", "float64")],
    ("arange", 1, 20, 1, DTYPE),
    ("bucketize", X, np.float32([-1, 0, 1])),
    ("collapse_sum_like", X, ROW),
    ("collapse_sum_to", X, (1, 19)),
    ("concat", [X, X], 1),
    ("dequantize", X, np.array(0.5, "float32"), np.array(1, "int8")),
    ("quantize", X, ONE, np.array(1, "int8")),
    ("dynamic_strided_slice", X, np.int64([0, 2]), np.int64([2, 99]), np.int64([1, 3])),
    ("einsum", [X, X], "ik,jk->ij"),
    ("ewise_fma", X, X, X),
    ("full", (3, 19), ONE),
    ("full_like", X, ONE),
    ("gather_elements", X, PICKS),
    ("grad.nll_loss_backward", ONE, X, LABELS),
    ("grad.take_backward", T((3, 3)), X, AT, 1),
    ("image.grid_sample", IMAGE, GRID.reshape(2, 2, 3, 2)),
    ("layout_transform", X, lambda i, j: (j // 4, i, j % 4), 0),
    ("nn.attention", _HEADS, _HEADS, _HEADS, {"causal_mask": "TopLeft"}),
    ("nn.attention_bias", _HEADS, _HEADS, _HEADS, T((2, 2, 5, 5))),
    ("nn.attention_var_len", *[T((1, 5, 2, 4))] * 3, np.int32([0, 5]), np.array(5, "int32")),
    ("nn.batch_flatten", IMAGE),
    ("nn.cross_entropy_with_logits", X, X),
    ("nn.pixel_shuffle", IMAGE, 2),
    ("one_hot", AT, Scalar(1), Scalar(0), 5),
    ("outer", ROW, CHANNELS),
    ("scatter_nd", X, PAIRS, T((2,)), "add"),
    ("slice_scatter", X, T((3, 4)), 2, 10, 2, 1),
    ("strided_slice", X, [1], [17], [2], [-3]),
    ("vision.multibox_transform_loc", T((1, 3, 5)), T((1, 20)), T((1, 5, 4))),
]


def _topi_windows():
    for rank, layouts in _DATA.items():
        one, two = [1] * rank, [2] * rank
        for layout, kernel in zip(layouts, _WEIGHTS[rank], strict=True):
            x, adaptive = _data(layout), f"nn.adaptive_pool{('1d', '', '3d')[rank - 1]}"
            yield "nn.conv", x, _weight(kernel, I=2), 2, 1, 1, 2, layout, kernel
            for kind in ("max", "avg"):
                yield f"nn.pool{rank}d", x, two, two, one, one * 2, kind, False, layout
                yield adaptive, x, two, kind, layout
            yield f"image.resize{rank}d", x, [0.0] * 2 * rank, [4] * rank, layout
    for layout, kernel in zip(_DATA[2], _WEIGHTS[2], strict=True):
        x, weight, suffix = _data(layout), _weight(kernel), layout.lower()
        offset = T(tuple({**_SIZES, "C": 18}[axis] for axis in layout))
        yield f"nn.conv2d_{suffix}", x, weight, 1, 1, 1, DTYPE
        tiled = T(tuple({**_SIZES, "H": 4, "W": 4}[axis] for axis in layout))  # whole tiles
        yield f"nn.conv2d_winograd_{suffix}", tiled, weight, (1, 1), 1, (1, 1), DTYPE
        yield f"nn.deformable_conv2d_{suffix}", x, offset, weight, 1, 1, 1, 1, 1, DTYPE
        yield f"nn.scale_shift_{suffix}", x, CHANNELS, CHANNELS
        yield "nn.global_pool", x, "avg", layout
        yield "nn.upsampling", x, 2, 2, layout, "bilinear"
        yield "nn.depth_to_space", x, 2, layout
        crops = np.float32([[0, 0, 1, 1]]), np.int32([1]), (3, 3)
        yield "image.crop_and_resize", x, *crops, layout, "bilinear", 0.0
    yield "nn.depthwise_conv2d_nchw", IMAGE, T((4, 2, 3, 3)), 1, 1, 1
    yield "nn.depthwise_conv2d_nhwc", _data("NHWC"), T((3, 3, 4, 2)), 1, 1, 1
    yield "nn.conv2d_hwcn", _data("HWCN"), _weight("HWIO"), 1, 1, 1
    blocked = T((1, 2, 5, 5, 4)), T((2, 2, 3, 3, 4, 4)), 1, 1, 1, "NCHW4c", "NCHW4c", DTYPE
    yield "nn.conv2d_NCHWc", *blocked
    yield "nn.conv2d_NCHWc_int8", blocked[0], T((2, 2, 3, 3, 1, 4, 4)), *blocked[2:]
    yield "nn.conv1d_transpose_ncw", _data("NCW"), _weight("IOW"), 2, 1, DTYPE, 0
    up = _weight("IOHW"), (2, 2), 1, DTYPE, (0, 0)
    yield "nn.conv2d_transpose_nchw", IMAGE, *up
    yield "nn.group_conv2d_transpose_nchw", IMAGE, *up, 2
    up = _weight("IODHW"), (2, 2, 2), 1, DTYPE, (0, 0, 0)
    yield "nn.conv3d_transpose_ncdhw", _data("NCDHW"), *up
    yield "nn.upsampling3d", _data("NCDHW"), 2, 2, 2
    yield "image.dilation2d_nchw", IMAGE, T((4, 3, 3)), 1, 1, 1
    yield "image.dilation2d_nhwc", _data("NHWC"), T((3, 3, 4)), 1, 1, 1
    shapes = (1, 4, 4, 2), (1, 6, 6, 2)
    yield "nn.depthwise_conv2d_backward_input_nhwc", T((3, 3, 2, 1)), T(shapes[0]), *shapes, 1, 0


_BITS = tirx.const(2**30, "int32"), tirx.const(1, "int32")
TOPI = [
    *_BOTH,
    *_topi_windows(),
    *_each("all any fast_erf fast_exp fast_tanh identity shape tensor_size transpose", X),
    *_each("nn.fast_softmax nn.flatten", X),
    *_each("log2 log10", POSITIVE),
    *_each("nn.pad nn.circular_pad nn.mirror_pad nn.reflect_pad nn.replicate_pad", X, [1, 2]),
    *_each("nn.dense", X, T((5, 19)), T((5,))),
    *[("cast", POSITIVE, to) for to in ("bool", "int8", "float16", "bfloat16", "float64")],
    ("adv_index", X, [AT, AT]),
    ("arange", 1, 20, 1, DTYPE),
    ("collapse_sum", X, (1, 19)),
    ("concatenate", [X, X], 1),
    ("dft", X, X, tirx.const(False)),
    ("dyn_tile", X, (6, 19), 2),
    ("dynamic_strided_slice", X, np.int64([0, 2]), np.int64([2, 8]), np.int64([1, 3]), (2, 2)),
    ("einsum", "ik,jk->ij", X, X),
    ("elemwise_sum", [X, X, X]),
    ("expand_like", ROW, X, [0]),
    ("fixed_point_multiply", X, *_BITS),
    ("full", (3, 19), DTYPE, 1),
    ("full_like", X, 1),
    ("gather", X, 0, PICKS),
    ("layout_transform", IMAGE, "NCHW", "NCHW2c"),
    ("matrix_set_diag", X, T((3,))),
    ("one_hot", AT, Scalar(1), Scalar(0), 5, -1, DTYPE),
    ("scatter_nd", X, PAIRS.T.copy(), T((2,)), "add"),
    ("searchsorted", T((1,)), X),
    ("sequence_mask", CUBE, np.int32([1, 2, 0, 2])),
    ("slice_scatter", X, T((3, 4)), 2, 10, 2, 1),
    ("sliding_window", X, 1, [3], [2]),
    ("sparse_to_dense", PAIRS, (3, 19), T((2,)), Scalar(0)),
    ("stft", X, 4, 2, 4, CHANNELS, False, True, (3, 3, 8, 2)),
    ("strided_set", X, T((2, 2)), np.int32([0, 2]), np.int32([2, 4])),
    ("strided_slice", X, [0, 17], [3, 2], [2, -3]),
    ("tensordot", X, X, ([1], [1])),
    ("trilu", X, tirx.const(1), True),
    ("unravel_index", T((3,), True), np.int32([3, 4])),
    ("nn.batch_matmul", CUBE, CUBE),
    ("nn.space_to_batch_nd", IMAGE, [2, 2], [0, 0], [0, 0]),
    ("nn.space_to_depth", IMAGE, 2),
    ("nn.binarize_pack", T((2, 64))),
    ("nn.binary_dense", T((2, 4), True), T((3, 4), True)),
    ("nn.bitserial_dense", T((2, 32), True), T((3, 32), True), 2, 2),
    ("nn.bitserial_conv2d_nhwc", T((1, 4, 4, 32), True), T((3, 3, 32, 2), True), 1, 1, 2, 2),
    ("nn.correlation_nchw", IMAGE, IMAGE, 1, 1, 1, 1, 1, True),
    ("nn.dilate", X, [2, 3]),
    ("nn.fifo_buffer", T((3, 2)), X, 1),
    ("nn.leaky_relu", X, 0.25),
    ("nn.lrn", IMAGE, 3),
    ("nn.lstm", CUBE, T((8, 5)), T((8, 2))),
    ("nn.matmul", X, X, None, None, True),
    ("nn.pool_grad", T((2, 4, 3, 3)), IMAGE, [2, 2], [2, 2], [0] * 4, "max"),
    ("nn.unpack_NCHWc_to_nchw", T((1, 2, 5, 5, 4)), DTYPE),
    ("image.grid_sample", IMAGE, GRID.reshape(2, 2, 3, 2)),
    ("vision.multibox_transform_loc", T((1, 3, 5)), T((1, 20)), T((1, 5, 4)), (1.0,) * 4),
]

# Where TVM's own answer means nothing, so that there is none to compare with.
_UNSIGNED = ("bool", "uint8", "uint16", "uint32", "uint64")
NO_REFERENCE = {
    # Its constant matrices have negative numbers, and for bfloat16 it stores their bits.
    "nn.conv2d_winograd_nchw": (*_UNSIGNED, "bfloat16"),
    "nn.conv2d_winograd_nhwc": (*_UNSIGNED, "bfloat16"),
    "nn.nll_loss": _UNSIGNED,  # it negates, and TVM takes it that nothing wraps around
    "stft": _UNSIGNED,  # it casts negative floats
    "nn.correlation_nchw": ("bool",),  # a mean of bools, which has no right value
}
