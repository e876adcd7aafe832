from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
import tvm

from tvm_ext import compile_model
from tvm_ext.paddle import TensorType

from .refusals import refused
from .writers import Legacy, linear_answer, save_linear

X = np.arange(12, dtype="float32").reshape(4, 3)


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    return compile_model(save_linear(tmp_path_factory.mktemp("linear"), ".json"))


def test_says_what_it_takes_and_gives(model):
    assert model.inputs == {"x": TensorType((-1, 3), "float32")}
    assert model.output_names == ["y"]


@pytest.mark.parametrize(
    "x",
    [
        np.asfortranarray(X),
        X[::-1],
        X[:0],
        X.astype(">f4"),
        np.frombuffer(b"\0" * 4 + X.tobytes(), "float32", offset=4).reshape(X.shape),
        tvm.runtime.tensor(X),
    ],
    ids=["columns", "reversed", "empty", "big-endian", "read-only", "dlpack"],
)
def test_takes_any_array_by_position_or_name(model, x):
    expected = linear_answer(x if isinstance(x, np.ndarray) else X)
    np.testing.assert_array_equal(model(x), expected, strict=True)
    np.testing.assert_array_equal(model(x=x), expected, strict=True)


@pytest.mark.parametrize(
    ("args", "kwargs", "builtin", "cause"),
    [
        ((), {"image": X}, TypeError, r"no input 'image'; the model takes \['x'\]"),
        ((), {"image": X}, ValueError, "no input 'image'"),
        ((), {}, TypeError, "'x' is missing"),
        ((X, X), {}, TypeError, "2 inputs were given"),
        ((X,), {"x": X}, TypeError, "both by position and by name"),
        ((X.tolist(),), {}, TypeError, "'x' must be an array, not list"),
        ((X.astype("float64"),), {}, TypeError, "'x' has dtype float64, but .* float32"),
        ((X.T,), {}, ValueError, r"'x' has shape \(3, 4\), but the model takes \(-1, 3\)"),
    ],
)
def test_wrong_arguments(model, args, kwargs, builtin, cause):
    with refused(builtin, cause):
        model(*args, **kwargs)


def test_calls_from_several_threads(model):
    rng = np.random.default_rng(0)
    batches = [rng.integers(9, size=(rng.integers(999), 3)).astype("float32") for _ in range(400)]
    with ThreadPoolExecutor(8) as pool:
        for x, y in zip(batches, pool.map(model, batches), strict=True):
            np.testing.assert_array_equal(y, linear_answer(x))


def test_results_share_no_memory_with_inputs_or_the_model(tmp_path):
    program = Legacy()
    program.feed("self", [4, 3])
    program.variable("ones", [2])
    program.op("fill_constant", {}, {"Out": "ones"}, shape=[2], dtype=5, value=1.0)
    program.fetch("self")
    program.fetch("ones", col=1)
    model = compile_model(program.save(tmp_path))
    same, ones = model(self=X)
    assert not np.shares_memory(same, X)
    ones[:] = 0
    assert model(X)[1].tolist() == [1, 1]


def test_code_for_another_machine_is_never_run(linear):
    triple = "aarch64-linux-android"
    model = compile_model(linear, target={"kind": "llvm", "mtriple": triple})
    with refused(RuntimeError, f"cannot run the model's code.*{triple}"):
        model(X)
