import numpy as np
import pytest

import tvm_ext

ROWS = 100_000  # enough for the kernels to use threads, which would lose an exception's class
clip, match = tvm_ext.jit(tvm_ext.ops.box_clip), tvm_ext.jit(tvm_ext.ops.bipartite_match)
CALLS = {
    "box_clip": lambda lod: clip(np.ones((ROWS, 4), "f"), np.ones((3, 3), "f"), lod),
    "bipartite_match": lambda lod: match(np.ones((ROWS, 4), "f"), lod),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize(
    ("lod", "cause"),
    [
        ([1, 2, 3, ROWS], "start at 0"),
        ([-1, 2, 3, ROWS], "start at 0"),
        ([0, 5, 3, ROWS], "not decrease"),
        ([0, 2**62, 3, ROWS], "not decrease"),
        ([0, -(2**63), 3, ROWS], "not decrease"),
        ([0, 2, 3, ROWS + 1], "end at the number of rows"),
        ([0, 2, 3, ROWS + 2**32], "end at the number of rows"),
        ([0, 2, 3, ROWS - 1], "end at the number of rows"),
        ([0], "end at the number of rows"),
        ([], "not be empty"),
    ],
)
def test_a_bad_lod_is_an_exception(name, lod, cause):
    with pytest.raises(ValueError, match=f"{name}: lod must {cause}") as caught:
        CALLS[name](lod)
    assert isinstance(caught.value, tvm_ext.Error)
