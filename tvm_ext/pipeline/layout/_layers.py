"""Stock calls, read as layers."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import relax

from ..._log import LOG
from ..._tirkit import BYTES, ceil_div, static
from ...graph import MOVEMENTS, Dataflow, Shape, array_of, operator_of, scalar_of, shape_of
from ...kernels import GAP, Computes, Layer, RuntimeWeight, Weight, Window, kernels_for, scaled
from ._signs import is_never_negative

_AXES = {"NCHW": (2, 3), "NHWC": (1, 2)}  # of the pixels


class DepthToSpace(NamedTuple):
    """A transposed convolution's kernel gives `stride` pixels as the channels of one pixel."""

    stride: tuple[int, int]
    crop: tuple[int, int]  # how many of the unfolded rows and columns lie before the result
    grid: Shape  # the kernel's own height and width


class Anchor(NamedTuple):
    """A stock call as a layer, with which the elementwise calls after it will be fused."""

    layer: Layer
    is_image: bool = True  # its input and result are NCHW, and not channels last as they stand
    weight: Weight | None = None
    runtime_weight: relax.Expr | None = None  # as `[O, I, H, W]`, to be packed at each call
    depth_to_space: DepthToSpace | None = None
    bias: np.ndarray = np.zeros(1)
    inputs: Sequence[relax.Expr] = ()  # bytes and their zero point, in place of the call's input

    @property
    def absorbs(self) -> bool:
        """Whether a product and a sum with constants can go into its weights."""
        return isinstance(self.weight, np.ndarray) and self.layer.dtype == "float32"

    @property
    def reads_planes(self) -> bool:
        """Whether its kernel can take the NCHW input as it is."""
        inputs = self.layer.groups * self.layer.weight[1] if self.layer.weight else math.inf
        return self.is_image and inputs <= kernels_for(self.layer)[0].max_planes

    def folded(self, scale: np.ndarray, shift: np.ndarray) -> tuple[Any, np.ndarray | None]:
        """The weight and the bias that give the layer's result times `scale`, plus `shift`."""
        if self.weight is None:
            return None, None
        shift = self.bias * scale + shift
        scale, bias = (np.resize(a, self.weight.shape[0]).astype("float32") for a in (scale, shift))
        if not isinstance(self.weight, np.ndarray) or (scale == 1).all():
            return self.weight, bias
        times = scaled if self.layer.has_gaps else np.multiply
        return times(self.weight, scale[:, None, None, None]), bias


def _pair(values: Sequence[Any]) -> tuple[int, int]:
    return int(values[0]), int(values[1])


def _window(attrs: Any, size: Sequence[Any]) -> Window:
    padding = list(attrs.padding)
    return Window(*map(_pair, (size, attrs.strides, attrs.dilation, padding[:2], padding[2:])))


def _weighted(weight: Weight, window: Window, groups: int, is_image: bool = True) -> Anchor:
    at_run_time = isinstance(weight, RuntimeWeight)
    layer = Layer(Computes.CONVOLUTION, window, weight.shape, groups, at_run_time)
    return Anchor(layer, is_image, weight)


def _weight(expr: relax.Expr, axes: Sequence[int]) -> tuple[Weight, relax.Expr | None] | None:
    """`expr` as a weight with its axes in this order, and its expression if it varies."""
    given = [static(dim) or 0 for dim in shape_of(expr) or ()]
    if len(given) != len(axes) or 0 in given:
        return None
    if (array := array_of(expr)) is not None:
        return array.transpose(axes), None
    if list(axes) != sorted(axes):
        expr = relax.op.permute_dims(expr, list(axes))
    return RuntimeWeight(tuple(given[axis] for axis in axes)), expr


def _layout(call: relax.Call, name: str = "layout") -> str | None:
    """The layout of a call's input and result, if it is one that our layers take."""
    layout, shape = str(getattr(call.attrs, name)), shape_of(call.args[0])
    if layout not in _AXES or layout != call.attrs.out_layout or not shape:
        return None
    return layout if static(shape[layout.index("C")]) else None


