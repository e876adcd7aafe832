"""Random inputs, kept clear of the faults of Paddle's that docs/operators.md lists."""

import numpy as np
import pytest

import tvm_ext
from tests.helpers import assert_same_bits
from tvm_ext.bench._paddle import start_paddle


@pytest.fixture(scope="module")
def paddle(paddle2_python):
    with start_paddle(paddle2_python) as peer:
        yield peer


def fill_constant(rng, dtype):
    return {"shape": rng.integers(0, 4, 2).tolist(), "dtype": dtype, "value": rng.normal() * 99}


def box_clip(rng, dtype):
    lod = np.cumsum([0, *rng.integers(1, 20, 3)])
    im_info = np.round(rng.uniform([50, 50, 0.5], [800, 800, 2], (3, 3)), 1).astype(dtype)
    return {
        "boxes": rng.uniform(-99, 999, (lod[-1], 4)).astype(dtype),
        "im_info": im_info,
        "lod": lod,
    }


def bipartite_match(rng, dtype):
    lod = np.cumsum([0, *rng.integers(1, 40, 3)])
    dist = (rng.integers(-2, 6, (lod[-1], 25)) / 5).astype(dtype)
    return {
        "dist": dist,
        "lod": lod,
        "match_type": str(rng.choice(["bipartite", "per_prediction"])),
    }


@pytest.mark.parametrize("dtype", ["float32", "float64"])
@pytest.mark.parametrize("make", [fill_constant, box_clip, bipartite_match])
def test_the_same_bits_as_paddle(paddle, make, dtype):
    rng = np.random.default_rng(0)
    ours = tvm_ext.jit(getattr(tvm_ext.ops, make.__name__))
    for _ in range(8):
        arguments = make(rng, dtype)
        got = ours(**arguments)
        want = paddle.run(make.__name__, arguments)
        for pair in zip(got if isinstance(got, tuple) else [got], want, strict=True):
            assert_same_bits(*pair)
