"""Fourier transforms, and the mel scale."""

from .... import lowering
from ....lowering import Term, arange, extent, where
from .._table import Node, converts, dtype_of_code, formula


@formula("DFT")
def fourier(
    node: Node,
    x: Term,
    dft_length: Term | None = None,
    axis: Term | None = None,
    *,
    inverse: int = 0,
    onesided: int = 0,
) -> Term:
    def along(axes: list[int]) -> Term:
        x.ctx.require(axes[0] < x.rank - 1, "axis must not be the last")
        size = x.shape[axes[0]]
        whole = 2 * (size - 1) if inverse and onesided else size
        length = whole if dft_length is None else extent(dft_length, "dft_length")
        y = lowering.fourier(x.moved(axes[0], -2), length, bool(inverse), bool(onesided))
        return y.moved(-2, axes[0])

    axis = axis or lowering.number(x.ctx, 1 if node.opset < 20 else -2, "int64")
    return lowering.for_axes(axis.item("int64"), x.rank, along)


@formula("STFT")
def short_time_fourier(
    x: Term,
    frame_step: Term,
    window: Term | None = None,
    frame_length: Term | None = None,
    *,
    onesided: int = 1,
) -> Term:
    """Exporters also give a real signal without its last axis."""
    x.require_rank("signal", 2, 3)
    x = x.unsqueeze(2) if x.rank == 2 else x
    length = x.shape[1] if frame_length is None else extent(frame_length, "frame_length")
    if window is not None:
        if frame_length is not None:
            window.require([length], "window")
        length = window.size
    frames = lowering.frames(x, 1, length, extent(frame_step, "frame_step"))
    weighted = frames if window is None else frames * window.flat().unsqueeze(1)
    return lowering.fourier(weighted, frames.shape[2], onesided=bool(onesided))


@converts("MelWeightMatrix")
def mel_weights(
    num_mel_bins: Term,
    dft_length: Term,
    sample_rate: Term,
    lower_edge_hertz: Term,
    upper_edge_hertz: Term,
    *,
    output_datatype: int = 1,
) -> Term:
    ctx, length = dft_length.ctx, extent(dft_length, "dft_length")
    count, bins = ctx.new_shape([extent(num_mel_bins, "num_mel_bins"), length // 2 + 1], "a size")
    # The mel scale is linear in this logarithm.
    low, high = (
        lowering.log(1 + edge.item("float64") / 700)
        for edge in (lower_edge_hertz, upper_edge_hertz)
    )

    def corner(offset: int) -> Term:
        steps = (arange(ctx, count) + offset).astype("float64")
        hertz = 700 * (lowering.exp(low + steps * (high - low) / (count + 2)) - 1)
        return lowering.floor(hertz * (length + 1) / sample_rate.item("float64"))

    left, centre, right = map(corner, range(3))
    row = arange(ctx, bins).astype("float64").unsqueeze(1)
    rising, falling = (row - left) / (centre - left), (right - row) / (right - centre)
    slopes = where(row < centre, where(row > left, rising, 0), where(row < right, falling, 0))
    return where(row.equals(centre), 1, slopes).astype(dtype_of_code(output_datatype))
