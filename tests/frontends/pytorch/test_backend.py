"""`torch.compile(backend="tvm_ext")` against eager PyTorch."""

import copy
import logging
import re
import runpy

import pytest
from tvm import topi

import tvm_ext
from tests.helpers import ROOT
from tvm_ext.model import _model

torch = pytest.importorskip("torch", reason="needs PyTorch: pip install '.[torch]'")
nn, functional = torch.nn, torch.nn.functional


@pytest.fixture(autouse=True)
def fresh(monkeypatch, tmp_path, caplog):
    monkeypatch.setenv("TVM_EXT_CACHE_DIR", str(tmp_path / "cache"))
    caplog.set_level(logging.INFO, "tvm_ext")
    torch.compiler.reset()
    torch.manual_seed(0)


@pytest.fixture
def builds(monkeypatch):
    made, build = [], _model.build_model
    monkeypatch.setattr(_model, "build_model", lambda *a, **k: made.append(a[0]) or build(*a, **k))
    return made


def compiled(what, dynamic=None, **options):
    return torch.compile(what, backend="tvm_ext", dynamic=dynamic, options=options or None)


def left(caplog):
    return [message for message in caplog.messages if "stays in PyTorch" in message]


def assert_close(got, want):
    torch.testing.assert_close(got, want, rtol=1e-3, atol=1e-4)


def assert_trains_alike(net, *batches, dynamic=None):
    """For a step on each batch, with the buffers that it updates."""
    twin = copy.deepcopy(net)
    ours = compiled(net, dynamic)
    for x in batches:
        found = []
        for call, own in ((ours, net), (twin, twin)):
            torch.manual_seed(1)
            y = call(x)
            gradients = torch.autograd.grad(y.sin().sum(), list(own.parameters()))
            with torch.no_grad():
                for weight, gradient in zip(own.parameters(), gradients, strict=True):
                    weight -= 0.001 * gradient
            found.append([y, *gradients, *own.buffers()])
        assert_close(*found)


class Block(nn.Module):
    def __init__(self):
        super().__init__()
        self.tokens, self.norm = nn.Embedding(11, 16), nn.LayerNorm(16)
        self.mix, self.out = nn.Linear(16, 32), nn.Linear(16, 11)

    def forward(self, text):
        x = self.tokens(text)
        heads = self.mix(self.norm(x)).unflatten(-1, (8, 4)).transpose(1, 2).split([4, 2, 2], 1)
        y = functional.scaled_dot_product_attention(*heads, is_causal=True, enable_gqa=True)
        scores = self.out(functional.gelu(x + y.transpose(1, 2).flatten(2)))
        return functional.cross_entropy(scores.flatten(0, 1), text.flatten())


def test_a_transformer_trains_at_any_size(caplog, builds):
    batches = [torch.randint(11, shape) for shape in [(2, 5), (3, 7)]]
    assert_trains_alike(Block(), *batches, dynamic=True)
    assert (left(caplog), len(builds)) == ([], 2)


def test_a_convolutional_network_trains(caplog):
    net = nn.Sequential(
        *(
            nn.Conv2d(3, 8, 3, 2, 1, bias=False),
            nn.BatchNorm2d(8),
            nn.ReLU(),
            nn.MaxPool2d(3, 2, 1),
        ),
        *(nn.Conv2d(8, 4, (1, 2), groups=2, dilation=2), nn.ConvTranspose2d(4, 2, 3, 2, 1, 1)),
    )
    assert_trains_alike(net, torch.randn(2, 3, 14, 15), torch.randn(2, 3, 14, 15))
    assert left(caplog) == []


def test_a_float_that_changes_stays_in_our_graph(caplog):
    ours, x = compiled(lambda x, gain: x.exp() * gain), torch.randn(3)
    for gain in (0.5, 0.7, 0.9):
        assert_close(ours(x, gain), x.exp() * gain)
    assert left(caplog) == []


def test_dropout_draws_what_eager_pytorch_draws(caplog):
    assert_trains_alike(nn.Sequential(nn.Linear(4, 9), nn.Dropout(), nn.Tanh()), torch.randn(3, 4))
    assert ["PyTorch's generator" in message for message in left(caplog)] == [True]


def test_what_has_no_converter_stays_in_pytorch(caplog, builds):
    def function(x):
        return torch.linalg.det((x + 1).T[:3]).tanh(), (x * 2).T

    x = torch.randn(3, 4)
    got, want = compiled(function)(x), function(x)
    assert_close(got, want)
    assert got[1].stride() == want[1].stride()
    assert ["_linalg_det" in message for message in left(caplog)] == [True]
    assert len(builds) == 2


def test_a_call_that_its_converter_refuses_stays_in_pytorch(caplog, builds):
    def function(x):
        return (x * 2).view(torch.uint8) + 1

    x = torch.randn(3, 4)
    assert_close(compiled(function)(x), function(x))
    assert len(builds) == 2


def test_layouts_writes_and_sizes():
    def function(x, total, count):
        total += x.sum()
        return (x * count).relu(), x.shape[0] * count

    ours = compiled(function, dynamic=True)
    for count in (3, -2):
        x, totals = torch.randn(2, 3, 4, 5).to(memory_format=torch.channels_last), torch.ones(2)
        got, want = ours(x, totals[0], count), function(x, totals[1], count)
        assert_close((got, totals[0]), (want, totals[1]))
        assert got[0].stride() == want[0].stride()


@torch.no_grad()
def test_freezing_makes_constants_of_each_modules_own_weights(builds):
    x = torch.randn(2, 4)
    for net in (nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)) for _ in range(2)):
        twin, ours = copy.deepcopy(net), compiled(lambda net, x: net(x), freezing=True)
        for _ in range(2):
            assert_close([ours(net, x), *net.buffers()], [twin(x), *twin.buffers()])
    assert [len(mod["main"].params) for mod in builds] == [4, 4]  # x, and the buffers that change


@torch.no_grad()
def test_precision_reaches_the_products(builds):
    net, x = nn.Linear(64, 64), torch.randn(32, 64)
    got = compiled(lambda x: net(x), precision="bfloat16", freezing=True)(x)
    assert got.dtype == x.dtype and (got - net(x)).abs().max() < 0.05
    assert ["bfloat16" in mod.script() for mod in builds] == [True]


def test_a_second_compile_comes_from_the_cache(builds):
    x = torch.randn(5)
    for gain in (2.0, 2.0, 3.0):
        torch.compiler.reset()
        assert_close(compiled(lambda x, gain=gain: x.exp() * gain)(x), x.exp() * gain)
    assert len(builds) == 2


def test_a_jit_function_is_compiled_with_its_neighbours(caplog):
    class Net(nn.Linear):
        def forward(self, x):
            return softmax(super().forward(x))

    softmax = tvm_ext.jit(topi.nn.softmax)
    assert_trains_alike(Net(4, 3), torch.randn(2, 4))
    assert left(caplog) == []


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"frozen": True}, "options has 'frozen'"),
        ({"freezing": 1}, "must be a bool"),
        ({"precision": "half"}, "precision"),
    ],
)
def test_bad_options(options, message):
    with pytest.raises(Exception, match=message):
        compiled(lambda x: x + 1, **options)(torch.ones(1))


def test_the_tutorial_runs(tmp_path):
    page = (ROOT / "docs" / "tutorials" / "train.md").read_text("utf-8")
    script = tmp_path / "tutorial.py"
    script.write_text("\n".join(re.findall(r"```py(?:thon)?\n(.*?)```", page, re.DOTALL)), "utf-8")
    runpy.run_path(str(script))
