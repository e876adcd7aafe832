"""The one meaning of each operator that front ends share, as Relax. A front end only translates.

A front end makes a `Context` of its function's parameters, and converts within `build_module`:

    ctx = Context([relax.Var("x", relax.TensorType([n, 8], "float32"))])

    def convert():
        x = Term(ctx, ctx.parameters[0])
        with ctx.naming("node 'top'"):
            return [within_limits(y) for y in ranked(softmax(x * 2, -1), -1, 3, descending=True)]

    mod = build_module(ctx, convert, {"input_names": ["x"], "output_names": ["best", "places"]})

- A `Term` is a tensor that takes Python's operators. Constants and arithmetic on shapes are folded
  as it is made. `Term.apply` calls any Relax operator, and `Term.compute` any TE compute.
- An extent is an `int`, or an int64 expression of the dynamic dimensions. `extents` reads a tensor
  as extents, `vector` and `number` go the other way, and `Context.new_shape` makes them a shape.
- `Context.require` checks a condition on extents at once, or else when the model runs.
- A run-time refusal that holds `NEEDS_BROADCAST` asks to convert again with `broadcast=True`.
- Operands have one dtype: promotion is the front end's. So is `widened`, for floats of 16 bits.
- Images have their channels along axis 1, unless a function is told `channels_last`.

| file | holds |
|---|---|
| `_context`, `_function`, `_checks` | a conversion, its module, and checks of attributes |
| `_terms`, `_creation` | `Term`; fills and ramps |
| `_arithmetic`, `_special` | functions of each element |
| `_rearranging`, `_indexing` | reshapes, pads and rolls; slices, gathers and scatters |
| `_reductions`, `_sorting`, `_products` | reductions and scans; sorts; `einsum` and attention |
| `_convolution`, `_pooling`, `_windows`, `_patches` | windows over 1 to 3 axes |
| `_resize`, `_sampling` | images at other sizes and places |
| `_norms`, `_recurrence`, `_random` | norms and softmax; LSTM, GRU and RNN; random numbers |
| `_control_flow`, `_lists` | `branch`, `while_loop` and `for_each`; lists that a loop fills |
| `_iteration`, `_sequences` | loops that stack results, and axes from data; any recurrent cell |
| `_sizes`, `_bounds` | quotients, comparisons and choices of sizes; what checks say of them |
| `_interpolation`, `_columns` | samples at any places; patches of any rank |
| `_quantization`, `_suppression`, `_fourier` | integer codes; NMS; Fourier transforms |
"""

from ._arithmetic import (
    as_float,
    broadcast_all,
    clip,
    clip_to_numbers,
    divide,
    elementwise,
    expm1,
    floor_divide,
    gcd,
    hard_swish,
    intrinsic,
    isfinite,
    isinf,
    isnan,
    leaky_relu,
    power,
    reinterpreted,
    remainder,
    rounded,
    rounded_away,
    shift,
    sign,
    signbit,
    softplus,
    trunc,
    trunc_divide,
    trunc_remainder,
)
from ._broadcasting import NEEDS_BROADCAST
from ._checks import check_choice, check_dtype, check_positive, identifier, normalize_axis
from ._columns import summed_patches
from ._context import Context, Operand
from ._control_flow import branch, for_each, require_outcome, while_loop
from ._convolution import convolution, filter_shape, transposed_convolution, transposed_sizes
from ._creation import fill_value, filled_with, fitting, linspace, ramp, range_between
from ._fourier import fourier, frames
from ._function import RESULT_BOUNDS, build_module, within_limits
from ._guards import check_extents
from ._indexing import (
    OUT_OF_RANGE,
    along_axis,
    checked,
    coordinates,
    gather,
    gather_nd,
    gathered,
    masked_select,
    nonzero,
    places_of,
    put_along_axis,
    scattered,
    sliced,
    span_at,
    span_of,
    take_along_axis,
    true_places,
    with_part,
)
from ._interpolation import at_pixels, cubic_samples, grid_pixels, interpolated
from ._iteration import Iteration, for_axes, iterate, scan
from ._kinds import TensorArray
from ._lists import TensorList
from ._norms import (
    affine,
    batch_norm,
    group_norm,
    instance_norm,
    layer_norm,
    local_response_norm,
    log_softmax,
    rms_norm,
    softmax,
    standardized,
)
from ._patches import divided, fold, unfold
from ._pooling import Sliding, adaptive_pool, max_pool_with_places, pool, unpool
from ._primitives import Span
from ._products import attention, einsum
from ._quantization import dequantize, dequantize_blocks, quantize, quantize_dynamically
from ._random import (
    bernoulli,
    gumbel_like,
    multinomial,
    random_integers,
    random_normal,
    random_permutation,
    random_uniform,
)
from ._rearranging import (
    diag_embed,
    diagonal,
    diagonal_numbers,
    expand,
    flip,
    padded,
    repeat_each,
    repeat_interleave,
    reshape,
    roll,
    split,
    tile,
)
from ._recurrence import Cell, recurrent_layers
from ._reductions import (
    all_,
    any_,
    extremum,
    logsumexp,
    place_of_extremum,
    running,
    variance,
    vector_norm,
)
from ._resize import resampled, resize, scaled_sizes
from ._sampling import (
    affine_grid,
    deformable_convolution,
    grid_sample,
    roi_align,
    roi_pool,
    to_channels_last,
)
from ._scope import Scope
from ._sequences import recurrent_loop, reversed_sequences
from ._sizes import broadcast_with, compared, known_sizes, on_sizes, truncated_quotient
from ._sorting import ranked, searchsorted, unique, unique_consecutive
from ._special import digamma, erfc, erfinv, hypot, lgamma, ndtri, nextafter
from ._suppression import suppress_by_class
from ._terms import (
    Term,
    Terms,
    arange,
    concat,
    exp,
    extent,
    extents,
    floor,
    full,
    integers,
    kernel,
    length_of,
    log,
    number,
    sigmoid,
    sqrt,
    stack,
    tanh,
    tensor,
    unwrapped,
    vector,
    where,
    widened,
)
from ._windows import Pairs, reach_of, same_padding, spatial_axes
