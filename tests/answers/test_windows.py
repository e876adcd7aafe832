"""Windows and pads at the edges of an image."""

import numpy as np
import pytest
from tvm import relax, topi

import tvm_ext
from tests.answers.running import assert_right, draw, run

R, RNG = relax.op, np.random.default_rng(0)


@pytest.mark.parametrize(("groups", "layout"), [(1, "NHWC"), (2, "NCHW"), (6, "NHWC")])
@pytest.mark.parametrize(("size", "stride", "dilation"), [(4, 2, 1), (3, 2, 2), (2, 3, 1)])
def test_transposed_convolutions(groups, layout, size, stride, dilation):
    x, weight = draw(RNG, (2, 6, 4, 5), "float32"), draw(RNG, (6, 2, size, size), "float32")
    if groups > 1:
        x[0, 0, 2, 2] = np.nan
    span = (size - 1) * dilation + 1
    want = np.zeros((2, 2 * groups, 3 * stride + span + 1, 4 * stride + span + 1))
    for c, i, j in np.ndindex(6, size, size):
        first, down, across = c // (6 // groups) * 2, i * dilation, j * dilation
        view = want[:, first : first + 2, down::stride, across::stride]
        view[:, :, :4, :5] += x[:, c, None] * weight[c, :, i, j, None, None]
    order = ["NCHW".index(axis) for axis in layout]
    options = stride, 1, 1, dilation, groups, layout
    got = run(lambda x: R.nn.conv2d_transpose(x, relax.const(weight), *options), x.transpose(order))
    assert_right(got, want[:, :, 1:-1, 1:-1].transpose(order))


@pytest.mark.parametrize(("layout", "image"), [("nchw", (2, 3, 6, 5)), ("nhwc", (1, 13, 3, 3))])
def test_topis_winograd_on_an_image_that_is_no_multiple_of_its_tile(layout, image):
    def winograd(x, w):
        return getattr(topi.nn, f"conv2d_winograd_{layout}")(x, w, (1, 1), 1, (1, 1), "float32")

    x, w = draw(RNG, image, "float32"), draw(RNG, (3, 3, 3, 3), "float32")
    direct = tvm_ext.jit(lambda x, w: getattr(topi.nn, f"conv2d_{layout}")(x, w, 1, 1, 1))
    want = direct(x, w)
    tvm_ext.jit(lambda x: topi.nn.softmax(x, 0))(np.full((2, 9999), np.nan))  # soils the workspace
    np.testing.assert_allclose(tvm_ext.jit(winograd)(x, w), want, atol=1e-4)


@pytest.mark.parametrize(
    ("length", "before", "after", "dtype"),
    [(7, 0, 2, "bfloat16"), (9, 9, 3, "bool"), (12, 9, 0, "float32")],
)
def test_a_whole_register_of_padding(length, before, after, dtype):
    """LLVM reads such lanes from memory, or aborts, if they are half of one masked load."""
    x = np.ones((5, 5, length), "float32")
    padded = tvm_ext.jit(lambda x: topi.nn.pad(x, [0, 1, before], [2, 0, after]).astype(dtype))
    np.testing.assert_array_equal(padded(x), np.pad(x, [(0, 2), (1, 0), (before, after)]))
