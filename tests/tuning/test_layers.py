"""Searching a network's layers, and the records that hold only a layer's choices."""

import json

import numpy as np
import pytest
import tvm_ffi
from tvm import s_tir, tirx
from tvm.s_tir import meta_schedule as ms

import tvm_ext
from tests.pipeline.networks import Weights, nn, op
from tests.relax.running import module, run
from tvm_ext.records import CHOICE, layer_workload
from tvm_ext.schedules import StaleRecordWarning
from tvm_ext.tuning import tunable_target
from tvm_ext.tuning._decisions import default_traces
from tvm_ext.tuning._kernels import kernels_of
from tvm_ext.tuning._methods import Methods
from tvm_ext.tuning._parts import as_parts
from tvm_ext.tuning._sites import Site
from tvm_ext.tuning._trial import Built, measure

pytestmark = pytest.mark.filterwarnings("error::tvm_ext.schedules.StaleRecordWarning")
TARGET = tunable_target("llvm")
X = np.random.default_rng(0).random((1, 24, 21, 23), "float32")
LAYERS = {
    "3 x 3": lambda x, w: nn.relu(nn.conv2d(x, w(43, 24, 3, 3), padding=1)),
    "grouped": lambda x, w: nn.conv2d(x, w(42, 4, 5, 3), strides=2, groups=6),
    "residual": lambda x, w: op.divide(nn.conv2d(x, w(24, 24, 1, 1)), x),
    "depthwise": lambda x, w: nn.silu(nn.conv2d(x, w(24, 1, 3, 3), padding=1, groups=24)),
    "pool": lambda x, _: nn.avg_pool2d(x, 3, 2, padding=1),
    "dense": lambda x, w: op.matmul(x, w(23, 700)),
}


def network(name, seed=0, images=1):
    return module(lambda x: LAYERS[name](x, Weights(seed)), ((images, *X.shape[1:]), "float32"))


def layer_of(mod, sizes=None):
    [layer] = [
        k for k in kernels_of(mod, TARGET, sizes or {}) if not k.name.startswith("transpose")
    ]
    return layer


def method_of(kernel):
    return Methods(TARGET, as_parts((), None, None, None, None, None), 2**20).of(
        kernel, kernel.forms[0]
    )


def kernels(mod, database=None):
    functions = tvm_ext.get_pipeline(TARGET, database=database)(mod).functions.values()
    return sorted(
        tvm_ffi.structural_hash(f.body, True) for f in functions if isinstance(f, tirx.PrimFunc)
    )


@pytest.mark.parametrize("count", [1, pytest.param(12, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", LAYERS)
def test_searched_choices_give_the_defaults_answers(name, count):
    kernel = layer_of(network(name))
    method, traces, field = method_of(kernel), default_traces(kernel.forms[0], TARGET, False), []
    for seed in range(count):
        sch = s_tir.Schedule(kernel.forms[0], seed=seed + 1)
        s_tir.Trace(traces[seed % len(traces)].insts, {}).apply_to_schedule(sch, True)
        field.append(Built(method.candidate(sch)))
    assert all(measure(Site(str(TARGET)), Built(method.default), field, 1, 60))


def test_a_trial_catches_a_kernel_with_other_answers():
    counting = module(
        lambda x: nn.avg_pool2d(x, 3, 2, padding=1, count_include_pad=True), (X.shape, "float32")
    )
    default, wrong = (
        Built(method_of(layer_of(mod)).default) for mod in (network("pool"), counting)
    )
    with pytest.raises(tvm_ext.Error, match="answers differ"):
        measure(Site(str(TARGET)), default, [wrong], 1, 60)


def test_a_winner_serves_the_same_layer_with_other_weights(tmp_path, clock):
    [result] = tvm_ext.tune(network("dense"), trials=2, database=tmp_path, progress=False).kernels
    assert (result.trials, result.tuned_seconds) == ((0.5, 0.5), 0.5)
    other, larger = network("dense", seed=1), network("dense", images=2)
    assert kernels(other, tmp_path) != kernels(other)
    assert kernels(larger, tmp_path) == kernels(larger)
    [got], [want] = (run(tvm_ext.build(other, database=d), X) for d in (tmp_path, None))
    np.testing.assert_allclose(got, want, atol=1e-4)


@pytest.mark.full
def test_a_layer_with_an_open_shape_is_searched_at_given_sizes(tmp_path, clock):
    mod = network("residual", images=tirx.Var("n", "int64"))
    report = tvm_ext.tune(mod, trials=6, database=tmp_path, sizes={"n": 2}, progress=False)
    assert any(k.name.startswith("conv1x1") and k.tuned_seconds for k in report.kernels)
    [got], [want] = (run(tvm_ext.build(mod, database=d), X + 1) for d in (tmp_path, None))
    np.testing.assert_allclose(got, want, atol=1e-4)


IMAGE, WINDOW = [1, 21, 23, 24], [[3, 3], [1, 1], [1, 1], [1, 1], [1, 1]]
KEYS = {
    "3 x 3": ["convolution", [IMAGE, [1, 21, 23, 43]], WINDOW, 1, False, ["maximum"]],
    "depthwise": ["depthwise", [IMAGE, IMAGE], WINDOW, 24, False, ["silu"]],
    "dense": [
        "convolution",
        [[*X.shape], [1, 24, 21, 700]],
        [*[[1, 1]] * 3, [0, 0], [0, 0]],
        1,
        False,
        [],
    ],
}


def store(folder, name, choices):
    """A record as the releases that wrote layers from choices stored it."""
    database, key = ms.database.JSONDatabase(work_dir=str(folder)), json.dumps(KEYS[name])
    workload, sch = (
        database.commit_workload(layer_workload(key)),
        s_tir.Schedule(layer_workload(key)),
    )
    for choice, value in choices.items():
        sch.annotate(
            sch.get_sblock("root"), CHOICE + choice, sch.sample_categorical([value], [1.0])
        )
    database.commit_tuning_record(ms.database.TuningRecord(sch.trace, workload, [1.0], TARGET, []))


@pytest.mark.parametrize(
    ("name", "choices"),
    [
        ("dense", {"tile_code": 32, "pass_kib": 16, "prefetches": 0}),
        ("depthwise", {"run_length": 3}),
        ("3 x 3", {"winograd": 1, "tile_code": 31, "batch_patches": 24}),
    ],
)
def test_a_record_of_choices_carries_over(name, choices, tmp_path):
    store(tmp_path, name, choices)
    assert kernels(network(name), tmp_path) != kernels(network(name))
    [got], [want] = (
        run(tvm_ext.build(network(name), TARGET, database=d), X) for d in (tmp_path, None)
    )
    np.testing.assert_allclose(got, want, atol=1e-4)


@pytest.mark.parametrize(
    ("name", "choices", "cause"),
    [
        ("dense", {"tile_code": 9999}, "not in the layer's search space"),
        ("dense", {"tile_code": 88}, "other choices now"),
        ("3 x 3", {"tile_code": 31, "pass_kib": 16, "prefetches": 0}, "other choices now"),
    ],
)
def test_a_choice_that_is_gone_is_reported(name, choices, cause, tmp_path):
    store(tmp_path, name, choices)
    with pytest.warns(StaleRecordWarning, match=cause):
        assert kernels(network(name), tmp_path) == kernels(network(name))
