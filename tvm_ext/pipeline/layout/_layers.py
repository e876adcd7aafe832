"""Stock calls, read as layers."""

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeAlias

import numpy as np
import tvm
from tvm import relax, te, topi

from ..._log import LOG
from ..._machine import Machine
from ..._tirkit import size, static
from ...graph import Dataflow, Shape, array_of, dims, operator_of, shape_of
from ...ops import nn
from ...schedules.cpu import patches_of
from ..legalize import window_of
from ._integer_layers import integer_sums

_AXES = {"NCHW": (2, 3), "NHWC": (1, 2)}  # of the pixels
_MAX_PLANES = 4  # an NCHW input of so few channels, such as an image, is transposed as it is padded
# With fewer channels, Winograd's transforms cost more than they save.
_MIN_CHANNELS = 16
# Its weights are four times as large, and with fewer patches than this, reading them takes longer
# than the direct products do.
_MIN_PATCHES = 12
_MAX_WEIGHTS = 256 * 256  # pairs of channels, for when the number of patches is not known
_MAX_DILATION = 8  # likewise
_MAX_CHAIN = 5120  # channels, which its kernel adds one after another

# Of the result's shape and the layer's inputs, which all have their channels last.
Compute: TypeAlias = Callable[..., te.Tensor]


class Anchor(NamedTuple):
    """A stock call as a layer, with which the elementwise calls after it will be fused."""

    name: str
    inputs: Sequence[relax.Expr]
    compute: Compute
    is_image: bool = True  # its first input and its result are NCHW
    depth: int = 0  # the multiply-adds for each output
    scale: np.ndarray = np.ones(1)  # its result is yet to be multiplied by this, by channel
    shift: np.ndarray = np.zeros(1)  # and to have this added
    window: nn.Window | None = None
    groups: int = 1
    phases: int = 0  # of a transposed convolution, whose `window` is that of each
    reads_planes: bool = False
    has_weights: bool = False  # it sums products of float32 with its second input, in a tile
    prefers_planes: bool = False  # a transpose of its input would cost more than it gains

    @property
    def is_pointwise(self) -> bool:
        return self.is_image and self.name.startswith("conv1x1") and self.groups == 1


def _layout(call: relax.Call, name: str = "layout") -> str | None:
    """The layout of a call's input and result, if it is one that our layers take."""
    layout, shape = str(getattr(call.attrs, name)), dims(call.args[0])
    if layout not in _AXES or layout != call.attrs.out_layout:
        return None
    return layout if static(shape[layout.index("C")]) else None


def _weight_shape(call: relax.Call, order: str) -> tuple[list[int], list[int]] | None:
    """The weight's static shape with its axes in this order, and which axes those are."""
    given, shape = str(call.attrs.kernel_layout), [static(n) or 0 for n in dims(call.args[1])]
    if sorted(given) != sorted(order) or 0 in shape or min(call.attrs.padding) < 0:
        return None
    axes = [given.index(axis) for axis in order]
    return [shape[axis] for axis in axes], axes


def _permuted(x: te.Tensor, axes: list[int]) -> te.Tensor:
    return x if axes == sorted(axes) else topi.transpose(x, axes)


def _winograd_pays(
    call: relax.Call, layout: str, window: nn.Window, weight: Sequence[int], least: int
) -> bool:
    if array_of(call.args[1]) is None or min(weight[:2]) < _MIN_CHANNELS or weight[1] > _MAX_CHAIN:
        return False
    pixels, gap = [dims(call)[axis] for axis in (0, *_AXES[layout])], max(window.dilation)
    if (patches := static(patches_of(pixels, window.dilation))) is not None:
        is_half_full = 16 * patches <= 2 * int(size(pixels))
        return patches >= least and (gap == 1 or is_half_full)
    if gap > 1:  # it is there to keep the image large
        return gap <= _MAX_DILATION
    return weight[0] * weight[1] * least <= _MAX_WEIGHTS * _MIN_PATCHES


