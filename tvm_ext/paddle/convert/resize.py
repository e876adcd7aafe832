"""Operators that read an image between its pixels: resizes, and samples on a grid."""

from collections.abc import Sequence

import numpy as np

from ... import lowering
from ...errors import InvalidValueError
from ...lowering import Term, Terms, check_choice, concat, extents, tensor
from .dialect import formula, movement
from .windows import image_sizes


def _scales(given: Term, count: int) -> Term:
    """A factor for each axis."""
    if not isinstance(given.size, int) or given.size not in (1, count):
        raise InvalidValueError(f"scale must have 1 or {count} items")
    flat = given.flat().astype("float64" if given.dtype == "float64" else "float32")
    return flat if flat.size == count else concat([flat] * count, 0)


def _register_resize(name: str, method: str, count: int) -> None:
    @movement(f"{name}_interp")
    def resize(
        x: Term,
        out_size: Term | None,
        size_tensor: Terms | None,
        scale_tensor: Term | None,
        *,
        data_format: str,
        out_d: int = 0,
        out_h: int = 0,
        out_w: int = 0,
        scale: Sequence[float] = (),
        interp_method: str,
        align_corners: bool,
        align_mode: int = 1,
        centre_single: bool = name in ("linear", "trilinear"),
    ) -> Term:
        """The size comes from the first of `size_tensor`, `out_size`, a scale, and `out_*`.

        `centre_single` is our own: whether an axis cut to one sample takes it from the middle,
        as two of Paddle 3.3's kernels do, or from the start, as the rest and Paddle 2's do.
        """
        check_choice("interp_method", interp_method, name)
        spatial = 3 if method == "nearest" and x.rank == 5 else count
        (old, is_last), scales = image_sizes(x, data_format, spatial), None
        if size_tensor is None and (scale_tensor is not None or scale):
            # Paddle 3.3 widened the attribute, and the product with a size, to float64.
            narrow = all(float(np.float32(factor)) == factor for factor in scale)
            listed = tensor(x.ctx, scale, "float32" if narrow else "float64")
            scales = _scales(scale_tensor or listed, spatial)
        if (explicit := out_size if size_tensor is None else size_tensor) is not None:
            new = extents(explicit, "the size")
        elif scales is None:
            new = [out_d, out_h, out_w][-spatial:]
        else:
            new = lowering.scaled_sizes(old, scales)
        x.ctx.require(len(new) == spatial, f"the size must have {spatial} items")
        centred = method == "cubic" or (method == "linear" and align_mode == 0)
        placement = "align_corners" if align_corners else "half_pixel" if centred else "asymmetric"
        return lowering.resize(x, new, method, placement, scales, centre_single, is_last)


_register_resize("nearest", "nearest", 2)
_register_resize("linear", "linear", 1)
_register_resize("bilinear", "linear", 2)
_register_resize("trilinear", "linear", 3)
_register_resize("bicubic", "cubic", 2)


@movement("grid_sample")
def grid_sample(
    x: Term,
    grid: Term,
    *,
    mode: str = "bilinear",
    padding_mode: str = "zeros",
    align_corners: bool = True,
    halves_to_even: bool = True,
) -> Term:
    """`halves_to_even` is ours. Paddle 2 takes the pixel farther from 0 if two are as near."""
    return lowering.grid_sample(x, grid, mode, padding_mode, align_corners, halves_to_even)


@formula("affine_grid")
def affine_grid(theta: Term, output_shape: Terms, *, align_corners: bool = True) -> Term:
    return lowering.affine_grid(theta, extents(output_shape, "output_shape")[2:], align_corners)