def _conv2d(call: relax.Call) -> Anchor | None:
    layout, order = _layout(call, "data_layout"), str(call.attrs.kernel_layout)
    if layout is None or sorted(order) != sorted("OIHW") or min(call.attrs.padding) < 0:
        return None
    if (found := _weight(call.args[1], [order.index(axis) for axis in "OIHW"])) is None:
        return None
    weight, runtime = found
    window = _window(call.attrs, weight.shape[2:])
    return _weighted(weight, window, call.attrs.groups, layout == "NCHW")._replace(
        runtime_weight=runtime
    )


def _conv2d_transpose(call: relax.Call) -> Anchor | None:
    """A plain convolution for each position within a stride, all as one."""
    weight, shape = array_of(call.args[1]), shape_of(call.args[0])
    if weight is None or shape is None or not shape_of(call.args[1]):
        return None
    layouts = _layout(call, "data_layout"), call.attrs.kernel_layout
    if layouts != ("NCHW", "IOHW") or call.attrs.groups != 1 or min(call.attrs.padding) < 0:
        return None
    given = _window(call.attrs, weight.shape[2:])
    (inputs, each), stride = weight.shape[:2], given.stride
    taps = [
        ((k - 1) * d) // s + 1 for k, d, s in zip(given.size, given.dilation, stride, strict=True)
    ]
    dense = np.full((inputs, each, taps[0] * stride[0], taps[1] * stride[1]), GAP)
    down, across = (slice(0, k * d, d) for k, d in zip(given.size, given.dilation, strict=True))
    dense[:, :, down, across] = weight + 0
    phases = dense.reshape(inputs, -1, taps[0], stride[0], taps[1], stride[1])[:, :, ::-1, :, ::-1]
    phases = phases.transpose(3, 5, 1, 0, 2, 4).reshape(-1, inputs, *taps)
    # The output's padding may reach past what any input touches.
    more = [
        ceil_div(int(extra), s) for extra, s in zip(call.attrs.output_padding, stride, strict=True)
    ]
    before, after = (
        _pair([t - 1 for t in taps]),
        _pair([t - 1 + m for t, m in zip(taps, more, strict=True)]),
    )
    grid = [shape[2 + axis] + after[axis] for axis in (0, 1)]
    anchor = _weighted(phases, Window(_pair(taps), before=before, after=after), 1)
    layer = anchor.layer._replace(has_gaps=dense.size > weight.size)
    return anchor._replace(layer=layer, depth_to_space=DepthToSpace(stride, given.before, grid))


def _matmul(call: relax.Call) -> Anchor | None:
    """Only for a constant matrix, which is packed once. For any other the schedule is as fast."""
    matrix, shape = array_of(call.args[1]), shape_of(call.args[0])
    if matrix is None or matrix.ndim != 2 or not shape or static(shape[-1]) is None:
        return None
    return _weighted(matrix.T[..., None, None], Window((1, 1)), 1, is_image=False)


def _normalization(call: relax.Call) -> Anchor | None:
    x, *factors = call.args
    shape, attrs = shape_of(x), call.attrs
    arrays = [array_of(factor) for factor in factors if shape_of(factor)]
    if not shape or len(arrays) < len(factors) or any(array is None for array in arrays):
        return None
    if [int(axis) % len(shape) for axis in attrs.axes] != [len(shape) - 1] or not static(shape[-1]):
        return None
    centres = operator_of(call) == "nn.layer_norm"
    computes = Computes.LAYER_NORM if centres else Computes.RMS_NORM
    layer = Layer(computes, weight=(int(shape[-1]), 1, 1, 1), epsilon=attrs.epsilon)
    gamma: Any = arrays[0] if not centres or attrs.scale else np.ones_like(arrays[0])
    beta: Any = arrays[1] if centres and attrs.center else np.zeros(1)
    return Anchor(layer, False, gamma.reshape(-1, 1, 1, 1), bias=beta)


def _pool(call: relax.Call) -> Anchor | None:
    layout, window = _layout(call), _window(call.attrs, call.attrs.pool_size)
    if layout is None or min(call.attrs.padding) < 0:
        return None
    average = (
        Computes.PADDED_AVERAGE_POOL if call.attrs.count_include_pad else Computes.AVERAGE_POOL
    )
    computes = Computes.MAX_POOL if operator_of(call) == "nn.max_pool2d" else average
    return Anchor(Layer(computes, window), layout == "NCHW")


