"""Stock calls, read as resizes of an NCHW image."""

from typing import Any

from ..._tirkit import same_extent
from ...graph import dims, operator_of, shape_of
from ...ops import Sampling

RESIZES = ("image.resize2d", "tvm_ext.resize_image")
_MAX_REPEATS = 64
# With these, a whole multiple of the size repeats each pixel.
_REPEATING = {
    "asymmetric": ("floor",),
    "half_pixel": ("round", "round_prefer_floor", "round_prefer_ceil"),
}


def sampling_of(call: Any) -> Sampling | None:
    """How `call` samples, if it resizes an image linearly or to the nearest pixel."""
    name = operator_of(call)
    if name not in RESIZES or not (shape_of(call) and shape_of(call.args[0])):
        return None
    if name != "image.resize2d":
        *how, inverses = (call.attrs[field] for field in Sampling._fields)
        sampling = Sampling(str(how[0]), str(how[1]), bool(how[2]), inverses and tuple(inverses))
        return None if sampling.method == "cubic" else sampling
    given = str(call.attrs.coordinate_transformation_mode)
    placement = given.removeprefix("pytorch_")
    if call.attrs.layout != "NCHW":
        return None
    if call.attrs.method == "linear" and placement in (*_REPEATING, "align_corners"):
        return Sampling("linear", placement, centre_single=placement == given)
    if call.attrs.method != "nearest_neighbor":
        return None
    pairs = zip(dims(call.args[0])[2:], dims(call)[2:], strict=True)
    repeats = call.attrs.rounding_method in _REPEATING.get(placement, ()) and all(
        any(same_extent(old * k, new) for k in range(1, _MAX_REPEATS + 1)) for old, new in pairs
    )
    return Sampling("nearest", "half_pixel") if repeats else None
