"""A model's results are the caller's own, although large ones are not copied."""

import numpy as np
from tvm import relax

from tests.answers.running import module
from tvm_ext import compile_model

SIZE = 2**15


def test_no_result_shares_memory_with_an_input_a_weight_or_another():
    x, weight = np.ones(SIZE, "float32"), relax.const(np.full(SIZE, 5, "float32"))

    def function(x):
        y = relax.BlockBuilder.current().emit(x + x)
        return relax.Tuple([x, weight, y, relax.op.reshape(y, [2, -1]), y * y])

    model = compile_model(module(function, [x]))
    for _ in range(2):
        results = model(x)
        assert [result.flags.owndata for result in results] == [True] * 4 + [False]
        for result, want in zip(results, [1, 5, 2, 2, 4], strict=True):
            np.testing.assert_array_equal(result, want)
            result[...] = 0


def test_results_that_are_kept_outlive_later_calls_and_the_model():
    model = compile_model(module(relax.op.negative, [np.ones(SIZE, "float32")]))
    kept = [model(np.full(SIZE, n, "float32"))[1:] for n in range(20)]
    assert [view.base.flags.owndata for view in kept] == [False] * 8 + [True] * 12
    del model
    np.testing.assert_array_equal(np.ptp(kept, axis=1), 0)
    np.testing.assert_array_equal([view[0] for view in kept], -np.arange(20))