def _conv2d(call: relax.Call, least_patches: int = _MIN_PATCHES) -> Anchor | None:
    layout, found = _layout(call, "data_layout"), _weight_shape(call, "OIHW")
    if layout is None or found is None:
        return None
    (shape, axes), groups = found, int(call.attrs.groups)
    window, name = window_of(call.attrs, shape[2:]), "{}x{}".format(*shape[2:])
    is_depthwise = shape[0] == groups > 1 == shape[1]

    def direct(output: Shape, x: te.Tensor, weight: te.Tensor, **options: Any) -> te.Tensor:
        options = {"dtype": "float32", **options}
        return nn.convolve(x, _permuted(weight, axes), window, output[1:3], groups, **options)

    def winograd(output: Shape, x: te.Tensor, weight: te.Tensor) -> te.Tensor:
        return nn.convolve_by_winograd(x, _permuted(weight, axes), window, output[1:3])

    anchor = Anchor(
        ("depthwise" if is_depthwise else "conv") + name,
        call.args,
        direct,
        is_image=layout == "NCHW",
        depth=math.prod(shape[1:]),
        window=window,
        groups=groups,
        reads_planes=layout == "NCHW" and not is_depthwise and groups * shape[1] <= _MAX_PLANES,
        has_weights=groups == 1 or shape[0] // groups >= _MIN_CHANNELS,
        prefers_planes=layout == "NCHW" and is_depthwise and groups < _MAX_PLANES,
    )
    is_possible = nn.takes_winograd(window, groups, str(call.ty.dtype))
    if is_possible and _winograd_pays(call, layout, window, shape, least_patches):
        return anchor._replace(
            name="winograd", compute=winograd, depth=36 * shape[1] // 16, has_weights=False
        )
    return anchor


def _conv2d_transpose(call: relax.Call) -> Anchor | None:
    layout, found = _layout(call, "data_layout"), _weight_shape(call, "IOHW")
    if layout is None or found is None:
        return None
    (shape, axes), groups = found, int(call.attrs.groups)
    window, extra = window_of(call.attrs, shape[2:]), list(map(int, call.attrs.output_padding))

    def compute(output: Shape, x: te.Tensor, weight: te.Tensor) -> te.Tensor:
        weight = _permuted(weight, axes)
        return nn.convolve_transposed(x, weight, window, output[1:3], extra, groups, "float32")

    depth = shape[0] // groups * math.prod(window.size) // math.prod(window.stride)
    anchor = Anchor(
        "transposed{}x{}".format(*shape[2:]), call.args, compute, layout == "NCHW", depth
    )
    return anchor._replace(
        window=nn.window_of_phases(window, extra),
        phases=math.prod(window.stride),
        has_weights=groups == 1,
    )


def _matmul(call: relax.Call) -> Anchor | None:
    """Only for a constant matrix. Any other product is fused and scheduled as TVM legalizes it."""
    x, matrix = call.args
    if (
        not isinstance(matrix, tvm.ir.GenericConst)
        or matrix.ty.ndim != 2
        or static(dims(x)[-1]) is None
    ):
        return None

    def compute(_: Shape, x: te.Tensor, matrix: te.Tensor, **options: Any) -> te.Tensor:
        return nn.dense(x, matrix, options.get("dtype", "float32"), options.get("attrs"))

    window = nn.Window(*[[1, 1]] * 3, *[[0, 0]] * 2)
    return Anchor(
        "dense", call.args, compute, False, int(dims(x)[-1]), window=window, has_weights=True
    )


def _normalization(call: relax.Call) -> Anchor | None:
    x, *factors = call.args
    shape, attrs, arrays = dims(x), call.attrs, list(map(array_of, factors))
    if not shape or any(array is None for array in arrays) or not static(shape[-1]):
        return None
    if [int(axis) % len(shape) for axis in attrs.axes] != [len(shape) - 1]:
        return None
    centres = operator_of(call) == "nn.layer_norm"
    gamma: Any = arrays[0] if not centres or attrs.scale else np.ones(1)
    beta: Any = arrays[1] if centres and attrs.center else np.zeros(1)
    return Anchor(
        "layer_norm" if centres else "rms_norm",
        [x],
        lambda _, x: nn.normalized(x, attrs.epsilon, centres),
        is_image=False,
        scale=gamma.ravel().astype(float),
        shift=beta.ravel().astype(float),
    )