def _mean(call: relax.Call) -> Anchor | None:
    """A mean over each image's pixels that keeps their axes."""
    shape, result = shape_of(call.args[0]) or [], shape_of(call) or []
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
    return Anchor(Layer(Computes.GLOBAL_MEAN), layout == "NCHW")


_ANCHORS: dict[str | None, Callable[[relax.Call], Anchor | None]] = {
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


def _bytes_of(flow: Dataflow, x: relax.Expr) -> tuple[relax.Expr, relax.Expr] | None:
    """Bytes, and one int32 in their range, whose difference is `x`."""
    zero = relax.const(0, "int32")
    if operator_of(flow.values.get(x)) == "subtract":
        x, zero = flow.values[x].args
    x = flow.values[x].args[0] if operator_of(flow.values.get(x)) == "astype" else x
    if not shape_of(x, BYTES) or any(static(n) != 1 for n in shape_of(zero, ["int32"]) or [1]):
        return None
    source, limits = zero, np.iinfo(str(x.ty.dtype))
    while operator_of(flow.values.get(source)) in ("astype", *MOVEMENTS):
        if (source := flow.values[source].args[0]).ty.dtype == x.ty.dtype:
            return x, zero
    number = scalar_of(zero)
    return (x, zero) if number is not None and limits.min <= number <= limits.max else None


def _pairs_fit_as(flow: Dataflow, x: relax.Expr, zero: relax.Expr, largest: int) -> str | None:
    """See `integer_dot`. The weights fit int8, and `zero` is the value of the padding."""
    is_unsigned = scalar_of(zero) == 0 and is_never_negative(flow.values, x)
    if str(x.ty.dtype) == "int8" and is_unsigned:
        return "int8"
    return "uint8" if 2 * 255 * largest < 2**15 else None


def _of_integers(flow: Dataflow, call: relax.Call) -> Anchor | None:
    """A convolution or a product of bytes with small constants, in int32."""
    found, weights = _bytes_of(flow, call.args[0]), array_of(call.args[1])
    if found is None or weights is None or found[0].ty.ndim != call.args[0].ty.ndim:
        return None
    if not weights.size or weights.min() < -255 or weights.max() > 255:
        return None
    # The same call in float32 has the same form.
    x = relax.Var("x", relax.TensorType(found[0].ty.shape, "float32"))
    real = relax.Call(call.op, [x, relax.const(weights.astype("float32"))], call.attrs)
    if (anchor := _ANCHORS[operator_of(call)](real)) is None:
        return None
    wide = bool(weights.min() < -128 or weights.max() > 127)
    largest = max(-int(weights.min()), int(weights.max()))
    layer = anchor.layer._replace(
        dtype=str(found[0].ty.dtype),
        wide_weights=wide,
        pairs_fit_as=None if wide else _pairs_fit_as(flow, *found, largest),
    )
    return anchor._replace(layer=layer, inputs=found)


def is_image(expr: relax.Expr, dtypes: Sequence[str] = ("float32",)) -> bool:
    """Whether `expr` could be an NCHW tensor that our layers take."""
    shape = shape_of(expr, dtypes)
    return shape is not None and len(shape) == 4 and static(shape[1]) is not None


def anchor_of(binding: relax.Binding, flow: Dataflow) -> Anchor | None:
    """The call as a layer, if one of our kernels computes it."""
    call, name = binding.value, operator_of(binding.value)
    if name not in _ANCHORS or not isinstance(binding, relax.VarBinding):
        return None
    sums_integers = name in ("nn.conv2d", "matmul") and shape_of(binding.var, ["int32"])
    if not (sums_integers or shape_of(binding.var)):
        reason = "they give float32 or int32, of a known shape that is not empty"
    elif (anchor := _of_integers(flow, call) if sums_integers else _ANCHORS[name](call)) is None:
        reason = "they do not take its layout, its padding, its groups, its axes or its weights"
    elif not kernels_for(anchor.layer):
        reason = "none of them matches its window"
    else:
        return anchor
    LOG.info("%s giving %s gets no layer kernel: %s", name, binding.var.ty, reason)
    return None
