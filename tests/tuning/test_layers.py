"""Searching the layer kernels of the CPU pipeline."""

import itertools
import json

import numpy as np
import pytest
from tvm import tirx

import tvm_ext
from tests.pipeline.networks import Weights, nn, op
from tests.relax.test_operators import module, run
from tvm_ext._tirkit._targets import resolve_target
from tvm_ext.kernels._layer import Computes
from tvm_ext.kernels._table import generate_layer, layer_key, resolve_choices, search_spaces
from tvm_ext.pipeline.layout import _channels_last
from tvm_ext.records._files import MANIFEST, RECORDS, digest
from tvm_ext.schedules import StaleRecordWarning
from tvm_ext.tuning import _trial
from tvm_ext.tuning._kernels import kernels_of
from tvm_ext.tuning._layer_trial import LayerCandidate
from tvm_ext.tuning._sites import Site
from tvm_ext.tuning._trial import Built

pytestmark = pytest.mark.filterwarnings("error::tvm_ext.schedules.StaleRecordWarning")
TARGET = resolve_target("llvm")
LAYERS = {
    "3 x 3": lambda x, w: nn.relu(nn.conv2d(x, w(43, 24, 3, 3), padding=1)),
    "grouped": lambda x, w: nn.conv2d(x, w(42, 4, 5, 3), strides=2, groups=6),
    "residual": lambda x, w: op.divide(nn.conv2d(x, w(24, 24, 1, 1)), x),
    "depthwise": lambda x, w: nn.silu(nn.conv2d(x, w(24, 1, 3, 3), padding=1, groups=24)),
    "pool": lambda x, _: nn.avg_pool2d(x, 3, 2, padding=1),
    "dense": lambda x, w: op.matmul(x, w(23, 700)),
}


def network(name, seed=0, images=1):
    return module(lambda x: LAYERS[name](x, Weights(seed)), ((images, 24, 21, 23), "float32"))


def layer_of(mod):
    [layer] = [kernel.layer for kernel in kernels_of(mod, TARGET, {}) if kernel.layer]
    return layer


def measure(default, candidates):
    return _trial.measure(Site(str(TARGET)), Built(default), list(map(Built, candidates)), 1, 60)


@pytest.fixture
def made(monkeypatch):
    """The choices of each layer kernel that this process writes."""
    seen = []

    def spy(layer, weight, bias, choices):
        seen.append(choices)
        return generate_layer(layer, weight, bias, choices)

    monkeypatch.setattr(_channels_last, "generate_layer", spy)
    return seen


@pytest.mark.parametrize("count", [1, pytest.param(12, marks=pytest.mark.full)])
@pytest.mark.parametrize("name", LAYERS)
def test_searched_choices_give_the_defaults_answers(name, count):
    layer, rng = layer_of(network(name)), np.random.default_rng(count)
    default = LayerCandidate(layer, {}, 2**20)
    for space in search_spaces(layer):
        every = list(itertools.product(*space.values()))
        picked = [dict(zip(space, v, strict=True)) for v in rng.permutation(every)[:count].tolist()]
        assert all(resolve_choices(layer, choices) for choices in picked)
        candidates = [default._replace(choices=choices) for choices in picked]
        assert all(measure(default, candidates))


def test_a_trial_catches_a_kernel_with_other_answers():
    default = LayerCandidate(layer_of(network("pool")), {}, 0)
    wrong = default._replace(layer=default.layer._replace(computes=Computes.PADDED_AVERAGE_POOL))
    with pytest.raises(tvm_ext.Error, match="answers differ"):
        measure(default, [wrong])


def test_a_winner_serves_the_same_layer_with_other_weights(tmp_path, clock, made):
    [result] = tvm_ext.tune(network("dense"), trials=2, database=tmp_path, progress=False).kernels
    assert (result.trials, result.tuned_seconds) == ((0.5, 0.5), 0.5)

    made.clear()
    other, x = network("dense", seed=1), np.random.default_rng(0).random((1, 24, 21, 23), "float32")
    [got], [want] = (run(tvm_ext.build(other, database=d), x) for d in (tmp_path, None))
    np.testing.assert_allclose(got, want, atol=1e-4)
    tvm_ext.get_pipeline(database=tmp_path)(network("dense", images=2))
    assert [bool(choices) for choices in made] == [True, False, False]

    # A record holds numbers that size registers and buffers, so only searchable ones are believed.
    manifest = json.loads((tmp_path / MANIFEST).read_text())
    [entry] = manifest["kernels"]
    lines = (tmp_path / RECORDS).read_bytes().splitlines()
    [line] = [line for line in lines if digest(line) == entry["winner"]]
    line = line.replace(b"%d" % made[0]["tile_code"], b"9999")
    entry["winner"] = digest(line)
    (tmp_path / RECORDS).write_bytes(b"\n".join([*lines, line]))
    (tmp_path / MANIFEST).write_text(json.dumps(manifest))
    with pytest.warns(StaleRecordWarning, match="not in the layer's search space"):
        tvm_ext.get_pipeline(database=tmp_path)(other)
    assert made[-1] == {}


def test_a_layer_with_an_open_shape_is_not_searched():
    kernels = kernels_of(network("grouped", images=tirx.Var("n", "int64")), TARGET, {"n": 2})
    assert "it is scheduled already" in {kernel.obstacle for kernel in kernels}
    assert not any(kernel.layer for kernel in kernels)


def test_stored_records_keep_their_meaning():
    """Databases hold this key and these names."""
    layer = layer_of(network("3 x 3"))
    assert layer_key(layer) == (
        '["convolution", [[1, 21, 23, 24], [1, 21, 23, 43]], '
        '[[3, 3], [1, 1], [1, 1], [1, 1], [1, 1]], 1, false, ["maximum"]]'
    )
    spaces = search_spaces(layer) + search_spaces(layer_of(network("pool")))
    assert {tuple(space) for space in spaces} == {
        ("tile_code", "pass_kib", "prefetches"),
        ("winograd", "tile_code", "batch_patches"),
        ("run_length",),
    }