def _pool(call: relax.Call) -> Anchor | None:
    attrs, layout = call.attrs, _layout(call)
    window = window_of(attrs, attrs.pool_size)
    if layout is None or min(attrs.padding) < 0:
        return None
    name, pool = "max", functools.partial(nn.max_pool, rounds_up=bool(attrs.ceil_mode))
    if operator_of(call) == "nn.avg_pool2d":
        name = "padded_average" if attrs.count_include_pad else "average"
        pool = functools.partial(
            nn.average_pool, **pool.keywords, counts_padding=bool(attrs.count_include_pad)
        )
    return Anchor(
        "{}{}x{}".format(name, *window.size),
        call.args,
        lambda output, x: pool(x, window, output[1:3]),
        is_image=layout == "NCHW",
        depth=math.prod(window.size),
        window=window,
    )


def _mean(call: relax.Call) -> Anchor | None:
    """A mean over each image's pixels that keeps their axes."""
    shape, result = dims(call.args[0]), dims(call)
    if len(shape) != 4 or len(result) != 4:
        return None
    if operator_of(call) == "mean":
        axes = tuple(sorted(int(axis) % 4 for axis in call.attrs.axis or ()))
        layout = next((name for name, pixels in _AXES.items() if pixels == axes), None)
    else:
        layout = _layout(call)
    if layout is None or not static(shape[layout.index("C")]):
        return None
    if any(static(result[axis]) != 1 for axis in _AXES[layout]):
        return None
    return Anchor("mean", call.args, lambda _, x: nn.global_mean(x), layout == "NCHW")


ANCHORS: dict[str | None, Callable[[relax.Call], Anchor | None]] = {
    "nn.conv2d": _conv2d,
    "nn.conv2d_transpose": _conv2d_transpose,
    "nn.max_pool2d": _pool,
    "nn.avg_pool2d": _pool,
    "nn.adaptive_avg_pool2d": _mean,
    "mean": _mean,
    "matmul": _matmul,
    "nn.layer_norm": _normalization,
    "nn.rms_norm": _normalization,
}


def _of_integers(call: relax.Call, flow: Dataflow, machine: Machine) -> Anchor | None:
    """A convolution or a product of bytes with small constants, in int32."""
    if not all(shape_of(x, ("int8", "uint8", "int32")) for x in call.args):
        return None
    if (anchor := ANCHORS[operator_of(call)](call)) is None:
        return None
    is_depthwise = anchor.name.startswith("depthwise")
    if (found := integer_sums(call, flow, machine, anchor.compute, is_depthwise)) is None:
        return None
    name = anchor.name if is_depthwise else f"{anchor.name}_int8"
    return anchor._replace(
        name=name, inputs=found[0], compute=found[1], window=None, has_weights=False
    )


def is_image(expr: relax.Expr, dtypes: Sequence[str] = ("float32",)) -> bool:
    """Whether `expr` could be an NCHW tensor that our layers take."""
    shape = shape_of(expr, dtypes)
    return shape is not None and len(shape) == 4 and static(shape[1]) is not None


def anchor_of(
    binding: relax.Binding, flow: Dataflow, machine: Machine, has_fast_products: bool = False
) -> Anchor | None:
    """The call as a layer, if it is one. `has_fast_products` says that they will be of bfloat16."""
    call, name = binding.value, operator_of(binding.value)
    if name not in ANCHORS or not isinstance(binding, relax.VarBinding):
        return None
    if name in ("nn.conv2d", "matmul") and shape_of(binding.var, ["int32"]):
        anchor = _of_integers(call, flow, machine)
    else:
        least = _MIN_PATCHES * (3 if has_fast_products else 1)
        read = (
            functools.partial(_conv2d, least_patches=least)
            if name == "nn.conv2d"
            else ANCHORS[name]
        )
        anchor = read(call) if all(map(shape_of, (binding.var, *call.args))) else None
    if anchor is None:
        reason = "its dtype, its shape, its layout, its padding, its axes or its weights"
        LOG.info("%s giving %s is no layer, for %s", name, binding.var.ty, reason)
    return anchor
