"""Which of our layer kernels computes a stock call."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import numpy as np
from tvm import relax

from ..ops._arguments import static
from ..ops._serial import size
from ..schedules.cpu.layers import _sliding, _streaming
from ..schedules.cpu.layers._convolution import Layer, Window
from ..schedules.cpu.layers._epilogue import Epilogue
from ..schedules.cpu.layers._packing import Late, Weight
from ..schedules.cpu.layers._vectors import Machine
from ..schedules.cpu.layers._windowed import Choices, Windowed
from ._graph import Shape, array_of, operator_of, shape_of

_MAX_PLANES = 4  # an input of so few channels is read in its original layout
# With fewer rows, packing a matrix at each call costs more than the faster product saves.
_MIN_ROWS = 16
_AXES = {"NCHW": (2, 3), "NHWC": (1, 2)}  # of the pixels

Chooser = Callable[[Windowed], Choices]


class Request(NamedTuple):
    """What is known of a layer once its epilogue is. Shapes have their channels last."""

    machine: Machine
    shape: Shape
    output: Shape
    epilogue: Epilogue
    scale: np.ndarray  # for the weights to absorb, with `shift`
    shift: np.ndarray
    channels_first: bool
    choose: Chooser

    def windowed(
        self,
        kind: str,
        window: Window,
        weight: Weight | None = None,
        bias: np.ndarray | None = None,
        groups: int = 1,
    ) -> Layer:
        layer = Windowed(
            self.machine,
            kind,
            self.shape,
            self.output,
            window,
            self.epilogue,
            () if weight is None else weight.shape,
            groups,
            self.channels_first,
            isinstance(weight, Late),
        )
        return layer.layer(weight, bias, self.choose(layer))


class Anchor(NamedTuple):
    make: Callable[[Request], Layer]
    is_image: bool = True  # its input and result are NCHW, and not channels last as they stand
    has_weights: bool = False  # constant ones, which can absorb a product and a sum
    late_weight: relax.Expr | None = None  # as `[O, I, H, W]`, to be packed at each call
    reads_planes: bool = False  # it can take an NCHW input
    # For a transposed convolution: the kernel gives `stride` x `stride` pixels as one pixel's
    # channels, over a grid of `grid`, and `crop` of them lie before the result.
    spread: tuple[tuple[int, int], tuple[int, int], Shape] | None = None


def _pair(values: Sequence[Any]) -> tuple[int, int]:
    return int(values[0]), int(values[1])


def _window(attrs: Any, size: Sequence[Any]) -> Window:
    padding = list(attrs.padding)
    return Window(*map(_pair, (size, attrs.strides, attrs.dilation, padding[:2], padding[2:])))


def _weighted(weight: Weight, window: Window, groups: int, is_image: bool = True) -> Anchor:
    outputs, inputs = weight.shape[:2]
    is_depthwise = groups == outputs > 1 == inputs and window.size[1] <= _sliding.MAX_WIDTH

    def make(r: Request) -> Layer:
        scale, bias = (np.resize(a, outputs).astype("float32") for a in (r.scale, r.shift))
        scaled = weight
        if isinstance(weight, np.ndarray) and (scale != 1).any():
            scaled = weight * scale[:, None, None, None]
        kind = "depthwise" if is_depthwise else "convolution"
        return r.windowed(kind, window, scaled, bias, groups)

    planes = is_image and not is_depthwise and groups * inputs <= _MAX_PLANES
    return Anchor(make, is_image, isinstance(weight, np.ndarray), reads_planes=planes)


def _weight(expr: relax.Expr, axes: Sequence[int]) -> tuple[Weight, relax.Expr | None] | None:
    """`expr` with its axes in this order and then of rank 4, and if it is late, its expression."""
    given = [static(dim) or 0 for dim in shape_of(expr) or ()]
    if len(given) != len(axes) or 0 in given:
        return None
    shape = (*(given[axis] for axis in axes), *[1] * (4 - len(axes)))
    if (array := array_of(expr)) is not None:
        return array.transpose(axes).reshape(shape), None
    if list(axes) != sorted(axes):
        expr = relax.op.permute_dims(expr, list(axes))
    return Late(shape), expr if len(axes) == 4 else relax.op.expand_dims(expr, [2, 3])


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
    weight, late = found
    window = _window(call.attrs, weight.shape[2:])
    return _weighted(weight, window, call.attrs.groups, layout == "NCHW")._replace(late_weight=late)


def _conv2d_transpose(call: relax.Call) -> Anchor | None:
    """A plain convolution for each position within a stride, all as one."""
    weight, shape = array_of(call.args[1]), shape_of(call.args[0])
    if weight is None or shape is None or not shape_of(call.args[1]):
        return None
    layouts = _layout(call, "data_layout"), call.attrs.kernel_layout
    if layouts != ("NCHW", "IOHW") or min(call.attrs.padding) < 0:
        return None
    given, groups = _window(call.attrs, weight.shape[2:]), call.attrs.groups
    (inputs, each), stride = weight.shape[:2], given.stride
    taps = [
        ((k - 1) * d) // s + 1 for k, d, s in zip(given.size, given.dilation, stride, strict=True)
    ]
    dense = np.zeros((inputs, each * groups, taps[0] * stride[0], taps[1] * stride[1]), "float32")
    down, across = (slice(0, k * d, d) for k, d in zip(given.size, given.dilation, strict=True))
    for g, part in enumerate(np.split(weight, groups)):
        dense[g * len(part) : (g + 1) * len(part), g * each : (g + 1) * each, down, across] = part
    phases = dense.reshape(inputs, -1, taps[0], stride[0], taps[1], stride[1])[:, :, ::-1, :, ::-1]
    phases = phases.transpose(3, 5, 1, 0, 2, 4).reshape(-1, inputs, *taps)
    # The output's padding may reach past what any input touches.
    more = [-(-int(extra) // s) for extra, s in zip(call.attrs.output_padding, stride, strict=True)]
    before, after = (
        _pair([t - 1 for t in taps]),
        _pair([t - 1 + m for t, m in zip(taps, more, strict=True)]),
    )
    grid = [shape[2 + axis] + after[axis] for axis in (0, 1)]
    anchor = _weighted(phases, Window(_pair(taps), before=before, after=after), 1)
    return anchor._replace(spread=(stride, given.before, grid))


def _matmul(call: relax.Call) -> Anchor | None:
    found, shape = _weight(call.args[1], [1, 0]), shape_of(call.args[0])
    if found is None or not shape or static(shape[-1]) is None:
        return None
    weight, late = found
    if late is not None and (static(size(shape[:-1])) or _MIN_ROWS) < _MIN_ROWS:
        return None
    return _weighted(weight, Window((1, 1)), 1, is_image=False)._replace(late_weight=late)


def _pool(call: relax.Call) -> Anchor | None:
    layout, window = _layout(call), _window(call.attrs, call.attrs.pool_size)
    if layout is None or min(call.attrs.padding) < 0 or window.size[1] > _sliding.MAX_WIDTH:
        return None
    kind = "padded_average" if call.attrs.count_include_pad else "average"
    kind = "max" if operator_of(call) == "nn.max_pool2d" else kind
    return Anchor(lambda r: r.windowed(kind, window), layout == "NCHW")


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
    return Anchor(
        lambda r: _streaming.mean(r.machine, r.shape, r.output, r.epilogue), layout == "NCHW"
    )


_ANCHORS: dict[str | None, Callable[[relax.Call], Anchor | None]] = {
    "nn.conv2d": _conv2d,
    "nn.conv2d_transpose": _conv2d_transpose,
    "nn.max_pool2d": _pool,
    "nn.avg_pool2d": _pool,
    "nn.adaptive_avg_pool2d": _mean,
    "mean": _mean,
    "matmul": _matmul,
}


def is_image(expr: relax.Expr) -> bool:
    """Whether `expr` could be an NCHW tensor that our layers take."""
    shape = shape_of(expr)
    return shape is not None and len(shape) == 4 and static(shape[1]) is not None


def anchor_of(binding: relax.Binding) -> Anchor | None:
    call, name = binding.value, operator_of(binding.value)
    if (
        name not in _ANCHORS
        or not isinstance(binding, relax.VarBinding)
        or not shape_of(binding.var)
    ):
        return None
    return _ANCHORS[name](call)
